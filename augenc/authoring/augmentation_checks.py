"""The conformance checks of an augmentation."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augenc.authoring.checks import Checks, NotApplicable, close, options_survive_json, require, some, without_gradient
from augenc.config.models import AugmentationChoice
from augenc.errors import PluginError
from augenc.plugin.augmentation import Augmentation, Params, Shape, kind_of
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import blaming
from augenc.plugin.windows import window_at
from augenc.seeds import generator, seeded_globals
from augenc.views.fused import plan_passes
from augenc.views.render import follow
from augenc.views.step import Step

# Sizes differ from each other and from the batch, so that a mixed-up axis shows.
SOURCE_FRAME = (28, 36)
FEATURE_MAPS = {"TCHW": (8, 4, 5, 7), "CHW": (8, 5, 7), "TC": (8, 20), "C": (8,)}
BATCH = 48

FUSION_TOLERANCE = 2e-3
TOKEN_WIDTH = 20

CHECKS = Checks()
check = CHECKS.add


class AugmentationCase:
    """An augmentation under test, set up on small random data of one modality."""

    def __init__(
        self, component: type[Augmentation], options: Any, choice: AugmentationChoice, spec: InputSpec
    ) -> None:
        self.component, self.options, self.choice, self.spec = component, options, choice, spec
        self.step = self.fresh_step()
        self.plugin = self.step.plugin

    @property
    def changes_pixels(self) -> bool:
        return self.plugin.stage == "input" and self.spec.handler.has_pixels

    def fresh_step(self) -> Step:
        return Step(self.component, self.options, self.choice, self.spec)

    def input(self, batch: int = BATCH) -> Tensor:
        """What `apply` gets in the plugin's stage."""
        rng, spec = generator("specimen"), self.spec
        if self.plugin.stage == "time":
            return window_at(torch.full((batch,), spec.span), spec)
        if self.plugin.stage == "feature":
            return torch.randn(batch, *FEATURE_MAPS[spec.handler.axes], generator=rng)
        if not spec.handler.has_pixels:
            return torch.randn(batch, *spec.sample_shape, generator=rng)
        # Uneven brightness and a limited range give tone curves and equalisers something to change.
        return 0.1 + 0.8 * torch.rand(batch, *spec.sample_shape[:-2], *SOURCE_FRAME, generator=rng) ** 2

    def shape(self, batch: int = BATCH) -> Shape:
        if self.plugin.stage == "time":
            return Shape.of_times(self.input(batch), torch.full((batch,), 3 * self.spec.span))
        return Shape((batch,) if self.plugin.stage == "feature" else (batch, *self.input(1).shape[1:]))

    def draw(self, seed: int = 0, batch: int = BATCH) -> Params:
        return self.step.draw(self.shape(batch), seed)

    def apply(self, x: Tensor, params: Params) -> Tensor:
        """Apply the step to copies, so that a plugin that works in place fails only the check for that."""
        return self.step.apply(x.clone(), copy_of(params))

    def relative(self, first: Params, second: Params) -> Params:
        with blaming(self.step.id, "relative"):
            return self.plugin.relative(copy_of(first), copy_of(second))


def copy_of(params: Params) -> Params:
    return {key: value.clone() for key, value in params.items()}


def as_rows(params: Params, batch: int = BATCH) -> Tensor:
    """All numbers of each sample, [B, N]."""
    return torch.cat([torch.zeros(batch, 1), *(value.reshape(batch, -1).double() for value in params.values())], dim=1)


@check
def shapes(case: AugmentationCase) -> None:
    """Parameters have a row per sample. `apply` is finite, and keeps shape, dtype and a feature map's gradient."""
    x, params = case.input(), case.draw()
    require(case.apply(x, params).isfinite().all(), "`apply` returned NaN or infinity. Guard its divisions and logs.")
    if case.plugin.stage == "feature":
        case.apply(x.clone().requires_grad_(), params)
    dtype = case.plugin.apply(x, params).dtype
    require(dtype == torch.float32, f"`apply` turned float32 into {dtype}. Return the dtype of x: result.to(x.dtype).")


