import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Rotation(augenc.Augmentation):
    """Turns the device about a random axis: one rotation for accelerometer and gyroscope."""

    name = "rotation"
    modalities = {"sensor"}

    class Options(augenc.Options):
        degrees: float = Field(30, gt=0, le=180, description="The largest angle.")
        vectors: tuple[NonNegativeInt, ...] | None = Field(
            None, min_length=1, description="The first channel of each x, y, z vector, from 0. Default: all, in threes."
        )

    def __init__(self, options: Any, spec: augenc.InputSpec) -> None:
        super().__init__(options, spec)
        self._vectors(spec.channels)

    def _vectors(self, channels: int) -> list[int]:
        firsts = list(self.options.vectors or range(0, channels, 3))
        if max(firsts) + 3 > channels:
            raise augenc.AugencError(
                f"the {channels} channels do not form x, y, z vectors. Set `vectors` to the first channel of each."
            )
        return firsts

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        axis = F.normalize(torch.randn(shape.batch, 3, generator=rng), dim=1)
        angle = augenc.uniform((shape.batch, 1, 1), 0, math.radians(self.options.degrees), rng)
        cross = torch.linalg.cross(torch.eye(3)[None], axis[:, None])
        return {"matrix": torch.eye(3) + angle.sin() * cross + (1 - angle.cos()) * cross @ cross}  # Rodrigues

    def apply(self, x: Tensor, params: Params) -> Tensor:
        turned = x.clone()
        for first in self._vectors(x.shape[2]):
            turned[..., first : first + 3] = x[..., first : first + 3] @ params["matrix"].mT
        return turned

    def identity(self, params: Params) -> Params:
        return {"matrix": torch.eye(3).to(params["matrix"]).expand_as(params["matrix"])}

    def relative(self, first: Params, second: Params) -> Params:
        return {"matrix": second["matrix"].float() @ first["matrix"].float().mT}

    def compose(self, first: Params, relative: Params) -> Params:
        return {"matrix": relative["matrix"] @ first["matrix"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("matrix", width, dims=9)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Rotation]
