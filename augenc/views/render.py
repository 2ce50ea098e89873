"""The input stage: step by step through each plugin's `apply`, or fused where plugins describe themselves."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.plugin.component import InputSpec
from augenc.plugin.contract import Params, Shape
from augenc.plugin.fusion import Box, Operation
from augenc.plugin.preparation import toned
from augenc.plugin.tensors import per_frame
from augenc.views import fused_torch
from augenc.views.passes import plan_passes
from augenc.views.step import Step


def render(x: Tensor, steps: Sequence[Step], params: Mapping[str, Params], spec: InputSpec, fused: bool) -> Tensor:
    """Sources (uint8, or floats in [0, 1]; sensor readings) -> float32 views. Without steps, the centre view."""
    fused = fused and spec.handler.has_pixels
    shape = entry_shape(x.shape, steps, spec)
    pending: list[Operation] = []
    if _needs_centering(steps, spec):
        center = _center_box(x.shape, spec.center_crop)
        if fused:
            pending.append(center)
        else:
            left, top, width, height = center.pixels(*x.shape[-2:])[0].tolist()
            cut = _as_float(x[..., top : top + height, left : left + width])
            x = per_frame(lambda frames: F.interpolate(frames, shape[-2:], mode="bilinear", antialias=True), cut)
    if spec.levels or spec.gamma:  # after centring, which is where an exported model does it
        x, pending = toned(run_operations(x, pending, spec.size), spec.levels, spec.gamma), []
    for step in steps:
        operations = step.describe(params[step.id], shape) if fused else None
        if operations is None:
            x = step.apply(run_operations(x, pending, spec.size), params[step.id])
            pending = []
        else:
            pending += operations
        shape = step.output_shape(shape)
    return run_operations(x, pending, spec.size)


def entry_shape(shape: Sequence[int], steps: Sequence[Step], spec: InputSpec) -> Shape:
    """The shape that the first step gets."""
    return Shape((*shape[:-2], spec.size, spec.size) if spec.size and _needs_centering(steps, spec) else shape)


def _needs_centering(steps: Sequence[Step], spec: InputSpec) -> bool:
    return spec.handler.has_pixels and spec.size is not None and not any(step.plugin.resizes for step in steps)


def _center_box(shape: Sequence[int], share: float) -> Box:
    height, width = shape[-2:]
    side = max(1, round(min(height, width) * share))
    box = [(width - side) // 2 / width, (height - side) // 2 / height, side / width, side / height]
    return Box(torch.tensor(box).repeat(shape[0], 1))


def _as_float(x: Tensor) -> Tensor:
    return x / 255 if x.dtype == torch.uint8 else x.float()


def run_operations(x: Tensor, operations: Sequence[Operation], size: int | None) -> Tensor:
    """Video [B, T, C, H, W] or images [B, C, H, W] through merged passes, to float32."""
    if not operations:
        return _as_float(x)
    run_pass = fused_torch.run_pass
    if x.is_cpu and not x.requires_grad:
        from augenc.views.fused_cpu import run_pass  # Numba takes half a second to import

    clips = x if x.dim() == 5 else x[:, None]
    clips = clips if clips.dtype == torch.uint8 else clips.float()
    for job in plan_passes(operations, len(x), x.shape[-2], x.shape[-1], size):
        clips = run_pass(clips, job)
    return clips if x.dim() == 5 else clips[:, 0]
