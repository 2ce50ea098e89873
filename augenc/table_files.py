"""Reading tables from text, Parquet, Excel, NumPy and MATLAB files. `setup.headers` finds out how one is written."""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from augenc.errors import AugencError

if TYPE_CHECKING:
    import pandas as pd

TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".gz"})
COLUMNAR_SUFFIXES = frozenset({".parquet", ".npy", ".mat"})
TYPED_SUFFIXES = COLUMNAR_SUFFIXES | {".xlsx"}
UNREAD_SUFFIXES = frozenset(
    {".json", ".jsonl", ".xml", ".xls", ".ods", ".h5", ".hdf5", ".npz", ".pkl", ".feather", ".arrow"}
    | {".edf", ".cwa", ".gt3x", ".fit", ".zip", ".db"}
)


@dataclass(frozen=True)
class TableFormat:
    """How one table is written.

    Attributes:
        columns: Their `column_names`. Without a header, they are called 1, 2, ...
        header_line: Counted from 1; 0 if there is none.
        data_line: The first line of rows.
        decimal: The decimal mark, or "" if a mark may separate thousands.
        comment: The mark after which the rest of a line is not read, or "".
    """

    path: Path
    columns: Sequence[str]
    encoding: str = "utf-8"
    header_line: int = 0
    data_line: int = 1
    separator: str = ","
    decimal: str = "."
    comment: str = ""

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Line numbers and stripped cells, one cell per column. Empty rows and repeats of the header are left out."""
        columns, line = list(self.columns), self.data_line
        with reading(self.path, self.encoding), as_text(self.path, self.encoding) as text:
            reader = csv.reader(islice(text, self.data_line - 1, None), delimiter=self.separator, skipinitialspace=True)
            try:
                for row in reader:
                    next_line = self.data_line + reader.line_num
                    cells = self._checked_cells(row, line, spans_lines=next_line > line + 1)
                    is_header = column_name(cells[0]) in (columns[0], "") and column_names(cells) == columns
                    if any(cells) and not is_header:
                        yield line, cells
                    line = next_line
            except csv.Error as error:
                raise AugencError(f"{self.path}, line {line}: {error}. Check its double quotes.") from None

    def _checked_cells(self, row: Sequence[str], line: int, spans_lines: bool) -> list[str]:
        width, cells = len(self.columns), [cell.strip() for cell in row]
        quoted_lines = (part for cell in cells for part in cell.split("\n")[1:])
        if spans_lines and any(part.count(self.separator) >= width - 1 for part in quoted_lines):
            raise AugencError(
                f"{self.path}, line {line}: a double quote is not closed, so the rows after it would be lost. "
                "Close it, or remove it."
            )
        if any(cells[width:]):
            raise AugencError(
                f"{self.path}, line {line}: {len(cells)} cells, but the header has {width}. "
                f"Put a cell that holds {self.separator!r} in double quotes."
            )
        return cells[:width] + [""] * (width - len(cells))


def column_name(cell: str) -> str:
    return re.sub(r"\s+", "_", cell.strip().lower())


def column_names(cells: Sequence[str]) -> list[str]:
    """The names in a header. An empty cell is named as pandas does."""
    return [column_name(cell) or f"unnamed:_{place}" for place, cell in enumerate(cells)]


@contextmanager
def reading(path: Path, encoding: str = "utf-8") -> Iterator[None]:
    """Refuse a format that is not read, and give whatever a library raises the file's name."""
    suffix = path.suffix.lower()
    unread = f"{path}: {suffix} files are not read. Save the table as CSV, .csv.gz, Parquet, .xlsx, .npy or .mat."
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


def typed_frames(path: Path, rows: int) -> Iterator["pd.DataFrame"]:
    """A Parquet, .npy or .mat file as data frames of at most `rows` rows. Columns without names are called 1, 2, ..."""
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
    elif path.suffix.lower() == ".mat":
        whole = pd.DataFrame(_mat_columns(path))
        yield from (whole.iloc[first : first + rows] for first in range(0, len(whole), rows))
    else:
        array = np.load(path, mmap_mode="r")
        for first in range(0, len(array), rows):
            frame = pd.DataFrame(array[first : first + rows], range(first, min(first + rows, len(array))))
            yield frame.rename(columns=lambda name: name if isinstance(name, str) else str(name + 1))


def _mat_columns(path: Path) -> dict[str, np.ndarray]:
    """The longest arrays of numbers in a MATLAB file. A matrix gives a column for each channel: `name_1` and so on."""
    from scipy.io import loadmat, matlab

    if matlab.matfile_version(path)[0] > 1:
        raise AugencError(f"{path}: MATLAB's format 7.3 is not read. Save it with -v7, or as CSV.")
    found = {name: np.asarray(value) for name, value in loadmat(path, simplify_cells=True).items()}
    arrays = {name: each for name, each in found.items() if each.dtype.kind in "fiub" and each.ndim in (1, 2)}
    if not (longest := max((max(each.shape) for each in arrays.values()), default=0)):
        raise AugencError(f"{path} has no vector or matrix of numbers outside a struct. Save the signals as such.")
    columns: dict[str, np.ndarray] = {}
    for name, array in ((name, each) for name, each in arrays.items() if longest in each.shape):
        channels = np.atleast_2d(array if array.shape[-1] == longest else array.T)
        columns |= {name + f"_{n}" * (len(channels) > 1): channel for n, channel in enumerate(channels, start=1)}
    return columns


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
