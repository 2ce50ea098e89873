"""Guess one sensor table's layout from a sample of its rows, the keys that are given, and those used in training."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from augenc.errors import AugencError, suggest
from augenc.setup import clocks
from augenc.setup.clocks import Unit
from augenc.setup.headers import sample_table
from augenc.setup.names import label_columns
from augenc.setup.sensor_keys import FORMAT_KEYS, MAX_UPSAMPLING, MOTION_RATE, RATE_TOLERANCE, TableKeys, WrongOption
from augenc.table_columns import SECONDS_PER, Layout, as_numbers, as_seconds, is_filled, is_numeric
from augenc.table_files import UNREAD_SUFFIXES, TableFormat, column_name

SAMPLED_FILES = 12
NEVER_CHANNELS = re.compile(r"time|timestamp|subject|label|recording|split|index|id|unnamed:_\d+|__index_level_\d+__")
MAX_DOWNSAMPLING = 45  # beyond this, a clock's unit is more likely wrong; the nearest two units differ by 60
SAME_RATE = 0.02


@dataclass(frozen=True)
class Sample:
    """Some rows of one table as text, with the layout that they show."""

    layout: Layout
    cells: pd.DataFrame
    ticks: pd.Series | None = None  # the clock, in its own unit
    unit: Unit = clocks.UNKNOWN

    @cached_property
    def others(self) -> list[str]:
        """The columns without a role."""
        taken = {self.layout.time_column, *self.layout.text_columns, *self.layout.label_columns}
        return [name for name in self.cells if name not in taken and not NEVER_CHANNELS.fullmatch(name)]

    @property
    def has_times(self) -> bool:
        """True if a clock or a `source_rate` says when each row was recorded."""
        return self.ticks is not None or bool(self.layout.source_rate)

    @cached_property
    def is_recording(self) -> bool:
        """True if the table has times and readings, unlike one of notes or metadata."""
        return self.has_times and any(is_numeric(self.cells[name]) for name in self.others)

    @cached_property
    def longest_stream(self) -> pd.Index:
        """The rows of the sensor and recording that has most."""
        keys = self.layout.stream_columns
        parts = self.cells.groupby(keys).indices.values() if keys else ()
        return self.cells.index[max(parts, key=len, default=slice(None))]

    @cached_property
    def stream_ticks(self) -> np.ndarray:
        """The clock in the rows of the longest stream, [T]."""
        assert self.ticks is not None
        return np.asarray(self.ticks[self.longest_stream])

    def rate_in(self, unit: str) -> float:
        """Rows per second, if the clock counts in `unit`."""
        return clocks.rows_per_tick(self.stream_ticks) / SECONDS_PER[unit]

    def unknown_unit(self) -> WrongOption:
        """The question to raise if the clock's unit cannot be told."""
        return WrongOption(
            f"{self.layout.path}: the unit of '{self.layout.time_column}' cannot be told. In seconds, it would be "
            f"recorded at {self.rate_in('s'):.3g} Hz. Add --set data.time_unit=s, or ms, us, ns, min, h or days. If "
            "the column only counts rows, add --set data.time_column='\"\"' and --set data.source_rate=ROWS_PER_SECOND."
        )


