"""Lists of files: which column names the files, what the other columns hold, and which lists belong together."""

import csv
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from statistics import multimode

from augenc.errors import AugencError
from augenc.setup.file_search import FileFinder, listed_path
from augenc.setup.headers import FRACTION, NUMBER, SEPARATORS, named_table
from augenc.setup.names import SPLIT_NAMES, SPLITS, Guesses, near_misses, split_of
from augenc.setup.targets import are_marks
from augenc.table_files import TEXT_SUFFIXES, TYPED_SUFFIXES, as_text, column_name, reading

LOOKED_AT = 60  # lines
TOOLS_LABELS = ("choice", "choices", "tags", "annotation", "diagnosis", "species")  # further names of the label
ROLES = ("path", "label", "split", "subject", "start", "end")
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)))
_TOTAL = re.compile(r"(grand )?(totals?|sum|count):?", re.IGNORECASE)
_TIME_WORDS = {"start": "start|begin|onset|from", "end": "end|stop|offset|to", "duration": "duration"}
_TIME_PREFIX = r"(?:(?:time|t|segment|seg|clip)[_-]?)?"
_TIME_SUFFIX = r"(?:[_-]?time(?:stamp)?)?(?:_?[(\[]?(?:m?s|secs?|seconds)[)\]]?)?"


@dataclass(frozen=True)
class ListFormat:
    """How a list is written: with `path_column` in its header, or without a header and with `separator`."""

    path_column: str | None = None
    separator: str = " "
    is_loose: bool = False  # its cells are only the ends of paths, or ids


@dataclass(frozen=True)
class FileList:
    """The content of one list.

    Attributes:
        root: The folder that its paths start from.
        path_column: None if it has no header. Its columns are then `path`, `label` and `split`.
        lines: The line number of each row.
        cells: By column.
        split: The split that the list's name stands for, or "".
        is_sibling: Whether it is read only because it lies beside the list that the user named.
        finder: Of its files, if its cells are not their paths.
    """

    path: Path
    root: Path
    path_column: str | None
    lines: Sequence[int]
    cells: Mapping[str, Sequence[str]]
    split: str = ""
    is_sibling: bool = False
    finder: FileFinder | None = None

    def file_of(self, cell: str) -> Path:
        return (
            self.finder.only(cell, self.split or _split_in(self.path)) if self.finder else listed_path(self.root, cell)
        )


def _split_in(file: Path) -> str | None:
    words = _SPLIT_WORD.findall(file.name.lower())
    return SPLIT_NAMES[words[-1]] if words else None


def read_cells(file: Path, form: ListFormat, root: Path, encoding: str) -> tuple[list[int], dict[str, list[str]]]:
    """The line number of each row of a list, and its cells by column."""
    if form.path_column:
        table = named_table(file, [form.path_column], encoding)
        columns, rows = table.columns, list(table.rows())
    else:
        columns, rows = ROLES[:3], list(_rows_without_header(file, root, form.separator, encoding))
    last = rows[-1][1][columns.index(form.path_column or "path")] if rows else ""
    # A spreadsheet's sum would become a class.
    if _TOTAL.fullmatch(last) and not (any(root.glob(f"{last}*")) or FileFinder(root).matches(last)):
        rows.pop()
    return [line for line, _ in rows], {name: [row[place] for _, row in rows] for place, name in enumerate(columns)}


