"""What the decoders of videos and of images share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from augenc.plugin.component import InputSpec

MAX_PIXELS = 80_000_000  # per frame: more than twice 8K video, and more than a 64-megapixel photo
MAX_FRAMES = 1_000_000  # per video: over 9 hours at 30 frames per second
MAX_ASPECT = 50
AS_VIEWED = InputSpec(modality="image")  # reads any file in 8-bit RGB


class Unreadable(Exception):
    """A file cannot be used. The message is the reason."""


@contextmanager
def unreadable_on_error(reason: str) -> Iterator[None]:
    """Libraries raise errors of every type on odd files. As `Unreadable`, each is reported with the file's name."""
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"{reason} ({getattr(error, 'strerror', None) or error})") from error


@dataclass(frozen=True)
class Landmarks:
    """How to find a frame without decoding all before it. Empty if the file can be read only from its start."""

    stamps: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # of each frame
    key_frames: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # their numbers
    are_proven: bool = True  # False if they come from the packets, some of which may not decode


@dataclass(frozen=True)
class Scan:
    width: int  # as displayed
    height: int
    seconds: np.ndarray  # when each frame is shown
    landmarks: Landmarks
    frames: list[np.ndarray] | None  # uint8 [C, h, w] each; None if they were not kept
    warning: str = ""  # what is missing from a partly damaged file


def require_within_limits(width: int, height: int, frames: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"it has {width} × {height} pixels, and the limit is {MAX_PIXELS:,}; scale it down")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise Unreadable(f"it has {width} × {height} pixels, and the limit is {MAX_ASPECT} to 1; cut it into parts")
    _require_few(frames)


def _require_few(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise Unreadable(f"it has more than the limit of {MAX_FRAMES:,} frames; cut it into parts")


def scaled_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    scale = short_side / min(width, height)
    return round(width * scale), round(height * scale)


def decoded_size(shown: tuple[int, int], short_side: int, spec: InputSpec) -> tuple[int, int]:
    """A small frame that will be stretched is not enlarged first, since scaling twice would blur it."""
    return shown if spec.stretch and min(shown) < short_side else scaled_size(*shown, short_side)


def chosen_frames(seconds: np.ndarray, count: int | None, rate: float | None) -> np.ndarray:
    """The frames on show at `count` even moments or at `rate` per second; with neither, all of them."""
    if count:
        moments = np.linspace(0, seconds[-1], count)
    elif rate:
        _require_few(count := int(seconds[-1] * rate + 1e-3) + 1)
        moments = np.arange(count) / rate
    else:
        return np.arange(len(seconds))
    return np.searchsorted((seconds[:-1] + seconds[1:]) / 2, moments)
