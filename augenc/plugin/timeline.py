"""How a position in time becomes data: the nearest frame of a video, or a point between two sensor samples."""

import torch
from torch import Tensor


def nearest_frames(times: Tensor) -> Tensor:
    return (times + 0.5).floor().long()


def interpolate(signal: Tensor, starts: Tensor, times: Tensor) -> Tensor:
    """Signal [N, C] at `starts` [B] + `times` [..., B, T] -> [..., B, T, C]."""
    below, above = starts[:, None] + times.floor().long(), starts[:, None] + times.ceil().long()
    return torch.lerp(signal[below], signal[above], times.frac()[..., None])
