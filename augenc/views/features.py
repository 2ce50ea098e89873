"""The feature stage: augmentations that act inside the backbone, in training only."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from augenc.config.models import AugmentationChoice
from augenc.config.validation import validate
from augenc.errors import AugencError
from augenc.plugin.component import InputSpec
from augenc.plugin.contract import FeaturePoint, Params, Shape
from augenc.plugin.faults import blaming
from augenc.plugin.registry import Registry, modality_names
from augenc.views.step import Step


def points_for(step: Step, model: Any) -> list[FeaturePoint]:
    available = model.feature_points()
    with blaming(step.id, "acts_at"):
        points = [point for point in available if step.plugin.acts_at(point)]
    if not points:
        offer = f"{available[0].stages} stages" if available else "no feature points"
        raise AugencError(
            f"augmentations.{step.id}: it would act nowhere in this backbone, which has {offer} "
            f"({', '.join(sorted({point.position for point in available})) or 'none'}). "
            "Change its options, or choose another backbone."
        )
    return points


@contextmanager
def acting_on(model: Any, steps: Sequence[tuple[Step, Params]]) -> Iterator[None]:
    with ExitStack() as stack:
        for step, params in steps:
            for point in points_for(step, model):
                stack.enter_context(point.attach(partial(_perturb, step, params, point.module)))
        yield


def _perturb(step: Step, params: Params, module: nn.Module, x: Tensor) -> Tensor:
    if not module.training:
        return x
    batch = len(next(iter(params.values()), x))
    if len(x) == batch:
        return step.apply(x, params)
    # A 2D backbone sees frames [B * T, C, H, W]; the plugin gets whole clips [B, C, T, H, W].
    return step.apply(x.unflatten(0, (batch, -1)).transpose(1, 2), params).transpose(1, 2).flatten(0, 1)


class FeatureLayer(nn.Module):
    """A feature-stage plugin as a layer for your own model, on maps [B, C, ...]. The identity in eval mode.

    Like dropout, it draws from torch's global generator.

    Args:
        name: The plugin.
        **options: The keys of its config table.
    """

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        registry = Registry()
        component = registry.find("augmentations", name)
        if component.stage != "feature":
            raise AugencError(f"'{name}' acts in the {component.stage} stage. Use augenc.Views for it.")
        choice = validate(AugmentationChoice, {"name": name, **options}, name)
        self.step = Step.chosen(
            choice, InputSpec(modality=max(set(component.modalities) & set(modality_names()))), registry
        )

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return self.step.apply(x, self.step.draw(Shape((len(x),)), int(torch.randint(2**62, ()))))
