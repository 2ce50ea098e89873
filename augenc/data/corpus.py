"""Opened data, the same for every modality: what training and evaluation read from."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from augenc import ranks
from augenc.config.models import DataChoice
from augenc.data.accounts import Account
from augenc.data.split_options import SPLIT_KEYS, SplitOptions, split_options
from augenc.data.splits import Rows, assign_splits, joined_by_copies
from augenc.data.target import UNLABELLED as UNLABELLED
from augenc.data.target import Classes, Target
from augenc.data.target import natural_key as natural_key
from augenc.errors import AugencError
from augenc.plugin.component import Component, InputSpec
from augenc.plugin.registry import Registry

Result = TypeVar("Result")
_remembered: ContextVar[dict[str, Any] | None] = ContextVar("remembered", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Within the block, a data set with the same options is not read from disk again."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def remembered(dataset: "Dataset", read: Callable[[], Result], for_any_split: bool = False) -> Result:
    """The result of `read`, or within `reading_once` its earlier result for such a data set."""
    options = dataset.options.model_dump_json(exclude=SPLIT_KEYS if for_any_split else None)
    known, key = _remembered.get(), f"{dataset.name} {read.__qualname__} {options}"
    if known is None:
        return read()
    if key not in known:
        known[key] = read()
    return known[key]


def class_names(labels: Iterable[str | None]) -> list[str]:
    return list(Classes.of(labels).names)


def digest(content: bytes) -> int:
    return digest_of_parts([content])


def digest_of_parts(parts: Iterable[bytes]) -> int:
    hashed = hashlib.blake2b(digest_size=8)
    for part in parts:
        hashed.update(part)
    return int.from_bytes(hashed.digest(), "little", signed=True)


class Reader(Protocol):
    frame_shape: tuple[int, ...]

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        """Keys [B] and positions [V, B, T] -> V batches: uint8 [V, B, (T,) C, H, W], or sensor data [V, B, T, C]."""


@runtime_checkable
class CachingReader(Protocol):
    def cached_share(self) -> float:
        """Of the files."""

    def read_uncached(self, keys: Tensor, times: Tensor) -> Tensor:
        """As `read`, but from the files."""


@runtime_checkable
class LazyReader(Protocol):
    """Its samples have the lengths that their headers state, and may prove unreadable."""

    def true_lengths(self, keys: Tensor) -> Tensor:
        """Keys [B] -> lengths [B], 0 if unreadable. A sample is read only after this."""


@dataclass(frozen=True)
class Samples:
    """N videos, images or sensor windows.

    Attributes:
        lengths: Frames or samples in each, [N].
        labels: Indices into the classes, or -1, [N].
        paths: The file that each comes from, [N].
        subjects: Who or what each shows, or "", [N].
        digests: A hash of each one's source, which survives renaming, [N].
        reach: For sensor windows: their lengths with the context that follows them, [N].
        segments: For parts of files: the start and end of each in seconds, [N, 2].
        former_digests: For folders of frames: the digests by which older runs know them, [N].
        copies: A name that a sample shares with its exact copies, or "", [N]. Segments have that of their file.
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
    former_digests: Tensor | None = None
    copies: np.ndarray | None = None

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

    def subset(self, rows: Tensor) -> Self:
        """The samples at `rows`: indices or a mask."""
        tensors = {name: getattr(self, name)[rows] for name in ("keys", "lengths", "labels", "digests")}
        for name in ("reach", "former_digests"):
            tensors[name] = None if getattr(self, name) is None else getattr(self, name)[rows]
        for name in ("segments", "copies"):
            tensors[name] = None if getattr(self, name) is None else getattr(self, name)[rows.numpy()]
        return replace(self, **tensors, paths=self.paths[rows.numpy()], subjects=self.subjects[rows.numpy()])

    def labelled(self) -> Self:
        return self.subset(self.labels != UNLABELLED)

    def with_context(self) -> Self:
        """The same samples, with the room that pre-training has to move them in time."""
        return self if self.reach is None else replace(self, lengths=self.reach)

    def true_lengths(self, rows: Tensor) -> Tensor:
        """Of the samples at `rows`, [B]; 0 for one that proves unreadable."""
        return self.reader.true_lengths(self.keys[rows]) if isinstance(self.reader, LazyReader) else self.lengths[rows]

    def opened(self) -> Self:
        """Those that can be read, with their true lengths. It changes only samples from `open_to_train`."""
        rows = torch.arange(len(self))
        self.true_lengths(rows[ranks.own(len(self))])  # each rank then finds the others' shares in the cache
        lengths = self.true_lengths(rows)
        return replace(self, lengths=lengths).subset(lengths > 0)

    def read(self, rows: Tensor, times: Tensor) -> Tensor:
        """The samples at `rows` [B], at positions [V, B, T] -> [V, B, ...]."""
        return self.reader.read(self.keys[rows], times)


@dataclass(frozen=True)
class Skipped:
    """A file that is left out, and why."""

    path: str
    reason: str


