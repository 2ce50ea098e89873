from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from augenc.data.dataset import Dataset
from augenc.data.listing import Item
from augenc.data.samples import Samples, Skipped
from augenc.data.source import Opener
from augenc.data.sweep import Sweep, WindowBatch
from augenc.modalities import generated
from augenc.modalities.sensor import loose, table
from augenc.modalities.sensor.recipe import sensor_recipe
from augenc.modalities.sensor.streaming import sweep_recordings
from augenc.plugin.component import InputSpec, Modality, Recipe
from augenc.plugin.hooks import hookimpl


class SensorOpener(Opener):
    """Opens each recording, which may lie in several files, as the windows that cover it."""

    def items(self, paths: Sequence[Path]) -> list[Item | Skipped]:
        return loose.list_sittings(paths, self.spec, self.reading)

    def read(self, items: Sequence[Item]) -> tuple[Samples, list[Skipped]]:
        opened = loose.open_sitting(items[0], self.spec, self.reading)
        starts, used = opened.starts(np.zeros((0, 1)))[:, 0], np.full(len(opened.samples), opened.used)
        return replace(opened.samples, owners=opened.owners, used=used, starts=starts), []

    def windows(self, item: Item, sweep: Sweep) -> Iterator[WindowBatch]:
        recordings, gap = loose.read_sitting(item, self.spec, self.reading), loose.max_gap(self.reading, self.spec)
        return sweep_recordings(str(item.path), recordings, self.spec, gap, sweep)


class Sensor(Modality):
    """Windows of evenly sampled channels, such as a wearable's acceleration and rotation."""

    name = "sensor"
    axes = "TC"
    channels = 6
    measure = "macro_f1"
    suffixes = table.SUFFIXES
    folder_kind, manifest_kind = "sensor_table", None
    one_sample_per_file = False
    opener = SensorOpener
    reading_keys = loose.READING_KEYS
    starter = {"data": {"kind": "sensor_table"}, "augmentation": "time_shift", "backbone": "resnet1d"}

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
