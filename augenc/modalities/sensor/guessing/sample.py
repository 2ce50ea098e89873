"""One table's roles and clock, from a sample of its rows and from what the user or a trained encoder says."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from augenc.data.tables import column_name
from augenc.errors import AugencError, suggest
from augenc.modalities.sensor.guessing import clocks
from augenc.modalities.sensor.guessing.clocks import Unit
from augenc.modalities.sensor.guessing.contents import is_numeric
from augenc.modalities.sensor.guessing.text import sample_table
from augenc.modalities.sensor.resampling import MAX_UPSAMPLING
from augenc.modalities.sensor.table_options import RATE_TOLERANCE, TEXT_KEYS, InputOptions, TableOptions, WrongOption
from augenc.modalities.sensor.table_recordings import channel_columns
from augenc.table_columns import SECONDS_PER, Layout, as_numbers, as_seconds, is_filled

NEVER_CHANNELS = re.compile(r"time|timestamp|subject|label|recording|split|index|id|unnamed:_\d+|__index_level_\d+__")
MAX_DOWNSAMPLING = 45  # beyond this, a clock's unit is more likely wrong; the nearest two units differ by 60
SAME_RATE = 0.02


@dataclass(frozen=True)
class Sample:
    layout: Layout
    cells: pd.DataFrame
    ticks: pd.Series | None = None  # the clock, in its own unit
    unit: Unit = clocks.UNKNOWN

    @cached_property
    def others(self) -> list[str]:
        """The columns without a role."""
        taken = {self.layout.time_column, *self.layout.text_columns}
        return [name for name in self.cells if name not in taken and not NEVER_CHANNELS.fullmatch(name)]

    @cached_property
    def longest_stream(self) -> pd.Index:
        """The rows of the sensor and recording that has most."""
        keys = self.layout.stream_columns
        parts = self.cells.groupby(keys).indices.values() if keys else ()
        return self.cells.index[max(parts, key=len, default=slice(None))]

    @property
    def stream_ticks(self) -> np.ndarray:
        assert self.ticks is not None
        return np.asarray(self.ticks[self.longest_stream])

    def rate_in(self, unit: str) -> float:
        """Rows per second, if the clock counts in `unit`."""
        return clocks.rows_per_tick(self.stream_ticks) / SECONDS_PER[unit]


def sample_text(file: Path, options: TableOptions) -> tuple[Layout, pd.DataFrame]:
    """As `sample_table`. An input is read as the training files were saved, if it then shows its channels."""
    if isinstance(options, InputOptions):
        alike = options.model_copy(update=options.trained.model_dump(include=set(TEXT_KEYS)))
        with suppress(AugencError):
            layout, cells = sample_table(file, alike)
            if alike == options or set(channel_columns(file, options)) <= set(layout.columns):
                return layout, cells
    return sample_table(file, options)


def look_at(layout: Layout, cells: pd.DataFrame, options: TableOptions, for_init: bool) -> Sample:
    """Add the roles and the clock to what `sample_text` found."""
    named = {role: getattr(options, f"{role}_column") for role in ("time", "label", "subject")}
    for role, name in [*named.items(), *(("sensor", name) for name in options.sensor_columns)]:
        if name and column_name(name) not in cells:
            raise AugencError(f"{layout.path} has no column '{name}' (data.{role}_column). {suggest(name, cells)}")
    sensors = options.sensor_columns
    if isinstance(options, InputOptions):
        for role in ("time", "subject"):
            name = column_name(getattr(options.trained, f"{role}_column") or "")
            if name in cells and is_filled(cells[name]).any():
                named[role] = name
        if not sensors and set(options.trained.sensor_columns) <= set(cells):
            sensors = options.trained.sensor_columns
    roles = {role: role for role in ("label", "subject", "recording", "split") if role in cells}
    roles |= {role: column_name(name) for role, name in named.items() if name is not None}
    clock = roles.pop("time", None)
    roles = {role: name for role, name in roles.items() if name and not getattr(options, f"{role}_from_path", "")}
    source_rate = options.source_rate or _trained(options).source_rate
    sample = Sample(replace(layout, roles=roles, sensor_columns=sensors, source_rate=source_rate), cells)
    if clock is not None:
        return _with_clock(sample, clock, options, for_init) if clock else sample
    if not (
        clock := clocks.find_clock(cells, [*map(column_name, options.channels or ()), *sample.layout.text_columns])
    ):
        return sample
    if source_rate and (clock not in clocks.CLOCK_NAMES or _trained(options).time_column == ""):
        return _with_clock_or_rate(sample, clock, options, for_init)
    return _with_clock(sample, clock, options, for_init)


def _trained(options: TableOptions) -> TableOptions:
    return options.trained if isinstance(options, InputOptions) else options


def _with_clock(sample: Sample, clock: str, options: TableOptions, for_init: bool) -> Sample:
    layout, cells = replace(sample.layout, time_column=clock), sample.cells[clock]
    form = options.time_format or _trained_format(cells, options)
    if form or not is_numeric(cells):
        form, parts = form or clocks.time_format(layout.path, cells), clocks.parts_per_second(cells)
        layout = replace(layout, time_format=form, parts_per_second=parts)
        return Sample(layout, sample.cells, as_seconds(cells, form, parts), Unit("s", "dates", is_stated=True))
    sample = Sample(layout, sample.cells, as_numbers(cells))
    unit = _unit(sample, options, for_init)
    return replace(sample, layout=replace(layout, time_unit=unit.name), unit=unit)


def _trained_format(cells: pd.Series, options: TableOptions) -> str | None:
    """The `time_format` of the training files, if these times are written alike."""
    form = _trained(options).time_format
    if not form or (form == "ISO8601" and is_numeric(cells)):
        return None
    return form if as_seconds(cells[is_filled(cells)], form).notna().all() else None


def _with_clock_or_rate(unclocked: Sample, clock: str, options: TableOptions, for_init: bool) -> Sample:
    """Choose between a `source_rate` and a column that nobody named, but that looks like a clock."""
    try:
        sample = _with_clock(unclocked, clock, options, for_init)
    except WrongOption:
        raise
    except AugencError:  # dates that cannot be read say nothing against the rate
        return unclocked
    unit, step, given = sample.unit, clocks.usual_step(sample.stream_ticks), unclocked.layout.source_rate
    assert given
    rate, is_input = sample.rate_in(unit.name), isinstance(options, InputOptions)
    was_ignored = _trained(options).time_column == ""
    is_too_coarse = step * SECONDS_PER[unit.name] > 1 and step * SECONDS_PER[unit.name] * rate > 2
    if not rate or is_too_coarse or (abs(rate / given - 1) < SAME_RATE and (was_ignored or not is_input)):
        return unclocked
    is_named = clocks.is_named_as_clock(clock) and step != 1 and not was_ignored
    if unit.is_stated or options.time_unit != "auto" or (is_named and unit.reason):
        return sample
    if is_input and not options.source_rate and step != 1 and abs(rate / given - 1) > RATE_TOLERANCE:
        raise WrongOption(
            f"{sample.layout.path}: '{clock}' may be a clock, and does not fit the {given:g} Hz of the training files. "
            "Give its unit with --time-unit or, if it is no clock, the rows per second with --source-rate."
        )
    return unclocked


def unknown_unit(sample: Sample) -> WrongOption:
    return WrongOption(
        f"{sample.layout.path}: the unit of '{sample.layout.time_column}' cannot be told. In seconds, it would be "
        f"recorded at {sample.rate_in('s'):.3g} Hz. Add --set data.time_unit=s, or ms, us, ns, min, h or days. If the "
        "column only counts rows, add --set data.time_column='\"\"' and --set data.source_rate=ROWS_PER_SECOND."
    )


def _unit(sample: Sample, options: TableOptions, for_init: bool) -> Unit:
    """A unit that is given must not contradict the file. That of the training files yields to the file's own."""
    file, clock, trained = sample.layout.path, sample.layout.time_column, _trained(options)
    own = clocks.guess_unit(clock, sample.stream_ticks, options.target_rate, sample.layout.source_rate)
    given = Unit(options.time_unit if options.time_unit != "auto" else trained.time_unit, "as given")

    def fits(unit: str) -> bool:
        return 1 / MAX_UPSAMPLING <= sample.rate_in(unit) / options.target_rate <= MAX_DOWNSAMPLING

    # A config that names both the column and its unit overrules a header.
    overrules = (column_name(trained.time_column or ""), trained.time_unit) == (clock, given.name)
    overrules &= given.name != "auto" and (bool(clocks.unit_in_name(clock)) or not isinstance(options, InputOptions))
    if options.time_unit != "auto":
        is_too_fast = (
            not for_init and sample.rate_in(given.name) > MAX_DOWNSAMPLING * options.target_rate and fits(own.name)
        )
        if own.name != given.name and own.reason and (is_too_fast or (own.is_stated and not overrules)):
            fix = "Correct data.time_unit, or name the clock in data.time_column too if the file is wrong"
            fix = f"Set data.time_unit = {own.name!r}, or give data.source_rate" if is_too_fast else fix
            raise WrongOption(
                f"{file}: '{clock}' counts in {own.name} ({own.reason}), not in {given.name}. "
                f"{'Leave out --time-unit' if isinstance(options, InputOptions) else fix}."
            )
        return replace(given, is_stated=own.is_stated)
    if overrules or own.is_stated:
        return given if overrules else own
    if not isinstance(options, InputOptions):
        if not (own.reason or for_init) and fits(own.name):  # a rate that does not fit is refused when it is resampled
            raise unknown_unit(sample)
        return own
    if given.name != "auto" and fits(given.name):
        return given
    is_as_trained = abs(sample.rate_in(own.name) / (sample.layout.source_rate or math.inf) - 1) <= RATE_TOLERANCE
    is_doubtful = fits("min") or (own.reason and given.name not in ("auto", own.name))
    if is_doubtful and not (is_as_trained or fits(own.name)):
        raise WrongOption(f"{file}: the unit of '{clock}' cannot be told. Give it with --time-unit.")
    return own
