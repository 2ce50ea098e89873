"""CSV files as people save them: any common separator, any letter case, empty rows, a title above the header."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from augenc.errors import AugencError
from augenc.files import read_text

log = logging.getLogger("augenc")

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines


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
        width = len(self.columns)
        try:
            for row in reader:
                line, cells = self.header_line + reader.line_num, [cell.strip() for cell in row]
                if any(cells[width:]):
                    raise AugencError(
                        f"{self.path}, line {line}: {len(cells)} cells, but the header has {width}. "
                        f"Put a cell that holds {self.separator!r} in double quotes."
                    )
                cells = cells[:width] + [""] * (width - len(cells))
                if any(cells) and (column_name(cells[0]) != self.columns[0] or _names(cells) != self.columns):
                    yield line, cells
        except csv.Error as error:
            raise AugencError(f"{self.path}, line {self.header_line + reader.line_num}: {error}.") from None


class Spellings:
    """Reads `Walk`, `walk` and `walk.` as one name, the most common, and says so. `A` and `a` stay two."""

    def __init__(self) -> None:
        self._usual: dict[str, str] = {}

    def unify(self, names: Sequence[str], source: Path) -> list[str]:
        usual = {}
        for name, _ in Counter(names).most_common():
            key = unicodedata.normalize("NFKC", name).rstrip(".")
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
    """Find the header: the first line that, with some separator, has one of the columns `any_of`."""
    lines = read_text(path).split("\n", HEADER_WITHIN)
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        readings = [
            (s, _names(next(csv.reader([line[:100_000]], delimiter=s, skipinitialspace=True)))) for s in SEPARATORS
        ]
        readings = [(separator, columns) for separator, columns in readings if set(columns) & set(any_of)]
        if readings:
            separator, columns = max(readings, key=lambda reading: len(reading[1]))
            if repeated := sorted({name for name in columns if name and columns.count(name) > 1}):
                raise AugencError(f"{path}, line {number}: two columns are called '{repeated[0]}'. Rename one.")
            return Table(path, columns, separator, number, "\n".join(lines[number:]))
    wanted = " or ".join(f"'{name}'" for name in any_of)
    raise AugencError(f"{path} has no header with a column {wanted}; it starts with {lines[0]!r:.80}. Add one.")
