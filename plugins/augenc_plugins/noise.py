import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Noise(augenc.Augmentation):
    """Adds white Gaussian noise. The token holds its strength."""

    name = "noise"
    modalities = {"sensor"}

    class Options(augenc.Options):
        sigma: augenc.PositiveRange = Field((0.01, 0.2), description="The standard deviation, in the data's units.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        low, high = self.options.sigma
        sigma = augenc.uniform(shape.batch, low, high, rng)
        return {"sigma": sigma, "pattern": torch.randn(tuple(shape), generator=rng)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        return x + augenc.per_sample(params["sigma"], x) * params["pattern"]

    def relative(self, first: Params, second: Params) -> Params:
        return {"sigma": second["sigma"] - first["sigma"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("sigma", width, scale=self.options.sigma[1] / 2)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Noise]
