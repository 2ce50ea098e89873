"""The modality of wearables and other evenly sampled series."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from augenc.data.dataset import Dataset
from augenc.modalities import generated
from augenc.modalities.sensor.opener import READING_KEYS, SensorOpener
from augenc.modalities.sensor.recipe import sensor_recipe
from augenc.plugin.component import InputSpec, Modality, Recipe
from augenc.plugin.hooks import hookimpl
from augenc.setup.sensor_keys import MOTION_RATE, TABLE_SUFFIXES


class Sensor(Modality):
    """Windows of evenly sampled channels, such as a wearable's acceleration and rotation."""

    name = "sensor"
    axes = "TC"
    channels = 6
    measure = "macro_f1"
    suffixes = TABLE_SUFFIXES
    folder_kind, manifest_kind = "sensor_table", None
    one_sample_per_file = False
    opener = SensorOpener
    reading_keys = READING_KEYS
    starter = {"data": {"kind": "sensor_table"}, "augmentation": "time_shift", "backbone": "resnet1d"}

    def claims(self, file: Path) -> float:
        """Notes and arrays often lie beside other kinds of data."""
        return super().claims(file) * (1 if file.suffix.lower() in (".csv", ".tsv") else 0.01)

    def pool(self, features: Tensor, pooling: str, windows: int) -> Tensor:
        return features.mean(dim=1)

    def specimen(self) -> InputSpec:
        return super().specimen().model_copy(update={"rate": MOTION_RATE})

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        return sensor_recipe(dataset, given, device)

    def write_samples(self, folder: Path) -> None:
        generated.write_sample_data(folder, self.name)


@hookimpl
def augenc_modalities() -> list[type[Modality]]:
    return [Sensor]
