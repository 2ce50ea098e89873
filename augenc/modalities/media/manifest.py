from augenc.data.corpus import Dataset
from augenc.data.listing import Item, manifest_items
from augenc.errors import AugencError
from augenc.modalities.media.dataset import MediaDataset
from augenc.plugin.hooks import hookimpl


class Manifest(MediaDataset):
    """A CSV with a `path` column, and optionally `label`, `split` and `subject`. Paths are relative to the CSV."""

    name = "manifest"

    def items(self) -> list[Item]:
        if self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a folder. Name the CSV in it, or use data.kind = "folder".')
        return manifest_items(self.path)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Manifest]
