"""Run a pass with batched torch operators, on any device, with no loop over samples and no read back to the host."""

import torch
from torch import Tensor

from augenc.plugin.fusion import LUMA, ColorMatrix, ColorOperation, Contrast
from augenc.plugin.tensors import per_sample
from augenc.views.passes import Pass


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
