"""Turn recordings into evenly sampled segments: cut at gaps and restarts, align the sensors, resample.

Every row, second and class that is left out on the way is counted with its reason.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from augenc.data.accounts import Account, added
from augenc.data.samples import Skipped
from augenc.data.target import Numbers
from augenc.errors import AugencError
from augenc.modalities.sensor.recording import Recording, Stretch, are_numbers, label_codes, labels_at
from augenc.modalities.sensor.track import CHUNK, Track
from augenc.plugin.component import InputSpec
from augenc.setup.names import natural_key
from augenc.setup.sensor_keys import MAX_UPSAMPLING
from augenc.threads import in_threads

log = logging.getLogger("augenc")

NOTABLE_LOSS = 0.1  # of the rows
FILTER_REACH = 10  # samples of the lower rate, to each side, in `resample_poly`
THREADS = 4
BLOCKS_PER_WINDOW = 8  # in each of which a number is kept as its mean
TOO_SHORT, UNSHARED = "too short for a window", "not recorded by every sensor"

Match = dict[Track, np.ndarray]  # the run of each stream that covers one stretch of time


class NoWindow(AugencError):
    """No recording has a stretch as long as a window."""


@dataclass(frozen=True)
class Resampled:
    """The segments of some recordings, with the accounts of their "rows", "seconds" and "classes"."""

    segments: list[Stretch]
    skipped: list[Skipped]
    accounts: dict[str, Account]
    automatic_split: bool = False


class FileClock:
    """Counts seconds from the start of one file. Where the file's own clock goes back, they carry on."""

    def __init__(self, rate: float) -> None:
        self.rate, self.restarts, self._reached = rate, 0, 0.0
        self._origin: float | None = None

    def placed(self, recording: Recording, segments: Iterable[Stretch]) -> Iterator[Stretch]:
        """The segments of the file's next recording, each with its `start`."""
        for segment in segments:
            if self._origin is None:
                self._origin = min(float(each.times[np.isfinite(each.times).argmax()]) for each in recording.streams)
            if segment.began - self._origin < self._reached - 1 / self.rate:
                self._origin, self.restarts = segment.began - self._reached, self.restarts + bool(self._reached)
            start = max(segment.began - self._origin, self._reached)
            self._reached = start + len(segment.signal) / self.rate
            yield replace(segment, start=start)


def resample_all(recordings: Iterable[Recording | Skipped], spec: InputSpec, max_gap: float) -> Resampled:
    """Resample the recordings to `spec.rate`, keep the segments that hold a window, and warn of losses."""
    assert spec.rate
    segments, skipped, accounts, classes = list[Stretch](), [], [], set()
    clocks: dict[Path, FileClock] = {}
    for recording in recordings:
        if isinstance(recording, Skipped):
            skipped.append(recording)
            continue
        found, account = segments_of(recording, spec.rate, max_gap, spec.span)
        segments += clocks.setdefault(recording.path, FileClock(spec.rate)).placed(recording, found)
        accounts.append((recording.path, account))
        classes |= _classes_in(recording)
        if not found:
            reason = f"a recording has no unbroken {spec.span / spec.rate:g} s in which the time increases"
            skipped.append(Skipped(str(recording.path), reason))
    if not segments:
        first = f" {skipped[0].path}: {skipped[0].reason}." if skipped else ""
        raise NoWindow(
            f"No recording holds a window of {spec.span} samples.{first} Check data.window, data.rate and "
            "data.max_gap, and that the rows run from old to new."
        )
    if skipped:
        log.warning(f"Skipping {len(skipped)} recordings, such as {skipped[0].path}: {skipped[0].reason}.")
    total = added(account for _, account in accounts)
    if (rows := total["rows"].wanted()).lost > NOTABLE_LOSS * rows.read:
        worst, _ = max(accounts, key=lambda entry: entry[1]["rows"].wanted().lost)
        log.warning(
            f"{rows.lost:,} of the {rows.read:,} rows are left out ({rows.reasons()}), the most in {worst}. "
            "A larger data.max_gap bridges longer gaps, and a smaller data.window fits shorter stretches."
        )
    if classes:
        total["classes"] = _class_account(classes, segments, spec.span)
    return Resampled(segments, skipped, total)


def _classes_in(recording: Recording) -> set[str]:
    labels: Any = recording.labels
    if are_numbers(labels):
        return set()
    if isinstance(labels, str):
        return {labels} - {""}
    codes = label_codes(labels)
    changes = np.flatnonzero(codes[1:] != codes[:-1])
    return {name for name in [*labels[changes].tolist(), *labels[-1:].tolist()] if name and name == name}


