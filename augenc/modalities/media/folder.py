import logging

from augenc.data.corpus import Dataset
from augenc.data.listing import Item, find_files, folder_items
from augenc.errors import AugencError
from augenc.modalities.image import decoding as images
from augenc.modalities.media.dataset import VIDEO_SUFFIXES, MediaDataset, modality_of
from augenc.plugin.hooks import hookimpl

log = logging.getLogger("augenc")

SUFFIXES = {"video": VIDEO_SUFFIXES, "image": images.SUFFIXES}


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
        return folder_items(self.path, wanted)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Folder]
