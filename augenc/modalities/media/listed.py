"""The data sets `folder` and `manifest`: the videos or images below a folder, or those that a list names."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from augenc.data.cache import Cache
from augenc.data.dataset import Dataset
from augenc.data.listing import (
    Item,
    LayoutOptions,
    ListOptions,
    folder_items,
    folder_keys,
    item_rows,
    list_items,
    list_keys,
    list_root,
    listed_paths,
    passed_over,
    walk,
)
from augenc.data.samples import Skipped
from augenc.data.splits import SplitRows
from augenc.errors import AugencError
from augenc.modalities.media.dataset import MediaDataset, MediaOptions, modality_of
from augenc.modalities.media.files import file_duration
from augenc.modalities.media.frames import IMAGE_SUFFIXES, SUFFIXES, VIDEO_SUFFIXES
from augenc.plugin.hooks import hookimpl
from augenc.setup.frame_folders import by_folder, guess_modality
from augenc.setup.names import Guesses


class FolderContents:
    """One walk through a folder.

    Attributes:
        samples: The path of each: a file of the modality, or a folder of frames.
        guesses: The `modality`, if it was left open.
    """

    def __init__(self, root: Path, modality: str | None) -> None:
        if not root.is_dir():
            raise AugencError(f'data.path: {root} is a file. Name a folder, or use data.kind = "manifest".')
        self._files, self._closed = walk(root)
        suffixes = [file.suffix.lower() for file in self._files]
        videos, pictures = (
            [file for file, suffix in zip(self._files, suffixes, strict=True) if suffix in SUFFIXES[name]]
            for name in ("video", "image")
        )
        self.guesses, are_frames = Guesses(), modality == "video" and not videos
        if modality is None:
            modality, are_frames, self.guesses = guess_modality(root, videos, pictures)
        if are_frames:
            self.samples = [folder for folder in by_folder(pictures) if folder != root]
        else:
            self.samples = videos if modality == "video" else pictures
        self._suffixes = IMAGE_SUFFIXES if are_frames else SUFFIXES[modality]

    def unread(self) -> list[Skipped]:
        """Folders that cannot be entered, and files that would be missed."""
        suffixes = self._suffixes if self.samples else VIDEO_SUFFIXES | IMAGE_SUFFIXES
        return self._closed + passed_over(self._files, suffixes)


class FolderOptions(LayoutOptions, MediaOptions):
    pass


class Folder(MediaDataset):
    """Files, or folders of frames: in class folders or not, under `train/`, `val/` and `test/` or not."""

    name = "folder"
    Options = FolderOptions

    @cached_property
    def _contents(self) -> FolderContents:
        return FolderContents(self.path, self.options.modality)

    def guessed_keys(self, for_init: bool = False) -> Guesses:
        if not (self.path.exists() and self._contents.samples):
            return {}
        guessed = {} if self.options.modality else self._contents.guesses
        return guessed | folder_keys(self.path, self._contents.samples, self.options, for_init)

    def suggested_keys(self) -> Guesses:
        return self.guessed_keys(for_init=True)

    def with_keys(self, keys: Mapping[str, Any]) -> Self:
        other = super().with_keys(keys)
        if "_contents" in vars(self) and other.path == self.path:
            guessed, _ = self._contents.guesses.get("modality", (self.options.modality, ""))
            if other.options.modality == guessed:
                other._contents = self._contents
        return other

    def items(self) -> list[Item]:
        return folder_items(self.path, self._contents.samples, self.options)

    def unread(self) -> list[Skipped]:
        return self._contents.unread()


class ManifestOptions(ListOptions, MediaOptions):
    pass


class Manifest(MediaDataset):
    """A list of files: a `path`, and optionally `label`, `split`, `subject`, and `start` and `end` in seconds."""

    name = "manifest"
    Options = ManifestOptions

    def items(self) -> list[Item]:
        if self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a folder. Name the CSV in it, or use data.kind = "folder".')
        return list_items(self.path, self.options)

    def _listed_rows(self) -> SplitRows:
        return item_rows(self.listed, self.path, list_root(self.path, self.options))

    def guessed_keys(self) -> Guesses:
        return self._keys(for_init=False)

    def suggested_keys(self) -> Guesses:
        return self._keys(for_init=True)

    def _keys(self, for_init: bool) -> Guesses:
        if not self.path.is_file():
            return {}
        has_time = (self.options.modality or modality_of(listed_paths(self.path, self.options))) == "video"
        duration = partial(file_duration, cache=Cache(self.options.cache_dir, 0))
        return list_keys(self.path, self.options, duration if has_time else None, for_init)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Folder, Manifest]
