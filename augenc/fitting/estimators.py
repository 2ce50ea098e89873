"""Estimators on fixed features: ridge and logistic regression, an MLP, and nearest neighbours.

They are written in torch, not taken from scikit-learn, so that they run on the encoder's device, work in blocks that
fit in memory, and share their work among the decays that are tried.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from augenc.data.target import Target
from augenc.errors import AugencError
from augenc.plugin.component import Options
from augenc.seeds import seeded_globals

DECAYS = (1e-1, 1e-2, 1e-3, 1e-4)
# Beyond this many samples, a decay is chosen on some of them, and features are standardised a chunk at a time.
MANY = 40_000
NARROW = 4  # in fewer features than this, the angles between samples tell little
ROWS_AT_ONCE, QUERIES_AT_ONCE, GALLERY_AT_ONCE = 4096, 2048, 16384

SQUARES_CURVATURE = 10  # the squared error is about this many times as curved as the logistic loss

ITERATIONS, TOLERANCE = 100, 1e-6
TOLERANCE_WHITENED, SMALL_LOSS = 1e-4, 0.1  # whitened, such a gain means that little is left, unless the loss is small
COSTLY = 1e9  # samples × features × outputs, beyond which it pays to whiten
WIDEST_TO_WHITEN, ROWS_TO_WHITEN_BY = 4096, 8192

MLP_WIDTHS, MLP_DROPOUT = (256, 128), 0.2
RATE_DECAY, RATE_DECAY_EVERY = 0.8, 25

Labelled = tuple[Tensor, Tensor]  # features [N, D], labels
Affine = tuple[Tensor, Tensor]  # weight [K, D], bias [K]


def scaling(features: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and deviation of each feature, [D] each. The floor keeps a dead unit's noise from being blown up."""
    std = features.std(dim=0, correction=0)
    return features.mean(dim=0), std.clamp(min=1e-3 * float(std.mean()) + 1e-12)


@dataclass(frozen=True)
class LinearProbe:
    """A fitted linear map on standardised features, and the decay that it was fitted with."""

    mean: Tensor
    std: Tensor
    weight: Tensor
    bias: Tensor
    decay: float

    def __call__(self, features: Tensor) -> Tensor:
        """[N, D] -> outputs [N, K] on the CPU."""
        parts = ((part - self.mean).div_(self.std) for part in features.split(ROWS_AT_ONCE))
        return torch.cat([F.linear(part, self.weight, self.bias).cpu() for part in parts])

    def affine(self) -> Affine:
        """The same map, on features that are not standardised."""
        weight = self.weight / self.std
        return weight, self.bias - weight @ self.mean


@dataclass(frozen=True)
class LinearEstimator(ABC):
    """Fits linear probes. `decays` are the candidates for its weight decay; a tie goes to the first."""

    target: Target
    decays: Sequence[float]

    @abstractmethod
    def path(self, features: Tensor, labels: Tensor) -> Iterator[LinearProbe]:
        """A probe for each of the decays, fitted on features [N, D]."""

    def fit(self, features: Tensor, labels: Tensor, decay: float) -> LinearProbe:
        """A probe for one decay."""
        return next(replace(self, decays=[decay]).path(features, labels))

    @abstractmethod
    def refit(self, features: Tensor, labels: Tensor, decay: float) -> LinearProbe:
        """The final probe, for the one of the decays that tuning chose."""


def linear_estimator(target: Target, loss: str = "logistic", decays: Iterable[float] = DECAYS) -> LinearEstimator:
    """The estimator that `evaluate.probe_loss` names. A tie goes to the stronger decay."""
    return (Ridge if loss == "squares" else Logistic)(target, sorted(set(decays), reverse=True))


