"""From the estimates of overlapping windows to the spans of a timeline."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

DECIMALS = 6  # of a second
CHANGE_COST = 0.5  # in the log-probability of one window's duration; chosen on validation subjects
TINY = 1e-9


class Span(NamedTuple):
    start: float
    end: float
    label: Hashable  # equal for spans with the same answer
    estimate: np.ndarray  # the mean in its windows, [width]; of classes, only that of the label
    novelty: float = 0  # the mean in its windows

    def is_continued_by(self, other: "Span") -> bool:
        return self.label == other.label and round(self.end, DECIMALS) == round(other.start, DECIMALS)

    def joined(self, other: "Span") -> "Span":
        rest = (other.end - other.start) / ((other.end - self.start) or 1)
        estimate = self.estimate + rest * (other.estimate - self.estimate)
        return Span(self.start, other.end, self.label, estimate, self.novelty + rest * (other.novelty - self.novelty))


class Tracker(Protocol):
    """Takes the windows of one unbroken stretch in order."""

    def add(self, middles: np.ndarray, estimates: np.ndarray, novelties: np.ndarray) -> None:
        """[N] in seconds, [N, width], [N]"""

    def spans(self, end: float) -> list[Span]:
        """All spans, of which the last ends at `end`. Neighbours may have the same label."""


class Steps:
    """A span for each window, up to halfway to its neighbours, with the mean estimate of `smoothed` windows."""

    def __init__(self, start: float, label_of: Callable[[np.ndarray], Hashable], smoothed: int = 1) -> None:
        self._start, self._label_of, self._smoothed = start, label_of, smoothed
        self._batches: list[tuple[np.ndarray, ...]] = []

    def add(self, middles: np.ndarray, estimates: np.ndarray, novelties: np.ndarray) -> None:
        self._batches.append((middles, estimates, novelties))

    def spans(self, end: float) -> list[Span]:
        from scipy.ndimage import uniform_filter1d  # slow to import

        middles, estimates, novelties = map(np.concatenate, zip(*self._batches, strict=True))
        estimates = uniform_filter1d(estimates, self._smoothed, axis=0, mode="nearest")
        borders = np.r_[self._start, (middles[1:] + middles[:-1]) / 2, end].tolist()
        return list(map(Span, borders, borders[1:], map(self._label_of, estimates), estimates, novelties.tolist()))


@dataclass(frozen=True, eq=False, repr=False)
class _Path:
    last: Span
    before: "_Path | None"


class Smoother:
    """Turns the probabilities of overlapping windows into spans: the Viterbi path, with a cost for each change.

    It keeps only each class's best spans of the past.
    """

    def __init__(self, classes: int, start: float, hops_per_window: float) -> None:
        self._cost = CHANGE_COST * max(1, hops_per_window)  # overlapping windows repeat their evidence
        self._middle = start
        # For each class, the best path that ends in it: its score, its open span, and the spans before that.
        self._score, self._total, self._novelty, self._windows = np.zeros((4, classes))
        self._start, self._before = np.full(classes, float(start)), np.full(classes, None)

    def add(self, middles: np.ndarray, probabilities: np.ndarray, novelties: np.ndarray) -> None:
        columns = middles.tolist(), probabilities, np.log(probabilities + TINY), novelties
        for middle, row, evidence, novelty in zip(*columns, strict=True):
            best, border = int(self._score.argmax()), (self._middle + middle) / 2
            if (behind := self._score < self._score[best] - self._cost).any():
                self._score[behind] = self._score[best] - self._cost
                self._start[behind], self._before[behind] = border, self._path(best, border)
                self._total[behind] = self._novelty[behind] = self._windows[behind] = 0
            self._score += evidence
            self._total += row
            self._novelty += novelty
            self._windows += 1
            self._middle = middle

    def spans(self, end: float) -> list[Span]:
        path: _Path | None = self._path(int(self._score.argmax()), end)
        found = []
        while path:
            found.append(path.last)
            path = path.before
        return found[::-1]

    def _path(self, label: int, end: float) -> _Path:
        confidence, novelty = (float(sums[label] / self._windows[label]) for sums in (self._total, self._novelty))
        estimate = confidence * (np.arange(len(self._score)) == label)
        return _Path(Span(float(self._start[label]), end, label, estimate, novelty), self._before[label])
