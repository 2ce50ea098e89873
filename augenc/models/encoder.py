"""The encoder: a backbone with the normalisation of its input, and with its twin and frozen backbones beside it."""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Protocol, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from augenc.config.models import Choice, EncoderOptions
from augenc.config.resolve import choose
from augenc.errors import AugencError
from augenc.models.backbone import Backbone, checked_normalization
from augenc.plugin.augmentation import FeaturePoint, per_frame
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import toned
from augenc.plugin.registry import Registry
from augenc.seeds import seeded_globals

PIXEL_MEAN, PIXEL_STD = 0.45, 0.225


class Encoder(nn.Module):
    """A backbone with its normalisation. Views, uint8 pixels or NumPy arrays -> features [B, D].

    Attributes:
        features: D.
        spec: What it was trained on: the size, the number of frames and so on.
        twins: One encoder or none: a second backbone, pre-trained without the encoded augmentations.
        frozen: The encoders of `encoder.frozen`. The features are the backbone's, then the twin's, and then theirs.
    """

    mean: Tensor
    std: Tensor
    twins: Sequence["Encoder"]
    frozen: Sequence["Encoder"]

    def __init__(self, backbone: Backbone, normalization: tuple[Tensor, Tensor] | None = None) -> None:
        super().__init__()
        self.backbone, self.spec, self.features = backbone, backbone.spec, backbone.features
        self.twins, self.frozen = (cast(Sequence[Encoder], nn.ModuleList()) for _ in range(2))
        self._shrinks = False
        self._reads_all_stages = False
        self._changes_tone = False  # inside augenc, rendered views already have it
        self._batch_dims = len(self.spec.sample_shape) + 1
        default = torch.full((self.spec.channels,), PIXEL_MEAN), torch.full((self.spec.channels,), PIXEL_STD)
        shape = (-1, 1, 1) if self.spec.handler.has_pixels else (-1,)
        # Beside the backbone's weights, even if the normalisation comes from an encoder on another device.
        device = next(chain(backbone.parameters(), backbone.buffers(), default)).device
        for name, value in zip(
            ("mean", "std"), normalization or checked_normalization(backbone) or default, strict=True
        ):
            self.register_buffer(name, value.reshape(shape).to(device, torch.float32, copy=True))

    def standalone(self) -> Self:
        """Make the encoder apply `levels` and `gamma` itself, for pixels that augenc did not render."""
        for part in self._members:
            part._changes_tone = True
        return self

    def normalize(self, x: Tensor) -> Tensor:
        """Convert a batch to the backbone's input: floats, at its size, with its mean and deviation."""
        if not isinstance(x, Tensor):
            x = torch.tensor(np.ascontiguousarray(x), device=self.mean.device)
        if x.dtype == torch.float64:
            x = x.to(self.mean.dtype)
        if x.dim() != self._batch_dims or x.shape[-self.mean.dim()] != self.spec.channels:
            raise AugencError(
                f"This {self.spec.modality} encoder takes batches like [B, {str(self.spec.sample_shape)[1:-1]}], "
                f"found {list(x.shape)}."
            )
        x = x / 255 if x.dtype == torch.uint8 else x
        if self._changes_tone:
            x = toned(x, self.spec.levels, self.spec.gamma)
        if self._shrinks:
            size = self.backbone.spec.sample_shape[-2:]
            x = per_frame(partial(F.interpolate, size=size, mode="bilinear", antialias=True), x)
        return (x - self.mean).div_(self.std)

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.normalize(x)
        own = self.backbone.all_stages(normalized) if self._reads_all_stages else self.backbone(normalized)
        others = [part(x) for part in self._members[1:]]
        return torch.cat([own, *others], dim=1) if others else own

    def feature_points(self) -> list[FeaturePoint]:
        return self.backbone.feature_points()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.frozen:
            part.eval()
        return self

    # Each of these returns another view of the same weights.

    def joined(self, frozen: Sequence["Encoder"], spec: InputSpec, twins: Sequence["Encoder"] = ()) -> Self:
        """Add other encoders, for inputs of `spec`, whose pictures may be larger than the backbone's."""
        view = self._beside(
            [part.joined([], spec) for part in twins], [part.requires_grad_(False).eval() for part in frozen]
        )
        view.spec, view._shrinks = spec, spec.size != self.backbone.spec.size
        return view

    def parts(self) -> list["Encoder"]:
        """Split into encoders of one backbone each, whose features side by side are this encoder's."""
        views = [part._beside([], []) for part in self._members]
        for view in views:
            view.spec = self.spec
        return views

    def learner(self) -> "Encoder":
        """The part that the objective trains: the backbone alone, at its own size, with its last stage's features."""
        if not (self.twins or self.frozen or self._shrinks or self._reads_all_stages):
            return self
        view = self.parts()[0].with_stages("last")
        if self._shrinks:
            view.spec, view._shrinks = self.spec.model_copy(update={"size": self.backbone.spec.size}), False
        return view

    def learners(self) -> "Encoder":
        """All that pre-training changes: `learner`, with the twin beside it."""
        return self.learner()._beside([twin.learner() for twin in self.twins], [])

    def with_stages(self, stages: str) -> Self:
        """Select the features: those of each backbone's `last` stage, or else those of all its stages."""
        if all(part._reads_all_stages == (stages != "last") for part in self._members):
            return self
        width = self.backbone.features if stages == "last" else self._width_of_all_stages()
        twins, frozen = ([part.with_stages(stages) for part in each] for each in (self.twins, self.frozen))
        view = self._beside(twins, frozen, width)
        view._reads_all_stages = stages != "last"
        return view

    def last_stage_columns(self) -> Tensor:
        """A mask of the features, [D], that `with_stages("last")` gives."""
        return torch.cat([torch.arange(part.features) < part.backbone.features for part in self.parts()])

    @property
    def _members(self) -> list["Encoder"]:
        return [self, *self.twins, *self.frozen]

    def _beside(self, twins: Sequence["Encoder"], frozen: Sequence["Encoder"], own_features: int = 0) -> Self:
        own_features = own_features or self.features - sum(part.features for part in self._members[1:])
        view = copy.copy(self)  # it shares the table of buffers, and so follows a move to another device
        view._modules = self._modules | {"twins": nn.ModuleList(twins), "frozen": nn.ModuleList(frozen)}
        view.features = own_features + sum(part.features for part in (*twins, *frozen))
        return view

    @torch.no_grad()
    def _width_of_all_stages(self) -> int:
        was_training, blank = self.backbone.training, self.mean.new_zeros(1, *self.backbone.spec.sample_shape)
        width = self.backbone.eval().all_stages(blank).shape[1]
        self.backbone.train(was_training)
        return width


