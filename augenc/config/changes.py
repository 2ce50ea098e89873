"""How two configs differ."""

from collections.abc import Iterator
from typing import Any

from augenc.config.models import Config
from augenc.config.tables import is_path

# These say where, how and how often, not what is learned, so a run may resume with other values.
FREE_KEYS = (
    *("evaluate", "data.cache_gb", "data.max_skipped"),
    *("train.device", "train.workers", "train.micro_batch", "train.recompute", "train.compile"),
    *("train.checkpoint_every", "train.log_every", "train.knn_every", "train.tensorboard"),
)


def changed_keys(before: Config, after: Config) -> Iterator[str]:
    old, new = (dict(_flatten(config.model_dump(mode="json"))) for config in (before, after))
    for key in dict.fromkeys([*old, *new]):
        is_free = is_path(key.rpartition(".")[2]) or any(f"{key}.".startswith(f"{free}.") for free in FREE_KEYS)
        if old.get(key) != new.get(key) and not is_free:
            yield f"{key} (was {old.get(key)!r}, now {new.get(key)!r})"


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            names = [str(entry.get("id") or entry.get("name") or number) for number, entry in enumerate(value)]
            yield prefix + key, names
            value = dict(zip(names, value, strict=True))
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
