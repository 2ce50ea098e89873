"""`augenc predict --timeline`: what happens when in long files."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from augenc.fitting.familiarity import warn_of_unfamiliar
from augenc.data.inputs import InputsLike
from augenc.inference.model import Model
from augenc.inference.moments import Moments, stream_moments
from augenc.inference.smoothing import Smoother
from augenc.data.sweep import Sweep

Row = dict[str, Any]
DECIMALS = 6  # of a second


def timeline_rows(
    model: Model, sweep: Sweep, inputs: InputsLike, reading: Mapping[str, Any], rate: float | None
) -> list[Row]:
    """The labelled spans of each input in turn. All those of an unfamiliar input carry the reason."""
    batches = stream_moments(model.predictor.encoder, model.predictor.settings, sweep, inputs, reading, rate)
    rows: list[Row] = []
    reasons: dict[str, str] = {}
    for (_, path), own in groupby(batches, key=lambda batch: (batch.excerpts.place, batch.path)):
        spans, reason = _spans(model, own, sweep)
        rows += [{"path": path, **span, **({"unfamiliar": reason} if reason else {})} for span in spans]
        reasons |= {path: reason} if reason else {}
    warn_of_unfamiliar(reasons)
    return rows


def _spans(model: Model, batches: Iterator[Moments], sweep: Sweep) -> tuple[list[Row], str | None]:
    classes, familiarity = model.predictor.classes, model.familiarity()
    rows: list[Row] = []
    for began, stretch in groupby(batches, key=lambda batch: batch.excerpts.stretch[0]):
        smoother = Smoother(len(classes), began, sweep.seconds / sweep.hop)
        for batch in stretch:
            familiarity.add(batch.clips, batch.clip_features)
            smoother.add((batch.starts + batch.ends) / 2, model.predictor.probabilities(batch.features).cpu().numpy())
        for start, end, label, confidence in smoother.spans(batch.excerpts.stretch[1]):
            times = {"start": round(start, DECIMALS), "end": round(end, DECIMALS)}
            if rows and (rows[-1]["end"], rows[-1]["label"]) == (times["start"], classes[label]):  # a restart
                before = rows.pop()
                share = (start - before["start"]) / (end - before["start"])
                times["start"], confidence = before["start"], share * before["confidence"] + (1 - share) * confidence
            rows.append(times | {"label": classes[label], "confidence": confidence})
    return rows, familiarity.reason()
