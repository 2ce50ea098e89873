"""Read the columns of one large table as numbers, times and names. A cell that could be misread is an error."""

import math
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timezone
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from augenc.errors import AugencError
from augenc.table_files import COLUMNAR_SUFFIXES, TableFormat, as_text, column_name, reading, typed_frames
from augenc.threads import prefetch

CHUNK_ROWS = 100_000
DOUBLE_PRECISION_BYTES = 20_000_000  # a larger file's readings take half the memory
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
SECONDS_PER = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "days": 86400.0}
AFTER_SECONDS = re.compile(r"(\d:\d\d?:\d\d?)([.,:])(\d+)")  # the time of day, a mark, and further digits
NUMBER = re.compile(r"\s*[-+−(]?[\d.,' ]*\d\.?([eE][-+]?\d+|\s*[^\s:/-]{1,5})?\s*")  # loosely, as in "1,5 kg"
VOTERS = 100  # cells that decide whether a column is numeric


@dataclass(frozen=True)
class Layout(TableFormat):
    """All that it takes to read one table: its format, its clock and its columns of names. "" stands for none."""

    time_column: str = ""
    time_unit: str = "s"
    time_format: str = ""
    parts_per_second: int = 0  # if the digits after the seconds count parts, as 20 for 20 ms, and are no decimals
    source_rate: float | None = None  # of a file without a clock
    roles: Mapping[str, str] = field(default_factory=dict)  # label, subject, recording or split -> column
    sensor_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()  # those that are read as numbers, in place of the role `label`

    @property
    def has_labels(self) -> bool:
        return "label" in self.roles or bool(self.label_columns)

    @property
    def text_columns(self) -> list[str]:
        """The columns that have a role or name the sensor."""
        return list(dict.fromkeys([*self.roles.values(), *self.sensor_columns]))

    @property
    def stream_columns(self) -> list[str]:
        """The columns in which the rows of one sensor in one recording agree."""
        return [*(name for role, name in self.roles.items() if role != "label"), *self.sensor_columns]

    def refuse(self, cells: pd.Series, faulty: Any, problem: str) -> None:
        """Raise an error that names the first of the `cells` that is `faulty`, with its line."""
        if (faulty := np.asarray(faulty)).any():
            row, cell = cells.index[faulty.argmax()], cells.iloc[faulty.argmax()]
            where = f"row {row + 1}"
            if self.path.suffix.lower() not in COLUMNAR_SUFFIXES:
                with as_text(self.path, self.encoding) as file:
                    lines = islice(enumerate(file, start=1), self.data_line - 1, None)
                    where = f"line {next(islice((n for n, line in lines if line[0] != self.comment), row, None))}"
            column = f"in '{cells.name}'" if cells.name else "after the last column"
            raise AugencError(f"{self.path}, {where}: {'' if pd.isna(cell) else cell!r:.60} {column} {problem}.")


@dataclass(frozen=True)
class Columns:
    """The T rows of a table."""

    values: np.ndarray  # [T, C]
    times: np.ndarray | None  # [T], in seconds
    texts: dict[str, pd.Categorical]  # by the name of the column
    first_time: Any = None  # the first cell of the clock, as it is written


