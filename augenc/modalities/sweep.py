"""Windows at a fixed hop through a long input: where they lie, and what they hold."""

import logging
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
from augenc.data.segments import WHOLE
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
    """

    seconds: float
    hop: float
    offsets: np.ndarray
    in_steps: bool = False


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
        place: Of its input among all.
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
    count = max(0, int((length - 1 - sweep.offsets.max() * rate + 1e-6) / (sweep.hop * rate))) + 1
    window_bytes = read(torch.zeros(1, dtype=torch.long)).nbytes * sweep.offsets.size
    size = int(np.clip(BATCH_BYTES // window_bytes, 1, BATCH_WINDOWS))
    for first in range(0, count, size):
        starts = np.arange(first, min(first + size, count)) * sweep.hop
        steps = np.ceil(np.add.outer(starts, sweep.offsets) * rate - 0.500001).clip(max=length - 1)
        needed, clips = torch.from_numpy(steps).long().unique(return_inverse=True)
        stretch = began, began + length / rate
        yield Excerpts(path, began + starts, read(needed), clips, stretch, (first + len(starts)) / count)


def sweep_whole(whole: WholeSamples, spec: InputSpec, sweep: Sweep) -> Iterator[Excerpts]:
    """Through each of the samples in memory."""
    has_pixels = whole.modality.has_pixels
    samples = whole.samples(spec.model_copy(update={"resample": None, "rate": None}) if has_pixels else spec)
    for row, (name, own_rate) in enumerate(zip(whole.names, whole.rates, strict=True)):
        rate = 1 if sweep.in_steps else (own_rate or spec.rate) if has_pixels else (spec.rate or own_rate)
        if not rate:
            raise AugencError(f"{name} has no rate, so seconds mean nothing in it. Give its rate as source_rate.")
        for batch in sweep_steps(name, partial(_read_steps, samples, row), int(samples.lengths[row]), rate, sweep):
            yield replace(batch, place=row, share=(row + batch.share) / len(samples))


def sweep_items(
    listed: Sequence[Item | Skipped], through: Callable[[Item], Iterator[Excerpts]]
) -> Iterator[Excerpts | Skipped]:
    """Segments stand for their whole file, which is gone through once."""
    yield from (item for item in listed if isinstance(item, Skipped))
    items = {
        place if item.segment == WHOLE else item.path: item
        for place, item in enumerate(listed)
        if isinstance(item, Item)
    }
    for place, item in enumerate(items.values()):
        batch = None
        try:
            for batch in through(item):
                yield replace(batch, place=place, share=(place + batch.share) / len(items))
        except (AugencError, OSError) as error:
            bad = failure(item.path, error)
            if batch is None:
                yield bad
            else:
                log.warning(f"Using only the first {batch.stretch[1]:.1f} s of {bad.path}: {bad.reason}.")


def _read_steps(samples: Samples, row: int, steps: Tensor) -> Tensor:
    reader, key = samples.reader, samples.keys[row : row + 1]
    if isinstance(reader, SeriesReader):  # as floats, positions could not count the samples of a long sound
        return reader.signal[key + steps]
    return reader.read(key, steps[None, None])[0, 0]
