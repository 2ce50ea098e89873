import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

FULL_TURN = 360.0


class Rotate(augenc.Augmentation):
    """Turns the picture about its centre, anticlockwise for a positive angle. Its mirror image fills the corners."""

    name = "rotate"
    modalities = {"video", "image"}
    kinds = {"degrees": "angle"}
    periods = {"degrees": FULL_TURN}

    class Options(augenc.Options):
        degrees: float = Field(20, gt=0, le=180, description="The largest angle, either way.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        return {"degrees": augenc.uniform(shape.batch, -self.options.degrees, self.options.degrees, rng)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        height, width = x.shape[-2:]
        radians = params["degrees"].deg2rad()[:, None, None]
        cos, sin = radians.cos(), radians.sin()
        rows, columns = (torch.arange(count, device=x.device) - (count - 1) / 2 for count in (height, width))
        across, down = cos * columns - sin * rows[:, None], sin * columns + cos * rows[:, None]  # [B, H, W]
        grid = torch.stack([2 * across / width, 2 * down / height], dim=3)
        # Frames pass as channels, so that one grid serves a clip. Black corners would give the angle away.
        turned = F.grid_sample(x.flatten(1, -3), grid, padding_mode="reflection", align_corners=False)
        return turned.reshape(x.shape)

    def relative(self, first: Params, second: Params) -> Params:
        """The shorter way round."""
        turn = second["degrees"] - first["degrees"]
        return {"degrees": turn - FULL_TURN * (turn / FULL_TURN).round()}

    def compose(self, first: Params, relative: Params) -> Params:
        return {"degrees": first["degrees"] + relative["degrees"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Angle("degrees", width, period=FULL_TURN, harmonics=4)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [Rotate]
