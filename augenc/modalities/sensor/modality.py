from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from augenc.config.validation import validate
from augenc.data.corpus import Dataset, Skipped
from augenc.data.listing import expand
from augenc.errors import AugencError
from augenc.modalities import generated
from augenc.modalities.contract import Inputs, Modality, Recipe
from augenc.modalities.sensor import table
from augenc.modalities.sensor.dataset import Windows, usable_segments
from augenc.modalities.sensor.recipe import sensor_recipe
from augenc.modalities.sensor.recording import Recording
from augenc.modalities.sensor.streaming import sweep_recordings
from augenc.modalities.sensor.table_options import TableOptions
from augenc.modalities.sweep import Excerpts, Sweep
from augenc.plugin.component import InputSpec
from augenc.plugin.hooks import hookimpl

CLOCK_KEYS = ("source_rate", "time_unit", "max_gap")
TEXT_KEYS = ("encoding", "header_line", "data_line", "separator", "decimal", "comment", "time_column", "time_format")


class Sensor(Modality):
    """Windows of evenly sampled channels, such as a wearable's acceleration and rotation."""

    name = "sensor"
    axes = "TC"
    channels = 6
    measure = "macro_f1"
    suffixes = table.SUFFIXES
    folder_kind, manifest_kind = "sensor_table", None
    one_sample_per_file = False
    reading_keys = (*CLOCK_KEYS, *TEXT_KEYS, "rate", "sensor_column", "sensor_from_path")
    starter = {"data": {"kind": "sensor_table"}, "augmentation": "time_shift", "backbone": "resnet1d"}

    def open_inputs(self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
        """Tables with the encoder's channels by name, read with the run's clock settings."""
        if not (spec.channel_names and spec.rate):
            raise AugencError(
                "The run was trained on arrays, whose channels have no names to find in a table. Pass arrays."
            )
        options = validate(TableOptions, {"path": paths[0], **{k: data[k] for k in CLOCK_KEYS if k in data}})
        recordings = (recording for path in paths for recording in _recordings(path, spec.channel_names, data))
        segments, _ = usable_segments(recordings, spec, options.max_gap)
        windows = Windows([replace(segment, split=None) for segment in segments], spec)
        samples = windows.unlabelled(None, context=0)
        return Inputs(samples, lambda _: windows.seconds(samples)[:, None], windowed=True)

    def sweep(
        self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any], sweep: Sweep
    ) -> Iterator[Excerpts | Skipped]:
        if not (spec.channel_names and spec.rate):
            raise AugencError(
                "The run was trained on arrays, whose channels have no names to find in a table. Pass arrays."
            )
        options = validate(TableOptions, {"path": paths[0], **{k: data[k] for k in CLOCK_KEYS if k in data}})
        recordings = (recording for path in paths for recording in _recordings(path, spec.channel_names, data))
        return sweep_recordings(recordings, spec, options.max_gap, sweep)

    def claims(self, file: Path) -> float:
        """Notes and arrays often lie beside other kinds of data."""
        return super().claims(file) * (1 if file.suffix.lower() in (".csv", ".tsv") else 0.01)

    def pool(self, features: Tensor, pooling: str, windows: int) -> Tensor:
        return features.mean(dim=1)

    def specimen(self) -> InputSpec:
        return super().specimen().model_copy(update={"rate": 50})

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        return sensor_recipe(dataset, given, device)

    def write_samples(self, folder: Path) -> None:
        generated.write_sample_data(folder, self.name)


def _recordings(path: Path, channels: Sequence[str], data: Mapping[str, Any]) -> Iterator[Recording | Skipped]:
    """Read with the run's options or, if the files were saved otherwise, with only those of its clock."""
    from augenc.modalities.sensor.guessing.survey import Survey  # pandas is slow to import; video never needs it

    def read(files: list[Path], *keys: str) -> list[Recording | Skipped]:
        given = {key: data[key] for key in (*CLOCK_KEYS, *keys) if key in data}
        options = validate(TableOptions, given | {"path": path, "channels": channels, "label_column": ""})
        return list(table.read_tables(Survey(files, options), may_skip=False))

    files = expand([path], table.SUFFIXES, "CSV")
    try:
        yield from read(files, "rate", "sensor_column", "sensor_from_path", *TEXT_KEYS)
    except AugencError:
        yield from read(files, "rate")


@hookimpl
def augenc_modalities() -> list[type[Modality]]:
    return [Sensor]
