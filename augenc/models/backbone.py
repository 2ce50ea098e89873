"""The contract of a backbone."""

from typing import Any

from torch import Tensor, nn

from augenc.plugin.component import Component, InputSpec
from augenc.plugin.contract import FeaturePoint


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


def channels_first(clips: Tensor) -> Tensor:
    """[B, T, C, H, W] -> [B, C, T, H, W], stored channels-last, which 3D convolutions run fastest on."""
    return clips.permute(0, 1, 3, 4, 2).contiguous().permute(0, 4, 1, 2, 3)
