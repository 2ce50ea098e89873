"""An augmentation set up on small random data of one modality, for the conformance checks to work on."""

from typing import Any

import torch
from torch import Tensor

from augenc.config.models import AugmentationChoice
from augenc.plugin.component import InputSpec
from augenc.plugin.contract import Augmentation, Params, Shape
from augenc.plugin.faults import blaming
from augenc.seeds import generator
from augenc.views.step import Step
from augenc.views.windows import window_at

# Sizes differ from each other and from the batch, so that a mixed-up axis shows.
SOURCE_FRAME = (28, 36)
FEATURE_MAPS = {"TCHW": (8, 4, 5, 7), "CHW": (8, 5, 7), "TC": (8, 20), "C": (8,)}
BATCH = 48


class Specimen:
    def __init__(
        self, component: type[Augmentation], options: Any, choice: AugmentationChoice, spec: InputSpec
    ) -> None:
        self.component, self.options, self.choice, self.spec = component, options, choice, spec
        self.step = self.fresh_step()
        self.plugin = self.step.plugin

    @property
    def changes_pixels(self) -> bool:
        return self.plugin.stage == "input" and self.spec.handler.has_pixels

    def fresh_step(self) -> Step:
        return Step(self.component, self.options, self.choice, self.spec)

    def input(self, batch: int = BATCH) -> Tensor:
        """What `apply` gets in the plugin's stage."""
        rng, spec = generator("specimen"), self.spec
        if self.plugin.stage == "time":
            return window_at(torch.full((batch,), spec.span), spec)
        if self.plugin.stage == "feature":
            return torch.randn(batch, *FEATURE_MAPS[spec.handler.axes], generator=rng)
        if not spec.handler.has_pixels:
            return torch.randn(batch, *spec.sample_shape, generator=rng)
        # Uneven brightness and a limited range give tone curves and equalisers something to change.
        return 0.1 + 0.8 * torch.rand(batch, *spec.sample_shape[:-2], *SOURCE_FRAME, generator=rng) ** 2

    def shape(self, batch: int = BATCH) -> Shape:
        if self.plugin.stage == "time":
            return Shape.of_times(self.input(batch), torch.full((batch,), 3 * self.spec.span))
        return Shape((batch,) if self.plugin.stage == "feature" else (batch, *self.input(1).shape[1:]))

    def draw(self, seed: int = 0, batch: int = BATCH) -> Params:
        return self.step.draw(self.shape(batch), seed)

    def apply(self, x: Tensor, params: Params) -> Tensor:
        """On copies, so that a plugin that works in place fails only the check for that."""
        return self.step.apply(x.clone(), copy_of(params))

    def relative(self, first: Params, second: Params) -> Params:
        with blaming(self.step.id, "relative"):
            return self.plugin.relative(copy_of(first), copy_of(second))


def copy_of(params: Params) -> Params:
    return {key: value.clone() for key, value in params.items()}


def as_rows(params: Params, batch: int = BATCH) -> Tensor:
    """All numbers of each sample, [B, N]."""
    return torch.cat([torch.zeros(batch, 1), *(value.reshape(batch, -1).double() for value in params.values())], dim=1)
