from typing import Any

from pydantic import Field
from torch import Tensor, nn

from augenc.errors import AugencError
from augenc.models.backbone import Backbone, channels_first
from augenc.plugin.augmentation import FeaturePoint, stage_points
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl

# Per layer: width as a multiple, kernel and stride in (time, height, width).
LAYERS = (
    (1, (3, 3, 3), (1, 2, 2)),
    (2, (3, 3, 3), (1, 2, 2)),
    (4, (3, 3, 3), (2, 2, 2)),
    (8, (3, 3, 3), (1, 2, 2)),
)


class Tiny3dOptions(Options):
    width: int = Field(16, ge=1, le=1024, description="Channels of the first layer. The features are 8 times as many.")
    differences: bool = Field(
        False, description="Look at the differences between frames: for a fixed camera, it leaves only the motion."
    )


class Tiny3d(Backbone):
    """Four 3D convolutions: small enough to pre-train on a CPU in minutes."""

    name = "tiny3d"
    modalities = {"video"}
    Options = Tiny3dOptions

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        if options.differences and spec.frames == 1:
            raise AugencError("backbone.differences: one frame has no differences. Raise data.frames.")
        self.stages = nn.Sequential()
        self.features = spec.channels
        for multiple, kernel, stride in LAYERS:
            width = multiple * options.width
            convolution = nn.Conv3d(self.features, width, kernel, stride, padding=1, bias=False)
            self.stages.append(nn.Sequential(convolution, nn.BatchNorm3d(width), nn.ReLU(inplace=True)))
            self.features = width

    def forward(self, clips: Tensor) -> Tensor:
        clips = clips.diff(dim=1) if self.options.differences else clips
        return self.stages(channels_first(clips)).mean(dim=(2, 3, 4))

    def feature_points(self) -> list[FeaturePoint]:
        return stage_points([(stage, [stage.get_submodule("1")]) for stage in self.stages])


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [Tiny3d]
