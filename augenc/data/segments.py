"""Parts of files: the `start` and `end` of a manifest's rows."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from augenc.data.samples import digest
from augenc.errors import AugencError

Segment = tuple[float, float]  # seconds; the end is not included
WHOLE: Segment = (0.0, math.inf)
TOLERANCE = 6e-4  # seconds; lists and containers round to milliseconds
NOT_SEGMENTS = "If the files are already cut, or these are not times within them, set data.segments = false."

_BEFORE, _AFTER = (
    r"(?:(?:time|t|segment|seg|clip)[_-]?)?",
    r"(?:[_-]?time(?:stamp)?)?(?:_?[(\[]?(?:m?s|secs?|seconds)[)\]]?)?",
)
_WORDS = {"start": "start|begin|onset|from", "end": "end|stop|offset|to", "duration": "duration"}


def time_columns(columns: Sequence[str]) -> dict[str, str]:
    """The first column that is headed like each of `start`, `end` and `duration`."""
    return {
        role: column
        for role, words in _WORDS.items()
        for column in sorted(columns, key=lambda name: name != role)[::-1]
        if re.fullmatch(f"{_BEFORE}(?:{words}){_AFTER}", column)
    }


def parse_seconds(text: str, column: str, where: str) -> float:
    """`75.5`, `75,5`, `1:15.5` or `0:01:15.5`; milliseconds if the column says so."""
    number = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?"
    plain = re.sub(r"\s*s$", "", text.lower().replace(",", "."))
    if re.fullmatch(number, plain):
        return float(plain) / (1000 if re.search(r"ms\W?$", column) else 1)
    if re.fullmatch(r"\d{1,6}(:[0-5]?\d){1,2}(\.\d*)?", plain):
        return sum(float(part) * 60**power for power, part in enumerate(reversed(plain.split(":"))))
    raise AugencError(f"{where}: {column} is {text!r:.60}. Write seconds, as in 75.5 or 1:15.5. {NOT_SEGMENTS}")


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


def already_cut(files: Iterable[tuple[Segment, float]]) -> bool:
    """Whether most files, given with their durations, are too short to hold their segment and no longer than it."""
    votes = [end > duration + 0.25 and duration <= 1.1 * (end - start) + 0.25 for (start, end), duration in files]
    return sum(votes) > len(votes) / 2


def covered(segments: Iterable[Segment], duration: float) -> float:
    """The seconds of a file that lie in at least one segment."""
    total = reached = 0.0
    for start, end in sorted(segments):
        total += max(0.0, min(end, duration) - max(start, reached))
        reached = max(reached, min(end, duration))
    return total


def segment_digest(of_file: int, segment: Segment) -> int:
    return of_file if segment == WHOLE else digest(f"{of_file} {segment[0]:.6f} {segment[1]:.6f}".encode())
