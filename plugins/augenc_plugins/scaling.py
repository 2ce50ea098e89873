import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Scaling(augenc.Augmentation):
    """Multiplies each channel by its own random factor."""

    name = "scaling"
    modalities = {"sensor"}

    class Options(augenc.Options):
        sigma: float = Field(0.1, gt=0, le=5, description="The standard deviation of the factor's logarithm.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        return {"log_gain": self.options.sigma * torch.randn(shape.batch, shape[2], generator=rng)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        return x * params["log_gain"].exp()[:, None]

    def compose(self, first: Params, relative: Params) -> Params:
        return {"log_gain": first["log_gain"] + relative["log_gain"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("log_gain", width, dims=self.spec.channels, scale=self.options.sigma)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Scaling]
