"""A JSON Schema of the config, with the installed plugins' options, for editors."""

from collections.abc import Iterable
from typing import Any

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
from augenc.files import PathLike
from augenc.plugin.listing import summary
from augenc.plugin.registry import Entry, Registry

Schema = dict[str, Any]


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
    """Without references, which would clash between plugins, and without lists of required keys."""
    if isinstance(node, list):
        return [_inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]] | {k: v for k, v in node.items() if k != "$ref"}
    return {k: _inlined(v, definitions) for k, v in node.items() if not (k == "required" and isinstance(v, list))}


def _choice(model: Any, key: str, entries: list[Entry]) -> Schema:
    shared = _table(model)["properties"]
    names, rules = [], []
    claimed = {entry.name for entry in entries if not entry.gives_way}
    for entry in entries:
        component = entry.component
        has_given_way = entry.gives_way and entry.name in claimed
        exact = {"enum": [entry.qualified_name] if has_given_way else [entry.name, entry.qualified_name]}
        name = {"pattern": f"^({entry.package}:)?{entry.name}/.+"} if component.family else exact
        names.append(name | {"description": summary(component)})
        # A family's members may each have their own options.
        options = _table(component.Options) | {"additionalProperties": component.family}
        options["properties"] = shared | options["properties"]
        rules.append({"if": {"properties": {key: name}, "required": [key]}, "then": options})
    return {"type": "object", "properties": shared | {key: {"type": "string", "anyOf": names}}, "allOf": rules}
