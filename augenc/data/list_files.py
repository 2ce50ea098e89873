"""The rows of a list of files, with a header or without one."""

import csv
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from augenc.data.splits import SPLIT_NAMES, split_of
from augenc.data.tables import SEPARATORS, TEXT_SUFFIXES, TYPED_SUFFIXES, as_text, column_name, reading
from augenc.errors import AugencError

LOOKED_AT = 60  # lines
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)))


@dataclass(frozen=True)
class Form:
    """How a list is written: with `path_column` in its header, or without a header and with `separator`."""

    path_column: str | None = None
    separator: str = " "


def resolve(root: Path, cell: str) -> Path:
    return root / cell.replace("\\", "/")


def form_of(file: Path, root: Path, encoding: str = "utf-8") -> Form | None:
    """None if it has neither a column `path` nor cells that name files below `root`."""
    with reading(file, encoding), as_text(file, encoding) as text:
        lines = [line[:10_000].strip("\r\n") for line in islice(text, LOOKED_AT) if line.strip()]
    tables = {separator: [_cells(line, separator) for line in lines] for separator in SEPARATORS + " "}
    if any("path" in map(column_name, row) for separator in SEPARATORS for row in tables[separator]):
        return Form("path")
    for separator, rows in tables.items():
        rows = [row for row in rows if any(row) and not row[0].startswith("#")]
        for place in range(1 if separator == " " else max(map(len, rows), default=0)):
            wide = [row for row in rows if len(row) > place]
            if not (found := [row for row in wide if _is_sample(root, row[place])]):
                continue
            # A list of classes names folders too, but each with a label of its own, and in a column it repeats them.
            if os.path.isdir(resolve(root, found[0][place])) and not (
                len({row[place] for row in found}) == len(found) > len({row[-1] for row in found})
            ):
                continue
            suffix = Path(found[0][place]).suffix
            above = [row for row in wide[: wide.index(found[0])] if len(row) == len(found[0])]
            headers = [row[place] for row in above if not _is_like(row[place], found[0][place], suffix)]
            if headers and separator != " ":
                return Form(column_name(headers[-1]))
            if place == 0:
                return Form(None, separator)
    return None


def _is_like(cell: str, path: str, suffix: str) -> bool:
    return bool(Path(cell).suffix) if suffix else "/" in cell or re.sub(r"\d", "", cell) == re.sub(r"\d", "", path)


def _is_sample(root: Path, cell: str) -> bool:
    """Whether it names a file, or a folder of files, other than tables."""
    path = resolve(root, cell)
    if not cell.strip("./\\") or not os.access(str(path).replace("\0", "?"), os.R_OK):
        return False
    files = (child for child in path.iterdir() if child.is_file()) if path.is_dir() else [path]
    return any(f.suffix and f.suffix.lower() not in TEXT_SUFFIXES | TYPED_SUFFIXES for f in files)


def _cells(line: str, separator: str) -> list[str]:
    if separator != " ":
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    # A path may hold spaces: it ends at its closing quote, at its extension, or before the numbers or the last word.
    for pattern in (
        r'"(.+?)"(?:\s+(.*))?',
        r"(.+\.\d?[A-Za-z]\w{1,3})(?:\s+(.*))?",
        r"(.+?)((?:\s+\d+){1,2})",
        r"(.+)\s+(\S+)",
    ):
        if match := re.fullmatch(pattern, line.strip()):
            rest = (match[2] or "").strip()
            return [match[1], *(rest.split() if re.fullmatch(r"[-\d.\s]*", rest) else [rest.strip('"')])]
    return [line.strip()]


def bare_rows(file: Path, root: Path, separator: str, encoding: str) -> Iterable[tuple[int, dict[str, str]]]:
    """Lines such as `path`, `path label`, `path,label,split` or, for a folder of frames, `path count label`."""
    with reading(file, encoding), as_text(file, encoding) as text:
        lines = [(number, line.strip()) for number, line in enumerate(text, start=1)]
    for number, line in lines:
        path, *rest = _cells(line, separator) or [""]
        while rest and not rest[-1]:
            rest.pop()
        if not (path or rest) or (path.startswith("#") and not _is_sample(root, path)):
            continue
        if separator == " " and len(rest) == 2 and _is_sample(root, f"{path} {rest[0]}"):
            path = f"{path} {rest.pop(0)}"
        split = rest.pop() if len(rest) == 2 and split_of(rest[1]) else ""
        if len(rest) == 2 and rest[0].isdigit() and not os.path.isfile(resolve(root, path)):
            rest.pop(0)
        if len(rest) > 1:
            raise AugencError(
                f"{file}, line {number}: {line!r:.80} has more than a path and a label. "
                "Save the list as CSV, with a header such as path,label,start,end."
            )
        yield number, {"path": path, "label": "".join(rest), "split": split}


def sibling_lists(file: Path) -> dict[Path, str]:
    """For `train.txt`, `val.txt` and so on, each with its split. Empty unless one is for training and one is not."""
    if not (words := list(_SPLIT_WORD.finditer(name := file.name.lower()))):
        return {}
    pattern = f"{re.escape(name[: words[-1].start()])}({_SPLIT_WORD.pattern}){re.escape(name[words[-1].end() :])}"
    matches = {other: re.fullmatch(pattern, other.name.lower()) for other in file.parent.iterdir()}
    lists = {other: SPLIT_NAMES[match[1]] for other in sorted(matches, key=str) if (match := matches[other])}
    return lists if {"train"} < set(lists.values()) else {}
