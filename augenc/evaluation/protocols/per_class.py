from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from augenc.evaluation.figures import as_text
from augenc.evaluation.protocol import Protocol, Task
from augenc.plugin.component import ANY
from augenc.plugin.hooks import hookimpl

COUNTS_SHOWN_UP_TO = 15  # classes


class Confusion(Protocol):
    """The linear probe's confusion matrix: a row per true class, a column per predicted one."""

    name = "confusion"
    modalities = ANY

    def run(self, task: Task) -> dict[str, Any]:
        logits = task.linear_probe()(task.features(task.test))
        matrix = task.target.details(logits, task.test.labels)["matrix"]
        return {**task.result(logits), "classes": task.corpus.classes, "matrix": matrix}

    def draw(self, result: dict[str, Any], figure: Any) -> None:
        side = side_for(result["classes"])
        figure.set_size_inches(2 * side, side + 0.6)
        before = ("starting weights", "start") if "start" in result else ("random weights", "random_init")
        panels = {"trained": result, before[0]: result[before[1]]}
        for axes, (title, scores) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
            draw_confusion(axes, torch.tensor(scores["matrix"]), result["classes"])
            axes.set_title(f"{title}: top-1 {scores['top1']:.3f}")
        figure.axes[0].set_ylabel("true")


def side_for(classes: Sequence[str]) -> float:
    """The inches that a confusion matrix needs."""
    return min(3.5 + 0.2 * len(classes), 20)


def draw_confusion(axes: Any, counts: Tensor, classes: Sequence[str]) -> None:
    """Draw counts [true, predicted], shaded by their share of the row."""
    names, shares = [as_text(name[:24]) for name in classes], counts / counts.sum(dim=1, keepdim=True).clamp(min=1)
    axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_xlabel("predicted")
    for row, column in counts.nonzero().tolist() if len(names) <= COUNTS_SHOWN_UP_TO else ():
        color = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, int(counts[row, column]), ha="center", va="center", fontsize=7, color=color)


class AveragePrecision(Protocol):
    """The linear probe's average precision for each class. With `--against`, its change between two runs."""

    name = "average_precision"
    modalities = ANY

    def run(self, task: Task) -> dict[str, Any]:
        from sklearn.metrics import average_precision_score  # slow to import

        logits, labels = task.linear_probe()(task.features(task.test)), task.test.labels
        confidence = logits.double().log_softmax(dim=1)
        per_class = {
            task.corpus.classes[k]: float(average_precision_score(labels == k, confidence[:, k]))
            for k in labels.unique().tolist()
        }
        return {**task.result(logits), "mean_ap": fmean(per_class.values()), "per_class": per_class}


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Confusion, AveragePrecision]
