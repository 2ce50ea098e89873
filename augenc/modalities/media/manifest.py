"""The data set `manifest`: the videos or images that a list names."""

from functools import partial

from augenc.data.cache import Cache
from augenc.data.dataset import Dataset
from augenc.data.listing import Item, ListOptions, item_rows, list_items, list_keys, listed_paths
from augenc.data.splits import SplitRows
from augenc.errors import AugencError
from augenc.modalities.media.dataset import MediaDataset, MediaOptions, modality_of
from augenc.modalities.media.files import file_duration
from augenc.plugin.hooks import hookimpl
from augenc.setup.names import Guesses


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
        return item_rows(self.listed, self.path, self.options.root)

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
    return [Manifest]
