from pathlib import Path
from typing import Any

from augenc.data.corpus import Dataset
from augenc.data.listing import Item, ListOptions, list_keys, listed_paths, manifest_items, settle_segments
from augenc.data.subjects import subject_keys, with_subjects
from augenc.errors import AugencError
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.dataset import MediaDataset, MediaOptions, modality_of
from augenc.modalities.media.files import version_of
from augenc.modalities.media.frames import Unreadable
from augenc.plugin.component import InputSpec
from augenc.plugin.hooks import hookimpl


class ManifestOptions(ListOptions, MediaOptions):
    pass


class Manifest(MediaDataset):
    """A list of files: a `path`, and optionally `label`, `split`, `subject`, and `start` and `end` in seconds."""

    name = "manifest"
    Options = ManifestOptions

    def items(self) -> list[Item]:
        if self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a folder. Name the CSV in it, or use data.kind = "folder".')
        options = self._without_segments_of_images(self.options)
        items = settle_segments(manifest_items(self.path, options), options.segments, self._duration)
        return with_subjects(items, self.path, options)

    def guessed_keys(self) -> dict[str, tuple[Any, str]]:
        keys: dict[str, tuple[Any, str]] = {**list_keys(self.path, self.options)}
        options = self.options.model_copy(update={key: value for key, (value, _) in keys.items()})
        options = self._without_segments_of_images(options)
        return keys | subject_keys(manifest_items(self.path, options, warn=False), self.path, options)

    def _without_segments_of_images(self, options: ManifestOptions) -> ManifestOptions:
        are_images = (options.modality or modality_of(listed_paths(self.path, options))) == "image"
        return options.model_copy(update={"segments": False}) if are_images else options

    def _duration(self, path: Path) -> float | None:
        cache = FrameCache(self.options.cache_dir, 0, InputSpec(modality="video", source_size=8))
        try:
            return cache.index(path, cache.key(version_of(path))).duration
        except (Unreadable, OSError):
            return None


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Manifest]
