"""Find plugins by name, in entry points, single files and the classes registered in this process.

A plugin that fails to load is kept with its reason, and stops only those who ask for it.
"""

import hashlib
import logging
import os
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib import metadata
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

import cloudpickle
import pluggy
import torch

from augenc.errors import AugencError, PluginError, suggest
from augenc.files import PathLike
from augenc.plugin import hooks
from augenc.plugin.augmentation import STAGES, Augmentation
from augenc.plugin.component import CONTRACT_VERSION, Component, Modality, Options, add_modality, modality_names
from augenc.plugin.component import find_modality as find_modality

log = logging.getLogger("augenc")

BUILT_IN = "augenc"  # the package of the built-in plugins
RESERVED_KEYS = {"augmentations": {"name", "id", "encode"}, "backbones": {"unfreeze"}}
AXES = ("C", "TC", "CHW", "TCHW")

AnyComponent = TypeVar("AnyComponent", bound=type[Component])

_FILE_MODULE = "augenc_file_"
_registered: dict[tuple[str, str], type[Component]] = {}

_NOT_PLUGINS = (f"{Path(__file__).parent.parent}{os.sep}", f"{Path(torch.__file__).parent}{os.sep}")


@dataclass(frozen=True)
class Entry:
    """One plugin: its class as `component`, or the reason why it failed to load as `error`."""

    name: str
    package: str
    version: str | None
    component: Any = None
    error: str | None = None

    @property
    def qualified_name(self) -> str:
        return f"{self.package}:{self.name}"

    @property
    def is_built_in(self) -> bool:
        return self.package == BUILT_IN


@dataclass(frozen=True)
class _Provider:
    """An entry point, a file or a registered class. `load` returns the object that has its hooks."""

    package: str
    version: str | None
    name: str
    load: Callable[[], object]


class Registry:
    """The installed and registered plugins, plus those in `files`."""

    def __init__(self, files: Iterable[PathLike] = ()) -> None:
        self.files = list(dict.fromkeys(Path(file).resolve() for file in files))
        self._entries: dict[str, list[Entry]] = {}
        self._provided: dict[tuple[str, str], type[Component]] = {}
        for file in self.files:
            if not file.is_file():
                raise AugencError(f"The plugin file {file} does not exist. Check `plugins` in the config.")

    def provide(self, component: type[Component]) -> None:
        """Let a class that holds a user's object, such as their arrays or their module, replace the one of its name."""
        self._provided[component.kind, component.name] = component

    def entries(self, kind: str) -> list[Entry]:
        """All plugins of a kind, sorted by name, including those that failed to load."""
        if kind not in self._entries:
            if kind != "modalities":
                self.entries("modalities")
            found = [entry for provider in _providers(kind, self.files) for entry in _load(provider, kind)]
            # Two entry points of one package may lead to the same module.
            self._entries[kind] = sorted(dict.fromkeys(found), key=lambda entry: (entry.name, entry.package))
            if kind == "modalities":  # built-ins first, so that a plugin of the same name hides them
                for entry in sorted(found, key=lambda entry: not entry.is_built_in):
                    if entry.component:
                        add_modality(entry.component)
        return self._entries[kind]

    def forget_entries(self) -> None:
        """Search again on the next lookup, to find a class that was registered since."""
        self._entries.clear()

    def modalities(self) -> list[Modality]:
        """The working `Modality` plugins."""
        return [find_modality(entry.name) for entry in self.entries("modalities") if entry.component]

    def entry(self, kind: str, name: str) -> Entry:
        """The one working entry for `name`, `package:name` or `family/member`.

        A plugin hides a built-in of its name, so that a new built-in breaks no config. Of two plugins, neither wins.
        """
        wanted = name.partition("/")[0]
        entries = self.entries(kind)
        matches = [entry for entry in entries if wanted in (entry.name, entry.qualified_name)]
        noun = hooks.KINDS[kind].lower()
        if not matches:
            names = (entry.qualified_name if ":" in wanted else entry.name for entry in entries)
            broken = "".join(
                f" {e.qualified_name} failed to load and may hold it: {e.error}" for e in entries if e.error
            )
            raise AugencError(f"There is no {noun} '{wanted}'. {suggest(wanted, names)}{broken}")
        if len(matches) > 1 and len(others := [entry for entry in matches if not entry.is_built_in]) == 1:
            _warn_once(
                f"The {noun} '{wanted}' is {others[0].qualified_name}, which hides the built-in of that name. "
                f"Write '{BUILT_IN}:{wanted}' for the built-in."
            )
            matches = others
        if len(matches) > 1:
            claims = " and ".join(f"'{entry.qualified_name}'" for entry in matches)
            raise PluginError(f"The {noun} name '{wanted}' is claimed by {claims}. Write one of these as the name.")
        if matches[0].error:
            raise PluginError(f"The plugin {matches[0].qualified_name} failed to load: {matches[0].error}")
        return matches[0]

    def find(self, kind: str, name: str) -> Any:
        """The class that a config means by `name`."""
        component = self._provided.get((kind, name)) or self.entry(kind, name).component
        family, _, member = name.partition("/")
        if component.family and not member:
            raise AugencError(f"'{name}' is a family. Name one of its members, as in '{name}/NAME'.")
        if member and not component.family:
            raise AugencError(f"'{family}' has no members. Write '{family}' without '/{member}'.")
        return component.member(member) if member else component


