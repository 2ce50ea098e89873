"""The linear classifier of the built-in rivals."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.evaluation.ridge import ridge_path
from augenc.evaluation.rivals.contract import Folds, Rival

DECAYS = (10.0, 1.0, 0.1, 0.01, 0.001)  # as multiples of a sample's mean squared length; strongest first
UNTUNED_DECAY = 0.1
LARGEST_GRAM = 2000  # in tuning; all folds on fewer samples choose more steadily than one fold on all

Pooling = Callable[[Tensor], Tensor]  # features [N, ...] -> [N, D]


class RidgeRival(Rival):
    """Ridge regression on one-hot labels, with the decay, pooling and scaling that get most right in the folds."""

    standardize: ClassVar[tuple[bool, ...]] = (True,)  # the candidates

    def poolings(self) -> Mapping[str, Pooling]:
        """The candidates by name; a tie goes to the first."""
        return {"none": lambda features: features.flatten(1)}

    def fit(self, features: np.ndarray, labels: np.ndarray, folds: Folds) -> dict[str, Any]:
        x, y, poolings = torch.from_numpy(features), torch.from_numpy(labels), self.poolings()
        targets = F.one_hot(y).float()
        decays = sorted(DECAYS, key=lambda decay: decay != UNTUNED_DECAY)
        right = dict.fromkeys(product(poolings, self.standardize, decays), 0)
        for name, pool in poolings.items():
            pooled = pool(x)
            for (fit, held), standardize in product(folds, self.standardize):
                if min(len(fit), pooled.shape[1]) > LARGEST_GRAM:
                    fit = np.random.default_rng(0).choice(fit, LARGEST_GRAM, replace=False)
                held_out = pooled[held]
                for ridge in ridge_path(pooled[fit], targets[fit], decays, standardize):
                    right[name, standardize, ridge.decay] += int((ridge(held_out).argmax(dim=1) == y[held]).sum())
        name, standardize, best = max(right, key=lambda candidate: right[candidate])
        self.pool = poolings[name]
        self.ridge = next(ridge_path(self.pool(x), targets, [d for d in DECAYS[::-1] if d >= best], standardize))
        return {"weight_decay": self.ridge.decay} | ({"pooling": name} if len(poolings) > 1 else {})

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.ridge(self.pool(torch.from_numpy(features))).numpy()
