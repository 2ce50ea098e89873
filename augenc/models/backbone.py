"""The contract of a backbone, and the encoder that wraps one."""

from typing import Any

import torch
from torch import Tensor, nn

from augenc.errors import AugencError
from augenc.plugin.component import Component, InputSpec
from augenc.plugin.contract import FeaturePoint

PIXEL_MEAN, PIXEL_STD = 0.45, 0.225


class Backbone(Component, nn.Module):
    """Normalised input to features: video [B, T, C, H, W], images [B, C, H, W] or sensor data [B, T, C] -> [B, D].

    Attributes:
        features: D. A subclass sets it in `__init__`.
        normalization: The mean and deviation per channel that its weights expect, if they expect any.
    """

    kind = "backbones"
    features: int
    normalization: tuple[Tensor, Tensor] | None = None

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__()
        self.options, self.spec = options, spec

    def load_pretrained(self) -> None:
        """Fetch published weights if the options ask for them. Called when a run starts, never when it is opened."""

    def feature_points(self) -> list[FeaturePoint]:
        """Where feature-stage augmentations may act."""
        return []


class Encoder(nn.Module):
    """A backbone with its normalisation. Takes what `Views` gives, or uint8 pixels, and returns features [B, D].

    Attributes:
        features: D.
        spec: What it was trained on: the size, the number of frames and so on.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, normalization: tuple[Tensor, Tensor] | None = None) -> None:
        super().__init__()
        self.backbone, self.spec, self.features = backbone, backbone.spec, backbone.features
        default = torch.full((self.spec.channels,), PIXEL_MEAN), torch.full((self.spec.channels,), PIXEL_STD)
        shape = (-1,) if self.spec.modality == "sensor" else (-1, 1, 1)
        for name, value in zip(("mean", "std"), normalization or backbone.normalization or default, strict=True):
            self.register_buffer(name, value.float().reshape(shape).clone())

    def normalize(self, x: Tensor) -> Tensor:
        if x.dim() != len(self.spec.sample_shape) + 1 or x.shape[-self.mean.dim()] != self.spec.channels:
            raise AugencError(
                f"This {self.spec.modality} encoder takes batches like [B, {str(self.spec.sample_shape)[1:-1]}], "
                f"found {list(x.shape)}."
            )
        return ((x / 255 if x.dtype == torch.uint8 else x) - self.mean).div_(self.std)

    def forward(self, x: Tensor) -> Tensor:
        return self.backbone(self.normalize(x))

    def feature_points(self) -> list[FeaturePoint]:
        return self.backbone.feature_points()


def channels_first(clips: Tensor) -> Tensor:
    """[B, T, C, H, W] -> [B, C, T, H, W], stored channels-last, which 3D convolutions run fastest on."""
    return clips.permute(0, 1, 3, 4, 2).contiguous().permute(0, 4, 1, 2, 3)
