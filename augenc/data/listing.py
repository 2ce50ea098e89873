"""Which files a data set has, with their labels and splits: from folders, or from a manifest."""

import logging
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path

from augenc.data.splits import SPLIT_NAMES, assign_splits, parse_split
from augenc.data.tables import Spellings, open_table
from augenc.errors import AugencError

log = logging.getLogger("augenc")


@dataclass(frozen=True)
class Item:
    """One file of a data set.

    Attributes:
        path: A file, or a folder of frames.
        label: Its class, if known.
        split: `train`, `val` or `test`, if given.
        subject: Items of one subject stay in one split.
    """

    path: Path
    label: str | None = None
    split: str | None = None
    subject: str = ""


def find_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """The files below `root` in a fixed order, through links, without hidden files and folders."""
    found = []
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and name != "__MACOSX" and not here.is_relative_to((here / name).resolve())
        ]
        found += [Path(folder, name) for name in names if name[0] != "." and Path(name).suffix.lower() in suffixes]
    return sorted(found)


def expand(inputs: Sequence[Path], suffixes: frozenset[str], what: str) -> list[Path]:
    files = []
    for path in inputs:
        found = find_files(path, suffixes) if path.is_dir() else [path]
        if not path.exists() or not found:
            raise AugencError(f"There is no {what} file at {path}. Name files, or folders that hold them.")
        files += found
    return files


def folder_items(root: Path, files: Sequence[Path]) -> list[Item]:
    """Files below `root`: in class folders or not, under `train/`, `val/` and `test/` or not."""
    _check_levels(root, {file.relative_to(root).parts[:-1] for file in files})
    items = []
    for file in files:
        folders = list(file.relative_to(root).parts[:-1])
        split = SPLIT_NAMES[folders.pop(0).lower()] if folders and folders[0].lower() in SPLIT_NAMES else None
        items.append(Item(file, folders[0] if folders else None, split))
    return items


def _check_levels(root: Path, folders: set[tuple[str, ...]]) -> None:
    tops = {parts[0] for parts in folders if parts}
    others = sorted(top for top in tops if top.lower() not in SPLIT_NAMES)
    deeper = {
        SPLIT_NAMES[part.lower()]: parts
        for parts in sorted(folders)
        for part in parts[1:]
        if part.lower() in SPLIT_NAMES
    }
    if len(others) == len(tops) and "train" in deeper and len(deeper) > 1:
        raise AugencError(
            f"data.path: the split folders are deeper down, as in {root.joinpath(*deeper['train'])}. "
            "Name the folder that holds train and test, with the class folders inside those."
        )
    if others and len(others) < len(tops):
        log.warning(f"{root}: {', '.join(others[:5])} lie beside the split folders, so they count as training classes.")


def is_manifest(file: Path) -> bool:
    """Whether it is a list of files, rather than data."""
    with suppress(AugencError):
        return bool(open_table(file, ["path"]))
    return False


def manifest_items(file: Path) -> list[Item]:
    table = open_table(file, ["path"])
    for column, name in table.near_misses("path", "label", "split", "subject"):
        log.warning(f"{file}: the column '{column}' is not used. If it is the {name}, rename it to '{name}'.")
    rows = [(line, dict(zip(table.columns, cells, strict=True))) for line, cells in table.rows()]
    labels, subjects = (Spellings().unify([row.get(key, "") for _, row in rows], file) for key in ("label", "subject"))
    items = []
    for (line, row), label, subject in zip(rows, labels, subjects, strict=True):
        where = f"{file}, line {line}"
        if not row["path"]:
            raise AugencError(f"{where}: the path is empty. Fill it in, or remove the row.")
        if row.get("split") == "" and (label.lower() in SPLIT_NAMES or subject.lower() in SPLIT_NAMES):
            raise AugencError(f"{where}: the split is in another column, so a cell is missing. Add it, if empty.")
        path = file.parent / row["path"].replace("\\", "/")
        items.append(Item(path, label or None, parse_split(row.get("split", ""), where), subject))
    return items


def item_splits(items: Sequence[Item], source: Path, seed: int) -> list[str]:
    """The split of each item that the folder or manifest `source` lists."""
    root = source if source.is_dir() else source.parent
    # Relative names, so that moving the data does not change the split.
    names = [normpath(i.path.relative_to(root) if i.path.is_relative_to(root) else i.path) for i in items]
    given, subjects, labels = zip(*((item.split, item.subject, item.label) for item in items), strict=True)
    return assign_splits(given, subjects, labels, names, seed)
