"""What all kinds of plugin have in common."""

from collections.abc import Iterator, Set
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, PositiveFloat, PositiveInt

from augenc.plugin.preparation import Bands, DetailGain, Gamma, Levels, Region, ValueRange

if TYPE_CHECKING:
    from augenc.modalities.contract import Modality

CONTRACT_VERSION = 1

# What a plugin means if it declares none. Its author knew no others, so these never grow.
MODALITIES = frozenset({"video", "image", "sensor"})
MODALITIES_WITH_TIME = frozenset({"video", "sensor"})


class _AnyModality(Set[str]):
    """Holds every name, and lists the modalities that are loaded."""

    def __contains__(self, name: object) -> bool:
        return True

    def __iter__(self) -> Iterator[str]:
        from augenc.plugin.registry import modality_names

        return iter(modality_names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @classmethod
    def _from_iterable(cls, names: Any) -> frozenset[Any]:
        return frozenset(names)


ANY: Set[str] = _AnyModality()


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
        from augenc.plugin.registry import find_modality

        return find_modality(self.modality)


class Component:
    """Anything that a plugin hands to augenc.

    Attributes:
        name: What a config calls it.
        modalities: The kinds of data that it works on, or `augenc.ANY`. Default: video, image and sensor.
        contract: The version of the plugin contract that it was written for.
        family: True if a config names a member, as in `timm/resnet18`.
        example: For a family: a member and its options, which `check-plugin` tests if none is named.
        gives_way: True on a newer built-in: a plugin that already has its name keeps it.
    """

    name: ClassVar[str]
    modalities: ClassVar[Set[str]] = MODALITIES
    contract: ClassVar[int] = CONTRACT_VERSION
    family: ClassVar[bool] = False
    gives_way: ClassVar[bool] = False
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