@check
def batch_of_one(case: AugmentationCase) -> None:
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
def inputs_unchanged(case: AugmentationCase) -> None:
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
def apply_is_pure(case: AugmentationCase) -> None:
    """The same input and parameters give the same output."""
    x, params = case.input(), case.draw()
    require(
        close(case.apply(x, params), case.apply(x, params)),
        "Two calls of `apply` with the same parameters differ. Draw everything in `sample`, and keep no state.",
    )


def _global_states() -> tuple[object, ...]:
    return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()


@check
def no_global_random(case: AugmentationCase) -> None:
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
def draws_differ(case: AugmentationCase) -> None:
    """Samples get their own draws, and each step new ones."""
    rows = as_rows(case.draw())
    require(
        len(rows.unique(dim=0)) > 1,
        "Every sample got the same parameters. Draw `shape.batch` values, or set `p` below 1 for a fixed transform.",
    )
    require(not rows.equal(as_rows(case.draw(1))), "Another `rng` gave the same draw. Use it instead of a fixed seed.")


@check
def frames_alike(case: AugmentationCase) -> None:
    """All frames of a clip are treated alike."""
    if not (case.changes_pixels and case.spec.handler.has_time):
        raise NotApplicable("it changes no pixels of a clip")
    x = case.input()
    result = case.apply(x[:, :1].expand_as(x), case.draw())
    require(
        close(result, result[:, :1].expand_as(result)),
        "The frames of a still clip came out different, which looks like motion. Draw once per clip; "
        "augenc.per_sample and augenc.per_frame spread a draw over the frames.",
    )


@check
def pixel_range(case: AugmentationCase) -> None:
    """Pixels stay in [0, 1], also where the input is black or white."""
    if not case.changes_pixels:
        raise NotApplicable("it changes no pixels")
    x, params = case.input(), case.draw()
    inputs = {"ordinary": x, "black and white": x.round(), "black": torch.zeros_like(x), "white": torch.ones_like(x)}
    for name, pixels in inputs.items():
        result = case.apply(pixels, params)
        require(result.isfinite().all(), f"`apply` returned NaN or infinity for {name} pixels. Guard its divisions.")
        require(
            close(result, result.clamp(0, 1)),
            f"`apply` turned {name} pixels into values from {result.min():.3g} to {result.max():.3g}, but later steps "
            "expect [0, 1]. End it with .clamp(0, 1).",
        )


@check
def parameters_are_applied(case: AugmentationCase) -> None:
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
def identity(case: AugmentationCase) -> None:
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
def relative_identity(case: AugmentationCase) -> None:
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
def relative_composes(case: AugmentationCase) -> None:
    """`compose(first, relative(first, second))` has the effect of `second`."""
    x, first, second = case.input(), case.draw(), case.draw(1)
    relative = case.relative(first, second)
    advice = "Make `relative` return the change that leads from `first` to `second`, and `compose` carry it out."
    try:
        with blaming(case.step.id, "compose"):
            composed = case.plugin.compose(copy_of(first), relative)
        if composed is None:
            raise NotApplicable("to have `relative` checked, add `compose(first, relative)`, which returns `second`")
        result = case.apply(x, composed)
    except PluginError as error:
        raise PluginError(f"What `relative` returned cannot be composed and applied. {error} {advice}") from error
    require(close(result, case.apply(x, second), 1e-3), f"`compose` does not lead back to the second view. {advice}")


def _products(value: Tensor) -> tuple[Callable[[Tensor, Tensor], Tensor], str] | None:
    """If each row is a permutation or a rotation: how two are chained, and the formula for what lies between two."""
    size = value.shape[-1]
    if value.dim() == 2 and size > 2 and (value.sort().values == torch.arange(size)).all():
        return lambda a, b: a.gather(1, b.long()), "permutations. Return first.argsort(dim=1).gather(1, second)"
    is_square = value.shape[1:] == (size, size) and size > 1 and value.is_floating_point()
    if is_square and close(value @ value.mT, torch.eye(size, dtype=value.dtype).expand_as(value)):
        return torch.matmul, "rotations. Return second @ first.mT"
    return None