def column_keys(
    listed: FileList, unused: Mapping[str, Sequence[str]], find_groups: bool, for_init: bool, lacks_label: bool
) -> Guesses:
    """Guess which columns hold the paths, labels and splits, and whether other lists belong to this one.

    Args:
        listed: The list that the user named.
        unused: The cells of the columns that have no role yet.
        find_groups: Whether to look for the splits among them.
        for_init: Also take a column such as `class` for the label, and the siblings of a list with a header.
        lacks_label: Whether the options leave the label open.
    """
    keys = Guesses()
    if listed.finder:
        keys["find_files"] = True, "the cells are not paths here, so the files are found by their ends"
    if column := listed.path_column:
        keys["path_column"] = column, "" if column == "path" else "its cells name the files"
        for column, role in reversed(list(near_misses(listed.cells, "label", "subject"))) if for_init else ():
            keys[f"{role}_column"] = column, "by its name; check that it is right"
        splits = (name for name in unused if _are_splits(unused[name]))
        if find_groups and "split" not in listed.cells and (name := next(splits, None)):
            keys["split_column"] = name, "its cells name the splits"
        if for_init and lacks_label and "label" not in listed.cells and "label_column" not in keys:
            taken = {value for value, _ in keys.values()}
            keys |= _label_keys({name: unused[name] for name in unused if name not in taken}, column != "path")
    if (for_init or not listed.path_column) and (siblings := sibling_lists(listed.path)):
        names = (
            each.name if each.parent == listed.path.parent else f"{each.parent.name}/{each.name}" for each in siblings
        )
        keys["sibling_lists"] = True, f"the splits are {', '.join(names)}"
    return keys


def _label_keys(unused: Mapping[str, Sequence[str]], is_foreign: bool) -> Guesses:
    """The label among columns that are not called so. `is_foreign`: the list was not written for augenc."""
    if name := next((name for name in TOOLS_LABELS if name in unused), None):
        return {"label_column": (name, "by its name; check that it is right")}
    if len(marked := [name for name in unused if are_marks(unused[name])]) > 1:
        return {"label_column": (marked, "each holds 1 or 0; check that they are right")}
    others = [
        name for name, cells in unused.items() if len(set(cells)) > 1 and not re.fullmatch(r"id|unnamed:_0", name)
    ]
    if is_foreign and len(others) == 1:
        return {"label_column": (others[0], 'the only other column; "" means no labels')}
    return {}


def _are_splits(cells: Sequence[str]) -> bool:
    """Whether a column holds the names of two or three splits, and nothing else."""
    return len(found := set(cells) - {""}) < 10 and {"train"} < {*map(split_of, found)} <= {*SPLITS}


def is_manifest(file: Path, encoding: str = "utf-8") -> bool:
    """Whether a table is a list of files, rather than data."""
    with suppress(AugencError):
        return list_format(file, file.parent, encoding) is not None
    return False


def is_list(path: Path) -> bool:
    """Whether an input whose suffix is not its modality's is to be read as a list of files."""
    return path.is_file() and (path.suffix.lower() in TEXT_SUFFIXES or is_manifest(path))


def list_format(file: Path, root: Path, encoding: str = "utf-8") -> ListFormat | None:
    """Find the column that names the files: `path`, or one whose cells exist below `root`. None if there is none."""
    with reading(file, encoding), as_text(file, encoding) as text:
        lines = [line[:10_000].strip("\r\n") for line in islice(text, LOOKED_AT) if line.strip()]
    tables = {separator: [_cells(line, separator) for line in lines] for separator in SEPARATORS + " "}
    if any("path" in map(column_name, row) for separator in SEPARATORS for row in tables[separator]):
        return ListFormat("path")
    for separator, rows in tables.items():
        rows = [row for row in rows if any(row) and not row[0].startswith("#")]
        for place in range(1 if separator == " " else max(map(len, rows), default=0)):
            wide = [row for row in rows if len(row) > place]
            if not (found := [row for row in wide if _is_sample(root, row[place])]):
                continue
            # A list of classes names folders too, but each with a label of its own, and in a column it repeats them.
            if os.path.isdir(listed_path(root, found[0][place])) and not (
                len({row[place] for row in found}) == len(found) > len({row[-1] for row in found})
            ):
                continue
            suffix = Path(found[0][place]).suffix
            above = [row for row in wide[: wide.index(found[0])] if len(row) == len(found[0])]
            headers = [row[place] for row in above if not _is_like(row[place], found[0][place], suffix)]
            if headers and separator != " ":
                return ListFormat(column_name(headers[-1]))
            if place == 0:
                return ListFormat(None, separator)
    return _loose_format(
        max((_full_rows(tables[separator]) for separator in SEPARATORS), key=lambda rows: sum(map(len, rows))), root
    )


