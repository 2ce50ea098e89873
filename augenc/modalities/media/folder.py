import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from augenc.data.corpus import Dataset, Skipped
from augenc.data.listing import Item, LayoutOptions, folder_items, label_level, passed_over, walk
from augenc.data.subjects import subject_keys, with_subjects
from augenc.errors import AugencError
from augenc.modalities.image import decoding as images
from augenc.modalities.media.dataset import VIDEO_SUFFIXES, MediaDataset, MediaOptions
from augenc.modalities.media.frame_folders import Verdict, by_folder, judge
from augenc.plugin.hooks import hookimpl

log = logging.getLogger("augenc")

SUFFIXES = {"video": VIDEO_SUFFIXES, "image": images.SUFFIXES}
CHOOSE = "Set data.modality to video if each folder is one video, or else to image."


class FolderOptions(LayoutOptions, MediaOptions):
    pass


class Folder(MediaDataset):
    """Files, or folders of frames: in class folders or not, under `train/`, `val/` and `test/` or not."""

    name = "folder"
    Options = FolderOptions

    @cached_property
    def _walked(self) -> tuple[list[Path], list[Skipped]]:
        if not self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a file. Name a folder, or use data.kind = "manifest".')
        return walk(self.path)

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        modalities = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
        files: dict[str, list[Path]] = {name: [] for name in SUFFIXES}
        for file in self._walked[0]:
            if modality := modalities.get(file.suffix.lower()):
                files[modality].append(file)
        return files

    @property
    def _more_numerous(self) -> str:
        return "image" if len(self._files["image"]) > len(self._files["video"]) else "video"

    @cached_property
    def _verdict(self) -> Verdict | None:
        """On the pictures, if they are the data and `modality` does not say what they are."""
        if self.options.modality or self._more_numerous == "video":
            return None
        return judge(self.path, self._files["image"])

    @cached_property
    def _samples(self) -> tuple[str, list[Path]]:
        """The modality of the files that are read, and the path of each sample."""
        videos, pictures = self._files["video"], self._files["image"]
        if self._verdict == "frames" or (self.options.modality == "video" and not videos):
            return "image", [folder for folder in by_folder(pictures) if folder != self.path]
        modality = self.options.modality or self._more_numerous
        return modality, self._files[modality]

    def items(self) -> list[Item]:
        modality, paths = self._samples
        others = sum(len(self._files[name]) for name in SUFFIXES if name != modality)
        if others and not self.options.modality:
            log.warning(
                f"{self.path} holds both videos and images. Using its {len(self._files[modality])} {modality} files "
                f"and not the other {others}; set data.modality to choose."
            )
        self._require_a_verdict()
        if self._verdict == "maybe frames":
            log.warning(f"Reading {paths[0].parent} and the like as separate images, but they may be frames. {CHOOSE}")
        if not isinstance(self.options, LayoutOptions):  # a public data set in class folders
            return folder_items(self.path, paths)
        return with_subjects(folder_items(self.path, paths, self.options.label_level), self.path, self.options)

    def _require_a_verdict(self) -> None:
        if self._verdict == "unclear":
            raise AugencError(f"Cannot tell whether {self._samples[1][0].parent} holds the frames of a video. {CHOOSE}")

    def unread(self) -> list[Skipped]:
        (files, closed), (modality, paths) = self._walked, self._samples
        return closed + passed_over(files, SUFFIXES[modality] if paths else VIDEO_SUFFIXES | images.SUFFIXES)

    def guessed_keys(self) -> dict[str, tuple[Any, str]]:
        keys: dict[str, tuple[Any, str]] = {}
        paths = self._samples[1]
        self._require_a_verdict()
        if self._verdict == "frames":
            keys["modality"] = "video", 'each folder of numbered frames is one video; "image" reads them one by one'
        if not paths:
            return keys
        items = folder_items(self.path, paths, self.options.label_level)
        if self.options.label_level is None and (label := next((item.label for item in items if item.label), "")):
            level = label_level(self.path, paths)
            is_nested = any(item.label and item.label.lower() != item.path.parent.name.lower() for item in items)
            if level.doubt or level.number > 1 or is_nested:
                keys["label_level"] = level.number, f"the classes are folders such as {label!r}; 0 means no labels"
        return keys | subject_keys(items, self.path, self.options)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Folder]
