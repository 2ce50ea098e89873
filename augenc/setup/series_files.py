"""Tables with a series in each row, as the UCR archive has them: which files are such, and what their columns hold."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from augenc.errors import AugencError, some_of
from augenc.setup.headers import NUMBER, sample_table
from augenc.setup.names import Guesses, LabelColumn, label_columns, near_misses, split_of
from augenc.setup.targets import EMPTY
from augenc.table_files import TEXT_SUFFIXES, TYPED_SUFFIXES, as_text, column_names, reading

TS = ".ts"
FIRST, LAST = "first", "last"  # as `label_column`
SHORTEST, LOOKED_AT = 12, 200  # steps of a series that is recognised, and rows
MOST_FILES = 6  # in a folder of such tables
STEP = re.compile(r"(.*?)[-_.]?(\d+)")  # a column that is one step of a channel
PUBLISHED = re.compile(r".+_(TRAIN|TEST)\..+")


@dataclass(frozen=True)
class SeriesRows:
    """The cells of a table. `header` is empty if it has none, and a row may then end early."""

    path: Path
    header: list[str]
    lines: list[int]
    rows: list[list[str]]

    @classmethod
    def read(cls, file: Path, encoding: str = "utf-8", most: int | None = None) -> "SeriesRows":
        form, found = sample_table(file, encoding)[0], list[tuple[int, list[str]]]()
        with reading(file, encoding), as_text(file, encoding) as text:
            lines = (line.strip() if form.separator == " " else line for line in islice(text, most))
            for number, row in enumerate(csv.reader(lines, delimiter=form.separator, skipinitialspace=True), start=1):
                found.append((number, [cell.strip() for cell in row]))
        header = list(form.columns) if form.header_line else []
        found = [(number, row) for number, row in found[form.header_line :] if any(row)]
        while found and not _is_series(found[0][1]):  # titles; but a header of numbers is one that pandas wrote
            found.pop(0)
        if found and (
            _counts_up(found[0][1]) or (form.path.suffix.lower() in TYPED_SUFFIXES - {".xlsx"} and not header)
        ):
            header = column_names(found.pop(0)[1])
        if not found:
            raise AugencError(f"{file} has no rows of numbers. Give it a series in each row.")
        return cls(file, header, [number for number, _ in found], [row for _, row in found])

    def channels(self, labels: Sequence[int] = ()) -> list[list[int]]:
        """The places of each channel's steps: columns that are numbered alike, or else all but the `labels`."""
        if not self.header:
            return [[place for place in range(max(map(len, self.rows))) if place not in labels]]
        numbered = defaultdict(list)
        for place, name in enumerate(self.header):
            if (match := STEP.fullmatch(name)) and place not in labels and not name.startswith("unnamed:"):
                numbered[match[1]].append((int(match[2]), place))
        longest = max(map(len, numbered.values()), default=0)
        return [[place for _, place in sorted(steps)] for _, steps in sorted(numbered.items()) if len(steps) == longest]

    def cells(self, column: str) -> list[str]:
        """A column by its name, or the `first` or the `last` cell of each row."""
        if column in self.header:
            return [row[place] if (place := self.header.index(column)) < len(row) else "" for row in self.rows]
        if column not in (FIRST, LAST):
            named = f"one of {some_of(self.header)}, or " if self.header else ""
            raise AugencError(f'{self.path} has no column {column!r}. Name {named}"{FIRST}" or "{LAST}".')
        return [row[0] if column == FIRST else next(filter(None, reversed(row))) for row in self.rows]


