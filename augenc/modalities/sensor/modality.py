from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from augenc.data.corpus import Dataset, Skipped
from augenc.data.listing import Item
from augenc.modalities import generated
from augenc.modalities.contract import Inputs, Modality, Recipe
from augenc.modalities.sensor import loose, table
from augenc.modalities.sensor.recipe import sensor_recipe
from augenc.modalities.sensor.streaming import sweep_recordings
from augenc.modalities.sweep import Excerpts, Sweep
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
    reading_keys = loose.READING_KEYS
    starter = {"data": {"kind": "sensor_table"}, "augmentation": "time_shift", "backbone": "resnet1d"}

    def list_inputs(self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> list[Item | Skipped]:
        return loose.list_sittings(paths, spec, data)

    def open_items(self, items: Sequence[Item], spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
        return loose.open_sitting(items[0], spec, data)

    def sweep_item(self, item: Item, spec: InputSpec, data: Mapping[str, Any], sweep: Sweep) -> Iterator[Excerpts]:
        gap = loose.max_gap(data, spec)
        return sweep_recordings(str(item.path), loose.read_sitting(item, spec, data), spec, gap, sweep)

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


@hookimpl
def augenc_modalities() -> list[type[Modality]]:
    return [Sensor]
