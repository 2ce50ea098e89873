"""One class per sample."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.data.target.base import SUREST, UNLABELLED, Row, Target, Unify
from augenc.data.target.spans import Smoother, Tracker
from augenc.data.uncertainty import Uncertainty
from augenc.errors import AugencError, some_of
from augenc.setup.names import Spellings, natural_key
from augenc.setup.targets import marks_in

IDEAL_LOGIT = 10  # with this lead for the right class, least squares suits the temperatures of logistic regression
BINS, BALANCING_STEPS = 10, 30
WORTH_BALANCING = 0.01
WEAKEST = 3  # classes that are named


@dataclass(frozen=True)
class Classes(Target):
    """Labels are indices into `names`, or -1; outputs are logits; estimates are probabilities."""

    names: tuple[str, ...]
    are_numbers: bool = field(default=False, compare=False)  # the labels were given in Python, as whole numbers
    kind, entry, merit_name = "classes", "one", "accuracy"
    main_metric, balanced_metric, shown_metrics = "top1", "macro_f1", ("top1", "macro_f1")
    unlike = "it is like none of the classes"
    balance = 0.5
    tolerated_harm = None  # a network outgrows what hurts a probe, so only its own trials decide

    @classmethod
    def tidied(cls, cells: Sequence[str], where: Callable[[int], str], unify: Unify = list) -> list[str]:
        return unify(cells)

    @classmethod
    def joined(cls, columns: Mapping[str, Sequence[str]], where: Callable[[int], str]) -> list[str]:
        texts = []
        for row, marks in enumerate(marks_in(columns, where)):
            if len(marked := [name for name, mark in marks.items() if mark]) > 1:
                raise AugencError(
                    f'{where(row)}: {some_of(marked)} are all marked. For tags, set data.target = "tags".'
                )
            texts.append("".join(marked))
        return texts

    @classmethod
    def stratum_names(cls, texts: Sequence[str | None]) -> Sequence[str | None]:
        return texts

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        """The classes that occur in `texts`, in natural order."""
        return cls(tuple(sorted({text for text in texts if text}, key=natural_key)))

    @classmethod
    def of_listed(cls, texts: Iterable[str | None], classes: Callable[[], Sequence[str]]) -> Self:
        return cls(tuple(classes()))

    @classmethod
    def within(cls, text: str, data_set: str) -> str:
        return text and f"{data_set}/{text}"

    @classmethod
    def numbered(cls, count: int) -> Self:
        """Classes without names of their own."""
        return cls(tuple(map(str, range(count))))

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        return cls(tuple(table["classes"]), table.get("whole_number_classes", False))

    def table(self) -> dict[str, Any]:
        return {"target": self.kind, "classes": list(self.names), "whole_number_classes": self.are_numbers}

    @classmethod
    def counted(cls, width: int) -> str:
        return f"{width} classes" * (width > 1)

    def as_given(self) -> list[Any]:
        return list(map(int if self.are_numbers else str, self.names))

    def encode(self, texts: Sequence[str | None]) -> Tensor:
        index = {name: number for number, name in enumerate(self.names)}
        return torch.tensor([index.get(text or "", UNLABELLED) for text in texts], dtype=torch.long)

    def texts(self, labels: Tensor) -> list[str]:
        return ["" if label == UNLABELLED else self.names[label] for label in labels.tolist()]

    def is_labelled(self, labels: Tensor) -> Tensor:
        return labels != UNLABELLED

    def codes(self, labels: Tensor) -> Tensor:
        return labels

    def strata(self, labels: Tensor) -> np.ndarray:
        return labels.cpu().numpy()

    def counts(self, labels: Tensor) -> Tensor:
        return labels.bincount(minlength=self.width)

    def are_learnable(self, known: Tensor, wanted: Tensor) -> Tensor:
        return torch.isin(wanted, known)

    def compacted(self, labels: Tensor) -> tuple[Target, Tensor, Tensor]:
        present, labels = labels.unique(return_inverse=True)
        return self.numbered(len(present)), labels, present

    def adopted(self, given: Target, labels: Tensor) -> tuple[Target, Tensor]:
        """The data's own classes follow, and those in another spelling count as this one's."""
        spellings = Spellings()
        usual = dict(zip(spellings.unify(self.names), self.names, strict=True))
        pairs = zip(given.names, spellings.unify(given.names), strict=True)
        texts = Classes(tuple(n if n in self.names else usual.get(u, n) for n, u in pairs)).texts(labels)
        if set(texts).isdisjoint(self.names):
            raise AugencError(
                f"The labels ({some_of(sorted(set(texts)))}) are none of the model's classes ({some_of(self.names)}). "
                "Rename them, or name other data."
            )
        target = Classes(tuple(dict.fromkeys([*self.names, *sorted(set(texts))])))
        return target, target.encode(texts)

    def ideal_outputs(self, labels: Tensor) -> Tensor:
        return torch.zeros(len(labels), self.width, device=labels.device).scatter_(1, labels[:, None], IDEAL_LOGIT)

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        return F.cross_entropy(outputs, labels, label_smoothing=smoothing)

    def estimates(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=-1)

    def likeliest(self, estimates: Tensor) -> Tensor:
        return estimates.argmax(dim=-1)

    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The Brier score."""
        return (self.estimates(outputs) - F.one_hot(labels, self.width)).square().sum(dim=-1)

    def merit(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (self.decide(outputs) == labels).float()

    def spread(self, outputs: Tensor) -> Tensor:
        """How far each sample's likeliest class is above its mean class, on average."""
        return (outputs.amax(dim=1) - outputs.mean(dim=1)).mean().clamp(min=1e-12)

    def log_shares(self, labels: Tensor) -> Tensor:
        """The logarithm of each class's size, as a share of the largest's."""
        sizes = self.counts(labels).clamp(min=1)
        return (sizes / sizes.max()).log()

    def offset(self, outputs: Tensor, labels: Tensor, log_shares: Tensor) -> Tensor:
        """The classes get their true shares back, unless the balanced score loses more than the plain one gains."""
        true_shares = self.balance * log_shares

        def merit(offset: Tensor) -> float:
            metrics = self.metrics(outputs + offset, labels)
            return metrics[self.main_metric] + metrics[self.balanced_metric]

        other = max((0 * true_shares, -true_shares), key=merit)
        return other if merit(other) > merit(true_shares) + WORTH_BALANCING else true_shares

    def surest_guesses(self, outputs: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The surest of each class.

        A model from few labels favours some classes, and would teach itself more of that. So the guesses are first
        balanced to the shares that the classes have among the known labels.
        """
        logs, sizes = outputs.log_softmax(dim=1), self.counts(known)
        for _ in range(BALANCING_STEPS if len(logs) else 0):
            logs = (logs - logs.logsumexp(dim=0) + sizes.clamp(min=1e-9).log()).log_softmax(dim=1)
        confidence, labels = logs.max(dim=1)
        order = confidence.argsort(descending=True)
        own = (order[labels[order] == label] for label in labels.unique())
        rows = torch.cat([order[:0], *(each[: math.ceil(SUREST * len(each))] for each in own)])
        return rows, labels[rows]

    def doubt(self, outputs: Tensor) -> Tensor:
        best, second = outputs.topk(2).values.T
        return second - best

    def suspicion(self, estimates: Tensor, labels: Tensor) -> Tensor:
        """By how far the likeliest other class is ahead of the label."""
        own = estimates.gather(1, labels[:, None])[:, 0]
        return (1 + estimates.scatter(1, labels[:, None], 0).amax(dim=1) - own) / 2

    def chances(self, labels: Tensor, doubt: float) -> Tensor:
        return F.one_hot(labels, self.width) * (1 - doubt) + doubt / self.width

    def confidence(self, estimates: Tensor) -> Tensor:
        return estimates.amax(dim=-1)

    def is_right(self, estimates: Tensor, labels: Tensor) -> Tensor:
        return self.likeliest(estimates) == labels

    def reliability(self, estimates: Tensor, labels: Tensor) -> dict[str, float]:
        return {"calibration_error": calibration_error(estimates, labels)}

    @classmethod
    def measure(cls, of_modality: str) -> str:
        return of_modality

    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """`top1`, `top5`, and `macro_f1` over the classes that occur or are predicted."""
        predicted = self.decide(outputs)
        right = self.counts(labels[predicted == labels]).double()
        involved = self.counts(labels) + self.counts(predicted)
        best_five = outputs.argsort(dim=1, descending=True, stable=True)[:, :5]
        return {
            "top1": float(right.sum() / len(labels)),
            "top5": float((best_five == labels[:, None]).any(dim=1).double().mean()),
            "macro_f1": float((2 * right / involved)[involved > 0].mean()),
        }

    def uncertainty(
        self, outputs: Tensor, labels: Tensor, ids: np.ndarray, groups: np.ndarray, sources: np.ndarray
    ) -> Uncertainty:
        return Uncertainty(labels.numpy(), self.decide(outputs).numpy(), ids, groups, sources)

    def details(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        """Also the `matrix` of counts, [true, predicted]."""
        matrix = (labels * self.width + self.decide(outputs)).bincount(minlength=self.width**2).reshape(self.width, -1)
        counts = (each.tolist() for each in (matrix.diagonal(), matrix.sum(dim=1), matrix.sum(dim=0)))
        per_class = dict(zip(self.names, map(hits, *counts), strict=True))
        return {"per_class": per_class, "classes": list(self.names), "matrix": matrix.tolist()}

    @staticmethod
    def in_words(result: Mapping[str, Any], samples: str) -> Iterator[str]:
        (low, high), top1 = result["interval"], result["top1"]
        yield (
            f"The model is right on {top1:.0%} of {samples}. On more like these, expect {low:.0%} to {high:.0%}. "
            f"Guessing gets {result['chance']:.0%}."
        )
        yield from least_found(result["per_class"], top1)
        if len(subjects := [each["top1"] for each in result["per_subject"].values()]) > 1:
            yield f"Over the {len(subjects)} subjects, it is right on {min(subjects):.0%} to {max(subjects):.0%}."

    def values(self, estimates: Tensor) -> np.ndarray:
        return np.array(self.as_given())[self.likeliest(estimates).numpy()]

    def answer(self, estimate: Tensor) -> Row:
        return {"label": self.names[int(estimate.argmax())], "confidence": float(estimate.max())}

    def tracker(self, start: float, hops_per_window: float) -> Tracker:
        return Smoother(self.width, start, hops_per_window)

    @classmethod
    def summary(cls, spans: Sequence[tuple[Row, float]]) -> list[Row]:
        return seconds_of_each([([row["label"]], seconds) for row, seconds in spans])


def calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """The expected gap between confidence and accuracy, over ten equal bins of confidence. [N, K], [N]"""
    confidence, answers = probabilities.double().max(dim=1)
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    return float(bins.bincount(confidence - (answers == labels).double()).abs().sum() / len(labels))


def hits(right: int, true: int, said: int) -> dict[str, Any]:
    """The scores of one name, from how often it is rightly answered, is the label, and is answered."""
    return {"recall": right / true if true else None, "precision": right / said if said else None, "samples": true}


def least_found(scores: Mapping[str, Mapping[str, Any]], below: float) -> Iterator[str]:
    """Sentences on the names whose `hits` have the lowest recall, and on those without a sample."""
    recalls = {name: each["recall"] for name, each in scores.items() if each["samples"]}
    if weakest := [name for name in sorted(recalls, key=recalls.__getitem__)[:WEAKEST] if recalls[name] < below]:
        yield f"It finds these least often: {', '.join(f'{name} ({recalls[name]:.0%})' for name in weakest)}."
    if absent := [name for name in scores if name not in recalls]:
        yield f"No sample is of {some_of(absent)}, so this says nothing about them."


def seconds_of_each(spans: Sequence[tuple[Sequence[str], float]]) -> list[Row]:
    """The seconds of each name, and their share, the longest first. A span is given as its names and its seconds."""
    totals, whole = defaultdict[str, float](float), sum(seconds for _, seconds in spans) or 1
    for names, seconds in spans:
        for name in names:
            totals[name] += seconds
    ranked = sorted(totals.items(), key=lambda each: -each[1])
    return [{"label": name, "seconds": round(seconds, 3), "share": seconds / whole} for name, seconds in ranked]