@lru_cache(maxsize=256)
def _manager(plugin: object, name: str, functions: Hashable) -> pluggy.PluginManager:
    """One for each provider: one module under two names, or one hook that raises, must not affect the others.

    Making it is most of the cost of a lookup. `functions` are its hooks, which a reloaded module has anew.
    """
    manager = pluggy.PluginManager("augenc")
    manager.add_hookspecs(hooks)
    manager.register(plugin, name=name)
    manager.check_pending()
    if not any(getattr(manager.hook, f"augenc_{other}").get_hookimpls() for other in hooks.KINDS):
        raise PluginError("it has no hook. Add an `augenc_augmentations` function marked @augenc.hookimpl")
    return manager


def _load(provider: _Provider, kind: str) -> list[Entry]:
    try:
        plugin = provider.load()
        functions = tuple(getattr(plugin, f"augenc_{each}", None) for each in hooks.KINDS)
        make = _manager if isinstance(plugin, ModuleType) else _manager.__wrapped__  # others may have no hash
        manager = make(plugin, f"{provider.package}:{provider.name}", functions)
        components = [component for result in getattr(manager.hook, f"augenc_{kind}")() for component in result]
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
        entries = [Entry(provider.name, provider.package, provider.version, error=reason)]
    else:
        entries = []
        for component in components:
            name, fault = str(getattr(component, "name", provider.name)), declaration_fault(component, kind)
            entries.append(Entry(name, provider.package, provider.version, None if fault else component, fault))
    for entry in entries:
        if entry.error:
            _warn_once(f"The plugin {entry.qualified_name} failed to load: {entry.error}")
    return entries


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def declaration_fault(component: Any, kind: str) -> str | None:
    """Say what is wrong with a plugin class, or return None if it can be used."""
    if not (isinstance(component, type) and issubclass(component, Component) and component.kind == kind):
        return f"its hook returned {component!r}. Return a list of subclasses of augenc.{hooks.KINDS[kind]}."
    if component.contract != CONTRACT_VERSION:
        return (
            f"it is written for version {component.contract} of the plugin contract, and this augenc has version "
            f"{CONTRACT_VERSION}. Install releases of the plugin and of augenc that agree."
        )
    name = getattr(component, "name", None)
    if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
        return f"{component.__name__} needs a `name` of letters, digits and underscores."
    if kind == "modalities":
        if (axes := getattr(component, "axes", None)) not in AXES:
            return f"`axes` is {axes!r}. Use one of: {', '.join(AXES)}."
    elif isinstance(component.modalities, str) or set(component.modalities or ()).isdisjoint(modality_names()):
        return f"`modalities` is {component.modalities!r}. Use a set with any of: {', '.join(modality_names())}."
    if not (isinstance(component.Options, type) and issubclass(component.Options, Options)):
        return "its `Options` must be a subclass of augenc.Options."
    if issubclass(component, Augmentation):
        if component.stage not in STAGES:
            return f"`stage` is {component.stage!r}. Use one of: {', '.join(STAGES)}."
        if not (isinstance(component.kinds, Mapping) and isinstance(component.periods, Mapping)):
            return "`kinds` and `periods` must be dicts by parameter. Give an attribute of your own another name."
    if reserved := RESERVED_KEYS.get(kind, set()) & set(component.Options.model_fields):
        return f"augenc reads the key '{min(reserved)}' itself. Give the option another name."
    return None


