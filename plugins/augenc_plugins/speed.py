import math

import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Speed(augenc.Augmentation):
    """Plays the window faster or slower, about its middle.

    List it before `time_shift`, which then keeps the stretched window inside the source.
    """

    name = "speed"
    stage = "time"
    modalities = {"video", "sensor"}

    class Options(augenc.Options):
        factor: augenc.PositiveRange = Field(
            (0.5, 2.0), description="The playback speed; never more than the source is long enough for."
        )

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        low, high = (math.log(bound) for bound in self.options.factor)
        span = (shape.times.amax(dim=1) - shape.times.amin(dim=1)).clamp(min=1)
        fastest = ((shape.lengths - 1) / span).clamp(min=1).log().clamp(max=high)
        slowest = fastest.clamp(max=low)
        return {"log_speed": torch.lerp(slowest, fastest, torch.rand(shape.batch, generator=rng))}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        middle = (x.amin(dim=1, keepdim=True) + x.amax(dim=1, keepdim=True)) / 2
        return middle + (x - middle) * params["log_speed"].exp()[:, None]

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("log_speed", width, scale=0.5)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Speed]
