"""How convolutions run on a CPU during training."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from augenc.training.patching import patched


def cpu_convolutions(*models: nn.Module) -> AbstractContextManager[None]:
    layers = [layer for model in models for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)]
    return patched((layer, "_conv_forward", partial(_convolve, layer)) for layer in layers)


def _convolve(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In fp32 where a map is smaller than the kernel, such as 2 frames under a kernel of 3.

    There, the CPU's bf16 weight gradient writes out of bounds (torch 2.14).
    """
    forward = partial(type(layer)._conv_forward, layer)
    fits = all(side >= kernel for side, kernel in zip(x.shape[2:], weight.shape[2:], strict=True))
    if fits or not torch.is_autocast_enabled("cpu"):
        return forward(x, weight, bias)
    with torch.autocast("cpu", enabled=False):
        return forward(x.float(), weight, bias).to(torch.get_autocast_dtype("cpu"))
