"""The modality `image`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from augenc.modalities import generated
from augenc.modalities.media.frames import IMAGE_SUFFIXES
from augenc.modalities.media.modality import COMMENTS, Media, MediaFacts
from augenc.plugin.component import Modality, Recipe
from augenc.plugin.hooks import hookimpl


class Image(Media):
    """Still pictures: in RGB, or with a channel for each of their bands."""

    name = "image"
    axes = "CHW"
    suffixes = IMAGE_SUFFIXES
    size_keys = "data.size"
    starter = {"data": {"kind": "folder", "size": 32}, "augmentation": "crop", "backbone": "timm/resnet10t"}

    def recipe_for(self, facts: MediaFacts, size: int, tables: str, given: Mapping[str, Any], device: str) -> Recipe:
        data, found = {"size": size}, f"{facts.files} images to train on"
        batch = 96 if device == "cpu" else 192
        return Recipe(found, facts.files, facts.classes, data, tables, COMMENTS, batch, evaluate_batch_size=256)

    def write_samples(self, folder: Path) -> None:
        generated.write_sample_data(folder, self.name)


@hookimpl
def augenc_modalities() -> list[type[Modality]]:
    return [Image]
