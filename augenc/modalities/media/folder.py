import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from augenc.data.corpus import Dataset
from augenc.data.splits import SPLIT_NAMES
from augenc.errors import AugencError
from augenc.modalities.image import decoding as images
from augenc.modalities.media.dataset import VIDEO_SUFFIXES, Item, MediaDataset, modality_of
from augenc.plugin.hooks import hookimpl

log = logging.getLogger("augenc")

SUFFIXES = {"video": VIDEO_SUFFIXES, "image": images.SUFFIXES}


def find_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """The files below `root` in a fixed order, through links, without hidden files and folders."""
    found = []
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and name != "__MACOSX" and not here.is_relative_to((here / name).resolve())
        ]
        found += [Path(folder, name) for name in names if name[0] != "." and Path(name).suffix.lower() in suffixes]
    return sorted(found)


def expand(inputs: Sequence[Path], suffixes: frozenset[str], what: str) -> list[Path]:
    files = []
    for path in inputs:
        found = find_files(path, suffixes) if path.is_dir() else [path]
        if not path.exists() or not found:
            raise AugencError(f"There is no {what} file at {path}. Name files, or folders that hold them.")
        files += found
    return files


class Folder(MediaDataset):
    """Files in a folder: in class folders or not, under `train/`, `val/` and `test/` or not."""

    name = "folder"

    def items(self) -> list[Item]:
        if not self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a file. Name a folder, or use data.kind = "manifest".')
        files = find_files(self.path, VIDEO_SUFFIXES | images.SUFFIXES)
        modality = self.options.modality or modality_of(files)
        wanted = [file for file in files if file.suffix.lower() in SUFFIXES[modality]]
        if len(wanted) < len(files) and not self.options.modality:
            log.warning(
                f"{self.path} holds both videos and images. Using its {len(wanted)} {modality} files and not the "
                f"other {len(files) - len(wanted)}; set data.modality to choose."
            )
        self._check_levels({file.relative_to(self.path).parts[:-1] for file in wanted})
        items = []
        for file in wanted:
            folders = list(file.relative_to(self.path).parts[:-1])
            split = SPLIT_NAMES[folders.pop(0).lower()] if folders and folders[0].lower() in SPLIT_NAMES else None
            items.append(Item(file, folders[0] if folders else None, split))
        return items

    def _check_levels(self, folders: set[tuple[str, ...]]) -> None:
        tops = {parts[0] for parts in folders if parts}
        others = sorted(top for top in tops if top.lower() not in SPLIT_NAMES)
        deeper = {
            SPLIT_NAMES[part.lower()]: parts
            for parts in sorted(folders)
            for part in parts[1:]
            if part.lower() in SPLIT_NAMES
        }
        if len(others) == len(tops) and "train" in deeper and len(deeper) > 1:
            raise AugencError(
                f"data.path: the split folders are deeper down, as in {self.path.joinpath(*deeper['train'])}. "
                "Name the folder that holds train and test, with the class folders inside those."
            )
        if others and len(others) < len(tops):
            log.warning(
                f"{self.path}: {', '.join(others[:5])} lie beside the split folders, so they count as training classes."
            )


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Folder]
