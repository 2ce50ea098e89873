"""Files that `Modality.read` reads whole, one sample each: the data set `files`, and the default `Opener`."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from pydantic import Field
from torch import Tensor

from augenc import progress
from augenc.data.accounts import Account
from augenc.data.arrays import ArrayOptions, Arrays
from augenc.data.dataset import Corpus, Dataset
from augenc.data.listing import (
    Item,
    LayoutOptions,
    ListOptions,
    example,
    folder_items,
    folder_keys,
    item_rows,
    list_items,
    list_keys,
    list_root,
    passed_over,
    walk,
    warn_of,
)
from augenc.data.memory import as_sample
from augenc.data.samples import Samples, Skipped
from augenc.data.segments import NOT_SEGMENTS, WHOLE, require_inside
from augenc.data.source import Opener, failure, within_file
from augenc.data.splits import SplitRows, copy_names, split_options
from augenc.data.sweep import Sweep, WindowBatch
from augenc.data.target import kind_of
from augenc.errors import AugencError
from augenc.plugin.component import InputSpec, Modality, find_modality
from augenc.plugin.hooks import hookimpl
from augenc.setup.names import Guesses

log = logging.getLogger("augenc")


class FilesOptions(LayoutOptions, ListOptions, ArrayOptions):
    path: Path = Field(description="A folder laid out as for `folder`, or a CSV as for `manifest`.")
    modality: str = Field(description="The modality that reads the files.")


class Files(Dataset):
    """Files of a plugin's modality, such as sounds. Each is one sample, and all are held in memory."""

    name = "files"
    Options = FilesOptions

    def guessed_keys(self, for_init: bool = False) -> Guesses:
        if self.path.is_dir():
            return folder_keys(self.path, self._own_files(), self.options, for_init)
        duration = partial(_duration, self._handler) if self._handler.has_time else None
        return list_keys(self.path, self.options, duration, for_init)

    def suggested_keys(self) -> Guesses:
        return self.guessed_keys(for_init=True)

    @cached_property
    def listed(self) -> list[Item]:
        if not self.path.exists():
            raise AugencError(f"data.path: {self.path} does not exist. Give the right one with --set data.path=...")
        options = self.options
        if self.path.is_dir():
            items = folder_items(self.path, self._own_files(), options)
        else:
            items = list_items(self.path, options)
        if not items:
            raise AugencError(
                f"data.path: there are no {self.modality} files in {self.path}. Check the path."
                + example(self._unread())
            )
        return items

    @cached_property
    def contents(self) -> tuple[Arrays, list[Skipped]]:
        """The items that can be read, decoded; and the files that cannot."""
        arrays, skipped = _read_items(self.listed, self._handler)
        return replace(arrays, target=self.options.target), skipped

    @property
    def _handler(self) -> Modality:
        return find_modality(self.modality)

    @cached_property
    def _walked(self) -> tuple[list[Path], list[Skipped]]:
        return walk(self.path) if self.path.is_dir() else ([], [])

    def _own_files(self) -> list[Path]:
        return [file for file in self._walked[0] if file.suffix.lower() in self._handler.suffixes]

    def _unread(self) -> list[Skipped]:
        return self._walked[1] + passed_over(self._walked[0], self._handler.suffixes)

    @property
    def modality(self) -> str:
        return self.options.modality

    def split_rows(self) -> SplitRows:
        rows = item_rows(self.listed, self.path, None if self.path.is_dir() else list_root(self.path, self.options))
        return rows.completed(split_options(self.options), self._copies)

    def _copies(self) -> list[str]:
        arrays = self.contents[0]
        copies = dict(zip(arrays.items, copy_names(arrays.digests), strict=True))
        return [copies.get(item, "") for item in self.listed]

    def listing(self) -> tuple[list[str], list[str]]:
        return list(kind_of(self.options).of(item.label for item in self.listed).names), self.assigned_splits()

    def spec(self) -> InputSpec:
        return self.contents[0].spec(self.options)

    def source(self) -> Arrays:
        return self.contents[0].with_splits(self._usable_splits(self.assigned_splits()))

    def _usable_splits(self, splits: Sequence[str]) -> list[str]:
        usable = {item.path for item in self.contents[0].items}
        return [split for item, split in zip(self.listed, splits, strict=True) if item.path in usable]

    def open(self, test: bool = True) -> Corpus:
        (arrays, skipped), splits = self.contents, self.assigned_splits()
        corpus = arrays.with_splits(self._usable_splits(splits)).corpus(self.spec(), test)
        if any(item.segment != WHOLE for item in self.listed):
            account = Account(len(splits), {"in a bad file": len(splits) - len(arrays)})
            corpus = replace(corpus, accounts={"segments": account})
        to_score = sum(bool(item.label) and split == "test" for item, split in zip(self.listed, splits, strict=True))
        warn_of(unread := self._unread())
        return replace(corpus, skipped=skipped + unread, listed_test=to_score * test)


