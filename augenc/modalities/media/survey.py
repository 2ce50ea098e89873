"""A quick look at a user's data: what kind it is, and the facts that a first config depends on."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch

from augenc.data.corpus import Dataset
from augenc.data.locate import NotFound, locate
from augenc.data.tables import open_table
from augenc.errors import AugencError
from augenc.modalities.image import decoding as images
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.dataset import VIDEO_SUFFIXES, MediaDataset
from augenc.modalities.media.folder import find_files
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.sensor import table
from augenc.modalities.sensor.dataset import SensorDataset
from augenc.modalities.sensor.recording import Recording, measured_rate
from augenc.plugin.registry import Registry

LOOKED_AT, THUMBNAIL, FRAMES = 24, 32, 8  # files, pixels, frames of each
UNCHANGED = 12  # of 255
STILL_SHARE = 0.75  # of the pixels


def recognise(path: Path, registry: Registry) -> tuple[str, Path]:
    """The `data.kind` and `data.path` of a folder or a CSV."""
    if not path.exists():
        raise AugencError(f"{path} does not exist. Name a folder of videos, images or sensor tables, or a CSV.")
    if path.is_file():
        if path.suffix.lower() in VIDEO_SUFFIXES | images.SUFFIXES:
            raise AugencError(f"{path} is one video or image. Name the folder that holds them all.")
        return "manifest" if _is_manifest(path) else "sensor_table", path
    known = [entry.name for entry in registry.entries("datasets") if _matches(path, entry.component)]
    if len(known) > 1:
        raise AugencError(f"{path} holds {', '.join(known)}. Name one's folder, or choose with --set data.kind=...")
    if known:
        return known[0], path
    tables = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in table.SUFFIXES]
    manifests = [file for file in tables if _is_manifest(file)]
    if len(manifests) > 1:
        raise AugencError(f"{path} has several lists of files, such as {manifests[0].name}. Name the one to use.")
    if manifests:
        return "manifest", manifests[0]
    media, tables = find_files(path, VIDEO_SUFFIXES | images.SUFFIXES), find_files(path, table.SUFFIXES)
    if not media and not tables:
        raise AugencError(f"There are no videos, images or CSV files in {path}. Name the folder that holds them.")
    return "folder" if len(media) > len(tables) else "sensor_table", path


def _is_manifest(file: Path) -> bool:
    with suppress(AugencError):
        return bool(open_table(file, ["path"]))
    return False


def _matches(path: Path, dataset: type[Dataset] | None) -> bool:
    with suppress(NotFound):
        return bool(dataset and dataset.signature and locate(path, dataset.signature, dataset.name, prefer="*"))
    return False


@dataclass(frozen=True)
class MediaFacts:
    files: int  # to train on
    classes: int
    short_side: int
    length: int  # frames; these three are medians
    is_grey: bool
    fixed_camera: bool


def survey_media(dataset: MediaDataset) -> MediaFacts:
    train = [item for item, split in zip(dataset.listed, dataset.listed_splits(), strict=True) if split == "train"]
    if len(train) < 2:
        raise AugencError(
            f"{dataset.path} has {len(train)} files to train on. Pre-training needs at least a few dozen."
        )
    picked = [train[row].path for row in np.unique(np.linspace(0, len(train) - 1, LOOKED_AT).astype(int))]
    spec = dataset.spec().model_copy(update={"source_size": THUMBNAIL, "resample": None, "rate": None})
    reader = MediaReader(picked, FrameCache(dataset.options.cache_dir, 0, spec))
    lengths = torch.tensor([reader.length(key) for key in reader.usable])
    times = (torch.linspace(0, 1, FRAMES if spec.modality == "video" else 1) * (lengths[:, None] - 1)).floor()
    pixels = reader.read(torch.tensor(reader.usable), times[None])[0].float()
    clips = pixels if spec.modality == "video" else pixels[:, None]  # [N, T, C, H, W]
    still = (clips.amax(dim=1) - clips.amin(dim=1) <= UNCHANGED).all(dim=1).float().mean(dim=(1, 2))
    return MediaFacts(
        files=len(train),
        classes=len(dataset.classes()),
        short_side=int(
            median(min(reader.details[key]["width"], reader.details[key]["height"]) for key in reader.usable)
        ),
        length=int(lengths.median()),
        is_grey=bool((clips.amax(dim=2) - clips.amin(dim=2)).mean() < 1),
        fixed_camera=spec.modality == "video" and bool(still.median() > STILL_SHARE),
    )


def source_rate(dataset: SensorDataset) -> float | None:
    """Samples per second of the first recording that has a clock."""
    rates = (measured_rate(r.streams[0].times) for r in dataset.recordings() if isinstance(r, Recording))
    return next(filter(None, rates), None)


def has_vectors(channels: tuple[str, ...]) -> bool:
    """Whether the channels are named as threes of x, y and z, such as acc_x, acc_y, acc_z."""
    triples = [channels[first : first + 3] for first in range(0, len(channels), 3)]
    return len(channels) % 3 == 0 and all(
        any(x[:n] + "y" + x[n + 1 :] == y and x[:n] + "z" + x[n + 1 :] == z for n in range(len(x)) if x[n] == "x")
        for x, y, z in triples
    )
