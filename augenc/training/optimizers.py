"""Optimisers and the learning-rate schedule."""

import math

import torch
from torch import nn

from augenc.config.models import TrainOptions


def make_optimizer(model: nn.Module, options: TrainOptions) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups: list[dict] = [
        {"params": [p for p in trained if p.dim() > 1], "weight_decay": options.weight_decay},
        {"params": [p for p in trained if p.dim() <= 1], "weight_decay": 0.0},
    ]
    if options.optimizer == "adamw":
        return torch.optim.AdamW(groups, options.lr, fused=True)
    if options.optimizer == "sgd":
        return torch.optim.SGD(groups, options.lr, options.momentum)
    from timm.optim import Lars

    # timm skips the trust ratio where the decay is 0. That is right for biases, but not for weights without decay.
    groups[0]["always_adapt"] = True
    return Lars(groups, options.lr, options.momentum)


def learning_rate(step: int, total: int, options: TrainOptions) -> float:
    """The rate of step `step`, counted from 0. It depends on nothing else, so a resumed run gets the same."""
    warmup = round(options.warmup * total)
    if step < warmup:
        return options.lr * (step + 1) / warmup
    if options.schedule == "constant":
        return options.lr
    return options.lr * (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
