import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

GRAY = 0.5


class Mask(augenc.Augmentation):
    """Hides a box of every frame under grey, or a stretch of a series under each channel's mean over the rest."""

    name = "mask"
    modalities = {"video", "image", "sensor"}
    p = 0.5
    kinds = {"center": "continuous", "size": "continuous"}

    class Options(augenc.Options):
        share: augenc.PositiveRange = Field((0.05, 0.25), description="The hidden share of the frame or the window.")

        @field_validator("share")
        @classmethod
        def _leaves_something(cls, share: tuple[float, float]) -> tuple[float, float]:
            if share[1] >= 1:
                raise ValueError("a mask must leave something to see, so use bounds below 1")
            return share

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        """Both in shares of the width and the height, [B, 2], or of the window, [B, 1]."""
        sides = torch.tensor([shape[-1], shape[-2]] if self.spec.handler.has_pixels else [shape[1]])
        low, high = self.options.share
        # A draw for each side varies a box's aspect, and the root keeps its area within the bounds.
        shares = augenc.uniform((shape.batch, len(sides)), low, high, rng) ** (1 / len(sides))
        size = (shares * sides).round().clamp(min=1).minimum(sides - 1)
        start = (torch.rand(size.shape, generator=rng) * (sides - size + 1)).floor().minimum(sides - size)
        return {"center": (start + size / 2) / sides, "size": size / sides}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        if self.spec.handler.has_pixels:
            box = _covered(params, 1, x.shape[-2])[:, :, None] & _covered(params, 0, x.shape[-1])[:, None]
            return x.flatten(1, -3).masked_fill(box[:, None], GRAY).reshape(x.shape)
        # Not zero, which is far from the readings of a channel with an offset, such as gravity or air pressure.
        hidden = _covered(params, 0, x.shape[1])[:, :, None]
        mean = x.masked_fill(hidden, 0).sum(dim=1, keepdim=True) / (~hidden).sum(dim=1, keepdim=True)
        return torch.where(hidden, mean, x)

    def identity(self, params: Params) -> Params:
        return {"center": torch.full_like(params["center"], 0.5), "size": torch.zeros_like(params["size"])}

    def compose(self, first: Params, relative: Params) -> Params:
        return {key: value + relative[key] for key, value in first.items()}

    def embedder(self, width: int) -> nn.Module:
        axes = 2 if self.spec.handler.has_pixels else 1
        return augenc.embedders.Joint(("center", "size"), width, dims=2 * axes, scale=0.25)


def _covered(params: Params, axis: int, count: int) -> Tensor:
    """Which of the `count` places along one axis lie under the mask, [B, count]."""
    center, size = params["center"][:, axis, None], params["size"][:, axis, None]
    places = (torch.arange(count, device=center.device) + 0.5) / count
    return (places - center).abs() < size / 2


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Mask]
