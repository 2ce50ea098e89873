"""Raw recordings to evenly sampled segments: clean the clocks, cut at gaps and restarts, align, resample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from augenc.data.corpus import digest
from augenc.errors import AugencError

if TYPE_CHECKING:
    import pandas as pd

MAX_UPSAMPLING = 4
GAP_PERIODS = 2.5  # a slow sensor's ordinary step is no gap


@dataclass(frozen=True)
class Stream:
    """Readings on one clock.

    Attributes:
        values: [T, C] in physical units, float32 or float64. A row with NaN counts as missing.
        times: [T] in seconds, as recorded.
    """

    values: np.ndarray
    times: np.ndarray

    @classmethod
    def at_rate(cls, values: np.ndarray, rate: float) -> "Stream":
        """Readings without a clock, `rate` per second."""
        return cls(values, np.arange(len(values)) / rate)


@dataclass(frozen=True)
class Recording:
    """One sitting of one subject.

    Attributes:
        path: Its file.
        subject: Who wore the sensors.
        streams: One per clock. Their channels are joined in this order.
        labels: One class for all of it, or one per row of the first stream, with "" for none. A
            `pandas.Categorical` takes far less memory than an array of text; its missing value also means none.
        split: `train`, `val` or `test`, if given.
        dropped: How many rows the reader left out of the streams, by reason.
    """

    path: Path
    subject: str
    streams: Sequence[Stream]
    labels: "str | np.ndarray | pd.Categorical" = ""
    split: str | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Segment:
    """An unbroken stretch at the common rate."""

    signal: np.ndarray  # float32 [T, C]
    stretches: list[tuple[int, int, str]]  # start, stop and label of each part with one label
    path: Path
    subject: str
    split: str | None
    began: float  # seconds on the recording's clock
    digest: int  # of the raw readings, so the same at any rate


def measured_rate(times: np.ndarray) -> float:
    """Samples per second, 0 if the clock stands still. Gaps and backward steps do not count."""
    steps = np.diff(times)
    forward = steps[steps > 0]
    if len(forward) < 0.05 * len(steps) or not len(forward):
        return 0.0
    # A mean, because phones deliver readings in bursts.
    return float(1 / forward[forward <= 2 * np.quantile(forward, 0.95, method="lower")].mean())


def unbroken_runs(stream: Stream, max_gap: float) -> list[np.ndarray]:
    """The rows of each stretch in which the clock only moves forward, by steps of at most `max_gap`."""
    rows = np.flatnonzero(np.isfinite(stream.values).all(axis=1) & np.isfinite(stream.times))
    runs = []
    for run in np.split(rows, np.flatnonzero(np.abs(np.diff(stream.times[rows])) > max_gap) + 1):
        times = stream.times[run]
        run = run[times > np.maximum.accumulate(np.r_[-np.inf, times])[:-1]]  # drops small backward steps
        runs += [run] if len(run) > 1 else []
    return runs


def segments_of(recording: Recording, rate: float, max_gap: float) -> list[Segment]:
    streams = recording.streams
    rates = [measured_rate(stream.times) for stream in streams]
    if not min(rates):
        return []
    if min(rates) * MAX_UPSAMPLING < rate:
        raise AugencError(
            f"{recording.path} is recorded at {min(rates):.3g} Hz, but data.rate is {rate:g} Hz. Lower data.rate, or, "
            "if the times are not in seconds, set data.time_unit (for embed, --time-unit)."
        )
    runs = [unbroken_runs(s, max(max_gap, GAP_PERIODS / r)) for s, r in zip(streams, rates, strict=True)]
    matches = [[run] for run in runs[0]]
    for stream, candidates in zip(streams[1:], runs[1:], strict=True):
        matches = [[*match, run] for match in matches for run in _partners(streams[0], match[0], stream, candidates)]
    ratio = Fraction(max(rates) / rate).limit_denominator(12)
    return [segment for match in matches if (segment := _resampled(recording, match, rate, ratio))]


def _partners(first: Stream, rows: np.ndarray, second: Stream, candidates: list[np.ndarray]) -> list[np.ndarray]:
    """The runs of `second` that were recorded together with the `rows` of `first`."""
    start, stop = first.times[rows[[0, -1]]]
    overlapping = [run for run in candidates if second.times[run[0]] < stop and second.times[run[-1]] > start]

    def distance_in_file(run: np.ndarray) -> float:
        moment = (max(start, second.times[run[0]]) + min(stop, second.times[run[-1]])) / 2
        here, there = np.interp(moment, first.times[rows], rows), np.interp(moment, second.times[run], run)
        return float(abs(here / len(first.times) - there / len(second.times)))

    # After a restart the same times come again. Of the runs that claim a time, the nearest in its file is the partner.
    chosen: list[np.ndarray] = []
    for run in sorted(overlapping, key=distance_in_file):
        if all(
            second.times[run[0]] > second.times[c[-1]] or second.times[run[-1]] < second.times[c[0]] for c in chosen
        ):
            chosen.append(run)
    return sorted(chosen, key=lambda run: run[0])


def _resampled(recording: Recording, runs: list[np.ndarray], rate: float, ratio: Fraction) -> Segment | None:
    from scipy.signal import resample_poly  # slow to import, and video never needs it

    clocks = [stream.times[run] for stream, run in zip(recording.streams, runs, strict=True)]
    start, stop = max(clock[0] for clock in clocks), min(clock[-1] for clock in clocks)
    native = rate * float(ratio)
    # First onto an even grid at the recorded rate, so that the filter sees everything that could alias.
    grid = np.arange(int((stop - start) * native + 1e-3) + 1) / native
    if len(grid) < 2:
        return None
    channels = [
        np.interp(grid, clock - start, channel)
        for stream, run, clock in zip(recording.streams, runs, clocks, strict=True)
        for channel in stream.values[run].T
    ]
    signal = np.stack(channels, axis=1)
    if ratio != 1:
        mean = signal.mean(axis=0)  # gravity would otherwise pick up the filter's ripple
        signal = resample_poly(signal - mean, ratio.denominator, ratio.numerator, padtype="edge") + mean
        signal = signal[: int((len(grid) - 1) / ratio) + 1]
    if isinstance(recording.labels, str):
        stretches = [(0, len(signal), recording.labels)]
    else:
        stretches = _stretches(np.asarray(recording.labels[runs[0]]), (clocks[0] - start) * rate, len(signal))
    raw = digest(recording.streams[0].values[runs[0]].tobytes())
    return Segment(signal.astype(np.float32), stretches, recording.path, recording.subject, recording.split, start, raw)


def _stretches(labels: np.ndarray, positions: np.ndarray, length: int) -> list[tuple[int, int, str]]:
    """Labels [T] of rows at `positions` [T] of the resampled signal -> the samples that lie within each label."""
    firsts = np.r_[0, np.flatnonzero(labels[1:] != labels[:-1]) + 1]
    lasts = np.r_[firsts[1:] - 1, len(labels) - 1]
    starts = np.ceil(positions[firsts] - 1e-3).clip(0, length).astype(int).tolist()
    stops = (np.floor(positions[lasts] + 1e-3) + 1).clip(0, length).astype(int).tolist()
    return list(zip(starts, stops, labels[firsts].tolist(), strict=True))
