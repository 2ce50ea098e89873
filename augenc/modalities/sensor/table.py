"""A user's own CSV files."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from augenc.data.corpus import Dataset, Skipped
from augenc.data.listing import expand
from augenc.data.splits import SPLIT_NAMES, parse_split
from augenc.data.tables import Spellings, column_name, open_table
from augenc.errors import AugencError
from augenc.modalities.sensor.columns import Columns
from augenc.modalities.sensor.dataset import SensorDataset, SensorOptions
from augenc.modalities.sensor.recording import Recording, Stream, measured_rate
from augenc.plugin.hooks import hookimpl

log = logging.getLogger("augenc")

SUFFIXES = frozenset({".csv", ".tsv"})
TIME_COLUMNS = ("time", "timestamp")
GROUP_COLUMNS = ("subject", "recording", "split")
NOT_CHANNELS = {*TIME_COLUMNS, *GROUP_COLUMNS, "label", "", "unnamed:_0", "index", "id"}
NO_LABEL = ("NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL")
RATE_TOLERANCE = 0.2
NOTABLE_GAPS = 0.01  # of a file's rows


class TableOptions(SensorOptions):
    source_rate: float | None = Field(None, gt=0, description="Rows per second. Needed if there is no `time` column.")
    time_unit: Literal["auto", "s", "ms", "us", "ns"] = Field(
        "auto", description="`s`, `ms`, `us` or `ns`. `auto`: seconds, or an epoch time's unit by its size."
    )
    channels: tuple[str, ...] | None = Field(
        None, min_length=1, description="The columns to use, in order. Default: all other numeric ones."
    )


class SensorTable(SensorDataset):
    """A CSV or a folder of them, one row per sample: `subject`, `label`, `recording`, `split`, `time` and channels."""

    name = "sensor_table"
    Options = TableOptions

    @cached_property
    def files(self) -> list[Path]:
        return expand([self.path], SUFFIXES, "CSV")

    @cached_property
    def first(self) -> Columns:
        file = next((file for file in self.files if file.stat().st_size), self.files[0])
        return read_columns(file, self.options.channels or ())

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.options.channels:
            return tuple(map(column_name, self.options.channels))
        table = self.first.table
        others = [name for name in table.columns if name not in NOT_CHANNELS]
        clock = "timestamp" if "timestamp" in table.columns else "time"
        for column, name in table.near_misses("label", "subject", "split", clock):
            if column in others and self.first.is_numeric(column):
                raise AugencError(
                    f"{table.path}: the column '{column}' would become a channel. If it is the {name}, rename it to "
                    f"'{name}'. Otherwise list the channels in data.channels."
                )
        if not (numeric := tuple(name for name in others if self.first.is_numeric(name))):
            raise AugencError(f"{table.path} has no column of numbers to use as a channel. Check its rows and header.")
        if ignored := [name for name in others if name not in numeric]:
            log.warning(
                f"{table.path}: not numeric, so not used: {', '.join(ignored)}. data.channels chooses the columns."
            )
        return numeric

    def channel_names(self) -> tuple[str, ...]:
        return self.names

    def recordings(self) -> Iterator[Recording | Skipped]:
        spellings = {name: Spellings() for name in ("subject", "label", "recording")}
        for file in self.files:
            if not file.stat().st_size:
                yield Skipped(str(file), "it is empty")
                continue
            columns = self.first if file == self.first.table.path else read_columns(file, self.names)
            if "label" in columns.cells and "subject" not in columns.cells:
                raise AugencError(
                    f"{file} has labels but no 'subject' column, so train and test cannot be kept apart. Add one."
                )
            for name in spellings.keys() & set(columns.cells):
                columns.cells[name] = spellings[name].unify(columns.text(name).tolist(), file)
            yield from read_recordings(columns, self.names, self.options.source_rate, self.options.time_unit)


def read_columns(file: Path, channels: Sequence[str]) -> Columns:
    return Columns(open_table(file, ["subject", "label", *TIME_COLUMNS, *map(column_name, channels)]))


def read_recordings(
    columns: Columns, channels: Sequence[str], source_rate: float | None, time_unit: str
) -> Iterator[Recording | Skipped]:
    file = columns.table.path
    if missing := [name for name in channels if name not in columns.cells]:
        raise AugencError(f"{file} has no column '{missing[0]}'. Give it these channels: {', '.join(channels)}.")
    if not columns.lines:
        yield Skipped(str(file), "it has no rows")
        return
    clock = next((name for name in TIME_COLUMNS if name in columns.cells), None)
    if not clock and not source_rate:
        raise AugencError(
            f"{file} has no 'time' column. Add one, or give its rows per second as data.source_rate "
            "(for embed, --source-rate)."
        )
    values = np.stack([columns.numbers(name) for name in channels], axis=1)
    gaps = ~np.isfinite(values)
    if (share := gaps.any(axis=1).mean()) > NOTABLE_GAPS:
        log.warning(
            f"{file}: {share:.0%} of the rows lack a value, most often in "
            f"'{channels[gaps.sum(axis=0).argmax()]}', and count as gaps. data.channels can leave a column out."
        )
    times = columns.seconds(clock, time_unit) if clock else None
    subjects, splits, labels = columns.text("subject", str(file)), columns.text("split"), columns.text("label")
    labels = np.where(np.isin(labels, NO_LABEL), "", labels)
    columns.refuse("subject", subjects == "", "is empty. Give every row its subject")
    keys = [name for name in GROUP_COLUMNS if name in columns.cells]
    groups = columns.cells[keys].assign(split=[SPLIT_NAMES.get(text.lower(), text) for text in splits])
    group = groups.groupby(list(groups.columns), sort=False).ngroup().to_numpy()
    # With times, the rows of a recording may be scattered. Without, only neighbouring rows are known to be continuous.
    order = np.argsort(group, kind="stable") if clock else np.arange(len(group))
    for rows in np.split(order, np.flatnonzero(np.diff(group[order])) + 1):
        if times is None:
            stream = Stream.at_rate(values[rows], source_rate or 1)
        else:
            stream = Stream(values[rows], times[rows])
            rate = measured_rate(stream.times)
            if source_rate and rate and abs(rate / source_rate - 1) > RATE_TOLERANCE:
                raise AugencError(
                    f"{file} is recorded at {rate:.3g} Hz by its times, but data.source_rate is {source_rate:g} Hz. "
                    "Correct or remove data.source_rate, or set data.time_unit."
                )
        split = parse_split(splits[rows[0]], f"{file}, line {columns.lines[rows[0]]}")
        yield Recording(file, subjects[rows[0]], [stream], labels[rows], split)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [SensorTable]