def _is_series(row: Sequence[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in row) > max(
        1, sum(cell.lower() not in EMPTY for cell in row) / 2
    )


def _counts_up(row: Sequence[str]) -> bool:
    numbers = [cell for cell in row if cell.isdigit()]
    first = int(numbers[0]) if numbers else 2
    return (
        first < 2 and len(numbers) >= max(3, len(row) - 3) and numbers == [str(first + n) for n in range(len(numbers))]
    )


def is_ts(file: Path) -> bool:
    """Whether it is in the text format of sktime and aeon. Videos have that suffix too."""
    with suppress(OSError), file.open("rb") as content:
        return file.suffix.lower() == TS and content.read(1000).lstrip(b"\xef\xbb\xbf \r\n")[:1] in (b"@", b"#", b"%")
    return False


def tables_in(path: Path) -> list[Path]:
    """The file itself, or a folder's own tables. Of one set in several formats, those in the first."""
    files = [path] if path.is_file() else [file for file in sorted(path.glob("[!.]*")) if file.is_file()]
    if path.is_file() or (ts := [file for file in files if is_ts(file)]):
        return files if path.is_file() else ts
    tables = [file for file in files if file.suffix.lower() in TEXT_SUFFIXES | TYPED_SUFFIXES]
    tables = [file for file in tables if split_in_name(file)] or tables
    return list({file.stem: file for file in sorted(tables, key=lambda file: file.suffix != ".txt")}.values())


def split_in_name(file: Path) -> str | None:
    """The split of `Coffee_TRAIN.tsv` or `test.csv`."""
    return next(filter(None, map(split_of, reversed(re.split(r"[-_. ]", file.stem)))), None)


def series_files(path: Path) -> list[Path]:
    """The tables at `path` if they hold a series in each row, and else none."""
    if not (files := tables_in(path)) and (sets := sorted({file.parent for file in path.glob("*/*_TRAIN.*")})):
        raise AugencError(f"{path} holds sets of series: {some_of([each.name for each in sets])}. Name one's folder.")
    return files if files and (is_ts(files[0]) or (len(files) <= MOST_FILES and has_series_in_rows(files[0]))) else []


def has_series_in_rows(file: Path) -> bool:
    """Whether a table's values change less along its rows than down its columns, where a recording's time runs."""
    with suppress(AugencError):
        table = SeriesRows.read(file, most=LOOKED_AT)
        channels = table.channels([0, len(table.rows[0]) - 1] * (not table.header))
        if not channels or len(channels[0]) < SHORTEST or {"time", "timestamp"} & set(table.header):
            return False
        values = np.array([[_value(row, place) for place in channels[0]] for row in table.rows])
        along, down = (np.ma.abs(np.ma.diff(np.ma.masked_invalid(values), axis=axis)) for axis in (1, 0))
        is_published = PUBLISHED.fullmatch(file.name.upper()) and not table.header and len(_label_ends(table)) > 0
        return bool(is_published or (down.count() and along.count() and along.mean() < down.mean()))
    return False


def _value(row: Sequence[str], place: int) -> float:
    with suppress(ValueError, IndexError):
        return float(row[place].replace(",", ".").replace("−", "-"))
    return np.nan


def label_keys(table: SeriesRows) -> Guesses:
    """Find `label_column`: by its name, or as the one end of the rows that looks like classes."""
    others = [name for place, name in enumerate(table.header) if not any(place in own for own in table.channels())]
    named = [name for name in others if name in ("label", "y")] or [name for name, _ in near_misses(others, "label")]
    if named:
        return {"label_column": (named[0], "by its name")}
    if len(ends := _label_ends(table)) == 1 or (FIRST in ends and PUBLISHED.fullmatch(table.path.name.upper())):
        return {"label_column": (ends[0], 'that cell of each row is its label; "" means no labels')}
    raise AugencError(
        f'Cannot tell which cell in the rows of {table.path} is the label. Set data.label_column to "{FIRST}", '
        f'"{LAST}" or the name of a column, or to "" if there is none.'
    )


def _label_ends(table: SeriesRows) -> list[str]:
    """The ends of the rows whose cells are names or whole numbers that recur, unlike the readings in between."""

    def are_labels(cells: Sequence[str]) -> bool:
        numbers = np.array([_value(cells, row) for row in range(len(cells)) if cells[row].lower() not in EMPTY])
        return len(numbers) > 0 and not np.nansum(numbers % 1) and len(set(cells)) <= max(2, 0.7 * len(cells))

    found = [end for end in (FIRST, LAST) if are_labels(table.cells(end))]
    counts = {end: len(set(table.cells(end))) for end in found}
    return [end for end in found if counts[end] > 1] or found[:1] * (len(found) == 1 and len(table.rows) < 3)


def label_cells(table: SeriesRows, key: LabelColumn) -> dict[str, list[str]]:
    """The cells that a `label_column` names."""
    return {name: table.cells(name) for name in label_columns(key)}


def new_label_column(table: SeriesRows, trained: LabelColumn, steps: int) -> LabelColumn:
    """The `label_column` of a file for a model that was trained with this one, on series of about so many steps."""
    if table.header:
        is_bare = [steps] == [len(places) for places in table.channels()[:1]]
        return tuple(name for name in label_columns(trained) if name in (*table.header, FIRST, LAST) and not is_bare)
    width, ends = max(map(len, table.rows)), [trained] if trained in (FIRST, LAST) else _label_ends(table)
    if width == steps or not ends:
        return ""
    return ends[0] if width == steps + 1 or ends[0] in _label_ends(table) else ""
