"""Tables as people save them: in several formats, with any common separator and letter case, below a title."""

import csv
import gzip
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from augenc.errors import AugencError

log = logging.getLogger("augenc")

SEPARATORS = ",;\t|"
HEADER_WITHIN = 1000  # lines
TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".gz"})
COLUMNAR_SUFFIXES = frozenset({".parquet", ".npy"})
TYPED_SUFFIXES = COLUMNAR_SUFFIXES | {".xlsx"}
UNREAD_SUFFIXES = frozenset(
    f".{name}"
    for name in [
        "json",
        "jsonl",
        "xml",
        "xls",
        "ods",
        "h5",
        "hdf5",
        "mat",
        "npz",
        "pkl",
        "feather",
        "arrow",
        "edf",
        "cwa",
        "gt3x",
        "fit",
        "zip",
        "db",
    ]
)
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
    """Reads `Walk` and `walk.`, or `1`, `01` and `1.0`, as one name, the most common. `A` and `a` stay two."""

    def __init__(self) -> None:
        self._usual: dict[str, str] = {}

    def unify(self, names: Sequence[str], source: Path) -> list[str]:
        usual = {}
        for name, _ in Counter(names).most_common():
            shown = printable(name)
            visible = "".join(each for each in shown if unicodedata.category(each) != "Cf")
            key = re.sub(
                r"^(-?)0*(\d+)(\.0)?$", r"\1\2", " ".join(unicodedata.normalize("NFKC", visible).split()).rstrip(".")
            )
            usual[name] = self._usual.setdefault(key.casefold() if len(key) > 1 else key or shown, shown)
            if usual[name] != name:
                log.warning(
                    f"{source}: reading {name!r:.60} as {usual[name]!r:.60}. Rename it if they are meant to differ."
                )
        return [usual[name] for name in names]


def printable(name: str) -> str:
    """Without a terminal's colour codes, and with a space for each tab or other control character inside it."""
    if name.isprintable():
        return name
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", re.sub(r"(?:\x1b\[|\x9b)[0-?]*[@-~]|\x1b\(B", "", name)).strip()


def column_name(cell: str) -> str:
    return re.sub(r"\s+", "_", cell.strip().lower())


def _names(cells: list[str]) -> list[str]:
    return [column_name(cell) for cell in cells]


@contextmanager
def reading(path: Path, encoding: str = "utf-8") -> Iterator[None]:
    """Refuse a format that is not read, and give whatever a library raises the file's name."""
    suffix = path.suffix.lower()
    unread = f"{path}: {suffix} files are not read. Save the table as CSV, .csv.gz, Parquet, .xlsx or .npy."
    if suffix in UNREAD_SUFFIXES:
        raise AugencError(unread)
    try:
        yield
    except AugencError:
        raise
    except UnicodeError:
        advice = f'{path} is not {encoding.upper()} text. Save it so, or set data.encoding, as in "cp1252" or "utf-16".'
        raise AugencError(advice if suffix in TEXT_SUFFIXES else unread) from None
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise AugencError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


def open_text(path: Path, encoding: str = "utf-8") -> TextIO:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding)  # type: ignore[no-any-return]


def typed_frames(path: Path, rows: int) -> Iterator[Any]:
    """A Parquet or .npy file as data frames of at most `rows` rows. Columns without names are called 1, 2, ..."""
    import pandas as pd  # slow to import, and video never needs it
    import pyarrow.parquet

    def keeping_integers(kind: Any) -> Any:
        """Integers beside a null would otherwise become floats."""
        return pd.ArrowDtype(kind) if pyarrow.types.is_integer(kind) else None

    if path.suffix.lower() == ".parquet":
        with pyarrow.parquet.ParquetFile(path) as file:
            for number, batch in enumerate(file.iter_batches(rows)):
                frame = batch.to_pandas(ignore_metadata=True, types_mapper=keeping_integers)
                frame = frame.set_axis(number * rows + np.arange(len(batch)))
                yield frame.assign(
                    **{name: frame[name].dt.total_seconds() for name in frame.select_dtypes("timedelta")}
                )
    else:
        array = np.load(path, mmap_mode="r")
        for first in range(0, len(array), rows):
            frame = pd.DataFrame(array[first : first + rows], range(first, min(first + rows, len(array))))
            yield frame.rename(columns=lambda name: name if isinstance(name, str) else str(name + 1))


def as_text(path: Path, encoding: str = "utf-8", sheet_rows: int | None = None) -> TextIO:
    """Any table as lines of text. Of a workbook, the first sheet."""
    if path.suffix.lower() not in TYPED_SUFFIXES:
        return open_text(path, encoding)
    import pandas as pd

    if path.suffix.lower() == ".xlsx":
        sheet = pd.read_excel(path, header=None, dtype=object, keep_default_na=False, nrows=sheet_rows)
        return io.StringIO(sheet.to_csv(index=False, header=False), None)
    return io.StringIO(pd.concat(typed_frames(path, 1_000_000)).to_csv(index=False), None)


def split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000].strip("\n ")], delimiter=separator, skipinitialspace=True), [])


def open_table(path: Path, any_of: Collection[str], encoding: str = "utf-8") -> Table:
    """A small table. Its header is, of the lines that have one of the columns `any_of`, the first widest."""
    with reading(path, encoding), as_text(path, encoding) as file:
        lines = file.read().split("\n", HEADER_WITHIN)
    readings = [
        (number, separator, _names(split_line(line, separator)))
        for number, line in enumerate(lines[:HEADER_WITHIN], start=1)
        for separator in SEPARATORS
    ]
    if headers := [found for found in readings if set(found[2]) & set(any_of)]:
        number, separator, columns = max(headers, key=lambda found: sum(map(bool, found[2])))
        if repeated := sorted({name for name in columns if name and columns.count(name) > 1}):
            raise AugencError(f"{path}, line {number}: two columns are called '{repeated[0]}'. Rename one.")
        return Table(path, columns, separator, number, "\n".join(lines[number:]))
    wanted = " or ".join(f"'{name}'" for name in any_of)
    raise AugencError(f"{path} has no header with a column {wanted}; it starts with {lines[0]!r:.80}. Add one.")
