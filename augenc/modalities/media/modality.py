"""What the modalities `video` and `image` share: opening a file for a trained encoder, and a first recipe."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

import numpy as np
import torch

from augenc.data.dataset import Dataset
from augenc.data.listing import Item
from augenc.data.samples import Samples, Skipped
from augenc.data.source import Opener, within_file
from augenc.data.target import Classes, kind_of
from augenc.errors import AugencError
from augenc.modalities.media.dataset import MediaDataset
from augenc.modalities.media.files import file_duration, open_decoder, open_file, without_resampling
from augenc.modalities.media.frames import SUFFIXES, Size, Unreadable
from augenc.modalities.media.reader import Clip, MediaReader, cut_clip, has_segments
from augenc.modalities.recipes import render_toml
from augenc.plugin.component import BesidePretrained, InputSpec, Modality, Recipe
from augenc.plugin.preparation import lies_outside, region_size, side_of, toned
from augenc.setup.contents import CONTENT_KEYS
from augenc.setup.pictures import TONE_REASONS, describe_view, has_fixed_camera, is_grey, spread, suggested_tone

LOOKED_AT, THUMBNAIL, FRAMES = 24, 32, 8  # files, pixels, frames of each
TRIAL_SAMPLES, TRIAL_CLASSES, FEWEST_PER_CLASS = 160, 10, 4
SIDE = {"cpu": 32, "cuda": 112}
NAMING: dict[str, Any] = {"lr": 8e-3, "weight_decay": 0.05}
NAMING_BATCH = {True: 16, False: 64}  # of clips, and of pictures
COMMENTS = {
    "size": "the side of the encoder's input, in pixels; the time grows with its square",
    "frames": "per clip",
    "resample": "frames per video, however long it is; for untrimmed videos, give `fps` instead",
    "fps": "the videos are long, so clips are taken at this rate",
    "center_crop": "the share of the short side that evaluation sees",
    "bands": "each is a channel; a list such as [0, 1, 2] chooses some",
    "value_range": "in the files' units: the first value becomes black and the last white",
    "detail_gain": "the files differ far more in level than within, so the contrast within each is multiplied",
}


class MediaOpener(Opener):
    """Opens a video or an image without the cache, so that nothing is written."""

    in_threads = True

    def duration(self, file: Path) -> float | None:
        return file_duration(file)

    def read(self, items: Sequence[Item]) -> tuple[Samples, list[Skipped]]:
        self._require_suitable(path := items[0].path)
        spec, skipped = self.spec, list[Skipped]()
        if has_segments(items):
            file = open_file(path, without_resampling(spec))
            rows, skipped = within_file(items, file.header.duration)
            clips = {n: cut_clip(file, file.index().seconds, items[n].segment, spec.resample, spec.rate) for n in rows}
        else:
            clips = {0: Clip(open_file(path, spec))}
        used = np.array([clip.file.share_present(clip.segment) for clip in clips.values()])
        return replace(MediaReader(clips).samples(items), owners=np.array(list(clips)), used=used), skipped

    def _require_suitable(self, path: Path) -> None:
        """Refuse a file of the other modality, or one that the encoder would see as blank."""
        spec, (other,) = self.spec, SUFFIXES.keys() - {self.modality.name}
        if path.suffix.lower() in SUFFIXES[other] - {".gif"}:
            raise AugencError(f"it is {other} data, but the encoder was trained on {self.modality.name} data")
        if path.is_dir() and not self.modality.has_time:
            raise AugencError("it is a folder. List the files in it")
        with suppress(Unreadable):  # opening the file says why
            for bands in open_decoder(path).deep_frames(1, spec.bands, spec.channels) if spec.value_range else ():
                if lies_outside(bands, spec.value_range, spec.detail_gain):
                    raise AugencError(
                        f"its values, from {np.nanmin(bands):g} to {np.nanmax(bands):g}, lie outside the value_range "
                        "of the training data. Convert it to the same units, or train with a wider data.value_range"
                    )


@dataclass(frozen=True)
class MediaFacts:
    """What a first recipe depends on."""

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


class Media(Modality):
    """The base of `video` and `image`."""

    channels = 3
    folder_kind, manifest_kind = "folder", "manifest"
    opener: ClassVar[type[Opener]] = MediaOpener

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        facts = _survey(dataset) if isinstance(dataset, MediaDataset) else _survey_of_arrays(dataset)
        tables = partial(render_toml, __package__, "recipe", modality=self.name, device=device, **asdict(facts))
        tables = partial(tables, max_shift=self.max_shift(facts, given))
        recipe = self.recipe_for(facts, max(16, min(SIDE[device], facts.side)), tables(alone=True), given, device)
        spec, first_line = dataset.spec(), recipe.found
        keys = spec.model_dump(mode="json", include=CONTENT_KEYS, exclude_none=True)

        def found(size: int) -> str:
            view = describe_view(facts.sizes, size, dataset.options.center_crop)
            return "\n".join([first_line, *_describe_contents(spec), view])

        trial = partial(_trial_samples, dataset)
        # The recipe's own keys suit `cate`. Alone on a CPU, the tables name `diet`, which likes many small steps.
        naming = {**NAMING, "batch_size": NAMING_BATCH[self.has_time]} if device == "cpu" else {}
        paired = {key: getattr(recipe, key) for key in naming}
        beside = BesidePretrained(tables(alone=False), not facts.fixed_camera, trial, found, paired)
        return replace(
            recipe,
            **naming,
            found=found(given.get("size", recipe.data["size"])),
            data={**keys, **recipe.data, **facts.tone},
            comments={**recipe.comments, **{key: TONE_REASONS[key] for key in facts.tone}},
            beside_pretrained=beside if spec.channels == 3 else None,  # models that know photos take three
        )

    def max_shift(self, facts: MediaFacts, given: Mapping[str, Any]) -> int | None:
        """How many frames the recipe's views may move, if there is a limit."""
        return None

    def recipe_for(self, facts: MediaFacts, size: int, tables: str, given: Mapping[str, Any], device: str) -> Recipe:
        """`size` is the side of a view, and `tables` the text of the recipe's tables."""
        raise NotImplementedError


