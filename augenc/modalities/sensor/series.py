"""The data set `series`: tables with a whole series in each row, and the `.ts` files of sktime and aeon."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field

from augenc.data.arrays import ArrayDataset, ArrayOptions, Arrays
from augenc.data.dataset import Dataset
from augenc.data.listing import Item
from augenc.data.target import kind_of
from augenc.errors import AugencError
from augenc.plugin.component import find_modality
from augenc.plugin.hooks import hookimpl
from augenc.setup.names import Guesses, LabelColumn, Spellings, label_columns, parse_split
from augenc.setup.series_files import FIRST, LAST, SeriesRows, is_ts, label_cells, label_keys, split_in_name, tables_in
from augenc.setup.targets import EMPTY, columns_target_keys
from augenc.table_files import open_text, reading

log = logging.getLogger("augenc")

SIGNS = str.maketrans(",−", ".-")


@dataclass(frozen=True)
class SeriesItem(Item):
    """One row of a table. Its `path` is the file's, with `#` and the row's number among the series, from 1."""

    values: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), compare=False)  # float32 [T, C]
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)  # its cells, by column


class SeriesOptions(ArrayOptions):
    path: Path = Field(description="A table with a series in each row, a `.ts` file, or a folder with one per split.")
    label_column: LabelColumn = Field(
        None, description='`first`, `last`, a name in the header, or a list of names. "" for none. Default: looked for.'
    )
    unlabelled: str | None = Field(None, coerce_numbers_to_str=True, description="A label that means none.")
    encoding: str = Field("utf-8", description="Of text files, such as `cp1252` or `utf-16`.")


class Series(ArrayDataset):
    """A whole series in each row, as in the UCR archive, or `.ts` files. `_TRAIN` and `_TEST` name the split."""

    name = "series"
    modalities = {"sensor"}
    Options = SeriesOptions

    @cached_property
    def _files(self) -> list[Path]:
        if not self.path.exists() or not (files := tables_in(self.path)):
            raise AugencError(f"data.path: there is no table of series at {self.path}. Check the path.")
        return sorted(files, key=lambda file: split_in_name(file) != "train")

    @cached_property
    def _tables(self) -> dict[Path, SeriesRows]:
        return {file: SeriesRows.read(file, self.options.encoding) for file in self._files if not is_ts(file)}

    def with_keys(self, keys: Mapping[str, Any]) -> Self:
        other = super().with_keys(keys)
        if "_tables" in vars(self) and keys.keys().isdisjoint({"path", "encoding"}):
            other._tables = self._tables
        return other

    def guessed_keys(self) -> Guesses:
        options, first = self.options, self._files[0]
        if is_ts(first):
            is_number = _ts_header(first, options.encoding).get("targetlabel") == "true" and not options.target
            return {"target": ("number", "as the file says")} if is_number else {}
        if len(label_columns(options.label_column)) > 1 and not options.target:
            return columns_target_keys(label_cells(self._tables[first], options.label_column))
        return label_keys(self._tables[first]) if options.label_column is None else {}

    @property
    def modality(self) -> str:
        return "sensor"

    @cached_property
    def arrays(self) -> Arrays:  # type: ignore[override]
        options, items, kind = self.options, list[SeriesItem](), kind_of(self.options)
        for file in self._files:
            split = split_in_name(file) if len(self._files) > 1 else None
            own = (
                ts_items(file, options.encoding) if is_ts(file) else row_items(self._tables[file], options.label_column)
            )
            items += [replace(item, split=item.split or split) for item in own]

        def where(row: int) -> str:
            return items[row].origin

        cells = {name: [item.labels.get(name, "") for item in items] for name in items[0].labels or [""]}
        cells = {name: ["" if cell == options.unlabelled else cell for cell in own] for name, own in cells.items()}
        texts = (
            kind.joined(cells, where)
            if len(cells) > 1
            else kind.tidied(next(iter(cells.values())), where, Spellings().unify)
        )
        items = [replace(item, label=text or None) for item, text in zip(items, texts, strict=True)]
        return replace(as_arrays(items), target=options.target)


def as_arrays(items: Sequence[SeriesItem]) -> Arrays:
    return Arrays.of(
        find_modality("sensor"), items, lambda row: torch.from_numpy(items[row].values), [None] * len(items)
    )


def row_items(table: SeriesRows, label_column: LabelColumn) -> list[SeriesItem]:
    """The series in a table, each with its label's cells, and with any `subject` and `split`."""
    labels, header, count = label_cells(table, label_column), table.header, len(table.rows)
    places = [header.index(name) if name in header else 0 if name == FIRST else len(header) - 1 for name in labels]
    if not (channels := table.channels(places if header or FIRST in labels else ())):
        raise AugencError(f"{table.path} has no numbered columns, such as x1, x2, x3. Name the steps of a series so.")
    subjects, splits = (table.cells(name) if name in header else [""] * count for name in ("subject", "split"))
    items = []
    for number, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
        end = max(place for place, cell in enumerate(row) if cell) if LAST in labels and not header else len(row)
        where, cells = f"{table.path}, line {line}", {name: _plain(own[number]) for name, own in labels.items()}
        values = _series([[row[place] for place in own if place < end] for own in channels], where)
        split, path = parse_split(splits[number], where), Path(f"{table.path}#{number + 1}")
        items.append(SeriesItem(path, None, split, subjects[number], origin=where, values=values, labels=cells))
    return _without_gaps(items)


