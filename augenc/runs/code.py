# SHIM

import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from augenc.config.models import Config
from augenc.plugin.registry import Registry
from augenc.plugin.source_hash import changed_code as changed_code
from augenc.plugin.source_hash import code_hashes as code_hashes
from augenc.runs.record import components_of as components_of

HOST = __name__.partition(".")[0]
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def plugin_versions(config: Config, registry: Registry) -> dict[str, Any]:
    entries = {name: registry.entry(kind, name) for kind, name in components_of(config)}
    return {name: {"package": entry.package, "version": entry.version} for name, entry in entries.items()}


def adopt_hashes(registry: Registry, hashes: Mapping[str, str]) -> None:
    pass


def fingerprint(*values: Any) -> str:
    """A hash of any values, down to the code of their classes and functions."""
    return _hash(_parts(values, set()))


def _hash(parts: Iterable[bytes | memoryview | str]) -> str:
    total = hashlib.blake2b(digest_size=8)
    for part in parts:
        total.update(ascii(part).encode() if isinstance(part, str) else part)
        total.update(b"\0")
    return total.hexdigest()


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def _is_users(value: Any) -> bool:
    """Whether a module, class or function is neither augenc's nor an installed library's."""
    if not isinstance(value, ModuleType | type | FunctionType):
        return False
    package = _package(value)
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != HOST and package not in sys.stdlib_module_names and LIBRARY_FOLDERS.isdisjoint(Path(file).parts)


def _parts(value: Any, seen: set[int]) -> Iterator[bytes | memoryview | str]:
    """What an object in memory does: its code, and the values and the user's functions that the code names."""
    value = inspect.unwrap(value) if callable(value) or isinstance(value, classmethod) else value
    inner: Iterable[Any] = ()
    if isinstance(value, str | bytes | int | float | complex | Path | np.generic | BaseModel | None):
        yield repr(value)
    elif isinstance(value, Tensor):
        yield value.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy().data
    elif isinstance(value, np.ndarray):
        yield repr(value.tolist()) if value.dtype.hasobject else value.tobytes()
    elif isinstance(value, Set):
        yield from sorted(_hash(_parts(item, seen.copy())) for item in value)
    elif isinstance(value, tuple):
        inner = value
    elif isinstance(value, CodeType):
        inner = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, property):
        inner = (value.fget,)
    elif isinstance(value, partial):
        inner = value.func, value.args, value.keywords
    elif id(value) not in seen:
        seen.add(id(value))
        yield getattr(value, "__qualname__", type(value).__qualname__)
        if isinstance(value, list | dict):
            inner = [*value, *value.values()] if isinstance(value, dict) else value
        elif _is_users(value):
            inner = _members(value)
        elif _is_users(type(value)):
            inner = type(value), *getattr(value, "__dict__", {}).values()
    for item in inner:
        yield from _parts(item, seen)


def _members(value: ModuleType | type | FunctionType) -> list[Any]:
    if isinstance(value, FunctionType):
        names = [name for name in _names(value.__code__) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_set(cell)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *map(value.__globals__.get, names)]
    own = [item for item in vars(value).items() if not item[0].startswith("__") or isinstance(item[1], FunctionType)]
    if isinstance(value, ModuleType):
        return own
    defaults = (
        [(name, field.default) for name, field in value.model_fields.items()] if issubclass(value, BaseModel) else []
    )
    return [*own, *defaults, *value.__bases__]


def _is_set(cell: CellType) -> bool:
    with suppress(ValueError):
        return cell.cell_contents is not None
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
