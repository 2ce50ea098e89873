import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Gamma(augenc.Augmentation):
    """Brightens or darkens the middle tones by raising pixels to a power. Black and white stay."""

    name = "gamma"
    modalities = {"video", "image"}
    kinds = {"log_power": "continuous"}

    class Options(augenc.Options):
        power: augenc.PositiveRange = Field((2 / 3, 3 / 2), description="The exponent. Below 1 brightens.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        # Powers multiply, so their logarithms add up, as the default `relative` and `identity` expect.
        low, high = self.options.power
        return {"log_power": augenc.log_uniform(shape.batch, low, high, rng).log()}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        # Resizing can leave black a rounding error below 0, which has no root.
        return x.clamp(0, 1) ** augenc.per_sample(params["log_power"].exp(), x)

    def compose(self, first: Params, relative: Params) -> Params:
        return {"log_power": first["log_power"] + relative["log_power"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("log_power", width, scale=0.4)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Gamma]
