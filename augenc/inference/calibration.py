"""Confidences that mean what they say: of the answers given with 0.8, about 80% are right."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from augenc.data.samples import Samples
from augenc.data.splits import fold_numbers
from augenc.evaluation.probes import Labelled, fit_path, right_answers, scaling
from augenc.evaluation.protocol import FOLDS
from augenc.evaluation.speed import encode_inputs
from augenc.fitting.calibration import best_temperature as best_temperature
from augenc.fitting.calibration import tempered as tempered
from augenc.modalities.inputs import Inputs
from augenc.models.predictor import Predictor
from augenc.data.speed import Window

TEMPERATURES = torch.logspace(-1.5, 1.5, 121)
BINS = 10
LABELS_PER_SHARPENING = 50  # so many held-out labels allow logits to be doubled, twice as many to be tripled
NEIGHBOUR, NEAR = 10, 1 / 3  # near copies are closer than this share of the distance to that neighbour


def logits_of(predictor: Predictor, samples: Samples, window: Window | None) -> Tensor:
    """[N, K], on the CPU."""
    features = encode_inputs(predictor.encoder, Inputs(samples), predictor.settings, window)
    return predictor.head(features.to(predictor.encoder.mean.device)).cpu()


def calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """The expected gap between confidence and accuracy, over ten equal bins of confidence. [N, K], [N]"""
    confidence, answers = probabilities.double().max(dim=1)
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    return float(bins.bincount(confidence - (answers == labels).double()).abs().sum() / len(labels))


def held_out_logits(
    readouts: Sequence[Tensor],
    labels: Tensor,
    groups: np.ndarray,
    classes: int,
    decays: Sequence[float],
    chosen: tuple[int, float],
    loss: str,
) -> list[Labelled]:
    """Logits and labels of each fold, from a probe whose weights and settings come from the other folds.

    With few labels, the best of many settings is right on the samples that chose it far more often than on new ones.

    Args:
        readouts: The features [N, D] of each read-out that could have been chosen.
        labels: [N]
        groups: What must stay in one fold, or "", [N].
        classes: How many there are.
        decays: Those that could have been chosen.
        chosen: The place of the model's read-out, and its decay. The logits are on the scale of such a probe's.
        loss: Of the probe.
    """
    numbers = torch.from_numpy(_fold_numbers(readouts[chosen[0]], labels, groups))
    folds = numbers.unique().tolist()

    def divided(readout: int, fit: Tensor, held: Tensor) -> tuple[Labelled, Labelled]:
        return (readouts[readout][fit], labels[fit]), (readouts[readout][held], labels[held])

    def probe_logits(readout: int, decay: float, held: Tensor) -> Tensor:
        part, (features, _) = divided(readout, ~held, held)
        return next(fit_path(part, classes, [decay], loss))(features)

    def best_without(fold: int) -> tuple[int, float]:
        """By ridge regression, which is quick, on folds that never hold this one."""
        masks = [((numbers != fold) & (numbers != inner), numbers == inner) for inner in folds if inner != fold]
        right: dict[tuple[int, float], int] = {}
        for readout in range(len(readouts)):
            inner = [divided(readout, fit, held) for fit, held in masks if fit.any()]
            right |= {(readout, decay): n for decay, n in right_answers(inner, classes, decays, "squares").items()}
        return max(right, key=right.__getitem__)

    found, fair = [], []
    for fold in folds if len(folds) > 1 else ():
        like = probe_logits(*chosen, held := numbers == fold)
        logits = like if (own := best_without(fold)) == chosen else probe_logits(*own, held)
        found.append((logits := logits * (_spread(like) / _spread(logits)), labels[held]))
        if (is_known := torch.isin(labels[held], labels[~held])).any():
            fair.append((logits[is_known], labels[held][is_known]))
    # If the model has seen every class, one that a fold's probe has not would make it seem worse than it is.
    return fair if fair and len(labels.unique()) == classes else found


def _spread(logits: Tensor) -> Tensor:
    """How far each sample's likeliest class is above its mean class, on average."""
    return (logits.amax(dim=1) - logits.mean(dim=1)).mean().clamp(min=1e-12)


def _fold_numbers(features: Tensor, labels: Tensor, groups: np.ndarray) -> np.ndarray:
    """By group. Without groups, near copies stay together, or the probe would be asked what it has just been told."""
    if all(groups) and len(set(groups)) > 1:
        return fold_numbers(groups, labels.numpy(), FOLDS)
    mean, std = scaling(features)
    distances = torch.cdist(standard := (features - mean) / std, standard).cpu()
    # Beyond the end of a small class, any member of it would seem near.
    further = distances.sort(dim=1).values.gather(1, labels.bincount()[labels, None].clamp(max=NEIGHBOUR + 1) - 1)
    is_near = (distances < NEAR * further.minimum(further.T)).numpy()
    is_joined = (groups[:, None] == groups) & (groups != "") & (not all(groups))
    _, firsts, scenes = np.unique(connected_components(is_near | is_joined)[1], return_index=True, return_inverse=True)
    return fold_numbers(np.full(len(firsts), ""), labels.numpy()[firsts], FOLDS)[scenes]
