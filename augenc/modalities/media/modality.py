"""What the modalities `video` and `image` share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from augenc.data.dataset import Dataset
from augenc.data.listing import Item
from augenc.data.samples import Samples, Skipped
from augenc.data.source import Opener
from augenc.errors import AugencError
from augenc.modalities.media.contents import KEYS
from augenc.modalities.media.dataset import MediaDataset
from augenc.modalities.media.exposure import REASONS
from augenc.modalities.media.files import decoder_for
from augenc.modalities.media.folder import SUFFIXES
from augenc.modalities.media.frames import Unreadable
from augenc.modalities.media.loose import index_file, open_media
from augenc.modalities.media.survey import MediaFacts, survey_media, trial_samples
from augenc.modalities.recipes import render_toml
from augenc.plugin.component import BesidePretrained, InputSpec, Modality, Recipe
from augenc.plugin.preparation import lies_outside
from augenc.setup.pictures import describe_view

SIDE = {"cpu": 32, "cuda": 112}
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
        with suppress(AugencError):
            return index_file(file).duration
        return None

    def read(self, items: Sequence[Item]) -> tuple[Samples, list[Skipped]]:
        path, (other,) = items[0].path, SUFFIXES.keys() - {self.modality.name}
        if path.suffix.lower() in SUFFIXES[other] - {".gif"}:
            raise AugencError(f"it is {other} data, but the encoder was trained on {self.modality.name} data")
        if path.is_dir() and not self.modality.has_time:
            raise AugencError("it is a folder. List the files in it")
        if self.spec.value_range:
            _require_within_range(path, self.spec)
        return open_media(items, self.spec)


class Media(Modality):
    channels = 3
    folder_kind, manifest_kind = "folder", "manifest"
    opener: ClassVar[type[Opener]] = MediaOpener

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        if not isinstance(dataset, MediaDataset):
            raise AugencError(f"data.kind: init cannot look into '{dataset.name}'. Start from a config in `examples`.")
        guessed = dataset.guessed_keys()
        keys = {key: value for key, (value, _) in guessed.items()}
        if keys:
            dataset = type(dataset)(dataset.options.model_copy(update=keys), dataset.registry)
        facts = survey_media(dataset)
        tables = partial(render_toml, __package__, "recipe", modality=self.name, device=device, **asdict(facts))
        tables = partial(tables, max_shift=self.max_shift(facts, given))
        recipe = self.recipe_for(facts, max(16, min(SIDE[device], facts.side)), tables(alone=True), given, device)
        spec, first_line = dataset.spec(), recipe.found
        keys |= spec.model_dump(mode="json", include=KEYS, exclude_none=True)

        def found(size: int) -> str:
            view = describe_view(facts.sizes, size, dataset.options.center_crop)
            return "\n".join([first_line, *_describe_contents(spec), view])

        trial = partial(trial_samples, dataset)
        beside = BesidePretrained(tables(alone=False), not facts.fixed_camera, trial, found)
        comments = {**recipe.comments, **{key: comment for key, (_, comment) in guessed.items()}}
        comments |= {key: REASONS[key] for key in facts.tone}
        return replace(
            recipe,
            found=found(given.get("size", recipe.data["size"])),
            data={**keys, **recipe.data, **facts.tone},
            comments=comments,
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


def _require_within_range(path: Path, spec: InputSpec) -> None:
    """Refuse a file that the encoder would see as blank."""
    with suppress(Unreadable):  # opening it says why
        for bands in decoder_for(path).deep_frames(path, 1, spec.bands, spec.channels):
            if lies_outside(bands, spec.value_range, spec.detail_gain):
                raise AugencError(
                    f"its values, from {np.nanmin(bands):g} to {np.nanmax(bands):g}, lie outside the value_range of "
                    "the training data. Convert it to the same units, or train with a wider data.value_range"
                )
