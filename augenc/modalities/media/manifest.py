from pathlib import Path
from typing import Any

from augenc.data.corpus import Dataset
from augenc.data.listing import Item, ListOptions, list_keys, listed_paths, manifest_items, settle_segments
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
        options = self.options
        if (options.modality or modality_of(listed_paths(self.path, options))) == "image":
            options = options.model_copy(update={"segments": False})
        return settle_segments(manifest_items(self.path, options), options.segments, self._duration)

    def guessed_keys(self) -> dict[str, tuple[Any, str]]:
        return list_keys(self.path, self.options)

    def _duration(self, path: Path) -> float | None:
        cache = FrameCache(self.options.cache_dir, 0, InputSpec(modality="video", source_size=8))
        try:
            return cache.index(path, cache.key(version_of(path))).duration
        except (Unreadable, OSError):
            return None


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Manifest]
