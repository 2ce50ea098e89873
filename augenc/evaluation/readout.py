"""How a sample's feature is read from the encoder: from which stages, and pooled how over time."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import torch
from torch import Tensor

from augenc.config.models import EvaluateOptions
from augenc.evaluation.probes import DECAYS, Folds, right_answers
from augenc.models.encoder import Encoder

POOLINGS, STAGES = ("mean", "deviation", "cosine"), ("last", "all")  # a tie goes to the first, and narrowest


def to_extract(settings: EvaluateOptions) -> EvaluateOptions:
    """Settings whose features hold those of every read-out that `auto` may choose."""
    return settings.model_copy(update={"pooling": "concat"}) if settings.pooling == "auto" else settings


@dataclass(frozen=True)
class ReadOut:
    """From features that were extracted for the `asked` settings to those of the `chosen` ones, without `auto`."""

    encoder: Encoder
    asked: EvaluateOptions
    chosen: EvaluateOptions

    @classmethod
    def candidates(cls, encoder: Encoder, asked: EvaluateOptions) -> list[Self]:
        handler, blank = encoder.spec.handler, torch.zeros(1, asked.windows, 1)
        has_windows = handler.pool(blank, "concat", asked.windows).shape[1] > 1
        poolings = [asked.pooling] if asked.pooling != "auto" else POOLINGS[: None if has_windows else 1]
        has_stages = not encoder.last_stage_columns().all()
        stages = [asked.stages] if asked.stages != "auto" else STAGES[: None if has_stages else 1]
        changes = ({"pooling": pooling, "stages": each} for pooling, each in product(poolings, stages))
        return [cls(encoder, asked, asked.model_copy(update=change)) for change in changes]

    def __call__(self, extracted: Tensor) -> Tensor:
        """[N, terms * D] -> [N, D']."""
        terms = extracted.unflatten(1, (-1, self.encoder.features))
        if self.asked.stages == "auto" and self.chosen.stages == "last":
            terms = terms[..., self.encoder.last_stage_columns()]
        if self.asked.pooling == "auto":
            return self.encoder.spec.handler.pool(terms, self.chosen.pooling, self.chosen.windows)
        return terms.flatten(1)

    def plain(self, features: Tensor) -> Tensor:
        """What it gives -> the mean of the last stages' features, which a trained classifier reads."""
        encoder = self.encoder.with_stages(self.chosen.stages)
        terms = features.unflatten(1, (-1, encoder.features))[..., encoder.last_stage_columns()]
        return terms.mean(dim=1) if self.chosen.pooling == "concat" else terms[:, 0]

    def choices(self) -> dict[str, str]:
        """What `auto` came to."""
        return {key: getattr(self.chosen, key) for key in ("pooling", "stages") if getattr(self.asked, key) == "auto"}


def right_with(readout: ReadOut, folds: Folds, classes: int) -> int:
    """How many held-out samples ridge regression, which is quick, gets right. The folds hold extracted features."""
    read = [((readout(fit), known), (readout(held), wanted)) for (fit, known), (held, wanted) in folds]
    return max(right_answers(read, classes, DECAYS, "squares").values())
