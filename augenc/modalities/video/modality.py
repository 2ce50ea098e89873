from collections.abc import Mapping
from pathlib import Path
from typing import Any

from augenc.data.corpus import Dataset
from augenc.modalities import generated
from augenc.modalities.contract import Modality, Recipe
from augenc.modalities.media.dataset import VIDEO_SUFFIXES
from augenc.modalities.media.modality import COMMENTS, Media
from augenc.plugin.component import InputSpec
from augenc.plugin.hooks import hookimpl

WHOLE_UP_TO = 400  # frames; a shorter video is taken to show one thing, and is resampled as a whole
RESAMPLED = 24  # frames


class Video(Media):
    """Clips of RGB frames, from any file that FFmpeg decodes or from a folder of frames."""

    name = "video"
    axes = "TCHW"
    suffixes = VIDEO_SUFFIXES
    size_keys = "data.size or data.frames"
    starter = {"data": {"kind": "folder", "size": 32}, "augmentation": "crop", "backbone": "tiny3d"}

    def claims(self, file: Path) -> float:
        return super().claims(file) or 0.01  # FFmpeg goes by the content, and a folder of frames has no suffix

    def specimen(self) -> InputSpec:
        return super().specimen().model_copy(update={"stride": 2})

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        facts, size, tables = self.surveyed(dataset, device)
        data: dict[str, Any] = {"size": size, "frames": 6 if device == "cpu" else 8, "stride": 2}
        if not given.keys() & {"resample", "fps"}:
            span = given.get("frames", data["frames"]) * given.get("stride", data["stride"])
            data |= {"resample": max(RESAMPLED, span * 3 // 2)} if facts.length <= WHOLE_UP_TO else {"fps": 8}
        found = (
            f"{facts.files} videos to train on, typically of {facts.length} frames with a short side of "
            f"{facts.short_side} pixels"
        )
        lr = 3e-3 if device == "cpu" else 2e-3
        return Recipe(found, facts.files, facts.classes, data | {"center_crop": 0.8}, tables, COMMENTS, 48, lr)

    def write_samples(self, folder: Path) -> None:
        generated.write_sample_data(folder, self.name)


@hookimpl
def augenc_modalities() -> list[type[Modality]]:
    return [Video]
