"""How unlike all of a model's classes a sample is: how far its features are from the nearest class centre.

Directions in which samples of one class vary, such as the person or the light, are shrunk first. The distance is that
of the cosine, times the root of the plain one in units of the class's radius. Either alone told unseen classes worse.
For numbers and tags, the strata stand for the classes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.fitting.estimators import Labelled
from augenc.seeds import seeded_globals

DIRECTIONS, MOST_SAMPLES = 128, 2000  # that are shrunk, and that tell them
ORDINARY = 0.97  # the share of held-out samples that lie within the limit
MARGIN = 1.25  # beyond the farthest of them, if they are too few to tell that share
SMALLEST_LIMIT, SMALLEST_RADIUS = 0.05, 0.1
PULL = 5  # samples' worth, of a class's radius towards the common one


@dataclass(frozen=True)
class Novelty:
    """Called with one member's read-outs [N, D], it gives scores [N]. Above 1, a sample is like none of the classes.

    Attributes:
        mean: Of each feature, [D].
        scale: What each is divided by, [D].
        directions: Orthonormal, [k, D].
        shrinking: The share that is taken away along each, [k].
        centres: Of the classes, in that space, [K, D].
        radii: How far a class's samples lie from its centre on average, [K].
        limit: The distance that scores 1.
        member: The place in the model of the member that it reads.
    """

    mean: Tensor
    scale: Tensor
    directions: Tensor
    shrinking: Tensor
    centres: Tensor
    radii: Tensor
    limit: Tensor
    member: Tensor

    @classmethod
    def fitted(cls, known: Labelled, folds: Iterable[tuple[Labelled, Labelled]], member: int = 0) -> Self | None:
        """Fit on `known`, with the limit from `folds` of samples to fit on and held-out ones. None without any."""
        distances = torch.cat([torch.empty(0), *(cls.held_out(*fold) for fold in folds)]).sort().values
        if not len(distances := distances[distances.isfinite()]):
            return None
        rank = math.ceil(ORDINARY * (len(distances) + 1)) - 1
        limit = distances[rank] if rank < len(distances) else MARGIN * distances[-1]
        return replace(cls._around(*known), limit=limit.clamp(min=SMALLEST_LIMIT), member=torch.tensor(member))

    @classmethod
    def held_out(cls, fit: Labelled, held: Labelled) -> Tensor:
        """The distances of held-out samples, [N]; NaN for those of a class that `fit` lacks."""
        distances = cls._around(*fit)(held[0]) if len(fit[1]) else torch.zeros(len(held[1]))
        return distances.where(torch.isin(held[1], fit[1]), torch.nan)

    @classmethod
    def _around(cls, features: Tensor, labels: Tensor) -> Self:
        features, classes = features.cpu().float(), labels.cpu().unique(return_inverse=True)[1]
        std, mean = torch.std_mean(features, dim=0, correction=0)
        scale = std + 0.1 * std.mean() + 1e-12  # a nearly silent feature would otherwise decide alone
        sums = torch.zeros(int(classes.max()) + 1, len(mean)).index_add_(0, classes, features)
        centres = (sums / classes.bincount()[:, None] - mean) / scale
        some = slice(None, None, math.ceil(len(features) / MOST_SAMPLES))
        within = (features[some] - mean) / scale - centres[classes[some]]
        with seeded_globals("novelty"):
            _, sizes, directions = torch.svd_lowrank(within, min(DIRECTIONS, *within.shape))
        usual = within.square().sum() / within.shape[1] + 1e-12
        shrinking, one = 1 - (usual / (sizes.square() + usual)).sqrt(), torch.ones(())
        novelty = cls(mean, scale, directions.T.contiguous(), shrinking, centres, one, one, 0 * one.long())
        lengths, owners = novelty._shrunk(within).norm(dim=1), classes[some]
        totals, counts = (owners.bincount(each, len(centres)) for each in (lengths, torch.ones_like(lengths)))
        radii = (totals + PULL * lengths.mean()) / (counts + PULL)
        return replace(novelty, centres=novelty._shrunk(centres), radii=radii.clamp(min=SMALLEST_RADIUS))

    def __call__(self, features: Tensor) -> Tensor:
        points = self._shrunk((features.cpu() - self.mean) / self.scale)
        cosines, nearest = (F.normalize(points) @ F.normalize(self.centres).T).max(dim=1)
        return (1 - cosines) * ((points - self.centres[nearest]).norm(dim=1) / self.radii[nearest]).sqrt() / self.limit

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _shrunk(self, standard: Tensor) -> Tensor:
        return standard - (standard @ self.directions.T * self.shrinking) @ self.directions
