"""Which device to use, and at what precision."""

import ctypes
import os
import platform
import re

import torch

from augenc.errors import AugencError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda:") and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise AugencError(f"The device is '{name}', but each rank needs a GPU of its own. Write cuda or auto.")
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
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
