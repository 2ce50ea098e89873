"""A bounded sample of the training recordings at their own rate, from which `augenc init` reads their spectrum."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median_low

import numpy as np

from augenc.data.split_options import split_options
from augenc.data.splits import assign_splits
from augenc.errors import AugencError
from augenc.modalities.sensor.dataset import SensorDataset, rows_of
from augenc.modalities.sensor.recording import Recording, Segment, measured_rate
from augenc.modalities.sensor.resampling import MAX_UPSAMPLING, segments_of
from augenc.seeds import derive_seed

PER_CLASS, MOST_CLASSES, MOST_CHANNELS = 32, 32, 64
SHORTEST, LONGEST = 8, 1 << 18  # samples of a piece
MOST_VALUES = 1 << 24  # of all pieces; each class keeps at least one
BRIEFEST_CLASS = 25  # samples; a class with shorter stretches, such as a marker, does not shorten every window
SHORT_STRETCHES = 0.25  # the share of a class's stretches that may be too short for a window


@dataclass(frozen=True)
class Pieces:
    """Some of the training signal.

    Attributes:
        classes: For each class, unbroken pieces [T, C]. In data without classes, each piece stands for one.
        rate: Their samples per second: that of a typical recording.
        longest: The longest window, in those samples, that fits into most stretches of every class.
    """

    classes: list[list[np.ndarray]]
    rate: float
    longest: int


@dataclass(frozen=True)
class _Piece:
    signal: np.ndarray  # [T, C]
    rate: float
    segment: int  # the number of the segment that it is from
    stretch_seconds: float  # of the stretch of one label that it is from


def pieces_of(dataset: SensorDataset) -> Pieces:
    """Read the recordings once. The validation and test splits have no say."""
    segments: list[Segment] = []
    rates: list[float] = []
    kept: dict[str, list[tuple[int, _Piece]]] = defaultdict(list)
    for segment, rate in _segments_at_own_rate(dataset):
        for start, stop, label in segment.stretches:
            for first in range(start, stop - SHORTEST + 1, LONGEST):
                signal = _some(segment.signal[first : min(first + LONGEST, stop)].T, MOST_CHANNELS).T.copy()
                drawn = derive_seed("piece", len(segments), first)
                kept[label].append((drawn, _Piece(signal, rate, len(segments), (stop - start) / rate)))
            kept[label] = sorted(kept[label], key=lambda entry: entry[0])[: 2 * PER_CLASS]
        segments.append(replace(segment, signal=np.empty(0)))
        rates.append(rate)
    if not any(kept.values()):
        raise AugencError(
            f"No recording in {dataset.path} has {SHORTEST} rows in a row with rising times and one label. Check the "
            "clock and the labels with `augenc inspect`, and that the rows run from old to new."
        )
    options = split_options(dataset.options)
    splits = assign_splits(rows_of(segments, options, by_file=options.replaces_split), options)
    in_train = {label: [e for _, e in found if splits[e.segment] == "train"] for label, found in kept.items()}
    classes = [found[:PER_CLASS] for label, found in sorted(in_train.items()) if label and found]
    if not (has_classes := len(classes) > 1):
        classes = [list(chain(*in_train.values())) or [each for _, each in chain(*kept.values())]]
    rate = _rounded(min(median_low(rates), int(MAX_UPSAMPLING) * min(rates)))
    lengths = [round(rate * np.quantile([e.stretch_seconds for e in found], SHORT_STRETCHES)) for found in classes]
    longest = min(length for length in lengths if length >= min(BRIEFEST_CLASS, max(lengths)))
    classes = classes if has_classes else [[each] for each in classes[0]]
    classes = [classes[place] for place in _some(np.arange(len(classes)), MOST_CLASSES)]
    return Pieces([_at_rate(found, rate, MOST_VALUES // len(classes)) for found in classes], rate, longest)


def _segments_at_own_rate(dataset: SensorDataset) -> Iterator[tuple[Segment, float]]:
    for recording in dataset.recordings():
        if not isinstance(recording, Recording):
            continue
        if rate := max(measured_rate(stream.times) for stream in recording.streams):
            segments, _ = segments_of(recording, rate, dataset.options.longest_gap, SHORTEST)
            yield from ((segment, rate) for segment in segments)


def _some(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, evenly spread."""
    return rows[:: -(-len(rows) // count)]


def _rounded(rate: float) -> float:
    """A measured rate, as the round number that the device was probably set to."""
    round_number = float(f"{rate:.2g}")
    return round_number if abs(round_number / rate - 1) < 0.003 else float(f"{rate:.4g}")


def _at_rate(pieces: list[_Piece], rate: float, most_values: int) -> list[np.ndarray]:
    """The first pieces, as many as have about `most_values` together."""
    from scipy.signal import resample  # slow to import, and video never needs it

    count = 1 + int(np.cumsum([each.signal.size for each in pieces]).searchsorted(most_values))
    return [
        each.signal
        if abs(each.rate / rate - 1) < 0.05
        else resample(each.signal, max(2, round(len(each.signal) * rate / each.rate)))
        for each in pieces[:count]
    ]
