"""Files that a modality reads whole, one sample each."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field
from torch import Tensor

from augenc import progress
from augenc.data.accounts import Account
from augenc.data.conversion import as_sample
from augenc.data.corpus import Corpus, Dataset, Samples, Skipped, class_names, remembered
from augenc.data.listing import (
    Item,
    LayoutOptions,
    ListOptions,
    example,
    folder_items,
    item_rows,
    manifest_items,
    passed_over,
    settle_segments,
    walk,
    warn_of,
)
from augenc.data.loose import within_file
from augenc.data.segments import NOT_SEGMENTS, WHOLE, require_inside
from augenc.data.split_options import split_options
from augenc.data.splits import Rows, copy_names
from augenc.data.subjects import with_subjects
from augenc.data.whole import WholeOptions, WholeSamples
from augenc.errors import AugencError
from augenc.plugin.component import ANY, InputSpec
from augenc.plugin.hooks import hookimpl
from augenc.plugin.registry import find_modality

if TYPE_CHECKING:
    from augenc.modalities.contract import Modality

log = logging.getLogger("augenc")


class FilesOptions(LayoutOptions, ListOptions, WholeOptions):
    path: Path = Field(description="A folder laid out as for `folder`, or a CSV as for `manifest`.")
    modality: str = Field(description="The modality that reads the files.")


class Files(Dataset):
    """Files of a plugin's modality, such as sounds. Each is one sample, and all are held in memory."""

    name = "files"
    gives_way = True
    modalities = ANY
    Options = FilesOptions

    @cached_property
    def listed(self) -> list[Item]:
        if not self.path.exists():
            raise AugencError(f"data.path: {self.path} does not exist. Give the right one with --set data.path=...")
        options = self.options
        if self.path.is_dir():
            files = [file for file in self._walked[0] if file.suffix.lower() in self._handler.suffixes]
            items = folder_items(self.path, files, options.label_level)
        else:
            options = options if self._handler.has_time else options.model_copy(update={"segments": False})
            items = settle_segments(manifest_items(self.path, options), options.segments, self._handler.duration)
        if not items:
            raise AugencError(
                f"data.path: there are no {self.modality} files in {self.path}. Check the path."
                + example(self._unread())
            )
        return with_subjects(items, self.path, options)

    @cached_property
    def contents(self) -> tuple[WholeSamples, list[Skipped]]:
        return remembered(self, lambda: read_items(self.listed, self._handler), for_any_split=True)

    @cached_property
    def _handler(self) -> "Modality":
        return find_modality(self.modality)

    @cached_property
    def _walked(self) -> tuple[list[Path], list[Skipped]]:
        return walk(self.path) if self.path.is_dir() else ([], [])

    def _unread(self) -> list[Skipped]:
        return self._walked[1] + passed_over(self._walked[0], self._handler.suffixes)

    @property
    def modality(self) -> str:
        return self.options.modality

    def split_rows(self) -> Rows:
        rows = item_rows(self.listed, self.path, self.options.root)
        return rows.completed(split_options(self.options), self._copies)

    def _copies(self) -> list[str]:
        samples = self.contents[0]
        usable, copies = set(samples.names), iter(copy_names(samples.digests))
        return [next(copies) if str(item.path) in usable else "" for item in self.listed]

    def listing(self) -> tuple[list[str], list[str]]:
        return class_names(item.label for item in self.listed), self.assigned_splits()

    def spec(self) -> InputSpec:
        return self.contents[0].spec(self.options)

    def open(self, test: bool = True) -> Corpus:
        (samples, skipped), splits = self.contents, self.listing()[1]
        usable = set(samples.names)
        rows = [(i, split) for i, split in zip(self.listed, splits, strict=True) if str(i.path) in usable]
        cells = [(item.label or "", item.subject, split) for item, split in rows]
        columns = dict(zip(("label", "subject", "split"), zip(*cells, strict=True), strict=True))
        to_score = sum(bool(item.label) and split == "test" for item, split in zip(self.listed, splits, strict=True))
        corpus = samples.corpus(self.spec(), columns, test)
        if any(item.segment != WHOLE for item in self.listed):
            times, sides = np.array([item.segment for item, _ in rows]), np.array(columns["split"])
            parts = {
                name: replace(part, segments=times[sides == name][: len(part)]) for name, part in corpus.splits.items()
            }
            account = Account(len(self.listed), {"in a bad file": len(self.listed) - len(rows)})
            frames = Counter[str]()
            for item in corpus.items:
                frames[item["path"]] += item["frames"]
            files = [{"path": path, "frames": count} for path, count in frames.items()]
            corpus = replace(corpus, splits=parts, items=files, accounts={"segments": account})
        warn_of(unread := self._unread())
        return replace(corpus, skipped=skipped + unread, listed_test=to_score * test)


def read_items(items: Sequence[Item], modality: "Modality") -> tuple[WholeSamples, list[Skipped]]:
    """A sample for each item whose file can be read, in their order. Each file is read once."""
    rows_of: dict[Path, list[int]] = {}
    for row, item in enumerate(items):
        rows_of.setdefault(item.path, []).append(row)
    files, skipped = list(rows_of), []
    found: dict[int, tuple[Tensor, str, float | None]] = {}
    with progress.task("Reading files", len(files)) as update:
        for done, file in enumerate(files, start=1):
            try:
                values, rate = modality.read(file)
                whole = as_sample(values, modality, "it")
            except (AugencError, OSError) as error:
                skipped.append(Skipped(str(file), str(getattr(error, "strerror", None) or error).rstrip(".")))
            else:
                found |= {row: (_part(whole, rate, items[row]), str(file), rate) for row in rows_of[file]}
            update(done, "")
    if not found:
        raise AugencError(f"None of the {len(files)} files can be read. The first is {files[0]}: {skipped[0].reason}.")
    if skipped:
        log.warning(f"Skipping {len(skipped)} files, such as {skipped[0].path}: {skipped[0].reason}.")
    samples, names, rates = zip(*(found[row] for row in sorted(found)), strict=True)
    return WholeSamples.of(modality, samples.__getitem__, names, rates), skipped


def _part(whole: Tensor, rate: float | None, item: Item) -> Tensor:
    if item.segment == WHOLE:
        return whole
    if not rate:
        raise AugencError(f"{item.origin}: {item.path.name} has no rate, so seconds mean nothing in it. {NOT_SEGMENTS}")
    require_inside(item.segment, len(whole) / rate, item.origin)
    first, last = (math.ceil(min(time * rate, len(whole)) - 1e-6) for time in item.segment)
    return whole[min(first, last - 1) : last].clone()  # a copy, so that the rest of the file is freed


def read_loose_file(items: Sequence[Item], spec: InputSpec) -> tuple[Samples, list[int], list[Skipped]]:
    """A whole file, or segments of one: the samples, the place of each in `items`, and those outside the file."""
    values, rate = spec.handler.read(file := items[0].path)
    whole = as_sample(values, spec.handler, "it")
    if whole.shape[1] != spec.channels:
        raise AugencError(f"it has {whole.shape[1]} channels, but the encoder takes {spec.channels}")
    places, skipped = within_file(items, len(whole) / rate if rate else math.inf)
    parts = [_part(whole, rate, items[place]) for place in places]
    found = WholeSamples.of(spec.handler, parts.__getitem__, [str(file)] * len(parts), [rate] * len(parts))
    return found.samples(spec), places, skipped


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Files]
