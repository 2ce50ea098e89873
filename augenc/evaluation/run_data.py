"""The data that a run is evaluated on: its own, or another set."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from augenc.config.models import Config, validate
from augenc.config.resolve import ConfigLike, changed_keys, choose_protocol, table_of
from augenc.config.tables import Overrides, apply_overrides, merge
from augenc.data.arrays import Arrays, Memory
from augenc.data.dataset import Corpus
from augenc.data.opening import open_dataset
from augenc.errors import AugencError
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
        other = data_table_of(data)
        if other.get("path") not in (None, stored["data"].get("path")):
            stored["data"] = {key: value for key, value in stored["data"].items() if (key, value) not in ABOUT_OWN_DATA}
        stored = merge(stored, {"data": other})
    table = apply_overrides(stored, overrides)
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


def data_table_of(source: ConfigLike) -> dict[str, object]:
    if not isinstance(source, Config | Mapping | str | os.PathLike):
        raise AugencError(
            f"`data` is a {type(source).__name__}. Wrap it with augenc.from_arrays or augenc.from_dataset, or give a "
            "config with a [data] table."
        )
    table = table_of(source)
    if not isinstance(table.get("data"), dict):
        raise AugencError("The config given as the data has no [data] table. Add one with `kind` and `path`.")
    return table["data"]


def open_corpora(run: Run, config: Config, test: bool) -> Iterator[tuple[str, Corpus]]:
    """Open each official split of the data, with its name. Most data has one, without a name."""
    if config.data.kind == run.record.config.data.kind:
        run.require_trusted("datasets", config.data.kind)
    dataset = open_dataset(run.registry, config.data, run.record.guessed_for(config.data))
    require_same_input(dataset.spec(), run.record.spec)
    for name, edition in dataset.editions().items():
        edition.require_enough(corpus := edition.open(test))
        yield name, replace(corpus, automatic_split=edition.has_automatic_split())
