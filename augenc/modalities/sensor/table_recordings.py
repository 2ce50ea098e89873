"""The rows of tables as recordings, with a stream for each sensor and for each slow channel."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from augenc.data.corpus import Skipped
from augenc.data.splits import parse_split, split_of
from augenc.data.tables import Spellings, column_name
from augenc.errors import AugencError
from augenc.modalities.sensor.recording import Recording, Stream, measured_rate
from augenc.modalities.sensor.table_options import RATE_TOLERANCE, TableOptions, WrongOption
from augenc.table_columns import Columns, Layout, read_columns, renamed, sensor_name

log = logging.getLogger("augenc")

NO_LABEL = ("NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL")
GROUP_ROLES = ("subject", "recording", "split")
NOTABLE_GAPS = 0.01  # of the rows
NO_CLOCK = (
    "has no 'time' column. Name its clock as data.time_column, or give its rows per second as data.source_rate "
    "(to a trained model, as --source-rate)."
)
Rows = slice | np.ndarray


def relative(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix() if file != root and file.is_relative_to(root) else file.name


def from_path(file: Path, options: TableOptions, role: str) -> str:
    pattern = getattr(options, f"{role}_from_path")
    match = pattern and re.search(pattern, relative(file, options.path))
    return (match[1] or "") if match else ""


def sensor_of(file: Path, options: TableOptions) -> str:
    return sensor_name([from_path(file, options, "sensor")])


def sittings_of(files: Sequence[Path], options: TableOptions) -> list[list[Path]]:
    """The files that were recorded together."""
    together = defaultdict(list)
    for file in files:
        sensor = from_path(file, options, "sensor")
        together[str(file).replace(sensor, "") if sensor else str(file)].append(file)
    return list(together.values())


def folder_split(file: Path, options: TableOptions, labels: Collection[str] = ()) -> str | None:
    """The split that a folder of `file` names. A folder that is called after its class, such as `train`, names none."""
    folders = relative(file, options.path).split("/")[:-1]
    if (label := next(iter(labels)) if len(labels) == 1 else from_path(file, options, "label")) in folders:
        folders.remove(label)
    return next(filter(None, map(split_of, folders)), None)


def channel_columns(file: Path, options: TableOptions, channels: Sequence[str] = ()) -> list[str]:
    """The columns that `file` must have for `channels`, by default those of the options."""
    own, names = sensor_of(file, options), [column_name(name) for name in channels or options.channels or ()]
    if not (own or options.sensor_column or all(":" in name for name in names)):
        return names
    pairs = (name.partition(":")[::2] for name in names)
    return list(dict.fromkeys(column for sensor, column in pairs if own in ("", sensor.partition("/")[0])))


def is_sparse(values: np.ndarray) -> bool:
    """Whether readings [T] mostly stand alone between empty cells, as those of a slower sensor do."""
    present = np.isfinite(values[:1_000_000])
    return bool((present[:-1] & ~present[1:]).sum() > max(1, 0.4 * present.sum()))


@dataclass(frozen=True)
class _Part:
    """The rows of one sensor in one recording."""

    layout: Layout
    channels: list[str]
    columns: Columns
    rows: Rows


class TableReader:
    def __init__(self, options: TableOptions, channels: Sequence[str]) -> None:
        self.options, self.spellings = options, defaultdict[str, Spellings](Spellings)
        has_sensors = bool(options.sensor_column or options.sensor_from_path)
        if has_sensors and not all(":" in name for name in channels):
            raise WrongOption("data.channels: with several sensors, write each as sensor:column, such as acc:x.")
        self.channels = [name.partition(":")[::2] if has_sensors else ("", name) for name in channels]

    def recordings(self, layouts: Sequence[Layout]) -> Iterator[Recording | Skipped]:
        """Of the files of one sitting."""
        found: dict[tuple[str, ...], dict[str, _Part]] = defaultdict(dict)
        for layout in layouts:
            for key, sensor, part in self._parts(layout):
                found[key][sensor] = part
        if not found:
            yield Skipped(str(layouts[0].path), "it has no rows")
        for (subject, _, split, _), parts in found.items():
            if absent := [sensor for sensor, _ in self.channels if sensor not in parts]:
                yield Skipped(str(layouts[0].path), f"a recording has no rows of the sensor '{absent[0]}'")
            else:
                yield self._recording(parts, subject, split)

    def _parts(self, layout: Layout) -> Iterator[tuple[tuple[str, ...], str, _Part]]:
        file, own = layout.path, sensor_of(layout.path, self.options)
        channels = list(dict.fromkeys(name for sensor, name in self.channels if own in ("", sensor.partition("/")[0])))
        if missing := [name for name in channels if name not in layout.columns]:
            raise AugencError(f"{file} has no column '{missing[0]}'. Give it these channels: {', '.join(channels)}.")
        if not layout.time_column and not layout.source_rate:
            raise AugencError(f"{file} {NO_CLOCK}")
        columns = read_columns(layout, channels)
        for role, cells in columns.names.items():
            columns.names[role] = renamed(cells, self._words(role, cells, file))
        keys = {role: columns.names[role] for role in (*GROUP_ROLES, "sensor") if role in columns.names}
        for number, rows in enumerate(_groups(list(keys.values()), len(columns.values), bool(layout.time_column))):
            first = {role: cells[rows.start if isinstance(rows, slice) else rows[0]] for role, cells in keys.items()}
            run = "" if layout.time_column or "sensor" in keys else str(number)
            key = (*(first.get(role, "") for role in GROUP_ROLES), run)
            yield key, sensor_name([own, first.get("sensor")]), _Part(layout, channels, columns, rows)

    def _words(self, role: str, cells: pd.Categorical, file: Path) -> list[str]:
        words = list(cells.categories)
        if role == "split":
            return [parse_split(word, str(file)) or "" for word in words]
        if role == "sensor":
            return words
        sampled = cells[:: 1 + len(cells) // 1_000_000]
        commonest = [words[code] for code in np.argsort(-sampled.value_counts().to_numpy(), kind="stable")]
        unify = self._labels if role == "label" else self.spellings[role].unify
        usual = dict(zip(commonest, unify(commonest, file), strict=True))
        return [usual[word] for word in words]

    def _labels(self, words: Sequence[str], file: Path) -> list[str]:
        """Each in its usual spelling, and "" for those that mean no label."""
        none = {*NO_LABEL, self.options.unlabelled}
        usual = self.spellings["label"].unify(["" if word in none else word for word in words], file)
        return ["" if word in none else word for word in usual]

    def _recording(self, parts: dict[str, _Part], subject: str, split: str) -> Recording:
        first = parts[self.channels[0][0]]
        file, labels = first.layout.path, first.columns.names.get("label")
        streams = [
            stream
            for sensor, named in groupby(self.channels, key=lambda channel: channel[0])
            for stream in self._streams(parts[sensor], [name for _, name in named])
        ]
        if first.layout.time_format and first.columns.times is not None:  # dates count from the file's first
            origin = first.columns.times[np.isfinite(first.columns.times).argmax()]
            streams = [replace(stream, times=stream.times - origin) for stream in streams]
        given, rate = self.options.source_rate, max(measured_rate(s.times[:1_000_000]) for s in streams)
        if given and rate and abs(rate / given - 1) > RATE_TOLERANCE:
            raise WrongOption(
                f"{file} is recorded at {rate:.3g} Hz by its times, but data.source_rate is {given:g} Hz. "
                "Correct or remove data.source_rate (--source-rate), or set data.time_unit (--time-unit)."
            )
        if self.options.subject_from_path and not (subject := from_path(file, self.options, "subject")):
            raise AugencError(f"data.subject_from_path finds nothing in {relative(file, self.options.path)}. Mend it.")
        label = self._labels([from_path(file, self.options, "label")], file)[0]
        unused = [part for sensor, part in parts.items() if sensor not in dict(self.channels)]
        rows = sum(len(part.columns.values[part.rows]) for part in unused)
        return Recording(
            file,
            self.spellings["subject"].unify([subject], file)[0],
            streams,
            label if labels is None else labels[first.rows],
            split or folder_split(file, self.options, () if labels is None else set(labels.categories) - {""}),
            {"of a sensor that is not in data.channels": rows} if rows else {},
        )

    def _streams(self, part: _Part, names: list[str]) -> Iterator[Stream]:
        values, clock = part.columns.values[part.rows], part.columns.times
        values = values if names == part.channels else values[:, [part.channels.index(name) for name in names]]
        times = np.arange(len(values)) / (part.layout.source_rate or 1) if clock is None else clock[part.rows]
        pace = [np.isfinite(column[:10_000]).tobytes() if is_sparse(column) else None for column in values.T]
        gaps = [0 if slow else np.isnan(column).mean() for slow, column in zip(pace, values.T, strict=True)]
        if max(gaps) > NOTABLE_GAPS:
            log.warning(
                f"{part.layout.path}: {max(gaps):.0%} of the rows lack a value, most often in "
                f"'{names[np.argmax(gaps)]}', and count as gaps. data.channels can leave a column out."
            )
        for _, alike in groupby(range(len(names)), key=pace.__getitem__):
            numbers = list(alike)
            yield Stream(values[:, numbers[0] : numbers[-1] + 1], times)


def _groups(keys: Sequence[pd.Categorical], length: int, may_be_scattered: bool) -> list[Rows]:
    """The rows that agree in all keys. Without a clock, only neighbouring rows are known to be continuous."""
    changes = np.zeros(length, bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key.codes[1:] != key.codes[:-1]
    starts = np.flatnonzero(changes)
    bounds, owners = np.r_[starts, length], np.zeros(len(starts), np.int64)
    for key in keys:
        owners = pd.factorize(owners * len(key.categories) + key.codes[starts])[0]
    if not may_be_scattered or not length or owners.max() + 1 == len(starts):
        return [slice(start, stop) for start, stop in zip(starts, bounds[1:], strict=True)]
    owners = owners.astype(np.min_scalar_type(owners.max())).repeat(np.diff(bounds))
    return list(np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1]))
