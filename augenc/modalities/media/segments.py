"""Parts of videos, read from one decoded copy of each file."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from augenc.data.corpus import Skipped
from augenc.data.listing import Item
from augenc.data.segments import frames_within, require_inside, segment_digest
from augenc.modalities.media.frames import chosen_frames
from augenc.modalities.media.reader import MediaReader
from augenc.plugin.component import InputSpec
from augenc.plugin.timeline import nearest_frames


class SegmentReader:
    """Keys are places in `items`. `files` holds every frame of each file; resampling to `spec` is per segment."""

    def __init__(self, files: MediaReader, items: Sequence[Item], spec: InputSpec) -> None:
        self.files, self.frame_shape = files, files.frame_shape
        self.digests: dict[int, int] = {}
        self.skipped: list[Skipped] = []  # segments in the lost part of a damaged file
        self._frames: dict[int, tuple[int, Tensor]] = {}  # the file's key, and its frame behind each position
        keys_of: dict[object, list[int]] = {}
        for key, item in enumerate(items):
            keys_of.setdefault(item.path, []).append(key)
        for file in files.usable:
            seconds, duration = files.seconds(file), files.durations[file]
            for key in keys_of[files.paths[file]]:
                item = items[key]
                if file not in files.warnings:
                    require_inside(item.segment, duration, item.origin or str(item.path))
                elif item.segment[0] >= duration:
                    self.skipped.append(Skipped(str(item.path), f"its part from {item.segment[0]:g} s is missing"))
                    continue
                inside = frames_within(seconds, item.segment)
                chosen = chosen_frames(seconds[inside] - seconds[inside[0]], spec.resample, spec.rate)
                self._frames[key] = file, torch.from_numpy(np.take(inside, chosen))
                self.digests[key] = segment_digest(files.digests[file], item.segment)
        self.usable = sorted(self._frames)

    def length(self, key: int) -> int:
        return len(self._frames[key][1])

    def cached_share(self) -> float:
        return self.files.cached_share()

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        return self.files.read(*self._in_files(keys, times))

    def read_uncached(self, keys: Tensor, times: Tensor) -> Tensor:
        return self.files.read_uncached(*self._in_files(keys, times))

    def _in_files(self, keys: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        files, frames = zip(*(self._frames[key] for key in keys.tolist()), strict=True)
        rows = zip(frames, nearest_frames(times).unbind(dim=1), strict=True)
        return torch.tensor(files), torch.stack([own[positions] for own, positions in rows], dim=1)
