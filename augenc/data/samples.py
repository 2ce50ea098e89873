"""Decoded samples, the same for every modality: what training, evaluation and prediction read batches from."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from augenc import ranks
from augenc.data.splits import joined_by_copies
from augenc.data.target import Classes, Target
from augenc.plugin.component import InputSpec

NO_TARGET = Classes(())


def digest(content: bytes) -> int:
    """A 64-bit hash."""
    return digest_of_parts([content])


def digest_of_parts(parts: Iterable[bytes]) -> int:
    hashed = hashlib.blake2b(digest_size=8)
    for part in parts:
        hashed.update(part)
    return int.from_bytes(hashed.digest(), "little", signed=True)


@dataclass(frozen=True)
class Skipped:
    """A file that is left out, and why."""

    path: str
    reason: str


class Reader(Protocol):
    """Gives the frames or readings of samples, each of which it knows by an integer key."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of one frame or reading."""

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        """Keys [B] and positions [V, B, T] -> V batches: uint8 [V, B, (T,) C, H, W], or sensor data [V, B, T, C]."""


class Extent(NamedTuple):
    """The distance from a clip's first frame to its last, before any resampling. NaN where it is not known."""

    seconds: float
    frames: float
    has_clock: bool  # False for a folder of frames, and for an array without a rate


@runtime_checkable
class ClipReader(Reader, Protocol):
    """A reader of pixels that knows the frames behind its samples, and can take others."""

    def source_frames(self, key: int) -> np.ndarray:
        """The number, in its file or array, of the frame behind each position of a sample, [T]."""

    def extent(self, key: int) -> Extent:
        """How long a sample lasts."""

    def resampled(self, key: int, count: int) -> "ClipReader":
        """A reader whose only sample, key 0, is `count` evenly timed frames of this one."""


@runtime_checkable
class ResizingReader(Protocol):
    """A data set's reader of pixels that can decode its samples again, at another size."""

    def reopened(self, keys: Sequence[int], spec: InputSpec) -> ClipReader:
        """A reader of these samples, as keys from 0, decoded for `spec`. It chooses the `source_size` itself."""


@runtime_checkable
class CachingReader(Protocol):
    """A reader that keeps decoded files in the cache on disk."""

    def cached_share(self) -> float:
        """The share of its files that are in the cache."""

    def read_uncached(self, keys: Tensor, times: Tensor) -> Tensor:
        """As `read`, but from the files."""


@runtime_checkable
class LazyReader(Protocol):
    """A reader whose samples have the lengths that their headers state, and may prove unreadable."""

    def true_lengths(self, keys: Tensor) -> Tensor:
        """Keys [B] -> lengths [B], 0 if unreadable. A sample is read only after this."""


