"""A convolution whose backward pass is two matrix products. On small maps, oneDNN's is slow without AVX-512."""

import math
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from augenc.views.kernels import Array, kernel

CHUNK = 1 << 19  # values of the patches' matrix, so that it stays in the cache
Sides = tuple[int, ...]


class ByProducts(torch.autograd.Function):
    """Convolves x [B, C, ...] with a weight [O, C, ...], without a bias, groups or dilation. Both are float32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> Tensor:
        weight = weight.movedim(1, -1).contiguous()
        ctx.save_for_backward(x, weight)
        ctx.taps = _taps(x.shape[2:], weight.shape[1:-1], stride, padding)
        return (F.conv2d if x.dim() == 4 else F.conv3d)(x, weight.movedim(-1, 1), None, stride, padding)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = (each.detach() for each in ctx.saved_tensors)
        x, gradient, matrix = x.movedim(1, -1).contiguous(), gradient.movedim(1, -1).contiguous(), weight.flatten(1)
        of_x, of_matrix = torch.zeros_like(x), torch.zeros_like(matrix)
        size = math.ceil(len(x) / math.ceil(len(x) * len(ctx.taps) * x.shape[-1] / CHUNK))
        room = x.new_empty(size, len(ctx.taps), x.shape[-1])
        for slopes, maps, of_maps in zip(
            *(each.flatten(1, -2).split(size) for each in (gradient, x, of_x)), strict=True
        ):
            slopes, patches = slopes.flatten(0, 1), room[: len(maps)]
            _gather(maps.numpy(), ctx.taps, patches.numpy())
            of_matrix.addmm_(slopes.T, patches.view(len(slopes), -1))
            torch.mm(slopes, matrix, out=patches.view(len(slopes), -1))
            _scatter(patches.numpy(), ctx.taps, of_maps.numpy())
        return of_x.movedim(-1, 1), of_matrix.view(weight.shape).movedim(-1, 1), None, None


@cache
def _taps(sides: Sides, extents: Sides, stride: Sides, padding: Sides) -> Array:
    """The position in a flat map that each tap of the kernel reads at each place, or -1 in the padding: [P * K]."""
    positions = torch.arange(math.prod(sides)).view(sides)
    positions = F.pad(positions, [pad for pad in reversed(padding) for _ in range(2)], value=-1)
    for axis, (extent, step) in enumerate(zip(extents, stride, strict=True)):
        positions = positions.unfold(axis, extent, step)
    return positions.contiguous().view(-1).numpy()


@kernel
def _gather(maps: Array, taps: Array, patches: Array) -> None:
    """[B, N, C] -> patches [B, P * K, C]"""
    for b in range(len(maps)):
        for k, tap in enumerate(taps):
            if tap < 0:
                patches[b, k] = 0
            else:
                for c in range(maps.shape[2]):
                    patches[b, k, c] = maps[b, tap, c]


@kernel
def _scatter(patches: Array, taps: Array, maps: Array) -> None:
    """Add patches [B, P * K, C] to the maps [B, N, C]."""
    for b in range(len(maps)):
        for k, tap in enumerate(taps):
            if tap >= 0:
                for c in range(maps.shape[2]):
                    maps[b, tap, c] += patches[b, k, c]
