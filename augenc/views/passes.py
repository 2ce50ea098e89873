"""Merge neighbouring operations into passes over the pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from augenc.plugin.fusion import Box, ColorOperation, Mirror, Operation, SeparableKernel


@dataclass
class Pass:
    """Resample a box, then change colours, then filter."""

    boxes: Tensor  # [B, 4] in pixels: x, y, width, height
    mirrored: Tensor  # [B]
    height: int
    width: int
    cropped: bool = False
    colors: list[ColorOperation] = field(default_factory=list)
    kernels: Tensor | None = None  # [B, K]


def plan_passes(operations: Sequence[Operation], batch: int, height: int, width: int, size: int | None) -> list[Pass]:
    passes: list[Pass] = []

    def begin(height: int, width: int) -> Pass:
        whole = torch.tensor([0, 0, width, height]).repeat(batch, 1)
        passes.append(Pass(whole, torch.zeros(batch, dtype=torch.bool), height, width))
        return passes[-1]

    current = begin(height, width)
    for operation in operations:
        # A mirror commutes with colours. A box does not: they clamp, and a contrast depends on what is in view.
        if current.kernels is not None or (isinstance(operation, Box) and (current.cropped or current.colors)):
            current = begin(current.height, current.width)
        if isinstance(operation, Box):
            boxes = operation.pixels(current.height, current.width)
            boxes[:, 0] = torch.where(current.mirrored, current.width - boxes[:, 0] - boxes[:, 2], boxes[:, 0])
            current.boxes, current.cropped = boxes, True
            current.height, current.width = size or current.height, size or current.width
        elif isinstance(operation, Mirror):
            current.mirrored = current.mirrored ^ operation.mirrored.bool()
        elif isinstance(operation, SeparableKernel):
            current.kernels = operation.weights.float()
        else:
            current.colors.append(operation)
    return passes
