"""The Slow pathway of SlowFast: a ResNet that convolves over time in its last two stages and never strides in it."""

from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from augenc.models.backbone import Backbone, Residual, channels_first, residual_points
from augenc.plugin.augmentation import FeaturePoint
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl

TEMPORAL_KERNELS = (1, 1, 3, 3)


class SlowOptions(Options):
    width: int = Field(64, ge=1, le=1024, description="Channels of the stem; every stage scales with it.")


def _convolution(inputs: int, outputs: int, time: int, space: int, stride: int = 1) -> list[nn.Module]:
    kernel, padding = (time, space, space), (time // 2, space // 2, space // 2)
    convolution = nn.Conv3d(inputs, outputs, kernel, (1, stride, stride), padding, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return [convolution, nn.BatchNorm3d(outputs)]


class Slow(Backbone):
    modalities = {"video"}
    Options = SlowOptions
    blocks: ClassVar[tuple[int, ...]]
    bottleneck: ClassVar[bool] = False

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        self.features = options.width
        self.stem = nn.Sequential(
            *_convolution(spec.channels, self.features, 1, 7, stride=2),
            nn.ReLU(inplace=True),
            nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
        )
        self.stages = nn.Sequential()
        for stage, (count, time) in enumerate(zip(self.blocks, TEMPORAL_KERNELS, strict=True)):
            strides = [2 if stage else 1] + [1] * (count - 1)
            self.stages.append(nn.Sequential(*(self._block(options.width << stage, time, s) for s in strides)))

    def _block(self, width: int, time: int, stride: int) -> Residual:
        inputs, self.features = self.features, width * (4 if self.bottleneck else 1)
        if self.bottleneck:
            layers = [*_convolution(inputs, width, time, 1), nn.ReLU(inplace=True)]
            layers += [*_convolution(width, width, 1, 3, stride), nn.ReLU(inplace=True)]
            layers += _convolution(width, self.features, 1, 1)
        else:
            layers = [*_convolution(inputs, width, time, 3, stride), nn.ReLU(inplace=True)]
            layers += _convolution(width, width, 1, 3)
        keeps_shape = stride == 1 and inputs == self.features
        shortcut = [] if keeps_shape else _convolution(inputs, self.features, 1, 1, stride)
        return Residual(nn.Sequential(*layers), nn.Sequential(*shortcut))

    def forward(self, clips: Tensor) -> Tensor:
        return self.stages(self.stem(channels_first(clips))).mean(dim=(2, 3, 4))

    def feature_points(self) -> list[FeaturePoint]:
        return residual_points(self.stages)


class SlowR18(Slow):
    """Slow ResNet-18: 512 features at full width."""

    name = "slow_r18"
    blocks = (2, 2, 2, 2)


class SlowR34(Slow):
    """Slow ResNet-34: 512 features at full width."""

    name = "slow_r34"
    blocks = (3, 4, 6, 3)


class SlowR50(Slow):
    """Slow ResNet-50, the CATE paper's encoder: 2048 features at full width."""

    name = "slow_r50"
    blocks = (3, 4, 6, 3)
    bottleneck = True


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [SlowR18, SlowR34, SlowR50]
