"""The variants of a config that `ablate` and `select` compare."""

import json
import logging
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from augenc.config.models import DEFAULT_OBJECTIVE, Config
from augenc.config.resolve import check_modality, resolve
from augenc.config.states import State, augmentation_states, overrides_for
from augenc.config.tables import parse_override
from augenc.data.opening import open_dataset
from augenc.data.samples import digest
from augenc.errors import AugencError, suggest
from augenc.experiments.trials import require_few_runs
from augenc.models.encoder import make_encoder
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry
from augenc.seeds import generator
from augenc.views.views import Views

log = logging.getLogger("augenc")

ALL_SUBSETS_UP_TO = 4  # augmentations


@dataclass(frozen=True)
class Variant:
    """A named set of changes to a config."""

    name: str
    overrides: Mapping[str, Any]

    def folder(self, root: Path) -> Path:
        """Where its runs go. The name is readable, and distinct even for names that differ only in punctuation."""
        readable = re.sub(r"[^\w+.-]+", "_", self.name)[:60]
        return root / "runs" / f"{readable}-{digest(repr(sorted(self.overrides.items())).encode()) % 16**6:06x}"


def encodings_name(encoded: Sequence[str]) -> str:
    return " + ".join(encoded) or "nothing encoded"


# What can be varied


def encodable(config: Config, registry: Registry) -> list[str]:
    """The ids of the augmentations that have an embedder, if the objective takes encodings."""
    takes_encodings = registry.find("objectives", config.objective.name).takes_encodings
    return [
        c.key for c in config.augmentations if takes_encodings and registry.find("augmentations", c.name).encodable()
    ]


def applied(config: Config) -> list[str]:
    """The ids of the augmentations that are not left out."""
    return [choice.key for choice in config.augmentations if choice.p]


def needs_an_augmentation(config: Config, registry: Registry) -> bool:
    """Whether the objective compares views, which would be the same without an augmentation."""
    return registry.find("objectives", config.objective.name).view_count > 1


def state_options(config: Config, registry: Registry, ids: Sequence[str] = ()) -> dict[str, list[State]]:
    """The states that each of `ids` can take, if there are several. Default: all that the config applies."""
    known = [choice.key for choice in config.augmentations]
    for wanted in ids:
        if wanted not in known:
            raise AugencError(f"--encode: the config has no augmentation '{wanted}'. {suggest(wanted, known)}")
    keys = [key for key in known if key in (ids or applied(config))]
    possible = {State.IGNORED: keys, State.ENCODED: encodable(config, registry)}
    possible[State.LEFT_OUT] = _can_be_left_out(config, registry, keys)
    options = {key: [state for state, those in possible.items() if key in those] for key in keys}
    return {key: states for key, states in options.items() if len(states) > 1}


def _can_be_left_out(config: Config, registry: Registry, ids: Sequence[str]) -> list[str]:
    """The `ids` that work at `p = 0`. A plugin that has always been applied may lack a true `identity`."""
    dataset = open_dataset(registry, config.data)
    check_modality(registry, config, dataset.modality)
    spec, found = dataset.spec(), []
    Views.from_choices(config.augmentations, spec, registry, 0)  # what fails at any `p` is an error
    for key in ids:
        try:
            without, _ = resolve(config, overrides_for({key: State.LEFT_OUT}, config, registry), registry)
            _apply_to_noise(key, without, registry, spec)
            found.append(key)
        except AugencError as error:
            log.warning(f"Leaving out '{key}' is not tried, since it fails at p = 0. {error}")
    return found


def _apply_to_noise(key: str, config: Config, registry: Registry, spec: InputSpec) -> None:
    views = Views.from_choices([c for c in config.augmentations if c.key == key], spec, registry, 0, fused=False)
    shape = (2 * spec.span, *spec.sample_shape[1:]) if spec.handler.has_time else spec.sample_shape
    view, _ = views(torch.rand(2, *shape, generator=generator("left out")))
    if views.stage("feature"):
        encoder = make_encoder(registry, config, spec, 0, None)
        with torch.no_grad(), views.perturbing(encoder, view):
            encoder(view.data)


