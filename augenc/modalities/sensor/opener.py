"""Open new files for a trained encoder: tables, and the raw files of the public sets. Their labels are not read."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import torch

from augenc.config.models import validate
from augenc.data.listing import Item, expand, warn_of
from augenc.data.samples import Samples, Skipped
from augenc.data.source import Opener, failure
from augenc.data.sweep import Sweep, WindowBatch, sweep_steps
from augenc.errors import AugencError
from augenc.modalities.sensor.dataset import INERTIAL, SensorOptions, Windows
from augenc.modalities.sensor.public import PUBLIC_SETS, PublicSet, RealWorld, RealWorldOptions
from augenc.modalities.sensor.recording import Recording
from augenc.modalities.sensor.resampling import FileClock, NoWindow, resample_all, segments_of
from augenc.modalities.sensor.series import SeriesItem, as_arrays, row_items, ts_items
from augenc.setup.sensor_keys import CLOCK_KEYS, FORMAT_KEYS, TABLE_SUFFIXES, TableKeys
from augenc.setup.series_files import SeriesRows, has_series_in_rows, is_ts, new_label_column, tables_in

# The modules that read and sample tables import pandas, which is slow and which video never needs.
if TYPE_CHECKING:
    from augenc.setup.sensor_samples import Sampler

log = logging.getLogger("augenc")

HINT_KEYS = (*CLOCK_KEYS, *FORMAT_KEYS, "sensor_column", "sensor_from_path", "subject_column")
READING_KEYS = (*HINT_KEYS, "max_gap", "position")
PUBLIC_SUFFIXES = frozenset({".zip"})
POSITION = RealWorldOptions.model_fields["position"]


@dataclass(frozen=True)
class RecordingFiles(Item):
    """The files that were recorded together. They go by the `path` of one of them.

    Attributes:
        files: One for each sensor, or a single one.
        root: The folder below which `pattern` finds the sensor in their paths.
        public_set: The data set whose raw format they have, unless they are tables.
    """

    files: tuple[Path, ...] = ()
    root: Path | None = None
    pattern: str | None = None
    public_set: type[PublicSet] | None = None


class SensorOpener(Opener):
    """Opens each recording, which may lie in several files, as the windows that cover it."""

    def items(self, paths: Sequence[Path]) -> list[Item | Skipped]:
        if series := self._series_items(paths):
            return [*series]
        if not self.spec.rate:
            raise AugencError(
                "The encoder was trained on series without a rate, so it cannot be told how to resample a recording. "
                "Give arrays or a table with a series in each row, or train again with from_arrays(..., rate=...)."
            )
        named = [path for path in paths if path.is_file()]
        together = self._public_items(named)
        if named and any(":" in name for name in self.spec.channel_names):
            together |= {file: item for item in self._table_items(named, named[0]) for file in item.files}
        listed: list[Item | Skipped] = []
        for path in paths:
            try:
                files = expand([path], TABLE_SUFFIXES | (PUBLIC_SUFFIXES if self._public_sets() else set()), "CSV")
            except AugencError as error:
                listed.append(failure(path, error))
                continue
            if path.is_dir():
                listed += self._folder_items(files, path)
            elif (item := together.get(path) or RecordingFiles(path, files=(path,))).path == path:
                listed.append(item)
        return listed

    def read(self, items: Sequence[Item]) -> tuple[Samples, list[Skipped]]:
        (item,), spec, gap = items, self.spec, self._longest_gap()
        if isinstance(item, SeriesItem):
            return as_arrays([item]).read(spec), []
        try:
            resampled = resample_all(self._recordings(item), spec, gap)
        except NoWindow:
            raise AugencError(
                f"it is too short for a window, which takes {spec.span / (spec.rate or 1):g} s of rising times "
                f"without a gap of over {gap:g} s"
            ) from None
        windows = Windows([replace(segment, split=None, path=item.path) for segment in resampled.segments], spec)
        samples, rows = windows.unlabelled(None, context=0), resampled.accounts["rows"].wanted()
        owners, used = np.zeros(len(samples), int), np.full(len(samples), rows.used / rows.read)
        return replace(samples, owners=owners, used=used, starts=windows.seconds(samples)), []

    def windows(self, item: Item, sweep: Sweep) -> Iterator[WindowBatch]:
        if isinstance(item, SeriesItem):
            yield from as_arrays([item]).sweep(self.spec, sweep)
            return
        rate, gap = self.spec.rate, self._longest_gap()
        assert rate
        recordings = [each for each in self._recordings(item) if isinstance(each, Recording)]
        clock = FileClock(rate)
        found = [(each, part) for each in recordings for part in clock.placed(each, segments_of(each, rate, gap)[0])]
        if not (segments := [segment for _, segment in found]):
            raise AugencError(f"it has no two rows whose times rise by at most {gap:g} s")
        if clock.restarts:
            log.warning(
                f"The clock of {segments[0].path} starts again {clock.restarts} times, as with several recordings in "
                "one file. Their times are laid end to end."
            )
        total, done = sum(len(segment.signal) for segment in segments), 0
        # A scrap between two gaps would be mostly padding, so it counts as part of the gap.
        shortest = min(self.spec.span // 2, max(len(segment.signal) for segment in segments))
        for recording, segment in found:
            signal = torch.from_numpy(segment.signal)
            zero = recording.zero and recording.zero + timedelta(seconds=segment.began - segment.start)
            if len(signal) >= shortest:
                for batch in sweep_steps(str(item.path), signal.__getitem__, len(signal), rate, sweep, segment.start):
                    yield replace(batch, share=(done + batch.share * len(signal)) / total, zero=zero)
            done += len(signal)

    def _series_items(self, paths: Sequence[Path]) -> list[SeriesItem]:
        """The rows of tables that hold a series in each, for an encoder that has learned from whole series."""
        files = [] if self.spec.channel_names else [file for path in paths for file in tables_in(path)]
        trained, encoding, items = self.reading.get("label_column"), self.reading.get("encoding", "utf-8"), []
        if not all(is_ts(file) or trained is not None or has_series_in_rows(file) for file in files):
            return []
        for file in files:
            if is_ts(file):
                items += ts_items(file, encoding)
            else:
                table = SeriesRows.read(file, encoding)
                items += row_items(table, new_label_column(table, trained, self.spec.span))
        return items

    def _longest_gap(self) -> float:
        keys = {"rate": self.spec.rate, "window": self.spec.span, "max_gap": self.reading.get("max_gap")}
        return SensorOptions.model_validate({"path": "", **keys}).longest_gap

    def _recordings(self, item: Item) -> list[Recording | Skipped]:
        assert isinstance(item, RecordingFiles)
        return self._read_public(item, item.public_set) if item.public_set else self._read_tables(item)

    def _sampler(self, root: Path, pattern: str | None = None) -> "Sampler":
        """The encoder's channels and the caller's word on the clock are given. The training keys are hints."""
        from augenc.setup.sensor_samples import Sampler

        hints = {key: self.reading[key] for key in HINT_KEYS if self.reading.get(key) is not None}
        keys: dict[str, Any] = {"path": root, "rate": self.spec.rate, "channels": self.spec.channel_names or None}
        keys |= {"label_column": "", "sensor_from_path": pattern}
        keys |= {"sensor_column": ""} if hints.get("sensor_column") == "" else {}
        given = validate(TableKeys, keys | self.reading.get("given", {}))
        return Sampler(given, trained=validate(TableKeys, hints | {"path": root}))

    def _table_items(self, files: Sequence[Path], root: Path) -> list[RecordingFiles]:
        """Group tables by recording, without the notes and copies among them."""
        from augenc.setup.sensor_tables import files_beside, guess_sensor_files

        sampler = self._sampler(root)
        sampler = sampler.with_keys(**guess_sensor_files(files, sampler))
        beside, pattern = files_beside(files, sampler), sampler.keys.sensor_from_path
        if not (tables := [file for file in files if file not in beside]):  # each then says what is wrong with it
            return [RecordingFiles(file, files=(file,), root=root) for file in files]
        warn_of([Skipped(str(file), reason) for file, reason in beside.items()])
        groups = sampler.keys.recorded_together(tables)
        return [RecordingFiles(group[0], files=tuple(group), root=root, pattern=pattern) for group in groups]

    def _read_tables(self, item: RecordingFiles) -> list[Recording | Skipped]:
        from augenc.modalities.sensor.table_reader import read_tables
        from augenc.setup.sensor_tables import survey

        if not item.path.stat().st_size:
            raise AugencError("it is empty")
        sampler = survey(item.files, self._sampler(item.root or item.path, item.pattern)).sampler
        if not self.spec.channel_names:
            _require_channels(sampler.keys.channel_names, self.spec.channels)
        found = list(read_tables(item.files, sampler.keys, sampler.layout, may_skip=False))
        skipped = [each for each in found if isinstance(each, Skipped)]
        if len(skipped) == len(found):
            raise AugencError(skipped[0].reason)
        return found

    def _public_sets(self) -> Sequence[type[PublicSet]]:
        """The sets whose raw files the encoder can take: none if it learned from tables, whose units may be any."""
        if "time_column" in self.reading:  # only a data set of tables has this key
            return ()
        return {INERTIAL: PUBLIC_SETS, INERTIAL[:3]: (RealWorld,)}.get(self.spec.channel_names, ())

    def _public_items(self, files: Sequence[Path]) -> dict[Path, RecordingFiles]:
        """The recording of each file that has the format of a public set. It goes by the first of its `files`."""
        found, sets, listed = {}, self._public_sets(), set(files)
        for file in files if sets else ():
            with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as text:
                line = text.readline(1000).strip()
                for each in sets:
                    if file in (own := each.files_of_recording(file, line)[: self.spec.channels // 3]):
                        first = next(filter(listed.__contains__, own))
                        found[file] = RecordingFiles(first, files=tuple(own), public_set=each)
        return found

    def _folder_items(self, files: Sequence[Path], root: Path) -> list[RecordingFiles]:
        """The recordings in a folder of tables, or in the download of a public set."""
        if not (public := self._public_items(files)):
            return self._table_items(files, root)
        # RealWorld has a file for each place on the body.
        places = get_args(POSITION.annotation)
        elsewhere = tuple(f"_{place}.csv" for place in places if place != self.reading.get("position", place))
        items, others = [], []
        for file in files:
            if item := public.get(file):
                is_elsewhere = item.public_set is RealWorld and file.name.endswith(elsewhere)
                items += [item] if item.path == file and not is_elsewhere else []
            elif self._has_channels(file):
                items.append(RecordingFiles(file, files=(file,), root=root))
            else:
                others.append(Skipped(str(file), "it lies beside the recordings: it has none of the channels"))
        warn_of(others)
        return items

    def _has_channels(self, file: Path) -> bool:
        with suppress(AugencError):
            return set(self.spec.channel_names) <= set(self._sampler(file).sample(file).cells)
        return False

    def _read_public(self, item: RecordingFiles, public_set: type[PublicSet]) -> list[Recording | Skipped]:
        if absent := [file for file in item.files if not file.exists()]:
            raise AugencError(f"the other sensor's file, {absent[0]}, is missing")
        position, wanted = self.reading.get("position", POSITION.default), self.spec.channels
        if not (found := public_set.read(item.files, position)):
            raise AugencError(f"it has no recording from the {position}")
        if (channels := sum(stream.values.shape[1] for stream in found[0])) != wanted:
            raise AugencError(f"it has {channels} of the {wanted} channels. Keep the names of the data set's files")
        return [Recording(item.path, "", streams) for streams in found]


def _require_channels(found: Sequence[str], count: int) -> None:
    """Arrays have no names, so a table must have just as many columns of readings as they had channels."""
    if len(found) != count:
        raise AugencError(
            f"it has {len(found)} columns of readings ({', '.join(found)}), and the encoder was trained on arrays of "
            f"{count} channels. Keep only the time and those columns, in the order of the arrays"
        )
    if len(found) > 1:
        log.warning(f"Taking the channels of the training arrays to be {', '.join(found)}, in this order.")
