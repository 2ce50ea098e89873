"""One video or image file, read plainly or through the cache. A folder of frames counts as one file."""

import logging
import math
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from augenc.data.cache import Cache, cache_key
from augenc.data.samples import digest
from augenc.data.segments import WHOLE, Segment, frames_within
from augenc.errors import AugencError
from augenc.files import file_version
from augenc.modalities.media.frames import (
    IMAGE_SUFFIXES,
    Decoder,
    Framing,
    Index,
    Size,
    Unreadable,
    chosen_frames,
    unreadable_on_error,
)
from augenc.modalities.media.image_decoding import ImageDecoder, frame_files, frame_names, naming_frame
from augenc.modalities.media.playback import open_video
from augenc.modalities.media.video_decoding import VideoDecoder
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")

THUMBNAIL = InputSpec(modality="video", source_size=8)  # for a look at a file whose pixels do not matter
DIGESTED_BYTES = 1 << 18
LAYOUT_VERSION = 7  # of the cache's entries
MAX_BYTES_PER_FILE = 512 << 20  # a longer video is not cached
FRAMES_PER_READ = 100  # about what a read from a long video decodes
DECODING_FIELDS = {
    *("source_size", "stretch", "region", "resample", "rate"),
    *("channels", "bands", "value_range", "detail_gain"),
}


def open_decoder(path: Path, spec: InputSpec = THUMBNAIL) -> Decoder:
    """The decoder for a file, which must exist and hold something."""
    return _decoder(path, spec, stat.S_ISDIR(_status(path).st_mode))


def _decoder(path: Path, spec: InputSpec, is_folder: bool) -> Decoder:
    return (ImageDecoder if is_folder or path.suffix.lower() in IMAGE_SUFFIXES else VideoDecoder)(path, spec)


def _status(path: Path) -> os.stat_result:
    try:
        status = os.stat(path)
    except PermissionError as error:
        raise Unreadable(f"it cannot be opened ({error.strerror})") from None
    except (OSError, ValueError):
        link = "it is a link to a file that" if os.path.islink(path) else "it"
        raise Unreadable(f"{link} does not exist") from None
    if not (status.st_size or stat.S_ISDIR(status.st_mode)):
        raise Unreadable("it is empty")
    return status


def _versions(path: Path) -> dict[str, tuple[int, ...]]:
    """The `file_version` of a file under "", or that of each frame of a folder under its name."""
    if not stat.S_ISDIR((status := _status(path)).st_mode):
        return {"": file_version(status)}
    versions = {}  # a folder's own time does not change when a frame is overwritten
    for name in sorted(frame_names(path)):
        with naming_frame(path / name, path):
            versions[name] = file_version(_status(path / name))
    return versions


def version_of(path: Path) -> str | None:
    """The part of a cache key that stands for a file or a folder of frames; None if it cannot be read."""
    with suppress(Unreadable):
        return cache_key(str(path), _versions(path))
    return None


def _summary(versions: dict[str, tuple[int, ...]]) -> tuple[int, int]:
    """Hashes of a file's whole version, and of its sizes and modification times alone."""
    return hash(tuple(versions.items())), hash(tuple(version[:2] for version in versions.values()))


def content_digest(path: Path) -> int:
    """A hash of a file's size and first bytes, which survives renaming."""
    parts = []
    for file in frame_files(path):
        with unreadable_on_error("it cannot be opened"), file.open("rb") as content:
            parts.append(digest(content.read(DIGESTED_BYTES) + str(os.fstat(content.fileno()).st_size).encode()))
    return digest(repr(parts).encode()) if path.is_dir() else parts[0]


def without_resampling(spec: InputSpec) -> InputSpec:
    return spec.model_copy(update={"resample": None, "rate": None})


def decoding_key(spec: InputSpec) -> str:
    """The part of a cache key that stands for all the options that shape decoded frames."""
    return cache_key("frames", LAYOUT_VERSION, spec.model_dump_json(include=DECODING_FIELDS))


class Header(NamedTuple):
    frames: int
    duration: float  # seconds
    digest: int


