"""Check a config against the plugins that it names, fill in their defaults, and compare two configs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from augenc.config.models import (
    AugmentationChoice,
    Choice,
    Config,
    DataChoice,
    EncoderOptions,
    EvaluateOptions,
    OpenTable,
    TrainOptions,
    validate,
)
from augenc.config.tables import Overrides, TomlTable, anchor_paths, apply_overrides, is_path, read_table
from augenc.errors import AugencError, suggest
from augenc.files import PathLike
from augenc.plugin.registry import Registry

ConfigLike = Config | Mapping[str, Any] | PathLike
AnyTable = TypeVar("AnyTable", bound=OpenTable)

PLUGIN_TABLES = ("data", "augmentations", "backbone", "encoder", "objective")

# These say where, how and how often, not what is learned, so a run may resume with other values.
FREE_KEYS = (
    *("evaluate", "data.cache_gb", "data.max_skipped", "data.target"),
    *("train.device", "train.workers", "train.micro_batch", "train.recompute", "train.compile"),
    *("train.checkpoint_every", "train.log_every", "train.knn_every", "train.tensorboard", "train.loggers"),
)


def load_config(source: ConfigLike, overrides: Overrides = ()) -> Config:
    """Read and check a config, without touching the data.

    Args:
        source: A TOML file, a dict of the same shape, or a `Config`.
        overrides: Texts such as `"train.steps=500"`, or a dict such as `{"train.steps": 500}`.
    """
    return resolve(source, overrides)[0]


def resolve(source: ConfigLike, overrides: Overrides = (), registry: Registry | None = None) -> tuple[Config, Registry]:
    """Check a config and fill in its defaults. Also return the registry that the whole command then uses.

    To derive another config from that one, pass its `registry`, which is kept unless the plugin files change.
    """
    config = validate(Config, apply_overrides(table_of(source), overrides))
    if registry is None or set(registry.files) != set(config.plugins):
        registry = Registry(config.plugins)
    for name in (*config.evaluate.protocols, *config.evaluate.options):
        choose_protocol(registry, config.evaluate, name)
    choose_loggers(registry, config.train)
    filled = {key: with_defaults(registry, key, getattr(config, key)) for key in PLUGIN_TABLES}
    return config.model_copy(update=filled), registry


def table_of(source: ConfigLike) -> TomlTable:
    """Turn a config in any form into a plain table with absolute paths, unchecked."""
    if isinstance(source, Config):
        return source.model_dump(mode="json")
    return anchor_paths(source, Path.cwd()) if isinstance(source, Mapping) else read_table(Path(source))


def with_defaults(registry: Registry, key: str, table: Any) -> Any:
    """Fill in the plugins' defaults in one of the `PLUGIN_TABLES` of a config."""
    if key == "augmentations":
        return resolve_augmentations(registry, table)
    if key == "encoder":
        return _resolve_frozen(registry, table)
    return _with_defaults(table, choose(registry, "datasets" if key == "data" else f"{key}s", table, key)[1])


def choose(registry: Registry, kind: str, table: Choice | DataChoice, where: str) -> tuple[Any, Any]:
    """Find the class that a table names, and validate its options. `where` is the key for messages."""
    key, name = ("kind", table.kind) if isinstance(table, DataChoice) else ("name", table.name)
    try:
        component = registry.find(kind, name)
    except AugencError as error:
        raise type(error)(f"{where}.{key}: {error}") from None
    return component, options_of(component, table, where)


def options_of(component: Any, table: OpenTable, where: str) -> Any:
    """Validate a table's keys against a plugin's `Options`."""
    options = table.options
    if isinstance(table, AugmentationChoice) and table.p is not None and "p" in component.Options.model_fields:
        options["p"] = table.p
    return component.completed_options(validate(component.Options, options, where, also=type(table).model_fields))


def _resolve_frozen(registry: Registry, encoder: EncoderOptions) -> EncoderOptions:
    resolved = []
    for number, table in enumerate(encoder.frozen):
        options = choose(registry, "backbones", table, f"encoder.frozen.{number}")[1]
        if "pretrained" in type(options).model_fields and "pretrained" not in table.options:
            options = options.model_copy(update={"pretrained": True})  # nobody means to freeze random weights
        resolved.append(_with_defaults(table, options))
    return encoder.model_copy(update={"frozen": tuple(resolved)})


