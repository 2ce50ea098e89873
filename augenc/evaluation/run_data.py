"""The data that a run is evaluated on: its own, or another set."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from augenc.config.models import Config, DataChoice, validate
from augenc.config.resolve import ConfigLike, changed_keys, choose_protocol, table_of
from augenc.config.tables import INPUT_KEYS, Overrides, TomlTable, apply_overrides, merge
from augenc.data.arrays import Arrays, Memory
from augenc.data.dataset import Corpus
from augenc.data.opening import bare_dataset, open_dataset
from augenc.data.recognition import recognise
from augenc.data.relabelling import NO_LABELS, Labels, open_labelled
from augenc.data.target import Classes
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.fitting.model import LABEL_KEYS
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import require_same_input

# That one data set has no subjects or no clock, or that its labels are classes, says nothing about another.
ABOUT_OWN_DATA = (
    *((key, "") for key in ("subject_column", "subject_from_path", "time_column")),
    ("find_groups", False),
    ("target", "classes"),
)


def evaluation_config(run: Run, data: ConfigLike | Arrays | None, overrides: Overrides, device: str) -> Config:
    """The run's config with other data, `overrides` and `device`. Only keys under `data` and `evaluate` may change."""
    record, registry = run.record, run.registry
    stored = record.config.model_dump(mode="json") | {"data": run.data_table()}
    if isinstance(data, Arrays):
        registry.provide(data.dataset_class())
        stored["data"] = data.table(stored["data"])
    elif data is not None:
        other = data_table_of(data, registry, stored["data"])
        stored["data"] = still_valid(stored["data"], data)
        if other.get("path") not in (None, stored["data"].get("path")):
            stored["data"] = {key: value for key, value in stored["data"].items() if (key, value) not in ABOUT_OWN_DATA}
        stored = merge(stored, {"data": other})
    table = apply_overrides(stored, overrides)
    if _is_other_kind(table["data"], stored["data"], registry):
        return evaluation_config(run, table["data"]["path"], overrides, device)
    config = validate(Config, table)
    if record.config.data.kind == Memory.name != config.data.kind:
        # Arrays have the keys of every modality. Only those that the files' kind knows carry over.
        known, before = registry.find("datasets", config.data.kind).Options.model_fields, record.config.data.options
        stale = {
            k for k, v in config.data.options.items() if (k, v) in before.items() and (v is None or k not in known)
        }
        config = validate(Config, table | {"data": {k: v for k, v in table["data"].items() if k not in stale}})
    if fixed := [key for key in changed_keys(record.config, config, registry) if not key.startswith("data.")]:
        raise AugencError(f"A finished run's {fixed[0]} cannot change. Here, --set takes keys under data and evaluate.")
    for name in config.evaluate.options.keys() - record.config.evaluate.options.keys():
        choose_protocol(registry, config.evaluate, name)
    return config.model_copy(update={"train": config.train.model_copy(update={"device": device})})


def _is_other_kind(data: TomlTable, before: TomlTable, registry: Registry) -> bool:
    """Whether only the path has changed, from a folder of samples to a list of them or the other way."""
    if data["kind"] != before["kind"] or data.get("path") in (None, before.get("path")):
        return False
    is_list = os.path.isfile(data["path"])
    kinds = {(each.folder_kind, each.manifest_kind)[:: 1 if is_list else -1] for each in registry.modalities()}
    return os.path.exists(data["path"]) and any(data["kind"] == wrong != right and right for wrong, right in kinds)


def names_files(source: object) -> TypeGuard[PathLike]:
    """Whether it is the path of a folder, list or table, and not that of a config."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() != ".toml"


def still_valid(table: TomlTable, data: ConfigLike) -> TomlTable:
    """The keys of a `[data]` table that hold for `data`. Other files keep only those that shape the input."""
    if not names_files(data):
        return table
    return {key: value for key, value in table.items() if key in (*INPUT_KEYS, "kind", "channels", "max_gap")}


def data_table_of(source: ConfigLike, registry: Registry, earlier: Mapping[str, Any] = {}) -> dict[str, object]:
    """The `[data]` table of a config, or one that names a folder, list or table.

    Files that have their labels where the `earlier` table says are read in the same way.
    """
    if names_files(source):
        table = recognise(Path(source).expanduser().resolve(), registry)
        known = registry.find("datasets", table["kind"]).Options.model_fields
        hints = {key: earlier[key] for key in (*LABEL_KEYS, "target") if key in known and earlier.get(key)}
        # A column that is missing shows at once, but a pattern would pass over the labels that the data has itself.
        pattern, suggested = hints.pop("label_from_path", None), None
        if hints and hints != {"target": Classes.kind}:
            with suppress(AugencError):
                suggested, table = bare_dataset(registry, DataChoice(**table | hints)).suggested_keys(), table | hints
        if suggested is None:
            suggested = bare_dataset(registry, DataChoice(**table)).suggested_keys()
        if (
            pattern
            and "label_level" in known
            and os.path.isdir(table["path"])
            and not suggested.keys() & {"label_level", "label_from_path"}
        ):
            table["label_from_path"] = pattern
        return table | {key: value for key, (value, _) in suggested.items() if key not in (*INPUT_KEYS, "channels")}
    if not isinstance(source, Config | Mapping | str | os.PathLike):
        raise AugencError(
            f"`data` is a {type(source).__name__}. Wrap it with augenc.from_arrays or augenc.from_dataset, or give a "
            "config with a [data] table."
        )
    table = table_of(source)
    if not isinstance(table.get("data"), dict):
        raise AugencError("The config given as the data has no [data] table. Add one with `kind` and `path`.")
    return table["data"]


def open_corpora(
    run: Run, config: Config, test: bool, labels: Labels = NO_LABELS, in_spans: bool = False
) -> Iterator[tuple[str, Corpus]]:
    """Open each official split of the data, with its name. Most data has one, without a name."""
    if config.data.kind == run.record.config.data.kind:
        run.require_trusted("datasets", config.data.kind)
    dataset = open_dataset(run.registry, config.data, run.record.guessed_for(config.data))
    require_same_input(dataset.spec(), run.record.spec)
    for name, edition in dataset.editions().items():
        yield name, open_labelled(edition, labels, test, in_spans)
