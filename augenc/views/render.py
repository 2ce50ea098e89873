"""The input stage: step by step through each plugin's `apply`, or fused where plugins describe themselves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.devices import sent, without_autocast
from augenc.plugin.augmentation import Params, Shape, per_frame
from augenc.plugin.component import InputSpec
from augenc.plugin.fusion import Box, Operation
from augenc.plugin.preparation import toned
from augenc.views.fused import Pass, plan_passes, run_pass
from augenc.views.step import Step


@dataclass(frozen=True)
class Unfused:
    """A step that runs through its plugin's `apply`."""

    step: Step
    params: Params


Plan = list[Pass | Unfused | Callable[[Tensor], Tensor]]


def render(x: Tensor, steps: Sequence[Step], params: Mapping[str, Params], spec: InputSpec, fused: bool) -> Tensor:
    """Turn sources (uint8, floats in [0, 1] or sensor readings) into float32 views. Without steps: the centre view."""
    return follow(sent(plan(x.shape, steps, params, spec, fused), x.device), x)


def plan(
    source: Sequence[int], steps: Sequence[Step], params: Mapping[str, Params], spec: InputSpec, fused: bool
) -> Plan:
    """Plan what `render` does to sources of this shape. It is worked out on the host, to go to a GPU in one copy."""
    fused = fused and spec.handler.has_pixels
    shape, planned = entry_shape(source, steps, spec), Plan()
    pending: list[Operation] = []

    def merge_pending() -> None:
        if pending:
            planned.extend(plan_passes(pending, source[0], source[-2], source[-1], spec.size))
            pending.clear()

    if _needs_centering(steps, spec):
        center = _center_box(source, spec)
        if fused:
            pending.append(center)
        else:
            planned.append(partial(_cut_out, center.pixels(*source[-2:])[0].tolist(), shape[-2:]))
            source = shape
    if spec.levels or spec.gamma:  # after centring, which is where an exported model does it
        merge_pending()
        planned.append(partial(toned, levels=spec.levels, gamma=spec.gamma))
        source = shape
    for step in steps:
        operations = step.describe(params[step.id], shape) if fused else None
        shape = step.output_shape(shape)
        if operations is None:
            merge_pending()
            planned.append(Unfused(step, params[step.id]))
            source = shape
        else:
            pending += operations
    merge_pending()
    return planned


def follow(planned: Plan, x: Tensor) -> Tensor:
    """Carry out a plan, whose tensors must be on the device of the sources `x`."""
    with without_autocast(x.device):
        for each in planned:
            if isinstance(each, Pass):
                x = _run_pass(x, each)
            else:
                x = each.step.apply(_as_float(x), each.params) if isinstance(each, Unfused) else each(_as_float(x))
    return _as_float(x)


def _cut_out(box: Sequence[int], size: Sequence[int], x: Tensor) -> Tensor:
    left, top, width, height = box
    cut = x[..., top : top + height, left : left + width]
    return per_frame(partial(F.interpolate, size=tuple(size), mode="bilinear", antialias=True), cut)


def entry_shape(shape: Sequence[int], steps: Sequence[Step], spec: InputSpec) -> Shape:
    """The shape that the first step gets."""
    return Shape((*shape[:-2], spec.size, spec.size) if spec.size and _needs_centering(steps, spec) else shape)


def _needs_centering(steps: Sequence[Step], spec: InputSpec) -> bool:
    return spec.handler.has_pixels and spec.size is not None and not any(step.plugin.resizes for step in steps)


def _center_box(shape: Sequence[int], spec: InputSpec) -> Box:
    height, width = shape[-2:]
    side = max(1, round(min(height, width) * spec.center_crop))
    across, down = (width, height) if spec.stretch else (side, side)
    box = [(width - across) // 2 / width, (height - down) // 2 / height, across / width, down / height]
    return Box(torch.tensor(box).repeat(shape[0], 1))


def _as_float(x: Tensor) -> Tensor:
    return x / 255 if x.dtype == torch.uint8 else x.float()


def _run_pass(x: Tensor, job: Pass) -> Tensor:
    """Run a pass on video [B, T, C, H, W] or images [B, C, H, W], with the best backend for their device."""
    run = run_pass
    if x.is_cpu and not x.requires_grad:
        from augenc.views.kernels import run_pass as run  # Numba takes half a second to import

    clips = x if x.dim() == 5 else x[:, None]
    clips = run(clips if clips.dtype == torch.uint8 else clips.float(), job)
    return clips if x.dim() == 5 else clips[:, 0]