@dataclass(frozen=True)
class Sampler:
    """Samples tables, and lays each out by the keys that are known so far.

    Attributes:
        keys: What the user gave, and what has been guessed since. They hold for every file.
        trained: For the inputs of a trained encoder: the keys of its training files. They are only hints.
        for_init: True if `data.rate` is still to be chosen, and the user will see the guesses in a config.
        texts: The format and the rows of the files sampled so far. Copies share them, so no file is sampled twice.
    """

    keys: TableKeys
    trained: TableKeys | None = None
    for_init: bool = False
    texts: dict[Path, tuple[TableFormat, pd.DataFrame]] = field(default_factory=dict)
    _samples: dict[Path, Sample] = field(default_factory=dict, init=False)

    def with_keys(self, **found: Any) -> Self:
        """A sampler that also knows the keys `found`."""
        return replace(self, keys=self.keys.model_copy(update=found)) if found else self

    def sample(self, file: Path) -> Sample:
        """Sample a file, and keep the result."""
        if file not in self._samples:
            self.texts[file] = self._text(file)
            self._samples[file] = self._lay_out(*self.texts[file])
        return self._samples[file]

    def layout(self, file: Path) -> Layout:
        """How to read a file. Its sample is not kept, since there may be thousands."""
        return (self._samples.get(file) or self._lay_out(*self._text(file))).layout

    def recording(self, file: Path) -> Sample | None:
        """The sample of a file, unless that is faulty or no recording."""
        with suppress(AugencError):
            return sample if (sample := self.sample(file)).is_recording else None
        return None

    def spread(self, files: Sequence[Path]) -> list[Sample]:
        """Sample files from all over the list, with every sensor among them."""
        firsts = {self.keys.in_path(file, self.keys.sensor_from_path): file for file in reversed(files)}
        picks = {files[n * (len(files) - 1) // (SAMPLED_FILES - 1)] for n in range(SAMPLED_FILES)}
        samples = [sample for file in sorted({*picks, *firsts.values()}) if (sample := self.recording(file))]
        filled = (file for file in files if file.suffix.lower() not in UNREAD_SUFFIXES and file.stat().st_size)
        return samples or [self.sample(next(filled, files[0]))]  # which raises that file's fault

    def lacks_subject(self, sample: Sample) -> bool:
        """True if neither the keys nor a column `subject` say who was recorded."""
        return self.keys.subject_column is None and not self.keys.subject_from_path and "subject" not in sample.cells

    @property
    def _hints(self) -> TableKeys:
        return self.trained or self.keys

    def _text(self, file: Path) -> tuple[TableFormat, pd.DataFrame]:
        """The format of the training files is taken if the file shows its channels in that format."""
        if file in self.texts:
            return self.texts[file]
        keys, known = self.keys, [*self.keys.channel_names, self.keys.time_column or "time"]
        given, hinted = (each.model_dump(include=set(FORMAT_KEYS)) for each in (keys, self._hints))
        if hinted != given:
            own, wanted = keys.sensor_of(file), keys.channel_names
            if own or keys.sensor_column or all(":" in name for name in wanted):
                pairs = (name.partition(":")[::2] for name in wanted)
                wanted = tuple(column for sensor, column in pairs if own in ("", sensor.partition("/")[0]))
            with suppress(AugencError):
                text = sample_table(file, known=known, **hinted)
                if set(wanted) <= set(text[0].columns):
                    return text
        return sample_table(file, known=known, **given)

    def _lay_out(self, form: TableFormat, cells: pd.DataFrame) -> Sample:
        """Add the roles of the columns, and the clock, to a table's format."""
        keys, sensors = self.keys, self.keys.sensor_columns
        labels = label_columns(keys.label_column)
        label = None if keys.label_column is None else "".join(labels[:1])
        named = {"time": keys.time_column, "label": label, "subject": keys.subject_column}
        for role, name in [*named.items(), *(("sensor", name) for name in sensors), *(("label", n) for n in labels)]:
            if name and column_name(name) not in cells:
                raise AugencError(f"{form.path} has no column '{name}' (data.{role}_column). {suggest(name, cells)}")
        if trained := self.trained:
            for role, name in (("time", trained.time_column), ("subject", trained.subject_column)):
                if (name := column_name(name or "")) in cells and is_filled(cells[name]).any():
                    named[role] = name
            if not sensors and set(trained.sensor_columns) <= set(cells):
                sensors = trained.sensor_columns
        roles = {role: role for role in ("label", "subject", "recording", "split") if role in cells}
        roles |= {role: column_name(name) for role, name in named.items() if name is not None}
        clock, in_paths = roles.pop("time", None), {"label": keys.label_from_path, "subject": keys.subject_from_path}
        roles = {role: name for role, name in roles.items() if name and not in_paths.get(role)}
        source_rate = keys.source_rate or self._hints.source_rate
        is_numeric_label = "label" in roles and (len(labels) > 1 or keys.target == "number")
        labels = (roles.pop("label"), *labels[1:]) if is_numeric_label else ()
        layout = Layout(
            **vars(form), roles=roles, sensor_columns=sensors, label_columns=labels, source_rate=source_rate
        )
        sample = Sample(layout, cells)
        if clock is None:
            clock = clocks.find_clock(cells, [*keys.channel_names, *layout.text_columns, *labels])
            if clock and source_rate and (clock not in clocks.CLOCK_NAMES or self._hints.time_column == ""):
                return self._with_clock_or_rate(sample, clock)
        return self._with_clock(sample, clock) if clock else sample

    def _with_clock(self, sample: Sample, clock: str) -> Sample:
        layout, cells = replace(sample.layout, time_column=clock), sample.cells[clock]
        form = self.keys.time_format or self._hinted_format(cells)
        if form or not is_numeric(cells):
            form, parts = form or clocks.time_format(layout.path, cells), clocks.parts_per_second(cells)
            layout = replace(layout, time_format=form, parts_per_second=parts)
            return Sample(layout, sample.cells, as_seconds(cells, form, parts), Unit("s", "dates", is_stated=True))
        sample = Sample(layout, sample.cells, as_numbers(cells))
        own = clocks.guess_unit(clock, sample.stream_ticks, self.keys.rate or MOTION_RATE, layout.source_rate)
        unit = self._guessed_unit(sample, own) if self.keys.time_unit == "auto" else self._given_unit(sample, own)
        return replace(sample, layout=replace(layout, time_unit=unit.name), unit=unit)

    def _hinted_format(self, cells: pd.Series) -> str | None:
        """The `time_format` of the training files, if these times are written alike."""
        form = self._hints.time_format
        if not form or (form == "ISO8601" and is_numeric(cells)):
            return None
        return form if as_seconds(cells[is_filled(cells)], form).notna().all() else None

    def _with_clock_or_rate(self, unclocked: Sample, clock: str) -> Sample:
        """Choose between a `source_rate` and a column that nobody named, but that looks like a clock."""
        try:
            sample = self._with_clock(unclocked, clock)
        except WrongOption:
            raise
        except AugencError:  # dates that cannot be read say nothing against the rate
            return unclocked
        unit, step, given = sample.unit, clocks.usual_step(sample.stream_ticks), unclocked.layout.source_rate
        assert given
        rate, was_ignored = sample.rate_in(unit.name), self._hints.time_column == ""
        is_too_coarse = step * SECONDS_PER[unit.name] > 1 and step * SECONDS_PER[unit.name] * rate > 2
        if not rate or is_too_coarse or (abs(rate / given - 1) < SAME_RATE and (was_ignored or not self.trained)):
            return unclocked
        is_named = clocks.is_named_as_clock(clock) and step != 1 and not was_ignored
        if unit.is_stated or self.keys.time_unit != "auto" or (is_named and unit.reason):
            return sample
        if self.trained and not self.keys.source_rate and step != 1 and abs(rate / given - 1) > RATE_TOLERANCE:
            raise WrongOption(
                f"{sample.layout.path}: '{clock}' may be a clock, and does not fit the {given:g} Hz of the training "
                "files. Give its unit with --time-unit or, if it is no clock, the rows per second with --source-rate."
            )
        return unclocked

    def _given_unit(self, sample: Sample, own: Unit) -> Unit:
        """`time_unit`, unless it contradicts the unit that the file shows, `own`."""
        given, fastest = self.keys.time_unit, MAX_DOWNSAMPLING * (self.keys.rate or MOTION_RATE)
        is_too_fast = not self.for_init and sample.rate_in(given) > fastest and self._fits(sample, own.name)
        is_contradicted = own.is_stated and not self._overrules(sample, given)
        if own.name != given and own.reason and (is_too_fast or is_contradicted):
            fix = "Correct data.time_unit, or name the clock in data.time_column too if the file is wrong"
            fix = f"Set data.time_unit = {own.name!r}, or give data.source_rate" if is_too_fast else fix
            raise WrongOption(
                f"{sample.layout.path}: '{sample.layout.time_column}' counts in {own.name} ({own.reason}), not in "
                f"{given}. {'Leave out --time-unit' if self.trained else fix}."
            )
        return Unit(given, "as given", own.is_stated)

    def _guessed_unit(self, sample: Sample, own: Unit) -> Unit:
        """The unit that the file shows, `own`, or that of the training files where the file states none."""
        hint = self._hints.time_unit
        if hint != "auto" and (self._overrules(sample, hint) or (not own.is_stated and self._fits(sample, hint))):
            return Unit(hint, "as given")
        if own.is_stated or self.for_init:
            return own
        if not self.trained:
            if not own.reason and self._fits(sample, own.name):  # a rate that does not fit is refused in resampling
                raise sample.unknown_unit()
            return own
        is_as_trained = abs(sample.rate_in(own.name) / (sample.layout.source_rate or math.inf) - 1) <= RATE_TOLERANCE
        is_doubtful = self._fits(sample, "min") or (own.reason and hint not in ("auto", own.name))
        if is_doubtful and not (is_as_trained or self._fits(sample, own.name)):
            file, clock = sample.layout.path, sample.layout.time_column
            raise WrongOption(f"{file}: the unit of '{clock}' cannot be told. Give it with --time-unit.")
        return own

    def _fits(self, sample: Sample, unit: str) -> bool:
        """True if a clock in `unit` gives a rate that can plausibly be resampled to `data.rate`."""
        return 1 / MAX_UPSAMPLING <= sample.rate_in(unit) / (self.keys.rate or MOTION_RATE) <= MAX_DOWNSAMPLING

    def _overrules(self, sample: Sample, unit: str) -> bool:
        """True if the config names both this clock and this `unit`. In a new file, it overrules only a header."""
        clock = sample.layout.time_column
        is_named = (column_name(self._hints.time_column or ""), self._hints.time_unit) == (clock, unit)
        return is_named and (bool(clocks.unit_in_name(clock)) or not self.trained)
