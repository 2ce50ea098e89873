import math

import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Speed(augenc.Augmentation):
    """Plays the window faster or slower, about its middle."""

    name = "speed"
    stage = "time"
    modalities = {"video", "sensor"}

    class Options(augenc.Options):
        factor: augenc.PositiveRange = Field(
            (0.5, 2.0), description="The playback speed; never more than the source has room for on both sides."
        )

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        low, high = (math.log(bound) for bound in self.options.factor)
        first, last = shape.times.amin(dim=1), shape.times.amax(dim=1)
        room = first.minimum(shape.lengths - 1 - last).clamp(min=0)
        fastest = (1 + 2 * room / (last - first).clamp(min=1)).log().clamp(max=high)
        slowest = fastest.clamp(max=low)
        return {"log_speed": torch.lerp(slowest, fastest, torch.rand(shape.batch, generator=rng))}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        middle = (x.amin(dim=1, keepdim=True) + x.amax(dim=1, keepdim=True)) / 2
        return middle + (x - middle) * params["log_speed"].exp()[:, None]

    def compose(self, first: Params, relative: Params) -> Params:
        return {"log_speed": first["log_speed"] + relative["log_speed"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("log_speed", width, scale=0.5)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Speed]
