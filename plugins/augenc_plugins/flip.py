import torch
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Flip(augenc.Augmentation):
    """Swaps left and right."""

    name = "flip"
    modalities = {"video", "image"}
    p = 0.5
    kinds = {"flipped": "categorical"}

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        return {"flipped": torch.ones(shape.batch, dtype=torch.bool)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        from kornia.geometry.transform import hflip  # slow to import

        return torch.where(augenc.per_sample(params["flipped"], x), hflip(x), x)

    def describe(self, params: Params, shape: Shape) -> list[augenc.fusion.Operation]:
        return [augenc.fusion.Mirror(params["flipped"])]

    def compose(self, first: Params, relative: Params) -> Params:
        return {"flipped": first["flipped"] ^ relative["flipped"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Categorical("flipped", width)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Flip]
