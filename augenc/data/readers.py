"""Batches from samples that need no decoding."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.plugin.timeline import interpolate, nearest_frames

CHUNK = 1 << 18  # rows

Frames = TypeVar("Frames", np.ndarray, Tensor)


def common_size(sizes: Iterable[Sequence[int]]) -> tuple[int, int]:
    """Of heights and widths with one short side, those of the median aspect."""
    ordered = sorted(sizes, key=lambda size: size[1] - size[0])
    height, width = ordered[len(ordered) // 2]
    return height, width


def fitted(frames: Frames, size: Sequence[int]) -> Frames:
    """[..., H, W] -> [..., *size], about the centre: what is too much is cut off, and what lacks is mirrored."""

    def places(have: int, wanted: int) -> Any:
        first = (have - wanted) // 2
        if have >= wanted:
            return slice(first, first + wanted)
        return np.pad(np.arange(have), (-first, wanted - have + first), "symmetric")

    rows, columns = map(places, frames.shape[-2:], size)
    return frames[..., rows, :][..., columns]


def of_one_dtype(parts: list[Tensor]) -> list[Tensor]:
    """A user's data set may mix bytes and floats."""
    if len({part.dtype for part in parts}) == 1:
        return parts
    return [part / 255 if part.dtype == torch.uint8 else part for part in parts]


def channel_statistics(*parts: Tensor) -> tuple[Tensor, Tensor]:
    """Readings [N, C], in one or more parts -> each channel's mean and deviation, which is 1 for a constant one."""
    chunks, count = [chunk for part in parts for chunk in part.split(CHUNK)], sum(map(len, parts))
    origin = torch.cat([chunk[:1] for chunk in chunks]).double().mean(dim=0)  # near the mean, so one pass is exact
    sums = torch.zeros(2, len(origin), dtype=torch.float64)
    for chunk in chunks:
        rows = chunk.T.to(torch.float64, copy=True, memory_format=torch.contiguous_format).sub_(origin[:, None])
        sums += torch.stack([rows.sum(dim=1), rows.square_().sum(dim=1)])
    mean = origin + sums[0] / max(1, count)
    std = ((sums[1] - sums[0] ** 2 / max(1, count)) / max(1, count - 1)).sqrt()
    return mean.nan_to_num(), torch.where(std > 1e-6, std, 1)


class SeriesReader:
    """All series end to end, [N, C]. A sample's key is the place of its first row."""

    def __init__(self, signal: Tensor, has_time: bool = True) -> None:
        self.signal, self.has_time = signal, has_time
        self.frame_shape: tuple[int, ...] = (signal.shape[1],)

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        series = interpolate(self.signal, keys, times)
        return series if self.has_time else series[:, :, 0]


class PixelReader:
    """Clips [T, C, H, W] that `fetch` gives by number, scaled to a short side and fitted to the usual aspect, or
    stretched to a square.

    `chosen[key]` holds the clip's frame behind each position.
    """

    def __init__(
        self,
        fetch: Callable[[int], Tensor],
        shapes: Sequence[Sequence[int]],
        chosen: Sequence[Tensor],
        short_side: int,
        has_time: bool,
        rates: Sequence[float | None],
        stretch: bool,
    ) -> None:
        self.stretch = stretch
        self.seconds = (np.array([shape[0] for shape in shapes]) - 1) / np.array(rates, float)  # first frame to last
        self.fetch, self.chosen, self.short_side, self.has_time = fetch, chosen, short_side, has_time
        self.frame_shape: tuple[int, ...] = (shapes[0][-3], *common_size(map(self._scaled, shapes)))
        self._lock = threading.Lock()  # batches are read in threads, and a user's data set need not allow that

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        clips = [self._frames(key, nearest_frames(times[:, row])) for row, key in enumerate(keys.tolist())]
        batch = torch.stack(of_one_dtype(clips), dim=1)
        return batch if self.has_time else batch[:, :, 0]

    def _scaled(self, shape: Sequence[int]) -> tuple[int, int]:
        if self.stretch:
            return self.short_side, self.short_side
        scale = self.short_side / min(shape[-2:])
        return round(shape[-2] * scale), round(shape[-1] * scale)

    def _frames(self, key: int, positions: Tensor) -> Tensor:
        """Positions [V, T] -> [V, T, C, H, W]."""
        with self._lock:
            clip = self.fetch(key)
        frames, size = clip[self.chosen[key][positions.flatten()]], self._scaled(clip.shape)
        if size != frames.shape[-2:]:
            frames = F.interpolate(frames, size, mode="bilinear", antialias=True)
        return fitted(frames, self.frame_shape[1:]).unflatten(0, positions.shape)
