from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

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
    """A linear classifier on the features, trained with the encoder by cross-entropy."""

    name = "supervised"
    modalities = ANY
    view_count = 1
    needs_labels = True
    takes_encodings = False
    classifier: nn.Linear
    Options = SupervisedOptions

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        self.classifier = nn.Linear(encoder.features, max(classes, 1))

    def loss(self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor) -> dict[str, Tensor]:
        logits = self.classifier(F.dropout(features[0], self.options.dropout, self.training)).float()
        loss = F.cross_entropy(logits, labels, label_smoothing=self.options.label_smoothing)
        return {"loss": loss, "accuracy": (logits.argmax(dim=1) == labels).float().mean()}


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Supervised]
