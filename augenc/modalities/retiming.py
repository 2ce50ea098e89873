"""Samples that are already open, measured and read again at another speed."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from augenc.data.corpus import Reader, Samples
from augenc.data.readers import PixelReader
from augenc.data.segments import WHOLE
from augenc.modalities.inputs import Inputs, JoinedReader
from augenc.modalities.media.dataset import VIDEO_SUFFIXES
from augenc.modalities.media.loose import resampled_media
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.media.segments import SegmentReader


def frames_spanned(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's last frame less its first, before any resampling, or NaN; and whether it has a clock. [N] each.

    A folder of frames has no clock, and nor has an array without a rate.
    """
    frames, has_clock = np.full(len(samples), np.nan), np.zeros(len(samples), bool)
    for row, key in enumerate(samples.keys.tolist()):
        reader, key = _source(samples.reader, key)
        if isinstance(reader, PixelReader):
            frames[row], has_clock[row] = int(reader.chosen[key][-1]), np.isfinite(reader.seconds[key])
        elif isinstance(reader, SegmentReader):
            file, chosen = reader._frames[key]
            frames[row], has_clock[row] = int(chosen[-1] - chosen[0]), _is_video_file(reader.files.paths[file])
        elif isinstance(reader, MediaReader):
            frames[row], has_clock[row] = reader.details[key]["frames"] - 1, _is_video_file(reader.paths[key])
    return frames, has_clock


def in_windows(samples: Samples, row: int, count: int, size: int) -> Inputs:
    """The clip at `row`, resampled to `count` frames, as the fewest windows of at most `size` that cover them."""
    reader, key = _source(samples.reader, int(samples.keys[row]))
    if isinstance(reader, PixelReader):
        frames = np.linspace(0, int(reader.chosen[key][-1]), count).round().astype(int)
        reader = copy.copy(reader)
        reader.chosen = {key: torch.from_numpy(frames)}  # type: ignore[assignment]
    else:
        if isinstance(reader, SegmentReader):
            key, reader = reader._frames[key][0], reader.files
        assert isinstance(reader, MediaReader)
        segment = WHOLE if samples.segments is None else tuple(samples.segments[row])
        (reader, frames), key = resampled_media(reader, key, segment, count), 0
    size = min(size, count)
    # A remainder of a few frames is not worth a window that repeats the others.
    number = max(1, int(np.ceil(count / size - 0.1)))
    starts = torch.linspace(0, count - size, number).round().long()
    windows = samples.subset(torch.full((number,), row))
    windows = replace(windows, reader=_WindowReader(reader, key), keys=starts, lengths=torch.full((number,), size))
    return Inputs(windows, lambda at: frames[starts.numpy()[:, None] + at], True, np.zeros(number, int))


def _is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES or not path.is_dir()  # the suffix spares most files a look at the disk


def _source(reader: Reader, key: int) -> tuple[Reader, int]:
    """The reader that holds a sample itself, and its key there."""
    while isinstance(reader, JoinedReader):
        number = int(np.searchsorted(reader.offsets, key, side="right")) - 1
        part = reader.parts[number]
        key = int(part.keys[key - reader.offsets[number]])
        reader = part.reader
    return reader, key


@dataclass
class _WindowReader:
    """Keys are the positions at which windows start in the sample `key` of `reader`."""

    reader: Reader
    key: int

    def __post_init__(self) -> None:
        self.frame_shape = self.reader.frame_shape

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        # As one sample, so that a file is opened once for all the windows.
        positions = (times + keys[:, None]).flatten(0, 1)[:, None]
        return self.reader.read(torch.tensor([self.key]), positions)[:, 0].unflatten(0, times.shape[:2])
