"""Decoded frames on disk, one memory-mapped file per video, so that training does not decode each epoch."""

import hashlib
import json
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from augenc.data.cache_space import CacheSpace, entries_folder
from augenc.data.corpus import digest
from augenc.errors import AugencError
from augenc.files import replacing
from augenc.modalities.image import decoding as images
from augenc.modalities.media.frames import Scan, Unreadable, chosen_frames, unreadable_on_error
from augenc.modalities.media.framing import Framing
from augenc.modalities.video import decoding as video
from augenc.plugin.component import InputSpec

LAYOUT_VERSION = 4
DIGESTED_BYTES = 1 << 18
MAX_BYTES_PER_FILE = 512 << 20  # a longer video is read from its file


@dataclass(frozen=True)
class Index:
    """What one whole decode of a file found."""

    width: int
    height: int
    frames: int
    chosen: list[int]  # the file's frame behind each position, after resampling
    stamps: list[int]
    digest: int
    former_digest: int  # what older runs know a folder of frames by: its first frame alone
    seconds: list[float]  # when each of the file's frames is shown, from 0; never falling
    warning: str  # what is missing from a partly damaged file, or ""


def decoder_for(path: Path) -> ModuleType:
    return images if path.is_dir() or path.suffix.lower() in images.SUFFIXES else video


def require_file(path: Path) -> None:
    try:
        status = path.stat()
    except PermissionError as error:
        raise Unreadable(f"it cannot be opened ({error.strerror})") from None
    except (OSError, ValueError):
        link = "it is a link to a file that" if os.path.islink(path) else "it"
        raise Unreadable(f"{link} does not exist") from None
    if not path.is_dir() and not status.st_size:
        raise Unreadable("it is empty")


def _version_of(file: Path, path: Path) -> tuple[int, int]:
    with images.naming_frame(file, path):
        require_file(file)
        status = file.stat()
    return status.st_size, status.st_mtime_ns


def _digest_of(file: Path) -> int:
    with unreadable_on_error("it cannot be opened"), file.open("rb") as content:
        return digest(content.read(DIGESTED_BYTES) + str(file.stat().st_size).encode())


def _index_of(path: Path, scan: Scan, chosen: list[int]) -> Index:
    parts = [_digest_of(file) for file in images.frame_files(path)]
    whole = digest(repr(parts).encode()) if path.is_dir() else parts[0]
    seconds = scan.seconds.tolist()
    return Index(scan.width, scan.height, len(seconds), chosen, scan.stamps, whole, parts[0], seconds, scan.warning)


class FrameCache:
    """Grows to at most `limit` bytes of frames. What does not fit is decoded from its file when it is read."""

    def __init__(self, folder: Path | None, limit: int, spec: InputSpec) -> None:
        assert spec.source_size
        self.folder, self.limit = entries_folder(folder), limit
        self.spec, self.short_side = spec, spec.source_size
        self._space = CacheSpace(self.folder, limit)

    def key(self, path: Path) -> str:
        """Changes when the file or an option that shapes its frames does."""
        require_file(path)
        # A folder's own time does not change when a frame in it is overwritten.
        versions = [_version_of(file, path) for file in images.frame_files(path)]
        options = self.short_side, self.spec.resample, self.spec.rate, *(self.spec.region or ())
        identity = LAYOUT_VERSION, str(path), versions, options
        return hashlib.blake2b(ascii(identity).encode(), digest_size=16).hexdigest()

    def protect(self, keys: Iterable[str]) -> None:
        """Call before `prepare`. Entries other than `keys` may be evicted."""
        with self._writing():
            self._space.take_stock({f"{key}.u8" for key in keys})

    def holds(self, key: str) -> bool:
        return (self.folder / f"{key}.u8").exists()

    def prepare(self, path: Path, key: str) -> Index:
        """Index a file and cache its frames, unless that was done before."""
        index, frames = self._stored_index(key), None
        if index is None:
            decoder = decoder_for(path)
            side = self._framing(*decoder.displayed_size(path)).decoded_side if self.spec.region else self.short_side
            scan = decoder.scan(path, side, min(self.limit, MAX_BYTES_PER_FILE))
            chosen = chosen_frames(scan.seconds, self.spec.resample, self.spec.rate).tolist()
            index = _index_of(path, scan, chosen)
            framing = self._framing(scan.width, scan.height)
            frames = scan.frames and np.stack([framing.cut(scan.frames[number]) for number in chosen])
            self._write(f"{key}.json", json.dumps(asdict(index)).encode())
        stored, size = self.folder / f"{key}.u8", int(np.prod(self.shape(index)))
        with suppress(FileNotFoundError):  # also if another process evicts it just now
            if stored.stat().st_size == size:
                os.utime(stored)
                return index
        with self._writing():
            fits = size <= MAX_BYTES_PER_FILE and self._space.reserve(size)
        if fits:
            frames = self._decode(path, index, range(len(index.chosen))) if frames is None else frames
            self._write(stored.name, frames.tobytes())
        return index

    def shape(self, index: Index) -> tuple[int, int, int, int]:
        width, height = self._framing(index.width, index.height).size
        return len(index.chosen), 3, height, width

    def read(self, path: Path, key: str, shape: Sequence[int], positions: np.ndarray) -> np.ndarray:
        """Positions [...] -> uint8 [..., 3, H, W]."""
        try:
            with open(f"{self.folder}/{key}.u8", "rb", buffering=0) as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return np.frombuffer(mapped, np.uint8).reshape(shape)[positions]
        except (FileNotFoundError, ValueError):
            return self.stream(path, key, shape, positions)

    def stream(self, path: Path, key: str, shape: Sequence[int], positions: np.ndarray) -> np.ndarray:
        """As `read`, but from the file: each frame that is asked for is decoded and scaled once."""
        index = self._stored_index(key) or self.prepare(path, key)
        return self._decode(path, index, positions.ravel().tolist()).reshape(*positions.shape, *shape[1:])

    def _decode(self, path: Path, index: Index, positions: Iterable[int]) -> np.ndarray:
        numbers = [index.chosen[position] for position in positions]
        shown, wanted = (index.width, index.height), sorted(set(numbers))
        found: dict[int, np.ndarray] = {}
        framing = self._framing(*shown)
        at_once = max(1, MAX_BYTES_PER_FILE // framing.decoded_bytes)  # whole frames can be far larger than a region
        for start in range(0, len(wanted), at_once):
            whole = decoder_for(path).read(path, framing.decoded_side, wanted[start:][:at_once], index.stamps, shown)
            found |= {number: framing.cut(frame) for number, frame in whole.items()}
        return np.stack([found[number] for number in numbers])

    def _framing(self, width: int, height: int) -> Framing:
        return Framing((width, height), self.short_side, self.spec.region)

    def _stored_index(self, key: str) -> Index | None:
        try:
            return Index(**json.loads((self.folder / f"{key}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def _write(self, name: str, content: bytes) -> None:
        with self._writing(), replacing(self.folder / name, durable=False) as scratch:
            scratch.write_bytes(content)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AugencError(
                f"Cannot write the frame cache in {self.folder}: {error.strerror}. "
                "Set data.cache_dir to another folder, or lower data.cache_gb."
            ) from None
