"""A model's outputs on labelled samples, and the scores and comparisons that follow from them."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.data.samples import Samples
from augenc.data.splits import fold_numbers
from augenc.data.target import Classes, Target
from augenc.data.uncertainty import JackknifedScores, Uncertainty, compare_scores

STRETCHES = 10  # into which the windows of a single subject are cut
PART = "#t="  # between the name of a recording or a group and that of a part of it, as in the id of a segment
MOST_RECORDED = 256  # calls of `classification_scores` in one run of a protocol; each keeps its outputs in memory
TENSORS, ARRAYS = ("outputs", "labels"), ("ids", "groups", "subjects", "repeats")

_recorded: ContextVar[deque["Predictions"] | None] = ContextVar("recorded", default=None)


@dataclass(frozen=True, eq=False)
class Predictions:
    """M answers with their true labels, on the CPU. A sample has several if it was scored more than once.

    Attributes:
        target: What is predicted.
        outputs: What the head or the estimator gave, [M, target.width].
        labels: A row for each.
        ids: The sample that each answer is about, as text, [M].
        groups: Answers of one group are not independent, [M].
        subjects: Their names, or "", [M].
        repeats: The number of the draw or the official split behind each answer, [M]. Metrics are means over these.
    """

    target: Target
    outputs: Tensor
    labels: Tensor
    ids: np.ndarray
    groups: np.ndarray
    subjects: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, target: Target, outputs: Tensor, labels: Tensor, samples: Samples | None = None) -> Self:
        """Answers `about` the samples. Without them, each answer counts as an independent sample."""
        outputs, rows = outputs.detach().to("cpu", copy=True), np.arange(len(labels))
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        ids = rows.astype(str)
        unnamed = cls(target, outputs, labels.to("cpu", copy=True), ids, ids, np.full(len(rows), ""), 0 * rows)
        return unnamed if samples is None else unnamed.about(samples)

    def about(self, samples: Samples) -> Self:
        """Name the answers by the samples, if there are equally many for each. They must be in the samples' order."""
        each, rest = divmod(len(self.labels), max(1, len(samples)))
        if rest or not each:
            return self
        ids = np.array(samples.ids).astype(str)
        if samples.reach is not None:
            ids = _parts_of(samples.digests.numpy().astype(str), ids)
        groups, subjects = _independent_groups(samples, ids, self.target), samples.subjects.astype(str)
        return replace(self, ids=ids.repeat(each), groups=groups.repeat(each), subjects=subjects.repeat(each))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Join the folds of one test, so that every answer counts alike."""
        return cls._joined(parts, [0] * len(parts))

    @classmethod
    def averaged(cls, parts: Sequence[Self]) -> Self:
        """Join repetitions of a test, such as draws of labels, so that every repetition counts alike."""
        firsts = np.cumsum([0, *(part.repeats.max() + 1 for part in parts)])
        return cls._joined(parts, [part.repeats + first for part, first in zip(parts, firsts, strict=False)])

    @classmethod
    def _joined(cls, parts: Sequence[Self], repeats: Sequence[np.ndarray | int]) -> Self:
        # A protocol may leave out the last outputs in a fold that lacks their labels.
        target = max((part.target for part in parts), key=lambda target: target.width)
        outputs = [F.pad(part.outputs, (0, target.width - part.target.width), value=-torch.inf) for part in parts]
        ids, groups, subjects = (np.concatenate([getattr(part, name) for part in parts]) for name in ARRAYS[:3])
        # A lone group was cut into parts. Beside other groups, it is one again.
        uncut = np.char.partition(groups, PART)[:, 0]
        if len(set(uncut.tolist()) - {""}) > 1:
            groups = np.where(uncut == "", groups, uncut)
        numbers = np.concatenate([np.broadcast_to(n, len(part.ids)) for part, n in zip(parts, repeats, strict=True)])
        labels = torch.cat([part.labels for part in parts])
        return cls(target, torch.cat(outputs), labels, ids, groups, subjects, numbers)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The target's metrics, such as `top1`."""
        each = [self._metrics_of(self.repeats == number) for number in np.unique(self.repeats)]
        return {name: float(np.mean([own[name] for own in each])) for name in each[0]}

    def score(self) -> dict[str, Any]:
        """The metrics, with the counts of samples and groups, 95% intervals, and what guessing gets."""
        return self.metrics | self._uncertainty.of_scores(self.metrics)

    def per_subject(self) -> dict[str, dict[str, float]]:
        """The main metrics and the number of samples of each known subject."""
        found = {}
        for name in sorted(set(self.subjects.tolist()) - {""}):
            metrics = self._metrics_of(is_own := self.subjects == name)
            found[name] = {key: metrics[key] for key in self.target.shown_metrics} | {
                "samples": len(np.unique(self.ids[is_own]))
            }
        return found

    def compare(self, other: Self, measure: str | None = None) -> dict[str, Any]:
        """These scores less the other's, with intervals and a `verdict` by `measure`, or by the target's main metric.

        The difference is paired if both answer for the same samples, which makes its interval far narrower.
        """
        is_paired = np.array_equal(self.ids, other.ids) and self.target.codes(self.labels).equal(
            other.target.codes(other.labels)
        )
        margins = self._uncertainty.paired_margins(cast(Any, other._uncertainty)) if is_paired else None
        return compare_scores(self.score(), other.score(), measure or self.target.main_metric, margins)

    def arrays(self) -> dict[str, np.ndarray]:
        """All but the target, for storing."""
        return {name: np.asarray(getattr(self, name)) for name in (*TENSORS, *ARRAYS)}

    @classmethod
    def from_arrays(cls, target: Target, arrays: Mapping[str, np.ndarray]) -> Self:
        outputs, labels = (torch.from_numpy(arrays[name]) for name in TENSORS)
        return cls(target, outputs, labels, *(arrays[name] for name in ARRAYS))

    def _metrics_of(self, mask: np.ndarray) -> dict[str, float]:
        rows = torch.from_numpy(mask)
        return self.target.metrics(self.outputs[rows], self.labels[rows])

    @cached_property
    def _uncertainty(self) -> Uncertainty | JackknifedScores:
        sources = np.char.add(self.groups, np.char.partition(self.ids, PART)[:, 0])
        return self.target.uncertainty(self.outputs, self.labels, self.ids, self.groups, sources)


