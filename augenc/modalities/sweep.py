"""Windows at a fixed hop through a long input: where they lie, and what they hold."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from augenc.data.corpus import Samples, Skipped
from augenc.data.listing import Item
from augenc.data.loose import failure
from augenc.data.readers import SeriesReader
from augenc.data.segments import WHOLE, Segment
from augenc.data.whole import WholeSamples
from augenc.errors import AugencError
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")

BATCH_WINDOWS, BATCH_BYTES = 64, 16 << 20


@dataclass(frozen=True)
class Sweep:
    """Where to look in a long input, in seconds.

    Attributes:
        seconds: How long a window lasts.
        hop: From one window's start to the next one's.
        offsets: When the steps of a window's V clips are taken, from its start, [V, T].
        in_steps: True if the encoder's data had no rate, so that all of these count steps.
        spans: The parts of the input to go through, rising and without overlap. No window reaches out of its span.
    """

    seconds: float
    hop: float
    offsets: np.ndarray
    in_steps: bool = False
    spans: Sequence[Segment] = (WHOLE,)


@dataclass(frozen=True)
class Excerpts:
    """N successive windows from one unbroken stretch of a file.

    Attributes:
        path: The file.
        starts: In seconds from the start of the file, [N].
        source: The frames or readings that they need, each once, as a data set's reader gives them, [S, ...].
        clips: Rows of `source`, [N, V, T].
        stretch: When the stretch begins, and when it ends; before its last batch, how far it has been read.
        share: How much of the work is done, from 0 to 1.
        place: Of its input among all. Each span is an input.
    """

    path: str
    starts: np.ndarray
    source: Tensor
    clips: Tensor
    stretch: tuple[float, float]
    share: float
    place: int = 0


def sweep_steps(
    path: str, read: Callable[[Tensor], Tensor], length: int, rate: float, sweep: Sweep, began: float = 0
) -> Iterator[Excerpts]:
    """Through `length` even steps, which `read` gives by number. Too few for a window are padded with the last."""
    window_bytes = read(torch.zeros(1, dtype=torch.long)).nbytes * sweep.offsets.size
    size = int(np.clip(BATCH_BYTES // window_bytes, 1, BATCH_WINDOWS))
    for place, (start, end) in enumerate(sweep.spans):
        stretch = max(start, began), min(end, began + length / rate)
        if stretch[0] >= stretch[1]:
            continue
        low, high = (math.ceil((time - began) * rate - 1e-6) for time in stretch)
        low = min(low, high - 1)
        count = max(0, int((high - low - 1 - sweep.offsets.max() * rate + 1e-6) / (sweep.hop * rate))) + 1
        for first in range(0, count, size):
            starts = np.arange(first, min(first + size, count)) * sweep.hop
            steps = (low + np.ceil(np.add.outer(starts, sweep.offsets) * rate - 0.500001)).clip(max=high - 1)
            needed, clips = torch.from_numpy(steps).long().unique(return_inverse=True)
            share = (place + (first + len(starts)) / count) / len(sweep.spans)
            yield Excerpts(path, stretch[0] + starts, read(needed), clips, stretch, share, place)


def sweep_whole(whole: WholeSamples, spec: InputSpec, sweep: Sweep) -> Iterator[Excerpts]:
    """Through each of the samples in memory."""
    has_pixels = whole.modality.has_pixels
    samples = whole.samples(spec.model_copy(update={"resample": None, "rate": None}) if has_pixels else spec)
    for row, (name, own_rate) in enumerate(zip(whole.names, whole.rates, strict=True)):
        rate = 1 if sweep.in_steps else (own_rate or spec.rate) if has_pixels else (spec.rate or own_rate)
        if not rate:
            raise AugencError(f"{name} has no rate, so seconds mean nothing in it. Give its rate as source_rate.")
        for batch in sweep_steps(name, partial(_read_steps, samples, row), int(samples.lengths[row]), rate, sweep):
            yield replace(batch, place=row * len(sweep.spans) + batch.place, share=(row + batch.share) / len(samples))


def sweep_listed(
    listed: Sequence[Item | Skipped], through: Callable[[Item, Sweep], Iterator[Excerpts]], sweep: Sweep
) -> Iterator[Excerpts | Skipped]:
    """Through each item in turn. Segments that follow one another in a file take one pass through it."""
    yield from (item for item in listed if isinstance(item, Skipped))
    passes: list[tuple[Item, list[Segment]]] = []
    for item in (item for item in listed if isinstance(item, Item)):
        if passes and passes[-1][0].path == item.path and passes[-1][1][-1][1] <= item.segment[0]:
            passes[-1][1].append(item.segment)
        else:
            passes.append((item, [item.segment]))
    first = 0
    for number, (item, spans) in enumerate(passes):
        batch, reached, reason = None, set(), ""
        try:
            for batch in through(item, replace(sweep, spans=spans)):
                reached.add(batch.place)
                yield replace(batch, place=first + batch.place, share=(number + batch.share) / len(passes))
        except (AugencError, OSError) as error:
            reason = failure(item.path, error).reason
            if batch is not None:
                log.warning(f"Using only the first {batch.stretch[1]:.1f} s of {item.path}: {reason}.")
        for start, _ in (span for place, span in enumerate(spans) if place not in reached):
            yield Skipped(str(item.path), reason or f"it ends before its part from {start:g} s")
        first += len(spans)


def _read_steps(samples: Samples, row: int, steps: Tensor) -> Tensor:
    reader, key = samples.reader, samples.keys[row : row + 1]
    if isinstance(reader, SeriesReader):  # as floats, positions could not count the samples of a long sound
        return reader.signal[key + steps]
    return reader.read(key, steps[None, None])[0, 0]