def read_columns(
    layout: Layout, channels: Sequence[str], texts: Sequence[str] = (), most_rows: int | None = None
) -> Columns:
    """Read the `channels` as numbers, the clock as seconds, and `texts` and the layout's text columns as names."""
    numeric = [*channels, *([layout.time_column] if layout.time_column and not layout.time_format else [])]
    texts = list(dict.fromkeys([*layout.text_columns, *texts]))

    def read(number: type) -> Columns:
        rows = min(CHUNK_ROWS, most_rows or CHUNK_ROWS)
        with closing(_chunks(layout, numeric, texts, number, rows)) as chunks:
            return _collect(layout, channels, texts, islice(chunks, most_rows and most_rows // rows))

    with reading(layout.path, layout.encoding):
        if layout.decimal:
            with suppress(ValueError):  # some cell is no plain number; as text it is understood, or else named
                return read(float)
        return read(str)


def _chunks(
    layout: Layout, numeric: Sequence[str], texts: Sequence[str], number: type, rows: int
) -> Generator[pd.DataFrame, None, None]:
    """Parse `rows` at a time, with the `numeric` columns as `number`: float or str."""
    if layout.path.suffix.lower() in COLUMNAR_SUFFIXES:
        yield from (frame.set_axis(layout.columns, axis=1) for frame in typed_frames(layout.path, rows))
        return
    types: dict[str, Any] = dict.fromkeys(layout.columns, "S1") | {layout.time_column: str}  # S1: unused, so cheap
    # As "category", pandas would read names that look like numbers as numbers: 1.1 and 1.10 would be one.
    types |= dict.fromkeys([*texts, ""], object) | dict.fromkeys(numeric, number)
    spellings = [*MISSING, *(word.upper() for word in MISSING), "NaN", "None"]
    missing = dict.fromkeys(types, ("",)) | dict.fromkeys(numeric, spellings)
    used, first = [name for name, kind in types.items() if kind != "S1"], [*numeric, *texts][0]
    how = {
        "names": [*layout.columns, ""],  # the last catches the cells of a row that is too long
        "sep": r"\s+" if layout.separator == " " else layout.separator,
        "decimal": layout.decimal or ".",
        "comment": layout.comment or None,
        "index_col": False,
        "keep_default_na": False,
        "skipinitialspace": True,
        "skip_blank_lines": False,  # so that a row's number gives its line
    }
    with as_text(layout.path, layout.encoding) as file:
        for _ in range(layout.data_line - 1):
            file.readline()
        for chunk in pd.read_csv(file, dtype=types, na_values=missing, chunksize=rows, **how):
            layout.refuse(chunk[""], chunk[""].notna(), "is a cell too many. Check the row's quotes and data.separator")
            unwanted = chunk[first].isna().to_numpy(copy=True)
            unwanted[unwanted] = chunk.loc[unwanted, used].isna().all(axis=1)
            if number is str:  # joined files repeat their header
                unwanted |= chunk[first].map(column_name, na_action="ignore").to_numpy() == first
            yield chunk[~unwanted] if unwanted.any() else chunk


def _collect(layout: Layout, channels: Sequence[str], texts: Sequence[str], chunks: Iterator[pd.DataFrame]) -> Columns:
    precision = np.float64 if layout.path.stat().st_size < DOUBLE_PRECISION_BYTES else np.float32
    values, times = np.empty((0, len(channels)), precision), np.empty(0)
    names: dict[str, list[pd.Categorical]] = {name: [] for name in texts}
    first_time = None
    for chunk in prefetch(chunks):
        first = len(values)
        values.resize((first + len(chunk), len(channels)), refcheck=False)  # in place, where joining would copy
        for number, name in enumerate(channels):
            values[first:, number] = _numbers(layout, chunk[name])
        if layout.time_column:
            times.resize(len(values), refcheck=False)
            times[first:] = _seconds(layout, chunk[layout.time_column])
            if first_time is None and (is_known := np.isfinite(times[first:])).any():
                first_time = chunk[layout.time_column].iloc[is_known.argmax()]
        for name, parts in names.items():
            parts.append(_as_text(layout, chunk[name]))
    if layout.time_format.startswith(("%H", "%I")):  # a time of day starts again at midnight
        times[1:] += SECONDS_PER["days"] * np.cumsum(np.diff(times) < -23 * 3600)
    joined = {name: pd.api.types.union_categoricals(parts) for name, parts in names.items() if parts}
    return Columns(values, times if layout.time_column else None, joined, first_time)


def _as_text(layout: Layout, cells: pd.Series) -> pd.Categorical:
    codes, distinct = pd.factorize(cells)
    text = categorical(codes, [str(word).strip() for word in distinct])
    layout.refuse(cells, np.array(["\n" in word for word in text.categories])[text.codes], "has an open quote")
    if cells.name == layout.roles.get("subject"):
        layout.refuse(cells, text == "", "is empty. Give every row its subject")
    return text


def categorical(codes: np.ndarray, words: Sequence[str]) -> pd.Categorical:
    """The word for each of the `codes` [T], and "" for -1. Several codes may have the same word."""
    merged, distinct = pd.factorize(np.array([*words, ""], object))
    return pd.Categorical.from_codes(merged.astype(np.int32)[codes], distinct, validate=False)


def is_numeric(cells: pd.Series) -> bool:
    """True if most cells hold numbers, even ones that are written so that `read_columns` will refuse them."""
    for step in (1 + len(cells) // VOTERS, 1):  # a few cells decide, unless most are empty
        voters = [cell for cell in cells.array[::step].to_numpy() if cell.strip().lower() not in MISSING]
        if 4 * len(voters) >= VOTERS:
            break
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in voters) > len(voters)


def as_numbers(cells: pd.Series) -> pd.Series:
    """Parse text, with NaN for what is no number. Commas are decimal only if no cell has a point."""
    with suppress(ValueError, TypeError):  # plain numbers, at a fraction of the cost
        return pd.Series(pd.to_numeric(cells.to_numpy(object)), cells.index, float, cells.name)
    text = cells if cells.str.contains(".", regex=False).any() else cells.str.replace(",", ".")
    return pd.to_numeric(text.str.strip().str.replace("−", "-"), errors="coerce").astype(float)


def is_filled(cells: pd.Series) -> pd.Series:
    return ~cells.fillna("").str.strip().str.lower().isin(MISSING)


def is_sparse(values: np.ndarray) -> bool:
    """True if readings [T] mostly stand alone between empty cells, as those of a slower sensor do."""
    present = np.isfinite(values[:1_000_000])
    return bool((present[:-1] & ~present[1:]).sum() > max(1, 0.4 * present.sum()))


def thousands(cells: pd.Series, separator: str) -> pd.Series:
    """Mark the cells that may have a thousands separator, as `1,024` beside `998` does."""
    marked = cells.str.contains("," if separator == "," else "[.,]", na=False)
    if not marked.any():
        return marked
    is_grouped = cells[marked].str.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}").all()
    return marked & bool(is_grouped and (separator == "," or (as_numbers(cells[~marked]).abs() >= 100).any()))


def _numbers(layout: Layout, cells: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    values = as_numbers(cells := cells.astype("string"))
    advice = "Correct it, empty the cell, or leave the column out of data.channels"
    layout.refuse(cells, values.isna() & is_filled(cells), f"is not a number. {advice}")
    advice = "Save the numbers without one, or set data.decimal"
    layout.refuse(cells, thousands(cells, layout.separator), f"may have a thousands separator. {advice}")
    return np.asarray(values)


def tidy_dates(cells: pd.Series) -> pd.Series:
    """Give the seconds a decimal point, and drop a zone's name, on which no difference of times depends."""
    cells = cells.str.strip().str.replace(r" ?[(\[].*$", "", regex=True)
    cells = cells.str.replace(r"(:\d\d[.,\d]*(?: ?[AP]M)?) ?[A-Z]{3,5}\b", r"\1", regex=True)
    cells = cells.str.replace(r"(:\d\d:\d\d)[,:](\d)", r"\1.\2", regex=True)
    return cells.str.replace(r"(:\d\d:\d\d)($|[^.\d])", r"\1.0\2", regex=True)


def as_seconds(cells: pd.Series, form: str, parts_per_second: int = 0) -> pd.Series:
    """Parse dates in the format `form` as seconds since 1970, with NaN for those that do not fit it."""
    if parts_per_second:
        parts = cells.astype("string").str.extract(AFTER_SECONDS)[2].astype(float).fillna(0)
        whole = cells.astype("string").str.replace(AFTER_SECONDS, r"\1\g<2>0", regex=True)
        return as_seconds(whole, form) + parts / parts_per_second

    def read(text: pd.Series) -> pd.Series:
        moments = pd.to_datetime(text, format=form, utc=True, errors="coerce")
        return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()

    seconds = read(cells)
    return seconds.fillna(read(tidy_dates(cells[seconds.isna()].astype("string")))) if seconds.hasnans else seconds


def moment_of(seconds: float, layout: Layout, cell: Any) -> datetime | None:
    """The date and time for seconds from `as_seconds`, in the zone of their `cell`. None if it has no date."""
    if not 0 < seconds < math.inf or layout.time_format.startswith(("%H", "%I")):
        return None
    written = pd.to_datetime(cell, format=layout.time_format, errors="coerce")
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.astimezone(timezone(written.utcoffset())) if written.tzinfo else moment.replace(tzinfo=None)


def _seconds(layout: Layout, cells: pd.Series) -> np.ndarray:
    if not layout.time_format:
        values = _numbers(layout, cells)
        return np.where(np.isfinite(values), values, np.nan) * SECONDS_PER[layout.time_unit]
    seconds = as_seconds(cells, layout.time_format, layout.parts_per_second)
    unread = cells[seconds.isna()].astype("string")
    layout.refuse(unread, is_filled(unread), f"is not a time like {layout.time_format}. Mend it or data.time_format")
    return np.asarray(seconds)
