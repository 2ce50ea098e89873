"""Choose a read-out and a decay on folds, for probes and rivals alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from augenc import progress
from augenc.config.models import EvaluateOptions
from augenc.data.samples import Samples
from augenc.data.splits import Fold, make_folds
from augenc.data.target import Target
from augenc.fitting.estimators import MANY, LinearEstimator, LinearProbe, linear_estimator
from augenc.fitting.features import ReadOut, encode_pooled, to_extract
from augenc.models.encoder import Encoder
from augenc.seeds import generator

ONE_FOLD_ABOVE = 3000  # samples; beyond this, one held-out quarter is steady enough
STEADY_VAL = 200  # samples without subjects that are enough to choose on
MOST_TO_TUNE_ON = 8000


class Tuned(NamedTuple):
    """The best candidate's place among all, its best decay, and their mean merit on the held-out samples."""

    place: int
    decay: float
    merit: float


def tune(
    candidates: Iterable[tuple[Tensor, LinearEstimator]],
    labels: Tensor,
    folds: Sequence[Fold],
    largest_gram: int | None = None,
) -> Tuned:
    """Find the candidate and the decay that do best on held-out rows. A tie goes to the first.

    Args:
        candidates: Features [N, D] of the same samples, each with the estimator to fit on them.
        labels: [N]
        folds: Pairs of rows, to fit on and held out. Without any, all candidates tie.
        largest_gram: Where both the rows to fit on and the features are more, only this many rows are used.
    """
    merits: dict[tuple[int, float], float] = {}
    for place, (features, estimator) in enumerate(candidates):
        merits |= {(place, decay): 0.0 for decay in estimator.decays}
        for fit, held in folds:
            if largest_gram and min(len(fit), features.shape[1]) > largest_gram:
                fit = np.random.default_rng(0).choice(fit, largest_gram, replace=False)
            held_out = features[held]
            for probe in estimator.path(features[fit], labels[fit]):
                merits[place, probe.decay] += float(estimator.target.merit(probe(held_out), labels[held]).sum())
    best = max(merits, key=merits.__getitem__)
    return Tuned(*best, merits[best] / max(1, sum(len(held) for _, held in folds)))


def held_out_folds(samples: Samples, target: Target, every: bool = False) -> list[tuple[Samples, Samples]]:
    """Pairs of (fit, held out), by subject where subjects are known. Many samples give one, unless `every` is set."""
    folds = make_folds(samples.groups, target.strata(samples.labels))
    folds = folds[:1] if len(samples) > ONE_FOLD_ABOVE and not every else folds
    return [(samples.subset(fit), samples.subset(held)) for fit, held in folds]


@dataclass(frozen=True)
class TuningSet:
    """The samples on which a probe's settings are chosen. `folds` count through all `parts`, end to end."""

    parts: Sequence[Samples]
    labels: Tensor
    groups: np.ndarray
    folds: list[Fold]

    @classmethod
    def of(cls, train: Samples, val: Samples, target: Target) -> Self:
        """Two or three subjects choose badly, so all take turns. Without subjects, a large `val` chooses alone."""
        if len(train) > MANY:
            train, val = (part.subset(_at_most(2 * MOST_TO_TUNE_ON, len(part))) for part in (train, val))
        parts = [part for part in (train, val) if len(part)]
        groups, labels = np.concatenate([part.groups for part in parts]), torch.cat([part.labels for part in parts])
        if (len(set(groups)) > 1 and all(groups)) or 0 < len(val) < STEADY_VAL:
            folds = _folds_of_some(groups, target.strata(labels))
        elif len(val):
            folds = [(np.arange(len(train)), np.arange(len(train), len(labels)))]
        else:
            folds = make_folds(groups, target.strata(labels))[: 1 if len(train) > ONE_FOLD_ABOVE else None]
        return cls(parts, labels, groups, folds)

    def features(self, of: Callable[[Samples], Tensor]) -> Tensor:
        """[N, D]"""
        return torch.cat([of(part) for part in self.parts])


def _at_most(count: int, total: int) -> Tensor:
    """A mask of `count` random rows, [total]."""
    return torch.randperm(total, generator=generator("decay")) < count


def _folds_of_some(groups: np.ndarray, strata: np.ndarray) -> list[Fold]:
    is_used = _at_most(MOST_TO_TUNE_ON, len(strata)).numpy()
    return [(fit[is_used[fit]], held[is_used[held]]) for fit, held in make_folds(groups, strata) if is_used[fit].any()]


def fit_probe(of: Callable[[Samples], Tensor], train: Samples, val: Samples, estimator: LinearEstimator) -> LinearProbe:
    """Fit a probe on the features that `of` gives for `train`, with the decay that does best in their `TuningSet`."""
    decay = estimator.decays[0]
    if len(estimator.decays) > 1 and (tuning := TuningSet.of(train, val, estimator.target)).folds:
        # The best decay falls as the samples grow, so on a part of them each is tried that much stronger.
        boost = len(train) / len(tuning.folds[0][0]) if len(train) > MANY else 1
        tried = {boost * each: each for each in estimator.decays}
        candidate = tuning.features(of), replace(estimator, decays=list(tried))
        decay = tried[tune([candidate], tuning.labels, tuning.folds).decay]
    return estimator.refit(of(train), train.labels, decay)


def choose_readout(
    encoder: Encoder, settings: EvaluateOptions, extracted: Tensor, labels: Tensor, folds: list[Fold], target: Target
) -> tuple[ReadOut, float]:
    """The read-out of the `extracted` features on which ridge regression, which is quick, does best; and its merit."""
    readouts, ridge = ReadOut.candidates(encoder, settings), linear_estimator(target, "squares")
    choice = tune(((readout(extracted), ridge) for readout in readouts), labels, folds)
    return readouts[choice.place], choice.merit


def cross_validated_merit(encoder: Encoder, settings: EvaluateOptions, samples: Samples, target: Target) -> float:
    """The score of a frozen encoder on labelled samples, with the best read-out that `settings` allow."""
    encoder = encoder.with_stages(settings.stages)
    with progress.hidden():
        extracted = encode_pooled(encoder, samples, to_extract(settings))
    folds = _folds_of_some(samples.groups, target.strata(samples.labels))
    return choose_readout(encoder, settings, extracted, samples.labels, folds, target)[1]