def _parts_of(wholes: np.ndarray, parts: np.ndarray) -> np.ndarray:
    return np.char.add(np.char.add(wholes, PART), parts)


def _independent_groups(samples: Samples, ids: np.ndarray, target: Target) -> np.ndarray:
    """A group's name for each sample, [N]. A lone subject or file is cut into parts, whose names begin with its own."""
    groups, subjects = samples.groups.astype(str), samples.subjects.astype(str)
    if len(set(groups) - {""}) > 1:
        parts = np.where(groups == "", ids, groups)
        if len(set(subjects)) > 1 or not subjects[0]:
            return parts
    elif samples.reach is None:
        parts = ids if all(groups) else np.where(groups == "", ids, groups)
    else:  # neighbouring windows overlap
        parts = fold_numbers(groups, target.strata(samples.labels), STRETCHES).astype(str)
    return _parts_of(np.where(subjects == "", groups, subjects), parts)


def classification_scores(scores: Tensor, labels: Tensor) -> dict[str, float]:
    """`top1`, `top5` and `macro_f1` of scores [N, K]. F1 is averaged over the classes that occur or are predicted.

    While a protocol runs, the answers are recorded too. Where its result holds these values unchanged, augenc adds
    their intervals and compares them with the baselines'.
    """
    predictions = Predictions.of(Classes.numbered(scores.shape[1]), scores, labels)
    if (recorded := _recorded.get()) is not None:
        recorded.append(predictions)
    return dict(predictions.metrics)


@contextmanager
def recording() -> Iterator[Sequence[Predictions]]:
    """Collect the predictions that `classification_scores` is called with inside the block."""
    recorded = deque[Predictions](maxlen=MOST_RECORDED)
    token = _recorded.set(recorded)
    try:
        yield recorded
    finally:
        _recorded.reset(token)
