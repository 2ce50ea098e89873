"""How convolutions run on a CPU during training."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from augenc.training.patching import patched

FEW_CHANNELS = 16  # what one AVX-512 register holds


def cpu_convolutions(*models: nn.Module) -> AbstractContextManager[None]:
    layers = [layer for model in models for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)]
    return patched((layer, "_conv_forward", partial(_convolve, layer)) for layer in layers)


def _convolve(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The layer's result, by a way that avoids two cases in which the CPU's backward pass writes out of bounds.

    Both are in torch 2.14: a strided 1×1 kernel on few channels, and in bf16 a map that is smaller than the kernel,
    such as 2 frames under a kernel of 3.
    """
    forward = partial(type(layer)._conv_forward, layer)
    if weight.shape[1] < FEW_CHANNELS and _is_strided_pointwise(layer):
        every = (slice(None), slice(None), *(slice(None, None, stride) for stride in layer.stride))
        convolve = F.conv2d if isinstance(layer, nn.Conv2d) else F.conv3d
        return convolve(x[every], weight, bias, groups=layer.groups)
    fits = all(side >= kernel for side, kernel in zip(x.shape[2:], weight.shape[2:], strict=True))
    if fits or not torch.is_autocast_enabled("cpu"):
        return forward(x, weight, bias)
    with torch.autocast("cpu", enabled=False):
        return forward(x.float(), weight, bias).to(torch.get_autocast_dtype("cpu"))


def _is_strided_pointwise(layer: Any) -> bool:
    """True for a strided 1×1 kernel without padding, which is the same as slicing the input first."""
    return max(layer.kernel_size) == 1 < max(layer.stride) and (layer.padding == "valid" or not any(layer.padding))
