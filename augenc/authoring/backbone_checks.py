"""The conformance checks of a backbone."""

import math
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from augenc.authoring.checks import (
    Case,
    Checks,
    NotApplicable,
    close,
    options_survive_json,
    require,
    some,
    without_gradient,
)
from augenc.models.backbone import Backbone, checked_normalization
from augenc.models.own_module import OwnModule
from augenc.seeds import generator, seeded_globals

BATCH = 5

CHECKS = Checks()
check = CHECKS.add


def _build(case: Case, seed: int = 0) -> Backbone:
    if case.component is OwnModule:
        raise NotApplicable("it stands for a module that is passed in Python")
    with seeded_globals(seed):
        return case.component(case.options, case.spec)


def _input(case: Case, seed: int = 0) -> Tensor:
    return torch.randn(BATCH, *case.spec.sample_shape, generator=generator("backbone", seed))


def _call_order(backbone: Backbone, x: Tensor) -> list[nn.Module]:
    """Its modules, in the order in which they first run."""
    called: dict[nn.Module, None] = {}
    with ExitStack() as hooks, torch.no_grad():
        for module in backbone.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda module, _: called.setdefault(module)))
        backbone(x)
    return list(called)


@check
@torch.no_grad()
def features(case: Case) -> None:
    """It returns finite features [B, `features`], in eval mode also for one sample."""
    backbone, x = _build(case), _input(case)
    width = getattr(backbone, "features", None)
    require(isinstance(width, int), "It has no `features`. Set self.features to the output's width in `__init__`.")
    for training, batch in ((True, x), (False, x), (False, x[:1])):
        output = backbone.train(training)(batch.clone())
        require(isinstance(output, Tensor), f"It returned a {type(output).__name__}. Return one tensor [B, features].")
        require(
            output.shape == (len(batch), width),
            f"It turned {list(batch.shape)} into {list(output.shape)}, but `features` is {width}. Return "
            "[B, features]: correct self.features, pool the other axes, and keep the batch from any squeeze().",
        )
        require(output.isfinite().all(), "It returned NaN or infinity. Its input is normalised, so it can be negative.")


@check
def normalization(case: Case) -> None:
    """`normalization` is None, or a mean and a positive deviation per channel."""
    checked_normalization(_build(case))


@check
@torch.no_grad()
def eval_is_repeatable(case: Case) -> None:
    """In eval mode, the same input gives the same features."""
    backbone = _build(case).eval()
    require(
        close(backbone(_input(case)), backbone(_input(case))),
        "Two calls in eval mode differ. Draw and update only if self.training, as in F.dropout(x, p, self.training).",
    )


@check
@torch.no_grad()
def samples_are_independent(case: Case) -> None:
    """In eval mode, a sample's features do not depend on the rest of its batch."""
    backbone, x, others = _build(case).eval(), _input(case), 3 * _input(case, 1) + 1
    others[2] = x[2]
    require(
        close(backbone(x)[2], backbone(others)[2]),
        "A sample's features changed with the rest of its batch. Look for statistics over the batch, a reshape that "
        "should be a permute, or a recurrent or attention layer without batch_first=True.",
    )


@check
def gradients(case: Case) -> None:
    """Every trainable weight gets a finite gradient."""
    backbone = _build(case).train()
    if not any(weight.requires_grad for weight in backbone.parameters()):
        raise NotApplicable("it has no trainable weights")
    output = backbone(_input(case))
    if output.requires_grad:
        (output * torch.randn_like(output)).sum().backward()
    idle = without_gradient(backbone)
    require(
        not idle,
        f"No finite gradient reaches {some(idle)}, which stops training on several ranks. Use these weights in "
        "`forward` without detaching them, remove them, or freeze them with requires_grad_(False).",
    )


@check
@torch.no_grad()
def state_is_saved(case: Case) -> None:
    """Another instance gives the same features once it has loaded the `state_dict`."""
    backbone, other = _build(case), _build(case, seed=1)
    backbone.train()(2 * _input(case, 1) + 1)
    other.load_state_dict(backbone.state_dict())
    require(
        close(backbone.eval()(_input(case)), other.eval()(_input(case))),
        "A saved and loaded copy gives other features. Keep tensors with register_buffer or as nn.Parameter, and "
        "layers in an nn.ModuleList, not in a plain list.",
    )


@check
def blocks(case: Case) -> None:
    """`ordered_blocks` are separate parts of it that run in this order, with no weights left out between them."""
    backbone = _build(case).eval()
    listed = backbone.ordered_blocks()
    if not listed:
        raise NotApplicable("to allow freezing and train.recompute, add `ordered_blocks`")
    order, names = _call_order(backbone, _input(case)), {module: name for name, module in backbone.named_modules()}
    idle = [names.get(block, type(block).__name__) for block in listed if block not in order]
    require(not idle, f"`forward` never calls the blocks {some(idle)}. List its own modules, not copies or containers.")
    members = [module for block in listed for module in block.modules()]
    require(
        all(members.count(block) == 1 for block in listed),
        "A block is listed twice, or lies within another. List each part once.",
    )
    places = [order.index(block) for block in listed]
    require(places == sorted(places), "The blocks run in another order. List them from input to output.")
    covered = {weight for block in listed for weight in block.parameters()}
    missed = [names[layer] for layer in order[places[0] : places[-1]] if set(layer.parameters(False)) - covered]
    require(not missed, f"No block holds {some(missed)}, which run between blocks. Add them to `ordered_blocks`.")


@check
def parameter_groups(case: Case) -> None:
    """`parameter_groups` hold its own parameters, the same on each call, with rates of 0 or more."""
    backbone = _build(case)
    groups = [(group.lr_scale, list(group.parameters)) for group in backbone.parameter_groups()]
    if not groups:
        raise NotApplicable("it has none")
    own = set(backbone.parameters())
    for scale, members in groups:
        require(0 <= scale < math.inf, f"A group has lr_scale = {scale}. Give a number of 0 or more.")
        require(
            own.issuperset(members),
            "A group holds something other than the backbone's parameters, so its rate reaches nothing. "
            "Pass layer.parameters(), not modules, names or copies.",
        )
    require(
        [set(group.parameters) for group in backbone.parameter_groups()] == [set(members) for _, members in groups],
        "A second call misses parameters. Build the groups anew in each call, or keep them as lists.",
    )


@check
@torch.no_grad()
def feature_points(case: Case) -> None:
    """Each feature point is passed by feature maps [B, C, ...], and counts its stage from 1."""
    backbone = _build(case).eval()
    points = backbone.feature_points()
    if not points:
        raise NotApplicable("to allow feature-stage augmentations, add `feature_points`")
    seen: dict[int, object] = {}

    def note(number: int, maps: Tensor) -> Tensor:
        seen[number] = maps
        return maps

    with ExitStack() as hooks:
        for number, point in enumerate(points):
            hooks.enter_context(point.attach(partial(note, number)))
        backbone(_input(case))
    for number, point in enumerate(points):
        require(1 <= point.stage <= point.stages, f"A point is in stage {point.stage} of {point.stages}. Count from 1.")
        require(
            isinstance(maps := seen.get(number), Tensor) and len(maps) % BATCH == 0,
            f"No feature maps pass the {point.position} point of stage {point.stage}. Mark a module that `forward` "
            "calls, and that takes and returns one tensor with the batch first.",
        )


check(options_survive_json)
