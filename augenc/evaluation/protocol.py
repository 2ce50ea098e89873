"""The contract of an evaluation protocol, and what it is given."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from augenc.config.models import Config
from augenc.data.corpus import Corpus, Samples
from augenc.data.splits import fold_numbers
from augenc.evaluation.features import encode_windows
from augenc.models.backbone import Encoder
from augenc.plugin.component import Component
from augenc.plugin.registry import Registry

FOLDS = 4
ONE_FOLD_ABOVE = 3000  # samples; beyond this, one held-out quarter is steady enough


def held_out_folds(samples: Samples) -> list[tuple[Samples, Samples]]:
    """Pairs of (fit, held out), by subject where subjects are known."""
    numbers = torch.from_numpy(fold_numbers(samples.subjects, samples.labels.numpy(), FOLDS))
    folds = numbers.unique()[: 1 if len(samples) > ONE_FOLD_ABOVE else FOLDS]
    return [(samples.subset(numbers != fold), samples.subset(numbers == fold)) for fold in folds]


@dataclass(frozen=True)
class Task:
    """One encoder on one division of labelled data.

    Attributes:
        encoder: The trained encoder, or the random one. Copy it before you train it.
        is_baseline: True for the random one.
        corpus: The data; `corpus.classes` names the labels.
        train: The samples to fit on.
        val: Samples for choosing hyperparameters. May be empty; `folds` covers both cases.
        test: The samples to score.
        config: The run's config.
        figures: A folder for pictures, or None if none are wanted.
    """

    encoder: Encoder
    is_baseline: bool
    corpus: Corpus
    train: Samples
    val: Samples
    test: Samples
    config: Config
    registry: Registry
    figures: Path | None = None
    extracted: dict[int, Tensor] = field(default_factory=dict, repr=False)

    @property
    def device(self) -> torch.device:
        return self.encoder.mean.device

    def features(self, samples: Samples) -> Tensor:
        """Frozen features [N, D], the mean over the windows of each sample. All protocols share one extraction."""
        keys, settings = samples.keys.tolist(), self.config.evaluate
        missing = samples.subset(torch.tensor([key not in self.extracted for key in keys]))
        if len(missing):
            features = encode_windows(self.encoder, missing, settings.windows, settings.batch_size).mean(dim=1)
            self.extracted.update(zip(missing.keys.tolist(), features, strict=True))
        return torch.stack([self.extracted[key] for key in keys]).to(self.device)

    def folds(self) -> list[tuple[Samples, Samples]]:
        """Pairs of (fit, held out) for choosing hyperparameters. The test samples are in none of them."""
        return [(self.train, self.val)] if len(self.val) else held_out_folds(self.train)


class Protocol(Component):
    """A way to score an encoder. It runs twice: on the trained weights and on random ones."""

    kind = "protocols"

    def __init__(self, options: Any) -> None:
        self.options = options

    def run(self, task: Task) -> dict[str, Any]:
        """Return values that JSON can hold. One that classifies gives `top1`, `top5` and `macro_f1`."""
        raise NotImplementedError