@check
def relative_chains(case: AugmentationCase) -> None:
    """Permutations and rotation matrices are not subtracted: the same change gives the same `relative` anywhere."""
    first, second, third = case.draw(), case.draw(1), case.draw(2)
    found = {key: product for key, value in first.items() if (product := _products(value))}
    if not (found and case.plugin.encodable()):
        raise NotApplicable("it encodes no permutation or rotation matrix")
    expected = as_rows(case.relative(first, second))
    for key, (chain, advice) in found.items():
        # Which side leaves the change as it is depends on the plugin's convention.
        before = [params | {key: chain(third[key], params[key])} for params in (first, second)]
        after = [params | {key: chain(params[key], third[key])} for params in (first, second)]
        if not any(close(as_rows(case.relative(*pair)), expected, 1e-3) for pair in (before, after)):
            # Only a plugin with `compose` claims that its `relative` is the whole change.
            raise (NotApplicable if case.component.compose is Augmentation.compose else PluginError)(
                f"The same change of '{key}' gives another `relative` from another start, so its token says little. "
                f"A difference does not suit {advice} for it from `relative`, with a `compose` to match."
            )


@check
def kinds(case: AugmentationCase) -> None:
    """`kinds` and `periods` name relative parameters, and fit their values."""
    plugin, relative = case.plugin, case.relative(case.draw(), case.draw(1))
    for key in plugin.kinds:
        require(key in relative, f"`kinds` has '{key}', which `relative` does not return. Use: {some(relative)}.")
        kind, value = kind_of(plugin, key, relative[key]), relative[key]
        if kind in ("continuous", "angle"):
            require(
                value.is_floating_point(),
                f"'{key}' is declared {kind}, but is {value.dtype}. Return floats, or declare it whole or categorical.",
            )
        else:
            require(
                close(value.double(), value.double().round()),
                f"'{key}' is declared {kind}, but has fractions. Round it in `sample`, or declare it continuous.",
            )
    for key, period in plugin.periods.items():
        require(
            plugin.kinds.get(key) == "angle" and period > 0,
            f"`periods` has '{key}': {period}. Give periods above 0, and only for keys whose kind is 'angle'.",
        )


@check
def embedder(case: AugmentationCase) -> None:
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
        close(as_rows(relatives[0]), as_rows(relatives[1])) or not close(tokens, tokens[:1].expand_as(tokens)),
        "Different parameters gave the same token. Feed them to a layer, as augenc.embedders.Continuous does.",
    )
    trainable = any(weight.requires_grad for weight in module.parameters())
    require(trainable and tokens.requires_grad, "No gradient reaches it. Give it weights, and do not detach them.")
    (tokens * torch.randn(expected, generator=generator("gradient"))).sum().backward()
    idle = without_gradient(module)
    require(not idle, f"No finite gradient reaches {some(idle)}. Use these weights in `forward`, or remove them.")


@check
def tokens_bear_noise(case: AugmentationCase) -> None:
    """A trace of noise on a continuous parameter, as the guard against shortcuts adds, barely moves the token."""
    if not case.plugin.encodable():
        raise NotApplicable("it has no embedder")
    first = case.draw()
    with seeded_globals("embedder"):
        module = case.plugin.embedder(TOKEN_WIDTH).eval()
    for relative in (case.relative(first, case.draw(1)), case.relative(first, first)):
        tokens = module(relative)
        for key, value in relative.items():
            if kind_of(case.plugin, key, value) in ("continuous", "angle"):
                require(
                    all(close(module(relative | {key: value + noise}), tokens, 0.1) for noise in (-1e-6, 1e-6)),
                    f"The embedder reads '{key}' in steps, so the noise that continuous parameters get in training "
                    f'gives wrong tokens. Write kinds = {{"{key}": "whole"}}, or use augenc.embedders.Continuous.',
                )


@check
def fusion(case: AugmentationCase) -> None:
    """A description for the fused renderer agrees with `apply`."""
    x, params = case.input(), case.draw()
    operations = case.step.describe(params, case.shape()) if case.changes_pixels else None
    if operations is None:
        raise NotApplicable("it does not describe itself")
    passes = plan_passes(operations, len(x), x.shape[-2], x.shape[-1], case.spec.size) if operations else []
    fused, reference = follow([*passes], x), case.apply(x, params)
    require(fused.shape == reference.shape, "`describe` and `apply` give different shapes. A Box needs resizes = True.")
    gap = float((fused - reference).abs().max())
    require(
        gap <= FUSION_TOLERANCE, f"`describe` and `apply` differ by up to {gap:.3f}. Fix one, or remove `describe`."
    )


check(options_survive_json)