def register(component: AnyComponent) -> AnyComponent:
    """Make a class available to configs in this process. Works as a decorator; a redefinition replaces it."""
    if not (isinstance(component, type) and issubclass(component, Component) and hasattr(component, "name")):
        raise PluginError(f"Cannot register {component!r}. Pass a subclass of augenc.Augmentation that has a `name`.")
    if not component.__module__.startswith(_FILE_MODULE):  # a plugin file's classes are found without this
        _registered[component.kind, component.name] = component
        if issubclass(component, Modality):  # `from_arrays` finds it without a registry
            add_modality(component)
    return component


def registered() -> list[type[Component]]:
    """The classes given to `register`, to hand on to other processes."""
    return list(_registered.values())


def _providers(kind: str, files: Iterable[Path]) -> Iterator[_Provider]:
    """List what may supply this kind. The group `augenc.<kind>` is imported only when that kind is needed."""
    installed = _installed(tuple((folder, _modified(folder)) for folder in sys.path))
    yield from (provider for group, provider in installed if group == "augenc")
    yield from (provider for group, provider in installed if group == f"augenc.{kind}")
    for file in files:
        yield _Provider(file.name, None, file.stem, partial(_import_file, file))
    for (_, name), component in _registered.items():
        if component.kind == kind:
            yield _Provider("local", None, name, partial(_hooks_for, [component]))


def _modified(folder: str) -> int | None:
    return os.stat(folder).st_mtime_ns if os.path.exists(folder) else None


@lru_cache(maxsize=1)
def _installed(search_path: Hashable) -> list[tuple[str, _Provider]]:
    """List the entry points. That is slow, so it is repeated only when a folder of the search path has changed."""
    installed = metadata.entry_points()
    groups = [group for group in installed.groups if group.partition(".")[0] == "augenc"]
    points = [point for group in groups for point in installed.select(group=group)]
    return [(p.group, _Provider(p.dist.name, p.dist.version, p.name, p.load)) for p in points if p.dist]


def _hooks_for(components: list[type[Component]]) -> object:
    def hook(kind: str) -> Callable[[], list[type[Component]]]:
        return hooks.hookimpl(lambda: [component for component in components if component.kind == kind])

    return SimpleNamespace(**{f"augenc_{kind}": hook(kind) for kind in hooks.KINDS})


def _import_file(file: Path) -> object:
    """Execute a plugin file once, and return its hooks. A file without hooks supplies the classes that it defines."""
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
    if any(f"augenc_{kind}" in members for kind in hooks.KINDS):
        return sys.modules[name]
    classes = [value for value in members.values() if isinstance(value, type) and issubclass(value, Component)]
    own = [value for value in classes if value.__module__ == name and hasattr(value, "name")]
    if not own:
        raise PluginError("it defines no subclass of augenc.Augmentation with a `name`")
    return _hooks_for(own)


@contextmanager
def blaming(plugin: str, method: str, unless: type[Exception] = PluginError) -> Iterator[None]:
    """Turn whatever the block raises into a `PluginError` that names the plugin, the method and the line."""
    try:
        yield
    except (PluginError, unless, torch.OutOfMemoryError):
        raise
    except AugencError as error:
        raise PluginError(f"'{plugin}': {error}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_NOT_PLUGINS)]
        place = f" ({Path(own[0].filename).name}, line {own[0].lineno})" if own else ""
        raise PluginError(
            f"The plugin '{plugin}' failed in `{method}`{place}: {type(error).__name__}: {error}."
        ) from error
