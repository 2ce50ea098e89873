"""Files that a modality reads whole, one sample each."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from augenc import progress
from augenc.data.conversion import as_sample
from augenc.data.corpus import Corpus, Dataset, Samples, Skipped, class_names, remembered
from augenc.data.listing import Item, expand, find_files, folder_items, item_splits, manifest_items
from augenc.data.whole import WholeOptions, WholeSamples
from augenc.errors import AugencError
from augenc.plugin.component import ANY, InputSpec
from augenc.plugin.hooks import hookimpl
from augenc.plugin.registry import find_modality

if TYPE_CHECKING:
    from augenc.modalities.contract import Modality

log = logging.getLogger("augenc")


class FilesOptions(WholeOptions):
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
        if self.path.is_dir():
            items = folder_items(self.path, find_files(self.path, find_modality(self.modality).suffixes))
        else:
            items = manifest_items(self.path)
        if not items:
            raise AugencError(f"data.path: there are no {self.modality} files in {self.path}. Check the path.")
        return items

    @cached_property
    def contents(self) -> tuple[WholeSamples, list[Skipped]]:
        return remembered(self, lambda: read_files([item.path for item in self.listed], find_modality(self.modality)))

    @property
    def modality(self) -> str:
        return self.options.modality

    def listing(self) -> tuple[list[str], list[str]]:
        items = self.listed
        return class_names(item.label for item in items), item_splits(items, self.path, self.options.split_seed)

    def spec(self) -> InputSpec:
        return self.contents[0].spec(self.options)

    def open(self, test: bool = True) -> Corpus:
        (samples, skipped), splits = self.contents, self.listing()[1]
        usable = set(samples.names)
        rows = [
            (i.label or "", i.subject, s) for i, s in zip(self.listed, splits, strict=True) if str(i.path) in usable
        ]
        columns = dict(zip(("label", "subject", "split"), zip(*rows, strict=True), strict=True))
        to_score = sum(bool(item.label) and split == "test" for item, split in zip(self.listed, splits, strict=True))
        return replace(samples.corpus(self.spec(), columns, test), skipped=skipped, listed_test=to_score * test)


def read_files(files: Sequence[Path], modality: "Modality") -> tuple[WholeSamples, list[Skipped]]:
    samples, names, rates, skipped = [], [], [], []
    with progress.task("Reading files", len(files)) as update:
        for done, file in enumerate(files, start=1):
            try:
                values, rate = modality.read(file)
                samples.append(as_sample(values, modality, "it"))
            except (AugencError, OSError) as error:
                skipped.append(Skipped(str(file), str(getattr(error, "strerror", None) or error).rstrip(".")))
            else:
                names.append(str(file))
                rates.append(rate)
            update(done, "")
    if not samples:
        raise AugencError(f"None of the {len(files)} files can be read. The first is {files[0]}: {skipped[0].reason}.")
    if skipped:
        log.warning(f"Skipping {len(skipped)} files, such as {skipped[0].path}: {skipped[0].reason}.")
    return WholeSamples.of(modality, samples.__getitem__, names, rates), skipped


def read_loose_files(paths: Sequence[Path], spec: InputSpec) -> Samples:
    return read_files(expand(paths, spec.handler.suffixes, spec.modality), spec.handler)[0].samples(spec)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Files]
