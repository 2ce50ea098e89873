"""From a config's `[backbone]` and `[encoder]` to an encoder."""

from typing import Protocol

from torch import Tensor

from augenc.config.models import Choice, EncoderOptions
from augenc.config.resolve import choose
from augenc.errors import AugencError
from augenc.models.backbone import Backbone
from augenc.models.encoder import Encoder
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry
from augenc.seeds import seeded_globals


class Plan(Protocol):
    """A config, or a model's description."""

    @property
    def backbone(self) -> Choice: ...
    @property
    def encoder(self) -> EncoderOptions: ...


def make_encoder(
    registry: Registry, plan: Plan, spec: InputSpec, seed: int, normalization: tuple[Tensor, Tensor] | None = None
) -> Encoder:
    """An encoder with the random weights that a run of this seed starts from."""
    with seeded_globals(seed, "backbone"):
        trained = _backbone(registry, plan.backbone, "backbone", _backbone_spec(plan.encoder, spec))
    frozen = []
    for number, choice in enumerate(plan.encoder.frozen):
        with seeded_globals(0, "frozen", number):  # the same for all seeds, so that their features are cached once
            backbone = _backbone(registry, choice, f"encoder.frozen.{number}", spec)
        frozen.append(Encoder(backbone, None if backbone.normalization else normalization))
    return Encoder(trained, normalization).joined(frozen, spec)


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
