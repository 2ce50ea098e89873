"""`augenc predict --timeline`: what happens when in long files."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from augenc.data.source import Source
from augenc.data.sweep import Sweep
from augenc.fitting.familiarity import warn_of_unfamiliar
from augenc.fitting.model import Model
from augenc.fitting.sweep import Moments

Row = dict[str, Any]
DECIMALS = 6  # of a second
CHANGE_COST = 0.5  # in the log-probability of one window's duration; chosen on validation subjects
TINY = 1e-9


def timeline_rows(model: Model, source: Source, sweep: Sweep) -> list[Row]:
    """The labelled spans of each input in turn. All those of an unfamiliar input carry the reason."""
    rows: list[Row] = []
    reasons: dict[str, str] = {}
    for (_, path), own in groupby(model.moments(source, sweep), key=lambda each: (each.batch.owner, each.batch.path)):
        spans, reason = _spans(model, own, sweep)
        rows += [{"path": path, **span, **({"unfamiliar": reason} if reason else {})} for span in spans]
        reasons |= {path: reason} if reason else {}
    warn_of_unfamiliar(reasons)
    return rows


def _spans(model: Model, batches: Iterator[Moments], sweep: Sweep) -> tuple[list[Row], str | None]:
    classes, familiarity = list(map(str, model.classes)), model.familiarity()
    rows: list[Row] = []
    for began, stretch in groupby(batches, key=lambda each: each.batch.stretch[0]):
        smoother = Smoother(len(classes), began, sweep.seconds / sweep.hop)
        for batch, features, *seen in stretch:
            familiarity.add(*seen)
            smoother.add((batch.starts + batch.ends) / 2, model.estimates(features).cpu().numpy())
        for start, end, label, confidence in smoother.spans(batch.stretch[1]):
            times = {"start": round(start, DECIMALS), "end": round(end, DECIMALS)}
            if rows and (rows[-1]["end"], rows[-1]["label"]) == (times["start"], classes[label]):  # a restart
                before = rows.pop()
                share = (start - before["start"]) / (end - before["start"])
                times["start"], confidence = before["start"], share * before["confidence"] + (1 - share) * confidence
            rows.append(times | {"label": classes[label], "confidence": confidence})
    return rows, familiarity.reason()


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
    """Turns the probabilities of overlapping windows into spans: the Viterbi path, with a cost for each change.

    It takes the windows of one unbroken stretch in order, and keeps only each class's best spans of the past.
    """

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