def _full_rows(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """The rows of the usual width."""
    width = multimode(map(len, rows))[0] if rows else 0
    return [row for row in rows if len(row) == width and any(row)]


def _loose_format(rows: Sequence[Sequence[str]], root: Path) -> ListFormat | None:
    """Find a column of ids, or of another machine's paths, whose files lie somewhere below `root`."""
    if len(rows) < 2 or any({"time", "timestamp"} & set(map(column_name, row)) for row in rows):
        return None
    columns = [cells for cells in zip(*rows, strict=True) if len(set(cells)) > len(cells) / 2]
    # A table of readings must not cost a walk through the folder.
    texts, finder = [cells for cells in columns if not NUMBER.fullmatch(cells[-1])], FileFinder(root)
    columns = columns if len(columns) - len(texts) <= 2 else texts
    # A tool's own row numbers may name files by chance, so the longest cells go first.
    for cells in sorted(columns, key=lambda cells: -len(cells[-1])):
        if not any(FRACTION.fullmatch(cell) or re.search(r"\d:\d\d", cell) for cell in cells) and finder.is_needed(
            cells
        ):
            above = [cell for cell in takewhile(lambda cell: not finder.matches(cell), cells) if cell]
            if headers := [cell for cell in above if not re.search(r"\d", cell)] or above[:1]:
                return ListFormat(column_name(headers[-1]), is_loose=True)
    return None


def _is_like(cell: str, path: str, suffix: str) -> bool:
    """Whether a cell names a missing file like `path`, rather than heading the column."""
    return bool(Path(cell).suffix) if suffix else "/" in cell or re.sub(r"\d", "", cell) == re.sub(r"\d", "", path)


def _is_sample(root: Path, cell: str) -> bool:
    """Whether a cell names a file, or a folder of files, other than tables."""
    path = listed_path(root, cell)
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


def _rows_without_header(file: Path, root: Path, separator: str, encoding: str) -> Iterator[tuple[int, list[str]]]:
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
        if len(rest) == 2 and rest[0].isdigit() and not os.path.isfile(listed_path(root, path)):
            rest.pop(0)
        if len(rest) > 1:
            raise AugencError(
                f"{file}, line {number}: {line!r:.80} has more than a path and a label. "
                "Save the list as CSV, with a header such as path,label,start,end."
            )
        yield number, [path, "".join(rest), split]


def sibling_lists(file: Path) -> dict[Path, str]:
    """The lists named like `train.txt` or `train/list.csv` but for the split, with their splits.

    Empty unless train has a sibling.
    """
    if not (words := list(_SPLIT_WORD.finditer(name := file.name.lower()))):
        folders = sorted(file.parent.parent.iterdir()) if split_of(file.parent.name) else []
        lists = {
            other: split for each in folders if (split := split_of(each.name)) and (other := each / file.name).is_file()
        }
        return lists if {"train"} < set(lists.values()) else {}
    pattern = f"{re.escape(name[: words[-1].start()])}({_SPLIT_WORD.pattern}){re.escape(name[words[-1].end() :])}"
    matches = {other: re.fullmatch(pattern, other.name.lower()) for other in file.parent.iterdir()}
    lists = {other: SPLIT_NAMES[match[1]] for other in sorted(matches, key=str) if (match := matches[other])}
    return lists if {"train"} < set(lists.values()) else {}


def named_columns(columns: Collection[str]) -> dict[str, str]:
    """The column of each role that a header names: the `ROLES` by their own names, and times by their usual ones."""
    found = {role: role for role in ROLES if role in columns}
    for role, words in _TIME_WORDS.items():
        alike = [column for column in columns if re.fullmatch(f"{_TIME_PREFIX}(?:{words}){_TIME_SUFFIX}", column)]
        if alike:
            found[role] = role if role in alike else alike[0]
    return found


def already_cut(files: Iterable[tuple[tuple[float, float], float]]) -> bool:
    """Whether most files are too short to hold their segment, and no longer than it. Each is (segment, duration)."""
    votes = [end > duration + 0.25 and duration <= 1.1 * (end - start) + 0.25 for (start, end), duration in files]
    return sum(votes) > len(votes) / 2
