import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc.models.backbone import ParameterGroup
from augenc.objectives.objective import Objective
from augenc.objectives.paired import MomentumObjective, MomentumOptions
from augenc.plugin.hooks import hookimpl

# Nothing here pushes samples apart. A head as quick as the predictor gives up most of its directions in a short run.
HEAD_RATE = 0.05


class ByolOptions(MomentumOptions):
    memory: float = Field(0.004, gt=0, le=1, description=MomentumOptions.model_fields["memory"].description)


class Byol(MomentumObjective):
    """BYOL with encodings: given how two views differ, predict from one what a momentum teacher makes of the other."""

    name = "byol"
    Options = ByolOptions

    def compare(self, plain: Tensor, conditioned: Tensor) -> Tensor:
        return 2 - 2 * F.cosine_similarity(plain, conditioned).mean()

    def parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.head.parameters()), lr_scale=HEAD_RATE)]


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Byol]
