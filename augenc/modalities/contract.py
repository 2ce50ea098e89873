"""The contract of a modality: a kind of data, such as video or sound."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from augenc.data.conversion import as_sample
from augenc.data.corpus import Samples, Skipped
from augenc.data.listing import Item, expand
from augenc.data.loose import failure, is_list, unlabelled_items
from augenc.data.readers import PixelReader
from augenc.data.whole import WholeSamples
from augenc.data.whole_files import read_loose_file
from augenc.errors import AugencError
from augenc.modalities.inputs import Inputs as Inputs
from augenc.modalities.inputs import JoinedReader, joined, open_in_batches
from augenc.modalities.sweep import Excerpts, Sweep, sweep_listed, sweep_whole
from augenc.plugin import component
from augenc.plugin.component import BesidePretrained as BesidePretrained
from augenc.plugin.component import InputSpec
from augenc.plugin.component import Recipe as Recipe


class Modality(component.Modality):  # SHIM
    opens_in_threads: ClassVar[bool] = False

    def open_inputs(self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
        """Files and folders for an encoder of `spec`, whose run has the `[data]` table `data`."""
        return joined(list(open_in_batches(paths, spec, data, strict=False)), spec)

    def loose_files(self, paths: Sequence[Path]) -> list[Path]:
        """The files that are named, and its own in the folders that are."""
        return expand(paths, self.suffixes, self.name)

    def list_inputs(self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> list[Item | Skipped]:
        """Each input that the files, folders and manifests stand for."""
        listed: list[Item | Skipped] = []
        for path in paths:
            try:
                if self.manifest_kind and path.suffix.lower() not in self.suffixes and is_list(path):
                    listed += unlabelled_items(path, self.duration if self.has_time else None)
                else:
                    listed += map(Item, self.loose_files([path]))
            except (AugencError, OSError) as error:
                listed.append(failure(path, error))
        return listed

    def open_items(self, items: Sequence[Item], spec: InputSpec, data: Mapping[str, Any]) -> Inputs:
        """One of `list_inputs`, or all that are segments of one file. Raise `AugencError` to have them skipped."""
        samples, places, skipped = read_loose_file(items, spec)
        began = np.array([[items[place].segment[0]] for place in places])
        return Inputs(samples, lambda at: began + at / (spec.rate or 1), places=np.array(places), skipped=skipped)

    def duration(self, file: Path) -> float | None:
        """In seconds, if the file can be read and has a rate."""
        with suppress(AugencError, OSError):
            values, rate = self.read(file)
            return len(values) / rate if rate else None
        return None

    def sweep(
        self, paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any], sweep: Sweep
    ) -> Iterator[Excerpts | Skipped]:
        """Windows through each input in turn, for timelines and search."""
        listed = self.list_inputs(paths, spec, data)
        return sweep_listed(listed, lambda item, own: self.sweep_item(item, spec, data, own), sweep)

    def sweep_item(self, item: Item, spec: InputSpec, data: Mapping[str, Any], sweep: Sweep) -> Iterator[Excerpts]:
        """Windows through one of `list_inputs`. By default it is `read` whole. Raise `AugencError` to skip it."""
        values, rate = self.read(item.path)
        sample = as_sample(values, self, "it")
        return sweep_whole(WholeSamples.of(self, lambda _: sample, [str(item.path)], [rate]), spec, sweep)

    def seconds_spanned(self, samples: Samples) -> np.ndarray:
        """From the first frame of each clip to its last, before any resampling, [N]; NaN where that is not known."""
        if isinstance(samples.reader, JoinedReader):
            return np.concatenate([self.seconds_spanned(part) for part in samples.reader.parts])[samples.keys.numpy()]
        if isinstance(samples.reader, PixelReader):
            return samples.reader.seconds[samples.keys.numpy()]
        return np.full(len(samples), np.nan)
