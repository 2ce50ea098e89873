"""The conformance checks. A check's name is its function's; a failure says what was found and what to do."""

import json
import pickle
import random
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from augenc.authoring.specimen import BATCH, Specimen, as_rows, copy_of
from augenc.errors import PluginError
from augenc.plugin.contract import Augmentation
from augenc.plugin.faults import blaming
from augenc.seeds import generator, seeded_globals
from augenc.views.render import run_operations

FUSION_TOLERANCE = 2e-3
TOKEN_WIDTH = 20

CHECKS: dict[str, Callable[[Specimen], None]] = {}


class NotApplicable(Exception):
    """The check has nothing to test. The message says why."""


def check(function: Callable[[Specimen], None]) -> Callable[[Specimen], None]:
    CHECKS[function.__name__] = function
    return function


def require(condition: bool | Tensor, message: str) -> None:
    if not condition:
        raise PluginError(message)


def close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, atol=1e-4, rtol=1e-4)


@check
def shapes(case: Specimen) -> None:
    """Parameters have a row per sample. `apply` is finite, and keeps shape, dtype and a feature map's gradient."""
    x, params = case.input(), case.draw()
    require(case.apply(x, params).isfinite().all(), "`apply` returned NaN or infinity. Guard its divisions and logs.")
    if case.plugin.stage == "feature":
        case.apply(x.clone().requires_grad_(), params)
    dtype = case.plugin.apply(x, params).dtype
    require(dtype == torch.float32, f"`apply` turned float32 into {dtype}. Return the dtype of x: result.to(x.dtype).")


@check
def batch_of_one(case: Specimen) -> None:
    """A batch of one sample works."""
    try:
        for seed in range(4):
            params = case.draw(seed, batch=1)
            case.apply(case.input(1), params)
        if case.plugin.encodable():
            with blaming(case.step.id, "embedder"):
                token = case.plugin.embedder(TOKEN_WIDTH).eval()(case.relative(params, params))
            require(token.shape[:1] == (1,) and token.dim() == 2, f"The embedder returned {list(token.shape)}.")
    except PluginError as error:
        raise PluginError(
            f"{error} If only one sample fails, look for a squeeze() that drops the batch dimension."
        ) from error


@check
def inputs_unchanged(case: Specimen) -> None:
    """Neither the input nor the parameters are changed in place."""
    x, drawn, other = case.input(), case.draw(), case.draw(1)
    first, second = copy_of(drawn), copy_of(other)
    case.step.apply(x, first)
    require(
        x.equal(case.input()), "`apply` changed x, which the other view shares. Write x * a, not x *= a, or clone it."
    )
    with blaming(case.step.id, "relative"):
        case.plugin.relative(first, second)
    unchanged = as_rows(first).equal(as_rows(drawn)) and as_rows(second).equal(as_rows(other))
    require(unchanged, "`apply` or `relative` changed the parameters in place. Compute new tensors.")


@check
def apply_is_pure(case: Specimen) -> None:
    """The same input and parameters give the same output."""
    x, params = case.input(), case.draw()
    require(
        close(case.apply(x, params), case.apply(x, params)),
        "Two calls of `apply` with the same parameters differ. Draw everything in `sample`, and keep no state.",
    )


def _global_states() -> tuple[object, ...]:
    return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()


@check
def no_global_random(case: Specimen) -> None:
    """`sample` draws from its `rng` alone."""
    draws = []
    for seed in range(2):
        with seeded_globals(seed):
            before = _global_states()
            draws.append(as_rows(case.plugin.sample(case.shape(), generator("the same"))))
            require(
                before == _global_states(),
                "`sample` uses a global generator. Pass generator=rng to torch's functions; for NumPy, use "
                "np.random.default_rng(int(torch.randint(2**62, (), generator=rng))).",
            )
    require(draws[0].equal(draws[1]), "`sample` gave two results for the same `rng`. Take all randomness from it.")


@check
def draws_differ(case: Specimen) -> None:
    """Samples get their own draws, and each step new ones."""
    rows = as_rows(case.draw())
    require(
        len(rows.unique(dim=0)) > 1,
        "Every sample got the same parameters. Draw `shape.batch` values, or set `p` below 1 for a fixed transform.",
    )
    require(not rows.equal(as_rows(case.draw(1))), "Another `rng` gave the same draw. Use it instead of a fixed seed.")


@check
def frames_alike(case: Specimen) -> None:
    """All frames of a clip are treated alike."""
    if (case.spec.modality, case.plugin.stage) != ("video", "input"):
        raise NotApplicable("it changes no pixels of a video")
    x = case.input()
    result = case.apply(x[:, :1].expand_as(x), case.draw())
    require(
        close(result, result[:, :1].expand_as(result)),
        "The frames of a still clip came out different, which looks like motion. Draw once per clip; "
        "augenc.per_sample and augenc.per_frame spread a draw over the frames.",
    )


