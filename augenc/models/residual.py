"""What the 3D and 1D ResNets share."""

from torch import Tensor, nn

from augenc.plugin.contract import FeaturePoint, stage_points


class Residual(nn.Module):
    """A branch that ends in a normalisation, added to its shortcut."""

    def __init__(self, branch: nn.Sequential, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu_()


def residual_points(stages: nn.Sequential) -> list[FeaturePoint]:
    return stage_points(
        [(stage, [block.branch[-1] for block in stage.modules() if isinstance(block, Residual)]) for stage in stages]
    )
