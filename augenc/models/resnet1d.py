from typing import Any

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from augenc.models.backbone import Backbone, Residual, residual_points
from augenc.plugin.augmentation import FeaturePoint
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl


class ResNet1dOptions(Options):
    width: int = Field(32, ge=1, le=1024, description="Channels of the first stage; each further stage doubles them.")
    blocks: tuple[PositiveInt, ...] = Field(
        (1, 1, 1), min_length=1, max_length=8, description="Blocks per stage. Each stage halves the time."
    )


# torch has channels-last kernels only for two dimensions and more, so these view [B, C, T] as [B, C, 1, T].
# A ReLU in place on such a view would copy it in the backward pass.
class _Convolution(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(_as_image(x)).squeeze(2)


class _Norm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(_as_image(x)).squeeze(2)


def _as_image(x: Tensor) -> Tensor:
    return x.transpose(1, 2).contiguous().unsqueeze(1).permute(0, 3, 1, 2)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [_Convolution(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2), bias=False), _Norm(outputs)]


class ResNet1d(Backbone):
    """A ResNet over time, for sensor windows of any length."""

    name = "resnet1d"
    modalities = {"sensor"}
    Options = ResNet1dOptions

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        self.features = options.width
        self.stem = nn.Sequential(*_convolution(spec.channels, self.features, 5, stride=2), nn.ReLU())
        self.stages = nn.Sequential()
        for stage, count in enumerate(options.blocks):
            self.stages.append(
                nn.Sequential(*(self._block(options.width << stage, 1 if n else 2) for n in range(count)))
            )

    def _block(self, width: int, stride: int) -> Residual:
        inputs, self.features = self.features, width
        branch = *_convolution(inputs, width, 5, stride), nn.ReLU(), *_convolution(width, width, 3)
        return Residual(
            nn.Sequential(*branch), nn.Sequential(*_convolution(inputs, width, 1, stride) if stride > 1 else ())
        )

    def forward(self, x: Tensor) -> Tensor:
        # Pooled as it is stored, so that the gradient is channels-last too.
        return self.stages(self.stem(x.transpose(1, 2))).transpose(1, 2).mean(dim=1)

    def feature_points(self) -> list[FeaturePoint]:
        return residual_points(self.stages)


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [ResNet1d]
