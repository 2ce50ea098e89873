"""How a table is written: its separator, its header, the titles and comments around it, and its decimal mark.

A header is known by the name of a column. A table of readings without a known name has it above its rows of numbers.
"""

import gzip
import io
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from augenc.errors import AugencError
from augenc.table_files import (
    COLUMNAR_SUFFIXES,
    TableFormat,
    as_text,
    column_name,
    column_names,
    reading,
    split_line,
    typed_frames,
)

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ",;\t|"
HEADER_WITHIN = 1000  # lines
HEAD_LINES = HEADER_WITHIN + 1000
BLOCKS, BLOCK_LINES = 24, 100  # further rows, spread over the file
MOST_CELLS, FEWEST_LINES = 500_000, 500  # of the sample
FARTHEST_ROW, FARTHEST_BYTE = 3_000_000, 100_000_000  # where seeking means decoding all that comes before
NUMBER = re.compile(r"[-+−]?[\d.,]*\d\.?([eE][-+]?\d+)?")
FRACTION = re.compile(r"[-+−]?\d*[.,]\d+([eE][-+]?\d+)?")
COLUMNS_OF_READINGS = ("time", "timestamp", "subject", "label")
ENOUGH_READINGS = 40  # lines; a preamble may have a few that look like readings

Place = TypeVar("Place")


def named_table(file: Path, any_of: Collection[str], encoding: str = "utf-8") -> TableFormat:
    """The format of a table whose header has one of the columns `any_of`."""
    with reading(file, encoding), as_text(file, encoding) as text:
        lines = list(islice(text, HEADER_WITHIN))
    rows = {
        (number, separator): split_line(line, separator)
        for number, line in enumerate(lines, start=1)
        for separator in SEPARATORS
    }
    if not (place := _named_header(rows, any_of)):
        wanted, first = " or ".join(f"'{name}'" for name in any_of), "".join(lines[:1]).rstrip("\n")
        raise AugencError(f"{file} has no header with a column {wanted}; it starts with {first!r:.80}. Add one.")
    number, separator = place
    return TableFormat(file, _columns(f"{file}, line {number}", rows[place]), encoding, number, number + 1, separator)


