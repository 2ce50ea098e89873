from pydantic import Field
from torch import Tensor

from augenc.objectives.losses import info_nce
from augenc.objectives.objective import Objective
from augenc.objectives.paired import MomentumObjective, MomentumOptions
from augenc.plugin.hooks import hookimpl


class MocoOptions(MomentumOptions):
    temperature: float = Field(0.1, gt=0, description="Divides the cosine similarities.")


class Moco(MomentumObjective):
    """MoCo v3 with encodings: pick the other view out of what a momentum teacher makes of the batch."""

    name = "moco"
    Options = MocoOptions

    def compare(self, plain: Tensor, conditioned: Tensor) -> Tensor:
        return 2 * self.options.temperature * info_nce(conditioned, plain, self.options.temperature)


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Moco]
