"""Activation checkpointing: keep only each block's input, and run the block again in the backward pass."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint

from augenc.errors import AugencError
from augenc.models.encoder import Encoder
from augenc.training.batch_norm import frozen_statistics
from augenc.training.patching import patched


def blocks_of(encoder: Encoder) -> list[nn.Module]:
    """The blocks of each stage, or the stage itself if it consists of single layers."""
    stages = [point.module for point in encoder.feature_points() if point.position == "output"]
    if not stages:
        raise AugencError(
            f"train.recompute: the backbone {encoder.backbone.name} marks no stages. Use train.micro_batch instead."
        )
    blocks: list[nn.Module] = []
    for stage in stages:
        children = list(stage.children())
        blocks += children if children and all(list(child.children()) for child in children) else [stage]
    return blocks


def recomputing(blocks: list[nn.Module]) -> AbstractContextManager[None]:
    def contexts(block: nn.Module) -> tuple[AbstractContextManager[None], ...]:
        return nullcontext(), frozen_statistics(block)

    return patched(
        (block, "forward", partial(checkpoint, block.forward, use_reentrant=False, context_fn=partial(contexts, block)))
        for block in blocks
    )
