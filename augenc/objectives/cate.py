from pydantic import Field
from torch import Tensor

from augenc.objectives.losses import info_nce
from augenc.objectives.objective import Objective
from augenc.objectives.paired import PairedObjective, PairedOptions
from augenc.plugin.hooks import hookimpl


class CateOptions(PairedOptions):
    temperature: float = Field(0.1, gt=0, description="Divides the cosine similarities.")


class Cate(PairedObjective):
    """Contrastive learning with augmentation encodings. With nothing encoded, it is SimCLR."""

    name = "cate"
    Options = CateOptions

    def compare(self, plain: Tensor, conditioned: Tensor) -> Tensor:
        return info_nce(plain, conditioned, self.options.temperature)


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Cate]
