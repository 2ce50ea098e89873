"""What all kinds of plugin have in common: their base, their options, and the modality and shape of their input."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, PositiveFloat, PositiveInt
from torch import Tensor

from augenc.errors import AugencError, suggest
from augenc.plugin.drawing import draw_frames, draw_series
from augenc.plugin.pooling import pool_windows
from augenc.plugin.preparation import Bands, DetailGain, Gamma, Levels, Region, ValueRange

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONTRACT_VERSION = 1

# An `InputSpec` names its modality and travels without a registry, so every registry leaves its modalities here.
_modalities: dict[str, "Modality"] = {}


class ModalitiesWithAxes(Set[str]):
    """The names of the modalities whose input has one of these layouts, plugins' included. Without any: all names."""

    def __init__(self, *axes: str) -> None:
        self.axes = axes

    def __contains__(self, name: object) -> bool:
        return not self.axes or any(name == own for own in self)

    def __iter__(self) -> Iterator[str]:
        return (name for name in modality_names() if not self.axes or find_modality(name).axes in self.axes)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @classmethod
    def _from_iterable(cls, names: Any) -> frozenset[Any]:
        return frozenset(names)


ANY: Set[str] = ModalitiesWithAxes()


class Options(BaseModel):
    """The keys of a config table. Frozen; unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound must come first")
    return bounds


def _positive(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] <= 0:
        raise ValueError("both bounds must be above 0")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]
PositiveRange = Annotated[Range, AfterValidator(_positive)]


class InputSpec(Options):
    """What the encoder is fed. Plugins find it in `self.spec`.

    Attributes:
        modality: `video`, `image`, `sensor`, or one from a plugin.
        channels: Colour or sensor channels.
        size: Side of a rendered view in pixels.
        frames: Frames of a clip, or samples of a sensor window.
        stride: Distance between the frames of a clip.
        center_crop: Share of the short side that an unaugmented view shows.
        stretch: True if readers stretch each whole frame to a square, so that such a view shows all of it.
        source_size: Short side at which files are decoded.
        resample: Number of frames that every video is resampled to.
        rate: Frames or samples per second that the data is resampled to.
        hop: Samples between sensor windows.
        channel_names: Names of the sensor channels.
        gamma: Views have their pixels raised to the power 1 / `gamma`.
        levels: The values that become black and white in views, before `gamma`.
        region: The part of each frame that readers give: left, top, right and bottom, in shares of it.
        bands: The bands of an image that are its channels: their numbers, or `all`. None: its first page in RGB.
        value_range: The values above 8 bits that readers make black and white. None: they keep the top 8 of 16 bits.
        detail_gain: Before that, readers multiply the contrast within each frame by this.
    """

    modality: str
    channels: PositiveInt = 3
    size: PositiveInt | None = None
    frames: PositiveInt | None = None
    stride: PositiveInt = 1
    center_crop: float = 1.0
    stretch: bool = False
    source_size: int | None = None
    resample: int | None = None
    rate: PositiveFloat | None = None
    hop: int | None = None
    channel_names: tuple[str, ...] = ()
    gamma: Gamma = None
    levels: Levels = None
    region: Region = None
    bands: Bands = None
    value_range: ValueRange = None
    detail_gain: DetailGain = None

    @property
    def span(self) -> int:
        """Source frames from the first frame of a clip to its last."""
        return ((self.frames or 1) - 1) * self.stride + 1

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """One input of the encoder: (T, C, S, S), (C, S, S) or (T, C)."""
        sizes = {"T": self.frames, "C": self.channels, "H": self.size, "W": self.size}
        return tuple(sizes[axis] or 1 for axis in self.handler.axes)

    @property
    def handler(self) -> "Modality":
        """The plugin of its modality."""
        return find_modality(self.modality)


class Component:
    """Anything that a plugin hands to augenc.

    Attributes:
        name: What a config calls it.
        modalities: The kinds of data that it works on. Default: `augenc.ANY`.
        contract: The version of the plugin contract that it was written for.
        family: True if a config names a member, as in `timm/resnet18`.
        example: For a family: a member and its options, which `check-plugin` tests if none is named.
    """

    name: ClassVar[str]
    modalities: ClassVar[Set[str]] = ANY
    contract: ClassVar[int] = CONTRACT_VERSION
    family: ClassVar[bool] = False
    example: ClassVar[tuple[str, dict[str, Any]]]
    kind: ClassVar[str]
    Options: ClassVar[Any] = Options

    @classmethod
    def member(cls, name: str) -> type[Self]:
        """The class of one member of a family."""
        raise NotImplementedError

    @classmethod
    def completed_options(cls, options: Any) -> Any:
        """The checked options, with any that must be looked up filled in. A run stores what this returns."""
        return options


@dataclass(frozen=True)
class BesidePretrained:
    """How a recipe for pictures changes if a frozen, pretrained model joins its backbone.

    Attributes:
        tables: In place of the recipe's.
        is_likely: Whether to use one where there are no labels to try it on.
        trial_samples: Gives a few labelled training `Samples`, read for a spec, or None.
        found: Gives what stands in place of the recipe's `found`, for pictures of a side.
        training: The recipe's `batch_size`, `lr` and `weight_decay`, as far as they change with the tables.
    """

    tables: str
    is_likely: bool
    trial_samples: Callable[[InputSpec], Any]
    found: Callable[[int], str] | None = None
    training: Mapping[str, Any] = field(default_factory=dict)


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
        weight_decay: In place of the default of `[train]`.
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
    weight_decay: float | None = None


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
        reading_keys: The keys of `[data]` that its `opener` reads, which a model keeps. None may hold a path.
        opener: The subclass of `augenc.Opener` that opens its files for a trained encoder. Default: by `read`.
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
    opener: ClassVar[Any] = None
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

    def pool(self, features: Tensor, pooling: str, windows: int) -> Tensor:
        """The features of each sample's windows, [N, V, D] -> [N, terms * D], as `evaluate.pooling` says."""
        return pool_windows(features, pooling if self.has_time else "mean", windows)

    def draw(self, axes: "Axes", sample: Tensor, spec: InputSpec) -> None:
        """Show one view, for `augenc preview`."""
        if self.has_pixels:
            draw_frames(axes, sample)
        else:
            draw_series(axes, sample, spec.channel_names)

    def specimen(self) -> InputSpec:
        """A small input for the conformance checks. Its sizes differ, so that a mixed-up axis shows."""
        frames = None if not self.has_time else 6 if self.has_pixels else 50
        size = 24 if self.has_pixels else None
        return InputSpec(modality=self.name, channels=self.channels, frames=frames, size=size)

    def first_recipe(self, dataset: Any, given: Mapping[str, Any], device: str) -> Recipe:
        """Look at a `Dataset` for `augenc init`. `given` is the `[data]` table so far; `device`, `cpu` or `cuda`."""
        raise AugencError(f"The modality {self.name} has no recipe for `augenc init`. Write a config by hand.")

    def write_samples(self, folder: Path) -> None:
        """Write a few generated, labelled files into the new `folder`, for the config of `starter`."""
        raise NotImplementedError


def add_modality(modality: type[Modality]) -> None:
    """Make a modality known to `InputSpec.handler` in this process."""
    _modalities[modality.name] = modality()


def find_modality(name: str) -> Modality:
    """The modality of this name, among those that were added or are installed."""
    if name not in _modalities:
        _add_installed()
    if name not in _modalities:
        raise AugencError(
            f"There is no modality '{name}'. {suggest(name, _modalities)} If it comes from a plugin, install that, or "
            "name it with --plugin."
        )
    return _modalities[name]


def modality_names() -> list[str]:
    """The names of the known modalities, sorted."""
    if not _modalities:
        _add_installed()
    return sorted(_modalities)


def _add_installed() -> None:
    """Find the installed modalities for a caller that has made no registry. A registry reports broken plugins."""
    points = metadata.entry_points()
    for point in (*points.select(group="augenc.modalities"), *points.select(group="augenc")):
        with suppress(Exception, SystemExit):
            for modality in point.load().augenc_modalities():
                _modalities.setdefault(modality.name, modality())
