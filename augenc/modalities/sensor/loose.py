"""Files for a trained encoder: tables, and the raw files of the public sets. Their labels are not read."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from augenc.config.validation import validate
from augenc.data.corpus import Skipped
from augenc.data.listing import Item, expand, warn_of
from augenc.data.loose import failure
from augenc.errors import AugencError
from augenc.modalities.inputs import Inputs
from augenc.modalities.sensor import table
from augenc.modalities.sensor.dataset import INERTIAL, Windows
from augenc.modalities.sensor.public import PUBLIC_SETS, PublicSet, RealWorld, RealWorldOptions
from augenc.modalities.sensor.reading import NoWindow, read_segments
from augenc.modalities.sensor.recording import Recording
from augenc.modalities.sensor.table_options import TEXT_KEYS, InputOptions, TableOptions
from augenc.plugin.component import InputSpec

if TYPE_CHECKING:
    from augenc.modalities.sensor.guessing.survey import Survey

log = logging.getLogger("augenc")

CLOCK_KEYS = ("source_rate", "time_unit", "time_column", "time_format")
TABLE_KEYS = (*CLOCK_KEYS, *TEXT_KEYS, "sensor_column", "sensor_from_path", "subject_column")
READING_KEYS = (*TABLE_KEYS, "max_gap", "position")
PUBLIC_SUFFIXES = frozenset({".mat", ".zip"})
POSITIONS = get_args(RealWorldOptions.model_fields["position"].annotation)


@dataclass(frozen=True)
class Sitting(Item):
    """A table at `path`, with those of the `other_sensors` that `pattern` finds in their paths below `root`."""

    root: Path | None = None
    other_sensors: tuple[Path, ...] = ()
    pattern: str = ""


@dataclass(frozen=True)
class PublicSitting(Item):
    """The `files` of one recording in the format of the public set `source`."""

    source: type[PublicSet] = PublicSet
    files: tuple[Path, ...] = ()


def list_sittings(paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> list[Item | Skipped]:
    """An item for each recording's files. Named files that were recorded together are one item."""
    if not spec.rate:
        raise AugencError(
            "The encoder was trained on arrays without a rate, so it cannot be told how to resample a table. Pass "
            "arrays, or train again with from_arrays(..., rate=...)."
        )
    named = [path for path in paths if path.is_file()]
    together: dict[Path, Item] = dict(_public_sittings(named, spec, data))
    if named and any(":" in name for name in spec.channel_names):
        for each in _table_sittings(named, named[0], spec, data):
            together |= dict.fromkeys([each.path, *each.other_sensors], each)
    listed: list[Item | Skipped] = []
    for path in paths:
        try:
            files = expand([path], table.SUFFIXES | (PUBLIC_SUFFIXES if _public_sets(spec, data) else set()), "CSV")
        except AugencError as error:
            listed.append(failure(path, error))
            continue
        if path.is_dir():
            listed += _in_folder(files, path, spec, data)
        elif (item := together.get(path) or Sitting(path)).path == path:
            listed.append(item)
    return listed


def read_sitting(item: Item, spec: InputSpec, data: Mapping[str, Any]) -> list[Recording | Skipped]:
    if isinstance(item, PublicSitting):
        return _read_public(item, spec, data)
    assert isinstance(item, Sitting)
    if not item.path.stat().st_size:
        raise AugencError("it is empty")
    survey = _survey([item.path, *item.other_sensors], item.root or item.path, spec, data, item.pattern)
    if not spec.channel_names:
        _require_channels(survey.channels, spec)
    found = list(table.read_tables(survey, may_skip=False))
    skipped = [each for each in found if isinstance(each, Skipped)]
    if len(skipped) == len(found):
        raise AugencError(skipped[0].reason)
    return found


