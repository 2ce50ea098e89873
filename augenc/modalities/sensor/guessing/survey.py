"""The options of a folder of tables, completed from samples of a few of them."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from augenc.data.tables import UNREAD_SUFFIXES, Table, column_name
from augenc.errors import AugencError
from augenc.modalities.sensor.guessing.contents import counts, find_sensor_columns, has_own_labels, is_code, is_numeric
from augenc.modalities.sensor.guessing.groups import find_class_folders, find_subject, steady_candidates, steady_columns
from augenc.modalities.sensor.guessing.sample import Sample, look_at, sample_text
from augenc.modalities.sensor.table_options import InputOptions, TableOptions, WrongOption
from augenc.modalities.sensor.table_recordings import (
    NO_CLOCK,
    folder_split,
    from_path,
    is_sparse,
    relative,
    sensor_of,
    sittings_of,
)
from augenc.table_columns import Layout, as_numbers, is_filled, sensor_name

log = logging.getLogger("augenc")

SAMPLED_FILES = 12
PLAIN_SUFFIXES = (".csv", ".tsv")
FEWEST_ROWS = 8  # of a sensor's file, as against one of metadata


class Survey:
    """With `for_init`, columns such as `activity` and `user` get their roles too; a config has to name them.

    Attributes:
        options: As given, with the roles and sensors that were found.
        channels: As given, or the columns that hold readings.
        left_out: The other columns, each with the reason.
        beside: The files that are no recordings, each with the reason.
        subject_reason: What the column or the part of the paths holds that was found to be the subject.
    """

    def __init__(self, files: Sequence[Path], options: TableOptions, for_init: bool = False) -> None:
        self.files, self.options, self.for_init = files, options, for_init
        self.left_out: dict[str, str] = {}
        self.beside: dict[Path, str] = {}
        self._samples: dict[Path, Sample] = {}
        self.subject_reason = ""
        self._grouping: set[str] = set()
        self._texts: dict[Path, tuple[Layout, pd.DataFrame]] = {}
        self._set_aside_other_formats()
        if options.sensor_from_path is None and not options.sensor_column and self._may_find_sensors():
            self._settle(sensor_from_path=self._sensor_pattern())
        if self.options.sensor_from_path:
            self._set_aside_other_sensors()
        self._settle_roles(self._spread()[0])
        self._settle_sensors(self._spread()[0])
        if options.find_groups and not isinstance(options, InputOptions):
            self._settle_class_folders()
            self._settle_subject()
        is_label_guessed = self.options.label_column != options.label_column
        if is_label_guessed and self._is_one_file and self._lacks_subject(self._spread()[0]):
            self._settle(subject_column="")
        self.samples = self._spread()
        self.channels = tuple(map(column_name, options.channels)) if options.channels else self._channels()

    @property
    def _is_one_file(self) -> bool:
        return len(self.files) == len(self.beside) + 1

    def layout(self, file: Path) -> Layout:
        layout, options = (self._samples.get(file) or self._look_at(file)).layout, self.options
        if not any(sample.ticks is not None or sample.layout.source_rate for sample in self.samples):
            raise WrongOption(f"{file} {NO_CLOCK}")
        has_subject = "subject" in layout.roles or options.subject_from_path or options.subject_column == ""
        if self._is_one_file and "label" in layout.roles and not (has_subject or "split" in layout.roles):
            raise WrongOption(
                f"{file} has labels but no 'subject' column, so train and test cannot be kept apart. Set "
                'data.subject_column. With data.subject_column = "", whole recordings are held out.'
            )
        return layout

    def sample(self, file: Path) -> Sample:
        if file not in self._samples:
            self._texts[file] = self._texts.get(file) or sample_text(file, self.options)
            self._samples[file] = self._look_at(file)
        return self._samples[file]

    def _look_at(self, file: Path) -> Sample:
        return look_at(*(self._texts.get(file) or sample_text(file, self.options)), self.options, self.for_init)

    def _settle(self, **found: Any) -> None:
        if found := {key: value for key, value in found.items() if value is not None}:
            self.options = self.options.model_copy(update=found)
            self._samples.clear()

    def _may_find_sensors(self) -> bool:
        return all(":" in name for name in self.options.channels or ())

    def _usable(self, file: Path) -> Sample | None:
        with suppress(AugencError):
            sample = self.sample(file)
            has_readings = any(is_numeric(sample.cells[name]) for name in sample.others)
            if has_readings and (sample.ticks is not None or sample.layout.source_rate):
                return sample
        return None

    def _set_aside_other_formats(self) -> None:
        plain = {file.with_suffix("") for file in self.files if file.suffix.lower() in PLAIN_SUFFIXES}
        for file in self.files if self.options.path.is_dir() and plain else ():
            suffix = file.suffix.lower()
            if suffix in UNREAD_SUFFIXES:
                self.beside[file] = f"{suffix} files are not read"
            elif suffix not in PLAIN_SUFFIXES and plain & {file.with_suffix(""), file.with_suffix("").with_suffix("")}:
                self.beside[file] = "a CSV of the same name is read instead"
            elif suffix in (".txt", ".npy", ".xlsx") and not self._usable(file):
                self.beside[file] = "it is no table of readings with a clock"

    def _set_aside_other_sensors(self) -> None:
        wanted = {re.split("[:/]", column_name(name))[0] for name in self.options.channels or ()}
        for file in self.files:
            sensor = sensor_of(file, self.options)
            if not sensor or (wanted and sensor not in wanted):
                self.beside[file] = "it is of none of the sensors in data.sensor_from_path and data.channels"

    def _spread(self) -> list[Sample]:
        """Samples of files from all over the folder, with every sensor among them."""
        files = [file for file in self.files if file not in self.beside]
        if not files:
            raise AugencError(
                f"data.sensor_from_path finds no sensor of data.channels in {self.options.path}. Mend it."
            )
        firsts = {from_path(file, self.options, "sensor"): file for file in reversed(files)}
        picks = {files[n * (len(files) - 1) // (SAMPLED_FILES - 1)] for n in range(SAMPLED_FILES)}
        samples = [sample for file in sorted({*picks, *firsts.values()}) if (sample := self._usable(file))]
        filled = (file for file in files if file.suffix.lower() not in UNREAD_SUFFIXES and file.stat().st_size)
        return samples or [self.sample(next(filled, files[0]))]

    def _sensor_pattern(self) -> str | None:
        """Files whose paths differ in one word, and which hold other columns or are called after motion sensors."""
        paths = {relative(file, self.options.path): file for file in self.files if file not in self.beside}
        for path in list(paths)[:3]:
            words = [*re.findall(r"(?:^|/)([A-Za-z _]+)\.[^/]*$", path), *re.findall("[A-Za-z]+", path.split(".")[0])]
            for word in sorted(set(words), key=lambda word: (len(word), word), reverse=True)[::-1]:
                start, *rest = map(re.escape, re.split(f"(?<![A-Za-z]){word}(?![A-Za-z])", path))
                pattern = re.compile(start + "([A-Za-z][A-Za-z _]*)" + r"\1".join(rest))
                siblings = {match[1]: file for other, file in paths.items() if (match := pattern.fullmatch(other))}
                if rest and 1 < len(siblings) <= 2 * SAMPLED_FILES and (names := self._sensors_among(siblings)):
                    return f"(?<![A-Za-z])({'|'.join(sorted(names, key=len, reverse=True))})(?![A-Za-z])"
        return None

    def _sensors_among(self, files: dict[str, Path]) -> list[str]:
        def motions(names: Iterable[str]) -> set[str]:
            return {match[0].lower() for name in names if (match := re.search("(?i)acc|gyr|^mag", name))}

        names: list[str] = []
        columns: list[str] = []
        for name, file in files.items():
            if (sample := self._usable(file)) and len(sample.cells) >= FEWEST_ROWS:
                names, columns = [*names, name], columns + self._readings([sample])[0]
            if len(set(columns)) < len(columns) and len(motions(files)) < 2:
                return []  # the usual case, so the other files are not read
        # `sit_acc`, `sit_gyro` and `walk_acc` are not three sensors.
        parts = [part for name in names for part in name.lower().split("_")]
        are_sensors = len(motions(names)) > 1 or len(set(columns)) == len(columns)
        return names if are_sensors and len(names) > 1 and len(parts) == len(set(parts)) else []

    def _settle_roles(self, sample: Sample) -> None:
        options, cells, found = self.options, sample.cells, {}
        has_label = "label" in sample.layout.roles or options.label_from_path
        table = Table(sample.layout.path, list(cells), "", 0, "")
        for column, role in sorted(
            table.near_misses("label", "subject", "split"), key=lambda p: is_numeric(cells[p[0]])
        ):
            key = f"{role}_column"
            is_open = role != "split" and getattr(options, key) is None and not getattr(options, f"{role}_from_path")
            if not is_open or key in found or column not in sample.others or column in (options.channels or ()):
                continue
            is_steady = (cells[column] != cells[column].shift()).mean() < 0.2 or not is_numeric(cells[column])
            if is_steady and (self.for_init or (role == "subject" and has_label)):
                found[key] = column
            elif is_numeric(cells[column]) and not options.channels:
                raise AugencError(
                    f"{table.path}: the column '{column}' would become a channel. If it is the {role}, set "
                    f'data.{key} = "{column}". Otherwise list the channels in data.channels.'
                )
        self._settle(**found)

    def _paths(self) -> dict[Path, str]:
        """A file of each recording, with its path below the data's folder."""
        sittings = sittings_of([file for file in self.files if file not in self.beside], self.options)
        return {file: relative(file, self.options.path) for file, *_ in sittings}

    def _label_like(self, sample: Sample) -> list[str]:
        return [name for name, _ in Table(sample.layout.path, list(sample.cells), "", 0, "").near_misses("label")]

    def _settle_class_folders(self) -> None:
        options, samples = self.options, self._spread()
        if options.label_column is not None or options.label_from_path is not None:
            return
        if any("label" in s.layout.roles or (s.cells[self._label_like(s)].nunique() > 1).any() for s in samples):
            return
        paths = self._paths()
        known = {
            path: [from_path(file, options, "subject")] for file, path in paths.items() if options.subject_from_path
        }
        for sample in samples:
            if column := sample.layout.roles.get("subject"):
                known[relative(sample.layout.path, options.path)] = list(sample.cells[column].unique())
        self._settle(label_from_path=find_class_folders(list(paths.values()), known))

    def _lacks_subject(self, sample: Sample) -> bool:
        options = self.options
        return options.subject_column is None and not options.subject_from_path and "subject" not in sample.cells

    def _settle_subject(self) -> None:
        """A column that groups the rows is no channel and, where labelled rows have no subject, may give it."""
        options, samples = self.options, self._spread()
        first, paths = samples[0], self._paths()
        has_labels = "label" in first.layout.roles or options.label_from_path
        is_open = has_labels and self._lacks_subject(first)
        if options.channels and not is_open:
            return
        chosen = [column_name(name).rpartition(":")[2] for name in options.channels or ()]
        names = steady_candidates(samples, [*chosen, *self._label_like(first)])
        steady = steady_columns(samples, names)
        self._grouping = {each.name for each in steady if each.is_clear or self._lacks_subject(first)}
        if not is_open:
            return
        has_split = "split" in first.layout.roles or any(folder_split(file, options) for file in paths)
        labels = {file: from_path(file, options, "label") for file in paths}
        # A split that the user gave is kept whatever the answer, so nothing is asked.
        with suppress(*[AugencError] * (has_split and not options.replaces_split)):
            if found := find_subject(samples, paths, labels, names, steady, options.subject_from_path is None):
                self._settle(**{found.key: found.value})
                self.subject_reason = found.found

    def _settle_sensors(self, sample: Sample) -> None:
        """Rows of several sensors or devices must never be read as one signal."""
        options, file = self.options, sample.layout.path
        is_settled = options.sensor_column or not self._may_find_sensors()
        if options.sensor_column == "" or sample.ticks is None or (is_settled and not options.find_groups):
            return
        rows = sample.cells.loc[sample.longest_stream]
        channels = {column_name(name).rpartition(":")[2] for name in options.channels or ()}
        candidates = [name for name in (*sample.others, "id") if name in rows]
        found, unclear = find_sensor_columns(rows, sample.ticks[rows.index], candidates, channels)
        if (label := sample.layout.roles.get("label")) and self._lacks_subject(sample):
            # The sensors of one wearer share their labels. People who were recorded at the same time do not.
            for name in (name for name in (*found, unclear) if name and has_own_labels(rows[name], rows[label])):
                self._settle(subject_column=name)
                return self._settle_sensors(self.sample(file))
        columns = [name for name in rows if name in {*sample.layout.sensor_columns, *found, unclear}]
        if unclear or (found and is_settled):
            raise WrongOption(
                f"{file}: the values of '{unclear or found[0]}' take turns, as those of several sensors or devices do. "
                f"To give each its own channels, set data.sensor_column = {json.dumps(columns, ensure_ascii=False)} "
                'and leave out data.channels. If all rows are one signal, set data.sensor_column = "".'
            )
        if columns:
            self._settle(sensor_column=columns[0] if len(columns) == 1 else tuple(columns))

    def _channels(self) -> tuple[str, ...]:
        by_sensor: dict[str, list[Sample]] = {}
        for sample in self.samples:
            columns, own = list(sample.layout.sensor_columns), sensor_of(sample.layout.path, self.options)
            for words, cells in sample.cells.groupby(columns, sort=False) if columns else [((), sample.cells)]:
                if not columns or len(cells) >= FEWEST_ROWS:
                    by_sensor.setdefault(sensor_name([own, *words]), []).append(replace(sample, cells=cells))
        channels = []
        for sensor, samples in by_sensor.items():
            names, left_out = self._readings(samples)
            channels += [f"{sensor}:{name}" if sensor else name for name in names]
            self.left_out |= left_out
        file = self.samples[0].layout.path
        if not channels:
            raise AugencError(f"{file} has no column of numbers to use as a channel. Check its rows and header.")
        if self.left_out:
            reasons = ", ".join(f"{name} ({reason})" for name, reason in self.left_out.items())
            log.warning(f"{file}: not used: {reasons}. data.channels chooses the columns.")
        return tuple(channels)

    def _readings(self, samples: Sequence[Sample]) -> tuple[list[str], dict[str, str]]:
        """The channels among the columns that most of the samples have, and why each other one is none."""
        first = max(samples, key=lambda one: sum(list(one.cells) == list(other.cells) for other in samples))
        samples = [sample for sample in samples if set(first.cells) <= set(sample.cells)]
        cells = pd.concat([sample.cells for sample in samples], keys=range(len(samples)))
        files = pd.Series(cells.index.get_level_values(0), cells.index)
        keys = {role: [cells[name]] for role, name in first.layout.roles.items() if role in ("label", "subject")}
        keys["recording"] = [files, *(cells[name] for name in first.layout.text_columns)]
        reasons, slow, ends = {}, set(), np.cumsum([len(sample.cells) for sample in samples[:-1]], dtype=int)
        for name in first.others:
            if not is_numeric(cells[name]):
                reasons[name] = "not numeric" if is_filled(cells[name]).any() else "empty"
                continue
            values = as_numbers(cells[name])
            if is_sparse(numbers := values.to_numpy()):
                slow.add(name)
            elif 2 * sum(counts(part[~np.isnan(part)]) for part in np.split(numbers, ends)) > len(samples):
                reasons[name] = "a counter or a clock"
            if role := next((role for role, columns in keys.items() if is_code(values, columns)), None):
                reasons[name] = f"follows from the {role}"
            elif name in self._grouping:
                reasons[name] = "it groups the rows"
        names = [name for name in first.others if name not in reasons]
        # With nothing else in the table, these are what was measured.
        names = names or [name for name in reasons if reasons[name] not in ("not numeric", "empty")]
        names = sorted(names, key=slow.__contains__) if self.for_init else names
        return names, {name: reason for name, reason in reasons.items() if name not in names}
