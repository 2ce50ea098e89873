"""A data set's resampled signal in one memory-mapped file, so that later commands do not parse its files again."""

import hashlib
import json
import logging
import mmap
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np

from augenc.data.accounts import Account
from augenc.data.cache_space import CacheSpace, entries_folder
from augenc.data.corpus import Skipped
from augenc.errors import noting_warnings
from augenc.files import file_version, replacing
from augenc.modalities.sensor.reading import Reading
from augenc.modalities.sensor.recording import Segment

log = logging.getLogger("augenc")

LAYOUT_VERSION = 2


class SignalCache:
    """An entry is `KEY.u8`, the segments end to end, and `KEY.json`, all else that reading found and said."""

    def __init__(self, folder: Path | None, limit: int) -> None:
        self.folder, self.limit = entries_folder(folder), limit

    def through(self, files: Sequence[Path], options: str, read: Callable[[], Reading]) -> Reading:
        """What `read` gives, or gave for the same `files` and `options`."""
        key = _key(files, options)
        if stored := self._load(key):
            reading, warnings = stored
            for warning in warnings:
                log.warning(warning)
            return reading
        with noting_warnings(this_thread_only=True) as warnings:
            reading = read()
        if key != _key(files, options):  # a file is still being written
            return reading
        try:
            self._store(key, reading, warnings)
        except OSError as error:
            log.warning(
                f"Cannot write the cache in {self.folder}: {error.strerror}. The recordings are kept in memory, and "
                "read again by each command. data.cache_dir chooses another folder."
            )
        return stored[0] if (stored := self._load(key)) else reading

    def _store(self, key: str, reading: Reading, warnings: list[str]) -> None:
        size = sum(segment.signal.nbytes for segment in reading.segments)
        if size > self.limit:
            return
        space = CacheSpace(self.folder, self.limit)
        space.take_stock(keep=())
        if not space.reserve(size):
            return
        index = {
            "channels": reading.segments[0].signal.shape[1],
            "segments": [
                [len(s.signal), s.stretches, str(s.path), s.subject, s.split, s.began, s.digest]
                for s in reading.segments
            ],
            "skipped": [asdict(skipped) for skipped in reading.skipped],
            "accounts": {unit: asdict(account) for unit, account in reading.accounts.items()},
            "warnings": warnings,
        }
        with replacing(self.folder / f"{key}.u8", durable=False) as scratch, scratch.open("wb") as file:
            file.writelines(segment.signal.data for segment in reading.segments)
        with replacing(self.folder / f"{key}.json", durable=False) as scratch:
            scratch.write_text(json.dumps(index, default=lambda number: number.item()), encoding="ascii")

    def _load(self, key: str) -> tuple[Reading, list[str]] | None:
        """None unless the entry is whole."""
        try:
            index = json.loads((self.folder / f"{key}.json").read_bytes())
            with (self.folder / f"{key}.u8").open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        except (OSError, ValueError):
            return None
        ends = np.cumsum([length for length, *_ in index["segments"]])
        if len(mapped) != 4 * ends[-1] * index["channels"]:
            return None
        with suppress(OSError):
            os.utime(self.folder / f"{key}.u8")  # the longest unused is evicted first
        signal: np.ndarray = np.ndarray((ends[-1], index["channels"]), np.float32, mapped)
        segments = [
            Segment(signal[end - length : end], list(map(tuple, stretches)), Path(path), *rest)
            for end, (length, stretches, path, *rest) in zip(ends, index["segments"], strict=True)
        ]
        accounts = {unit: Account(**account) for unit, account in index["accounts"].items()}
        return Reading(segments, [Skipped(**skipped) for skipped in index["skipped"]], accounts), index["warnings"]


def _key(files: Sequence[Path], options: str) -> str:
    # An entry that was made while warnings were turned off has none to repeat.
    code = LAYOUT_VERSION, version("augenc"), log.isEnabledFor(logging.WARNING)
    identity = code, options, [(str(file), _version_of(file)) for file in files]
    return hashlib.blake2b(ascii(identity).encode(), digest_size=16).hexdigest()


def _version_of(file: Path) -> tuple[int, ...] | None:
    try:
        return file_version(file.stat())
    except OSError:
        return None