def _describe_contents(spec: InputSpec) -> Iterator[str]:
    if spec.bands == "all":
        yield f"The files have {spec.channels} bands or pages. All are used, each as a channel."
    if spec.value_range:
        knots = np.hstack(spec.value_range)
        gain = f", with {spec.detail_gain:g} times the contrast within each frame" if spec.detail_gain else ""
        yield f"Their values have more than 8 bits. The range from {knots.min():g} to {knots.max():g} is kept{gain}."


def _survey(dataset: MediaDataset) -> MediaFacts:
    """Take a quick look at thumbnails of some training files."""
    train = dataset.train_items
    if len(train) < 2:
        raise AugencError(
            f"{dataset.path} has {len(train)} files to train on. Pre-training needs at least a few dozen."
        )
    picked = spread(train, LOOKED_AT)
    spec = without_resampling(dataset.spec()).model_copy(update={"source_size": THUMBNAIL})
    files, reader = dataset.readers(picked, spec, cache_gb=0)
    sizes = [region_size(*file.size, spec.region) for file in files.files if file.size]
    counts = len(train), dataset.target.width
    return _facts(reader.samples(picked), spec, *counts, sizes, dataset.options.center_crop, has_segments(train))


def _survey_of_arrays(dataset: Dataset) -> MediaFacts:
    """As `_survey`. Clips in memory are cut to what they show, as segments are."""
    corpus = dataset.open(test=False)
    train, (_, height, width) = corpus.splits["train"], corpus.pretraining.reader.frame_shape
    picked = train.subset(torch.tensor(spread(range(len(train)), LOOKED_AT)))
    return _facts(picked, corpus.spec, len(train), corpus.target.width, [(width, height)], None, True)


def _facts(
    some: Samples,
    spec: InputSpec,
    files: int,
    classes: int,
    sizes: list[Size],
    center_crop: float | None,
    are_cut: bool,
) -> MediaFacts:
    times = (torch.linspace(0, 1, FRAMES if spec.modality == "video" else 1) * (some.lengths[:, None] - 1)).floor()
    pixels = some.read(torch.arange(len(some)), times[None])[0]
    pixels = pixels.float() if pixels.dtype == torch.uint8 else 255 * pixels
    clips = pixels if spec.modality == "video" else pixels[:, None]  # [N, T, C, H, W]
    tone = {} if spec.gamma or spec.levels or spec.bands else suggested_tone(clips.numpy() / 255)
    seen = (255 * toned(clips / 255, tone.get("levels", spec.levels), tone.get("gamma", spec.gamma))).round().numpy()
    return MediaFacts(
        files=files,
        classes=classes,
        sizes=sizes,
        side=int(median(side_of(*size, center_crop) for size in sizes)),
        length=int(some.lengths.median()),
        is_grey=is_grey(seen),
        has_bands=spec.bands is not None,
        fixed_camera=spec.modality == "video" and has_fixed_camera(seen),
        has_segments=are_cut,
        tone=tone,
    )


def _trial_samples(dataset: Dataset, spec: InputSpec) -> Samples | None:
    """Some samples of each of a few classes, so that a trial takes no longer on a large data set."""
    if not isinstance(dataset, MediaDataset):
        return None
    items, by_stratum, kind = dataset.train_items, defaultdict(list), kind_of(dataset.options)
    for item, stratum in zip(items, kind.stratum_names([item.label for item in items]), strict=True):
        by_stratum[stratum].append(item)
    strata = [name for name in Classes.of(by_stratum).names if len(by_stratum[name]) >= FEWEST_PER_CLASS]
    if len(strata) < 2:
        return None
    strata = spread(strata, TRIAL_CLASSES)
    picked = [item for name in strata for item in spread(by_stratum[name], TRIAL_SAMPLES // len(strata))]
    spec = spec.model_copy(update={"source_size": round(spec.sample_shape[-1] / spec.center_crop)})
    samples = dataset.readers(picked, spec, dataset.options.cache_gb)[1].samples(
        picked, kind.of(i.label for i in picked)
    )
    return replace(samples, target=samples.target.scaled_to(samples.labels))
