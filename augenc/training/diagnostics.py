"""Label-free signs of a shortcut and of collapse: the metrics of a batch, and the warnings drawn from them."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

import torch
from torch import Tensor, nn

from augenc.config.models import Config
from augenc.models.head import Head
from augenc.objectives.objective import Objective
from augenc.objectives.paired import MomentumObjective
from augenc.objectives.shortcuts import (
    call_without_update,
    pair_accuracy,
    probing,
    shortcut_scores,
    token_use,
)
from augenc.views.views import Draw

# Their names among a run's metrics. An encoding's id follows a slash.
RANK, ACCURACY, SHORTCUT, USE = "effective_rank", "pair_accuracy", "shortcut/", "token_use/"
FEWEST_FOR_RANK = 6  # samples; fewer cannot spread over enough directions to show a collapse

MetricRows = Sequence[Mapping[str, float]]

READINGS = 5  # one batch is too noisy to judge by
RANK_BELOW = 2.0
# A token does harm if it alone pairs unrelated samples and makes the task easy. One that helps does either, not both.
SHORTCUT_ABOVE, EASY_ABOVE = 0.7, 0.8
USE_READINGS = 20  # telling a little use from none takes more
USE_BELOW = 0.1


def _input_width(head: Head) -> int:
    return next((layer.in_features for layer in head.project.modules() if isinstance(layer, nn.Linear)), head.width)


def head_on_features(objective: Objective, width: int) -> Head | None:
    """The objective's head that compares views' features of this width; of several, that with the most encodings."""
    heads = [head for head in objective.find_heads() if _input_width(head) == width and not objective.sample_names]
    return max(heads, key=lambda head: len(head.encoded), default=None)


@torch.no_grad()
def batch_diagnostics(objective: Objective, features: Sequence[Tensor], draws: Sequence[Draw]) -> dict[str, Tensor]:
    """Compute the metrics to log from each view's features [B, D] and parameters, without changing the objective."""
    head = head_on_features(objective, features[0].shape[1])
    if head is None and objective.needs_labels:  # few classes rightly need few directions
        return {}
    found = {RANK: effective_rank(features[0])} if len(features[0]) >= FEWEST_FOR_RANK else {}
    if head is None or not head.encoded or len(features) < 2 or set(head.encoded) - set(draws[0].params):
        return found
    params = draws[0].params, draws[1].params
    predict = partial(
        call_without_update, objective.predictor if isinstance(objective, MomentumObjective) else nn.Identity()
    )
    with probing(head, features) as projected:
        found |= {SHORTCUT + name: score for name, score in shortcut_scores(head, *projected, *params, predict).items()}
        found[ACCURACY] = pair_accuracy(head, *projected, *params, predict)
        use = token_use(head, *projected, *params, predict)
    return found | {USE + name: score for name, score in use.items()}


def effective_rank(features: Tensor) -> Tensor:
    """How many directions the features [N, D] spread over: the exponential of their singular values' entropy."""
    # The loop refuses a step that is not finite, with a better message.
    features = features.detach().cpu().double().nan_to_num(0, 0, 0)
    values = torch.linalg.svdvals(features - features.mean(dim=0))
    if values.sum() <= 1e-3 * features.norm():  # what is left of a constant is rounding, which has full rank
        return values.new_zeros(())
    return torch.special.entr(values / values.sum()).sum().exp()


def _recent_means(rows: MetricRows, count: int) -> dict[str, float]:
    """Each metric's mean over the last `count` rows, if there are that many."""
    recent = rows[-count:]
    if len(recent) < count:
        return {}
    return {name: fmean(row.get(name, first) for row in recent) for name, first in recent[0].items()}


def alarms(rows: MetricRows) -> dict[str, str]:
    """Warn of shortcuts and collapse in the last rows of the metrics: a message with cause and fix, by metric."""
    levels, found = _recent_means(rows, READINGS), {}
    is_easy = levels.get(ACCURACY, 1) > EASY_ABOVE  # older runs did not log it
    for name, level in levels.items():
        if name.startswith(SHORTCUT) and level > SHORTCUT_ABOVE and is_easy:
            token = name.removeprefix(SHORTCUT)
            found[name] = (
                f"The encoding of '{token}' has become a shortcut: by its parameters alone, the head pairs views of "
                f"unrelated samples (score {level:.2f}; 0 is chance, 1 is always), and the task has become easy. The "
                f"loss will look good while the features get worse. Set augmentations.{token}.encode = false. Or, "
                "under [objective.guards], keep noise on and lower bits; for whole numbers and categories, which get "
                "no noise, set token_dropout."
            )
        elif name == RANK and level < RANK_BELOW:
            found[name] = (
                f"The features have collapsed: their effective rank is {level:.1f}, so most samples look alike. "
                "Lower train.lr, weaken the augmentations, or check the views with `augenc preview`."
            )
    return found


def idle_encodings(rows: MetricRows, config: Config) -> list[str]:
    """Name the encodings that do nothing at the end of a run. They do no harm, so they are not among the `alarms`."""
    found, levels = [], _recent_means(rows, USE_READINGS)
    for token in (choice.key for choice in config.augmentations if rows and choice.p != 0):
        if (level := levels.get(USE + token, 1)) < USE_BELOW:
            found.append(
                f"The head ignores the token of '{token}': a pair matches as well with another pair's (use "
                f"{level:.2f}; 0 is chance, 1 is always). Set augmentations.{token}.encode = false, or train for "
                "longer. If the plugin is yours, check that `relative` says how two views differ."
            )
    return found
