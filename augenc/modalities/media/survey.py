"""A quick look at videos or images, for the facts that a first config depends on."""

from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import torch

from augenc.data.segments import WHOLE
from augenc.errors import AugencError
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.dataset import MediaDataset
from augenc.modalities.media.exposure import suggested_tone
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.media.segments import SegmentReader
from augenc.plugin.preparation import region_size, toned

LOOKED_AT, THUMBNAIL, FRAMES = 24, 32, 8  # files, pixels, frames of each
UNCHANGED = 12  # of 255
STILL_SHARE = 0.75  # of the pixels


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


def survey_media(dataset: MediaDataset) -> MediaFacts:
    train = [item for item, split in zip(dataset.listed, dataset.listed_splits(), strict=True) if split == "train"]
    if len(train) < 2:
        raise AugencError(
            f"{dataset.path} has {len(train)} files to train on. Pre-training needs at least a few dozen."
        )
    picked = [train[row] for row in np.unique(np.linspace(0, len(train) - 1, LOOKED_AT).astype(int))]
    spec = dataset.spec().model_copy(update={"source_size": THUMBNAIL, "resample": None, "rate": None})
    has_segments = any(item.segment != WHOLE for item in train)
    paths = [item.path for item in picked]
    files = MediaReader(
        list(dict.fromkeys(paths)) if has_segments else paths, FrameCache(dataset.options.cache_dir, 0, spec)
    )
    reader = SegmentReader(files, picked, spec) if has_segments else files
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
