from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

# On short axes, a product with a band matrix is several times faster than a convolution. It grows with the square.
LONGEST_BAND = 256


class RandomMeanScaling(augenc.Augmentation):
    """Scales the local mean of feature maps, the remainder, or both, by a random α (Random Mean Scaling)."""

    name = "rms"
    stage = "feature"
    modalities = {"video", "image", "sensor"}

    class Options(augenc.Options):
        component: Literal["low", "high", "whole"] = Field(
            "low", description="Scale the local mean (`low`), the remainder (`high`) or the `whole` map."
        )
        filter: Literal["mean", "gaussian"] = Field(
            "mean", description="A flat `mean`, or a `gaussian` of σ = patch / 4."
        )
        patch: int = Field(3, ge=3, le=31, description="The side of the patch in time and space; odd.")
        distribution: Literal["normal", "uniform"] = Field("normal", description="Of α: `normal` or `uniform`.")
        spread: float = Field(0.1, ge=0, description="α's standard deviation about 1, or half its uniform range.")
        stages: tuple[int, ...] = Field(
            (-2, -1), min_length=1, description="The backbone's stages, from 1; negative numbers count from the last."
        )
        position: Literal["branch", "output"] = Field(
            "branch", description="Before each block's last normalisation (`branch`), or on the stage's `output`."
        )

        @field_validator("patch")
        @classmethod
        def _odd(cls, patch: int) -> int:
            if patch % 2 == 0:
                raise ValueError("a patch needs a centre, so use an odd number")
            return patch

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        normal = self.options.distribution == "normal"
        unit = torch.randn(shape.batch, generator=rng) if normal else augenc.uniform(shape.batch, -1, 1, rng)
        return {"alpha": 1 + self.options.spread * unit}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        part = x
        if self.options.component != "whole":
            mean = self._local_mean(x)
            part = mean if self.options.component == "low" else x - mean
        return torch.addcmul(x, augenc.per_sample(params["alpha"] - 1, x).to(x.dtype), part)

    def identity(self, params: Params) -> Params:
        return {"alpha": torch.ones_like(params["alpha"])}

    def acts_at(self, point: augenc.FeaturePoint) -> bool:
        numbers = {point.stage, point.stage - point.stages - 1}
        return point.position == self.options.position and not numbers.isdisjoint(self.options.stages)

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("alpha", width)

    def _local_mean(self, x: Tensor) -> Tensor:
        """[B, C, ...] -> the same shape. At a border, the mean is over the part of the patch that is inside."""
        mean = x.movedim(1, -1)  # no copy for the channels-last maps of training
        shape = mean.shape
        for axis in range(1, x.dim() - 1):
            mean = self._line_mean(mean.reshape(shape[:axis].numel(), shape[axis], -1))
        return mean.reshape(shape).movedim(-1, 1)

    def _line_mean(self, lines: Tensor) -> Tensor:
        """[N, L, M] -> the same shape, averaged along L."""
        radius, length = self.options.patch // 2, lines.shape[1]
        if length > LONGEST_BAND:
            kernel = self._weights(torch.arange(-radius, radius + 1, device=lines.device)).to(lines.dtype)
            convolve = partial(F.conv2d, weight=kernel[None, None, :, None], padding=(radius, 0))
            return (convolve(lines[:, None]) / convolve(torch.ones_like(lines[:1, None, :, :1])))[:, 0]
        places = torch.arange(length, device=lines.device)
        band = F.normalize(self._weights(places[:, None] - places), p=1, dim=1)
        return band.to(lines.dtype).expand(len(lines), -1, -1) @ lines

    def _weights(self, offsets: Tensor) -> Tensor:
        sigma = self.options.patch / 4 if self.options.filter == "gaussian" else torch.inf
        return (-0.5 * (offsets / sigma) ** 2).exp() * (offsets.abs() <= self.options.patch // 2)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [RandomMeanScaling]
