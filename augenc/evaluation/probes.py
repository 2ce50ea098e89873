"""A linear classifier on frozen features, with its weight decay chosen on held-out data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.evaluation.ridge import ridge_path

DECAYS = (1e-1, 1e-2, 1e-3, 1e-4)
ITERATIONS = 100
# The squared error is about this many times as curved as the logistic loss. So its decays are that much stronger, and
# its targets that large, and one set of decays and of temperatures suits both.
SQUARES_SCALE = 10

Labelled = tuple[Tensor, Tensor]  # features [N, D], labels [N]
Folds = Sequence[tuple[Labelled, Labelled]]  # to fit on, and held out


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


def fit_path(data: Labelled, classes: int, decays: Sequence[float], loss: str = "logistic") -> Iterator[LinearProbe]:
    """A probe for each decay, strongest first."""
    return (_squares_path if loss == "squares" else _logistic_path)(data, classes, sorted(decays, reverse=True))


def _squares_path(data: Labelled, classes: int, decays: Sequence[float]) -> Iterator[LinearProbe]:
    features, labels = data
    targets = SQUARES_SCALE * F.one_hot(labels, classes).to(features)
    # A decay below the rounding errors of the Gram matrix would leave it singular.
    own = [max(SQUARES_SCALE * decay, 1e-6 * features.shape[1]) * len(features) / features.shape[1] for decay in decays]
    for decay, ridge in zip(decays, ridge_path(features, targets, own, standardize=True), strict=False):
        yield LinearProbe(ridge.mean, torch.ones_like(ridge.mean), ridge.weight.T, ridge.bias, decay)


def _logistic_path(data: Labelled, classes: int, decays: Sequence[float]) -> Iterator[LinearProbe]:
    """Each starts from the one before."""
    mean, std = scaling(data[0])
    features, labels = (data[0] - mean) / std, data[1].to(data[0].device)
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    for decay in decays:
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


def right_answers(folds: Folds, classes: int, decays: Sequence[float], loss: str) -> dict[float, int]:
    """For each decay, strongest first, how many of the held-out samples it gets right."""
    right = dict.fromkeys(sorted(decays, reverse=True), 0)
    for fit, (features, labels) in folds:
        for probe in fit_path(fit, classes, decays, loss):
            right[probe.decay] += int((probe(features).argmax(dim=1) == labels).sum())
    return right


def fit_tuned(
    data: Labelled, folds: Folds, classes: int, decays: Sequence[float] = DECAYS, loss: str = "logistic"
) -> LinearProbe:
    """Fit on `data` with the decay that gets most right in `folds`; a tie goes to the stronger."""
    right = right_answers(folds if len(set(decays)) > 1 else (), classes, decays, loss)
    best = max(right, key=lambda decay: right[decay])
    return list(fit_path(data, classes, [decay for decay in right if decay >= best], loss))[-1]
