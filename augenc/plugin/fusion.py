"""The operations with which an augmentation can describe itself to the fused renderer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Box:
    """Cut out a box and resize it to the view's size, bilinear and antialiased.

    Attributes:
        box: [B, 4]: x, y, width and height as shares of the frame. Rounded to whole pixels.
    """

    box: Tensor

    def fits(self, shape: Sequence[int]) -> bool:
        return self.box.shape == (shape[0], 4)

    def pixels(self, height: int, width: int) -> Tensor:
        """The boxes in whole pixels, [B, 4], inside a frame of this size."""
        frame = self.box.new_tensor([width, height])
        extent = (self.box[:, 2:] * frame).round().clamp(min=1).minimum(frame)
        corner = (self.box[:, :2] * frame).round().clamp(min=0).minimum(frame - extent)
        return torch.cat([corner, extent], dim=1).long()


@dataclass(frozen=True)
class Mirror:
    """Swap left and right.

    Attributes:
        mirrored: [B], boolean.
    """

    mirrored: Tensor

    def fits(self, shape: Sequence[int]) -> bool:
        return self.mirrored.shape == (shape[0],)


@dataclass(frozen=True)
class ColorMatrix:
    """An affine map of RGB, clamped to [0, 1].

    Attributes:
        matrix: [B, 3, 3], or [B, 3, 4] with an offset in the last column.
    """

    matrix: Tensor

    def fits(self, shape: Sequence[int]) -> bool:
        return shape[-3] == 3 and self.matrix.shape in ((shape[0], 3, 3), (shape[0], 3, 4))


@dataclass(frozen=True)
class Contrast:
    """Scale about the mean luma of the whole clip, clamped to [0, 1].

    Attributes:
        factor: [B].
    """

    factor: Tensor

    def fits(self, shape: Sequence[int]) -> bool:
        return shape[-3] == 3 and self.factor.shape == (shape[0],)


@dataclass(frozen=True)
class HueShift:
    """Turn the hue in HSV space.

    Attributes:
        turns: [B], in whole turns.
    """

    turns: Tensor

    def fits(self, shape: Sequence[int]) -> bool:
        return shape[-3] == 3 and self.turns.shape == (shape[0],)


@dataclass(frozen=True)
class SeparableKernel:
    """Correlate rows and columns with one kernel, reflecting at the border.

    Attributes:
        weights: [B, K], K odd.
    """

    weights: Tensor

    def fits(self, shape: Sequence[int]) -> bool:
        return self.weights.shape == (shape[0], self.weights.shape[-1]) and self.weights.shape[-1] in range(
            1, 2 * min(shape[-2:]), 2
        )


ColorOperation = ColorMatrix | Contrast | HueShift
Operation = Box | Mirror | ColorOperation | SeparableKernel
