"""Label-free signs of a shortcut and of collapse."""

from collections.abc import Mapping

import torch
from torch import Tensor

from augenc.models.head import Head
from augenc.objectives.losses import similarities
from augenc.plugin.contract import Params

RANK, SHORTCUT = "effective_rank", "shortcut/"  # their names among a run's metrics
RANK_NEEDS = 6  # samples; fewer cannot spread over enough directions to show a collapse


def effective_rank(features: Tensor) -> Tensor:
    """How many directions the features [N, D] spread over: the exponential of their singular values' entropy."""
    features = features.detach().double().nan_to_num(0, 0, 0)  # the loop refuses such a step, with a better message
    values = torch.linalg.svdvals(features - features.mean(dim=0))
    if values.sum() <= 1e-3 * features.norm():  # what is left of a constant is rounding, which has full rank
        return values.new_zeros(())
    return torch.special.entr(values / values.sum()).sum().exp()


def rolled(params: Params) -> Params:
    """Each row gets the parameters of the row before it."""
    return {key: value.roll(1, dims=0) for key, value in params.items()}


@torch.no_grad()
def shortcut_scores(
    head: Head, first: Tensor, second: Tensor, first_params: Mapping[str, Params], second_params: Mapping[str, Params]
) -> dict[str, Tensor]:
    """For each encoding, how well its token alone pairs views of unrelated samples: 0 at chance, 1 always.

    Each first view is paired with another sample's second view, and the one token tells the truth about that pair. The
    content cannot match, so any preference for the pair comes from the parameters. `first` and `second` are the
    features after `head.project`, [B, W].
    """
    plain = head.read(first, head.tokens(head.relative(first_params, first_params)))
    strangers = {name: rolled(second_params[name]) for name in head.encoded}
    unrelated = {name: rolled(params) for name, params in head.relative(first_params, second_params).items()}
    rows = torch.arange(len(first), device=first.device)
    rivals = (rows[:, None] != rows) & (rows[:, None] != rows.roll(1))  # neither the stranger nor the true partner
    scores = {}
    for name, truthful in head.relative(first_params, strangers).items():
        matches = similarities(plain, head.read(second.roll(1, dims=0), head.tokens(unrelated | {name: truthful})))
        scores[name] = ((matches.diagonal()[:, None] - matches).sign() * rivals).sum() / rivals.sum().clamp(min=1)
    return scores
