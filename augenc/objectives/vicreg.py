import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc.objectives.objective import Objective
from augenc.objectives.paired import PairedObjective, PairedOptions
from augenc.plugin.hooks import hookimpl


class VicregOptions(PairedOptions):
    invariance: float = Field(25.0, ge=0, description="The weight of the distance between the two views.")
    variance: float = Field(25.0, ge=0, description="The weight of keeping each dimension's deviation at 1.")
    covariance: float = Field(1.0, ge=0, description="The weight of keeping the dimensions uncorrelated.")


class Vicreg(PairedObjective):
    """VICReg with encodings: bring two views together, and keep the batch spread over uncorrelated dimensions."""

    name = "vicreg"
    Options = VicregOptions

    def compare(self, plain: Tensor, conditioned: Tensor) -> Tensor:
        return (
            self.options.invariance * F.mse_loss(plain, conditioned)
            + self._variance_and_covariance(plain)
            + self._variance_and_covariance(conditioned)
        )

    def _variance_and_covariance(self, embeddings: Tensor) -> Tensor:
        covariances = embeddings.T.cov().reshape(embeddings.shape[1], -1)
        variances = covariances.diagonal()
        shortfall = F.relu(1 - (variances + 1e-4).sqrt()).mean()
        redundancy = (covariances - variances.diag()).square().sum() / len(variances)
        return self.options.variance * shortfall / 2 + self.options.covariance * redundancy


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Vicreg]
