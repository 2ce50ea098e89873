"""Label-free signs of a shortcut and of collapse."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from augenc.models.head import Head
from augenc.objectives.losses import similarities
from augenc.objectives.objective import Objective
from augenc.plugin.contract import Params
from augenc.views.views import Draw

RANK, SHORTCUT = "effective_rank", "shortcut/"  # their names among a run's metrics
RANK_NEEDS = 6  # samples; fewer cannot spread over enough directions to show a collapse


def _input_width(head: Head) -> int:
    return next((layer.in_features for layer in head.project.modules() if isinstance(layer, nn.Linear)), head.width)


def head_on_features(objective: Objective, width: int) -> Head | None:
    """The objective's head that reads features of this width; of several, the one with the most encodings."""
    heads = [head for head in objective.find_heads() if _input_width(head) == width]
    return max(heads, key=lambda head: len(head.encoded), default=None)


@torch.no_grad()
def symptoms(objective: Objective, features: Sequence[Tensor], draws: Sequence[Draw]) -> dict[str, Tensor]:
    """Each view's features [B, D] and parameters -> the metrics to log. It changes nothing in the objective."""
    head = head_on_features(objective, features[0].shape[1])
    if head is None and objective.needs_labels:  # few classes rightly need few directions
        return {}
    found = {RANK: effective_rank(features[0])} if len(features[0]) >= RANK_NEEDS else {}
    if head is None or not head.encoded or len(features) < 2 or set(head.encoded) - set(draws[0].params):
        return found
    statistics = {name: buffer.clone() for name, buffer in head.project.named_buffers()}  # or the batch counts twice
    first, second = torch.func.functional_call(head.project, statistics, torch.cat(list(features[:2]))).chunk(2)
    was_training = head.training
    scores = shortcut_scores(head.eval(), first, second, draws[0].params, draws[1].params)
    head.train(was_training)
    return found | {SHORTCUT + name: score for name, score in scores.items()}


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
