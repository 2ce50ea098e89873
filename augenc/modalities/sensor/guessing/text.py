"""Where a table's header and rows are, how its cells are written, and a sample of them."""

import gzip
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from augenc.data.tables import (
    COLUMNAR_SUFFIXES,
    HEADER_WITHIN,
    as_text,
    column_name,
    reading,
    split_line,
    typed_frames,
)
from augenc.errors import AugencError
from augenc.modalities.sensor.table_options import TableOptions
from augenc.table_columns import Layout, thousands

HEAD_LINES = HEADER_WITHIN + 1000
BLOCKS, BLOCK_LINES = 24, 100  # further rows, spread over the file
MOST_CELLS, FEWEST_LINES = 500_000, 500  # of the sample
FARTHEST_ROW, FARTHEST_BYTE = 3_000_000, 100_000_000  # where seeking means decoding all that comes before
NUMBER = re.compile(r"[-+−]?[\d.,]*\d\.?([eE][-+]?\d+)?")


def sample_table(file: Path, options: TableOptions) -> tuple[Layout, pd.DataFrame]:
    """The layout without its clock and roles, and some rows as text."""
    with reading(file, options.encoding):
        if file.suffix.lower() in COLUMNAR_SUFFIXES:
            frames = typed_frames(file, FARTHEST_ROW)
            frame = next(frames, pd.DataFrame())
            stride = max(BLOCK_LINES, len(frame) // BLOCKS)
            frame = frame[(frame.index < HEAD_LINES) | (frame.index % stride < BLOCK_LINES)]
            frame, layout = frame[_kept(*frame.shape)], Layout(file, _names(file, list(frame.columns)))
            return layout, frame.set_axis(layout.columns, axis=1).astype("string").fillna("").reset_index(drop=True)
        with as_text(file, options.encoding, FARTHEST_ROW // 100) as text:
            lines = list(islice(text, HEAD_LINES + (options.data_line or options.header_line or 0)))
            further = list(text) if file.suffix.lower() == ".xlsx" else _further_lines(file, options.encoding, lines)
        if any("\0" in line for line in lines[:3]):
            raise UnicodeError
        layout = _layout(file, lines, options)
        body = [*lines[layout.data_line - 1 :], *further]
        if options.comment is None:
            layout = replace(layout, comment=_comment(body, layout.separator))
        width = len(layout.columns)
        rows = (
            split_line(line.split(layout.comment or "\n")[0], layout.separator)
            for line in compress(body, _kept(len(body), width))
        )
        table = [[*row, *[""] * width][:width] for row in rows if any(row)]
    cells, every = pd.DataFrame(table, None, layout.columns, "string"), pd.Series(chain(*table), dtype="string")
    commas, points = (every.str.fullmatch(rf"[-+−]?\d*\{mark}\d+([eE].*)?").sum() for mark in ",.")
    may_group = layout.separator != "," or every.str.contains(",", regex=False).any()
    is_unclear = may_group and any(thousands(cells[name], layout.separator).any() for name in cells)
    return replace(layout, decimal=options.decimal or ("" if is_unclear else "," if commas > points else ".")), cells


def _kept(rows: int, width: int) -> np.ndarray:
    """Which of the sampled rows to look at, [rows]. Of a wide table, only a few blocks are."""
    blocks = np.arange(rows) // BLOCK_LINES
    return blocks % -(-max(1, rows) // max(FEWEST_LINES, MOST_CELLS // max(1, width))) == 0


def _further_lines(file: Path, encoding: str, head: Sequence[str]) -> list[str]:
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


def _numeric(cells: Sequence[str]) -> set[int]:
    return {place for place, cell in enumerate(cells) if NUMBER.fullmatch(cell.strip().rstrip(";"))}


def _layout(file: Path, lines: Sequence[str], options: TableOptions) -> Layout:
    last = [line for line in lines if re.search(r"\d", line)][-40:] or lines
    separator = options.separator or max(
        ";\t|, ", key=lambda mark: sum(len(_numeric(split_line(line, mark))) for line in last)
    )
    tail = [row for line in last if _numeric(row := split_line(line, separator))]
    if not tail:
        raise AugencError(f"{file} has no rows with numbers. Check its rows, and data.separator.")
    width = Counter(max(place for place, cell in enumerate(row) if cell) + 1 for row in tail).most_common(1)[0][0]
    numeric = {p for p, n in Counter(p for row in tail for p in _numeric(row)).items() if 2 * n >= len(tail)}
    rows: list[list[str]] = []
    streak: list[int] = []  # lines of readings in a row; a preamble may have a few that look like them
    for number, line in enumerate(lines, start=1):
        rows.append(row := split_line(line, separator))
        if len(row) >= width and 2 * len(_numeric(row) & numeric) >= max(1, len(numeric)):
            streak.append(number)
        elif _is_header(row, width):
            streak = []
        if len(streak) > 40:
            break
    header = options.header_line
    if header is None:
        header = _header_line(rows, streak[0] if streak else len(rows) + 1, width, options)
    if header > len(lines):
        raise AugencError(f"{file} has {len(lines)} lines, but data.header_line is {header}. Correct it.")
    first = header + 1 if header or not streak else streak[0]
    while header and first <= min(header + 2, len(rows)) and _is_header(rows[first - 1], width):  # of units
        first += 1
    cells = split_line(lines[header - 1].lstrip("#% "), separator) if header else [""] * max(map(len, tail))
    names = _names(file, cells) if header else [str(place + 1) for place in range(len(cells))]
    return Layout(
        file, names, options.encoding, header, options.data_line or first, separator, comment=options.comment or ""
    )


def _is_header(row: Sequence[str], width: int) -> bool:
    words = [cell for cell in row if cell.strip()]
    return (
        len(row) >= width and 2 * len(words) >= width and not any(re.match(r"[-+−.]?\d|nan$", w, re.I) for w in words)
    )


def _header_line(rows: Sequence[list[str]], first_reading: int, width: int, options: TableOptions) -> int:
    known = {"time", "timestamp", "subject", "label", *(options.channels or ()), options.time_column or "time"}
    known = {column_name(name) for name in known if not name.isdigit()}
    named = [n for n, row in enumerate(rows, 1) if len(row) >= width and known & set(map(column_name, row))]
    if named:
        return max(named, key=lambda n: sum(map(bool, rows[n - 1])))
    above = [n for n in range(1, first_reading) if _is_header(rows[n - 1], width)][-2:]
    # Of two such lines in a row, the second gives units if it repeats itself.
    has_units = len(above) == 2 and above[0] + 1 == above[1] and len(set(rows[above[1] - 1])) < len(rows[above[1] - 1])
    return above[0 if has_units else -1] if above else 0


def _names(file: Path, cells: Sequence[str]) -> list[str]:
    names = [column_name(cell) or f"unnamed:_{place}" for place, cell in enumerate(cells)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise AugencError(f"{file}: two columns are called '{repeated[0]}'. Rename one.")
    return names


def _comment(body: Sequence[str], separator: str) -> str:
    """A mark that starts a few lines and is in no other, or a semicolon that ends the rows."""
    if separator != ";" and 2 * sum(line.rstrip().endswith(";") for line in body) > len(body):
        return ";"
    for mark in "#%":
        marked = [line for line in body if mark in line]
        if marked and 2 * len(marked) < len(body) and all(re.match(f"{mark}(?!N/A)", line) for line in marked):
            return mark
    return ""
