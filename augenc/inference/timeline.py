"""`augenc predict --timeline`: what happens when in long files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from itertools import groupby
from typing import Any

import torch

from augenc.data.source import Source
from augenc.data.sweep import Sweep
from augenc.data.target import Classes, Target
from augenc.data.target.spans import DECIMALS, Span
from augenc.fitting.familiarity import Familiarity, warn_of_unfamiliar
from augenc.fitting.model import Model
from augenc.fitting.sweep import Moments

Row = dict[str, Any]


def timeline_rows(model: Model, source: Source, sweep: Sweep) -> list[Row]:
    """The spans of each input in turn. All those of an unfamiliar input carry the reason."""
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
            unfamiliar = reason or (model.target.unlike if span.novelty > 1 else None)
            rows.append({"path": path} | moments | dates | model.columns(torch.from_numpy(span.estimate), unfamiliar))
    warn_of_unfamiliar(reasons)
    return rows


def _as_text(moment: datetime) -> str:
    return (moment + timedelta(microseconds=500)).isoformat(timespec="milliseconds")


def _spans(
    model: Model, batches: Iterator[Moments], sweep: Sweep, familiarity: Familiarity
) -> Iterator[tuple[Span, datetime | None]]:
    """Each span, with the date and time of the file's second 0 in its stretch."""
    last: tuple[Span, datetime | None] | None = None
    for began, stretch in groupby(batches, key=lambda each: each.batch.stretch[0]):
        tracker = model.target.tracker(began, sweep.seconds / sweep.hop)
        for batch, features, *seen in stretch:
            familiarity.add(*seen)
            tracker.add((batch.starts + batch.ends) / 2, *(each.numpy() for each in model.judged(features)))
        for span in tracker.spans(batch.stretch[1]):
            before = last and last[0]
            if last and before and last[1] == batch.zero and before.is_continued_by(span):
                span = before.joined(span)
            elif last:
                yield last
            last = span, batch.zero
    yield from [last] if last else ()


def summed_up(spans: Sequence[Row], kind: type[Target] = Classes) -> list[Row]:
    """The seconds of each label, or the level of each number: over all spans, in each file, and on each known day."""
    parts: dict[tuple[str, str, str], list[tuple[Row, float]]] = defaultdict(list)
    for span in spans:
        parts["class" if kind.has_confidence else "all", "", ""].append((span, span["end"] - span["start"]))
    for span in spans:
        parts["file", "path", span["path"]].append((span, span["end"] - span["start"]))
    days = ((day, span, seconds) for span in spans if "start_time" in span for day, seconds in _by_day(span))
    for day, span, seconds in sorted(days, key=lambda each: each[0]):
        parts["day", "day", day].append((span, seconds))
    return [
        {"per": per, **({key: name} if key else {})} | row
        for (per, key, name), own in parts.items()
        for row in kind.summary(own)
    ]


def _by_day(span: Row) -> Iterator[tuple[str, float]]:
    start, end = map(datetime.fromisoformat, (span["start_time"], span["end_time"]))
    while start < end:
        stop = min(end, datetime.combine(start.date() + timedelta(days=1), time(), start.tzinfo))
        yield start.date().isoformat(), (stop - start).total_seconds()
        start = stop