def _plain(label: str) -> str:
    """A whole number without its decimals, as in `1.0000000e+00`."""
    is_number = re.fullmatch(r"[-+]?\d+[.,]\d+(e[-+]\d+)?", label)
    return f"{value:.0f}" if is_number and (value := float(label.replace(",", "."))).is_integer() else label


def _ts_lines(file: Path, encoding: str) -> Iterator[tuple[int, str]]:
    with reading(file, encoding), open_text(file, encoding) as text:
        yield from ((number, line) for number, line in enumerate(map(str.strip, text), 1) if line[:1] not in "#%")


def _ts_header(file: Path, encoding: str) -> dict[str, str]:
    """The first word after each `@name`, in lower case."""
    header: dict[str, str] = {}
    for _, line in _ts_lines(file, encoding):
        name, value, *_ = *line.lower().split(), ""
        if name == "@data":
            return header
        header[name.removeprefix("@")] = value
    raise AugencError(f"{file} has no line @data. Add it above the series.")


def ts_items(file: Path, encoding: str = "utf-8") -> list[SeriesItem]:
    """The series in a `.ts` file. A colon parts the channels, and the label comes last."""
    header, items = _ts_header(file, encoding), list[SeriesItem]()
    if header.get("timestamps") == "true":
        raise AugencError(f"{file}: series with @timeStamps are not read. Save them evenly sampled, without the times.")
    has_label = "true" in (header.get("classlabel"), header.get("targetlabel"))
    for number, line in (each for each in _ts_lines(file, encoding) if each[1][0] != "@"):
        where, channels = f"{file}, line {number}", line.split(":")
        label = channels.pop().strip() if has_label else ""
        values = _series([channel.split(",") for channel in channels], where)
        items.append(SeriesItem(Path(f"{file}#{len(items) + 1}"), origin=where, values=values, labels={"label": label}))
    if not items:
        raise AugencError(f"{file} has no series after @data. Add one on each line.")
    return _without_gaps(items)


def _series(channels: Sequence[Sequence[str]], where: str) -> np.ndarray:
    """[T, C], with NaN for what is missing, up to the last value."""
    values = np.full((max(map(len, channels), default=0), len(channels)), np.nan, np.float32)
    try:
        for column, cells in zip(values.T, channels, strict=True):
            column[: len(cells)] = ["nan" if cell.strip().lower() in EMPTY else cell.translate(SIGNS) for cell in cells]
    except ValueError as error:
        raise AugencError(f"{where}: a step is no number ({error}). Correct it, or set data.label_column.") from None
    if not (is_known := np.isfinite(values)).any(axis=0).all() or not values.size:
        raise AugencError(f"{where}: the series has a channel without any value. Fill it in, or remove the row.")
    return values[: np.flatnonzero(is_known.any(axis=1))[-1] + 1]


def _without_gaps(items: list[SeriesItem]) -> list[SeriesItem]:
    with_gaps = [item for item in items if not np.isfinite(item.values).all()]
    for channel in (channel for item in with_gaps for channel in item.values.T):
        known = np.flatnonzero(np.isfinite(channel))
        channel[:] = np.interp(np.arange(len(channel)), known, channel[known])
    if with_gaps:
        log.warning(f"{len(with_gaps):,} series lack values, which are interpolated. The first: {with_gaps[0].origin}.")
    return items


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Series]
