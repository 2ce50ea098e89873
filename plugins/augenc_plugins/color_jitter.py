import math

import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

FACTORS = ("brightness", "contrast", "saturation")


class ColorJitter(augenc.Augmentation):
    """Changes brightness, contrast, saturation and hue, in this order."""

    name = "color_jitter"
    modalities = {"video", "image"}
    p = 0.8
    kinds = {"hue": "angle"}
    periods = {"hue": 1.0}

    class Options(augenc.Options):
        brightness: float = Field(0.8, ge=0, le=1, description="The factor lies within this of 1.")
        contrast: float = Field(0.8, ge=0, le=1, description="The factor lies within this of 1.")
        saturation: float = Field(0.8, ge=0, le=1, description="The factor lies within this of 1.")
        hue: float = Field(0.2, ge=0, le=0.5, description="The largest shift, in turns.")

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        spread = self.options.model_dump()
        offsets = {key: augenc.uniform(shape.batch, -spread[key], spread[key], rng) for key in (*FACTORS, "hue")}
        if shape[-3] != 3:  # only colours have them
            offsets["saturation"] = offsets["hue"] = torch.zeros(shape.batch)
        return {key: offset + (key in FACTORS) for key, offset in offsets.items()}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        from kornia import enhance  # slow to import
        from kornia.color import rgb_to_grayscale

        is_color = x.shape[-3] == 3
        x = augenc.per_frame(enhance.adjust_brightness_accumulative, x, params["brightness"])
        # About the mean of the whole clip: kornia's mean per frame would make it flicker.
        mean = (rgb_to_grayscale(x) if is_color else x).flatten(1).mean(dim=1)
        x = torch.lerp(augenc.per_sample(mean, x), x, augenc.per_sample(params["contrast"], x)).clamp(0, 1)
        if not is_color:
            return x
        x = augenc.per_frame(enhance.adjust_saturation_with_gray_subtraction, x, params["saturation"])
        return augenc.per_frame(enhance.adjust_hue, x, params["hue"] * 2 * math.pi)

    def identity(self, params: Params) -> Params:
        return {key: torch.full_like(value, key in FACTORS) for key, value in params.items()}

    def describe(self, params: Params, shape: Shape) -> list[augenc.fusion.Operation] | None:
        if shape[-3] != 3:
            return None
        saturation = params["saturation"][:, None, None]
        return [
            augenc.fusion.ColorMatrix(params["brightness"][:, None, None] * torch.eye(3)),
            augenc.fusion.Contrast(params["contrast"]),
            augenc.fusion.ColorMatrix(saturation * torch.eye(3) + (1 - saturation) * torch.tensor(augenc.fusion.LUMA)),
            augenc.fusion.HueShift(params["hue"]),
        ]

    def embedder(self, width: int) -> nn.Module:
        factors = (augenc.embedders.Continuous(key, width) for key in FACTORS)
        return augenc.embedders.Combined(*factors, augenc.embedders.Angle("hue", width, period=1))


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [ColorJitter]
