"""The reader of training, which starts from the files' headers and decodes each file when it is first drawn."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from augenc.errors import AugencError
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.files import decoder_for
from augenc.modalities.media.frames import Unreadable
from augenc.modalities.media.headers import DIGEST, FORMER_DIGEST, FRAMES, MICROSECONDS, read_header, read_headers
from augenc.modalities.media.reader import NAMED_IN_WARNINGS, MediaReader
from augenc.threads import in_threads

log = logging.getLogger("augenc")

MEASURED_FILES = 15


class LazyMediaReader(MediaReader):
    """All that it tells at the start comes from the headers, so a run is the same with a cold cache and a warm one."""

    def __init__(self, paths: Sequence[Path], cache: FrameCache, source: Path, max_skipped: float) -> None:
        self._source, self._max_skipped = source, max_skipped
        super().__init__(paths, cache)

    def _survey(self) -> list[Sequence[int]]:
        rows = read_headers(self.paths, self._versions, self.cache, self._source)
        for key in np.flatnonzero(rows[:, FRAMES] == 0).tolist():
            self._failures[key] = self._failures.get(key) or self._reason(key)
        frames, seconds, spec = rows[:, FRAMES], rows[:, MICROSECONDS] / 1e6, self.cache.spec
        self.digests, self.former_digests = (dict(enumerate(rows[:, n].tolist())) for n in (DIGEST, FORMER_DIGEST))
        self.durations = {key: value for key, value in enumerate(seconds.tolist()) if key not in self._failures}
        self.details = {key: {"frames": count} for key, count in enumerate(frames.tolist())}
        lengths = (seconds * (1 - 1 / frames.clip(1)) * spec.rate + 1e-3).astype(int) + 1 if spec.rate else frames
        self._stated = [spec.resample] * len(rows) if spec.resample else lengths.tolist()
        return self._some_sizes(rows[:, DIGEST].argsort().tolist())  # the same files, in whatever order they are listed

    def _reason(self, key: int) -> str:
        try:
            read_header(self.paths[key], 0)
        except Unreadable as error:
            return str(error)
        return "another rank cannot read it"

    def _some_sizes(self, keys: Sequence[int]) -> list[Sequence[int]]:
        sizes: list[Sequence[int]] = []
        failures = {}
        for key in (key for key in keys if key not in self._failures):
            try:
                shown = decoder_for(self.paths[key]).displayed_size(self.paths[key])
                sizes.append(self.cache.framing(*shown).size[::-1])
            except Unreadable as error:
                failures[key] = str(error)
            if len(sizes) == MEASURED_FILES:
                break
        if not sizes:
            self._failures |= failures
        return sizes

    def length(self, key: int) -> int:
        return self._stated[key]

    def true_lengths(self, keys: Tensor) -> Tensor:
        wanted = keys.tolist()
        if new := [key for key in dict.fromkeys(wanted) if key not in self._shapes and key not in self._failures]:
            list(in_threads(self._meet, new))
        if len(self._failures) > min(self._max_skipped * len(self.paths), len(self.paths) - 1):
            key, reason = next(reversed(dict(self._failures).items()))
            raise AugencError(
                f"{len(self._failures)} of the {len(self.paths)} files cannot be used, more than data.max_skipped = "
                f"{self._max_skipped:g} allows. One bad file is {self.paths[key]}: {reason}. `augenc inspect` lists "
                "all; mend them, or raise it."
            )
        return torch.tensor([self._shapes[key][0] if key in self._shapes else 0 for key in wanted], dtype=torch.long)

    def _meet(self, key: int) -> None:
        self._require_unchanged(key)
        index = self._prepare(key)
        named = len(self._failures) - len(self.skipped) + len(self.warnings)
        if named <= NAMED_IN_WARNINGS and not index:
            log.warning(f"Skipping {self.paths[key]}: {self._failures[key]}.")
        elif named <= NAMED_IN_WARNINGS and index and index.warning:
            log.warning(f"Using only part of {self.paths[key]}: {index.warning}.")
        elif named == NAMED_IN_WARNINGS + 1 and (not index or index.warning):
            log.warning("More files are damaged. `augenc inspect --json` lists them.")
