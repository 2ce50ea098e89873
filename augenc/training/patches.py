"""Change how layers run for the length of a step, and leave the model that is saved or exported plain.

The patches are: safe convolutions on a CPU, batch norm over all ranks, and activation checkpointing.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from augenc.errors import AugencError
from augenc.models.backbone import batch_norms
from augenc.models.encoder import Encoder

FEW_CHANNELS = 16  # what one AVX-512 register holds
FEW_PLACES = 16  # of a convolution's output, per sample


@contextmanager
def patched(changes: Iterable[tuple[nn.Module, str, Any]]) -> Iterator[None]:
    """Set an attribute of each module for the length of the block: (module, name, value)."""
    with ExitStack() as undo:
        for module, name, value in changes:
            attributes = vars(module)
            if name in attributes:
                undo.callback(attributes.__setitem__, name, attributes[name])
            else:
                undo.callback(attributes.pop, name)
            attributes[name] = value
        yield


def cpu_convolutions(*models: nn.Module) -> AbstractContextManager[None]:
    """Patch 2D and 3D convolutions around the faults and a slow case of the CPU's backward pass; see `_convolve`."""
    layers = [layer for model in models for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)]
    return patched((layer, "_conv_forward", partial(_convolve, layer)) for layer in layers)


def _convolve(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve as the layer does, but avoid two cases in which the CPU's backward pass writes out of bounds.

    Both are in torch 2.14: a strided 1×1 kernel on few channels, and in bf16 a map that is smaller than the kernel,
    such as 2 frames under a kernel of 3.
    """
    forward = partial(type(layer)._conv_forward, layer)
    if weight.shape[1] < FEW_CHANNELS and _is_strided_pointwise(layer):
        every = (slice(None), slice(None), *(slice(None, None, stride) for stride in layer.stride))
        convolve = F.conv2d if isinstance(layer, nn.Conv2d) else F.conv3d
        return convolve(x[every], weight, bias, groups=layer.groups)
    if _is_faster_by_products(layer, x, bias):
        from augenc.training.cpu_convolution import ByProducts  # Numba takes half a second to import

        return ByProducts.apply(x, weight, layer.stride, layer.padding)
    fits = all(side >= kernel for side, kernel in zip(x.shape[2:], weight.shape[2:], strict=True))
    if fits or not torch.is_autocast_enabled("cpu"):
        return forward(x, weight, bias)
    with torch.autocast("cpu", enabled=False):
        return forward(x.float(), weight, bias).to(torch.get_autocast_dtype("cpu"))


def _is_strided_pointwise(layer: Any) -> bool:
    """True for a strided 1×1 kernel without padding, which is the same as slicing the input first."""
    return max(layer.kernel_size) == 1 < max(layer.stride) and (layer.padding == "valid" or not any(layer.padding))


def _is_faster_by_products(layer: Any, x: Tensor, bias: Tensor | None) -> bool:
    """True for a plain convolution of a batch of small maps, in fp32 and with AVX2, where it was measured."""
    return (
        not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
        and (x.requires_grad, x.dtype, x.dim()) == (True, torch.float32, layer.weight.dim())
        and (bias is None and layer.groups == max(layer.dilation) == 1 and layer.padding_mode == "zeros")
        and (layer.weight.requires_grad and isinstance(layer.padding, tuple))
        and (len(x) > 0 and layer.in_channels >= FEW_CHANNELS)
        and math.prod(-(-side // step) for side, step in zip(x.shape[2:], layer.stride, strict=True)) <= FEW_PLACES
    )


def frozen_statistics(model: nn.Module) -> AbstractContextManager[None]:
    """Keep batch norm's running statistics as they are, for a pass that repeats an earlier one."""
    return patched((norm, "momentum", 0.0) for norm in batch_norms(model))


def global_statistics(model: nn.Module) -> AbstractContextManager[None]:
    """Compute batch norm over all ranks. With statistics per rank, a model can tell where its positive is.

    The layers stay in place, so that hooks, checkpoints and subclasses such as timm's keep working.
    """
    uncompiled = torch.compiler.disable(_global_forward)  # not a decorator: it takes a second to load the compiler
    return patched((norm, "forward", partial(uncompiled, norm.forward)) for norm in batch_norms(model))


def _global_forward(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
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


def blocks_of(encoder: Encoder) -> list[nn.Module]:
    """The blocks that `train.recompute` checkpoints."""
    blocks = encoder.backbone.ordered_blocks()
    if not blocks:
        raise AugencError(
            f"train.recompute: the backbone {encoder.backbone.name} marks no stages or blocks. Give it an "
            "`ordered_blocks` method, or use train.micro_batch instead."
        )
    return blocks


def recomputing(blocks: list[nn.Module]) -> AbstractContextManager[None]:
    """Activation checkpointing: keep only each block's input, and run the block again in the backward pass."""

    def contexts(block: nn.Module) -> tuple[AbstractContextManager[None], ...]:
        return nullcontext(), frozen_statistics(block)

    return patched(
        (block, "forward", partial(checkpoint, block.forward, use_reentrant=False, context_fn=partial(contexts, block)))
        for block in blocks
    )
