"""A backbone with the normalisation of its input."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from augenc.errors import AugencError
from augenc.models.backbone import Backbone, checked_normalization
from augenc.plugin.contract import FeaturePoint
from augenc.plugin.preparation import toned

PIXEL_MEAN, PIXEL_STD = 0.45, 0.225


class Encoder(nn.Module):
    """A backbone with its normalisation. Views, uint8 pixels or NumPy arrays -> features [B, D].

    Attributes:
        features: D.
        spec: What it was trained on: the size, the number of frames and so on.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, normalization: tuple[Tensor, Tensor] | None = None) -> None:
        super().__init__()
        self.backbone, self.spec, self.features = backbone, backbone.spec, backbone.features
        self._changes_tone = False  # inside augenc, rendered views already have it
        self._batch_dims = len(self.spec.sample_shape) + 1
        default = torch.full((self.spec.channels,), PIXEL_MEAN), torch.full((self.spec.channels,), PIXEL_STD)
        shape = (-1, 1, 1) if self.spec.handler.has_pixels else (-1,)
        for name, value in zip(
            ("mean", "std"), normalization or checked_normalization(backbone) or default, strict=True
        ):
            self.register_buffer(name, value.float().reshape(shape).clone())

    def standalone(self) -> Self:
        """From now on it applies its `levels` and `gamma` itself, for pixels that augenc did not render."""
        self._changes_tone = True
        return self

    def normalize(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            x = torch.tensor(np.ascontiguousarray(x), device=self.mean.device)
        if x.dtype == torch.float64:
            x = x.to(self.mean.dtype)
        if x.dim() != self._batch_dims or x.shape[-self.mean.dim()] != self.spec.channels:
            raise AugencError(
                f"This {self.spec.modality} encoder takes batches like [B, {str(self.spec.sample_shape)[1:-1]}], "
                f"found {list(x.shape)}."
            )
        x = x / 255 if x.dtype == torch.uint8 else x
        if self._changes_tone:
            x = toned(x, self.spec.levels, self.spec.gamma)
        return (x - self.mean).div_(self.std)

    def forward(self, x: Tensor) -> Tensor:
        return self.backbone(self.normalize(x))

    def feature_points(self) -> list[FeaturePoint]:
        return self.backbone.feature_points()
