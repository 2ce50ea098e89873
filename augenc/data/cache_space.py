# SHIM
"""How much of the cache's limit is in use. Threads, ranks and other runs all count in one file."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from augenc.files import user_cache

DEFAULT_GB = 20
COUNTER = ".used"
ABANDONED_AFTER = 3600  # seconds; a half-written entry of this age is from a process that was killed


def entries_folder(cache_dir: Path | None) -> Path:
    """Where every kind of data keeps its entries, so that one limit holds for all."""
    return (cache_dir or user_cache()) / "frames"


def is_cache(folder: Path) -> bool:
    return os.access(entries_folder(folder) / COUNTER, os.W_OK)


class CacheSpace:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._counter = folder / COUNTER
        self._lock = FileLock(folder / ".lock")
        self._evictable: list[tuple[float, int, str]] = []

    def take_stock(self, keep: Collection[str]) -> None:
        """Count what is there. Entries that are not named in `keep` may be evicted, the longest unused first."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock, os.scandir(self.folder) as listing:
            entries = []
            for entry in (entry for entry in listing if entry.name.endswith(".u8")):
                with suppress(FileNotFoundError):  # another process has just renamed it
                    status = entry.stat()
                    if entry.name.startswith(".") and status.st_mtime < time.time() - ABANDONED_AFTER:
                        os.unlink(entry)
                    else:
                        entries.append((status.st_mtime, status.st_size, entry.name))
            self._store(sum(size for _, size, _ in entries))
        self._evictable = sorted((e for e in entries if e[2] not in keep and e[2][0] != "."), reverse=True)

    def reserve(self, size: int) -> bool:
        """Make room for an entry, if that is possible."""
        if size > self.limit:
            return False
        with self._lock:
            used = int.from_bytes(self._counter.read_bytes(), "little") if self._counter.exists() else 0
            while used + size > self.limit and self._evictable:
                _, freed, name = self._evictable.pop()
                with suppress(FileNotFoundError):
                    (self.folder / name).unlink()
                    used -= freed
                    for suffix in (".json", ".index"):
                        (self.folder / name).with_suffix(suffix).unlink(missing_ok=True)
            fits = used + size <= self.limit
            self._store(used + size * fits)
            return fits

    def _store(self, used: int) -> None:
        self._counter.touch()
        with self._counter.open("r+b") as file:  # in place, so that it is never found empty
            file.write(max(0, used).to_bytes(8, "little"))
