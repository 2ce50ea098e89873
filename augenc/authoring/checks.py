"""What all checks share. A check's name is its function's; a failure says what was found and what to do."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from augenc.errors import PluginError
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry

Check = Callable[[Any], None]


class NotApplicable(Exception):
    """The check has nothing to test. The message says why."""


class Checks(dict[str, Check]):
    """The checks of one kind of plugin, in order. All build on the first."""

    def add(self, function: Check) -> Check:
        self[function.__name__] = function
        return function


@dataclass
class Case:
    """A plugin under test.

    Attributes:
        spec: The input to try it on. Data sets and modalities bring their own.
        backbone: The `[backbone]` table to try an objective with, if the user chose one.
    """

    component: Any
    options: Any
    registry: Registry
    spec: InputSpec = field(default_factory=lambda: InputSpec(modality=""))
    backbone: dict[str, Any] | None = None


def require(condition: object, message: str) -> None:
    if not condition:
        raise PluginError(message)


def close(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, atol=tolerance, rtol=tolerance)


def some(names: Iterable[object]) -> str:
    listed = list(map(str, names))
    return ", ".join(listed[:4]) + (f" and {len(listed) - 4} more" if len(listed) > 4 else "")


def without_gradient(module: nn.Module) -> list[str]:
    """The trainable weights that got no finite gradient."""
    return [
        name
        for name, weight in module.named_parameters()
        if weight.requires_grad and (weight.grad is None or not weight.grad.isfinite().all())
    ]


def options_survive_json(case: Any) -> None:
    """The options come back the same from a run's `config.json`."""
    try:
        stored = json.dumps(case.options.model_dump(mode="json"), allow_nan=False)
        survived = type(case.options).model_validate(json.loads(stored)) == case.options
    except (TypeError, ValueError, RuntimeError):
        survived = False
    require(
        survived, "The options do not come back from JSON. Declare them as numbers, text, booleans or tuples of those."
    )
