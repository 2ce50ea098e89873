"""The one cache on disk: decoded frames, sensor signals and features share its folder and its limit.

An entry has a key from `cache_key`, and one or both of two files. Its *data* counts against the limit and is evicted
when it has been unused the longest. Its *index* is small, is not counted, and goes with the data. Files appear whole or
not at all, so threads, ranks and other runs may share the folder.
"""

import hashlib
import json
import math
import mmap
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load, save

from augenc.errors import AugencError
from augenc.files import file_version, replacing, user_cache

DEFAULT_GB = 20
DATA, INDEX = ".u8", ".index"
ABANDONED_AFTER = 3600  # seconds; a half-written entry of this age is from a process that was killed


class CacheError(AugencError):
    """The cache's folder cannot be written."""


def cache_key(*identity: object) -> str:
    """Name an entry by all that its content depends on, given as strings, numbers and lists or tuples of them."""
    return hashlib.blake2b(ascii(identity).encode(), digest_size=16).hexdigest()


def file_versions(files: Iterable[Path]) -> list[tuple[str, tuple[int, ...] | None]]:
    """The part of a key that stands for some files. It changes when one is written, moved, replaced or removed."""

    def version(file: Path) -> tuple[int, ...] | None:
        with suppress(OSError):
            return file_version(file.stat())
        return None

    return [(str(file), version(file)) for file in files]


class Cache:
    """A store of at most `gigabytes` of data, in `folder` or else in the user's cache folder.

    A method that reads gives None for an entry that is missing or cut off. One that writes may raise `CacheError`.
    """

    def __init__(self, folder: Path | None = None, gigabytes: float = DEFAULT_GB) -> None:
        self.folder, self.limit = (folder or user_cache()) / "frames", int(gigabytes * 1e9)
        self._counter = self.folder / ".used"  # the bytes of data, which all processes count together
        self._protected: set[str] = set()
        self._evictable: list[tuple[float, int, str]] | None = None  # time of last use, size, name; oldest last

    def exists(self) -> bool:
        """Whether augenc has already made a cache in the folder, and may write there."""
        return os.access(self._counter, os.W_OK)

    def read_index(self, key: str) -> dict[str, Any] | None:
        try:
            arrays = load((self.folder / f"{key}{INDEX}").read_bytes())
            return json.loads(arrays.pop("").tobytes()) | arrays
        except (OSError, SafetensorError):
            return None

    def write_index(self, key: str, index: Mapping[str, Any]) -> None:
        """Store a table whose values are NumPy arrays, or anything that JSON can hold."""
        arrays = {name: np.ascontiguousarray(value) for name, value in index.items() if isinstance(value, np.ndarray)}
        rest = json.dumps({name: index[name] for name in index if name not in arrays}, default=np.generic.item)
        self._write(f"{key}{INDEX}", [save(arrays | {"": np.frombuffer(rest.encode(), np.uint8)})])

    def holds(self, key: str, size: int | None = None) -> bool:
        """Whether the entry has data, of `size` bytes if that is given. Asking counts as using it."""
        try:
            found = (file := self.folder / f"{key}{DATA}").stat().st_size
        except OSError:
            return False
        with suppress(OSError):  # a read-only cache still serves
            os.utime(file)
        return found > 0 and size in (None, found)

    def read(self, key: str, size: int | None = None) -> mmap.mmap | None:
        """Map the entry's data into memory. Changes to the map do not reach the file."""
        if self.holds(key, size):
            with suppress(OSError), (self.folder / f"{key}{DATA}").open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return None

    def read_rows(self, key: str, shape: Sequence[int], rows: Sequence[int]) -> np.ndarray | None:
        """Some rows of data that is a uint8 array of `shape` -> [len(rows), *shape[1:]]."""
        # Not mapped: to unmap a file interrupts every core on which the process runs.
        with suppress(FileNotFoundError), open(f"{self.folder}/{key}{DATA}", "rb", buffering=0) as file:
            size, rows = math.prod(shape[1:]), [range(shape[0])[row] for row in rows]  # the range checks each
            if os.fstat(file.fileno()).st_size != shape[0] * size:
                return None
            found = np.empty((len(rows), *shape[1:]), np.uint8)
            for values, row in zip(found, rows, strict=True):
                file.seek(row * size)
                file.readinto(values.data)
            return found
        return None

    def write(self, key: str, *parts: bytes | np.ndarray) -> bool:
        """Store the parts end to end as the entry's data. False if there is no room, even after evicting."""
        views = [
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else memoryview(part) for part in parts
        ]
        if fits := self._make_room(size := sum(view.nbytes for view in views), claim=size):
            self._write(f"{key}{DATA}", views)
        return fits

    def make_room(self, size: int) -> bool:
        """Evict until `size` more bytes fit, and say whether they do. It spares computing data that would not."""
        return self._make_room(size, claim=0)

    def protect(self, keys: Iterable[str]) -> None:
        """Count the data that is there, and keep this object from evicting that of `keys`."""
        self._protected |= {f"{key}{DATA}" for key in keys}
        entries = []
        with self._locked(), os.scandir(self.folder) as listing:
            for entry in (entry for entry in listing if entry.name.endswith(DATA)):
                with suppress(FileNotFoundError):  # another process has just renamed it
                    status = entry.stat()
                    if entry.name.startswith(".") and status.st_mtime < time.time() - ABANDONED_AFTER:
                        os.unlink(entry)
                    else:
                        entries.append((status.st_mtime, status.st_size, entry.name))
            self._set_used(sum(size for _, size, _ in entries))
        self._evictable = sorted((e for e in entries if e[2] not in self._protected and e[2][0] != "."), reverse=True)

    def _make_room(self, size: int, claim: int) -> bool:
        if size > self.limit:
            return False
        if self._evictable is None:
            self.protect(())
        with self._locked():
            used = int.from_bytes(self._counter.read_bytes(), "little") if self._counter.exists() else 0
            while used + size > self.limit and self._evictable:
                _, freed, name = self._evictable.pop()
                with suppress(FileNotFoundError):
                    (self.folder / name).unlink()
                    used -= freed
                    (self.folder / name).with_suffix(INDEX).unlink()
            fits = used + size <= self.limit
            self._set_used(used + claim * fits)
        return fits

    def _set_used(self, size: int) -> None:
        self._counter.touch()
        with self._counter.open("r+b") as file:  # in place, so that it is never found empty
            file.write(max(0, size).to_bytes(8, "little"))

    def _write(self, name: str, parts: Iterable[bytes | memoryview]) -> None:
        with self._writing(), replacing(self.folder / name, durable=False) as scratch, scratch.open("wb") as file:
            file.writelines(parts)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".lock"):
                yield

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CacheError(
                f"Cannot write the cache in {self.folder}: {error.strerror}. "
                "Set data.cache_dir to another folder, or lower data.cache_gb."
            ) from None