def sample_table(
    file: Path,
    encoding: str = "utf-8",
    known: Collection[str] = (),
    *,
    header_line: int | None = None,
    data_line: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    comment: str | None = None,
) -> tuple[TableFormat, "pd.DataFrame"]:
    """The format of a table of readings, and rows from all over it as text. The fields that are given are kept.

    `known` names further columns by which the header is recognised.
    """
    import pandas as pd  # slow to import, and video never needs it

    with reading(file, encoding):
        if file.suffix.lower() in COLUMNAR_SUFFIXES:
            return _sample_columnar(file, next(typed_frames(file, FARTHEST_ROW), pd.DataFrame()))
        with as_text(file, encoding, FARTHEST_ROW // 100) as text:
            lines = list(islice(text, HEAD_LINES + (data_line or header_line or 0)))
            further = list(text) if file.suffix.lower() == ".xlsx" else _further_lines(file, encoding, lines)
        if any("\0" in line for line in lines[:3]):
            raise UnicodeError
        table = _format_of_readings(file, lines, known, header_line, separator)
        data_line, separator, width = data_line or table.data_line, table.separator, len(table.columns)
        body = [*lines[data_line - 1 :], *further]
        comment = _comment_mark(body, separator) if comment is None else comment
        kept = compress(body, _rows_to_look_at(len(body), width))
        parsed = (split_line(line.split(comment or "\n")[0], separator) for line in kept)
        rows = [[*row, *[""] * width][:width] for row in parsed if any(row)]
    cells = pd.DataFrame(rows, None, list(table.columns), "string")
    decimal = decimal or _decimal_mark(cells, rows, separator)
    return replace(table, encoding=encoding, data_line=data_line, comment=comment, decimal=decimal), cells


def _format_of_readings(
    file: Path, lines: Sequence[str], known: Collection[str], header: int | None, separator: str | None
) -> TableFormat:
    """The last lines show the separator and which columns hold numbers. The header lies above the lines like them."""
    last = [line for line in lines if re.search(r"\d", line)][-ENOUGH_READINGS:] or lines
    separator = separator or max(
        ";\t|, ", key=lambda mark: sum(len(_numeric_places(split_line(line, mark))) for line in last)
    )
    tail = [row for line in last if _numeric_places(row := split_line(line, separator))]
    if not tail:
        raise AugencError(f"{file} has no rows with numbers. Check its rows, and data.separator.")
    width = Counter(max(place for place, cell in enumerate(row) if cell) + 1 for row in tail).most_common(1)[0][0]
    uses = Counter(place for row in tail for place in _numeric_places(row))
    numeric = {place for place, count in uses.items() if 2 * count >= len(tail)}

    rows: dict[int, list[str]] = {}
    readings: list[int] = []  # the lines of numbers since the last line of words
    for number, line in enumerate(lines, start=1):
        rows[number] = row = split_line(line, separator)
        if len(row) >= width and 2 * len(_numeric_places(row) & numeric) >= max(1, len(numeric)):
            readings.append(number)
        elif _is_words(row, width):
            readings = []
        if len(readings) > ENOUGH_READINGS:
            break

    if header is None:
        names = {column_name(name) for name in (*COLUMNS_OF_READINGS, *known) if not name.isdigit()}
        header = _named_header({number: row for number, row in rows.items() if len(row) >= width}, names)
        header = header or _header_above(rows, readings[0] if readings else len(rows) + 1, width)
    if header > len(lines):
        raise AugencError(f"{file} has {len(lines)} lines, but data.header_line is {header}. Correct it.")
    if not header:
        columns = [str(place + 1) for place in range(max(map(len, tail)))]
        return TableFormat(file, columns, data_line=readings[0] if readings else 1, separator=separator)
    first = header + 1
    while first <= min(header + 2, len(rows)) and _is_words(rows[first], width):  # units
        first += 1
    columns = _columns(str(file), split_line(lines[header - 1].lstrip("#% "), separator))
    return TableFormat(file, columns, header_line=header, data_line=first, separator=separator)


def _named_header(rows: Mapping[Place, Sequence[str]], names: Collection[str]) -> Place | None:
    """The first of the widest rows that hold one of `names`. A title may hold one too, but is narrower."""
    named = (place for place, row in rows.items() if any(column_name(cell) in names for cell in row))
    return max(named, key=lambda place: sum(bool(cell.strip()) for cell in rows[place]), default=None)


def _header_above(rows: Mapping[int, Sequence[str]], first_reading: int, width: int) -> int:
    """The last line of words above the readings, or 0."""
    above = [number for number in range(1, first_reading) if _is_words(rows[number], width)][-2:]
    # Of two such lines in a row, the second gives units if it repeats itself.
    has_units = len(above) == 2 and above[0] + 1 == above[1] and len(set(rows[above[1]])) < len(rows[above[1]])
    return above[0 if has_units else -1] if above else 0


def _is_words(row: Sequence[str], width: int) -> bool:
    words = [cell for cell in row if cell.strip()]
    return (
        len(row) >= width and 2 * len(words) >= width and not any(re.match(r"[-+−.]?\d|nan$", w, re.I) for w in words)
    )


def _numeric_places(cells: Sequence[str]) -> set[int]:
    return {place for place, cell in enumerate(cells) if NUMBER.fullmatch(cell.strip().rstrip(";"))}


def _columns(where: str, cells: Sequence[str]) -> list[str]:
    names = column_names(cells)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise AugencError(f"{where}: two columns are called '{repeated[0]}'. Rename one.")
    return names


def _comment_mark(body: Sequence[str], separator: str) -> str:
    """A mark that starts a few lines and is in no other, or a semicolon that ends the rows."""
    if separator != ";" and 2 * sum(line.rstrip().endswith(";") for line in body) > len(body):
        return ";"
    for mark in "#%":
        marked = [line for line in body if mark in line]
        if marked and 2 * len(marked) < len(body) and all(re.match(f"{mark}(?!N/A)", line) for line in marked):
            return mark
    return ""


def _decimal_mark(cells: "pd.DataFrame", rows: Sequence[Sequence[str]], separator: str) -> str:
    """The commoner mark in the sampled `rows`, or "" if the marks in a column of `cells` may separate thousands."""
    from augenc.table_columns import thousands

    with_comma = [cell for cell in chain(*rows) if "," in cell]
    if (with_comma or separator != ",") and any(thousands(cells[name], separator).any() for name in cells):
        return ""
    commas = sum(map(bool, map(FRACTION.fullmatch, with_comma)))
    points = sum("." in cell and bool(FRACTION.fullmatch(cell)) for cell in chain(*rows)) if commas else 0
    return "," if commas > points else "."


def _sample_columnar(file: Path, frame: "pd.DataFrame") -> tuple[TableFormat, "pd.DataFrame"]:
    stride = max(BLOCK_LINES, len(frame) // BLOCKS)
    frame = frame[(frame.index < HEAD_LINES) | (frame.index % stride < BLOCK_LINES)]
    columns = _columns(str(file), list(frame.columns))
    frame = frame[_rows_to_look_at(*frame.shape)].set_axis(columns, axis=1)
    return TableFormat(file, columns), frame.astype("string").fillna("").reset_index(drop=True)


def _rows_to_look_at(rows: int, width: int) -> np.ndarray:
    """A mask of the sampled rows, [rows]. Of a wide table, only a few blocks are kept."""
    blocks = np.arange(rows) // BLOCK_LINES
    return blocks % -(-max(1, rows) // max(FEWEST_LINES, MOST_CELLS // max(1, width))) == 0


def _further_lines(file: Path, encoding: str, head: Sequence[str]) -> list[str]:
    """Blocks of lines spread over the part of the file after `head`."""
    if len(head) < HEAD_LINES or "\n".encode(encoding) != b"\n":
        return []
    size, is_packed = file.stat().st_size, file.suffix.lower() == ".gz"
    opener: Any = gzip.open if is_packed else open
    start, size = len("".join(head).encode(encoding)), min(5 * size, FARTHEST_BYTE) if is_packed else size
    lines = []
    with opener(file, "rb") as raw:
        for block in range(BLOCKS + 1):
            raw.seek(max(raw.tell(), start + (size - start - 2000) * block // BLOCKS, start))
            lines += [raw.readline(10_000) for _ in range(BLOCK_LINES)][1:]
    return list(io.StringIO(b"".join(lines).decode(encoding, "replace"), None))
