"""Check a config against the plugins that it names, and fill in their defaults."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from augenc.config.models import AugmentationChoice, Choice, Config, DataChoice, EvaluateOptions, OpenTable
from augenc.config.tables import Overrides, anchor_paths, apply_overrides, read_table
from augenc.config.validation import validate
from augenc.errors import AugencError, suggest
from augenc.files import PathLike
from augenc.plugin.registry import Registry

ConfigLike = Config | Mapping[str, Any] | PathLike
AnyTable = TypeVar("AnyTable", bound=OpenTable)


def load_config(source: ConfigLike, overrides: Overrides = ()) -> Config:
    """Read and check a config, without touching the data.

    Args:
        source: A TOML file, a dict of the same shape, or a `Config`.
        overrides: Texts such as `"train.steps=500"`, or a dict such as `{"train.steps": 500}`.
    """
    if isinstance(source, Config):
        table = source.model_dump(mode="json")
    elif isinstance(source, Mapping):
        table = anchor_paths(source, Path.cwd())
    else:
        table = read_table(Path(source))
    config = validate(Config, apply_overrides(table, overrides))
    registry = Registry(config.plugins)
    for name in (*config.evaluate.protocols, *config.evaluate.options):
        choose_protocol(registry, config.evaluate, name)
    return config.model_copy(
        update={
            "data": _with_defaults(config.data, choose(registry, "datasets", config.data, "data")[1]),
            "augmentations": resolve_augmentations(registry, config.augmentations),
            "backbone": _with_defaults(config.backbone, choose(registry, "backbones", config.backbone, "backbone")[1]),
            "objective": _with_defaults(
                config.objective, choose(registry, "objectives", config.objective, "objective")[1]
            ),
        }
    )


def choose(registry: Registry, kind: str, table: Choice | DataChoice, where: str) -> tuple[Any, Any]:
    """The class that a table names, and its validated options."""
    key, name = ("kind", table.kind) if isinstance(table, DataChoice) else ("name", table.name)
    try:
        component = registry.find(kind, name)
    except AugencError as error:
        raise type(error)(f"{where}.{key}: {error}") from None
    return component, options_of(component, table, where)


def options_of(component: Any, table: OpenTable, where: str) -> Any:
    options = table.options
    if isinstance(table, AugmentationChoice) and table.p is not None and "p" in component.Options.model_fields:
        options["p"] = table.p
    return validate(component.Options, options, where, also=type(table).model_fields)


def choose_protocol(registry: Registry, settings: EvaluateOptions, name: str) -> tuple[Any, Any]:
    options = settings.options.get(name, {})
    if not isinstance(options, dict):
        raise AugencError(f"evaluate.{name}: unknown key. {suggest(name, EvaluateOptions.model_fields)}")
    component = registry.find("protocols", name)
    return component, validate(component.Options, options, f"evaluate.{name}")


def resolve_augmentations(registry: Registry, choices: Sequence[AugmentationChoice]) -> tuple[AugmentationChoice, ...]:
    resolved: dict[str, AugmentationChoice] = {}
    for choice in choices:
        where = f"augmentations.{choice.key}"
        component, options = choose(registry, "augmentations", choice, where)
        if choice.key in resolved:
            raise AugencError(f'{where}: listed twice. Give each its own id, as in id = "{choice.key}_2".')
        if choice.encode and not component.encodable():
            raise AugencError(f"{where}.encode: '{choice.name}' has no embedder. Set encode = false, or add one.")
        p = component.p if choice.p is None else choice.p
        resolved[choice.key] = _with_defaults(choice.model_copy(update={"p": p}), options)
    return tuple(resolved.values())


def _with_defaults(table: AnyTable, options: Any) -> AnyTable:
    return type(table).model_validate(table.model_dump(mode="json") | options.model_dump(mode="json"))


def require_modality(registry: Registry, kind: str, name: str, modality: str, where: str) -> None:
    component = registry.find(kind, name)
    if modality not in component.modalities:
        fitting = [e.name for e in registry.entries(kind) if e.component and modality in e.component.modalities]
        raise AugencError(
            f"{where}: '{name}' works on {' and '.join(sorted(component.modalities))} data, but the data is "
            f"{modality}. Use one of: {', '.join(fitting)}."
        )


def check_modality(registry: Registry, config: Config, modality: str) -> None:
    for choice in config.augmentations:
        require_modality(registry, "augmentations", choice.name, modality, f"augmentations.{choice.key}")
    require_modality(registry, "backbones", config.backbone.name, modality, "backbone.name")
    require_modality(registry, "objectives", config.objective.name, modality, "objective.name")
