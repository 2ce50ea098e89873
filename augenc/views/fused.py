"""The fused renderer: merge neighbouring operations into passes over the pixels, and run a pass on any device.

It uses batched torch operators, with no loop over samples and no read back to the host. `kernels` is faster on a CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from augenc.plugin.augmentation import per_sample
from augenc.plugin.fusion import LUMA, Box, ColorMatrix, ColorOperation, Contrast, Mirror, Operation, SeparableKernel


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
    """Merge operations on frames of `height` × `width` into as few passes as give the same result."""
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


def run_pass(clips: Tensor, job: Pass) -> Tensor:
    """uint8 or float [B, T, C, H, W] -> float32 [B, T, C, height, width]"""
    boxes = job.boxes
    rows = _resampling(boxes[:, 1], boxes[:, 3], clips.shape[3], job.height)
    columns = _resampling(boxes[:, 0], boxes[:, 2], clips.shape[4], job.width)
    columns = torch.where(per_sample(job.mirrored, columns), columns.flip(1), columns)
    x = _both_axes(clips.float(), rows / 255 if clips.dtype == torch.uint8 else rows, columns)
    for operation in job.colors:
        x = _color(x, operation)
    if job.kernels is not None:
        x = _both_axes(x, _filtering(job.kernels, job.height), _filtering(job.kernels, job.width))
    return x


def _both_axes(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[B, T, C, H, W], [B, h, H], [B, w, W] -> [B, T, C, h, w]"""
    return torch.einsum("bhy,btcyw->btchw", rows, torch.einsum("btcyx,bwx->btcyw", x, columns))


def _resampling(start: Tensor, extent: Tensor, source: int, size: int) -> Tensor:
    """Antialiased bilinear weights [B, size, source] for the pixels from `start` to `start + extent`."""
    start, extent = start[:, None, None], extent[:, None, None]
    scale = extent / size
    centers = (torch.arange(size, device=start.device)[:, None] + 0.5) * scale - 0.5
    pixels = torch.arange(source, device=start.device) - start
    weights = (1 - (pixels - centers).abs() / scale.clamp(min=1)).clamp(min=0) * ((pixels >= 0) & (pixels < extent))
    return weights / weights.sum(dim=2, keepdim=True)


def _filtering(weights: Tensor, size: int) -> Tensor:
    """Kernels [B, K] as banded matrices [B, size, size] that reflect at the border."""
    offsets = torch.arange(weights.shape[1], device=weights.device) - weights.shape[1] // 2
    taps = torch.arange(size, device=weights.device)[:, None] + offsets
    taps = size - 1 - (size - 1 - taps.abs()).abs()
    return torch.einsum("bk,iks->bis", weights, (taps[:, :, None] == torch.arange(size, device=weights.device)).float())


def _color(x: Tensor, operation: ColorOperation) -> Tensor:
    if isinstance(operation, ColorMatrix):
        matrix = operation.matrix.to(x)
        offset = matrix[:, :, 3:].sum(dim=2)[:, None, :, None, None]
        return (torch.einsum("boc,btchw->btohw", matrix[:, :, :3], x) + offset).clamp(0, 1)
    if isinstance(operation, Contrast):
        red, green, blue = x.mean(dim=(1, 3, 4)).unbind(dim=1)
        mean = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
        return torch.lerp(per_sample(mean, x), x, per_sample(operation.factor.to(x), x)).clamp(0, 1)
    r, g, b = x.split(1, dim=2)
    top = x.amax(dim=2, keepdim=True)
    chroma = top - x.amin(dim=2, keepdim=True)
    lead = torch.where(r == top, g - b, torch.where(g == top, b - r + 2 * chroma, r - g + 4 * chroma))
    sextant = lead / chroma.clamp(min=1e-12) + 6 * per_sample(operation.turns.to(x), x)
    k = (sextant + torch.arange(5, 0, -2, device=x.device)[:, None, None]) % 6
    return top - chroma * torch.minimum(k, 4 - k).clamp(0, 1)
