"""Parts of files: the `start` and `end` of a manifest's rows."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from augenc.data.samples import digest
from augenc.errors import AugencError

Segment = tuple[float, float]  # seconds; the end is not included
WHOLE: Segment = (0.0, math.inf)
TOLERANCE = 6e-4  # seconds; lists and containers round to milliseconds
NOT_SEGMENTS = "If the files are already cut, or these are not times within them, set data.segments = false."


def frames_within(seconds: np.ndarray, segment: Segment) -> np.ndarray:
    """The frames shown at `seconds` [T] that begin in the segment; if none does, the one on show at its start."""
    first, last = np.searchsorted(seconds, np.subtract(segment, TOLERANCE))
    return np.arange(first, last) if last > first else np.array([max(first - 1, 0)])


def why_outside(segment: Segment, duration: float, where: str) -> str | None:
    """The reason why a segment does not lie in its file, if it does not. Rounded times may overshoot a little."""
    start, end = segment
    if (start >= duration - TOLERANCE and start) or duration + max(1, 0.1 * duration) < end < math.inf:
        return (
            f"{where}: the segment is from {start:g} to {end:g} s, but its file lasts {duration:.2f} s. "
            "Give times in seconds from the start of the file"
        )
    return None


def require_inside(segment: Segment, duration: float, where: str) -> None:
    """Refuse a data set's segment that does not lie in its file."""
    if reason := why_outside(segment, duration, where):
        raise AugencError(f"{reason}. {NOT_SEGMENTS}")


def covered(segments: Iterable[Segment], duration: float) -> float:
    """The seconds of a file that lie in at least one segment."""
    total = reached = 0.0
    for start, end in sorted(segments):
        total += max(0.0, min(end, duration) - max(start, reached))
        reached = max(reached, min(end, duration))
    return total


def between(taken: Iterable[Segment], duration: float, seconds: float) -> list[Segment]:
    """Cut a file into spans of about so many seconds, and give those that overlap none of the `taken` ones."""
    bounds = np.linspace(0, duration, max(1, round(duration / seconds)) + 1).round(3).tolist()
    taken = list(taken)
    return [(a, b) for a, b in pairwise(bounds) if all(min(b, end) - max(a, start) < TOLERANCE for start, end in taken)]


def segment_digest(of_file: int, segment: Segment) -> int:
    """The digest of a part of a file, from that of the file."""
    return of_file if segment == WHOLE else digest(f"{of_file} {segment[0]:.6f} {segment[1]:.6f}".encode())
