import torch.nn.functional as F
from torch import Tensor

from augenc.objectives.objective import Objective
from augenc.objectives.taught import TaughtObjective, TaughtOptions
from augenc.plugin.hooks import hookimpl


class Byol(TaughtObjective):
    """BYOL with encodings: told how two views differ, predict from one what a momentum teacher makes of the other."""

    name = "byol"
    gives_way = True
    Options = TaughtOptions

    def compare(self, plain: Tensor, told: Tensor) -> Tensor:
        return 2 - 2 * F.cosine_similarity(plain, told).mean()


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Byol]