def choose_protocol(registry: Registry, settings: EvaluateOptions, name: str) -> tuple[Any, Any]:
    """Find a protocol, and validate its table under `[evaluate]`."""
    options = settings.options.get(name, {})
    if not isinstance(options, dict):
        raise AugencError(f"evaluate.{name}: unknown key. {suggest(name, EvaluateOptions.model_fields)}")
    component = registry.find("protocols", name)
    return component, validate(component.Options, options, f"evaluate.{name}")


def choose_loggers(registry: Registry, options: TrainOptions) -> list[tuple[Any, Any]]:
    """The classes and options of `train.loggers`."""
    chosen: dict[str, tuple[Any, Any]] = {}
    for choice in options.loggers:
        component, own_options = choose(registry, "loggers", choice, f"train.loggers.{choice.name}")
        if component.name in chosen:
            raise AugencError(f"train.loggers: '{component.name}' is listed twice. Keep one.")
        chosen[component.name] = component, own_options
    if options.tensorboard and "tensorboard" not in chosen:
        chosen["tensorboard"] = choose(registry, "loggers", Choice(name="tensorboard"), "train.tensorboard")
    return list(chosen.values())


def resolve_augmentations(registry: Registry, choices: Sequence[AugmentationChoice]) -> tuple[AugmentationChoice, ...]:
    """Check the augmentations, and fill in their defaults."""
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
    """Refuse a plugin that does not work on this modality, and name those that do."""
    component = registry.find(kind, name)
    if modality not in component.modalities:
        fitting = [e.name for e in registry.entries(kind) if e.component and modality in e.component.modalities]
        raise AugencError(
            f"{where}: '{name}' works on {' and '.join(sorted(component.modalities))} data, but the data is "
            f"{modality}. Use one of: {', '.join(fitting)}."
        )


def check_modality(registry: Registry, config: Config, modality: str) -> None:
    """Refuse a config with any plugin that does not work on this modality."""
    for choice in config.augmentations:
        require_modality(registry, "augmentations", choice.name, modality, f"augmentations.{choice.key}")
    require_modality(registry, "backbones", config.backbone.name, modality, "backbone.name")
    for number, frozen in enumerate(config.encoder.frozen):
        require_modality(registry, "backbones", frozen.name, modality, f"encoder.frozen.{number}.name")
    require_modality(registry, "objectives", config.objective.name, modality, "objective.name")


def changed_keys(before: Config, after: Config, registry: Registry) -> list[str]:
    """List the keys that change what is learned, with both values. A key that a config lacks counts as its default."""
    differing = [key for key in PLUGIN_TABLES if getattr(before, key) != getattr(after, key)]
    old, new = (
        dict(flatten(with_current_defaults(c, registry, differing).model_dump(mode="json"))) for c in (before, after)
    )
    return [
        f"{key} (was {old.get(key)!r:.200}, now {new.get(key)!r:.200})"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key) and not _is_free(key)
    ]


def with_current_defaults(stored: Config, registry: Registry, tables: Iterable[str]) -> Config:
    """Fill today's defaults into these tables of a stored config. A table that its plugin cannot read is kept."""
    filled = {}
    for key in tables:
        with suppress(AugencError):
            filled[key] = with_defaults(registry, key, getattr(stored, key))
    return stored.model_copy(update=filled)


def _is_free(key: str) -> bool:
    return is_path(key) or any(f"{key}.".startswith(f"{free}.") for free in FREE_KEYS)


def flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted keys of a nested table with their values. Tables in a list go by their id or name."""
    for key, value in table.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            names = [str(entry.get("id") or entry.get("name") or number) for number, entry in enumerate(value)]
            names = [f"{name}.{number}" if name in names[:number] else name for number, name in enumerate(names)]
            yield prefix + key, names
            value = dict(zip(names, value, strict=True))
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
