"""The contract of a modality: a kind of data, such as video or sound."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from torch import Tensor

from augenc.data.conversion import as_sample
from augenc.data.corpus import Dataset, Samples, Skipped
from augenc.data.listing import Item, expand
from augenc.data.loose import failure, is_list, unlabelled_items
from augenc.data.readers import PixelReader
from augenc.data.whole import WholeSamples
from augenc.data.whole_files import read_loose_file
from augenc.errors import AugencError
from augenc.modalities.drawing import draw_frames, draw_series
from augenc.modalities.inputs import Inputs as Inputs
from augenc.modalities.inputs import JoinedReader, joined, open_in_batches
from augenc.modalities.sweep import Excerpts, Sweep, sweep_listed, sweep_whole
from augenc.plugin.component import Component, InputSpec
from augenc.plugin.pooling import cosine_terms, mean_and_deviation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COSINE_TERMS = 3  # five did no better on actions or on lips


@dataclass(frozen=True)
class BesidePretrained:
    """How a recipe for pictures changes if a frozen, pretrained model joins its backbone.

    Attributes:
        tables: In place of the recipe's.
        is_likely: Whether to use one where there are no labels to try it on.
        trial_samples: Gives a few labelled training samples, read for a spec. It may give none.
        found: Gives what stands in place of the recipe's `found`, for pictures of a side.
    """

    tables: str
    is_likely: bool
    trial_samples: Callable[[InputSpec], Samples | None]
    found: Callable[[int], str] | None = None


@dataclass(frozen=True)
class Recipe:
    """What `augenc init` writes for a data set. It adds the number of steps itself, from a timing.

    Attributes:
        found: What the data holds, as in `540 sounds to train on`. Any further lines are whole sentences.
        samples: How many there are to train on.
        classes: How many classes they have.
        data: Suggested keys of `[data]`. Those that the user gave win.
        tables: TOML text with the augmentations, the backbone and the objective.
        comments: What to say beside the keys of `data`.
        batch_size: The largest that suits.
        lr: The learning rate.
        evaluate_batch_size: Samples per forward pass in evaluation.
        beside_pretrained: Set it to have `init` consider a model that was pretrained on photos.
    """

    found: str
    samples: int
    classes: int
    data: Mapping[str, Any]
    tables: str
    comments: Mapping[str, str] = field(default_factory=dict)
    batch_size: int = 64
    lr: float = 2e-3
    evaluate_batch_size: int = 64
    beside_pretrained: BesidePretrained | None = None


class Modality(Component):
    """A kind of data. With `axes`, `suffixes` and `read`, the data set `files`, arrays and `embed` work on it.

    Attributes:
        axes: Of one input: `TC` (time, channels), `CHW` (channels, pixels), `TCHW`, or `C`.
        channels: How many it usually has.
        measure: The score that leads a report: `top1`, or `macro_f1` where classes are unevenly frequent.
        suffixes: Of its files, in lower case.
        folder_kind: The `data.kind` that reads a folder of them.
        manifest_kind: The `data.kind` that reads a CSV that lists them, if any does.
        one_sample_per_file: False if a single file can be a whole data set.
        size_keys: The config keys that make its input smaller, for `augenc bench` to suggest.
        reading_keys: The keys of `[data]` that `open_inputs` reads, which a model keeps. None may hold a path.
        opens_in_threads: True if several files may be opened at once.
        starter: For `augenc new-plugin`: `data` (its keys), and the names of an `augmentation` and a `backbone`.
    """

    kind = "modalities"
    axes: ClassVar[str]
    channels: ClassVar[int] = 1
    measure: ClassVar[str] = "top1"
    suffixes: ClassVar[frozenset[str]] = frozenset()
    folder_kind: ClassVar[str] = "files"
    manifest_kind: ClassVar[str | None] = "files"
    one_sample_per_file: ClassVar[bool] = True
    size_keys: ClassVar[str] = "data.window"
    reading_keys: ClassVar[tuple[str, ...]] = ()
    opens_in_threads: ClassVar[bool] = False
    starter: ClassVar[Mapping[str, Any] | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.modalities = {getattr(cls, "name", "")}

    @property
    def has_time(self) -> bool:
        return "T" in self.axes

    @property
    def has_pixels(self) -> bool:
        """Pixels are uint8 or lie in [0, 1], and views are cut from them at `spec.size`."""
        return "H" in self.axes

    @property
    def layout(self) -> str:
        """The shape of a batch, for messages."""
        return f"[{', '.join('B' + self.axes)}]"

    def read(self, file: Path) -> tuple[np.ndarray, float | None]:
        """One whole file in the order of `axes`, and its steps per second. Raise `AugencError` to have it skipped."""
        raise AugencError(f"the modality {self.name} does not read whole files; use data.kind = {self.folder_kind!r}")

    def claims(self, file: Path) -> float:
        """How sure it is that a listed file is its own, from 0 to 1, without opening it."""
        return float(file.suffix.lower() in self.suffixes)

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

    def pool(self, features: Tensor, pooling: str, windows: int) -> Tensor:
        """The features of each sample's windows, [N, V, D] -> [N, terms * D], as `evaluate.pooling` says."""
        if pooling == "mean" or not self.has_time:
            return features.mean(dim=1)
        features = features.expand(-1, windows, -1)
        if pooling == "concat":
            return features.flatten(1)
        return cosine_terms(features, COSINE_TERMS) if pooling == "cosine" else mean_and_deviation(features)

    def draw(self, axes: "Axes", sample: Tensor, spec: InputSpec) -> None:
        """Show one view, for `augenc preview`."""
        (draw_frames if self.has_pixels else draw_series)(axes, sample, spec)

    def specimen(self) -> InputSpec:
        """A small input for the conformance checks. Its sizes differ, so that a mixed-up axis shows."""
        frames = None if not self.has_time else 6 if self.has_pixels else 50
        size = 24 if self.has_pixels else None
        return InputSpec(modality=self.name, channels=self.channels, frames=frames, size=size)

    def first_recipe(self, dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
        """Look at the data for `augenc init`. `given` is the `[data]` table so far; `device` is `cpu` or `cuda`."""
        raise AugencError(f"The modality {self.name} has no recipe for `augenc init`. Write a config by hand.")

    def write_samples(self, folder: Path) -> None:
        """Write a few generated, labelled files into the new `folder`, for the config of `starter`."""
        raise NotImplementedError