@dataclass(frozen=True)
class Corpus:
    spec: InputSpec
    classes: list[str]
    splits: dict[str, Samples]  # train, val and test; each may be empty
    pretraining: Samples
    skipped: list[Skipped] = field(default_factory=list)
    items: list[dict[str, Any]] = field(default_factory=list)  # one description per file, for `inspect`
    normalization: tuple[Tensor, Tensor] | None = None  # mean and deviation per channel, fitted on the train split
    listed_test: int = 0  # labelled test files, usable or not
    # By unit: "rows", "seconds", "frames" and so on. Without an entry, "files" follows from `items` and `skipped`.
    accounts: dict[str, Account] = field(default_factory=dict)
    automatic_split: bool = False  # True if neither the data nor the config gave the split

    @property
    def target(self) -> Target:
        return Classes(tuple(self.classes))

    @property
    def has_labels(self) -> bool:
        """Whether the train split has the two classes that a probe needs."""
        return len(self.splits["train"].labelled().labels.unique()) > 1

    def file_account(self, sources: Iterable[Path] = ()) -> Account:
        """Of the files in `items` and `skipped`, and any further `sources` that were read with them."""
        usable = {item["path"] for item in self.items}
        lost = {skipped.path: skipped.reason for skipped in self.skipped if skipped.path not in usable}
        return Account(len({*usable, *lost, *map(str, sources)}), dict(Counter(lost.values())))


class DataOptions(SplitOptions):
    """The keys that every kind of data has."""

    max_skipped: float = Field(
        0.5, ge=0, le=1, description="The share of unusable files, rows or classes above which a command stops."
    )
    target: Literal["classes"] | None = Field(
        None, description="Says that each label is a class, even if the labels look like counts, measurements or tags."
    )


class Dataset(Component):
    """The base of every kind of data set. Subclass `MediaDataset` or `SensorDataset`, which do the reading.

    Attributes:
        signature: A glob pattern that only this data set's layout matches, by which `augenc init` knows it.
    """

    kind = "datasets"
    signature: ClassVar[str | None] = None

    def __init__(self, options: Any, registry: Registry) -> None:
        self.options, self.registry = options, registry
        self.path: Path = options.path

    def spec(self) -> InputSpec:
        """What the encoder will be fed, as far as it is known before any file is decoded."""
        raise NotImplementedError

    def open(self, test: bool = True) -> Corpus:
        """Read the data. Without `test`, the test split stays empty, and its videos and images are not opened."""
        raise NotImplementedError

    def open_to_train(self) -> Corpus:
        """As `open` without the test split, but it may leave decoding until a sample is drawn."""
        return self.open(False)

    def require_enough(self, corpus: Corpus) -> None:
        """Stop if so many files are unusable that the cause is more likely a wrong path or option than bad luck."""
        usable = {item["path"] for item in corpus.items}
        lost = [skipped for skipped in corpus.skipped if skipped.path not in usable]
        limit, lost_test = (
            getattr(self.options, "max_skipped", 1),
            corpus.listed_test - len(corpus.splits["test"].labelled()),
        )
        shares = {"files": (len(lost), len(lost) + len(corpus.items)), "test files": (lost_test, corpus.listed_test)}
        for what, (count, total) in shares.items():
            if count > limit * total:
                raise AugencError(
                    f"{count} of the {total} {what} cannot be used, more than data.max_skipped = {limit:g} allows. One "
                    f"bad file is {lost[0].path}: {lost[0].reason}. `augenc inspect` lists all; mend them, or raise it."
                )
        for unit in ("rows", "classes"):
            account = corpus.accounts.get(unit, Account()).wanted()
            if account.lost > limit * account.read:
                raise AugencError(
                    f"{account.lost:,} of the {account.read:,} {unit} cannot be used ({account.reasons()}), more than "
                    f"data.max_skipped = {limit:g} allows. `augenc inspect` says more; mend the data, or raise it."
                )

    def listing(self) -> tuple[list[str], list[str]] | None:
        """The classes, and each listed file's split, if they are known without opening the files."""
        return None

    def split_rows(self) -> Rows:
        """The given splits, subjects, labels and names from which the split is made."""
        raise AugencError(f"data.kind: '{self.name}' does not tell its subjects, so it has no folds by subject.")

    def assigned_splits(self) -> list[str]:
        """The split of each of `split_rows`."""
        return assign_splits(self.split_rows(), split_options(self.options))

    def has_automatic_split(self) -> bool:
        """Whether it is split 70/10/20, since neither the data nor the config gives a split."""
        try:
            return not self.has_chosen_split() and not any(self.split_rows().given)
        except AugencError:  # it splits by itself
            return False

    def has_chosen_split(self) -> bool:
        """Whether `folds` or `test_subjects` decide the test split."""
        return split_options(self.options).replaces_split

    def parts(self) -> dict[str, tuple[DataChoice, "Dataset"]]:
        """If it joins several data sets: each by its id, with the `[data]` table that opens it alone."""
        return {}

    def editions(self) -> dict[str, "Dataset"]:
        """The data sets that an evaluation averages over, by name. Most are only themselves."""
        return {"": self}

    @property
    def modality(self) -> str:
        return self.spec().modality