def _class_account(classes: set[str], segments: Iterable[Stretch], span: int) -> Account:
    kept = {label for segment in segments for start, stop, label in segment.stretches if stop - start >= span}
    if lost := sorted(map(str, classes - kept), key=natural_key):
        log.warning(
            f"No window is left of {len(lost)} of the {len(classes)} classes: {', '.join(lost)}. Their stretches are "
            f"shorter than {span} samples. Lower data.window, or bridge gaps with a larger data.max_gap."
        )
    return Account(len(classes), {f"no window of {', '.join(lost)}": len(lost)} if lost else {})


def segments_of(
    recording: Recording, rate: float, max_gap: float, span: int = 2
) -> tuple[list[Stretch], dict[str, Account]]:
    """Resample one recording: its segments of at least `span` samples, and the accounts of its rows and seconds."""
    tracks = [Track(stream.values, stream.times, label_codes(recording.labels)) for stream in recording.streams]
    fastest = max(track.rate for track in tracks)
    if 0 < fastest * MAX_UPSAMPLING < rate:
        raise AugencError(
            f"{recording.path} is recorded at {fastest:.3g} Hz, but data.rate is {rate:g} Hz. Lower data.rate, or, "
            "if the times are not in seconds, set data.time_unit (to a trained model, --time-unit)."
        )
    # A slow stream follows the others: it is interpolated wherever they have readings.
    fast = [t for t in tracks if t.rate == fastest or (not t.sparse and t.rate * MAX_UPSAMPLING >= max(rate, fastest))]
    for track in tracks:
        track.cut(max_gap, bridge_all=track not in fast)
    lead, ratio = fast[0], Fraction(fastest / rate).limit_denominator(12)
    shortest = (span - 1.01) / rate
    usable = fastest and all(len(track.runs) for track in tracks)
    matches = [{lead: run} for run in lead.runs[lead.stops - lead.starts >= shortest]] if usable else []
    for track in fast[1:]:
        matches = [match | {track: run} for match in matches for run in _partners(lead, match[lead], track)]
    segments, used = [], dict.fromkeys(fast, 0)
    for match in matches:
        start = max(track.times[run[0]] for track, run in match.items())
        stop = min(track.times[run[1] - 1] for track, run in match.items())
        points = int((stop - start) * rate * float(ratio) + 1e-3) + 1
        if points < 2 or (length := int((points - 1) / ratio) + 1) < span:
            continue
        for track, run in match.items():
            times = track.times[run[0] : run[1]]
            used[track] += int(times.searchsorted(stop, side="right") - times.searchsorted(start))
        match = {t: match[t] if t in fast else _nearest_run(lead, match[lead], t) for t in tracks}
        signal = _interpolate(match, start, points, length, rate, ratio)
        # Streams from the same rows share their labels, which the fast one places more finely.
        labelled = lead if _same_rows(tracks[0], lead) else tracks[0]
        stretches = _stretches(
            recording, labelled, match[labelled], start, rate, length, max(1, span // BLOCKS_PER_WINDOW)
        )
        origin = recording.path, recording.subject, recording.split, float(start), lead.digest(match[lead])
        segments.append(Stretch(signal, stretches, *origin))
    rows = _row_account(recording, tracks, used, shortest)
    return segments, {"rows": rows, "seconds": _time_account(lead, segments, rate, shortest, len(tracks) > 1)}


def _same_rows(first: Track, second: Track) -> bool:
    """True if two streams are columns of the same table rows."""
    same_length = len(first.stamps) == len(second.stamps)
    return first.stamps is second.stamps or (same_length and (first.sparse or second.sparse))


def _distance_in_file(first: Track, run: np.ndarray, second: Track, other: np.ndarray) -> float:
    """How far apart two runs lie in their files, as a share of those, in the middle of their common time."""
    start = max(first.times[run[0]], second.times[other[0]])
    moment = (start + min(first.times[run[1] - 1], second.times[other[1] - 1])) / 2
    return abs(first.share_of_file(run, moment) - second.share_of_file(other, moment))


def _partners(first: Track, run: np.ndarray, second: Track) -> list[np.ndarray]:
    """The runs of `second` that were recorded together with the `run` of `first`."""
    starts, stops = second.starts, second.stops
    overlapping = np.flatnonzero((starts < first.times[run[1] - 1]) & (stops > first.times[run[0]]) & (stops > starts))
    # After a restart the same times come again. Of the runs that claim a time, the nearest in its file is the partner.
    chosen = np.zeros(len(starts), bool)
    for n in sorted(overlapping, key=lambda n: _distance_in_file(first, run, second, second.runs[n])):
        chosen[n] = not (chosen & (starts[n] <= stops) & (stops[n] >= starts)).any()
    return list(second.runs[chosen])


def _nearest_run(first: Track, run: np.ndarray, slow: Track) -> np.ndarray:
    """The run of `slow` that is nearest in time to the `run` of `first`."""
    apart = np.maximum(slow.starts - first.times[run[1] - 1], first.times[run[0]] - slow.stops).clip(min=0)
    return min(slow.runs[apart == apart.min()], key=lambda other: _distance_in_file(first, run, slow, other))


def _interpolate(match: Match, start: float, points: int, length: int, rate: float, ratio: Fraction) -> np.ndarray:
    """The matched runs at `rate`, [length, C].

    They go first onto `points` of an even grid at the recorded rate, so that the filter sees all that could alias.
    """
    from scipy.signal import resample_poly  # slow to import, and video never needs it

    up, down = ratio.denominator, ratio.numerator
    signal = np.empty((length, sum(track.values.shape[1] for track in match)), np.float32)
    # Chunks begin where both rates have a sample, and overlap by the filter's reach, so that they leave no seam.
    step, margin = max(1, CHUNK // down) * down, (FILTER_REACH + 1) * down

    def fill(first: int, mean: np.ndarray | None = None) -> np.ndarray:
        low = max(0, first - margin)
        grid = np.arange(low, min(points, first + step + margin)) / (rate * float(ratio))
        part = np.stack([channel for track, run in match.items() for channel in track.at(run, start, grid)])  # [C, G]
        mean = part.mean(axis=1, keepdims=True) if mean is None else mean
        if ratio != 1:  # without the mean, because gravity would pick up the filter's ripple
            part = resample_poly(part - mean, up, down, axis=1, padtype="edge") + mean
        target = signal[first * up // down : (first + step) * up // down]
        target[:] = part[:, (first - low) * up // down :][:, : len(target)].T
        return mean

    list(in_threads(partial(fill, mean=fill(0)), range(step, points, step), THREADS))
    return signal


def _stretches(
    recording: Recording, track: Track, run: np.ndarray, start: float, rate: float, length: int, block: int
) -> list[tuple[int, int, str]]:
    """The first sample, the end and the label of each part of a segment that has one label, or of each `block`."""
    if isinstance(recording.labels, str):
        return [(0, length, recording.labels)]
    labels = labels_at(recording.labels, track.rows(*run))
    if are_numbers(labels):
        means = labels.groupby((((track.times[run[0] : run[1]] - start) * rate + 1e-3) // block).astype(int)).mean()
        texts = Numbers.named(list(labels)).texts(torch.tensor(means.to_numpy()))
        blocks = zip((means.index * block).tolist(), texts, strict=True)
        return [(first, min(first + block, length), text) for first, text in blocks if text and 0 <= first < length]
    codes = label_codes(labels)
    firsts = np.r_[0, np.flatnonzero(codes[1:] != codes[:-1]) + 1]
    lasts = np.r_[firsts[1:] - 1, len(codes) - 1]
    starts = np.ceil((track.times[run[0] + firsts] - start) * rate - 1e-3).clip(0, length).astype(int).tolist()
    stops = (np.floor((track.times[run[0] + lasts] - start) * rate + 1e-3) + 1).clip(0, length).astype(int).tolist()
    names = [name if name == name else "" for name in labels[firsts].tolist()]  # NaN is no label
    return list(zip(starts, stops, names, strict=True))


def _row_account(recording: Recording, tracks: Sequence[Track], used: dict[Track, int], shortest: float) -> Account:
    counted: list[Track] = []
    for track in [*used, *tracks]:
        if not any(_same_rows(track, other) for other in counted):
            counted.append(track)
    left_out = Counter(recording.dropped)
    for track in counted:
        left_out += track.left_out
        unused = len(track.times) - used.get(track, len(track.times) * any(used.values()))
        if not all(len(other.runs) for other in tracks):
            left_out["missing values"] += unused
        else:
            short = int(np.diff(track.runs)[track.stops - track.starts < shortest].sum()) if len(used) > 1 else unused
            left_out += Counter({TOO_SHORT: min(short, unused), UNSHARED: unused - min(short, unused)})
    return Account(sum(len(track.values) for track in counted) + sum(recording.dropped.values()), dict(+left_out))


def _time_account(lead: Track, segments: Sequence[Stretch], rate: float, shortest: float, joined: bool) -> Account:
    period = 1 / lead.rate if lead.rate else 0
    durations = lead.stops - lead.starts + period
    used = sum(len(segment.signal) - 1 for segment in segments) / rate + len(segments) * period
    short = float(durations[durations - period < shortest].sum())
    unshared = float(durations.sum()) - short - used
    gaps = float((lead.starts[1:] - lead.stops[:-1] - period).clip(min=0).sum())
    # Less than a sample for each segment is rounding.
    left_out = {"gaps": gaps, TOO_SHORT: short, UNSHARED: unshared * (joined and unshared > len(segments) / rate)}
    return Account(float(durations.sum()) + gaps, {reason: lost for reason, lost in left_out.items() if lost > 0})
