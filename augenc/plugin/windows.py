"""Positions in time: where a clip or a sensor window sits in its source, and how a position becomes data."""

import torch
from torch import Tensor

from augenc.plugin.component import InputSpec


def room(lengths: Tensor, spec: InputSpec) -> Tensor:
    """The latest start of a window in each source, [B]; 0 for a source that is too short."""
    return (lengths - spec.span).clamp(min=0)


def window_at(starts: Tensor, spec: InputSpec) -> Tensor:
    """The positions of the windows that begin at `starts`: [...] -> [..., T]."""
    return starts[..., None].float() + torch.arange(spec.frames or 1) * spec.stride


def covering_windows(lengths: Tensor, spec: InputSpec, count: int) -> Tensor:
    """`count` windows spread from the start of each source to its end, or one in its middle: [count, B, T]."""
    shares = torch.linspace(0, 1, count) if count > 1 else torch.tensor([0.5])
    return window_at((shares[:, None] * room(lengths, spec)).round(), spec)


def inside(times: Tensor, lengths: Tensor) -> Tensor:
    """Clamp positions [..., B, T] to the first and last frame of sources with `lengths` [B]."""
    return times.clamp(min=0).minimum(lengths[:, None] - 1)


def nearest_frames(times: Tensor) -> Tensor:
    """Round positions [...] to frame numbers."""
    return (times + 0.5).floor().long()


def interpolate(signal: Tensor, starts: Tensor, times: Tensor) -> Tensor:
    """Read a signal [N, C] between its samples, at `starts` [B] + `times` [..., B, T] -> [..., B, T, C]."""
    below, above = starts[:, None] + times.floor().long(), starts[:, None] + times.ceil().long()
    return torch.lerp(signal[below], signal[above], times.frac()[..., None])
