"""The three states of an augmentation: left out, applied but ignored by the head, or encoded."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from augenc.config.models import AugmentationChoice, Config
from augenc.config.resolve import check_modality, resolve
from augenc.errors import AugencError, suggest
from augenc.models.building import make_encoder
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry
from augenc.seeds import generator
from augenc.training.assembly import make_dataset
from augenc.views.views import Views

log = logging.getLogger("augenc")

LEFT_OUT, IGNORED, ENCODED = "off", "applied", "encoded"  # as `results.json` has them

States = Mapping[str, str]  # by id


def augmentation_states(config: Config, registry: Registry) -> dict[str, str]:
    encodes = registry.find("objectives", config.objective.name).takes_encodings is not False
    return {c.key: LEFT_OUT if not c.p else ENCODED if c.encode and encodes else IGNORED for c in config.augmentations}


def overrides_for(states: States, config: Config, registry: Registry) -> dict[str, Any]:
    """What puts the config's augmentations into these states."""
    now, overrides = augmentation_states(config, registry), dict[str, Any]()
    for key, state in states.items():
        if state != now[key]:
            overrides[f"augmentations.{key}.encode"] = state == ENCODED
            if LEFT_OUT in (state, now[key]):
                overrides[f"augmentations.{key}.p"] = 0.0 if state == LEFT_OUT else None  # None: the plugin's own
    return overrides


def needs_an_augmentation(config: Config, registry: Registry) -> bool:
    """Whether the objective compares views, which would be the same without one."""
    return registry.find("objectives", config.objective.name).view_count > 1


def state_options(config: Config, registry: Registry, ids: Sequence[str] = ()) -> dict[str, list[str]]:
    """The states that each of `ids` can take, if there are several. Default: all that the config applies."""
    choices, now = {choice.key: choice for choice in config.augmentations}, augmentation_states(config, registry)
    for wanted in ids:
        if wanted not in choices:
            raise AugencError(f"--encode: the config has no augmentation '{wanted}'. {suggest(wanted, choices)}")
    takes_encodings = registry.find("objectives", config.objective.name).takes_encodings
    keys = [key for key in choices if (key in ids if ids else now[key] != LEFT_OUT)]
    optional, options = can_be_left_out(config, registry, keys), {}
    for key in keys:
        # An objective that does not say whether it takes encodings gets those that the user asks for.
        is_taken = bool(ids or choices[key].encode) if takes_encodings is None else takes_encodings
        can_be_encoded = is_taken and registry.find("augmentations", choices[key].name).encodable()
        options[key] = [IGNORED, *[ENCODED] * can_be_encoded, *[LEFT_OUT] * (key in optional)]
    return {key: states for key, states in options.items() if len(states) > 1}


def can_be_left_out(config: Config, registry: Registry, ids: Sequence[str]) -> list[str]:
    """Those of `ids` that work at `p = 0`. A plugin that has always been applied may lack a true `identity`."""
    dataset = make_dataset(registry, config.data)
    check_modality(registry, config, dataset.modality)
    spec, found = dataset.spec(), []
    Views.from_choices(config.augmentations, spec, registry, 0)  # what fails at any `p` is an error
    for key in ids:
        try:
            without, _ = resolve(config, overrides_for({key: LEFT_OUT}, config, registry), registry)
            _apply_to_noise(next(c for c in without.augmentations if c.key == key), without, registry, spec)
            found.append(key)
        except AugencError as error:
            log.warning(f"Leaving out '{key}' is not tried, since it fails at p = 0. {error}")
    return found


def _apply_to_noise(choice: AugmentationChoice, config: Config, registry: Registry, spec: InputSpec) -> None:
    views = Views.from_choices([choice], spec, registry, 0, fused=False)
    shape = (2 * spec.span, *spec.sample_shape[1:]) if spec.handler.has_time else spec.sample_shape
    view, _ = views(torch.rand(2, *shape, generator=generator("left out")))
    if views.stage("feature"):
        encoder = make_encoder(registry, config, spec, 0, None)
        with torch.no_grad(), views.perturbing(encoder, view):
            encoder(view.data)