class WholeFileOpener(Opener):
    """Opens each file whole, with `Modality.read`. Override `windows` to stream files that are too long for that."""

    def duration(self, file: Path) -> float | None:
        return _duration(self.modality, file)

    def read(self, items: Sequence[Item]) -> tuple[Samples, list[Skipped]]:
        whole, rate = _read_file(self.modality, items[0].path)
        if whole.shape[1] != self.spec.channels:
            raise AugencError(f"it has {whole.shape[1]} channels, but the encoder takes {self.spec.channels}")
        rows, skipped = within_file(items, len(whole) / rate if rate else math.inf)
        inside = [items[row] for row in rows]
        parts = [_part(whole, rate, item) for item in inside]
        samples = Arrays.of(self.modality, inside, parts.__getitem__, [rate] * len(parts)).read(self.spec)
        return replace(samples, owners=np.array(rows), starts=np.array([item.segment[0] for item in inside])), skipped

    def windows(self, item: Item, sweep: Sweep) -> Iterator[WindowBatch]:
        whole, rate = _read_file(self.modality, item.path)
        return Arrays.of(self.modality, [item], lambda _: whole, [rate]).sweep(self.spec, sweep)


def _read_file(modality: Modality, file: Path) -> tuple[Tensor, float | None]:
    values, rate = modality.read(file)
    return as_sample(values, modality, "it"), rate


def _duration(modality: Modality, file: Path) -> float | None:
    with suppress(AugencError, OSError):
        values, rate = modality.read(file)
        return len(values) / rate if rate else None
    return None


def _read_items(items: Sequence[Item], modality: Modality) -> tuple[Arrays, list[Skipped]]:
    """A sample for each item whose file can be read, in their order. Each file is read once."""
    rows_of: dict[Path, list[int]] = {}
    for row, item in enumerate(items):
        rows_of.setdefault(item.path, []).append(row)
    files, skipped = list(rows_of), []
    found: dict[int, tuple[Item, Tensor, float | None]] = {}
    with progress.task("Reading files", len(files)) as update:
        for done, file in enumerate(files, start=1):
            try:
                whole, rate = _read_file(modality, file)
            except (AugencError, OSError) as error:
                skipped.append(failure(file, error))
            else:
                found |= {row: (items[row], _part(whole, rate, items[row]), rate) for row in rows_of[file]}
            update(done, "")
    if not found:
        raise AugencError(f"None of the {len(files)} files can be read. The first is {files[0]}: {skipped[0].reason}.")
    if skipped:
        log.warning(f"Skipping {len(skipped)} files, such as {skipped[0].path}: {skipped[0].reason}.")
    usable, samples, rates = zip(*(found[row] for row in sorted(found)), strict=True)
    return Arrays.of(modality, usable, samples.__getitem__, rates), skipped


def _part(whole: Tensor, rate: float | None, item: Item) -> Tensor:
    """Cut an item's segment from its file."""
    if item.segment == WHOLE:
        return whole
    if not rate:
        raise AugencError(f"{item.origin}: {item.path.name} has no rate, so seconds mean nothing in it. {NOT_SEGMENTS}")
    require_inside(item.segment, len(whole) / rate, item.origin)
    first, last = (math.ceil(min(time * rate, len(whole)) - 1e-6) for time in item.segment)
    return whole[min(first, last - 1) : last].clone()  # a copy, so that the rest of the file is freed


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Files]
