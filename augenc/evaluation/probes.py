# SHIM
"""A linear classifier on frozen features, with its weight decay chosen on held-out data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.errors import AugencError
from augenc.evaluation.ridge import ROWS_AT_ONCE, ridge_path

DECAYS = (1e-1, 1e-2, 1e-3, 1e-4)
# Beyond this many samples, a decay is chosen on some of them, and features are standardised a chunk at a time.
MANY = 40_000
ITERATIONS, TOLERANCE = 100, 1e-6
TOLERANCE_WHITENED, SMALL_LOSS = 1e-4, 0.1  # whitened, such a gain means that little is left, unless the loss is small
COSTLY = 1e9  # samples × features × classes, beyond which it pays to whiten
WIDEST_TO_WHITEN, ROWS_TO_WHITEN_BY = 4096, 8192
# The squared error is about this many times as curved as the logistic loss. So its decays are that much stronger, and
# its targets that large, and one set of decays and of temperatures suits both.
SQUARES_SCALE = 10

Labelled = tuple[Tensor, Tensor]  # features [N, D], labels [N]
Affine = tuple[Tensor, Tensor]  # weight [K, D], bias [K]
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
        parts = ((part - self.mean) / self.std for part in features.split(ROWS_AT_ONCE))
        return torch.cat([F.linear(part, self.weight, self.bias).cpu() for part in parts])


def fit_path(data: Labelled, classes: int, decays: Sequence[float], loss: str = "logistic") -> Iterator[LinearProbe]:
    """A probe for each decay, strongest first."""
    if not data[0].sum(dim=0).isfinite().all():
        raise AugencError("Some features are not finite. Check the data for huge values, and the run's loss.")
    return (_squares_path if loss == "squares" else _logistic_path)(data, classes, sorted(decays, reverse=True))


def _squares_path(data: Labelled, classes: int, decays: Sequence[float]) -> Iterator[LinearProbe]:
    features, labels = data
    targets = features.new_zeros(len(labels), classes).scatter_(1, labels[:, None].to(features.device), SQUARES_SCALE)
    # A decay below the rounding errors of the Gram matrix would leave it singular.
    own = [max(SQUARES_SCALE * decay, 1e-6 * features.shape[1]) * len(features) / features.shape[1] for decay in decays]
    for ridge in ridge_path(features, targets, list(dict.fromkeys(own)), standardize=True):
        decay = decays[own.index(ridge.decay)]
        yield LinearProbe(ridge.mean, torch.ones_like(ridge.mean), ridge.weight.T, ridge.bias, decay)


def _logistic_path(data: Labelled, classes: int, decays: Sequence[float]) -> Iterator[LinearProbe]:
    """Each starts from the one before."""
    features, labels = data[0], data[1].to(data[0].device)
    mean, std = scaling(features)
    is_whitened = features.numel() * classes > COSTLY and len(mean) <= WIDEST_TO_WHITEN and features.itemsize >= 4
    whole = [] if len(labels) > MANY or is_whitened else [((features - mean).div_(std), labels)]

    def standardized(rows: Tensor) -> Iterator[Tensor]:
        return ((part - mean).div_(std) for part in rows.split(ROWS_AT_ONCE))

    def chunks() -> Iterable[Labelled]:
        return whole or zip(standardized(features), labels.split(ROWS_AT_ONCE), strict=True)

    covariance = None
    if is_whitened:
        some = features[:: max(1, len(features) // ROWS_TO_WHITEN_BY)]
        covariance = reduce(Tensor.add_, (part.T @ part for part in standardized(some))) / len(some)
    weight, bias = features.new_zeros(classes, features.shape[1]), features.new_zeros(classes)
    for decay in decays:
        weight, bias = _minimized(chunks, len(labels), decay, (weight, bias), covariance)
        yield LinearProbe(mean, std, weight, bias, decay)


def _minimized(
    chunks: Callable[[], Iterable[Labelled]], count: int, decay: float, start: Affine, covariance: Tensor | None
) -> Affine:
    """The weight and bias of the least loss on `count` samples.

    With the features' covariance [D, D], L-BFGS moves in coordinates in which the loss is about as curved in every
    direction. The minimum is the same, and is reached in far fewer passes over the features.
    """
    classes, root, bias_scale = len(start[1]), None, 1.0
    if covariance is not None:
        share = 0.5 / classes  # about the mean of p (1 - p) over the classes
        curvature = share * covariance
        curvature.diagonal().add_(decay + 0.01 * share)  # also without a decay, this is above the rounding errors
        root, bias_scale = torch.linalg.cholesky(curvature), classes**0.5
    moved = [start[0].clone() if root is None else start[0] @ root, start[1] / bias_scale]
    totals: list[Tensor] = []

    def from_moved() -> Affine:
        weight = moved[0] if root is None else torch.linalg.solve_triangular(root, moved[0], upper=False, left=False)
        return weight, bias_scale * moved[1]

    def loss() -> Tensor:
        moved[0].grad = moved[1].grad = None
        tracked = from_moved()
        weight, bias = (each.detach().requires_grad_() for each in tracked)
        (total := decay / 2 * weight.square().sum()).backward()
        for x, y in chunks():
            (part := F.cross_entropy(F.linear(x, weight, bias), y) * (len(y) / count)).backward()
            total = total + part
        torch.autograd.backward(tracked, [cast(Tensor, each.grad) for each in (weight, bias)])
        totals.append(total.detach())
        return totals[-1]

    def descend(tolerance: float) -> None:
        torch.optim.LBFGS(
            [each.requires_grad_() for each in moved],
            max_iter=ITERATIONS,
            tolerance_grad=2e-4,
            tolerance_change=tolerance,
            history_size=8,
            line_search_fn="strong_wolfe",
        ).step(loss)

    if root is not None:
        descend(TOLERANCE_WHITENED)
    if root is None or totals[-1] < SMALL_LOSS:
        descend(TOLERANCE)
    weight, bias = from_moved()
    return weight.detach().contiguous(), bias.detach()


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
    are_many = len(data[1]) > MANY
    # The best decay falls as the samples grow, so on a part of them each is tried that much stronger.
    boost = len(data[1]) / len(folds[0][0][1]) if are_many and folds else 1
    tried = {boost * decay: decay for decay in decays}
    right = right_answers(folds if len(tried) > 1 else (), classes, list(tried), loss)
    best = tried[max(right, key=lambda decay: right[decay])]
    path = [best] if are_many else [decay for decay in tried.values() if decay >= best]
    return list(fit_path(data, classes, path, loss))[-1]
