"""Which device to use, and at what precision."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from augenc.config.models import DEVICES
from augenc.errors import AugencError

log = logging.getLogger("augenc")

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
TENSOR_CORES = (7, 0)  # the CUDA capability from which fp16 is faster than fp32


def choose_device(name: str) -> torch.device:
    if not re.fullmatch(DEVICES, name):
        raise AugencError(f"augenc does not run on the device '{name}'. Write auto, cpu, cuda, cuda:N or mps.")
    if name == "mps" and not torch.backends.mps.is_available():
        raise AugencError("The device is 'mps', but torch finds no Apple GPU. Use auto or cpu.")
    if name in ("cpu", "mps") or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("mps" if name == "mps" else "cpu")
    if name.startswith("cuda:") and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise AugencError(f"The device is '{name}', but each rank needs a GPU of its own. Write cuda or auto.")
    own = f"cuda:{os.environ['LOCAL_RANK']}" if "LOCAL_RANK" in os.environ else "cuda"
    device = torch.device(name if ":" in name else own)
    if (device.index or 0) >= torch.cuda.device_count():
        raise AugencError(
            f"The device is '{device}', but torch sees {torch.cuda.device_count()} GPUs. Use auto or cpu, "
            "or check the driver."
        )
    if problem := _why_not(device):
        message = f"This torch cannot run on {device}: {problem}. Install a build of torch for this GPU"
        if name != "auto" or int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise AugencError(f"{message}, or use cpu.")
        log.warning(f"{message}. Until then, the CPU is used.")
        return torch.device("cpu")
    return device


@cache
def _why_not(device: torch.device) -> str:
    """torch calls a GPU available even if it holds no code for it, so it is tried."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return f"cpu, {(threads := torch.get_num_threads())} thread{'s' * (threads > 1)}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def choose_precision(name: str, device: torch.device) -> str:
    """One of `DTYPES`."""
    if name != "auto":
        return name
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        return "fp16" if torch.cuda.get_device_capability(device) >= TENSOR_CORES else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Every step has the same shapes, so cuDNN may time its algorithms, unless the user wants repeatability."""
    cudnn, before = torch.backends.cudnn, torch.backends.cudnn.benchmark
    cudnn.benchmark = before or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        cudnn.benchmark = before
