"""Tables for a trained encoder, read as in training but without their labels."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from augenc.config.validation import validate
from augenc.data.corpus import Skipped
from augenc.data.listing import Item, expand, warn_of
from augenc.data.loose import failure
from augenc.errors import AugencError
from augenc.modalities.inputs import Inputs
from augenc.modalities.sensor import table
from augenc.modalities.sensor.dataset import Windows, usable_segments
from augenc.modalities.sensor.recording import Recording
from augenc.modalities.sensor.table_options import TableOptions
from augenc.plugin.component import InputSpec

if TYPE_CHECKING:
    from augenc.modalities.sensor.guessing.survey import Survey

log = logging.getLogger("augenc")

CLOCK_KEYS = ("source_rate", "time_unit", "max_gap", "rate")
TEXT_KEYS = ("encoding", "header_line", "data_line", "separator", "decimal", "comment", "time_column", "time_format")
LAYOUT_KEYS = (*TEXT_KEYS, "sensor_column", "sensor_from_path")
READING_KEYS = (*CLOCK_KEYS, *LAYOUT_KEYS, "subject_column")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Sitting(Item):
    """A table at `path`, with those of the `other_sensors` that `pattern` finds in their paths below `root`."""

    root: Path | None = None
    other_sensors: tuple[Path, ...] = ()
    pattern: str = ""


def list_sittings(paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> list[Item | Skipped]:
    if not spec.rate:
        raise AugencError(
            "The encoder was trained on arrays without a rate, so it cannot be told how to resample a table. Pass "
            "arrays, or train again with from_arrays(..., rate=...)."
        )
    has_sensors = any(":" in name for name in spec.channel_names)
    named = [path for path in paths if path.is_file()]
    together = {each.path: each for each in _sittings(named, named[0], spec, data)} if named and has_sensors else {}
    partners = {file for each in together.values() for file in each.other_sensors}
    listed: list[Item | Skipped] = []
    for path in (path for path in paths if path not in partners):
        try:
            files = expand([path], table.SUFFIXES, "CSV")
            listed += _sittings(files, path, spec, data) if path.is_dir() else [together.get(path) or Sitting(path)]
        except AugencError as error:
            listed.append(failure(path, error))
    return listed


def read_sitting(item: Item, spec: InputSpec, data: Mapping[str, Any]) -> list[Recording | Skipped]:
    assert isinstance(item, Sitting)

    def read(survey: "Survey") -> list[Recording | Skipped]:
        if not spec.channel_names:
            _require_channels(survey.channels, spec)
        found = list(table.read_tables(survey, may_skip=False))
        skipped = [each for each in found if isinstance(each, Skipped)]
        if len(skipped) == len(found):
            raise AugencError(skipped[0].reason)
        return found

    if not item.path.stat().st_size:
        raise AugencError("it is empty")
    found = {"sensor_from_path": item.pattern} if item.pattern else {}
    return _surveyed([item.path, *item.other_sensors], item.root or item.path, spec, data, read, **found)


def open_sitting(item: Item, spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
    recordings, gap = read_sitting(item, spec, data), max_gap(data)
    try:
        segments, _ = usable_segments(recordings, spec, gap)
    except AugencError as error:
        if not str(error).startswith("No recording"):
            raise
        raise AugencError(
            f"it is too short for a window, which takes {spec.span / (spec.rate or 1):g} s of rising times without a "
            f"gap of over {gap:g} s"
        ) from None
    windows = Windows([replace(segment, split=None, path=item.path) for segment in segments], spec)
    samples = windows.unlabelled(None, context=0)
    return Inputs(samples, lambda _: windows.seconds(samples)[:, None], True, np.zeros(len(samples), int))


def max_gap(data: Mapping[str, Any]) -> float:
    return float(data.get("max_gap", TableOptions.model_fields["max_gap"].default))


def _sittings(files: list[Path], root: Path, spec: InputSpec, data: Mapping[str, Any]) -> list[Sitting]:
    """Without the notes and copies among the files. Those of one sitting's sensors are one input."""
    from augenc.modalities.sensor.table_recordings import TableReader

    with suppress(AugencError, OSError):  # then each file says what is wrong with it
        survey = _surveyed(files, root, spec, data, lambda survey: survey)
        if recordings := [file for file in files if file not in survey.beside]:
            warn_of([Skipped(str(file), table.BESIDE + reason) for file, reason in survey.beside.items()])
            pattern = survey.options.sensor_from_path or ""
            groups = TableReader(survey.options, survey.channels).sittings(recordings)
            return [Sitting(first, root=root, other_sensors=tuple(rest), pattern=pattern) for first, *rest in groups]
    return [Sitting(file, root=root) for file in files]


def _surveyed(
    files: list[Path],
    root: Path,
    spec: InputSpec,
    data: Mapping[str, Any],
    use: Callable[["Survey"], Result],
    **found: str,
) -> Result:
    """With the options of training; else without its subjects; else, if the files were saved otherwise, its clock."""
    from augenc.modalities.sensor.guessing.survey import Survey  # pandas is slow to import; video never needs it

    fixed = {"path": root, "channels": spec.channel_names or None, "label_column": "", **found}
    choices = READING_KEYS, (*CLOCK_KEYS, *LAYOUT_KEYS), (*CLOCK_KEYS, "sensor_column", "sensor_from_path"), CLOCK_KEYS
    tables = [{key: data[key] for key in keys if data.get(key) is not None} | fixed for keys in choices]
    *earlier, last = dict.fromkeys(validate(TableOptions, each) for each in tables)
    for options in earlier:
        with suppress(AugencError):
            return use(Survey(files, options))
    return use(Survey(files, last))


def _require_channels(found: Sequence[str], spec: InputSpec) -> None:
    """Arrays have no names, so a table must have just as many columns of readings."""
    if len(found) != spec.channels:
        raise AugencError(
            f"it has {len(found)} columns of readings ({', '.join(found)}), and the encoder was trained on arrays of "
            f"{spec.channels} channels. Keep only the time and those columns, in the order of the arrays"
        )
    if len(found) > 1:
        log.warning(f"Taking the channels of the training arrays to be {', '.join(found)}, in this order.")
