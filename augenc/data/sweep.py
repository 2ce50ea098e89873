"""Windows at a fixed hop through a long input: where they lie, and what they hold."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import torch
from torch import Tensor

from augenc.data.segments import WHOLE, Segment

BATCH_WINDOWS, BATCH_BYTES = 64, 16 << 20


@dataclass(frozen=True)
class Sweep:
    """Where to look in a long input, in seconds.

    Attributes:
        seconds: How long a window lasts.
        hop: From one window's start to the next one's.
        offsets: When the steps of a window's V clips are taken, from its start, [V, T].
        in_steps: True if the encoder's data had no rate, so that all these times count steps.
        spans: The parts of the input to go through, rising and without overlap. No window reaches out of its span.
    """

    seconds: float
    hop: float
    offsets: np.ndarray
    in_steps: bool = False
    spans: Sequence[Segment] = (WHOLE,)

    def ends(self, starts: np.ndarray, stretch: Segment) -> np.ndarray:
        """The ends of windows in a stretch, which cuts the last ones short."""
        return np.minimum(starts + self.seconds, stretch[1])


@dataclass(frozen=True)
class WindowBatch:
    """N successive windows from one unbroken stretch of a file. Times are seconds from the start of the file.

    Attributes:
        path: The file.
        starts: When each window begins, [N].
        ends: When each ends, [N].
        source: The frames or readings that the windows need, each once, as a `Reader` gives them, [S, ...].
        clips: Rows of `source`, [N, V, T].
        stretch: When the stretch begins, and when it ends; before its last batch, how far it has been read.
        share: How much of the work is done, from 0 to 1.
        owner: The row of the input in its `Source`. From an `Opener`: the number of the span in the sweep.
        zero: The date and time that second 0 stands for in this stretch, if the file tells.
    """

    path: str
    starts: np.ndarray
    ends: np.ndarray
    source: Tensor
    clips: Tensor
    stretch: Segment
    share: float
    owner: int = 0
    zero: datetime | None = None


def sweep_steps(
    path: str, read: Callable[[Tensor], Tensor], length: int, rate: float, sweep: Sweep, began: float = 0
) -> Iterator[WindowBatch]:
    """Sweep `length` even steps, which `read` gives by number. Too few for a window are padded with the last."""
    window_bytes = read(torch.zeros(1, dtype=torch.long)).nbytes * sweep.offsets.size
    size = int(np.clip(BATCH_BYTES // window_bytes, 1, BATCH_WINDOWS))
    for number, (start, end) in enumerate(sweep.spans):
        stretch = max(start, began), min(end, began + length / rate)
        if stretch[0] >= stretch[1]:
            continue
        low, high = (math.ceil((time - began) * rate - 1e-6) for time in stretch)
        low = min(low, high - 1)
        count = max(0, int((high - low - 1 - sweep.offsets.max() * rate + 1e-6) / (sweep.hop * rate))) + 1
        for first in range(0, count, size):
            delays = np.arange(first, min(first + size, count)) * sweep.hop
            steps = (low + np.ceil(np.add.outer(delays, sweep.offsets) * rate - 0.500001)).clip(max=high - 1)
            needed, clips = torch.from_numpy(steps).long().unique(return_inverse=True)
            starts, share = stretch[0] + delays, (number + (first + len(delays)) / count) / len(sweep.spans)
            yield WindowBatch(path, starts, sweep.ends(starts, stretch), read(needed), clips, stretch, share, number)
