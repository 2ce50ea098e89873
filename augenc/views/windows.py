"""Positions in time: where a clip or sensor window sits in its source."""

import torch
from torch import Tensor

from augenc.plugin.component import InputSpec


def room(lengths: Tensor, spec: InputSpec) -> Tensor:
    """The latest start of a window in each source, [B]; 0 for a source that is too short."""
    return (lengths - spec.span).clamp(min=0)


def window_at(starts: Tensor, spec: InputSpec) -> Tensor:
    """Starts [...] -> positions [..., T]."""
    return starts[..., None].float() + torch.arange(spec.frames or 1) * spec.stride


def covering_windows(lengths: Tensor, spec: InputSpec, count: int) -> Tensor:
    """`count` windows spread from the start of each source to its end, or one in its middle: [count, B, T]."""
    shares = torch.linspace(0, 1, count) if count > 1 else torch.tensor([0.5])
    return window_at((shares[:, None] * room(lengths, spec)).round(), spec)


def inside(times: Tensor, lengths: Tensor) -> Tensor:
    """Positions [..., B, T] before the start or past the end become the first or last frame."""
    return times.clamp(min=0).minimum(lengths[:, None] - 1)
