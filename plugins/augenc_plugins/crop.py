import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

ATTEMPTS = 10


class Crop(augenc.Augmentation):
    """Cuts out a random box and resizes it to the view's size, antialiased. When skipped, the box is the frame."""

    name = "crop"
    modalities = {"video", "image"}
    resizes = True

    class Options(augenc.Options):
        area: augenc.PositiveRange = Field((0.16, 0.81), description="The box's share of the frame.")
        aspect: augenc.PositiveRange = Field((3 / 4, 4 / 3), description="The box's width over its height.")
        dropout: float = Field(0.1, ge=0, lt=1, description="Dropout on the token.")

        @field_validator("area")
        @classmethod
        def _inside_frame(cls, area: tuple[float, float]) -> tuple[float, float]:
            if area[1] > 1:
                raise ValueError("a box cannot be larger than the frame, so use bounds of at most 1")
            return area

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        frame = torch.tensor([shape[-1], shape[-2]])
        (smallest, largest), (narrowest, widest) = self.options.area, self.options.aspect
        area = augenc.uniform((shape.batch, ATTEMPTS), smallest, largest, rng) * frame.prod()
        aspect = augenc.log_uniform((shape.batch, ATTEMPTS), narrowest, widest, rng)
        extents = torch.stack([area * aspect, area / aspect], dim=2).sqrt()
        # Take the first attempt that fits. If none does, shrink one until it fits, which keeps its aspect.
        excess = (extents / frame).amax(dim=2, keepdim=True).clamp(min=1)
        extent = (extents / excess).take_along_dim(excess.argmin(dim=1, keepdim=True), dim=1)[:, 0].round().clamp(min=1)
        corner = (torch.rand(shape.batch, 2, generator=rng) * (frame - extent + 1)).floor().minimum(frame - extent)
        return {"box": torch.cat([corner / frame, extent / frame], dim=1)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        # kornia's crop does not antialias, so the reference is torch's resize.
        size = (self.spec.size, self.spec.size) if self.spec.size else x.shape[-2:]
        boxes = augenc.fusion.Box(params["box"]).pixels(*x.shape[-2:]).tolist()
        cuts = (sample[..., y : y + h, left : left + w] for sample, (left, y, w, h) in zip(x, boxes, strict=True))
        resized = [F.interpolate(c.reshape(-1, *c.shape[-3:]), size, mode="bilinear", antialias=True) for c in cuts]
        return torch.stack(resized).reshape(*x.shape[:-2], *size)

    def identity(self, params: Params) -> Params:
        return {"box": params["box"].new_tensor([0, 0, 1, 1]).expand_as(params["box"])}

    def describe(self, params: Params, shape: Shape) -> list[augenc.fusion.Operation]:
        return [augenc.fusion.Box(params["box"])]

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Continuous("box", width, dims=4, scale=0.25, dropout=self.options.dropout)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Crop]
