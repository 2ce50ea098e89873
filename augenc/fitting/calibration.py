"""Confidences that mean what they say: of the answers given with 0.8, about 80% are right."""

import logging
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from augenc.data.splits import FOLDS, fold_numbers
from augenc.data.target import Target
from augenc.errors import AugencError
from augenc.fitting.estimators import Labelled, LinearEstimator, linear_estimator, linear_head, scaling
from augenc.fitting.tuning import tune
from augenc.plugin.component import Options

log = logging.getLogger("augenc")

TEMPERATURES = torch.logspace(-1.5, 1.5, 121)
LABELS_PER_SHARPENING = 50  # so many held-out labels allow logits to be doubled, twice as many to be tripled
NEIGHBOUR, NEAR = 10, 1 / 3  # near copies are closer than this share of the distance to that neighbour


def most_sharpening(count: int) -> float:
    """The largest factor on logits that so many held-out labels justify."""
    return 1 + count / LABELS_PER_SHARPENING


def best_temperature(logits: Tensor, labels: Tensor, target: Target) -> float:
    """What to divide logits [N, K] by, from held-out samples. It changes no ranking, and no number."""
    if not target.has_confidence:
        return 1.0
    # As if one answer more had been wrong: a few right ones are no ground for certainty.
    chances = target.chances(labels, doubt=1 / (len(labels) + 2))
    allowed = TEMPERATURES[TEMPERATURES * most_sharpening(len(labels)) >= 1]
    # The squared error, since under cross-entropy one odd subject's confident mistakes would lower every confidence.
    losses = [(target.estimates(logits / temperature) - chances).square().nanmean() for temperature in allowed]
    return float(allowed[torch.stack(losses).argmin()])


class Sureness(Options):
    """An answer is sure if its confidence is `above` this. Held out, that held for `answered` of the samples."""

    precision: float
    above: float
    answered: float

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, target: Target, precision: float) -> Self:
        """The lowest threshold above which held-out answers [N, K] are right so often, counting one mistake more."""
        confidence = target.confidence(estimates := target.estimates(logits))
        order = confidence.argsort(descending=True)
        ranked = F.pad(confidence[order].double(), (0, 1))
        right = target.is_right(estimates, labels)[order].cumsum(dim=0) / torch.arange(2, len(labels) + 2)
        if not len(allowed := ((right >= precision) & (ranked[:-1] > ranked[1:])).nonzero()):
            log.warning(
                f"The {len(labels):,} held-out samples do not show that any answer is right {precision:.1%} of the "
                "time, so all will be `unsure`. Add labels, or lower --precision."
            )
            return cls(precision=precision, above=1, answered=0)
        count = int(allowed[-1]) + 1
        # Where all were sure, nothing is known of answers with less confidence than the least.
        above = ranked[count - 1 : count + 1].mean() if count < len(labels) else ranked[count - 1] - 1e-6
        return cls(precision=precision, above=float(above), answered=count / len(labels))


def require_confidences(target: Target, precision: float | None) -> None:
    if precision and not target.has_confidence:
        raise AugencError("--precision is for classes and tags. A number comes with its interval, so leave it out.")


def tempered(head: nn.Linear, temperature: float) -> nn.Linear:
    return linear_head(head.weight.detach() / temperature, head.bias.detach() / temperature)


def held_out_logits(
    readouts: Sequence[Tensor],
    labels: Tensor,
    groups: np.ndarray,
    estimator: LinearEstimator,
    chosen: tuple[int, float],
) -> list[Labelled]:
    """Logits and labels of each fold, from a probe whose weights and settings come from the other folds.

    With few labels, the best of many settings is right on the samples that chose it far more often than on new ones.

    Args:
        readouts: The features [N, D] of each read-out that could have been chosen.
        labels: [N]
        groups: What must stay in one fold, or "", [N].
        estimator: Of the probe, with the decays that could have been chosen.
        chosen: The place of the model's read-out, and its decay. The logits are on the scale of such a probe's.
    """
    target = estimator.target
    numbers = _fold_numbers(readouts[chosen[0]], torch.from_numpy(target.strata(labels)), groups)
    folds, ridge = np.unique(numbers), linear_estimator(target, "squares", estimator.decays)

    def probe_logits(readout: int, decay: float, held: Tensor) -> Tensor:
        return estimator.fit(readouts[readout][~held], labels[~held], decay)(readouts[readout][held])

    def best_without(fold: int) -> tuple[int, float]:
        """Choose by ridge regression, which is quick, on folds that never hold this one."""
        masks = [((numbers != fold) & (numbers != inner), numbers == inner) for inner in folds if inner != fold]
        inner = [(np.flatnonzero(fit), np.flatnonzero(held)) for fit, held in masks if fit.any()]
        return tune(((features, ridge) for features in readouts), labels, inner)[:2]

    found, fair = [], []
    for fold in folds if len(folds) > 1 else ():
        like = probe_logits(*chosen, held := torch.from_numpy(numbers == fold))
        logits = like if (own := best_without(fold)) == chosen else probe_logits(*own, held)
        logits = logits * (target.spread(like) / target.spread(logits)) if target.has_confidence else logits
        found.append((logits, labels[held]))
        if (is_known := target.are_learnable(labels[~held], labels[held])).any():
            fair.append((logits[is_known], labels[held][is_known]))
    # If the model has seen every class, one that a fold's probe has not would make it seem worse than it is.
    return fair if fair and target.counts(labels).all() else found


def _fold_numbers(features: Tensor, strata: Tensor, groups: np.ndarray) -> np.ndarray:
    """By group. Without groups, near copies stay together, or the probe would be asked what it has just been told."""
    if all(groups) and len(set(groups)) > 1:
        return fold_numbers(groups, strata.numpy(), FOLDS)
    from scipy.sparse.csgraph import connected_components  # slow to import

    mean, std = scaling(features)
    distances = torch.cdist(standard := (features - mean) / std, standard).cpu()
    # Beyond the end of a small class, any member of it would seem near.
    further = distances.sort(dim=1).values.gather(1, strata.bincount()[strata, None].clamp(max=NEIGHBOUR + 1) - 1)
    is_near = (distances < NEAR * further.minimum(further.T)).numpy()
    is_joined = (groups[:, None] == groups) & (groups != "") & (not all(groups))
    _, firsts, scenes = np.unique(connected_components(is_near | is_joined)[1], return_index=True, return_inverse=True)
    return fold_numbers(np.full(len(firsts), ""), strata.numpy()[firsts], FOLDS)[scenes]
