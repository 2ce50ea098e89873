"""Confidences that mean what they say: of the answers given with 0.8, about 80% are right."""

import torch
import torch.nn.functional as F
from torch import Tensor

TEMPERATURES = torch.logspace(-1.5, 1.5, 121)
BINS = 10


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """What to divide logits [N, K] by, from held-out samples. It changes no answer."""
    # As if one answer more had been wrong: a few right ones are no ground for certainty.
    doubt = 1 / (len(labels) + 2)
    targets = F.one_hot(labels, logits.shape[1]) * (1 - doubt) + doubt / logits.shape[1]
    # The squared error, since under cross-entropy one odd subject's confident mistakes would lower every confidence.
    losses = [F.mse_loss((logits / temperature).softmax(dim=1), targets) for temperature in TEMPERATURES]
    return float(TEMPERATURES[torch.stack(losses).argmin()])


def calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """The expected gap between confidence and accuracy, over ten equal bins of confidence. [N, K], [N]"""
    confidence, answers = probabilities.double().max(dim=1)
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    return float(bins.bincount(confidence - (answers == labels).double()).abs().sum() / len(labels))
