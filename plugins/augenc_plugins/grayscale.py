import torch
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Grayscale(augenc.Augmentation):
    """Replaces the colours by their luma, and other bands by their mean."""

    name = "grayscale"
    modalities = {"video", "image"}
    p = 0.2
    kinds = {"gray": "whole"}

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        # A number, not a boolean: unlike a flip, losing colour differs from gaining it, so the sign matters.
        return {"gray": torch.ones(shape.batch, dtype=torch.long)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        from kornia.color import rgb_to_grayscale  # slow to import

        gray = rgb_to_grayscale(x) if x.shape[-3] == 3 else x.mean(dim=-3, keepdim=True)
        return torch.where(augenc.per_sample(params["gray"] > 0, x), gray, x)

    def describe(self, params: Params, shape: Shape) -> list[augenc.fusion.Operation] | None:
        if shape[-3] != 3:
            return [] if shape[-3] == 1 else None
        matrix = torch.where(params["gray"][:, None, None] > 0, torch.tensor(augenc.fusion.LUMA), torch.eye(3))
        return [augenc.fusion.ColorMatrix(matrix)]

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.SignedMagnitude("gray", width, largest=0)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Grayscale]
