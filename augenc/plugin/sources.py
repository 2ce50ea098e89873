"""Where plugins come from: entry points, single files, and classes registered in this process."""

import hashlib
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import metadata
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TypeVar

import cloudpickle

from augenc.errors import PluginError
from augenc.plugin.component import Component
from augenc.plugin.hooks import KINDS, hookimpl

AnyComponent = TypeVar("AnyComponent", bound=type[Component])

_FILE_MODULE = "augenc_file_"
_registered: dict[tuple[str, str], type[Component]] = {}


@dataclass(frozen=True)
class Source:
    package: str
    version: str | None
    name: str
    load: Callable[[], object]


def register(component: AnyComponent) -> AnyComponent:
    """Make a class available to configs in this process. Works as a decorator; a redefinition replaces it."""
    if not (isinstance(component, type) and issubclass(component, Component) and hasattr(component, "name")):
        raise PluginError(f"Cannot register {component!r}. Pass a subclass of augenc.Augmentation that has a `name`.")
    if not component.__module__.startswith(_FILE_MODULE):  # a plugin file's classes are found without this
        _registered[component.kind, component.name] = component
    return component


def registered() -> list[type[Component]]:
    return list(_registered.values())


def sources(kind: str, files: Iterable[Path]) -> Iterator[Source]:
    """Everything that may supply this kind. The group `augenc.<kind>` is imported only when that kind is needed."""
    installed = _installed(tuple((folder, _changed(folder)) for folder in sys.path))
    yield from (source for group, source in installed if group == "augenc")
    yield from (source for group, source in installed if group == f"augenc.{kind}")
    for file in files:
        yield Source(file.name, None, file.stem, partial(_import_file, file))
    for (_, name), component in _registered.items():
        if component.kind == kind:
            yield Source("local", None, name, partial(_hooks_for, [component]))


def _changed(folder: str) -> int | None:
    return os.stat(folder).st_mtime_ns if os.path.exists(folder) else None


@lru_cache(maxsize=1)
def _installed(search_path: Hashable) -> list[tuple[str, Source]]:
    """Reading every package's metadata is slow, so it is repeated only once one was installed or removed."""
    installed = metadata.entry_points()
    groups = [group for group in installed.groups if group.partition(".")[0] == "augenc"]
    points = [point for group in groups for point in installed.select(group=group)]
    return [(p.group, Source(p.dist.name, p.dist.version, p.name, p.load)) for p in points if p.dist]


def _hooks_for(components: list[type[Component]]) -> object:
    def hook(kind: str) -> Callable[[], list[type[Component]]]:
        return hookimpl(lambda: [component for component in components if component.kind == kind])

    return SimpleNamespace(**{f"augenc_{kind}": hook(kind) for kind in KINDS})


def _import_file(file: Path) -> object:
    code = file.read_bytes()
    name = f"{_FILE_MODULE}{hashlib.sha256(bytes(file) + code).hexdigest()[:12]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        try:
            exec(compile(code, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)
    members = vars(sys.modules[name])
    if any(f"augenc_{kind}" in members for kind in KINDS):
        return sys.modules[name]
    classes = [value for value in members.values() if isinstance(value, type) and issubclass(value, Component)]
    own = [value for value in classes if value.__module__ == name and hasattr(value, "name")]
    if not own:
        raise PluginError("it defines no subclass of augenc.Augmentation with a `name`")
    return _hooks_for(own)
