"""Plain descriptions of plugins and their options, for `list-plugins` and the reference pages."""

import inspect
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from augenc.errors import AugencError, suggest
from augenc.files import PathLike
from augenc.plugin.contract import Augmentation
from augenc.plugin.hooks import KINDS
from augenc.plugin.registry import Entry, Registry


def list_plugins(
    name: str | None = None, kind: str = "augmentations", plugins: Iterable[PathLike] = ()
) -> list[dict[str, Any]]:
    """Describe the available plugins of a kind, or the one called `name` with its options.

    Args:
        name: One plugin.
        kind: `augmentations`, `backbones`, `datasets`, `loggers`, `modalities`, `objectives`, `protocols` or `rivals`.
        plugins: Plugin files to load as well.
    """
    if kind not in KINDS:
        raise AugencError(f"There is no kind of plugin '{kind}'. {suggest(kind, KINDS)}")
    registry = Registry(plugins)
    if name is None:
        return [_row(entry, entry.name, entry.component) for entry in registry.entries(kind)]
    entry = registry.entry(kind, name)
    component = registry.find(kind, name) if "/" in name else entry.component
    details = {"summary": summary(component), "options": option_rows(component.Options)}
    if issubclass(component, Augmentation):
        details["p"] = component.p
    return [_row(entry, name, component) | details]


def _row(entry: Entry, name: str, component: Any) -> dict[str, Any]:
    is_augmentation = component is not None and issubclass(component, Augmentation)
    return {
        "name": name,
        "package": entry.package,
        "version": entry.version,
        "stage": component.stage if is_augmentation else None,
        "modalities": sorted(component.modalities) if component else [],
        "encodable": is_augmentation and component.encodable(),
        "error": entry.error,
    }


def summary(component: type) -> str:
    return " ".join(inspect.cleandoc(component.__doc__ or "").split("\n\n")[0].split())


def option_rows(model: type[BaseModel], prefix: str = "") -> list[dict[str, Any]]:
    rows = []
    for key, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            rows += option_rows(field.annotation, f"{prefix}{key}.")
            continue
        required = field.is_required()
        default = None if required else to_jsonable_python(field.get_default(call_default_factory=True))
        rows.append(
            {"key": prefix + key, "default": default, "required": required, "description": field.description or ""}
        )
    return rows
