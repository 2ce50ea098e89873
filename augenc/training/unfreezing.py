"""How much of a backbone is trained, and how fast, so that pretrained weights are not ruined."""

from torch import nn

from augenc.config.models import TrainOptions
from augenc.errors import AugencError
from augenc.models.backbone import Backbone


def freeze_below(backbone: Backbone, unfreeze: int | None) -> None:
    """Leave only that many of its last blocks to be trained."""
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
    """0 for the last block. A weight outside the blocks goes with the block before it, or else lies below them all."""
    blocks = backbone.ordered_blocks()
    if len(blocks) < fewest_blocks:
        fix = "Lower it" if blocks else "Give it an `ordered_blocks` method"
        raise AugencError(f"{key}: the backbone {backbone.name} has {len(blocks)} blocks. {fix}, or remove the key.")
    of_block = {weight: depth for depth, block in enumerate(reversed(blocks)) for weight in block.parameters()}
    depths, depth = {}, len(blocks)
    for weight in backbone.parameters():
        depths[weight] = depth = of_block.get(weight, depth)
    return depths