@check
def parameters_are_applied(case: Specimen) -> None:
    """The reported parameters, and nothing else, decide what happens to each sample."""
    x, params = case.input(), case.draw()
    result = case.apply(x, params)
    other = case.fresh_step()
    other.draw(case.shape(), "another step")
    require(
        close(other.apply(x.clone(), copy_of(params)), result),
        "Replaying the parameters after another draw gave another result. Return every draw from `sample`; store none.",
    )
    reversed_params = {key: value.flip(0) for key, value in params.items()}
    require(
        close(case.apply(x.flip(0), reversed_params).flip(0), result),
        "A sample's result depends on its place in the batch. Apply row i of the parameters to sample i.",
    )
    # One input for all: a large group that looks the same must also report the same.
    groups = case.apply(x[:1].expand_as(x), params).flatten(1).unique(dim=0, return_inverse=True)[1]
    reports = as_rows(params)
    most = max(len(reports[groups == group].unique(dim=0)) for group in groups.unique())
    require(
        most <= BATCH // 3,
        f"{most} of {BATCH} samples reported different parameters but came out the same. Clamp and round in `sample`, "
        "and leave skipping to `p`, so that the parameters are what was applied.",
    )


@check
def identity(case: Specimen) -> None:
    """The parameters of a skipped sample change nothing."""
    if case.plugin.resizes:
        raise NotApplicable("it always resizes")
    try:
        case.step.check_identity(case.input(), case.draw())
    except PluginError:
        if case.step.p < 1 or case.component.identity is not Augmentation.identity:
            raise
        raise NotApplicable("it is never skipped; to allow p < 1, add an `identity` method") from None


@check
def relative_identity(case: Specimen) -> None:
    """`relative(p, p)` is the identity: the same, whatever p is."""
    params = case.draw()
    relative = case.relative(params, params)
    require(
        isinstance(relative, dict)
        and all(isinstance(v, Tensor) and v.shape[:1] == (BATCH,) for v in relative.values()),
        "`relative` must return a dict of tensors with one row per sample.",
    )
    rows = as_rows(relative)
    require(
        close(rows, rows[:1].expand_as(rows)),
        "relative(p, p) depends on p, so the first view's token gives its parameters away. "
        "Return what leads from `first` to `second`, such as second - first.",
    )


@check
def embedder(case: Specimen) -> None:
    """The embedder is finite, tells different parameters apart, and gets gradients."""
    if not case.plugin.encodable():
        raise NotApplicable("it has no embedder")
    first, second = case.draw(), case.draw(1)
    relatives = [case.relative(first, second), case.relative(first, first)]
    with blaming(case.step.id, "embedder"), seeded_globals("embedder"):
        module = case.plugin.embedder(TOKEN_WIDTH).eval()
        tokens, unchanged = (module(relative) for relative in relatives)
    expected = [BATCH, TOKEN_WIDTH]
    require(list(tokens.shape) == expected, f"It returned {list(tokens.shape)}. Return [B, width], here {expected}.")
    require(
        tokens.isfinite().all() and unchanged.isfinite().all(),
        "It returned NaN or infinity. Relative parameters can be zero or negative, so guard logs and divisions.",
    )
    require(
        close(*map(as_rows, relatives)) or not close(tokens, tokens[:1].expand_as(tokens)),
        "Different parameters gave the same token. Feed them to a layer, as augenc.embedders.Continuous does.",
    )
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    require(bool(weights) and tokens.requires_grad, "No gradient reaches it. Give it weights, and do not detach them.")
    (tokens * torch.randn(expected, generator=generator("gradient"))).sum().backward()
    idle = [name for name, weight in weights.items() if weight.grad is None or not weight.grad.isfinite().all()]
    require(not idle, f"No finite gradient reaches {', '.join(idle)}. Use these weights in `forward`, or remove them.")


@check
def fusion(case: Specimen) -> None:
    """A description for the fused renderer agrees with `apply`."""
    x, params = case.input(), case.draw()
    is_fusable = case.plugin.stage == "input" and case.spec.modality != "sensor"
    operations = case.step.describe(params, case.shape()) if is_fusable else None
    if operations is None:
        raise NotApplicable("it does not describe itself")
    fused, reference = run_operations(x, operations, case.spec.size), case.apply(x, params)
    require(fused.shape == reference.shape, "`describe` and `apply` give different shapes. A Box needs resizes = True.")
    gap = float((fused - reference).abs().max())
    require(
        gap <= FUSION_TOLERANCE, f"`describe` and `apply` differ by up to {gap:.3f}. Fix one, or remove `describe`."
    )


@check
def options_survive_json(case: Specimen) -> None:
    """The options come back the same from a run's `config.json`."""
    try:
        stored = json.dumps(case.options.model_dump(mode="json"), allow_nan=False)
        survived = type(case.options).model_validate(json.loads(stored)) == case.options
    except (TypeError, ValueError, RuntimeError):
        survived = False
    require(
        survived, "The options do not come back from JSON. Declare them as numbers, text, booleans or tuples of those."
    )
