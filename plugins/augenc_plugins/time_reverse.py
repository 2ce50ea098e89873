import torch
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class TimeReverse(augenc.Augmentation):
    """Plays the window backwards."""

    name = "time_reverse"
    stage = "time"
    modalities = {"video", "sensor"}
    p = 0.5
    kinds = {"reversed": "categorical"}

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        return {"reversed": torch.ones(shape.batch, dtype=torch.bool)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        return torch.where(params["reversed"][:, None], x.flip(1), x)

    def compose(self, first: Params, relative: Params) -> Params:
        return {"reversed": first["reversed"] ^ relative["reversed"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Categorical("reversed", width)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [TimeReverse]