@dataclass(frozen=True)
class Samples:
    """N videos, images or sensor windows.

    Attributes:
        lengths: Frames or samples in each, [N].
        labels: For classes, indices into them or -1, [N]. For numbers and tags, [N, width] with NaN for none.
        paths: The file that each comes from, [N].
        subjects: Who or what each shows, or "", [N].
        digests: A hash of each one's source, which survives renaming, [N].
        reach: For sensor windows: their lengths with the context that follows them, [N].
        segments: For parts of files: the start and end of each in seconds, [N, 2].
        copies: A name that a sample shares with its exact copies, or "", [N]. Segments have that of their file.
        owners: The row of each one's input in its `Source`, [N]. The windows of one recording share a row.
        used: For those of a `Source`: the share of each one's input that was neither missing nor damaged, [N].
        starts: For parts and windows of series: the second of its file at which each begins, [N].
    """

    reader: Reader
    keys: Tensor
    lengths: Tensor
    labels: Tensor
    paths: np.ndarray
    subjects: np.ndarray
    digests: Tensor
    reach: Tensor | None = None
    segments: np.ndarray | None = None
    copies: np.ndarray | None = None
    owners: np.ndarray | None = None
    used: np.ndarray | None = None
    starts: np.ndarray | None = None
    target: Target = NO_TARGET

    @classmethod
    def unlabelled(
        cls, reader: Reader, keys: Tensor, lengths: Tensor, paths: Sequence[str], digests: Tensor, **columns: Any
    ) -> Self:
        """Samples without labels or subjects."""
        blank = np.full(len(keys), "", dtype=object)
        labels = NO_TARGET.encode(blank.tolist())
        return cls(reader, keys, lengths, labels, np.array(paths, dtype=object), blank, digests, **columns)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Join samples of one reader end to end. An optional column is kept only if every part has it."""
        columns, joined = [part._columns() for part in parts], dict[str, Any]()
        for name, first in columns[0].items():
            values = [each[name] for each in columns if name in each]
            join: Any = torch.cat if isinstance(first, Tensor) else np.concatenate
            joined[name] = join(values) if len(values) == len(parts) else None
        return replace(parts[0], **joined)

    def _columns(self) -> dict[str, Any]:
        """The fields that hold a row per sample."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor | np.ndarray)}

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def ids(self) -> list[int | str]:
        """What tells the samples of a data set apart: their files, with the times of segments; or windows' places."""
        if self.segments is not None:
            return [f"{path}#t={start},{end}" for path, (start, end) in zip(self.paths, self.segments, strict=True)]
        return (self.paths if self.reach is None else self.keys).tolist()

    @property
    def groups(self) -> np.ndarray:
        """What must stay on one side of a fold, or "", [N]: subjects, else the files of parts, else copies."""
        copies = np.full(len(self), "", dtype=object) if self.copies is None else self.copies
        files = copies if self.segments is None and self.reach is None else self.paths
        # A lone subject's windows are cut into stretches, and its segments and copies go by file.
        if self.reach is not None or len(set(self.subjects) - {""}) > 1:
            files = np.where(self.subjects == "", files, self.subjects)
        return np.array(joined_by_copies(files.tolist(), copies.tolist()), dtype=object)

    def subset(self, rows: Tensor | np.ndarray) -> Self:
        """The samples at `rows`: indices or a mask."""
        rows = np.asarray(rows)
        return replace(self, **{name: column[rows] for name, column in self._columns().items()})

    def labelled(self) -> Self:
        """The samples that have a label."""
        return self.subset(self.target.is_labelled(self.labels))

    def with_context(self) -> Self:
        """The same samples, with the room that pre-training has to move them in time."""
        return self if self.reach is None else replace(self, lengths=self.reach)

    def true_lengths(self, rows: Tensor) -> Tensor:
        """The lengths of the samples at `rows`, [B]; 0 for one that proves unreadable."""
        return self.reader.true_lengths(self.keys[rows]) if isinstance(self.reader, LazyReader) else self.lengths[rows]

    def opened(self) -> Self:
        """The samples that can be read, with their true lengths. Only those from `open_to_train` change."""
        rows = torch.arange(len(self))
        self.true_lengths(rows[ranks.own(len(self))])  # each rank then finds the others' shares in the cache
        lengths = self.true_lengths(rows)
        return replace(self, lengths=lengths).subset(lengths > 0)

    def read(self, rows: Tensor, times: Tensor) -> Tensor:
        """The samples at `rows` [B], at positions [V, B, T] -> [V, B, ...]."""
        return self.reader.read(self.keys[rows], times)

    def reopened(self, spec: InputSpec) -> Self:
        """The same images or clips, decoded for another `size` or `resample`. Unchanged if their reader cannot."""
        if not (len(self) and isinstance(self.reader, ResizingReader)):
            return self
        reader, keys = self.reader.reopened(self.keys.tolist(), spec), range(len(self))
        lengths = torch.tensor([len(reader.source_frames(key)) for key in keys])
        return replace(self, reader=reader, keys=torch.tensor(keys), lengths=lengths)

    @property
    def firsts(self) -> np.ndarray:
        """The row of each input's first sample."""
        return np.arange(len(self)) if self.owners is None else np.flatnonzero(np.diff(self.owners, prepend=-1))

    def rows_by_path(self) -> dict[str, np.ndarray]:
        """The rows of each file."""
        rows: dict[str, list[int]] = {}
        for row, path in enumerate(self.paths):
            rows.setdefault(path, []).append(row)
        return {path: np.array(own) for path, own in rows.items()}

    def per_input(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Split a tensor with a row per sample into the rows of each input."""
        return rows.tensor_split(self.firsts[1:].tolist())

    def mean_per_input(self, rows: Tensor) -> Tensor:
        """Average over the windows of each input: [N, D] -> [inputs, D]."""
        if len(self.firsts) == len(self):
            return rows
        return torch.stack([part.mean(dim=0) for part in self.per_input(rows)])

    def locate(self, positions: np.ndarray, spec: InputSpec) -> np.ndarray:
        """Where positions [N, V] lie in the inputs: in frames for videos and arrays, and otherwise in seconds."""
        if self.starts is not None:
            return self.starts[:, None] + positions / (spec.rate or 1)
        if not (spec.handler.has_pixels and isinstance(self.reader, ClipReader)):
            return positions
        frames = map(self.reader.source_frames, self.keys.tolist())
        return np.stack([own[row] for own, row in zip(frames, positions, strict=True)])
