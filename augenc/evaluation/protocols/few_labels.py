import statistics
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from augenc.data.corpus import Samples
from augenc.evaluation.end_to_end import EndToEndOptions, train_and_predict
from augenc.evaluation.metrics import classification_scores
from augenc.evaluation.mlp_probe import MlpOptions, fit_mlp
from augenc.evaluation.probes import DECAYS, fit_tuned
from augenc.evaluation.protocol import Protocol, Task, held_out_folds
from augenc.evaluation.results import mean_of
from augenc.evaluation.rivals.choice import rivals_key
from augenc.evaluation.rivals.scoring import score_rivals
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl
from augenc.seeds import generator


def take_per_class(samples: Samples, counts: Tensor, *seed: int) -> Samples:
    """`counts` [K] samples of each class. For one seed, a smaller subset lies within a larger one."""
    order = torch.randperm(len(samples), generator=generator("labels", *seed))
    return samples.subset(
        torch.cat([order[samples.labels[order] == k][:count] for k, count in enumerate(counts.tolist())])
    )


class FewShotOptions(Options):
    shots: tuple[PositiveInt, ...] = Field((5, 10), min_length=1, description="Labelled samples per class.")
    draws: int = Field(5, gt=0, description="Draws of those samples to average over.")


class FewShot(Protocol):
    """A linear probe from a few labelled samples per class. The top-level scores are those of the first `shots`."""

    name = "few_shot"
    cached_by = ()
    modalities = ANY
    Options = FewShotOptions

    def run(self, task: Task) -> dict[str, Any]:
        task = replace(task, may_choose=False)  # that would take all the labels
        by_shots = {str(shots): self._score(task, shots) for shots in self.options.shots}
        return {**next(iter(by_shots.values())), "shots": by_shots}

    def _score(self, task: Task, shots: int) -> dict[str, float]:
        decays, scores = list(DECAYS), []
        for draw in range(self.options.draws):
            few = take_per_class(task.train, torch.full((task.class_count,), shots), draw)
            # The decay is chosen within the first draw, so no further labels are used.
            folds = [((task.features(a), a.labels), (task.features(b), b.labels)) for a, b in held_out_folds(few)]
            data, loss = (task.features(few), few.labels), task.config.evaluate.probe_loss
            probe = fit_tuned(data, folds, task.class_count, decays, loss)
            decays = [probe.decay]
            scores.append(classification_scores(probe(task.features(task.test)), task.test.labels))
        return mean_of(scores) | {"top1_std": statistics.pstdev(score["top1"] for score in scores)}


class LabelFractionsOptions(EndToEndOptions):
    fractions: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(
        (0.01, 0.05, 0.1, 0.2, 0.5, 1.0), min_length=1, description="Shares of each class's training labels."
    )
    lr: float = Field(1e-3, gt=0, description="The learning rate of all three.")


def _shows_rivals(task: Task) -> bool:
    return task.with_rivals and not task.is_baseline


class LabelFractions(Protocol):
    """The MLP on frozen features, training from scratch for as many steps, and the rivals, on the same few labels."""

    name = "label_fractions"
    cached_by = ("augmentations",)
    modalities = ANY
    Options = LabelFractionsOptions

    def run(self, task: Task) -> dict[str, Any]:
        options, seed, task = self.options, task.config.train.seed, replace(task, may_choose=False)
        frozen, scratch = {}, {}
        left_out: dict[str, str] = {}
        rivals: dict[str, dict[str, Any]] = {}
        for fraction in sorted(options.fractions):
            some = take_per_class(
                task.train, (task.train.labels.bincount().double() * fraction - 1e-9).ceil().long(), seed
            )
            budget = MlpOptions(batch_size=options.batch_size, lr=options.lr)
            predict = fit_mlp((task.features(some), some.labels), None, task.class_count, budget, seed, options.steps)
            frozen[f"{fraction:g}"] = classification_scores(predict(task.features(task.test)), task.test.labels)
            if not task.is_baseline:
                logits = train_and_predict(task, task.random_encoder(), some, task.test, options, options.lr)
                scratch[f"{fraction:g}"] = classification_scores(logits, task.test.labels)
            if _shows_rivals(task):
                scores, failed = score_rivals(task, some)
                left_out |= failed
                for name in scores:
                    rivals.setdefault(name, {})[f"{fraction:g}"] = scores[name]
        others = {"from_scratch": scratch, "rivals": rivals, "left_out": left_out}
        return {**frozen[f"{max(options.fractions):g}"], "fractions": frozen} | {k: v for k, v in others.items() if v}

    def cache_key(self, task: Task) -> dict[str, Any]:
        return rivals_key(task) if _shows_rivals(task) else {}

    def draw(self, result: dict[str, Any], figure: Any) -> None:
        axes = figure.subplots()
        curves = {
            "pre-trained, frozen": result["fractions"],
            "starting weights, frozen": result.get("start", {}).get("fractions"),
            "random, frozen": result.get("random_init", {}).get("fractions"),
            "from scratch": result["from_scratch"],
        }
        curves |= {f"rival: {name}": curve for name, curve in result.get("rivals", {}).items()}
        shares = [100 * float(fraction) for fraction in result["fractions"]]
        for label, curve in curves.items():
            if curve:
                points = [(100 * float(fraction), scores["macro_f1"]) for fraction, scores in curve.items()]
                axes.semilogx(*zip(*points, strict=True), "s--" if label.startswith("rival") else "o-", label=label)
        axes.set_xticks(shares, [f"{share:g}%" for share in shares])
        axes.set(xlabel="share of the training labels", ylabel="macro F1")
        axes.legend()


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [FewShot, LabelFractions]
