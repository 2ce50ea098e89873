"""Logistic regression on frozen features, with its weight decay chosen on held-out data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

DECAYS = (1e-1, 1e-2, 1e-3, 1e-4)
ITERATIONS = 100

Labelled = tuple[Tensor, Tensor]  # features [N, D], labels [N]


def scaling(features: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and deviation of each feature, [D] each. The floor keeps a dead unit's noise from being blown up."""
    std = features.std(dim=0, correction=0)
    return features.mean(dim=0), std.clamp(min=1e-3 * float(std.mean()) + 1e-12)


@dataclass(frozen=True)
class LinearProbe:
    mean: Tensor
    std: Tensor
    weight: Tensor
    bias: Tensor
    decay: float

    def __call__(self, features: Tensor) -> Tensor:
        """[N, D] -> logits [N, K] on the CPU."""
        return F.linear((features - self.mean) / self.std, self.weight, self.bias).cpu()


def fit_path(data: Labelled, classes: int, decays: Sequence[float]) -> Iterator[LinearProbe]:
    """A probe for each decay, strongest first; each starts from the one before."""
    mean, std = scaling(data[0])
    features, labels = (data[0] - mean) / std, data[1].to(data[0].device)
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    for decay in sorted(decays, reverse=True):
        optimizer = torch.optim.LBFGS(
            [weight, bias],
            max_iter=ITERATIONS,
            tolerance_grad=2e-4,
            tolerance_change=1e-6,
            history_size=8,
            line_search_fn="strong_wolfe",
        )

        def loss(decay: float = decay) -> Tensor:
            weight.grad = bias.grad = None
            value = F.cross_entropy(F.linear(features, weight, bias), labels) + decay / 2 * weight.square().sum()
            value.backward()
            return value.detach()

        optimizer.step(loss)
        yield LinearProbe(mean, std, weight.detach().clone(), bias.detach().clone(), decay)


def fit_tuned(
    data: Labelled, folds: Sequence[tuple[Labelled, Labelled]], classes: int, decays: Sequence[float] = DECAYS
) -> LinearProbe:
    """Fit on `data` with the decay that gets most right in `folds`; a tie goes to the stronger."""
    right = dict.fromkeys(sorted(decays, reverse=True), 0)
    for fit, (features, labels) in folds if len(right) > 1 else ():
        for probe in fit_path(fit, classes, decays):
            right[probe.decay] += int((probe(features).argmax(dim=1) == labels).sum())
    best = max(right, key=lambda decay: right[decay])
    return list(fit_path(data, classes, [decay for decay in right if decay >= best]))[-1]
