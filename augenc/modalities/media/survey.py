"""A quick look at videos or images, for the facts that a first config depends on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, TypeVar

import numpy as np
import torch

from augenc.data.corpus import Samples
from augenc.data.listing import Item
from augenc.data.segments import WHOLE
from augenc.errors import AugencError
from augenc.modalities.media.dataset import MediaDataset, samples_of
from augenc.modalities.media.exposure import suggested_tone
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import region_size, toned

LOOKED_AT, THUMBNAIL, FRAMES = 24, 32, 8  # files, pixels, frames of each
UNCHANGED = 12  # of 255
STILL_SHARE = 0.75  # of the pixels
TRIAL_SAMPLES, TRIAL_CLASSES, FEWEST_PER_CLASS = 160, 10, 4

Value = TypeVar("Value")


@dataclass(frozen=True)
class MediaFacts:
    files: int  # to train on
    classes: int
    short_side: int
    length: int  # frames; these three are medians
    is_grey: bool
    fixed_camera: bool
    has_segments: bool
    tone: dict[str, Any]  # the `gamma` or `levels` that the footage needs, if any


def _train_items(dataset: MediaDataset) -> list[Item]:
    return [item for item, split in zip(dataset.listed, dataset.listed_splits(), strict=True) if split == "train"]


def _spread(values: Sequence[Value], count: int) -> list[Value]:
    return [values[row] for row in np.unique(np.linspace(0, len(values) - 1, count).astype(int))]


def trial_samples(dataset: MediaDataset, spec: InputSpec) -> Samples | None:
    """Some samples of each of a few classes, so that a trial takes no longer on a large data set."""
    by_class = defaultdict(list)
    for item in _train_items(dataset):
        by_class[item.label].append(item)
    classes = [name for name in dataset.classes() if len(by_class[name]) >= FEWEST_PER_CLASS]
    if len(classes) < 2:
        return None
    classes = _spread(classes, TRIAL_CLASSES)
    picked = [item for name in classes for item in _spread(by_class[name], TRIAL_SAMPLES // len(classes))]
    spec = spec.model_copy(update={"source_size": round(spec.sample_shape[-1] / spec.center_crop)})
    return samples_of(dataset.readers(picked, spec, dataset.options.cache_gb)[1], picked, classes)


def survey_media(dataset: MediaDataset) -> MediaFacts:
    train = _train_items(dataset)
    if len(train) < 2:
        raise AugencError(
            f"{dataset.path} has {len(train)} files to train on. Pre-training needs at least a few dozen."
        )
    picked = _spread(train, LOOKED_AT)
    spec = dataset.spec().model_copy(update={"source_size": THUMBNAIL, "resample": None, "rate": None})
    has_segments = any(item.segment != WHOLE for item in train)
    files, reader = dataset.readers(picked, spec, cache_gb=0)
    lengths = torch.tensor([reader.length(key) for key in reader.usable])
    times = (torch.linspace(0, 1, FRAMES if spec.modality == "video" else 1) * (lengths[:, None] - 1)).floor()
    pixels = reader.read(torch.tensor(reader.usable), times[None])[0].float()
    clips = pixels if spec.modality == "video" else pixels[:, None]  # [N, T, C, H, W]
    tone = {} if spec.gamma or spec.levels else suggested_tone(clips / 255)
    clips = (255 * toned(clips / 255, tone.get("levels", spec.levels), tone.get("gamma", spec.gamma))).round()
    sides = [min(region_size(each["width"], each["height"], spec.region)) for each in files.details.values()]
    still = (clips.amax(dim=1) - clips.amin(dim=1) <= UNCHANGED).all(dim=1).float().mean(dim=(1, 2))
    return MediaFacts(
        files=len(train),
        classes=len(dataset.classes()),
        short_side=int(median(sides)),
        length=int(lengths.median()),
        is_grey=bool((clips.amax(dim=2) - clips.amin(dim=2)).mean() < 1),
        fixed_camera=spec.modality == "video" and bool(still.median() > STILL_SHARE),
        has_segments=has_segments,
        tone=tone,
    )
