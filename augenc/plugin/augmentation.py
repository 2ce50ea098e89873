"""The contract of an augmentation, and the small helpers that keep one short."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, get_args

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from augenc.errors import PluginError
from augenc.plugin.component import Component, InputSpec, ModalitiesWithAxes
from augenc.plugin.fusion import Operation

Params = dict[str, Tensor]
Kind = Literal["continuous", "whole", "categorical", "angle"]
STAGES = ("time", "input", "feature")


class Shape(tuple[int, ...]):
    """The shape of what `apply` will get, batch first. In the feature stage only the batch is known.

    Attributes:
        times: Time stage only: the source positions picked so far, [B, T].
        lengths: Time stage only: how many frames or samples each source has, [B].
    """

    times: Tensor
    lengths: Tensor

    @classmethod
    def of_times(cls, times: Tensor, lengths: Tensor) -> Self:
        shape = cls(times.shape)
        shape.times, shape.lengths = times, lengths
        return shape

    @property
    def batch(self) -> int:
        return self[0]


@dataclass(frozen=True)
class FeaturePoint:
    """A place in a backbone where feature-stage augmentations may act.

    Attributes:
        module: The module that marks the place.
        stage: The stage of the backbone, from 1.
        stages: How many stages the backbone has.
        position: `branch` is the input of `module`, the last normalisation of a block; `output` is the output of
            `module`, a whole stage.
    """

    module: nn.Module
    stage: int
    stages: int
    position: Literal["branch", "output"]

    def attach(self, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """Pass the feature maps at this point through `change`. Use the result in a `with` block."""
        if self.position == "branch":
            return self.module.register_forward_pre_hook(lambda module, inputs: (change(inputs[0]), *inputs[1:]))
        return self.module.register_forward_hook(lambda module, inputs, output: change(output))


def stage_points(stages: Sequence[tuple[nn.Module, Iterable[nn.Module]]]) -> list[FeaturePoint]:
    """List a backbone's feature points, given each stage's module and the last normalisation of each of its blocks."""
    points = []
    for number, (stage, norms) in enumerate(stages, start=1):
        points += [FeaturePoint(norm, number, len(stages), "branch") for norm in norms]
        points.append(FeaturePoint(stage, number, len(stages), "output"))
    return points


class Augmentation(Component):
    """A transform together with the embedder of its parameters.

    Attributes:
        stage: `time` picks frames before decoding, `input` changes pixels or samples, `feature` changes feature maps.
        p: The default probability of being applied. A skipped sample gets `identity` parameters.
        resizes: True if `apply` returns frames of `spec.size` × `spec.size`. All others keep the shape.
        kinds: What each relative parameter is, by key: `continuous`, `whole`, `categorical` or `angle`. The guard
            against shortcuts adds noise to continuous ones and angles only. Default: floats are continuous, integers
            whole, and booleans categorical.
        periods: One full turn of each angle, by key. Default: 2π.
        options: The validated keys of its config table.
        spec: What the encoder is fed.
    """

    kind = "augmentations"
    stage: ClassVar[str] = "input"
    p: ClassVar[float] = 1.0
    resizes: ClassVar[bool] = False
    kinds: Mapping[str, Kind] = {}
    periods: Mapping[str, float] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.stage == "time" and cls.modalities is Component.modalities:
            cls.modalities = ModalitiesWithAxes("TC", "TCHW")

    def __init__(self, options: Any, spec: InputSpec) -> None:
        self.options = options
        self.spec = spec

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        """Draw parameters on the CPU, each a tensor [B, ...]. The only place with randomness."""
        raise NotImplementedError("it has no `sample` method")

    def apply(self, x: Tensor, params: Params) -> Tensor:
        """Return the transformed `x`, leaving `x` and `params` as they are.

        `x` holds positions [B, T] in the time stage and feature maps [B, C, ...] in the feature stage. In the input
        stage it holds floats: video [B, T, C, H, W] and images [B, C, H, W] in [0, 1], sensor windows [B, T, C].
        """
        raise NotImplementedError("it has no `apply` method")

    def identity(self, params: Params) -> Params:
        """Return parameters shaped like `params` that change nothing. Default: zeros."""
        return {key: torch.zeros_like(value) for key, value in params.items()}

    def relative(self, first: Params, second: Params) -> Params:
        """Return the change that turns the first view into the second. Default: the difference, or XOR for booleans."""
        return {key: a ^ second[key] if a.dtype == torch.bool else second[key] - a for key, a in first.items()}

    def compose(self, first: Params, relative: Params) -> Params | None:
        """Optional: apply the change `relative` to `first`, which gives `second`. The checks then test `relative`."""
        return None

    def embedder(self, width: int) -> nn.Module:
        """Build a module from relative parameters to tokens [B, width]. Without one, the plugin cannot be encoded."""
        raise NotImplementedError("it has no `embedder` method")

    def describe(self, params: Params, shape: Shape) -> Sequence[Operation] | None:
        """Optional: express `apply` as `augenc.fusion` operations, which are rendered together with its neighbours'."""
        return None

    def acts_at(self, point: FeaturePoint) -> bool:
        """Feature stage: whether to act at a point of the backbone. Default: after every stage but the last."""
        return point.position == "output" and point.stage < point.stages

    @classmethod
    def encodable(cls) -> bool:
        """True if the plugin defines `embedder`."""
        return cls.embedder is not Augmentation.embedder


def kind_of(plugin: Augmentation | None, key: str, value: Tensor) -> Kind:
    """The kind of a relative parameter: as the plugin declares it in `kinds`, or else by its dtype."""
    if plugin is None or key not in plugin.kinds:
        return "continuous" if value.is_floating_point() else "categorical" if value.dtype == torch.bool else "whole"
    if plugin.kinds[key] not in get_args(Kind):
        raise PluginError(
            f"The plugin '{plugin.name}' has kinds['{key}'] = {plugin.kinds[key]!r}. "
            f"Write one of: {', '.join(get_args(Kind))}."
        )
    return plugin.kinds[key]


def uniform(shape: int | tuple[int, ...], low: float, high: float, rng: torch.Generator) -> Tensor:
    """Draw uniformly between `low` and `high`."""
    return low + (high - low) * torch.rand(shape, generator=rng)


def log_uniform(shape: int | tuple[int, ...], low: float, high: float, rng: torch.Generator) -> Tensor:
    """Draw between `low` and `high` with a uniform logarithm, so that a factor and its inverse are equally likely."""
    return uniform(shape, math.log(low), math.log(high), rng).exp()


def per_sample(values: Tensor, x: Tensor) -> Tensor:
    """Reshape one value per sample to broadcast against `x`: [B] -> [B, 1, ...]."""
    return values.reshape(-1, *[1] * (x.dim() - 1))


def per_frame(function: Callable[..., Tensor], x: Tensor, *values: Tensor) -> Tensor:
    """Run a function of images [N, C, H, W] on images or video, repeating each [B, ...] value for a clip's frames."""
    if x.dim() == 4:
        return function(x, *values)
    repeated = (value.repeat_interleave(x.shape[1], dim=0) for value in values)
    return function(x.flatten(0, 1), *repeated).unflatten(0, x.shape[:2])
