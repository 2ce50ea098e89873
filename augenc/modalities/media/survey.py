"""A quick look at videos or images, for the facts that a first config depends on."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from augenc.data.samples import Samples
from augenc.data.target import Classes
from augenc.errors import AugencError
from augenc.modalities.media.dataset import MediaDataset
from augenc.modalities.media.reader import has_segments
from augenc.modalities.media.files import without_resampling
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import region_size, side_of, toned
from augenc.setup.pictures import has_fixed_camera, is_grey, spread, suggested_tone

LOOKED_AT, THUMBNAIL, FRAMES = 24, 32, 8  # files, pixels, frames of each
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
    return dataset.readers(picked, spec, dataset.options.cache_gb)[1].samples(picked, Classes(tuple(classes)))


def survey_media(dataset: MediaDataset) -> MediaFacts:
    train = dataset.train_items
    if len(train) < 2:
        raise AugencError(
            f"{dataset.path} has {len(train)} files to train on. Pre-training needs at least a few dozen."
        )
    picked = spread(train, LOOKED_AT)
    spec = without_resampling(dataset.spec()).model_copy(update={"source_size": THUMBNAIL})
    files, reader = dataset.readers(picked, spec, cache_gb=0)
    lengths = torch.tensor([reader.length(key) for key in reader.clips])
    times = (torch.linspace(0, 1, FRAMES if spec.modality == "video" else 1) * (lengths[:, None] - 1)).floor()
    pixels = reader.read(torch.tensor(list(reader.clips)), times[None])[0].float()
    clips = pixels if spec.modality == "video" else pixels[:, None]  # [N, T, C, H, W]
    tone = {} if spec.gamma or spec.levels or spec.bands else suggested_tone(clips.numpy() / 255)
    seen = (255 * toned(clips / 255, tone.get("levels", spec.levels), tone.get("gamma", spec.gamma))).round().numpy()
    sizes = [region_size(*file.size, spec.region) for file in files.files if file.size]
    return MediaFacts(
        files=len(train),
        classes=len(dataset.classes()),
        sizes=sizes,
        side=int(median(side_of(*size, dataset.options.center_crop) for size in sizes)),
        length=int(lengths.median()),
        is_grey=is_grey(seen),
        has_bands=spec.bands is not None,
        fixed_camera=spec.modality == "video" and has_fixed_camera(seen),
        has_segments=has_segments(train),
        tone=tone,
    )