class MediaFile:
    """A file whose frames are decoded as they are read, resampled as `spec` says. Nothing is written.

    Attributes:
        version: Differs for another path, and changes when the file does.
        header: From `prepare`, unless what the file states was put here before.
        shape: Of the resampled frames, (T, C, H, W). Empty until `prepare`, as are `size` and `warning`.
        size: Width and height as displayed.
        warning: What is missing from a partly damaged file.
    """

    cache: Cache | None = None
    header = Header(0, 0.0, 0)
    shape: tuple[int, ...] = ()
    size: Size | None = None
    warning = ""

    def __init__(self, path: Path, spec: InputSpec) -> None:
        versions = _versions(path)
        self.path, self.spec, self.decoder = path, spec, _decoder(path, spec, is_folder="" not in versions)
        self.version, self._last_seen = digest(ascii((str(path), versions)).encode()), _summary(versions)

    def prepare(self) -> Index:
        """Scan the file, to learn what it really holds."""
        self._index = self.decoder.scan()[0]
        self._describe(self._index, content_digest(self.path))
        return self._index

    def _describe(self, index: Index, content: int) -> None:
        self.size, self.warning = (index.width, index.height), index.warning
        self.header = self.header if self.header.frames else Header(len(index.seconds), index.duration, content)
        self.shape = len(self.chosen(index)), *frame_shape(self.size, self.spec)

    def index(self) -> Index:
        return self._index if self.shape else self.prepare()

    def chosen(self, index: Index) -> np.ndarray:
        """The number of the frame behind each position, [T]."""
        return chosen_frames(index.seconds, self.spec.resample, self.spec.rate)

    def read(self, positions: np.ndarray) -> np.ndarray:
        """Positions [N] among the resampled frames -> uint8 [N, C, H, W]."""
        return self.decode(positions)

    def decode(self, positions: np.ndarray) -> np.ndarray:
        """As `read`, but never from a cache."""
        index = self.index()
        return self.decoder.read(index, self.chosen(index)[positions].tolist())

    def is_cached(self) -> bool:
        return False

    def with_all_frames(self) -> "MediaFile":
        """The same file, neither resampled nor cached, without another scan."""
        self.require_unchanged()
        file = MediaFile(self.path, without_resampling(self.spec))
        file._index = self.index()
        file._describe(file._index, self.header.digest)
        return file

    def share_present(self, segment: Segment = WHOLE) -> float:
        """The share of a segment's time for which a damaged video has frames."""
        if not (self.warning and self.decoder.has_clock):
            return 1.0
        seconds = self.index().seconds
        with open_video(self.path.absolute()) as video:
            step = np.median(np.diff(seconds)) if len(seconds) > 1 else 1 / video.clock[1]
            stated = max(video.stated_seconds(), seconds[-1] + step)
        wanted = max(min(segment[1], stated) - segment[0], step)
        return min(1.0, float(len(frames_within(seconds, segment)) * step / wanted))

    def require_unchanged(self) -> None:
        """Refuse a file that has other content than when it was opened. Quick enough to ask at every read."""
        with suppress(Unreadable):
            now, before = _summary(_versions(self.path)), self._last_seen
            # New permissions, a new link or an unstable inode change the version too, so the content decides.
            if now == before or (now[1] == before[1] and content_digest(self.path) == self.header.digest):
                self._last_seen = now
                return
        raise self.changed("it was written to" if self.path.exists() else "it is gone")

    def changed(self, how: str) -> AugencError:
        return AugencError(f"{self.path} changed while in use: {how}. Restore it, or start again.")


class CachedFile(MediaFile):
    """A file that is decoded once, into the cache. Frames that do not fit there are decoded as they are read."""

    cache: Cache

    def __init__(self, path: Path, spec: InputSpec, cache: Cache, decoding: str) -> None:
        """`decoding` is the `decoding_key` of `spec`, which many files share."""
        super().__init__(path, spec)
        self.cache, self.key, self._misses = cache, cache_key(decoding, self.version), 0

    def prepare(self) -> Index:
        """Scan the file and cache its frames, unless that was done before. A long one waits until it is read often."""
        stored, frames = self.cache.read_index(self.key), None
        if stored is None:
            index, frames = self.decoder.scan(min(self.cache.limit, MAX_BYTES_PER_FILE))
            self.cache.write_index(self.key, stored := vars(index) | {"digest": content_digest(self.path)})
        content = stored.pop("digest")
        self._describe(index := Index(**stored), content)
        if not self.is_cached() and index.is_decoded:
            self._store(index, frames)
        return index

    def index(self) -> Index:
        """Load the index. Those of a large data set would not fit in memory."""
        if stored := self.cache.read_index(self.key):
            return Index(**{name: value for name, value in stored.items() if name != "digest"})
        return self.prepare()

    def read(self, positions: np.ndarray) -> np.ndarray:
        if not self.shape:
            self.prepare()
        if (frames := self.cache.read_rows(self.key, self.shape, positions.tolist())) is not None:
            return frames
        self._misses += 1
        has_paid = self._misses == self.shape[0] // FRAMES_PER_READ + 1  # they have cost as much as decoding it whole
        if has_paid and not (index := self.index()).is_decoded:
            self._store(index)
        return self.decode(positions)

    def is_cached(self) -> bool:
        return self.cache.holds(self.key, math.prod(self.shape))

    def _store(self, index: Index, frames: np.ndarray | None = None) -> None:
        size = math.prod(self.shape)
        if size > MAX_BYTES_PER_FILE or (frames is None and not self.cache.make_room(size)):
            return
        frames = self.decoder.read(index, self.chosen(index).tolist()) if frames is None else frames
        # Damage is filled in from whatever was decoded before, so a stored copy would differ from the reads so far.
        if not self.decoder.met_damage:
            self.cache.write(self.key, frames)


def frame_shape(size: Size, spec: InputSpec) -> tuple[int, int, int]:
    """(C, H, W) of the frames of a file with this width and height. Without `bands` they are RGB, for any encoder."""
    width, height = Framing(size, spec).size
    return spec.channels if spec.bands else 3, height, width


def open_file(path: Path, spec: InputSpec) -> MediaFile:
    """Open one file without the cache, and warn if it is damaged."""
    file = MediaFile(path, spec)
    if warning := file.prepare().warning:
        log.warning(f"Using only part of {path}: {warning}.")
    return file


def file_duration(path: Path, cache: Cache | None = None) -> float | None:
    """The seconds that a file lasts, or None if it cannot be read."""
    with suppress(Unreadable):
        file = CachedFile(path, THUMBNAIL, cache, decoding_key(THUMBNAIL)) if cache else MediaFile(path, THUMBNAIL)
        return file.index().duration
    return None
