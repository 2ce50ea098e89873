"""What the modalities `video` and `image` share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from augenc.data.corpus import Dataset
from augenc.data.listing import Item, expand
from augenc.errors import AugencError
from augenc.modalities.contract import Inputs, Modality, Recipe
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.dataset import MediaDataset, samples_of
from augenc.modalities.media.exposure import REASONS
from augenc.modalities.media.folder import SUFFIXES
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.media.survey import MediaFacts, survey_media
from augenc.modalities.recipes import render_toml
from augenc.plugin.component import InputSpec

SIDE = {"cpu": 32, "cuda": 112}
COMMENTS = {
    "size": "the side of a view, in pixels; the time per step grows with its square",
    "frames": "per clip",
    "resample": "frames per video, however long it is; for untrimmed videos, give `fps` instead",
    "fps": "the videos are long, so clips are taken at this rate",
    "center_crop": "the share of the short side that evaluation sees",
}


class Media(Modality):
    channels = 3
    folder_kind, manifest_kind = "folder", "manifest"

    def open_inputs(self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
        if spec.channels == 1:
            raise AugencError("The run was trained on grey arrays, and files are read in colour. Pass grey arrays.")
        files = self.loose_files(paths)
        (other,) = SUFFIXES.keys() - {self.name}
        if wrong := [file for file in files if file.suffix.lower() in SUFFIXES[other] - {".gif"}]:
            raise AugencError(f"{wrong[0]} is {other} data, but the encoder was trained on {self.name} data.")
        # Each file is read once, so caching its frames would only push others out.
        reader = MediaReader([file.absolute() for file in files], FrameCache(None, 0, spec))

        def frames_at(positions: np.ndarray) -> np.ndarray:
            rows = zip(reader.usable, positions, strict=True)
            return np.stack([np.take(reader.source_frames(key), row) for key, row in rows])

        return Inputs(samples_of(reader, [Item(file) for file in files], []), frames_at)

    def loose_files(self, paths: Sequence[Path]) -> list[Path]:
        return expand(paths, self.suffixes, self.name)

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        if not isinstance(dataset, MediaDataset):
            raise AugencError(f"data.kind: init cannot look into '{dataset.name}'. Start from a config in `examples`.")
        guessed = dataset.guessed_keys()
        keys = {key: value for key, (value, _) in guessed.items()}
        if keys:
            dataset = type(dataset)(dataset.options.model_copy(update=keys), dataset.registry)
        facts = survey_media(dataset)
        tables = render_toml(__package__, "recipe", modality=self.name, device=device, **asdict(facts))
        recipe = self.recipe_for(facts, max(16, min(SIDE[device], facts.short_side)), tables, given, device)
        comments = {**recipe.comments, **{key: comment for key, (_, comment) in guessed.items()}}
        comments |= {key: REASONS[key] for key in facts.tone}
        return replace(recipe, data={**keys, **recipe.data, **facts.tone}, comments=comments)

    def recipe_for(self, facts: MediaFacts, size: int, tables: str, given: Mapping[str, Any], device: str) -> Recipe:
        """`size` is the side of a view, and `tables` the text of the recipe's tables."""
        raise NotImplementedError