def open_sitting(item: Item, spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
    recordings, gap = read_sitting(item, spec, data), max_gap(data, spec)
    try:
        reading = read_segments(recordings, spec, gap)
    except NoWindow:
        raise AugencError(
            f"it is too short for a window, which takes {spec.span / (spec.rate or 1):g} s of rising times without a "
            f"gap of over {gap:g} s"
        ) from None
    windows = Windows([replace(segment, split=None, path=item.path) for segment in reading.segments], spec)
    samples, rows = windows.unlabelled(None, context=0), reading.accounts["rows"].wanted()
    places = np.zeros(len(samples), int)
    return Inputs(samples, lambda _: windows.seconds(samples)[:, None], True, places, used=rows.used / rows.read)


def max_gap(data: Mapping[str, Any], spec: InputSpec) -> float:
    trained = TableOptions(path=Path(), rate=spec.rate, window=spec.span, max_gap=data.get("max_gap"))
    return trained.longest_gap


def _in_folder(files: list[Path], root: Path, spec: InputSpec, data: Mapping[str, Any]) -> list[Item]:
    """Without the notes and copies among the files."""
    if not (public := _public_sittings(files, spec, data)):
        return list(_table_sittings(files, root, spec, data))
    tables = [file for file in files if file not in public and _has_channels(file, spec, data)]
    others = [file for file in files if file not in public and file not in tables]
    warn_of([Skipped(str(file), f"{table.BESIDE}it has none of the channels") for file in others])
    # RealWorld has a file for each place on the body.
    elsewhere = tuple(f"_{place}.csv" for place in POSITIONS if place != data.get("position", place))
    sittings = [
        each for each in public.values() if not (each.source is RealWorld and each.path.name.endswith(elsewhere))
    ]
    by_path: dict[Path, Item] = {
        each.path: each for each in [*sittings, *(Sitting(file, root=root) for file in tables)]
    }
    return [by_path[file] for file in files if file in by_path]


def _public_sets(spec: InputSpec, data: Mapping[str, Any]) -> Sequence[type[PublicSet]]:
    """Those whose raw files the encoder can take: none if it learned from tables, whose units may be any."""
    if "time_column" in data:  # only a data set of tables has this key
        return ()
    return {INERTIAL: PUBLIC_SETS, INERTIAL[:3]: (RealWorld,)}.get(spec.channel_names, ())


def _public_sittings(files: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> dict[Path, PublicSitting]:
    """For each of the files that is in the format of a public set. A sitting goes by the first of its files here."""
    found: dict[Path, PublicSitting] = {}
    sources, listed = _public_sets(spec, data), set(files)
    for file in files if sources else ():
        with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as text:
            line = text.readline(1000).strip()
            for source in sources:
                if file in (own := source.sitting(file, line)[: spec.channels // 3]):
                    found[file] = PublicSitting(next(filter(listed.__contains__, own)), source=source, files=tuple(own))
    return found


def _read_public(item: PublicSitting, spec: InputSpec, data: Mapping[str, Any]) -> list[Recording | Skipped]:
    if absent := [file for file in item.files if not file.exists()]:
        raise AugencError(f"the other sensor's file, {absent[0]}, is missing")
    position = data.get("position", RealWorldOptions.model_fields["position"].default)
    if not (found := item.source.read(item.files, position)):
        raise AugencError(f"it has no recording from the {position}")
    if (channels := sum(stream.values.shape[1] for stream in found[0])) != spec.channels:
        raise AugencError(f"it has {channels} of the {spec.channels} channels. Keep the names of the data set's files")
    return [Recording(item.path, "", streams) for streams in found]


def _has_channels(file: Path, spec: InputSpec, data: Mapping[str, Any]) -> bool:
    with suppress(AugencError, OSError):
        return set(spec.channel_names) <= set(_survey([file], file, spec, data).samples[0].cells)
    return False


def _table_sittings(files: list[Path], root: Path, spec: InputSpec, data: Mapping[str, Any]) -> list[Sitting]:
    from augenc.modalities.sensor.table_recordings import sittings_of

    with suppress(AugencError, OSError):  # then each file says what is wrong with it
        survey = _survey(files, root, spec, data)
        if recordings := [file for file in files if file not in survey.beside]:
            warn_of([Skipped(str(file), table.BESIDE + reason) for file, reason in survey.beside.items()])
            pattern = survey.options.sensor_from_path or ""
            groups = sittings_of(recordings, survey.options)
            return [Sitting(first, root=root, other_sensors=tuple(rest), pattern=pattern) for first, *rest in groups]
    return [Sitting(file, root=root) for file in files]


def _survey(files: list[Path], root: Path, spec: InputSpec, data: Mapping[str, Any], pattern: str = "") -> "Survey":
    """`data` says how the training files were read and, under `given`, what the caller says of these."""
    from augenc.modalities.sensor.guessing.survey import Survey  # pandas is slow to import; video never needs it

    trained = {key: data[key] for key in TABLE_KEYS if data.get(key) is not None} | {"path": root}
    keys: dict[str, Any] = {"path": root, "rate": spec.rate, "channels": spec.channel_names or None, "trained": trained}
    keys |= {"label_column": "", "sensor_from_path": pattern or trained.get("sensor_from_path")}
    keys |= {"sensor_column": ""} if trained.get("sensor_column") == "" else {}
    return Survey(files, validate(InputOptions, keys | data.get("given", {})))


def _require_channels(found: Sequence[str], spec: InputSpec) -> None:
    """Arrays have no names, so a table must have just as many columns of readings."""
    if len(found) != spec.channels:
        raise AugencError(
            f"it has {len(found)} columns of readings ({', '.join(found)}), and the encoder was trained on arrays of "
            f"{spec.channels} channels. Keep only the time and those columns, in the order of the arrays"
        )
    if len(found) > 1:
        log.warning(f"Taking the channels of the training arrays to be {', '.join(found)}, in this order.")
