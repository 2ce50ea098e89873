"""One video or image for a trained encoder. Nothing is written."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from augenc import progress
from augenc.data.listing import Item
from augenc.data.samples import Extent, Samples, Skipped
from augenc.data.segments import WHOLE, Segment, frames_within
from augenc.data.source import within_file
from augenc.errors import AugencError
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.dataset import VIDEO_SUFFIXES, samples_of
from augenc.modalities.media.files import decoder_for, require_file
from augenc.modalities.media.frames import AS_VIEWED, Unreadable, chosen_frames
from augenc.modalities.media.index import Index
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.media.segments import SegmentReader
from augenc.modalities.video import decoding
from augenc.plugin.component import InputSpec

SCANNED_SIDE = 8  # a scan's pixels are not kept


def index_file(
    path: Path, resample: int | None = None, rate: float | None = None, spec: InputSpec = AS_VIEWED
) -> Index:
    try:
        require_file(path)
        return Index.of(path, decoder_for(path).scan(path, SCANNED_SIDE, 0, spec), resample, rate)
    except Unreadable as error:
        raise AugencError(str(error)) from None


def open_media(items: Sequence[Item], spec: InputSpec) -> tuple[Samples, list[Skipped]]:
    """A whole file, or segments of one."""
    path = items[0].path
    if items[0].segment == WHOLE:
        index = index_file(path, spec.resample, spec.rate, spec)
        samples = samples_of(MediaReader([path], _Uncached(index, spec)), items, [])
        return replace(samples, used=_used(index, items)), []
    index = index_file(path, spec=spec)
    rows, skipped = within_file(items, index.duration)
    inside = [items[row] for row in rows]
    reader = SegmentReader(MediaReader([path], _Uncached(index, spec)), inside, spec)
    if not reader.usable:
        raise AugencError(reader.skipped[0].reason)
    kept = np.take(rows, reader.usable)
    return replace(
        samples_of(reader, inside, []), owners=kept, used=_used(index, items)[kept]
    ), skipped + reader.skipped


def resampled_media(files: MediaReader, key: int, segment: Segment, count: int) -> tuple[MediaReader, np.ndarray]:
    """A reader of `count` evenly timed frames of one of the `files`, as its only sample, and their numbers."""
    index = files.cache.index(path := files.paths[key], files._cache_key(key))
    inside = frames_within(index.seconds, segment)
    chosen = inside[chosen_frames(index.seconds[inside] - index.seconds[inside[0]], count, None)]
    with progress.hidden():
        return MediaReader([path], _Uncached(replace(index, chosen=chosen, warning=""), files.cache.spec)), chosen


def _used(index: Index, items: Sequence[Item]) -> np.ndarray:
    """The share of each item's time for which the file has frames, [N]."""
    if not index.warning or decoder_for(items[0].path) is not decoding:
        return np.ones(len(items))
    with decoding.open_video(items[0].path.absolute()) as video:
        step = np.median(np.diff(index.seconds)) if index.frames > 1 else 1 / video.clock[1]
        stated = max(video.stated_seconds(), index.seconds[-1] + step)
    found = [len(frames_within(index.seconds, item.segment)) * step for item in items]
    wanted = [max(min(item.segment[1], stated) - item.segment[0], step) for item in items]
    return np.divide(found, wanted).clip(max=1)


class _Uncached(FrameCache):
    """Holds the index of one file in memory, and decodes its frames as they are read."""

    def __init__(self, index: Index, spec: InputSpec) -> None:
        assert spec.source_size
        self._index, self.spec, self.short_side = index, spec, spec.source_size

    def key(self, version: int) -> str:
        return ""

    def protect(self, keys: Iterable[str]) -> None:
        pass

    def prepare(self, path: Path, key: str) -> Index:
        return self._index

    def read(self, path: Path, key: str, shape: Sequence[int], positions: np.ndarray) -> np.ndarray:
        return self.stream(path, key, shape, positions)

    def _stored_index(self, key: str) -> Index:
        return self._index


# SHIM: from here on, until the readers are `ClipReader`s themselves
def _extent(files, key, segment, frames):
    duration, path = files.durations[key], files.paths[key]
    seconds = max(0, min(segment[1], duration) - segment[0] - duration / files.details[key]["frames"])
    return Extent(seconds, frames, path.suffix.lower() in VIDEO_SUFFIXES or not path.is_dir())


def _keeping_items(self, files, items, spec, build=SegmentReader.__init__):
    build(self, files, items, spec)
    self.items = items


SegmentReader.__init__ = _keeping_items
MediaReader.source_frames = lambda self, key: np.asarray(self.cache.index(self.paths[key], self._cache_key(key)).chosen)
MediaReader.extent = lambda self, key: _extent(self, key, WHOLE, self.details[key]["frames"] - 1)
MediaReader.resampled = lambda self, key, count: resampled_media(self, key, WHOLE, count)[0]
SegmentReader.source_frames = lambda self, key: self._frames[key][1].numpy()
SegmentReader.extent = lambda self, key: _extent(
    self.files, self._frames[key][0], self.items[key].segment, int(np.ptp(self.source_frames(key)))
)
SegmentReader.resampled = lambda self, key, count: resampled_media(
    self.files, self._frames[key][0], self.items[key].segment, count
)[0]
