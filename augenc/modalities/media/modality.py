"""What the modalities `video` and `image` share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from augenc.data.corpus import Dataset
from augenc.data.listing import Item
from augenc.errors import AugencError
from augenc.modalities.contract import BesidePretrained, Inputs, Modality, Recipe
from augenc.modalities.media.dataset import MediaDataset
from augenc.modalities.media.exposure import REASONS
from augenc.modalities.media.folder import SUFFIXES
from augenc.modalities.media.loose import index_file, open_media
from augenc.modalities.media.survey import MediaFacts, survey_media, trial_samples
from augenc.modalities.recipes import render_toml
from augenc.plugin.component import InputSpec

SIDE = {"cpu": 32, "cuda": 112}
COMMENTS = {
    "size": "the side of the encoder's input, in pixels; the time grows with its square",
    "frames": "per clip",
    "resample": "frames per video, however long it is; for untrimmed videos, give `fps` instead",
    "fps": "the videos are long, so clips are taken at this rate",
    "center_crop": "the share of the short side that evaluation sees",
}


class Media(Modality):
    channels = 3
    folder_kind, manifest_kind = "folder", "manifest"
    opens_in_threads = True

    def open_items(self, items: Sequence[Item], spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
        path, (other,) = items[0].path, SUFFIXES.keys() - {self.name}
        if path.suffix.lower() in SUFFIXES[other] - {".gif"}:
            raise AugencError(f"it is {other} data, but the encoder was trained on {self.name} data")
        if path.is_dir() and not self.has_time:
            raise AugencError("it is a folder. List the files in it")
        return open_media(items, spec)

    def duration(self, file: Path) -> float | None:
        with suppress(AugencError):
            return index_file(file).duration
        return None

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
        recipe = self.recipe_for(facts, max(16, min(SIDE[device], facts.short_side)), tables(alone=True), given, device)
        beside = BesidePretrained(tables(alone=False), not facts.fixed_camera, partial(trial_samples, dataset))
        comments = {**recipe.comments, **{key: comment for key, (_, comment) in guessed.items()}}
        comments |= {key: REASONS[key] for key in facts.tone}
        return replace(recipe, data={**keys, **recipe.data, **facts.tone}, comments=comments, beside_pretrained=beside)

    def max_shift(self, facts: MediaFacts, given: Mapping[str, Any]) -> int | None:
        """How many frames the recipe's views may move, if there is a limit."""
        return None

    def recipe_for(self, facts: MediaFacts, size: int, tables: str, given: Mapping[str, Any], device: str) -> Recipe:
        """`size` is the side of a view, and `tables` the text of the recipe's tables."""
        raise NotImplementedError
