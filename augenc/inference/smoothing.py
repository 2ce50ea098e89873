"""From the probabilities of overlapping windows to labelled spans: the Viterbi path with a cost for each change."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# In the log-probability of one window's duration. Chosen on validation subjects; see docs/timelines.md.
CHANGE_COST = 0.5
TINY = 1e-9


class Span(NamedTuple):
    start: float
    end: float
    label: int
    confidence: float  # the label's mean probability in the span's windows


@dataclass(frozen=True, eq=False, repr=False)
class _Path:
    last: Span
    before: "_Path | None"


class Smoother:
    """Takes the windows of one unbroken stretch in order. Of the past it keeps only each class's best spans."""

    def __init__(self, classes: int, start: float, hops_per_window: float) -> None:
        self._cost = CHANGE_COST * max(1, hops_per_window)  # overlapping windows repeat their evidence
        self._middle = start
        # For each class, the best path that ends in it: its score, its open span, and the spans before that.
        self._score, self._total, self._windows = np.zeros((3, classes))
        self._start, self._before = np.full(classes, float(start)), np.full(classes, None)

    def add(self, middles: np.ndarray, probabilities: np.ndarray) -> None:
        """[N] in seconds, [N, K]"""
        for middle, row, evidence in zip(middles.tolist(), probabilities, np.log(probabilities + TINY), strict=True):
            best, border = int(self._score.argmax()), (self._middle + middle) / 2
            if (behind := self._score < self._score[best] - self._cost).any():
                self._score[behind] = self._score[best] - self._cost
                self._start[behind], self._before[behind] = border, self._path(best, border)
                self._total[behind] = self._windows[behind] = 0
            self._score += evidence
            self._total += row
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
        confidence = float(self._total[label] / self._windows[label])
        return _Path(Span(float(self._start[label]), end, label, confidence), self._before[label])
