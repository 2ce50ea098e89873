import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class TimeWarp(augenc.Augmentation):
    """Lets the speed drift smoothly within the window, whose ends stay in place."""

    name = "time_warp"
    stage = "time"
    modalities = {"video", "sensor"}

    class Options(augenc.Options):
        sigma: float = Field(0.2, gt=0, le=5, description="The standard deviation of the speed's logarithm.")
        knots: int = Field(4, ge=2, le=256, description="Points at which the speed is drawn.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        log_speed = self.options.sigma * torch.randn(shape.batch, self.options.knots, generator=rng)
        return {"log_speed": log_speed - log_speed.mean(dim=1, keepdim=True)}  # the fixed ends cancel a common speed

    def apply(self, x: Tensor, params: Params) -> Tensor:
        if x.shape[1] < 3:
            return x
        log_speed = F.interpolate(params["log_speed"][:, None], x.shape[1] - 1, mode="linear", align_corners=True)
        speed = log_speed[:, 0].exp()
        steps = x.diff(dim=1)
        stretch = steps.abs().sum(dim=1, keepdim=True) / (steps.abs() * speed).sum(dim=1, keepdim=True).clamp(min=1e-9)
        return x[:, :1] + F.pad((steps * speed * stretch).cumsum(dim=1), (1, 0))

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("log_speed", width, dims=self.options.knots, scale=self.options.sigma)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [TimeWarp]
