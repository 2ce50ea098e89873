"""How two configs differ."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from augenc.config.models import Config
from augenc.config.resolve import PLUGIN_TABLES, with_defaults
from augenc.config.tables import is_path
from augenc.errors import AugencError
from augenc.plugin.registry import Registry

# These say where, how and how often, not what is learned, so a run may resume with other values.
FREE_KEYS = (
    *("evaluate", "data.cache_gb", "data.max_skipped", "data.target"),
    *("train.device", "train.workers", "train.micro_batch", "train.recompute", "train.compile"),
    *("train.checkpoint_every", "train.log_every", "train.knn_every", "train.tensorboard", "train.loggers"),
)


def changed_keys(before: Config, after: Config, registry: Registry) -> list[str]:
    """What differs in meaning: a key that one of them is too old to have counts as its default."""
    differing = [key for key in PLUGIN_TABLES if getattr(before, key) != getattr(after, key)]
    old, new = (dict(flatten(as_of_today(c, registry, differing).model_dump(mode="json"))) for c in (before, after))
    return [
        f"{key} (was {old.get(key)!r:.200}, now {new.get(key)!r:.200})"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key) and not _is_free(key)
    ]


def as_of_today(stored: Config, registry: Registry, tables: Iterable[str]) -> Config:
    """A stored config with today's defaults in these tables. One that its plugin cannot read stays as it is."""
    filled = {}
    for key in tables:
        with suppress(AugencError):
            filled[key] = with_defaults(registry, key, getattr(stored, key))
    return stored.model_copy(update=filled)


def _is_free(key: str) -> bool:
    return is_path(key) or any(f"{key}.".startswith(f"{free}.") for free in FREE_KEYS)


def flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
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
