"""The variants of a config that an experiment compares."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from augenc.config.models import DEFAULT_OBJECTIVE, Config
from augenc.config.resolve import resolve
from augenc.config.tables import parse_override
from augenc.data.corpus import digest
from augenc.errors import AugencError, suggest
from augenc.experiments.states import (
    LEFT_OUT,
    augmentation_states,
    can_be_left_out,
    needs_an_augmentation,
    overrides_for,
)
from augenc.experiments.trials import require_few_runs
from augenc.plugin.registry import Registry

ALL_SUBSETS_UP_TO = 4  # augmentations


@dataclass(frozen=True)
class Variant:
    name: str
    overrides: Mapping[str, Any]

    def __add__(self, other: "Variant") -> "Variant":
        return Variant(", ".join(filter(None, (self.name, other.name))), {**self.overrides, **other.overrides})

    def folder(self, root: Path) -> Path:
        """Readable, and distinct even where two names differ only in punctuation."""
        readable = re.sub(r"[^\w+.-]+", "_", self.name)[:60]
        return root / "runs" / f"{readable}-{digest(repr(sorted(self.overrides.items())).encode()) % 16**6:06x}"


def has_encodings_to_compare(config: Config, registry: Registry) -> bool:
    return bool(registry.find("objectives", config.objective.name).takes_encodings and _encodable(config, registry))


def _encodable(config: Config, registry: Registry) -> list[str]:
    return [c.key for c in config.augmentations if c.p and registry.find("augmentations", c.name).encodable()]


def encodings_name(encoded: Sequence[str]) -> str:
    return " + ".join(encoded) or "nothing encoded"


def encoding_variants(config: Config, registry: Registry, ids: Sequence[str] = ()) -> list[Variant]:
    """Every subset of `ids`, smallest first. Default: all that can be encoded.

    Of many, that is only none, each, the config's own set and all.
    Encodings outside `ids` stay as the config has them, and are part of each name.
    """
    encodable = _encodable(config, registry)
    takes_encodings = registry.find("objectives", name := config.objective.name).takes_encodings
    if not takes_encodings and (not ids or takes_encodings is False):  # None: it may, if the user says which
        raise AugencError(f"objective.name: '{name}' uses no encodings to compare. Use {DEFAULT_OBJECTIVE}.")
    for wanted in ids:
        if wanted not in encodable:
            raise AugencError(f"--encode: the config applies no encodable '{wanted}'. {suggest(wanted, encodable)}")
    if not (chosen := list(dict.fromkeys(ids)) or encodable):
        raise AugencError("augmentations: none of them can be encoded. Add one from `augenc list-plugins`.")
    require_few_runs(2 ** len(set(ids)))
    encoded = [choice.key for choice in config.augmentations if choice.encode and choice.key in encodable]
    if ids or len(chosen) <= ALL_SUBSETS_UP_TO:
        subsets = [subset for size in range(len(chosen) + 1) for subset in combinations(chosen, size)]
    else:
        subsets = list(dict.fromkeys([(), *combinations(chosen, 1), tuple(encoded), tuple(chosen)]))
    kept = [key for key in encoded if key not in chosen]
    return [
        Variant(
            encodings_name([*kept, *subset]),
            {f"augmentations.{i}.encode": i in subset for i in chosen},
        )
        for subset in subsets
    ]


def left_out_variants(config: Config, registry: Registry, first: Variant, ids: Sequence[str] = ()) -> list[Variant]:
    """The `first` row without each of `ids`. Default: all that can be encoded."""
    varied = dict.fromkeys(ids or _encodable(config, registry))
    config, registry = resolve(config, first.overrides, registry)
    applied = [key for key, state in augmentation_states(config, registry).items() if state != LEFT_OUT]
    if len(applied) == 1 and needs_an_augmentation(config, registry):
        return []
    return [
        Variant(f"without {key}", {**first.overrides, **overrides_for({key: LEFT_OUT}, config, registry)})
        for key in can_be_left_out(config, registry, [key for key in varied if key in applied])
    ]


def parse_grid(texts: Sequence[str]) -> dict[str, list[Any]]:
    """`key=1,2` -> {"key": [1, 2]}. A value may be a TOML list or table, with commas of its own."""
    grid = {}
    for text in texts:
        key, _, values = (part.strip() for part in text.partition("="))
        if not values or key in grid:
            raise AugencError(f"Cannot read --grid {text!r}. Give each key once, as in --grid train.lr=1e-3,3e-3.")
        try:
            grid[key] = tomllib.loads(f"values = [{values}]")["values"]
        except tomllib.TOMLDecodeError:
            grid[key] = [parse_override(f"{key}={value}")[1] for value in values.split(",")]
    return grid


def parse_variants(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    """`name: key=value key=value` -> {name: overrides}. Without a name, the text is the name."""
    variants = {}
    for text in texts:
        named = re.fullmatch(r"([^=:]+):(.*)", text, re.DOTALL)
        name, changes = (named[1].strip(), named[2]) if named else (text, text)
        if name in variants:
            raise AugencError(f"Two rows are called '{name}'. Give each variant a name of its own.")
        # A pair begins at a key, so a value may hold spaces and quotes as in TOML.
        variants[name] = dict(map(parse_override, re.split(r"\s+(?=\w+\.[\w./-]+=|\w+=)", changes.strip())))
    return variants
