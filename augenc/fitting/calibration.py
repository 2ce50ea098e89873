"""Confidences that mean what they say: of the answers given with 0.8, about 80% are right."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from augenc.fitting.model import linear_head

TEMPERATURES = torch.logspace(-1.5, 1.5, 121)
LABELS_PER_SHARPENING = 50  # so many held-out labels allow logits to be doubled, twice as many to be tripled


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """What to divide logits [N, K] by, from held-out samples. It changes no answer."""
    # As if one answer more had been wrong: a few right ones are no ground for certainty.
    doubt = 1 / (len(labels) + 2)
    targets = F.one_hot(labels, logits.shape[1]) * (1 - doubt) + doubt / logits.shape[1]
    allowed = TEMPERATURES[TEMPERATURES * (1 + len(labels) / LABELS_PER_SHARPENING) >= 1]
    # The squared error, since under cross-entropy one odd subject's confident mistakes would lower every confidence.
    losses = [F.mse_loss((logits / temperature).softmax(dim=1), targets) for temperature in allowed]
    return float(allowed[torch.stack(losses).argmin()])


def tempered(head: nn.Linear, temperature: float) -> nn.Linear:
    return linear_head(head.weight.detach() / temperature, head.bias.detach() / temperature)
