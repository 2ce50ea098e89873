import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

SHARP = 1e-3  # stands in for sigma 0, which kornia refuses; its kernel is exactly the identity too


class Blur(augenc.Augmentation):
    """Blurs with a Gaussian kernel."""

    name = "blur"
    modalities = {"video", "image"}
    p = 0.5

    class Options(augenc.Options):
        sigma: augenc.PositiveRange = Field((0.1, 2.0), description="The standard deviation, in pixels of the view.")
        kernel: float = Field(0.1, gt=0, le=1, description="The kernel's share of the side; made odd and at least 3.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        low, high = self.options.sigma
        return {"sigma": augenc.uniform(shape.batch, low, high, rng)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        from kornia.filters import gaussian_blur2d  # slow to import

        taps = 2 * self._radius(min(x.shape[-2:])) + 1
        sigma = params["sigma"].clamp(min=SHARP)[:, None].expand(-1, 2)
        return augenc.per_frame(lambda frames, sigmas: gaussian_blur2d(frames, taps, sigmas), x, sigma)

    def describe(self, params: Params, shape: Shape) -> list[augenc.fusion.Operation]:
        radius = self._radius(min(shape[-2:]))
        distances = torch.arange(-radius, radius + 1) / params["sigma"].clamp(min=SHARP)[:, None]
        return [augenc.fusion.SeparableKernel((-0.5 * distances**2).softmax(dim=1))]

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("sigma", width, scale=self.options.sigma[1] / 2)

    def _radius(self, side: int) -> int:
        return min(max(1, int(side * self.options.kernel) // 2), side - 1)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Blur]
