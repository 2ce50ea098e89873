"""Defaults that have changed since a release. A run keeps the value that it trained with."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from augenc.config.models import Config, default_id
from augenc.config.tables import Table


@dataclass(frozen=True)
class ChangedDefault:
    key: str  # as in `--set`, without an augmentation's id: "train.warmup", "augmentations.area"
    before: Any  # for a new key: the value that does what older releases did
    now: Any
    plugin: str | None = None  # the name or kind of the plugin that has the key
    beside: str | None = None  # for a key that plugins inherit: an older key that comes with it

    def tables(self, config: Table) -> Iterator[Table]:
        """The tables of a config in which the last part of the key belongs."""
        section, *parents, _ = self.key.split(".")
        tables = config.get(section, [])
        if parents[:1] == ["frozen"]:  # a list of backbones
            tables, parents = dict(tables).get("frozen", []), parents[1:]
        for table in tables if isinstance(tables, list) else [tables]:
            name = default_id(table.get("name") or table.get("kind") or "").partition("/")[0]
            if self.plugin in (None, name) and self.beside in (None, *table):
                for parent in parents:
                    table = table.setdefault(parent, {})
                yield table

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]


RELEASED_OBJECTIVE = "cate"  # the one that took encodings before there was a side head

# Add a line for each default that changes, and for each new key whose default trains otherwise than before.
CHANGED_DEFAULTS: list[ChangedDefault] = [
    ChangedDefault("objective.side", 0.0, 0.35, RELEASED_OBJECTIVE),
    ChangedDefault("data.find_groups", False, True, beside="split_seed"),
    ChangedDefault("data.target", "classes", None, beside="max_skipped"),
    ChangedDefault("data.center_crop", 0.875, None, beside="center_crop"),
    ChangedDefault("data.center_crop", 1.0, None, "memory"),
    ChangedDefault("data.value_range", "full", None, beside="center_crop"),
    ChangedDefault("data.bands", "first", None, beside="source_size"),
    ChangedDefault("data.rate", 50.0, None, "sensor_table"),
    ChangedDefault("data.max_gap", 0.2, None, "sensor_table"),
    ChangedDefault("backbone.pooling", "all_tokens", "own", "hf"),
    ChangedDefault("encoder.frozen.pooling", "all_tokens", "own", "hf"),
]


def with_earlier_defaults(stored: Table) -> Table:
    """A run's config in which the keys that it is too old to have say what it did."""
    stored = copy.deepcopy(stored)
    for change in CHANGED_DEFAULTS:
        for table in change.tables(stored):
            table.setdefault(change.name, change.before)
    return stored


def keeping_earlier_defaults(config: Config, stored: Config) -> Config:
    """`config`, with an earlier default in place of today's wherever the stored config has it."""
    new, old = config.model_dump(mode="json"), stored.model_dump(mode="json")
    for change in CHANGED_DEFAULTS:
        for ours, theirs in zip(change.tables(new), change.tables(old), strict=False):
            if (theirs.get(change.name), ours.get(change.name)) == (change.before, change.now):
                ours[change.name] = change.before
    return Config.model_validate(new)
