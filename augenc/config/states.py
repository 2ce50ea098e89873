"""What a config does with each augmentation: leaves it out, applies it but hides it from the head, or encodes it."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from augenc.config.models import Config
from augenc.plugin.registry import Registry


class State(StrEnum):
    """The values are those in an experiment's `results.json`."""

    LEFT_OUT = "off"
    IGNORED = "applied"
    ENCODED = "encoded"

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


States = Mapping[str, State]  # by the augmentation's id


def augmentation_states(config: Config, registry: Registry) -> dict[str, State]:
    encodes = registry.find("objectives", config.objective.name).takes_encodings
    return {
        choice.key: State.LEFT_OUT if not choice.p else State.ENCODED if choice.encode and encodes else State.IGNORED
        for choice in config.augmentations
    }


def overrides_for(states: States, config: Config, registry: Registry) -> dict[str, Any]:
    """The overrides that put the config's augmentations into `states`."""
    now, overrides = augmentation_states(config, registry), dict[str, Any]()
    for key, state in states.items():
        if state != now[key]:
            overrides[f"augmentations.{key}.encode"] = state == State.ENCODED
            if State.LEFT_OUT in (state, now[key]):
                overrides[f"augmentations.{key}.p"] = 0.0 if state == State.LEFT_OUT else None  # None: the plugin's own
    return overrides
