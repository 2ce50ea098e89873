"""What a sensor data set reads, and the evenly sampled segments that are made of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Stream:
    """Readings on one clock.

    Attributes:
        values: [T, C] in physical units, float32 or float64. A row with NaN counts as missing. Runs know their
            recordings by a hash of these bytes, so a reader that changes the type makes them new recordings.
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
    """What was recorded of one subject in one session.

    Attributes:
        path: Its file.
        subject: Who wore the sensors, or "". Recordings without a subject are split by file.
        streams: One per clock or slow channel. Their channels are joined in this order.
        labels: One class for all of it, or one per row of the first stream, with "" for none. A
            `pandas.Categorical` takes far less memory than an array of text; its missing value also means none.
            For numbers, a `pandas.DataFrame` with such rows and a column for each; NaN is missing.
        split: `train`, `val` or `test`, if given.
        dropped: How many rows the reader left out of the streams, by reason.
        zero: The moment at which its clock reads 0, if that is known.
    """

    path: Path
    subject: str
    streams: Sequence[Stream]
    labels: "str | np.ndarray | pd.Categorical | pd.DataFrame" = ""
    split: str | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    zero: datetime | None = None


def are_numbers(labels: Any) -> bool:
    """Whether a recording's labels are a table of numbers."""
    return hasattr(labels, "columns")


def labels_at(labels: Any, rows: slice | np.ndarray) -> Any:
    """Some rows of a recording's labels."""
    return (labels.iloc if are_numbers(labels) else labels)[rows]


def label_codes(labels: Any) -> np.ndarray:
    """A value for each row, [T], that is equal where the labels are. Empty for one label for all, and for numbers."""
    if isinstance(labels, str) or are_numbers(labels):
        return np.empty(0)
    return np.asarray(getattr(labels, "codes", labels))


@dataclass(frozen=True)
class Stretch:
    """An unbroken stretch at the common rate."""

    signal: np.ndarray  # float32 [T, C]
    stretches: list[tuple[int, int, str]]  # start, stop and label of each part with one label; numbers have short ones
    path: Path
    subject: str
    split: str | None
    began: float  # seconds on the recording's clock
    digest: int  # of the raw readings, so the same at any rate
    start: float = 0  # seconds from the start of its file; where the clock goes back, these carry on
