import torch
from pydantic import Field
from torch import Tensor

from augenc.objectives.objective import Objective
from augenc.objectives.paired import PairedObjective, PairedOptions
from augenc.plugin.hooks import hookimpl

DIRECTIONS, KNOTS, LAST_KNOT = 256, 17, 3.0


def sigreg(embeddings: Tensor) -> Tensor:
    """How far embeddings [B, D] are from a standard Gaussian, by their characteristic function along random lines."""
    directions = embeddings.new_empty(embeddings.shape[1], DIRECTIONS).normal_()
    knots = torch.linspace(0, LAST_KNOT, KNOTS, device=embeddings.device).to(embeddings)
    phases = (embeddings @ (directions / directions.norm(dim=0)))[:, :, None] * knots  # [B, direction, knot]
    gaussian = (-knots.square() / 2).exp()
    error = (phases.cos().mean(dim=0) - gaussian).square() + phases.sin().mean(dim=0).square()
    return len(embeddings) * 2 * torch.trapezoid(error * gaussian, knots).mean()  # twice: the error is even in t


class LejepaOptions(PairedOptions):
    gaussian: float = Field(0.05, gt=0, lt=1, description="The share of the loss that keeps the batch Gaussian (λ).")


class Lejepa(PairedObjective):
    """LeJEPA with encodings: bring two views together, and keep the batch Gaussian. It needs no teacher."""

    name = "lejepa"
    Options = LejepaOptions

    def compare(self, plain: Tensor, conditioned: Tensor) -> Tensor:
        from_their_mean = ((plain - conditioned) / 2).square().mean()
        share = self.options.gaussian
        return (1 - share) * from_their_mean + share * (sigreg(plain) + sigreg(conditioned)) / 2


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Lejepa]
