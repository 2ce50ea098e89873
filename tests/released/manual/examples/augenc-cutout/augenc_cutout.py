import torch
from pydantic import Field

import augenc


class Cutout(augenc.Augmentation):
    """Hides a square, at the same place in every frame."""

    name = "cutout"
    modalities = {"video", "image"}

    class Options(augenc.Options):
        side: augenc.PositiveRange = Field((0.2, 0.5), description="The square's share of the frame's side.")

    def sample(self, shape, rng):
        side = augenc.uniform((shape.batch, 1), *self.options.side, rng)
        corner = torch.rand(shape.batch, 2, generator=rng) * (1 - side)
        return {"square": torch.cat([corner, side], dim=1)}

    def apply(self, x, params):
        left, top, side = (augenc.per_sample(values, x) for values in params["square"].unbind(dim=1))
        rows, columns = (torch.linspace(0, 1, count, device=x.device) for count in x.shape[-2:])
        hidden = (columns > left) & (columns < left + side) & (rows[:, None] > top) & (rows[:, None] < top + side)
        return x.masked_fill(hidden, 0.5)

    def embedder(self, width):
        return augenc.embedders.Continuous("square", width, dims=3, scale=0.3)


@augenc.hookimpl
def augenc_augmentations():
    return [Cutout]
