"""A quick look at videos or images, for the facts that a first config depends on."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from augenc.data.corpus import Samples
from augenc.data.segments import WHOLE
from augenc.errors import AugencError
from augenc.modalities.media.dataset import MediaDataset, samples_of
from augenc.modalities.media.exposure import suggested_tone
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import region_size, side_of, toned
from augenc.setup.pictures import spread

LOOKED_AT, THUMBNAIL, FRAMES = 24, 32, 8  # files, pixels, frames of each
UNCHANGED = 12  # of 255
STILL_SHARE = 0.75  # of the pixels
TRIAL_SAMPLES, TRIAL_CLASSES, FEWEST_PER_CLASS = 160, 10, 4


@dataclass(frozen=True)
class MediaFacts:
    files: int  # to train on
    classes: int
    sizes: list[tuple[int, int]]  # widths and heights of some files
    side: int  # the median of their `side_of`
    length: int  # frames; the median
    is_grey: bool
    has_bands: bool  # its channels are pages or bands, and need not be colours
    fixed_camera: bool
    has_segments: bool
    tone: dict[str, Any]  # the `gamma` or `levels` that the footage needs, if any


def trial_samples(dataset: MediaDataset, spec: InputSpec) -> Samples | None:
    """Some samples of each of a few classes, so that a trial takes no longer on a large data set."""
    by_class = defaultdict(list)
    for item in dataset.train_items:
        by_class[item.label].append(item)
    classes = [name for name in dataset.classes() if len(by_class[name]) >= FEWEST_PER_CLASS]
    if len(classes) < 2:
        return None
    classes = spread(classes, TRIAL_CLASSES)
    picked = [item for name in classes for item in spread(by_class[name], TRIAL_SAMPLES // len(classes))]
    spec = spec.model_copy(update={"source_size": round(spec.sample_shape[-1] / spec.center_crop)})
    return samples_of(dataset.readers(picked, spec, dataset.options.cache_gb)[1], picked, classes)


def survey_media(dataset: MediaDataset) -> MediaFacts:
    train = dataset.train_items
    if len(train) < 2:
        raise AugencError(
            f"{dataset.path} has {len(train)} files to train on. Pre-training needs at least a few dozen."
        )
    picked = spread(train, LOOKED_AT)
    spec = dataset.spec().model_copy(update={"source_size": THUMBNAIL, "resample": None, "rate": None})
    has_segments = any(item.segment != WHOLE for item in train)
    files, reader = dataset.readers(picked, spec, cache_gb=0)
    lengths = torch.tensor([reader.length(key) for key in reader.usable])
    times = (torch.linspace(0, 1, FRAMES if spec.modality == "video" else 1) * (lengths[:, None] - 1)).floor()
    pixels = reader.read(torch.tensor(reader.usable), times[None])[0].float()
    clips = pixels if spec.modality == "video" else pixels[:, None]  # [N, T, C, H, W]
    tone = {} if spec.gamma or spec.levels or spec.bands else suggested_tone(clips / 255)
    clips = (255 * toned(clips / 255, tone.get("levels", spec.levels), tone.get("gamma", spec.gamma))).round()
    sizes = [region_size(each["width"], each["height"], spec.region) for each in files.details.values()]
    still = (clips.amax(dim=1) - clips.amin(dim=1) <= UNCHANGED).all(dim=1).float().mean(dim=(1, 2))
    return MediaFacts(
        files=len(train),
        classes=len(dataset.classes()),
        sizes=sizes,
        side=int(median(side_of(*size, dataset.options.center_crop) for size in sizes)),
        length=int(lengths.median()),
        is_grey=bool((clips.amax(dim=2) - clips.amin(dim=2)).mean() < 1),
        has_bands=spec.bands is not None,
        fixed_camera=spec.modality == "video" and bool(still.median() > STILL_SHARE),
        has_segments=has_segments,
        tone=tone,
    )
