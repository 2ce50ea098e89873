"""Decoded frames on disk, one file per video, so that training does not decode each epoch."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from augenc.data.cache_space import CacheSpace, entries_folder
from augenc.data.corpus import digest
from augenc.errors import AugencError
from augenc.files import replacing
from augenc.modalities.media.files import decoder_for
from augenc.modalities.media.framing import Framing
from augenc.modalities.media.index import Index
from augenc.modalities.video.decoding import proved_damaged
from augenc.plugin.component import InputSpec

LAYOUT_VERSION = 6
MAX_BYTES_PER_FILE = 512 << 20  # a longer video is read from its file
FRAMES_PER_READ = 100  # about what a read from the file decodes
DECODING_FIELDS = {
    *("source_size", "stretch", "region", "resample", "rate"),
    *("channels", "bands", "value_range", "detail_gain"),
}


class FrameCache:
    """Grows to at most `limit` bytes of frames. What does not fit is decoded from its file when it is read."""

    def __init__(self, folder: Path | None, limit: int, spec: InputSpec) -> None:
        assert spec.source_size
        self.folder, self.limit = entries_folder(folder), limit
        self.spec, self.short_side = spec, spec.source_size
        self._space = CacheSpace(self.folder, limit)
        self._options = digest(f"{LAYOUT_VERSION} {spec.model_dump_json(include=DECODING_FIELDS)}".encode())
        self._reads: Counter[str] = Counter()

    @property
    def channels(self) -> int:
        """Of the frames. An encoder that was trained on grey arrays has fewer."""
        return self.spec.channels if self.spec.bands else 3

    def key(self, version: int) -> str:
        """For a file's `version_of`. It changes also with each option that shapes the frames."""
        return f"{version % 2**64:016x}{self._options % 2**64:016x}"

    def protect(self, keys: Iterable[str]) -> None:
        """Call before `prepare`. Entries other than `keys` may be evicted."""
        with self._writing():
            self._space.take_stock({f"{key}.u8" for key in keys})

    def holds(self, key: str) -> bool:
        return (self.folder / f"{key}.u8").exists()

    def prepare(self, path: Path, key: str) -> Index:
        """Index a file and cache its frames, unless that was done before. A long one waits until it is read often."""
        index, frames = self._stored_index(key), None
        if index is None:
            decoder = decoder_for(path)
            side = self.framing(*decoder.displayed_size(path)).decoded_side if self.spec.region else self.short_side
            scan = decoder.scan(path, side, min(self.limit, MAX_BYTES_PER_FILE), self.spec)
            index = Index.of(path, scan, self.spec.resample, self.spec.rate)
            framing = self.framing(scan.width, scan.height)
            frames = scan.frames and np.stack([framing.cut(scan.frames[number]) for number in index.chosen])
            self.write(f"{key}.index", index.to_bytes())
        with suppress(FileNotFoundError):  # also if another process evicts it just now
            if (stored := self.folder / f"{key}.u8").stat().st_size == math.prod(self.shape(index)):
                os.utime(stored)
                return index
        if index.landmarks.are_proven:
            self._store(path, key, index, frames)
        return index

    def _store(self, path: Path, key: str, index: Index, frames: np.ndarray | None = None) -> None:
        size = math.prod(self.shape(index))
        with self._writing():
            fits = size <= MAX_BYTES_PER_FILE and self._space.reserve(size)
        if fits:
            frames = self._decode(path, index, np.arange(len(index.chosen))) if frames is None else frames
            # Damage is filled in from whatever was decoded before, so a stored copy would differ from the reads so far.
            if index.landmarks.are_proven or path not in proved_damaged:
                self.write(f"{key}.u8", frames.tobytes())

    def shape(self, index: Index) -> tuple[int, int, int, int]:
        width, height = self.framing(index.width, index.height).size
        return len(index.chosen), self.channels, height, width

    def read(self, path: Path, key: str, shape: Sequence[int], positions: np.ndarray) -> np.ndarray:
        """Positions [...] -> uint8 [..., C, H, W]."""
        # Not mapped: to unmap a file interrupts every core on which the process runs.
        with suppress(FileNotFoundError), open(f"{self.folder}/{key}.u8", "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size == math.prod(shape):
                frames = np.empty((positions.size, *shape[1:]), np.uint8)
                for frame, position in zip(frames, positions.ravel().tolist(), strict=True):
                    file.seek(range(shape[0])[position] * frame.nbytes)  # the range checks it
                    file.readinto(frame.data)
                return frames.reshape(*positions.shape, *shape[1:])
        self._reads[key] += 1
        has_paid = self._reads[key] == shape[0] // FRAMES_PER_READ + 1  # they have cost as much as decoding it whole
        if has_paid and not (index := self.index(path, key)).landmarks.are_proven:
            self._store(path, key, index)
        return self.stream(path, key, shape, positions)

    def stream(self, path: Path, key: str, shape: Sequence[int], positions: np.ndarray) -> np.ndarray:
        """As `read`, but from the file: each frame that is asked for is decoded and scaled once."""
        return self._decode(path, self.index(path, key), positions.ravel()).reshape(*positions.shape, *shape[1:])

    def index(self, path: Path, key: str) -> Index:
        return self._stored_index(key) or self.prepare(path, key)

    def _decode(self, path: Path, index: Index, positions: np.ndarray) -> np.ndarray:
        numbers = index.chosen[positions].tolist()
        shown, wanted = (index.width, index.height), sorted(set(numbers))
        found: dict[int, np.ndarray] = {}
        framing = self.framing(*shown)
        # Whole frames can be far larger than a region.
        at_once = max(1, MAX_BYTES_PER_FILE // (self.channels * framing.decoded_pixels))
        for start in range(0, len(wanted), at_once):
            some = wanted[start:][:at_once]
            whole = decoder_for(path).read(path, framing.decoded_side, some, index.landmarks, shown, self.spec)
            found |= {number: framing.cut(frame) for number, frame in whole.items()}
        return np.stack([found[number] for number in numbers])

    def framing(self, width: int, height: int) -> Framing:
        return Framing((width, height), self.short_side, self.spec.region, self.spec.stretch)

    def _stored_index(self, key: str) -> Index | None:
        try:
            return Index.from_bytes((self.folder / f"{key}.index").read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None

    def write(self, name: str, content: bytes) -> None:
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
