"""Read sensor tables as recordings, with a stream for each sensor and each slow channel. Nothing here guesses."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from augenc.data.samples import Skipped
from augenc.data.source import failure
from augenc.data.target import kind_of
from augenc.errors import AugencError
from augenc.modalities.sensor.recording import Recording, Stream, labels_at
from augenc.modalities.sensor.track import measured_rate
from augenc.setup.names import Spellings, parse_split
from augenc.setup.sensor_keys import NO_CLOCK, RATE_TOLERANCE, TableKeys, WrongOption, sensor_name
from augenc.table_columns import Columns, Layout, categorical, is_sparse, moment_of, read_columns

log = logging.getLogger("augenc")

NO_LABEL = ("NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL")
GROUP_ROLES = ("subject", "recording", "split")
NOTABLE_GAPS = 0.01  # of the rows
UNIX_TIMES = 1e9, 4e9  # seconds; a plain clock in this range counts from 1970


def read_tables(
    files: Sequence[Path], keys: TableKeys, layout_of: Callable[[Path], Layout], may_skip: bool
) -> Iterator[Recording | Skipped]:
    """Read the recordings in `files`. With `may_skip`, a faulty file is reported as `Skipped` and raises nothing."""
    reader = _TableReader(keys)
    for together in keys.recorded_together(files):
        try:
            if all(file.stat().st_size for file in together):
                yield from reader.recordings([layout_of(file) for file in together])
            else:
                yield Skipped(str(together[0]), "it is empty")
        except (AugencError, OSError) as error:
            if isinstance(error, WrongOption) or not may_skip:
                raise
            yield failure(together[0], error)


@dataclass(frozen=True)
class _Part:
    """The rows of one sensor in one recording, within the `columns` of their whole file."""

    layout: Layout
    channels: list[str]
    columns: Columns
    labels: pd.Categorical | pd.DataFrame | None
    rows: slice | np.ndarray


class _TableReader:
    """Keeps one spelling of each label and subject across all the files that it reads."""

    def __init__(self, keys: TableKeys) -> None:
        self.keys, self.spellings = keys, defaultdict[str, Spellings](Spellings)
        has_sensors = bool(keys.sensor_column or keys.sensor_from_path)
        if has_sensors and not all(":" in name for name in keys.channel_names):
            raise WrongOption("data.channels: with several sensors, write each as sensor:column, such as acc:x.")
        self.channels = [name.partition(":")[::2] if has_sensors else ("", name) for name in keys.channel_names]

    def recordings(self, layouts: Sequence[Layout]) -> Iterator[Recording | Skipped]:
        """Read files that were recorded together."""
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
        """Read one file, and part its rows: each part with the key of its recording, and its sensor."""
        file, own = layout.path, self.keys.sensor_of(layout.path)
        channels = list(dict.fromkeys(name for sensor, name in self.channels if own in ("", sensor.partition("/")[0])))
        if missing := [name for name in channels if name not in layout.columns]:
            raise AugencError(f"{file} has no column '{missing[0]}'. Give it these channels: {', '.join(channels)}.")
        if not layout.time_column and not layout.source_rate:
            raise AugencError(f"{file} {NO_CLOCK}")
        if both := [name for name in layout.label_columns if name in channels]:
            raise WrongOption(
                f"'{both[0]}' is a label, so it cannot be read as a channel too. Take it out of data.channels."
            )
        columns = read_columns(layout, [*channels, *layout.label_columns])
        keys = {r: self._unified(r, columns.texts[name], file) for r, name in layout.roles.items() if columns.texts}
        labels = (
            self._numeric_labels(layout, columns.values[:, len(channels) :])
            if layout.label_columns
            else keys.pop("label", None)
        )
        if columns.texts and layout.sensor_columns:
            keys["sensor"] = _sensors([columns.texts[name] for name in layout.sensor_columns])
        columns = replace(columns, values=columns.values[:, : len(channels)], texts={})  # frees the texts
        for number, rows in enumerate(_groups(list(keys.values()), len(columns.values), bool(layout.time_column))):
            first = {role: cells[rows.start if isinstance(rows, slice) else rows[0]] for role, cells in keys.items()}
            run = "" if layout.time_column or "sensor" in keys else str(number)
            key = (*(first.get(role, "") for role in GROUP_ROLES), run)
            yield key, sensor_name([own, first.get("sensor", "")]), _Part(layout, channels, columns, labels, rows)

    def _numeric_labels(self, layout: Layout, values: np.ndarray) -> pd.Categorical | pd.DataFrame:
        """The label columns [T, K] as they are if the target varies along a recording, and else as a text per row."""
        kind, mark = kind_of(self.keys), pd.to_numeric(self.keys.unlabelled or "", errors="coerce")
        frame = pd.DataFrame(
            np.where(np.isfinite(values) & (values != mark), values, np.nan), None, layout.label_columns
        )
        if kind.varies:
            return frame
        codes = frame.groupby(list(frame), dropna=False, sort=False).ngroup().to_numpy()
        firsts = np.unique(codes, return_index=True)[1]
        cells = {name: [f"{value:g}" for value in frame[name].iloc[firsts]] for name in layout.label_columns}
        return categorical(codes, kind.joined(cells, lambda code: f"{layout.path}, row {firsts[code] + 1}"))

    def _unified(self, role: str, cells: pd.Categorical, file: Path) -> pd.Categorical:
        """The column of a role, with each word in its usual spelling."""
        words = list(cells.categories)
        if role == "split":
            return categorical(cells.codes, [parse_split(word, str(file)) or "" for word in words])
        sampled = cells[:: 1 + len(cells) // 1_000_000]
        commonest = [words[code] for code in np.argsort(-sampled.value_counts().to_numpy(), kind="stable")]
        unify = self._labels if role == "label" else self.spellings[role].unify
        usual = dict(zip(commonest, unify(commonest, file), strict=True))
        return categorical(cells.codes, [usual[word] for word in words])

    def _labels(self, words: Sequence[str], file: Path) -> list[str]:
        """Each label in its usual spelling, and "" for those that mean no label."""
        none = {*NO_LABEL, self.keys.unlabelled}
        cells, unify = (
            ["" if word in none else word for word in words],
            partial(self.spellings["label"].unify, source=file),
        )
        usual = kind_of(self.keys).tidied(cells, lambda _: str(file), unify)
        return ["" if word in none else word for word in usual]

    def _recording(self, parts: dict[str, _Part], subject: str, split: str) -> Recording:
        first = parts[self.channels[0][0]]
        file, labels = first.layout.path, first.labels
        streams = [
            stream
            for sensor, named in groupby(self.channels, key=lambda channel: channel[0])
            for stream in self._streams(parts[sensor], [name for _, name in named])
        ]
        times, zero = first.columns.times, None
        origin = np.nan if times is None else float(times[np.isfinite(times).argmax()])
        if first.layout.time_format and times is not None:  # dates count from the file's first
            streams = [replace(stream, times=stream.times - origin) for stream in streams]
            zero = moment_of(origin, first.layout, first.columns.first_time)
        elif UNIX_TIMES[0] < origin < UNIX_TIMES[1]:
            zero = datetime.fromtimestamp(0, UTC)
        given, rate = self.keys.source_rate, max(measured_rate(s.times[:1_000_000]) for s in streams)
        if given and rate and abs(rate / given - 1) > RATE_TOLERANCE:
            raise WrongOption(
                f"{file} is recorded at {rate:.3g} Hz by its times, but data.source_rate is {given:g} Hz. "
                "Correct or remove data.source_rate (--source-rate), or set data.time_unit (--time-unit)."
            )
        if (pattern := self.keys.subject_from_path) and not (subject := self.keys.in_path(file, pattern)):
            raise AugencError(f"data.subject_from_path finds nothing in {self.keys.relative(file)}. Mend it.")
        label = self._labels([self.keys.in_path(file, self.keys.label_from_path)], file)[0]
        unused = [part for sensor, part in parts.items() if sensor not in dict(self.channels)]
        rows = sum(len(part.columns.values[part.rows]) for part in unused)
        return Recording(
            file,
            self.spellings["subject"].unify([subject], file)[0],
            streams,
            label if labels is None else labels_at(labels, first.rows),
            split
            or self.keys.folder_split(
                file, set(labels.categories) - {""} if isinstance(labels, pd.Categorical) else ()
            ),
            {"of a sensor that is not in data.channels": rows} if rows else {},
            zero,
        )

    def _streams(self, part: _Part, names: list[str]) -> Iterator[Stream]:
        """One stream for each run of the channels `names` that have their readings in the same rows."""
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


def _sensors(columns: Sequence[pd.Categorical]) -> pd.Categorical:
    """The name of each row's sensor, from its cells in the sensor columns."""
    shape = [len(column.categories) for column in columns]
    codes, distinct = pd.factorize(np.ravel_multi_index([column.codes for column in columns], shape))
    words = [column.categories[at] for column, at in zip(columns, np.unravel_index(distinct, shape), strict=True)]
    return categorical(codes, list(map(sensor_name, zip(*words, strict=True))))


def _groups(keys: Sequence[pd.Categorical], length: int, may_be_scattered: bool) -> list[slice | np.ndarray]:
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
