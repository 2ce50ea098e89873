from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from augenc.models.backbone import Backbone
from augenc.plugin.augmentation import FeaturePoint, stage_points
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl

MULTIPLES = (1, 2, 4, 8)  # of the width, per layer


class Tiny2dOptions(Options):
    width: int = Field(24, ge=1, le=1024, description="Channels of the first layer. The features are 8 times as many.")


class Tiny2d(Backbone):
    """Four 2D convolutions: small enough to pre-train on a CPU in minutes."""

    name = "tiny2d"
    modalities = {"image"}
    Options = Tiny2dOptions

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        self.stages = nn.Sequential()
        self.features = spec.channels
        for multiple in MULTIPLES:
            width = multiple * options.width
            convolution = nn.Conv2d(self.features, width, 3, stride=2, padding=1, bias=False)
            self.stages.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)))
            self.features = width

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(images.contiguous(memory_format=torch.channels_last)).mean(dim=(2, 3))

    def feature_points(self) -> list[FeaturePoint]:
        return stage_points([(stage, [stage.get_submodule("1")]) for stage in self.stages])


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [Tiny2d]
