"""Readers of samples in memory, and the reader that joins several others."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.data.samples import ClipReader, Extent, Samples
from augenc.plugin.component import InputSpec
from augenc.plugin.fusion import LUMA
from augenc.plugin.preparation import side_of
from augenc.plugin.windows import interpolate, nearest_frames

CHUNK = 1 << 18  # rows
SOURCE_MARGIN = 1.5  # pixels are kept at this multiple of a view's side, so that a crop stays sharp

Frames = TypeVar("Frames", np.ndarray, Tensor)


def common_size(sizes: Iterable[Sequence[int]]) -> tuple[int, int]:
    """The height and width of median aspect, among sizes that share their short side."""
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


def centre_square(pixels: Tensor, side: int, center_crop: float) -> Tensor:
    """[..., H, W] -> [..., side, side]: the square whose centre view is exactly that of the whole frame."""
    seen = max(1, round(side * center_crop))
    top, left = ((length - seen) // 2 - (side - seen) // 2 for length in pixels.shape[-2:])
    return pixels[..., top : top + side, left : left + side]


def in_grey(pixels: Tensor) -> Tensor:
    """[..., 3, H, W] -> [..., 1, H, W]"""
    grey = (pixels * torch.tensor(LUMA)[:, None, None]).sum(dim=-3, keepdim=True)
    return grey.round().byte() if pixels.dtype == torch.uint8 else grey


def of_one_dtype(parts: list[Tensor]) -> list[Tensor]:
    """Convert bytes to floats in [0, 1] if the parts mix both, as a user's data set may."""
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


def frames_to_keep(length: int, rate: float | None, resample: int | None, fps: float | None) -> Tensor:
    """The frames of an array at `rate` that remain once it is resampled to a number of frames, or to `fps`."""
    if resample:
        return torch.linspace(0, length - 1, resample).round().long()
    return torch.arange(0, length - 0.999, rate / fps if rate and fps else 1).round().long()


@dataclass(frozen=True, eq=False)
class PixelReader:
    """Clips in memory, scaled to the spec's `source_size`. Make one with `of`.

    Attributes:
        fetch: Gives a clip by its key, [T, C, H, W]. An image is a clip of one frame.
        shapes: The shape of each clip.
        rates: The frames per second of each, if they are known.
        chosen: For each clip, the frame behind each position.
        spec: What the encoder is fed.
        frame_shape: Of what it reads: that of the usual aspect or, if `independent`, a square.
        independent: True if no clip may affect how another is cut, as in prediction.
    """

    fetch: Callable[[int], Tensor]
    shapes: Sequence[Sequence[int]]
    rates: Sequence[float | None]
    chosen: Sequence[Tensor]
    spec: InputSpec
    frame_shape: tuple[int, ...]
    independent: bool
    lock: threading.Lock = field(default_factory=threading.Lock)  # a user's data set need not allow threads

    @classmethod
    def of(
        cls,
        fetch: Callable[[int], Tensor],
        shapes: Sequence[Sequence[int]],
        rates: Sequence[float | None],
        spec: InputSpec,
        independent: bool = False,
    ) -> Self:
        pairs = zip(shapes, rates, strict=True)
        chosen = [frames_to_keep(shape[0], rate, spec.resample, spec.rate) for shape, rate in pairs]
        size = common_size(_scaled(shape, spec) for shape in shapes)
        frame_shape = (shapes[0][-3], *((min(size),) * 2 if independent else size))
        return cls(fetch, shapes, rates, chosen, spec, frame_shape, independent)

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        clips = [self._frames(key, nearest_frames(times[:, row])) for row, key in enumerate(keys.tolist())]
        batch = torch.stack(of_one_dtype(clips), dim=1)
        return batch if self.spec.handler.has_time else batch[:, :, 0]

    def _frames(self, key: int, positions: Tensor) -> Tensor:
        """Positions [V, T] -> [V, T, C, H, W]."""
        with self.lock:
            clip = self.fetch(key)
        frames, size = clip[self.chosen[key][positions.flatten()]], _scaled(clip.shape, self.spec)
        if size != frames.shape[-2:]:
            frames = F.interpolate(frames, size, mode="bilinear", antialias=True)
        if self.independent:
            frames = centre_square(frames, min(size), self.spec.center_crop)
        return fitted(frames, self.frame_shape[1:]).unflatten(0, positions.shape)

    def source_frames(self, key: int) -> np.ndarray:
        return self.chosen[key].numpy()

    def extent(self, key: int) -> Extent:
        rate = self.rates[key]
        return Extent((self.shapes[key][0] - 1) / (rate or np.nan), int(self.chosen[key][-1]), bool(rate))

    def resampled(self, key: int, count: int) -> Self:
        chosen = torch.from_numpy(np.linspace(0, int(self.chosen[key][-1]), count).round()).long()
        own: dict[str, Any] = {"shapes": [self.shapes[key]], "rates": [self.rates[key]], "chosen": [chosen]}
        return replace(self, fetch=lambda _: self.fetch(key), **own)

    def reopened(self, keys: Sequence[int], spec: InputSpec) -> Self:
        side = source_side(self.shapes, spec.size or 1, None if spec.stretch else spec.center_crop)
        shapes, rates = [self.shapes[key] for key in keys], [self.rates[key] for key in keys]
        reader = self.of(
            lambda row: self.fetch(keys[row]), shapes, rates, spec.model_copy(update={"source_size": side})
        )
        return replace(reader, lock=self.lock)


