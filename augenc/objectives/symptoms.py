"""Label-free signs of a shortcut and of collapse."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from augenc.models.head import Head
from augenc.objectives.objective import Objective
from augenc.objectives.side_head import SideHead
from augenc.objectives.taught import TaughtObjective
from augenc.objectives.token_scores import pair_accuracy, probing, shortcut_scores, token_use, without_trace
from augenc.views.views import Draw

# Their names among a run's metrics. An encoding's id follows a slash.
RANK, ACCURACY, SHORTCUT, USE, BLANKED = "effective_rank", "pair_accuracy", "shortcut/", "token_use/", "blanked/"
RANK_NEEDS = 6  # samples; fewer cannot spread over enough directions to show a collapse


def _input_width(head: Head) -> int:
    return next((layer.in_features for layer in head.project.modules() if isinstance(layer, nn.Linear)), head.width)


def head_on_features(objective: Objective, width: int) -> Head | None:
    """The objective's head that reads features of this width; of several, the one with the most encodings."""
    heads = [head for head in objective.find_heads() if _input_width(head) == width]
    return max(heads, key=lambda head: len(head.encoded), default=None)


def best_informed(objective: Objective, head: Head, name: str) -> Head:
    """The head that gets an encoding's exact parameters: a side head, or else `head`."""
    return next((h for h in objective.find_heads() if isinstance(h, SideHead) and name in h.serves), head)


@torch.no_grad()
def symptoms(objective: Objective, features: Sequence[Tensor], draws: Sequence[Draw]) -> dict[str, Tensor]:
    """Each view's features [B, D] and parameters -> the metrics to log. It changes nothing in the objective."""
    head = head_on_features(objective, features[0].shape[1])
    if head is None and objective.needs_labels:  # few classes rightly need few directions
        return {}
    found = {RANK: effective_rank(features[0])} if len(features[0]) >= RANK_NEEDS else {}
    if head is None or not head.encoded or len(features) < 2 or set(head.encoded) - set(draws[0].params):
        return found
    params = draws[0].params, draws[1].params
    predict = partial(without_trace, objective.predictor if isinstance(objective, TaughtObjective) else nn.Identity())
    with probing(head, features) as projected:
        found |= {SHORTCUT + name: score for name, score in shortcut_scores(head, *projected, *params, predict).items()}
        found[ACCURACY] = pair_accuracy(head, *projected, *params, predict)
        use = token_use(head, *projected, *params, predict)
    for side in (each for each in objective.find_heads() if isinstance(each, SideHead)):
        with probing(side, features) as projected:
            use |= {name: score for name, score in token_use(side, *projected, *params).items() if name in side.serves}
        found |= {BLANKED + name: 1 - side.gate(name) for name in side.serves}
    return found | {USE + name: score for name, score in use.items()}


def effective_rank(features: Tensor) -> Tensor:
    """How many directions the features [N, D] spread over: the exponential of their singular values' entropy."""
    features = (
        features.detach().cpu().double().nan_to_num(0, 0, 0)
    )  # the loop refuses such a step, with a better message
    values = torch.linalg.svdvals(features - features.mean(dim=0))
    if values.sum() <= 1e-3 * features.norm():  # what is left of a constant is rounding, which has full rank
        return values.new_zeros(())
    return torch.special.entr(values / values.sum()).sum().exp()
