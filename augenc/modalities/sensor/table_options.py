"""How a user's tables are to be read."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from augenc.data.split_options import PathPattern
from augenc.data.tables import column_name
from augenc.errors import AugencError
from augenc.modalities.sensor.dataset import SensorOptions

RATE_TOLERANCE = 0.2  # between `source_rate` and a file's clock
TEXT_KEYS = ("encoding", "header_line", "data_line", "separator", "decimal", "comment")


class WrongOption(AugencError):
    """Not the fault of one file, so skipping the file would not help."""


class TableOptions(SensorOptions):
    """What is left out is worked out from a sample of the rows. A column or pattern given as "" does not exist."""

    rate: float | None = Field(
        None, gt=0, le=100_000, description="Samples per second to resample to. Default: 50, if that drops only noise."
    )
    max_gap: float | None = Field(
        None, gt=0, description="Seconds. A longer gap cuts the recording. Default: 0.2, or less at a high rate."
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
    label_column: str | None = Field(None, description="The class of each row.")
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

    @property
    def sensor_columns(self) -> tuple[str, ...]:
        named = self.sensor_column or ()
        return tuple(map(column_name, [named] if isinstance(named, str) else named))

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("unknown; try utf-8, cp1252 or utf-16") from None


class InputOptions(TableOptions):
    """For the inputs of a trained encoder. `source_rate` and `time_unit` are what the caller says of these files."""

    trained: TableOptions  # how the training files were read; it counts only where an input does not say otherwise
