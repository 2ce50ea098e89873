"""Which weights are trained and how fast: frozen blocks, parameter groups, optimisers and the schedule."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from augenc.config.models import TrainOptions
from augenc.errors import AugencError
from augenc.models.backbone import Backbone
from augenc.objectives.objective import Objective


def freeze_below(backbone: Backbone, unfreeze: int | None) -> None:
    """Freeze all but the backbone's last `unfreeze` blocks. None freezes nothing."""
    if unfreeze == 0:
        backbone.requires_grad_(False)
    elif unfreeze:
        for weight, depth in _depths(backbone, "backbone.unfreeze", unfreeze).items():
            weight.requires_grad_(weight.requires_grad and depth < unfreeze)


def block_rates(backbone: Backbone, options: TrainOptions) -> dict[nn.Parameter, float]:
    """Each weight's rate as a share of `train.lr`."""
    top = (options.backbone_lr or options.lr) / options.lr
    if options.block_decay == 1:
        return dict.fromkeys(backbone.parameters(), top)
    depths = _depths(backbone, "train.block_decay", 1)
    return {weight: top * options.block_decay**depth for weight, depth in depths.items()}


def _depths(backbone: Backbone, key: str, fewest_blocks: int) -> dict[nn.Parameter, int]:
    """Each weight's block, counted from 0 at the last. A weight outside the blocks goes with the block before it."""
    blocks = backbone.ordered_blocks()
    if len(blocks) < fewest_blocks:
        fix = "Lower it" if blocks else "Give it an `ordered_blocks` method"
        raise AugencError(f"{key}: the backbone {backbone.name} has {len(blocks)} blocks. {fix}, or remove the key.")
    of_block = {weight: depth for depth, block in enumerate(reversed(blocks)) for weight in block.parameters()}
    depths, depth = {}, len(blocks)
    for weight in backbone.parameters():
        depths[weight] = depth = of_block.get(weight, depth)
    return depths


def _parameter_groups(
    model: nn.Module, options: TrainOptions, rates: Mapping[nn.Parameter, float]
) -> list[dict[str, Any]]:
    """The trained parameters, by their decay, their share of the rate, and whether they wait for the head."""
    scales: dict[nn.Parameter, float] = defaultdict(lambda: 1.0, rates)
    exempt = set()
    for owner in (module for module in model.modules() if isinstance(module, Backbone | Objective)):
        for group in owner.parameter_groups():
            for parameter in group.parameters:
                scales[parameter] *= group.lr_scale
                if not group.decay:
                    exempt.add(parameter)
    members = defaultdict(list)
    for parameter in model.parameters():
        if parameter.requires_grad:
            after_head = options.head_warmup > 0 and parameter in rates
            members[parameter.dim() > 1 and parameter not in exempt, scales[parameter], after_head].append(parameter)
    # timm's LARS skips the trust ratio where the decay is 0. That is right for biases, but not for other weights.
    return [
        {
            "params": members[decays, scale, after_head],
            "weight_decay": options.weight_decay * decays,
            "lr_scale": scale,
            "always_adapt": decays,
            "after_head": after_head,
        }
        for decays, scale, after_head in sorted(members, reverse=True)
    ]


def make_optimizer(
    model: nn.Module, options: TrainOptions, rates: Mapping[nn.Parameter, float]
) -> torch.optim.Optimizer:
    """Build the optimiser of `train.optimizer`. `rates` are those of the backbone's weights, from `block_rates`."""
    groups = _parameter_groups(model, options, rates)
    if not groups:
        raise AugencError("There is nothing to train: the backbone is frozen, and the objective has no weights.")
    if options.optimizer == "adamw":
        return torch.optim.AdamW(groups, options.lr, fused=True)
    if options.optimizer == "sgd":
        return torch.optim.SGD(groups, options.lr, options.momentum)
    from timm.optim import Lars

    return Lars(groups, options.lr, options.momentum)


def learning_rate(step: int, total: int, options: TrainOptions) -> float:
    """The rate of step `step`, counted from 0. It depends on nothing else, so a resumed run gets the same."""
    warmup = round(options.warmup * total)
    if step < warmup:
        return options.lr * (step + 1) / warmup
    if options.schedule == "constant":
        return options.lr
    return options.lr * (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