def source_side(shapes: Iterable[Sequence[int]], size: int, center_crop: float | None) -> int:
    """The side at which to keep pictures [..., H, W] for views of `size`. None is enlarged."""
    largest = max(side_of(width, height, center_crop) for *_, height, width in shapes)
    return min(largest, round(SOURCE_MARGIN * size))


def _scaled(shape: Sequence[int], spec: InputSpec) -> tuple[int, int]:
    side = spec.source_size or spec.size or 1
    if spec.stretch:
        return side, side
    scale = side / min(shape[-2:])
    return round(shape[-2] * scale), round(shape[-1] * scale)


def join(parts: Sequence[Samples], spec: InputSpec) -> Samples:
    """Join samples that have readers of their own, in the order of their `owners`."""
    if len(parts) == 1 and isinstance(parts[0].reader, JoinedReader):
        return parts[0]
    samples = Samples.concat(parts)
    samples = replace(samples, reader=JoinedReader(parts, spec), keys=torch.arange(len(samples)))
    assert samples.owners is not None
    return samples.subset(samples.owners.argsort(kind="stable"))


class JoinedReader:
    """Keys count through the samples of all `parts`. Pixels are cut to squares, and are grey if the encoder's are."""

    def __init__(self, parts: Sequence[Samples], spec: InputSpec) -> None:
        self.parts, self.spec, self.has_pixels = parts, spec, spec.handler.has_pixels
        self.offsets = np.cumsum([0, *map(len, parts)])
        shape = parts[0].reader.frame_shape
        self.frame_shape = (spec.channels, *[min(shape[1:])] * 2) if self.has_pixels else shape

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        numbers, batches = np.searchsorted(self.offsets, keys.numpy(), side="right") - 1, []
        for number, group in groupby(range(len(keys)), key=numbers.__getitem__):
            rows = list(group)
            batch = self.parts[number].read(keys[rows] - int(self.offsets[number]), times[:, rows])
            if self.has_pixels:
                batch = centre_square(batch, self.frame_shape[-1], self.spec.center_crop)
                batch = in_grey(batch) if batch.shape[-3] > self.spec.channels else batch
            batches.append(batch)
        return torch.cat(of_one_dtype(batches), dim=1)

    def source_frames(self, key: int) -> np.ndarray:
        reader, key = self._find(key)
        return reader.source_frames(key)

    def extent(self, key: int) -> Extent:
        reader, key = self._find(key)
        return reader.extent(key)

    def resampled(self, key: int, count: int) -> ClipReader:
        reader, key = self._find(key)
        return reader.resampled(key, count)

    def _find(self, key: int) -> tuple[ClipReader, int]:
        """The reader of a clip's part, and the clip's key there."""
        number = int(np.searchsorted(self.offsets, key, side="right")) - 1
        part = self.parts[number]
        return cast(ClipReader, part.reader), int(part.keys[key - self.offsets[number]])
