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
    blocks = encoder.backbone.ordered_blocks()
    if not blocks:
        raise AugencError(
            f"train.recompute: the backbone {encoder.backbone.name} marks no stages or blocks. Give it an "
            "`ordered_blocks` method, or use train.micro_batch instead."
        )
    return blocks


def recomputing(blocks: list[nn.Module]) -> AbstractContextManager[None]:
    def contexts(block: nn.Module) -> tuple[AbstractContextManager[None], ...]:
        return nullcontext(), frozen_statistics(block)

    return patched(
        (block, "forward", partial(checkpoint, block.forward, use_reentrant=False, context_fn=partial(contexts, block)))
        for block in blocks
    )
