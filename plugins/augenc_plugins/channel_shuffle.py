from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class ChannelShuffle(augenc.Augmentation):
    """Permutes the axes, in the same way for each sensor."""

    name = "channel_shuffle"
    modalities = {"sensor"}
    kinds = {"matrix": "categorical"}

    class Options(augenc.Options):
        group: int = Field(3, ge=2, description="Channels per sensor. The number of channels mixes them all.")

    def __init__(self, options: Any, spec: augenc.InputSpec) -> None:
        if spec.channels % options.group:
            raise augenc.AugencError(
                f"{spec.channels} channels do not divide into groups of {options.group}. Set `group`."
            )
        super().__init__(options, spec)

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        return {"order": torch.rand(shape.batch, self.options.group, generator=rng).argsort(dim=1)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        return x.unflatten(2, (-1, self.options.group)).take_along_dim(params["order"][:, None, None], dim=3).flatten(2)

    def identity(self, params: Params) -> Params:
        return {"order": params["order"].sort(dim=1).values}

    def relative(self, first: Params, second: Params) -> Params:
        """The permutation that turns the first view into the second, as a matrix."""
        return {"matrix": F.one_hot(first["order"].argsort(dim=1).gather(1, second["order"]), self.options.group)}

    def compose(self, first: Params, relative: Params) -> Params:
        return {"order": first["order"].gather(1, relative["matrix"].argmax(dim=2))}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Permutation("matrix", width, count=self.options.group)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [ChannelShuffle]
