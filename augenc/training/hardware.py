"""Which device to use, and at what precision."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from augenc.errors import AugencError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise AugencError(f"augenc does not run on the device '{name}'. Write auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise AugencError(
            f"The device is '{name}', but torch sees {torch.cuda.device_count()} GPUs. Use auto or cpu, "
            "or check the driver."
        )
    return device


def keep_freed_memory() -> None:
    """Have glibc keep what one step frees for the next. Faulting the pages in again costs a small model a quarter."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, size in ((trim_threshold, 1 << 30), (top_pad, 64 << 20), (mmap_threshold, 32 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def mixed_precision(model: nn.Module, device: torch.device, bf16: bool) -> Iterator[None]:
    """Autocast to bf16, except for convolutions of maps that are smaller than their kernel, on a CPU.

    For those, such as 2 frames under a kernel of 3, the CPU's bf16 weight gradient writes out of bounds (torch 2.14).
    """
    at_risk = bf16 and device.type == "cpu"
    convolutions = [module for module in model.modules() if at_risk and isinstance(module, nn.Conv2d | nn.Conv3d)]
    for convolution in convolutions:
        vars(convolution)["_conv_forward"] = partial(_convolve, convolution)
    try:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            yield
    finally:
        for convolution in convolutions:
            del vars(convolution)["_conv_forward"]


def _convolve(convolution: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    forward = partial(type(convolution)._conv_forward, convolution)
    if all(side >= kernel for side, kernel in zip(x.shape[2:], weight.shape[2:], strict=True)):
        return forward(x, weight, bias)
    with torch.autocast("cpu", enabled=False):
        return forward(x.float(), weight, bias).bfloat16()
