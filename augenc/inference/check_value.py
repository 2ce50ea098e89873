"""What a model keeps to tell whether today's code still gives the answers that it gave when the model was made."""

import ast
import hashlib
import inspect
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from augenc.modalities.contract import Modality
from augenc.models.predictor import Predictor
from augenc.plugin.component import Options
from augenc.seeds import kept_globals

SUMS = 16
# Relative. Float32 on another CPU, or with other kernels, differs by about a hundredth of this.
TOLERANCE = 1e-3
READING_METHODS = ("read", "open_items", "open_inputs")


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


def check_value(predictor: Predictor) -> CheckValue:
    first, second = _measured(predictor), _measured(predictor)
    features = [own if _agree(own, again) else [] for own, again in zip(first.features, second.features, strict=True)]
    return first.model_copy(update={"features": features})


def changed_part(predictor: Predictor, stored: CheckValue) -> str | None:
    """The backbone or modality whose code now gives other answers, in words; None if there is none."""
    now, encoder = _measured(predictor), predictor.encoder
    for part, then, today in zip(encoder.parts(), stored.features, now.features, strict=False):
        if then and not _agree(then, today):
            return f"the backbone '{part.backbone.name}' gives other features"
    if not _agree(stored.pooling, now.pooling):
        return f"the modality '{encoder.spec.modality}' pools features in another way"
    if stored.reading and now.reading and stored.reading != now.reading:
        return f"the modality '{encoder.spec.modality}' reads files with other code"
    return None


def _measured(predictor: Predictor) -> CheckValue:
    encoder = predictor.encoder
    spec = encoder.spec
    with torch.no_grad(), kept_globals(), torch.autocast("cpu", enabled=False):
        pattern = _pattern(1, *spec.sample_shape)
        x = (pattern + 1) / 2 if spec.handler.has_pixels else encoder.mean + 2 * encoder.std * pattern
        windows = _pattern(1, predictor.settings.windows if spec.handler.has_time else 1, SUMS)
        features, pooled = [part(x.clone()) for part in encoder.parts()], predictor.pooled(windows)
    return CheckValue(features=list(map(_sums, features)), pooling=_sums(pooled), reading=_reading_hash(spec.handler))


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


def _reading_hash(modality: Modality) -> str | None:
    """Of a plugin's reading methods and all in their file that they name. None for augenc's own, or without source."""
    methods = [getattr(type(modality), name) for name in READING_METHODS]
    methods = [method for method in methods if not method.__module__.startswith("augenc.")]
    words: list[str] = []
    for method in methods:
        try:
            tree = ast.parse("".join(inspect.findsource(method)[0]))
        except (OSError, TypeError, SyntaxError):
            return None
        owner = [node for node in ast.walk(tree) if getattr(node, "name", "") in method.__qualname__.split(".")[-2:-1]]
        statements = [*tree.body, *(line for node in owner if isinstance(node, ast.ClassDef) for line in node.body)]
        names = [method.__name__]
        for name in names:  # it grows by the names that these definitions use
            own = [word for node in statements if name in _defined_by(node) for word in _words(node)]
            names += [word for word in dict.fromkeys(own) if word not in names]
            words += own
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:16] if words else None


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]


def _words(node: ast.AST) -> Iterator[str]:
    """The code, without comments, docstrings, annotations and the text of errors."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    yield f"<{type(node).__name__}>"
    for field, value in () if isinstance(node, ast.Raise | ast.JoinedStr) else ast.iter_fields(node):
        for item in () if field in ("annotation", "returns") else value if isinstance(value, list) else [value]:
            if isinstance(item, ast.AST):
                yield from _words(item)
            elif item is not None:
                yield repr(item) if isinstance(node, ast.Constant) else str(item)
