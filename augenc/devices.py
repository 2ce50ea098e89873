"""Tensors on any device, without making a GPU wait."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

ALIGNMENT = 16  # bytes

Tree = TypeVar("Tree")


def sent(tree: Tree, device: torch.device) -> Tree:
    """Nested dicts, lists, tuples and dataclasses, with the host's tensors on `device` after a single copy."""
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
    return tensor.to(device, non_blocking=device.type != "mps")


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    is_on = torch.amp.autocast_mode.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


def keep_on_host(module: nn.Module, name: str, value: Tensor) -> None:
    """It is saved with the weights, like a buffer, but does not follow them to a GPU, so it is free to read."""
    setattr(module, name, value)
    module.register_state_dict_post_hook(partial(_store, name))
    module.register_load_state_dict_pre_hook(partial(_restore, name))


def _store(name: str, module: nn.Module, weights: dict[str, Tensor], prefix: str, _: Any) -> None:
    weights[prefix + name] = getattr(module, name)


def _restore(name: str, module: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if prefix + name in weights:
        getattr(module, name).copy_(weights.pop(prefix + name))