class EncoderPlan(Protocol):
    """The tables that describe an encoder, as a config or a stored model has them."""

    @property
    def backbone(self) -> Choice: ...
    @property
    def encoder(self) -> EncoderOptions: ...
    @property
    def has_twin(self) -> bool: ...


def make_encoder(
    registry: Registry,
    plan: EncoderPlan,
    spec: InputSpec,
    seed: int,
    normalization: tuple[Tensor, Tensor] | None = None,
) -> Encoder:
    """Build an encoder with the random weights that a run of this seed starts from."""
    trained, frozen = [], []
    for role in ("backbone", "twin")[: 1 + plan.has_twin]:
        with seeded_globals(seed, role):
            backbone = _backbone(registry, plan.backbone, "backbone", _backbone_spec(plan.encoder, spec))
        trained.append(Encoder(backbone, normalization))
    for number, choice in enumerate(plan.encoder.frozen):
        with seeded_globals(0, "frozen", number):  # the same for all seeds, so that their features are cached once
            backbone = _backbone(registry, choice, f"encoder.frozen.{number}", spec)
        frozen.append(Encoder(backbone, None if backbone.normalization else normalization))
    return trained[0].joined(frozen, spec, trained[1:])


def _backbone(registry: Registry, choice: Choice, where: str, spec: InputSpec) -> Backbone:
    component, options = choose(registry, "backbones", choice, where)
    return component(options, spec)


def _backbone_spec(options: EncoderOptions, spec: InputSpec) -> InputSpec:
    if options.backbone_size is None:
        return spec
    if spec.size is None:
        raise AugencError(f"encoder.backbone_size: {spec.modality} data has no pictures to shrink. Remove the key.")
    if options.backbone_size > spec.size:
        raise AugencError(
            f"encoder.backbone_size: {options.backbone_size} is more than data.size, {spec.size}. Lower or remove it."
        )
    return spec.model_copy(update={"size": options.backbone_size})
