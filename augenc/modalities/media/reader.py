"""Batches of frames from many files, through the cache."""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from augenc import progress, ranks
from augenc.data.corpus import Skipped
from augenc.errors import AugencError
from augenc.modalities.image.decoding import SUFFIXES
from augenc.modalities.media.cache import FrameCache, Index
from augenc.modalities.media.frames import Unreadable
from augenc.plugin.timeline import nearest_frames

log = logging.getLogger("augenc")

NAMED_IN_WARNINGS = 10


def duration_of(index: Index) -> float:
    """In seconds; the last frame is taken to last as long as the average one."""
    return index.seconds[-1] * index.frames / max(1, index.frames - 1)


def _version(path: Path) -> int | None:
    """Changes when a file, or a frame in a folder, does. Quick enough to ask at every read."""
    try:
        if not path.is_dir():
            statuses = [path.stat()]
        else:
            with os.scandir(path) as entries:
                statuses = [
                    e.stat() for e in entries if os.path.splitext(e.name)[1].lower() in SUFFIXES and e.name[0] != "."
                ]
    except OSError:
        return None
    return sum(hash((status.st_size, status.st_mtime_ns)) for status in statuses)


class MediaReader:
    """Decodes every file once. Those that fail are in `skipped`; the rest are `usable`, by their place in `paths`."""

    def __init__(self, paths: Sequence[Path], cache: FrameCache) -> None:
        self.paths, self.cache = paths, cache
        self.details: dict[int, dict[str, int]] = {}
        self.digests: dict[int, int] = {}
        self.durations: dict[int, float] = {}
        self.former_digests: dict[int, int] = {}
        self._versions: dict[int, int | None] = {}
        self._keys: dict[int, str] = {}
        self._shapes: dict[int, tuple[int, int, int, int]] = {}
        self.warnings: dict[int, str] = {}  # what is missing from partly damaged files
        self.skipped = self._prepare()
        self.usable = sorted(self._shapes)
        if not self.usable:
            raise AugencError(
                f"None of the {len(paths)} files can be read. The first is {paths[0]}: {self.skipped[0].reason}."
            )
        for skipped in self.skipped[:NAMED_IN_WARNINGS]:
            log.warning(f"Skipping {skipped.path}: {skipped.reason}.")
        if len(self.skipped) > NAMED_IN_WARNINGS:
            log.warning(f"{len(self.skipped)} files are skipped in all. `augenc inspect --json` lists them.")
        for number in sorted(self.warnings)[:NAMED_IN_WARNINGS]:
            log.warning(f"Using only part of {paths[number]}: {self.warnings[number]}.")
        if len(self.warnings) > NAMED_IN_WARNINGS:
            log.warning(f"{len(self.warnings)} files are partly damaged in all.")
        # Frames keep their aspect, so a batch holds the middle part that all of them have.
        self.frame_shape: tuple[int, ...] = tuple(np.min(list(self._shapes.values()), axis=0)[1:].tolist())

    def length(self, key: int) -> int:
        return self._shapes[key][0]

    def source_frames(self, key: int) -> list[int]:
        """The frame of the file behind each position; they differ if the video is resampled."""
        return self.cache.prepare(self.paths[key], self._keys[key]).chosen

    def seconds(self, key: int) -> np.ndarray:
        """When each frame of the file is shown."""
        return np.array(self.cache.prepare(self.paths[key], self._keys[key]).seconds)

    def cached_share(self) -> float:
        return sum(self.cache.holds(self._keys[key]) for key in self.usable) / len(self.usable)

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        return self._read(keys, times, self.cache.read)

    def read_uncached(self, keys: Tensor, times: Tensor) -> Tensor:
        return self._read(keys, times, self.cache.stream)

    def _read(self, keys: Tensor, times: Tensor, fetch: Callable[..., np.ndarray]) -> Tensor:
        positions = nearest_frames(times).numpy()
        _, height, width = self.frame_shape
        batch = np.empty((*positions.shape, *self.frame_shape), np.uint8)
        for row, key in enumerate(keys.tolist()):
            path, shape = self.paths[key], self._shapes[key]
            top, left = (shape[2] - height) // 2, (shape[3] - width) // 2
            try:
                if (version := _version(path)) != self._versions[key]:
                    raise Unreadable("it is gone" if version is None else "it was written to")
                frames = fetch(path, self._keys[key], shape, positions[:, row])
            except Unreadable as error:
                raise AugencError(f"{path} changed while in use: {error}. Restore it, or start again.") from None
            batch[:, row] = frames[..., top : top + height, left : left + width]
        return torch.from_numpy(batch[:, :, 0] if self.cache.spec.modality == "image" else batch)

    def _prepare(self) -> list[Skipped]:
        for number, path in enumerate(self.paths):
            with suppress(Unreadable):
                self._keys[number] = self.cache.key(path)
        self.cache.protect(self._keys.values())
        # Each rank starts at its own share, and then finds the others' shares in the cache.
        order = np.roll(np.arange(len(self.paths)), -ranks.own(len(self.paths)).start).tolist()
        skipped = {}
        pool = ThreadPoolExecutor(torch.get_num_threads())
        try:
            with progress.task("Reading files", len(self.paths)) as update:
                for done, failure in enumerate(pool.map(self._prepare_one, order)):
                    if failure:
                        skipped[order[done]] = failure
                    update(done + 1, "")
        finally:
            pool.shutdown(cancel_futures=True)
        return [skipped[number] for number in sorted(skipped)]

    def _prepare_one(self, number: int) -> Skipped | None:
        path = self.paths[number]
        try:
            self._keys[number] = self._keys.get(number) or self.cache.key(path)
            index = self.cache.prepare(path, self._keys[number])
        except Unreadable as error:
            return Skipped(str(path), str(error))
        if index.warning:
            self.warnings[number] = index.warning
        self.digests[number], self.former_digests[number] = index.digest, index.former_digest
        self.durations[number], self._versions[number] = duration_of(index), _version(path)
        self._shapes[number] = self.cache.shape(index)
        self.details[number] = {"frames": index.frames, "width": index.width, "height": index.height}
        return None