# The rows of an ablation


def encoding_variants(config: Config, registry: Registry, ids: Sequence[str] = ()) -> list[Variant]:
    """A variant that encodes each subset of `ids`, smallest first. Default: all that can be encoded.

    Of many, the default gives only none, each, the config's own set and all.
    Encodings outside `ids` stay as the config has them, and are part of each name.
    """
    if not registry.find("objectives", name := config.objective.name).takes_encodings:
        raise AugencError(f"objective.name: '{name}' uses no encodings to compare. Use {DEFAULT_OBJECTIVE}.")
    possible = applied_and_encodable(config, registry)
    for wanted in ids:
        if wanted not in possible:
            raise AugencError(f"--encode: the config applies no encodable '{wanted}'. {suggest(wanted, possible)}")
    if not (chosen := list(dict.fromkeys(ids)) or possible):
        raise AugencError("augmentations: none of them can be encoded. Add one from `augenc list-plugins`.")
    require_few_runs(2 ** len(set(ids)))
    encoded = [key for key, state in augmentation_states(config, registry).items() if state == State.ENCODED]
    if ids or len(chosen) <= ALL_SUBSETS_UP_TO:
        subsets = [subset for size in range(len(chosen) + 1) for subset in combinations(chosen, size)]
    else:
        subsets = list(dict.fromkeys([(), *combinations(chosen, 1), tuple(encoded), tuple(chosen)]))
    kept = [key for key in encoded if key not in chosen]
    return [
        Variant(encodings_name([*kept, *subset]), {f"augmentations.{key}.encode": key in subset for key in chosen})
        for subset in subsets
    ]


def applied_and_encodable(config: Config, registry: Registry) -> list[str]:
    """The ids whose encoding an ablation varies by default."""
    return [key for key in encodable(config, registry) if key in applied(config)]


def left_out_variants(config: Config, registry: Registry, first: Variant, ids: Sequence[str] = ()) -> list[Variant]:
    """The `first` row without each of `ids`. Default: all that can be encoded."""
    varied = dict.fromkeys(ids or applied_and_encodable(config, registry))
    config, registry = resolve(config, first.overrides, registry)
    if len(applied(config)) == 1 and needs_an_augmentation(config, registry):
        return []
    return [
        Variant(f"without {key}", {**first.overrides, **overrides_for({key: State.LEFT_OUT}, config, registry)})
        for key in _can_be_left_out(config, registry, [key for key in varied if key in applied(config)])
    ]


def crossed(rows: Sequence[Variant], key: str, values: Sequence[Any]) -> list[Variant]:
    """Each of the rows with each of the values of a config key."""
    if not values or isinstance(values, str):
        raise AugencError(f"The grid's {key} has no list of values. Give one or more.")
    names = [f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}" for value in values]
    return [
        Variant(f"{row.name}, {name}" if row.name else name, {**row.overrides, key: value})
        for row in rows
        for name, value in zip(names, values, strict=True)
    ]


def parse_grid(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Parse `--grid`: `key=1,2` -> {"key": [1, 2]}. A value may be a TOML list or table, with commas of its own."""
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
    """Parse `--variant`: `name: key=value key=value` -> {name: overrides}. Without a name, the text is the name."""
    variants = {}
    for text in texts:
        named = re.fullmatch(r"([^=:]+):(.*)", text, re.DOTALL)
        name, changes = (named[1].strip(), named[2]) if named else (text, text)
        if name in variants:
            raise AugencError(f"Two rows are called '{name}'. Give each variant a name of its own.")
        # A pair begins at a key, so a value may hold spaces and quotes as in TOML.
        variants[name] = dict(map(parse_override, re.split(r"\s+(?=\w+\.[\w./-]+=|\w+=)", changes.strip())))
    return variants
