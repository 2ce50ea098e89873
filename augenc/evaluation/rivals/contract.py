"""The contract of a rival."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
import torch

from augenc.plugin.component import Component, InputSpec
from augenc.plugin.registry import find_modality, modality_names

Folds = Sequence[tuple[np.ndarray, np.ndarray]]


class Rival(Component):
    """A classifier that needs no pre-training, scored on the same samples as the encoder.

    Inputs are float32 arrays: series [B, T, C] in their own units; images [B, C, S, S] and videos [B, T, C, S, S] in
    [0, 1]. A series that is longer than the window is cut into windows, whose features are averaged.

    Attributes:
        size: The side S at which it wants pixels. Default: the run's.
        frames: How many frames T it wants, spread over the whole video. Default: as many as the run's clips have.
        spec: The run's input, with its `channels`, `channel_names` and `rate`.
        device: Where the run is evaluated.
    """

    kind = "rivals"
    size: int | None = None
    frames: int | None = None

    def __init__(self, options: Any, spec: InputSpec, device: torch.device) -> None:
        self.options, self.spec, self.device = options, spec, device

    def prepare(self, inputs: np.ndarray) -> None:
        """Optionally, look at a random batch of the train split, once and without labels."""

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """A batch of inputs -> [B, ...]. They are kept for all folds and label shares. Default: the inputs, flat."""
        return inputs.reshape(len(inputs), -1)

    def fit(self, features: np.ndarray, labels: np.ndarray, folds: Folds) -> dict[str, Any] | None:
        """Learn afresh from features [N, ...] and labels [N], among which each of 0 to K - 1 occurs.

        `folds` are pairs of rows, to fit on and held out, as scikit-learn's `cv` takes them. They keep subjects apart,
        and there may be none if labels are very few. Return what was chosen with them, for the result.
        """
        raise NotImplementedError

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Features [B, ...] -> class scores [B, K]; the highest wins."""
        raise NotImplementedError


class ModalitiesWithAxes(Set[str]):
    """The names of the modalities whose input has one of these layouts, plugins' included."""

    def __init__(self, *axes: str) -> None:
        self.axes = axes

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        return (name for name in modality_names() if find_modality(name).axes in self.axes)

    def __len__(self) -> int:
        return sum(1 for _ in self)
