"""Find components by name. A plugin that fails is kept with its reason and stops only those who ask for it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pluggy

from augenc.errors import AugencError, PluginError, suggest
from augenc.files import PathLike
from augenc.plugin import hooks
from augenc.plugin.component import CONTRACT_VERSION, Component, Options
from augenc.plugin.contract import STAGES, Augmentation
from augenc.plugin.sources import Source, sources

log = logging.getLogger("augenc")

AXES = ("C", "TC", "CHW", "TCHW")
# An `InputSpec` names its modality and travels without a registry, so every registry leaves its modalities here.
_modalities: dict[str, Any] = {}


@dataclass(frozen=True)
class Entry:
    name: str
    package: str
    version: str | None
    component: Any = None
    error: str | None = None

    @property
    def qualified_name(self) -> str:
        return f"{self.package}:{self.name}"

    @property
    def gives_way(self) -> bool:
        return bool(self.component and self.component.gives_way)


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
        """Let a class that holds a user's object stand in for the installed one of its name."""
        self._provided[component.kind, component.name] = component

    def entries(self, kind: str) -> list[Entry]:
        if kind not in self._entries:
            if kind != "modalities":
                self.entries("modalities")
            found = [entry for source in sources(kind, self.files) for entry in _load(source, kind)]
            # Two entry points of one package may lead to the same module.
            self._entries[kind] = sorted(dict.fromkeys(found), key=lambda entry: (entry.name, entry.package))
            if kind == "modalities":
                _modalities.update({entry.name: entry.component() for entry in found if entry.component})
        return self._entries[kind]

    def modalities(self) -> list[Any]:
        """The working `Modality` plugins."""
        return [_modalities[entry.name] for entry in self.entries("modalities") if entry.component]

    def entry(self, kind: str, name: str) -> Entry:
        """The one working entry for `name`, `package:name` or `family/member`."""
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
        matches = [entry for entry in matches if not entry.gives_way] or matches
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


def find_modality(name: str) -> Any:
    if name not in _modalities:
        try:
            Registry().entry("modalities", name)
        except AugencError as error:
            raise AugencError(f"{error} If it comes from a plugin, install that, or name it with --plugin.") from None
    return _modalities[name]


def modality_names() -> list[str]:
    if not _modalities:
        Registry().entries("modalities")
    return sorted(_modalities)


def _load(source: Source, kind: str) -> list[Entry]:
    # A manager per source: one module under two names, or one hook that raises, must not affect the others.
    manager = pluggy.PluginManager("augenc")
    manager.add_hookspecs(hooks)
    try:
        manager.register(source.load(), name=f"{source.package}:{source.name}")
        manager.check_pending()
        if not any(getattr(manager.hook, f"augenc_{other}").get_hookimpls() for other in hooks.KINDS):
            raise PluginError("it has no hook. Add an `augenc_augmentations` function marked @augenc.hookimpl")
        components = [component for result in getattr(manager.hook, f"augenc_{kind}")() for component in result]
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
        entries = [Entry(source.name, source.package, source.version, error=reason)]
    else:
        entries = []
        for component in components:
            name, fault = str(getattr(component, "name", source.name)), declaration_fault(component, kind)
            entries.append(Entry(name, source.package, source.version, None if fault else component, fault))
    for entry in entries:
        if entry.error:
            _warn_once(f"The plugin {entry.qualified_name} failed to load: {entry.error}")
    return entries


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def declaration_fault(component: Any, kind: str) -> str | None:
    """Why a class cannot be used, if it cannot."""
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
        if reserved := {"name", "id", "encode"} & set(component.Options.model_fields):
            return f"augenc reads the key '{min(reserved)}' itself. Give the option another name."
    return None