@dataclass(frozen=True)
class Ridge(LinearEstimator):
    """Least squares. All decays share one Gram matrix, over the samples or the features, whichever are fewer.

    Attributes:
        standardize: Scale each feature by its own deviation. Otherwise all are scaled alike.
        relative: Decays are multiples of a sample's mean squared length. Otherwise they act as in `Logistic`.
        balance: A sample counts by the size of its stratum to minus this power. At 1, all strata count alike.
    """

    standardize: bool = True
    relative: bool = False
    balance: float = 0

    def path(self, features: Tensor, labels: Tensor) -> Iterator[LinearProbe]:
        """Leaves out a decay that is so weak that it drowns in rounding errors."""
        _require_finite(features)
        ideal = self.target.ideal_outputs(labels)
        if not labels.is_floating_point() or not ideal.isnan().any():
            return self._path(features, labels, ideal.to(features))
        return self._by_column(features, labels, ideal)

    def _by_column(self, features: Tensor, labels: Tensor, ideal: Tensor) -> Iterator[LinearProbe]:
        """Each output learns from the samples that have a value for it. One without any is 0."""
        mean, std = scaling(features)
        maps = {decay: features.new_zeros(ideal.shape[1], 1 + len(mean)) for decay in self.decays}
        patterns, owners = (~ideal.isnan()).T.byte().unique(dim=0, return_inverse=True)
        for number, rows in ((number, rows) for number, rows in enumerate(patterns.bool()) if rows.any()):
            wanted = ideal[rows][:, owners == number].to(features)
            found = {probe.decay: probe.affine() for probe in self._path(features[rows], labels[rows], wanted)}
            maps = {decay: maps[decay] for decay in maps if decay in found}
            for decay, whole in maps.items():
                weight, bias = found[decay]
                whole[owners == number] = torch.cat([weight * std, (bias + weight @ mean)[:, None]], dim=1)
        return (LinearProbe(mean, std, whole[:, :-1], whole[:, -1], decay) for decay, whole in maps.items())

    def _path(self, features: Tensor, labels: Tensor, ideal: Tensor) -> Iterator[LinearProbe]:
        std, mean = torch.std_mean(features, dim=0, correction=0)
        typical = std.square().mean().sqrt().clamp(min=1e-12)
        scale = std.clamp(min=0.01 * typical) if self.standardize else typical.expand_as(std)
        bias, (count, width) = ideal.mean(dim=0), features.shape
        roots = features.new_ones(count, 1)
        if self.balance:
            strata = torch.from_numpy(self.target.strata(labels))
            weights = ((inverse := strata.bincount()[strata].double() ** -self.balance) / inverse.sum()).to(features)
            mean, bias, roots = weights @ features, weights @ ideal, (count * weights[:, None]).sqrt()
        if is_wide := count < width:
            x = (features - mean).div_(scale).mul_(roots)
            gram, right = _gram(x), (ideal - bias) * roots
        else:
            gram, right = features.new_zeros(width, width), features.new_zeros(width, len(bias))
            for part, wanted, root in zip(
                *(each.split(ROWS_AT_ONCE) for each in (features, ideal, roots)), strict=True
            ):
                x = (part - mean).div_(scale).mul_(root)
                gram += _gram(x.T)
                right += x.T @ ((wanted - bias) * root)
        diagonal = gram.diagonal().clone()
        for decay in self.decays:
            # The floor lies above the rounding errors of the Gram matrix.
            penalty = decay * width if self.relative else max(SQUARES_CURVATURE * decay, 1e-6 * width) * count
            gram.diagonal().copy_(diagonal + penalty)
            factor, failed = torch.linalg.cholesky_ex(gram)
            if not failed:
                solution = torch.cholesky_solve(right, factor)
                yield LinearProbe(mean, scale, (x.T @ solution if is_wide else solution).T, bias, decay)

    def refit(self, features: Tensor, labels: Tensor, decay: float) -> LinearProbe:
        """Falls back on the next stronger decay if this one drowns in rounding errors."""
        return next(replace(self, decays=sorted(each for each in self.decays if each >= decay)).path(features, labels))


