import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class Permutation(augenc.Augmentation):
    """Cuts the window into segments of equal length and shuffles them. Samples that are left over stay at the end."""

    name = "permutation"
    modalities = {"sensor"}
    p = 0.5
    kinds = {"order": "categorical"}

    class Options(augenc.Options):
        segments: int = Field(4, ge=2, le=64, description="How many segments.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        """For each place, the segment that goes there, [B, segments]."""
        if shape[1] < self.options.segments:
            raise augenc.AugencError(
                f"a window of {shape[1]} samples cannot be cut into {self.options.segments} segments. "
                "Lower `segments`, or use longer windows."
            )
        return {"order": torch.rand(shape.batch, self.options.segments, generator=rng).argsort(dim=1)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        end = x.shape[1] - x.shape[1] % self.options.segments
        segments = x[:, :end].unflatten(1, (self.options.segments, -1))
        shuffled = segments.take_along_dim(params["order"][:, :, None, None], dim=1)
        return torch.cat([shuffled.flatten(1, 2), x[:, end:]], dim=1)

    def identity(self, params: Params) -> Params:
        return {"order": params["order"].sort(dim=1).values}

    def relative(self, first: Params, second: Params) -> Params:
        """The order that turns the first view into the second."""
        undo = first["order"].argsort(dim=1)
        return {"order": undo.gather(1, second["order"])}

    def compose(self, first: Params, relative: Params) -> Params:
        return {"order": first["order"].gather(1, relative["order"])}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Permutation("order", width, count=self.options.segments)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Permutation]
