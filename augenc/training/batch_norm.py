"""Batch norm over all ranks, on any device. With statistics per rank, a model can tell where its positive is."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from augenc.models.backbone import batch_norms
from augenc.training.patching import patched


def frozen_statistics(model: nn.Module) -> AbstractContextManager[None]:
    """For a pass that repeats an earlier one: the running statistics must count each batch once."""
    return patched((norm, "momentum", 0.0) for norm in batch_norms(model))


def global_statistics(model: nn.Module) -> AbstractContextManager[None]:
    """The layers stay in place, so that hooks, checkpoints and subclasses such as timm's keep working."""
    return patched((norm, "forward", partial(_forward, norm.forward)) for norm in batch_norms(model))


@torch.compiler.disable
def _forward(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with _Redirect():
        return forward(x)


class _Redirect(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is F.batch_norm else func)(*args, **kwargs or {})


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not training:
        return F.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    with torch.no_grad():
        unused = x.new_zeros(2, x.shape[1], dtype=torch.promote_types(x.dtype, torch.float32))
        own = torch.batch_norm_update_stats(x, unused[0], unused[1], momentum)
        mean, variance = (value.double() for value in own)
        sums = x.numel() // x.shape[1] * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        dist.all_reduce(sums)
        count, mean = sums[0], sums[1] / sums[0]
        variance = (sums[2] / count - mean**2).clamp(min=0)
        if momentum and running_mean is not None and running_var is not None:
            running_mean.lerp_(mean.to(running_mean), momentum)
            running_var.lerp_((variance * count / (count - 1)).to(running_var), momentum)
    return _Normalize.apply(x, weight, bias, mean.to(unused), variance.to(unused), count.to(unused), eps)


class _Normalize(torch.autograd.Function):
    """Maps [b, C, ...] by the given statistics [C] of all ranks, with the gradient that flows through them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, (variance + eps).rsqrt(), count)
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_std, count = ctx.saved_tensors
        others, shape = [0, *range(2, x.dim())], (-1, *[1] * (x.dim() - 2))
        normal = (x - mean.view(shape)).mul_(inverse_std.view(shape))
        own = torch.stack([(gradient * normal).sum(others), gradient.sum(others, dtype=normal.dtype)])
        dist.all_reduce(total := own.clone())
        along, offset = total / count
        scale = inverse_std if weight is None else inverse_std * weight
        of_x = normal.mul_(-along.view(shape)).add_(gradient).sub_(offset.view(shape)).mul_(scale.view(shape))
        of_affine = [own[n] if ctx.needs_input_grad[1 + n] else None for n in range(2)]
        return of_x.to(x.dtype), *of_affine, None, None, None, None
