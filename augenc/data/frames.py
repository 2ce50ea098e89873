"""What the decoders of videos and of images share."""

from dataclasses import dataclass

import numpy as np


class Unreadable(Exception):
    """A file cannot be used. The message is the reason."""


@dataclass(frozen=True)
class Scan:
    width: int  # as displayed
    height: int
    seconds: np.ndarray  # when each frame is shown
    stamps: list[int]  # each frame's presentation stamp; empty if they cannot be used to seek
    frames: list[np.ndarray] | None  # uint8 [3, h, w] each; None if they were too many to keep


def scaled_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    scale = short_side / min(width, height)
    return round(width * scale), round(height * scale)


def chosen_frames(seconds: np.ndarray, count: int | None, rate: float | None) -> np.ndarray:
    """The frames on show at `count` even moments or at `rate` per second; with neither, all of them."""
    if count:
        moments = np.linspace(0, seconds[-1], count)
    elif rate:
        moments = np.arange(int(seconds[-1] * rate + 1e-3) + 1) / rate
    else:
        return np.arange(len(seconds))
    return np.searchsorted((seconds[:-1] + seconds[1:]) / 2, moments)
