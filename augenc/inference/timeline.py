"""`augenc predict --timeline`: what happens when in long files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from augenc.data.source import Source
from augenc.data.sweep import Sweep
from augenc.fitting.familiarity import Familiarity, warn_of_unfamiliar
from augenc.fitting.model import Model
from augenc.fitting.novelty import NOVEL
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
        familiarity = model.familiarity()
        spans = list(_spans(model, own, sweep, familiarity))
        if reason := familiarity.reason():
            reasons[path] = reason
        for span, zero in spans:
            moments = {"start": round(span.start, DECIMALS), "end": round(span.end, DECIMALS)}
            dates = {f"{key}_time": _as_text(zero + timedelta(seconds=at)) for key, at in moments.items() if zero}
            answer = {"label": str(model.classes[span.label]), "confidence": span.confidence}
            marks = model.columns(span.confidence, reason or (NOVEL if span.novelty > 1 else None))
            rows.append({"path": path} | moments | dates | answer | marks)
    warn_of_unfamiliar(reasons)
    return rows


def _as_text(moment: datetime) -> str:
    return (moment + timedelta(microseconds=500)).isoformat(timespec="milliseconds")


def _spans(
    model: Model, batches: Iterator[Moments], sweep: Sweep, familiarity: Familiarity
) -> Iterator[tuple["Span", datetime | None]]:
    """Each span, with the date and time of the file's second 0 in its stretch."""
    last: tuple[Span, datetime | None] | None = None
    for began, stretch in groupby(batches, key=lambda each: each.batch.stretch[0]):
        smoother = Smoother(model.target.width, began, sweep.seconds / sweep.hop)
        for batch, features, *seen in stretch:
            familiarity.add(*seen)
            smoother.add((batch.starts + batch.ends) / 2, *(each.numpy() for each in model.judged(features)))
        for span in smoother.spans(batch.stretch[1]):
            before = last and last[0]
            if last and before and last[1] == batch.zero and before.is_continued_by(span):  # over a restart
                span = before.joined(span)
            elif last:
                yield last
            last = span, batch.zero
    yield from [last] if last else ()


def summed_up(spans: Sequence[Row]) -> list[Row]:
    """The seconds of each label, and their share: over all spans, in each file, and on each day that is known."""
    totals: dict[tuple[str, str, str], Any] = defaultdict(Counter)
    for span in spans:
        totals["class", "", ""][span["label"]] += span["end"] - span["start"]
    for span in spans:
        totals["file", "path", span["path"]][span["label"]] += span["end"] - span["start"]
    for day, label, seconds in sorted(part for span in spans if "start_time" in span for part in _by_day(span)):
        totals["day", "day", day][label] += seconds
    return [
        {"per": per, **({key: name} if key else {}), "label": label}
        | {"seconds": round(seconds, 3), "share": seconds / (own.total() or 1)}
        for (per, key, name), own in totals.items()
        for label, seconds in own.most_common()
    ]


def _by_day(span: Row) -> Iterator[tuple[str, str, float]]:
    start, end = map(datetime.fromisoformat, (span["start_time"], span["end_time"]))
    while start < end:
        stop = min(end, datetime.combine(start.date() + timedelta(days=1), time(), start.tzinfo))
        yield start.date().isoformat(), span["label"], (stop - start).total_seconds()
        start = stop


class Span(NamedTuple):
    start: float
    end: float
    label: int
    confidence: float  # the label's mean probability in the span's windows
    novelty: float = 0  # their mean

    def is_continued_by(self, other: "Span") -> bool:
        return self.label == other.label and round(self.end, DECIMALS) == round(other.start, DECIMALS)

    def joined(self, other: "Span") -> "Span":
        share = (other.start - self.start) / (other.end - self.start)
        confidence, novelty = (share * a + (1 - share) * b for a, b in zip(self[3:], other[3:], strict=True))
        return Span(self.start, other.end, self.label, confidence, novelty)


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
        self._score, self._total, self._novelty, self._windows = np.zeros((4, classes))
        self._start, self._before = np.full(classes, float(start)), np.full(classes, None)

    def add(self, middles: np.ndarray, probabilities: np.ndarray, novelties: np.ndarray) -> None:
        """[N] in seconds, [N, K], [N]"""
        columns = (
            middles.tolist(),
            probabilities,
            np.log(probabilities + TINY),
            novelties,
        )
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
        return _Path(Span(float(self._start[label]), end, label, confidence, novelty), self._before[label])
