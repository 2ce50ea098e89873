from collections.abc import Sequence
from typing import Any, Self

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from augenc.data.target import Classes, Target
from augenc.models.encoder import Encoder
from augenc.objectives.objective import FeatureObjective, Objective
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl
from augenc.views.views import Draw, Views


class SupervisedOptions(Options):
    dropout: float = Field(0.0, ge=0, lt=1, description="On the features.")
    label_smoothing: float = Field(
        0.0, ge=0, lt=1, description="The share of the target that is spread over all classes."
    )


class Supervised(FeatureObjective):
    """A linear head on the features, trained with the encoder by the target's loss: cross-entropy for classes."""

    name = "supervised"
    modalities = ANY
    view_count = 1
    needs_labels = True
    takes_encodings = False
    classifier: nn.Linear
    target: Target
    Options = SupervisedOptions

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        self.classifier, self.target = nn.Linear(encoder.features, max(classes, 1)), Classes.numbered(classes)

    @classmethod
    def for_target(cls, options: Any, encoder: Encoder, views: Views, target: Target) -> Self:
        objective = super().for_target(options, encoder, views, target)
        objective.target = target
        return objective

    def loss(self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor) -> dict[str, Tensor]:
        outputs = self.classifier(F.dropout(features[0], self.options.dropout, self.training)).float()
        loss = self.target.loss(outputs, labels, self.options.label_smoothing)
        return {"loss": loss, self.target.merit_name: self.target.merit(outputs, labels).mean()}


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Supervised]
