"""What a model keeps to tell whether today's code still gives the answers that it gave when the model was made."""

import math

import torch
from torch import Tensor

from augenc.fitting.model import Model
from augenc.plugin.component import Options
from augenc.plugin.source_hash import definition_hash
from augenc.seeds import kept_globals

SUMS = 16
# Relative. Float32 on another CPU, or with other kernels, differs by about a hundredth of this.
TOLERANCE = 1e-3


class CheckValue(Options):
    """It is computed on the CPU, wherever the model is fitted or used.

    Attributes:
        features: For each backbone, weighted sums of its features of a fixed input. Empty if these are random.
        pooling: Weighted sums of what the modality makes of fixed features.
        reading: A hash of the code by which a plugin's modality reads files, since the model has no file to try.
    """

    features: list[list[float]]
    pooling: list[float]
    reading: str | None


def check_value(model: Model) -> CheckValue:
    first, second = _measured(model), _measured(model)
    features = [own if _agree(own, again) else [] for own, again in zip(first.features, second.features, strict=True)]
    return first.model_copy(update={"features": features})


def changed_part(model: Model, stored: CheckValue) -> str | None:
    """The backbone or modality whose code now gives other answers, in words; None if there is none."""
    now, parts = _measured(model), [part for member in model.members for part in member.encoder.parts()]
    for part, then, today in zip(parts, stored.features, now.features, strict=False):
        if then and not _agree(then, today):
            return f"the backbone '{part.backbone.name}' gives other features"
    if not _agree(stored.pooling, now.pooling):
        return f"the modality '{model.spec.modality}' pools features in another way"
    if stored.reading and now.reading and stored.reading != now.reading:
        return f"the modality '{model.spec.modality}' reads files with other code"
    return None


def _measured(model: Model) -> CheckValue:
    spec, features = model.spec, []
    with torch.no_grad(), kept_globals(), torch.autocast("cpu", enabled=False):
        for member in model.members:
            pattern = _pattern(1, *member.plan.spec_in(spec).sample_shape)
            x = (pattern + 1) / 2 if spec.handler.has_pixels else member.encoder.mean + 2 * member.encoder.std * pattern
            features += [_sums(part(x.clone())) for part in member.encoder.parts()]
        width = sum(member.encoder.features for member in model.members)
        pooled = model.pooled(_pattern(1, model.windows if spec.handler.has_time else 1, width))
    reading = (type(spec.handler).read, spec.handler.opener)
    of_plugin = [code for code in reading if code and not code.__module__.startswith("augenc.")]
    return CheckValue(features=features, pooling=_sums(torch.cat(pooled, dim=1)), reading=definition_hash(of_plugin))


def _pattern(*shape: int) -> Tensor:
    """Slow waves under fine noise, from -1 to 1. It is a formula, since a library may change its random numbers."""
    steps = torch.arange(math.prod(shape))
    noise = (steps % 65521).square() * 40503 % 65521 / 32760 - 1
    waves = (steps.double() * (23 / len(steps))).sin()
    return ((noise + waves) / 2).float().reshape(shape)


def _sums(values: Tensor) -> list[float]:
    weights = _pattern(SUMS, values.numel()).double()
    return (weights @ values.flatten().double().nan_to_num(0, 0, 0)).tolist()


def _agree(first: list[float], second: list[float]) -> bool:
    return len(first) == len(second) and math.dist(first, second) <= TOLERANCE * math.hypot(*first)
