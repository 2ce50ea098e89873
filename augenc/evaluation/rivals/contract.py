"""The contract of a rival, and the ridge regression that the built-in ones share."""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from augenc.data.target import KINDS, Classes, Target
from augenc.fitting.estimators import Ridge
from augenc.fitting.tuning import tune
from augenc.plugin.component import Component, InputSpec

DECAYS = (0.1, 10.0, 1.0, 0.01, 0.001)  # as multiples of a sample's mean squared length; without folds, the first
LARGEST_GRAM = 2000  # in tuning; all folds on fewer samples choose more steadily than one fold on all

Folds = Sequence[tuple[np.ndarray, np.ndarray]]
Pooling = Callable[[Tensor], Tensor]  # features [N, ...] -> [N, D]


class Rival(Component):
    """A model that needs no pre-training, scored on the same samples as the encoder.

    Inputs are float32 arrays: series [B, T, C] in their own units; images [B, C, S, S] and videos [B, T, C, S, S] in
    [0, 1]. A series that is longer than the window is cut into windows, whose features are averaged.

    Attributes:
        targets: The values of `data.target` that it can learn.
        target: From `fit` on, what is predicted.
        size: The side S at which it wants pixels. Default: the run's.
        frames: How many frames T it wants, spread over the whole video. Default: as many as the run's clips have.
        spec: The run's input, with its `channels`, `channel_names` and `rate`.
        is_costly: True if it is to learn from only as many samples as it can describe in the rivals' time.
        device: Where the run is evaluated.
    """

    kind = "rivals"
    targets: ClassVar[Container[str]] = frozenset({"classes"})
    target: Target = Classes(())
    size: int | None = None
    frames: int | None = None
    is_costly: ClassVar[bool] = False

    def __init__(self, options: Any, spec: InputSpec, device: torch.device) -> None:
        self.options, self.spec, self.device = options, spec, device

    def prepare(self, inputs: np.ndarray) -> None:
        """Optionally, look at a random batch of the train split, once and without labels."""

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """A batch of inputs -> [B, ...]. They are kept for all folds and label shares. Default: the inputs, flat."""
        return inputs.reshape(len(inputs), -1)

    def fit(self, features: np.ndarray, labels: np.ndarray, folds: Folds) -> dict[str, Any] | None:
        """Learn afresh from features [N, ...] and labels [N], among which each of 0 to K - 1 occurs.

        For numbers and tags, labels are [N, K] with NaN for what is missing.

        `folds` are pairs of rows, to fit on and held out, as scikit-learn's `cv` takes them. They keep subjects apart,
        and there may be none if labels are very few. Return what was chosen with them, for the result.
        """
        raise NotImplementedError

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Features [B, ...] -> class scores [B, K]; the highest wins. Otherwise, as `target.ideal_outputs`."""
        raise NotImplementedError


class RidgeRival(Rival):
    """Ridge regression, with the decay, pooling and scaling that do best in the folds."""

    targets = KINDS
    standardize: ClassVar[tuple[bool, ...]] = (True,)  # the candidates

    def poolings(self) -> Mapping[str, Pooling]:
        """The candidates by name; a tie goes to the first."""
        return {"none": lambda features: features.flatten(1)}

    def fit(self, features: np.ndarray, labels: np.ndarray, folds: Folds) -> dict[str, Any]:
        x, y, poolings = torch.from_numpy(features), torch.from_numpy(labels), self.poolings()
        target = self.target if self.target.width else Classes.numbered(int(y.max()) + 1)
        ridges = [Ridge(target, DECAYS, standardize, relative=True) for standardize in self.standardize]
        pooled = (pool(x) for pool in poolings.values())
        choice = tune(((each, ridge) for each in pooled for ridge in ridges), y, folds, LARGEST_GRAM)
        name, ridge = list(product(poolings, ridges))[choice.place]
        self.pool = poolings[name]
        self.probe = ridge.refit(self.pool(x), y, choice.decay)
        return {"weight_decay": self.probe.decay} | ({"pooling": name} if len(poolings) > 1 else {})

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.probe(self.pool(torch.from_numpy(features))).numpy()
