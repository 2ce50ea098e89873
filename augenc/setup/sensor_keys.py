"""The keys of `[data]` that say how sensor tables are read, and what those keys find in a file's path."""

import codecs
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from augenc.errors import AugencError
from augenc.plugin.component import Options
from augenc.setup.names import LabelColumn, PathPattern, TargetKind, split_of
from augenc.table_files import TEXT_SUFFIXES, TYPED_SUFFIXES, column_name

TABLE_SUFFIXES = TEXT_SUFFIXES | TYPED_SUFFIXES
MOTION_RATE, GAP_SECONDS = 50, 0.2  # the defaults of `data.rate` and `data.max_gap`
MAX_UPSAMPLING = 4.1  # four times, with room for a measured rate's error
RATE_TOLERANCE = 0.2  # between `source_rate` and a file's clock
FORMAT_KEYS = ("encoding", "header_line", "data_line", "separator", "decimal", "comment")
CLOCK_KEYS = ("source_rate", "time_unit", "time_column", "time_format")
NO_CLOCK = (
    "has no 'time' column. Name its clock as data.time_column, or give its rows per second as data.source_rate "
    "(to a trained model, as --source-rate)."
)


class WrongOption(AugencError):
    """A key is wrong or missing. It is not the fault of one file, so skipping the file would not help."""


class TableKeys(Options):
    """A key that is left out is guessed from a sample of the rows. A column or pattern given as "" does not exist."""

    path: Path = Field(description="A table, or a folder of them.")
    rate: float | None = Field(
        None, gt=0, le=100_000, description="Samples per second to resample to. Default: 50, if that drops only noise."
    )
    source_rate: float | None = Field(None, gt=0, description="Rows per second. Needed if there is no time column.")
    time_unit: Literal["auto", "s", "ms", "us", "ns", "min", "h", "days"] = Field(
        "auto", description="Of a clock of numbers. `auto`: by its header, its size or its steps."
    )
    channels: tuple[str, ...] | None = Field(
        None,
        min_length=1,
        description="The columns to use, in order; `sensor:column` with several sensors. Default: all with readings.",
    )
    time_column: str | None = Field(None, description="The clock.")
    time_format: str | None = Field(None, description="Of a clock of dates: `ISO8601`, or as `%d/%m/%Y %H:%M:%S.%f`.")
    label_column: LabelColumn = Field(
        None,
        description="The label of each row. Or a list of columns: one for each number, or of 1 and 0 for each name.",
    )
    target: TargetKind = None
    unlabelled: str | None = Field(
        None, coerce_numbers_to_str=True, description="A label that means none, such as `-1`."
    )
    subject_column: str | None = Field(None, description='Who wore the device. With "", the split is by file.')
    sensor_column: str | tuple[str, ...] | None = Field(
        None, description='Which sensor a row is from, if several share a table. May be a list: `["device", "sensor"]`.'
    )
    label_from_path: PathPattern = Field(
        None, description="A regular expression that finds the label in a file's path. Default: class folders, if any."
    )
    subject_from_path: PathPattern = Field(
        None, description="The same for the subject. Default: the part of the paths that groups the files, if any."
    )
    sensor_from_path: PathPattern = Field(
        None, description="The same for the sensor. Files whose paths differ only in it are one recording."
    )
    encoding: str = Field("utf-8", description="Of text files, such as `cp1252` or `utf-16`.")
    header_line: int | None = Field(None, ge=0, description="Counted from 1. With 0, the columns are called 1, 2, ...")
    data_line: int | None = Field(None, ge=1, description="The first line of readings.")
    separator: str | None = Field(None, min_length=1, max_length=1, description="Between cells.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    comment: str | None = Field(None, max_length=1, description="The rest of a line after this character is not read.")

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("unknown; try utf-8, cp1252 or utf-16") from None

    @property
    def channel_names(self) -> tuple[str, ...]:
        """`channels`, spelled as the names of columns are."""
        return tuple(map(column_name, self.channels or ()))

    @property
    def sensor_columns(self) -> tuple[str, ...]:
        """`sensor_column`, always as a tuple of column names."""
        named = self.sensor_column or ()
        return tuple(map(column_name, [named] if isinstance(named, str) else named))

    def relative(self, file: Path) -> str:
        """The part of a file's path that patterns are searched in: that below `path`, with slashes."""
        is_below = file != self.path and file.is_relative_to(self.path)
        return file.relative_to(self.path).as_posix() if is_below else file.name

    def in_path(self, file: Path, pattern: str | None) -> str:
        """What one of the `*_from_path` patterns finds in a file's path, or ""."""
        match = pattern and re.search(pattern, self.relative(file))
        return (match[1] or "") if match else ""

    def sensor_of(self, file: Path) -> str:
        """The sensor that a file's path names, or ""."""
        return sensor_name([self.in_path(file, self.sensor_from_path)])

    def recorded_together(self, files: Sequence[Path]) -> list[list[Path]]:
        """Group the files whose paths differ only in the sensor."""
        together = defaultdict(list)
        for file in files:
            sensor = self.in_path(file, self.sensor_from_path)
            together[str(file).replace(sensor, "") if sensor else str(file)].append(file)
        return list(together.values())

    def folder_split(self, file: Path, labels: Collection[str] = ()) -> str | None:
        """The split that a folder of `file` names. A folder that is called after the file's class names none."""
        folders = self.relative(file).split("/")[:-1]
        if (label := next(iter(labels)) if len(labels) == 1 else self.in_path(file, self.label_from_path)) in folders:
            folders.remove(label)
        return next(filter(None, map(split_of, folders)), None)


def sensor_name(words: Iterable[str]) -> str:
    """A sensor's name in `data.channels`, such as `wrist/gyro`, from its path and its cell in each sensor column."""
    return "/".join(column_name(word).replace(":", "_") for word in words if word)
