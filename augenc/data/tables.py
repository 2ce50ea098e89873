"""CSV files as people save them: any common separator, any letter case, empty rows, a title above the header."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from augenc.errors import AugencError
from augenc.files import read_text

log = logging.getLogger("augenc")

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
SYNONYMS = {
    "label": ("class", "category", "target", "activity"),
    "split": ("set", "subset"),
    "subject": ("person", "user", "participant"),
    "time": ("timestamp", "seconds", "seconds_elapsed"),
}


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    separator: str
    header_line: int
    body: str

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Line numbers and stripped cells, one cell per column. Empty rows and repeats of the header are left out."""
        reader = csv.reader(io.StringIO(self.body), delimiter=self.separator, skipinitialspace=True)
        width, lines_read = len(self.columns), 0
        try:
            for row in reader:
                line, cells = self.header_line + lines_read + 1, [cell.strip() for cell in row]
                if reader.line_num > lines_read + 1 and any(map(self._holds_a_row, cells)):
                    raise AugencError(
                        f"{self.path}, line {line}: a double quote is not closed, so the rows after it would be lost. "
                        "Close it, or remove it."
                    )
                lines_read = reader.line_num
                if any(cells[width:]):
                    raise AugencError(
                        f"{self.path}, line {line}: {len(cells)} cells, but the header has {width}. "
                        f"Put a cell that holds {self.separator!r} in double quotes."
                    )
                cells = cells[:width] + [""] * (width - len(cells))
                if any(cells) and (column_name(cells[0]) != self.columns[0] or _names(cells) != self.columns):
                    yield line, cells
        except csv.Error as error:
            raise AugencError(
                f"{self.path}, line {self.header_line + lines_read + 1}: {error}. Check its double quotes."
            ) from None

    def _holds_a_row(self, cell: str) -> bool:
        return any(line.count(self.separator) >= len(self.columns) - 1 for line in cell.split("\n")[1:])

    def near_misses(self, *wanted: str) -> Iterator[tuple[str, str]]:
        """Pairs of a column and the `wanted` one that is missing and that it probably stands for."""
        for column in (column for column in self.columns if column not in wanted):
            bare = re.sub(r"_(id|name|[mun]?s|sec|seconds)$|_?[(\[].*", "", column)
            for name in (name for name in wanted if name in SYNONYMS and name not in self.columns):
                if get_close_matches(bare, [name, *SYNONYMS[name]], cutoff=0.8):
                    yield column, name


class Spellings:
    """Reads `Walk` and `walk.`, or `1` and `1.0`, as one name, the most common, and says so. `A` and `a` stay two."""

    def __init__(self) -> None:
        self._usual: dict[str, str] = {}

    def unify(self, names: Sequence[str], source: Path) -> list[str]:
        usual = {}
        for name, _ in Counter(names).most_common():
            key = re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFKC", name).rstrip("."))
            usual[name] = self._usual.setdefault(key.casefold() if len(key) > 1 else key or name, name)
            if usual[name] != name:
                log.warning(
                    f"{source}: reading {name!r:.60} as {usual[name]!r:.60}. Rename it if they are meant to differ."
                )
        return [usual[name] for name in names]


def column_name(cell: str) -> str:
    return re.sub(r"\s+", "_", cell.strip().lower())


def _names(cells: list[str]) -> list[str]:
    return [column_name(cell) for cell in cells]


def open_table(path: Path, any_of: Collection[str]) -> Table:
    """Find the header: of the lines that, with some separator, have one of the columns `any_of`, the first widest."""
    lines = read_text(path).split("\n", HEADER_WITHIN)
    readings = [
        (number, separator, _names(next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))))
        for number, line in enumerate(lines[:HEADER_WITHIN], start=1)
        for separator in SEPARATORS
    ]
    if headers := [reading for reading in readings if set(reading[2]) & set(any_of)]:
        number, separator, columns = max(headers, key=lambda reading: sum(map(bool, reading[2])))
        if repeated := sorted({name for name in columns if name and columns.count(name) > 1}):
            raise AugencError(f"{path}, line {number}: two columns are called '{repeated[0]}'. Rename one.")
        return Table(path, columns, separator, number, "\n".join(lines[number:]))
    wanted = " or ".join(f"'{name}'" for name in any_of)
    raise AugencError(f"{path} has no header with a column {wanted}; it starts with {lines[0]!r:.80}. Add one.")
