"""Choose a device and a precision, and move tensors there without making a GPU wait."""

import copy
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from augenc.errors import AugencError

log = logging.getLogger("augenc")

DEVICES = r"^(auto|cpu|mps|cuda(:\d+)?)$"
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
TENSOR_CORES = (7, 0)  # the CUDA capability from which fp16 is faster than fp32

ALIGNMENT = 16  # bytes

Tree = TypeVar("Tree")


def choose_device(name: str) -> torch.device:
    """Turn the value of `train.device` or `--device` into a device that works."""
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
    if problem := _startup_error(device):
        message = f"This torch cannot run on {device}: {problem}. Install a build of torch for this GPU"
        if name != "auto" or int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise AugencError(f"{message}, or use cpu.")
        log.warning(f"{message}. Until then, the CPU is used.")
        return torch.device("cpu")
    return device


@cache
def _startup_error(device: torch.device) -> str:
    """The error from trying a GPU, or "". torch calls a GPU available even if it holds no code for it."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""


def device_name(device: torch.device) -> str:
    """The GPU's model, or the CPU's number of threads, for messages."""
    if device.type == "cpu":
        return f"cpu, {(threads := torch.get_num_threads())} thread{'s' * (threads > 1)}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def choose_precision(name: str, device: torch.device) -> str:
    """Turn the value of `train.precision` into a key of `DTYPES`."""
    if name != "auto":
        return name
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        return "fp16" if torch.cuda.get_device_capability(device) >= TENSOR_CORES else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms, since every step has the same shapes, unless the user wants repeatability."""
    cudnn, before = torch.backends.cudnn, torch.backends.cudnn.benchmark
    cudnn.benchmark = before or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        cudnn.benchmark = before


def sent(tree: Tree, device: torch.device) -> Tree:
    """Move the tensors in nested dicts, lists, tuples and dataclasses from the host to `device`, in a single copy."""
    if device.type == "cpu":
        return tree
    found: list[Tensor] = []
    _mapped(tree, found.append)
    on_host = [tensor for tensor in found if tensor.is_cpu and not tensor.requires_grad]
    moved = dict(zip(map(id, on_host), _in_one_copy(on_host, device), strict=True)) if on_host else {}
    return _mapped(tree, lambda tensor: moved[id(tensor)] if id(tensor) in moved else tensor.to(device))


def _mapped(tree: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, dict):
        return {key: _mapped(value, function) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(_mapped(value, function) for value in tree)
    if is_dataclass(tree) and not isinstance(tree, type):
        other = copy.copy(tree)
        vars(other).update({field.name: _mapped(getattr(tree, field.name), function) for field in fields(tree)})
        return other
    return tree


def _in_one_copy(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    if device.type == "mps":  # it has no float64
        tensors = [tensor.float() if tensor.dtype == torch.float64 else tensor for tensor in tensors]
    starts = [0, *accumulate(-(-tensor.nbytes // ALIGNMENT) * ALIGNMENT for tensor in tensors)]

    def views_of(buffer: Tensor) -> list[Tensor]:
        places = zip(tensors, starts, strict=False)
        return [buffer[start : start + t.nbytes].view(t.dtype).view(t.shape) for t, start in places]

    staged = staging((starts[-1],), torch.uint8, device)
    for place, tensor in zip(views_of(staged), tensors, strict=True):
        place.copy_(tensor)
    return views_of(uploaded(staged, device))


def staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An empty tensor on the host. For CUDA it is pinned; torch reuses such a buffer once its copy has ended."""
    if device.type != "cuda":
        return torch.empty(shape, dtype=dtype)
    with torch.cuda.device(device):  # a thread would otherwise set itself up on GPU 0
        return torch.empty(shape, dtype=dtype, pin_memory=True)


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    # MPS might read the source after it is freed.
    """Copy a tensor to `device`, without blocking where that is safe."""
    return tensor.to(device, non_blocking=device.type != "mps")


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Turn autocast off for the block, if it is on."""
    is_on = torch.amp.autocast_mode.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


def keep_on_host(module: nn.Module, name: str, value: Tensor) -> None:
    """Give a module a tensor that is saved like a buffer but stays on the CPU, where reading it stalls no GPU."""
    setattr(module, name, value)
    module.register_state_dict_post_hook(partial(_store, name))
    module.register_load_state_dict_pre_hook(partial(_restore, name))


def _store(name: str, module: nn.Module, weights: dict[str, Tensor], prefix: str, _: Any) -> None:
    weights[prefix + name] = getattr(module, name)


def _restore(name: str, module: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if prefix + name in weights:
        getattr(module, name).copy_(weights.pop(prefix + name))
