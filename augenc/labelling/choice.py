"""Which samples are most worth labelling: the typical ones among those that the labels so far do not explain."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.data.target import Target
from augenc.fitting.estimators import NARROW, ROWS_AT_ONCE, Ridge, scaling
from augenc.seeds import generator, seeded_globals

DIMENSIONS = 16, 64  # half as many as there will be labels, within these
MEASURED, CLUSTERED = 8192, 20_000  # samples that give the space, and the fewest that may be clustered
DECAY, ROUNDS = 0.1, 30


def outputs_from(features: Tensor, labels: Tensor, target: Target) -> Tensor | None:
    """What a ridge on the labelled samples gives for all, [N, width]; None until two labels differ."""
    is_labelled = target.is_labelled(labels)
    if not target.can_be_learned(labels):
        return None
    return Ridge(target, [DECAY]).fit(features[is_labelled], labels[is_labelled], DECAY)(features)


def choose(
    features: Tensor, is_known: Tensor, is_free: Tensor, doubt: Tensor | None, count: int, seed: int = 0
) -> Tensor:
    """The rows of `count` free samples, those that stand for the most others first.

    The free samples are clustered, each weighted by its distance from the nearest known one and by how uncertain its
    answer is. The choice is the sample nearest each centre.

    Args:
        features: [N, D]
        is_known: Which have a label, [N].
        is_free: Which may be chosen, [N].
        doubt: As `Target.doubt` gives it, [N], if there is a model yet.
        count: How many to choose. There may be fewer.
        seed: Decides the clusters.
    """
    from sklearn.cluster import KMeans  # slow to import

    if len(free := is_free.nonzero()[:, 0]) <= count:
        return free
    points = _space(features, min(max(DIMENSIONS[0], (count + int(is_known.sum())) // 2), DIMENSIONS[1]), seed)
    weights = torch.ones(len(free))
    if is_known.any():
        known = points[is_known].T
        weights *= 1 - torch.cat([(part @ known).amax(dim=1) for part in points[free].split(ROWS_AT_ONCE)])
    if doubt is not None and doubt.any():
        ranks = torch.searchsorted(doubt[free].sort().values, doubt[free]) + 1
        weights *= (ranks / len(free)).square()
    some = torch.randperm(len(free), generator=generator(seed, "clustered"))[: max(CLUSTERED, 2 * count)]
    free, weights = free[some], weights[some].clamp(min=1e-9)
    with warnings.catch_warnings(action="ignore"):  # of copies, which leave fewer clusters
        found = KMeans(count, n_init=1, max_iter=ROUNDS, random_state=seed).fit(points[free], sample_weight=weights)
    clusters = torch.from_numpy(found.labels_).long()
    distances = (points[free] - torch.from_numpy(found.cluster_centers_)[clusters]).norm(dim=1)
    order = distances.argsort(stable=True)
    nearest = torch.full((count,), len(order)).scatter_reduce(0, clusters[order], torch.arange(len(order)), "amin")
    nearest = nearest[clusters.bincount(weights, count).argsort(descending=True, stable=True)]
    return free[order[nearest[nearest < len(order)]]]


def _space(features: Tensor, dimensions: int, seed: int) -> Tensor:
    """The main directions of the features, half whitened and of length 1, [N, dimensions]."""
    some = features[torch.randperm(len(features), generator=generator(seed, "measured"))[:MEASURED]]
    mean, std = scaling(some)
    if features.shape[1] < NARROW:  # beside a constant, the angle shows the value
        return F.normalize(F.pad((features - mean) / std, (0, 1), value=2))
    with seeded_globals(seed, "space"):
        _, sizes, directions = torch.svd_lowrank(F.normalize((some - mean) / std), min(dimensions, *some.shape))
    directions = directions / sizes.clamp(min=1e-3 * float(sizes[0]) + 1e-12).sqrt()
    return torch.cat([F.normalize((part - mean) / std @ directions) for part in features.split(ROWS_AT_ONCE)])
