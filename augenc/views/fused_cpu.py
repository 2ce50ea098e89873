"""Run a pass with the compiled kernels."""

import math

import numpy as np
import torch
from torch import Tensor

from augenc.errors import PluginError
from augenc.plugin.fusion import LUMA, ColorMatrix, Contrast
from augenc.threads import on_torch_threads
from augenc.views import fused_torch, kernels
from augenc.views.passes import Pass
from augenc.views.tiles import LANES, ROWS

VALUES_PER_TASK = 1 << 19  # about an L2 cache of floats; below this, a thread costs more than it saves


def run_pass(clips: Tensor, job: Pass) -> Tensor:
    """uint8 or float32 [B, T, C, H, W] -> float32 [B, T, C, height, width]"""
    if min(clips.shape[-1], job.height, job.width) < max(ROWS, LANES):
        return fused_torch.run_pass(clips, job)
    source = clips.contiguous().numpy()
    batch, frames, channels = source.shape[:3]
    # NumPy asks for huge pages, which spares most of the page faults of a large fresh tensor.
    out = np.empty((batch, frames, channels, job.height, job.width), np.float32)
    gain = 1 / 255 if clips.dtype == torch.uint8 else 1.0
    boxes, mirrored = job.boxes.contiguous().numpy(), job.mirrored.contiguous().numpy()
    kinds, values, active = _color_program(job, batch)
    filters = np.ones((batch, 1), np.float32) if job.kernels is None else job.kernels.contiguous().numpy()
    # The kernels check no index.
    is_inside = (boxes[:, :2] >= 0).all() and (boxes[:, :2] + boxes[:, 2:] <= source.shape[:2:-1]).all()
    if not is_inside or filters.shape[1] // 2 >= min(job.height, job.width):
        raise PluginError(
            f"A plugin's `describe` does not fit frames of {source.shape[3]} × {source.shape[4]} pixels. One that "
            "returns a Box needs `resizes = True`, and a kernel must be narrower than twice the view."
        )
    chunk = max(1, VALUES_PER_TASK // out[0].size)

    def render(start: int) -> None:
        rows = slice(start, start + chunk)
        colors = kinds, values[rows], active[rows], np.array(LUMA, np.float32)
        kernels.render(source[rows], boxes[rows], mirrored[rows], gain, colors, filters[rows], out[rows])

    starts, threads = range(0, batch, chunk), torch.get_num_threads()
    if len(starts) < 4 or threads == 1:
        for start in starts:
            render(start)
    else:
        # Tasks that run together lie far apart, or two threads would have the same fresh page cleared.
        gap = math.ceil(len(starts) / threads)
        on_torch_threads(render, [start for first in range(gap) for start in starts[first::gap]])
    return torch.from_numpy(out)


def _color_program(job: Pass, batch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The colour operations as kinds [K], values [B, K, 12], and whether each changes a sample, [B, K]."""
    identity = np.eye(3, 4, dtype=np.float32)
    kinds = np.empty(len(job.colors), np.int64)
    values = np.zeros((batch, len(kinds), 3, 4), np.float32)
    active = np.empty((batch, len(kinds)), np.bool_)
    for k, operation in enumerate(job.colors):
        if isinstance(operation, ColorMatrix):
            values[:, k, :, : operation.matrix.shape[2]] = operation.matrix.numpy()
            kinds[k] = kernels.MATRIX if values[:, k, :, :3][:, ~np.eye(3, dtype=bool)].any() else kernels.GAIN
        elif isinstance(operation, Contrast):
            kinds[k], values[:, k] = kernels.CONTRAST, operation.factor.numpy()[:, None, None] * identity
        else:
            kinds[k], values[:, k, 0, 0] = kernels.HUE, operation.turns.numpy()
        active[:, k] = (values[:, k] != (0 if kinds[k] == kernels.HUE else identity)).any(axis=(1, 2))
    return kinds, values.reshape(batch, len(kinds), 12), active
