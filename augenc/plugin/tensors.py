"""Small helpers that keep a plugin short and independent of the modality."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def uniform(shape: int | tuple[int, ...], low: float, high: float, rng: torch.Generator) -> Tensor:
    """Draw uniformly between `low` and `high`."""
    return low + (high - low) * torch.rand(shape, generator=rng)


def log_uniform(shape: int | tuple[int, ...], low: float, high: float, rng: torch.Generator) -> Tensor:
    """Draw so that a factor and its inverse are equally likely."""
    return uniform(shape, math.log(low), math.log(high), rng).exp()


def per_sample(values: Tensor, x: Tensor) -> Tensor:
    """Make one value per sample broadcast against `x`: [B] -> [B, 1, ...]."""
    return values.reshape(-1, *[1] * (x.dim() - 1))


def per_frame(function: Callable[..., Tensor], x: Tensor, *values: Tensor) -> Tensor:
    """Run a function of images [N, C, H, W] on images or video, repeating each [B, ...] value for a clip's frames."""
    if x.dim() == 4:
        return function(x, *values)
    repeated = (value.repeat_interleave(x.shape[1], dim=0) for value in values)
    return function(x.flatten(0, 1), *repeated).unflatten(0, x.shape[:2])
