from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from augenc.config.validation import validate
from augenc.data.corpus import Dataset
from augenc.data.listing import expand
from augenc.errors import AugencError
from augenc.modalities import generated
from augenc.modalities.contract import Inputs, Modality, Recipe
from augenc.modalities.sensor import table
from augenc.modalities.sensor.dataset import Windows, usable_segments
from augenc.modalities.sensor.recipe import sensor_recipe
from augenc.plugin.component import InputSpec
from augenc.plugin.hooks import hookimpl


class Sensor(Modality):
    """Windows of evenly sampled channels, such as a wearable's acceleration and rotation."""

    name = "sensor"
    axes = "TC"
    channels = 6
    measure = "macro_f1"
    suffixes = table.SUFFIXES
    folder_kind, manifest_kind = "sensor_table", None
    one_sample_per_file = False
    starter = {"data": {"kind": "sensor_table"}, "augmentation": "time_shift", "backbone": "resnet1d"}

    def open_inputs(self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
        """Tables with the encoder's channels by name, read with the run's clock settings."""
        if not (spec.channel_names and spec.rate):
            raise AugencError(
                "The run was trained on arrays, whose channels have no names to find in a table. Pass arrays."
            )
        clock = {key: data[key] for key in ("source_rate", "time_unit", "max_gap") if key in data}
        options = validate(table.TableOptions, {"path": paths[0], **clock})
        recordings = (
            recording
            for file in expand(paths, self.suffixes, "CSV")
            for recording in table.read_recordings(
                table.read_columns(file, spec.channel_names), spec.channel_names, options.source_rate, options.time_unit
            )
        )
        segments, _ = usable_segments(recordings, spec, options.max_gap)
        windows = Windows([replace(segment, split=None) for segment in segments], spec)
        samples = windows.unlabelled(None, context=0)
        return Inputs(samples, lambda _: windows.seconds(samples)[:, None], windowed=True)

    def pool(self, features: Tensor, pooling: str, windows: int) -> Tensor:
        return features.mean(dim=1)

    def specimen(self) -> InputSpec:
        return super().specimen().model_copy(update={"rate": 50})

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        return sensor_recipe(dataset, given, device)

    def write_samples(self, folder: Path) -> None:
        generated.write_sample_data(folder, self.name)


@hookimpl
def augenc_modalities() -> list[type[Modality]]:
    return [Sensor]
