"""Which kind of data set a folder or file is."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from augenc.data.dataset import Dataset
from augenc.data.listing import find_files, listed_paths, walk
from augenc.errors import AugencError
from augenc.plugin.registry import Registry
from augenc.setup.file_search import NO_SAMPLES
from augenc.setup.layouts import NotFound, has_class_folders, locate
from augenc.setup.lists import is_manifest, list_format, sibling_lists
from augenc.setup.names import split_of
from augenc.setup.series_files import series_files

MANIFEST_SUFFIXES = (".csv", ".tsv")
ARCHIVE = re.compile(r".*\.(zip|7z|rar|tar|tgz|tar\.(gz|xz|bz2))", re.IGNORECASE)
SERIES = "series"


def recognise(path: Path, registry: Registry, given: Collection[str] = ()) -> dict[str, Any]:
    """Tell which data set a folder or file is: its `kind`, its `path`, and its `modality` if that kind needs one.

    `given` are the keys of `[data]` that the user has set. One that only recordings have rules out a series per row.
    """
    modalities = registry.modalities()
    names = ", ".join(modality.name for modality in modalities)
    if not path.exists():
        raise AugencError(f"{path} does not exist. Name a folder of data ({names}), or a CSV.")
    may_be_series = set(given) <= registry.find("datasets", SERIES).Options.model_fields.keys()
    if path.is_file():
        _refuse_archives([path])
        is_series = may_be_series and series_files(path)
        return {"kind": SERIES, "path": str(path)} if is_series else _recognise_file(path, registry)
    known = [entry.name for entry in registry.entries("datasets") if _has_signature(path, entry.component)]
    if len(known) > 1:
        raise AugencError(f"{path} holds {', '.join(known)}. Name one's folder, or choose with --set data.kind=...")
    if known:
        return {"kind": known[0], "path": str(path)}
    if manifest := _list_in(path):
        return _recognise_file(manifest, registry)
    if may_be_series and series_files(path):
        return {"kind": SERIES, "path": str(path)}
    found = find_files(path, {suffix for modality in modalities for suffix in modality.suffixes})
    if not [file for file in found if not ARCHIVE.fullmatch(file.name)]:
        _refuse_archives(sorted(path.iterdir()))
        raise AugencError(f"There are no files of any modality ({names}) in {path}. Name the folder that holds them.")
    modality = max(modalities, key=lambda m: (sum(map(m.claims, found)), not m.one_sample_per_file))
    return _data_table(modality.folder_kind, path, modality.name, registry)


def _refuse_archives(files: Collection[Path]) -> None:
    if archive := next((file for file in files if ARCHIVE.fullmatch(file.name)), None):
        raise AugencError(f"{archive} is an archive. Unpack it, and name the folder.")


def _list_in(folder: Path) -> Path | None:
    """The list that stands for a folder: one in it, or else in its train folder. Class folders go before a guess."""
    inner = [each for each in sorted(folder.iterdir()) if each.is_dir() and split_of(each.name) == "train"]
    for place in (folder, *inner):
        tables = [file for file in sorted(place.glob("[!.]*")) if file.suffix.lower() in MANIFEST_SUFFIXES]
        lists = [file for file in tables if "submission" not in file.name.lower() and is_manifest(file)]
        guessed = [f for f in lists if place != folder or getattr(list_format(f, f.parent), "is_loose", False)]
        if guessed and has_class_folders(folder, [f for f in walk(folder)[0] if f.suffix.lower() not in NO_SAMPLES]):
            lists = [file for file in lists if file not in guessed]
        if place != folder:
            lists = [file for file in lists if sibling_lists(file)]
        trains = [
            file for file in lists if (others := sibling_lists(file)).get(file) == "train" and {*lists} <= {*others}
        ]
        if len(lists := trains or lists) > 1:
            raise AugencError(f"{place} has several lists of files, such as {lists[0].name}. Name the one to use.")
        if lists:
            return lists[0]
    return None


def _recognise_file(file: Path, registry: Registry) -> dict[str, Any]:
    modalities = registry.modalities()
    for modality in modalities:
        if modality.one_sample_per_file and file.suffix.lower() in modality.suffixes:
            raise AugencError(f"{file} is one {modality.name} sample. Name the folder that holds them all.")
    if not is_manifest(file):
        modality = max(modalities, key=lambda m: (not m.one_sample_per_file, m.claims(file)))
        return _data_table(modality.folder_kind, file, modality.name, registry)
    listed = listed_paths(file)
    modality = max((m for m in modalities if m.manifest_kind), key=lambda m: sum(map(m.claims, listed)))
    return _data_table(str(modality.manifest_kind), file, modality.name, registry)


def _data_table(kind: str, path: Path, modality: str, registry: Registry) -> dict[str, Any]:
    key = registry.find("datasets", kind).Options.model_fields.get("modality")
    return {"kind": kind, "path": str(path)} | ({"modality": modality} if key and key.is_required() else {})


def _has_signature(path: Path, dataset: type[Dataset] | None) -> bool:
    with suppress(NotFound):
        return bool(dataset and dataset.signature and locate(path, dataset.signature, dataset.name, prefer="*"))
    return False
