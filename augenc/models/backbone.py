"""The contract of a backbone, and the parts and inspections that several backbones share."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from augenc.errors import PluginError
from augenc.plugin.augmentation import FeaturePoint, stage_points
from augenc.plugin.component import Component, InputSpec


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters of a backbone or an objective that are trained in their own way.

    Attributes:
        parameters: The parameters.
        lr_scale: Their learning rate, as a multiple of the run's.
        decay: False exempts them from weight decay. Biases and normalisations always are.
    """

    parameters: Iterable[nn.Parameter]
    lr_scale: float = 1.0
    decay: bool = True


class Backbone(Component, nn.Module):
    """A network from normalised input to features: [B, T, C, H, W], [B, C, H, W] or [B, T, C] -> [B, D].

    Attributes:
        features: D. A subclass sets it in `__init__`.
        normalization: The mean and deviation per channel that its weights expect, if they expect any.
    """

    kind = "backbones"
    features: int
    normalization: tuple[Tensor, Tensor] | None = None

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__()
        self.options, self.spec = options, spec

    def load_pretrained(self) -> None:
        """Fetch published weights if the options ask for them. Called when a run starts, never when it is opened."""

    def measure_data(self, inputs: Tensor, mean: Tensor, std: Tensor) -> None:
        """Optionally, set buffers from some of the training inputs when a run starts, after `load_pretrained`.

        They are as `forward` gets them: `inputs * std + mean` is the data in its own units.
        """

    def feature_points(self) -> list[FeaturePoint]:
        """List the places where feature-stage augmentations may act."""
        return []

    def all_stages(self, x: Tensor) -> Tensor:
        """The features [B, D], and then those of earlier stages, which keep plain things such as colour: [B, D + E].

        Default: the mean of each channel of each earlier stage in `feature_points`.
        """
        means, thread = [], threading.get_ident()

        def note(maps: Tensor) -> Tensor:
            if threading.get_ident() == thread:  # a server may run one encoder in several threads
                # A 2D backbone sees the frames of a clip as a batch.
                means.append(maps[..., None].flatten(2).mean(dim=2).reshape(x.shape[0], -1, maps.shape[1]).mean(dim=1))
            return maps

        with ExitStack() as hooks:
            for point in self.feature_points():
                if point.position == "output" and point.stage < point.stages:
                    hooks.enter_context(point.attach(note))
            features = self(x)
        return torch.cat([features, *means], dim=1)

    def ordered_blocks(self) -> list[nn.Module]:
        """The parts that can be frozen or recomputed one by one, from input to output.

        Default: the blocks of each stage in `feature_points`, or the stage itself if it consists of single layers.
        """
        blocks: list[nn.Module] = []
        for stage in (point.module for point in self.feature_points() if point.position == "output"):
            children = list(stage.children())
            blocks += children if children and all(list(child.children()) for child in children) else [stage]
        return blocks

    def parameter_groups(self) -> list[ParameterGroup]:
        """Parameters with a rate of their own, or without decay. In several groups, the scales multiply."""
        return []

    def train(self, mode: bool = True) -> Self:
        """Set the mode as for any module, but keep batch norm in eval mode in parts whose parameters are all frozen."""
        super().train(mode)
        for part in self.modules() if mode else ():
            if {parameter.requires_grad for parameter in part.parameters()} == {False}:
                for norm in batch_norms(part):
                    norm.eval()
        return self


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]


def layer_count(module: nn.Module) -> int:
    """Count the weights with two or more axes: those of convolutions and linear layers, but not of norms."""
    return sum(weight.dim() > 1 for weight in module.parameters())


def main_sequence(model: nn.Module) -> list[nn.Module]:
    """The members of the model's largest `Sequential` or `ModuleList`, such as a ViT's blocks, without bare norms."""
    sequences = [module for module in model.modules() if isinstance(module, nn.Sequential | nn.ModuleList)]
    largest = max(sequences, key=lambda sequence: sum(p.numel() for p in sequence.parameters()), default=nn.Module())
    return list(filter(layer_count, largest.children()))


def trace_backbone(backbone: Backbone) -> tuple[Tensor, set[str]]:
    """Run a blank input in eval mode. Return its features [1, D], and the trainable weights that get no gradient."""
    weights = {weight: name for name, weight in backbone.named_parameters() if weight.requires_grad}
    blank = next(iter(weights), torch.empty(0)).new_zeros(1, *backbone.spec.sample_shape)
    was_training = backbone.training
    # The graph is only walked, so it need not keep any activation.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda kept: kept):
        features = backbone.eval()(blank)
    backbone.train(was_training)
    waiting, seen = [features.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                weights.pop(node.variable, None)
            waiting += [earlier for earlier, _ in node.next_functions]
    return features.detach(), set() if features.grad_fn is None else set(weights.values())


def checked_normalization(backbone: Backbone) -> tuple[Tensor, Tensor] | None:
    """Return the backbone's `normalization`, or raise if an encoder cannot use it."""
    pair, channels = backbone.normalization, backbone.spec.channels
    if pair is None or (
        isinstance(pair, tuple | list)
        and len(pair) == 2
        and all(isinstance(part, Tensor) and part.numel() in (1, channels) for part in pair)
        and (pair[1].is_meta or (pair[1] > 0).all())
    ):
        return pair
    raise PluginError(
        f"The backbone '{backbone.name}' has normalization = {pair!r:.200}. Write None, or two tensors with the mean "
        f"and the deviation (above 0) of each of the {channels} channels, as in "
        f"`self.normalization = torch.full(({channels},), 0.45), torch.full(({channels},), 0.225)`."
    )


def channels_first(clips: Tensor) -> Tensor:
    """[B, T, C, H, W] -> [B, C, T, H, W], stored channels-last, which 3D convolutions run fastest on."""
    return clips.permute(0, 1, 3, 4, 2).contiguous().permute(0, 4, 1, 2, 3)


class Residual(nn.Module):
    """A branch that ends in a normalisation, added to its shortcut."""

    def __init__(self, branch: nn.Sequential, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu_()


def residual_points(stages: nn.Sequential) -> list[FeaturePoint]:
    """The feature points of stages made of `Residual` blocks."""
    return stage_points(
        [(stage, [block.branch[-1] for block in stage.modules() if isinstance(block, Residual)]) for stage in stages]
    )
