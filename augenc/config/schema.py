"""Describe the installed plugins and their options: as rows for `list-plugins`, and as a JSON Schema for editors."""

import inspect
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from augenc.config.models import (
    AugmentationChoice,
    BackboneChoice,
    Choice,
    Config,
    DataChoice,
    EncoderOptions,
    EvaluateOptions,
    TrainOptions,
)
from augenc.errors import AugencError, suggest
from augenc.files import PathLike
from augenc.plugin.augmentation import Augmentation
from augenc.plugin.hooks import KINDS
from augenc.plugin.registry import Entry, Registry

Schema = dict[str, Any]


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
    """The first paragraph of a plugin's docstring."""
    return " ".join(inspect.cleandoc(component.__doc__ or "").split("\n\n")[0].split())


def option_rows(model: type[BaseModel], prefix: str = "") -> list[dict[str, Any]]:
    """List the keys of an options model, nested ones included, each with its default and description."""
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


def config_schema(plugins: Iterable[PathLike] = ()) -> Schema:
    """The schema of a config file. No key is required, since `extends` or `--set` may supply it.

    Args:
        plugins: Plugin files to include as well.
    """
    registry = Registry(plugins)

    def working(kind: str) -> list[Entry]:
        return [entry for entry in registry.entries(kind) if not entry.error]

    evaluate = _table(EvaluateOptions)
    evaluate["properties"] |= {entry.name: _table(entry.component.Options) for entry in working("protocols")}
    evaluate["properties"]["rivals"]["properties"] |= {e.name: _table(e.component.Options) for e in working("rivals")}
    train, logger = _table(TrainOptions), _choice(Choice, "name", working("loggers"))
    name_or_table = {"anyOf": [logger["properties"]["name"], logger]}
    train["properties"]["loggers"]["items"] = name_or_table
    encoder = _table(EncoderOptions)
    encoder["properties"]["frozen"]["items"] = _choice(Choice, "name", working("backbones"))
    properties = {
        "extends": {"type": "string", "description": "A config file that this one changes."},
        "plugins": _table(Config)["properties"]["plugins"],
        "data": _choice(DataChoice, "kind", working("datasets")),
        "augmentations": {"type": "array", "items": _choice(AugmentationChoice, "name", working("augmentations"))},
        "backbone": _choice(BackboneChoice, "name", working("backbones")),
        "encoder": encoder,
        "objective": _choice(Choice, "name", working("objectives")),
        "train": train,
        "evaluate": evaluate,
    }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "augenc config", "type": "object"}
    return header | {"properties": properties, "additionalProperties": False}


def _table(model: Any) -> Schema:
    schema = model.model_json_schema()
    return _inlined(schema, schema.pop("$defs", {})) | {"additionalProperties": False}


def _inlined(node: Any, definitions: Schema) -> Any:
    """Inline references, which would clash between plugins, and drop the lists of required keys."""
    if isinstance(node, list):
        return [_inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]] | {k: v for k, v in node.items() if k != "$ref"}
    return {k: _inlined(v, definitions) for k, v in node.items() if not (k == "required" and isinstance(v, list))}


def _choice(model: Any, key: str, entries: list[Entry]) -> Schema:
    """The schema of a table whose `key` names one of these plugins, with the options of each."""
    shared = _table(model)["properties"]
    names, rules = [], []
    claimed = {entry.name for entry in entries if not entry.is_built_in}
    for entry in entries:
        component = entry.component
        is_hidden = entry.is_built_in and entry.name in claimed
        exact = {"enum": [entry.qualified_name] if is_hidden else [entry.name, entry.qualified_name]}
        name = {"pattern": f"^({entry.package}:)?{entry.name}/.+"} if component.family else exact
        names.append(name | {"description": summary(component)})
        # A family's members may each have their own options.
        options = _table(component.Options) | {"additionalProperties": component.family}
        options["properties"] = shared | options["properties"]
        rules.append({"if": {"properties": {key: name}, "required": [key]}, "then": options})
    return {"type": "object", "properties": shared | {key: {"type": "string", "anyOf": names}}, "allOf": rules}