def _gram(rows: Tensor) -> Tensor:
    # NumPy sees the symmetry, and does half the work.
    return torch.from_numpy((array := rows.numpy()) @ array.T) if rows.is_cpu else rows @ rows.T


def _require_finite(features: Tensor) -> None:
    if not features.sum(dim=0).isfinite().all():
        raise AugencError("Some features are not finite. Check the data for huge values, and the run's loss.")


class Logistic(LinearEstimator):
    """Minimises the target's own loss with L-BFGS: for classes, logistic regression."""

    def path(self, features: Tensor, labels: Tensor) -> Iterator[LinearProbe]:
        """Each probe starts from the one before."""
        _require_finite(features)
        labels, width, (mean, std) = labels.to(features.device), self.target.width, scaling(features)
        is_whitened = features.numel() * width > COSTLY and len(mean) <= WIDEST_TO_WHITEN and features.itemsize >= 4
        whole = [] if len(labels) > MANY or is_whitened else [((features - mean).div_(std), labels)]

        def standardized(rows: Tensor) -> Iterator[Tensor]:
            return ((part - mean).div_(std) for part in rows.split(ROWS_AT_ONCE))

        def losses(weight: Tensor, bias: Tensor) -> Iterator[Tensor]:
            for x, y in whole or zip(standardized(features), labels.split(ROWS_AT_ONCE), strict=True):
                yield self.target.loss(F.linear(x, weight, bias), y) * (len(y) / len(labels))

        covariance = None
        if is_whitened:
            some = features[:: max(1, len(features) // ROWS_TO_WHITEN_BY)]
            covariance = reduce(Tensor.add_, (part.T @ part for part in standardized(some))) / len(some)
        weight, bias = features.new_zeros(width, features.shape[1]), features.new_zeros(width)
        for decay in self.decays:
            weight, bias = _minimize(losses, decay, (weight, bias), covariance)
            yield LinearProbe(mean, std, weight, bias, decay)

    def refit(self, features: Tensor, labels: Tensor, decay: float) -> LinearProbe:
        """Reaches it through the stronger decays, as in tuning, unless the samples are many."""
        decays = [decay] if len(labels) > MANY else [each for each in self.decays if each >= decay]
        return list(replace(self, decays=decays).path(features, labels))[-1]


def _minimize(
    losses: Callable[[Tensor, Tensor], Iterable[Tensor]], decay: float, start: Affine, covariance: Tensor | None
) -> Affine:
    """The weight and bias with the least sum of `losses`, one per chunk of samples, and of the decay's penalty.

    With the features' covariance [D, D], L-BFGS moves in coordinates in which the loss is about as curved in every
    direction. The minimum is the same, and is reached in far fewer passes over the features.
    """
    width, root, bias_scale = len(start[1]), None, 1.0
    if covariance is not None:
        share = 0.5 / width  # about the mean of p (1 - p) over the classes
        curvature = share * covariance
        curvature.diagonal().add_(decay + 0.01 * share)  # also without a decay, this is above the rounding errors
        root, bias_scale = torch.linalg.cholesky(curvature), width**0.5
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
        for part in losses(weight, bias):
            part.backward()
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


class MlpOptions(Options):
    epochs: int = Field(50, gt=0, description="The paper has 150.")
    batch_size: int = Field(256, ge=2, description="The paper has 64.")
    lr: float = Field(5e-4, gt=0, description="Adam's rate; × 0.8 every 25 epochs.")


def fit_mlp(
    train: Labelled, val: Labelled | None, target: Target, options: MlpOptions, seed: int, steps: int | None = None
) -> Callable[[Tensor], Tensor]:
    """Fit the MLP of CPC for activity recognition, and return it: features [N, D] -> outputs [N, K] on the CPU.

    It keeps the epoch with the best balanced score on `val`, or else the last. `steps` replaces the epochs by a number
    of steps at a constant rate, to compare sets of different sizes.
    """
    mean, std = scaling(train[0])
    features, labels = (train[0] - mean) / std, train[1].to(mean.device)
    batch_size = min(options.batch_size, len(labels))

    @torch.no_grad()
    def predict(queries: Tensor) -> Tensor:
        return model.eval()((queries - mean) / std).cpu()

    with seeded_globals(seed, "mlp", device=mean.device):
        model = nn.Sequential()
        for inputs, width in zip((features.shape[1], *MLP_WIDTHS), MLP_WIDTHS, strict=False):
            model.extend([nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(MLP_DROPOUT)])
        model.append(nn.Linear(MLP_WIDTHS[-1], target.width)).to(mean.device)
        optimizer = torch.optim.Adam(model.parameters(), options.lr, fused=True)
        best_score, best_state = -torch.inf, model.state_dict()
        per_epoch = len(labels) // batch_size
        total = steps or options.epochs * per_epoch
        for epoch, done in enumerate(range(0, total, per_epoch)):
            optimizer.param_groups[0]["lr"] = options.lr * (1 if steps else RATE_DECAY ** (epoch // RATE_DECAY_EVERY))
            model.train()
            for rows in torch.randperm(len(labels)).split(batch_size)[: min(per_epoch, total - done)]:
                optimizer.zero_grad()
                target.loss(model(features[rows]), labels[rows]).backward()
                optimizer.step()
            if val and (score := target.metrics(predict(val[0]), val[1])[target.balanced_metric]) > best_score:
                best_score, best_state = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return predict


def best_matches(
    queries: Tensor, gallery: Tensor, count: int, prepare: Callable[[Tensor], Tensor] = lambda rows: rows
) -> tuple[Tensor, Tensor]:
    """The largest dot products between prepared rows, and their rows of `gallery`, each [N, count], on the CPU."""
    scores, rows = queries.new_empty(len(queries), 0), queries.new_empty(len(queries), 0, dtype=torch.long)
    for number, part in enumerate(map(prepare, gallery.split(GALLERY_AT_ONCE))):
        found = ((prepare(some) @ part.T).topk(min(count, len(part))) for some in queries.split(QUERIES_AT_ONCE))
        values, places = map(torch.cat, zip(*found, strict=True))
        values, places = torch.cat([scores, values], 1), torch.cat([rows, places + number * GALLERY_AT_ONCE], 1)
        scores, best = values.topk(min(count, values.shape[1]))
        rows = places.gather(1, best)
    return scores.cpu(), rows.cpu()


def neighbours(queries: Tensor, gallery: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Cosine similarities and indices of the nearest rows of `gallery`, each [N, count], on the CPU.

    Both are centred on the gallery: the offset that all ReLU features share would otherwise dominate.
    """
    mean = gallery.mean(dim=0)
    return best_matches(queries, gallery, count, lambda rows: F.normalize(rows - mean, dim=1))


def vote(
    queries: Tensor, gallery: Tensor, labels: Tensor, target: Target, k: int = 20, temperature: float = 0.07
) -> Tensor:
    """The outputs of k nearest neighbours, [N, K]: the mean of their ideal outputs, weighted by similarity."""
    similarity, rows = neighbours(queries, gallery, k)
    ranks = zip((similarity / temperature).softmax(dim=1).T, rows.T, strict=True)
    votes, known = torch.zeros(2, len(queries), target.width)
    for weights, some in ranks:
        ideal = target.ideal_outputs(labels[some])
        votes += weights[:, None] * ideal.nan_to_num()
        known += weights[:, None] * ~ideal.isnan()
    return votes / known.clamp(min=1e-12)


def linear_head(weight: Tensor, bias: Tensor) -> nn.Linear:
    """A layer with the given weight [K, D] and bias [K]."""
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
    return head.requires_grad_(False)
