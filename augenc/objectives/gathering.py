"""Other processes' rows, for a loss in augenc's loop or in anyone's."""

from torch import Tensor

from augenc import ranks


def gather(rows: Tensor) -> tuple[Tensor, slice]:
    """The rows [b, ...] of all ranks in order, [B, ...], with gradients, and the place of this rank's among them.

    It also works in a process group that you or Lightning started. All ranks must call it, and
    `DistributedDataParallel` then leaves the gradient of the mean of their losses. One process gets its own rows back.
    """
    with ranks.in_foreign_group():
        return ranks.gather(rows)
