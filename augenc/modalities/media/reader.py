"""Batches of frames from many files, through the cache."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from augenc import progress, ranks
from augenc.data.corpus import Skipped
from augenc.data.readers import common_size, fitted
from augenc.errors import AugencError
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.files import digests_of, versions_of
from augenc.modalities.media.frames import Unreadable
from augenc.modalities.media.index import Index
from augenc.plugin.timeline import nearest_frames
from augenc.threads import in_threads

log = logging.getLogger("augenc")

NAMED_IN_WARNINGS = 10


class MediaReader:
    """Decodes every file once. Those that fail are in `skipped`; the rest are `usable`, by their place in `paths`."""

    def __init__(self, paths: Sequence[Path], cache: FrameCache) -> None:
        self.paths, self.cache = paths, cache
        self.details: dict[int, dict[str, int]] = {}
        self.digests: dict[int, int] = {}
        self.durations: dict[int, float] = {}
        self.former_digests: dict[int, int] = {}
        self.warnings: dict[int, str] = {}  # what is missing from partly damaged files
        self._failures: dict[int, str] = {}
        self._versions: dict[int, int] = {}  # at the start; the cache knows the files by these
        self._last_seen: dict[int, tuple[int, int]] = {}  # the latest `versions_of` that had the same content
        self._shapes: dict[int, tuple[int, int, int, int]] = {}
        for key, path in enumerate(paths):
            try:
                self._last_seen[key] = versions_of(path)
                self._versions[key] = self._last_seen[key][0]
            except Unreadable as error:
                self._failures[key] = str(error)
        cache.protect(map(cache.key, self._versions.values()))
        sizes = self._survey()
        self.skipped = [Skipped(str(paths[key]), reason) for key, reason in sorted(self._failures.items())]
        self.usable = [key for key in self._versions if key not in self._failures]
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
            log.warning(f"{len(self.warnings)} files are used only in part.")
        self.frame_shape: tuple[int, ...] = (cache.channels, *common_size(sizes))

    def _survey(self) -> list[Sequence[int]]:
        """Learn what each file holds, and return the heights and widths of their frames."""
        # Each rank starts at its own share, and then finds the others' shares in the cache.
        order = np.roll(list(self._versions), -ranks.own(len(self._versions)).start).tolist()
        with progress.task("Reading files", len(order)) as update:
            for done, (key, index) in enumerate(zip(order, in_threads(self._prepare, order), strict=True), 1):
                if index:
                    self.digests[key], self.former_digests[key] = index.digest, index.former_digest
                    self.durations[key] = index.duration
                    self.details[key] = {"frames": index.frames, "width": index.width, "height": index.height}
                update(done, "")
        return [shape[2:] for shape in self._shapes.values()]

    def _prepare(self, key: int) -> Index | None:
        try:
            index = self.cache.prepare(self.paths[key], self._cache_key(key))
        except Unreadable as error:
            self._failures[key] = str(error)
            return None
        if index.warning:
            self.warnings[key] = index.warning
        self._shapes[key] = self.cache.shape(index)
        return index

    def _cache_key(self, key: int) -> str:
        return self.cache.key(self._versions[key])

    def length(self, key: int) -> int:
        return self._shapes[key][0]

    def seconds(self, key: int) -> np.ndarray:
        """When each frame of the file is shown."""
        return self.cache.index(self.paths[key], self._cache_key(key)).seconds

    def cached_share(self) -> float:
        return sum(self.cache.holds(self._cache_key(key)) for key in list(self._shapes)) / len(self._shapes)

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        return self._read(keys, times, self.cache.read)

    def read_uncached(self, keys: Tensor, times: Tensor) -> Tensor:
        return self._read(keys, times, self.cache.stream)

    def _read(self, keys: Tensor, times: Tensor, fetch: Callable[..., np.ndarray]) -> Tensor:
        positions = nearest_frames(times).numpy()
        batch = np.empty((*positions.shape, *self.frame_shape), np.uint8)
        for row, key in enumerate(keys.tolist()):
            self._require_unchanged(key)
            try:
                frames = fetch(self.paths[key], self._cache_key(key), self._shapes[key], positions[:, row])
            except Unreadable as error:
                raise self._changed(key, str(error)) from None
            batch[:, row] = fitted(frames, self.frame_shape[1:])
        return torch.from_numpy(batch[:, :, 0] if self.cache.spec.modality == "image" else batch)

    def _require_unchanged(self, key: int) -> None:
        path, before = self.paths[key], self._last_seen[key]
        with suppress(Unreadable):
            now = versions_of(path)
            # New permissions, a new link or an unstable inode change the version too, so the content decides.
            if now == before or (now[1] == before[1] and digests_of(path)[0] == self.digests[key]):
                self._last_seen[key] = now
                return
        raise self._changed(key, "it was written to" if path.exists() else "it is gone")

    def _changed(self, key: int, how: str) -> AugencError:
        return AugencError(f"{self.paths[key]} changed while in use: {how}. Restore it, or start again.")
