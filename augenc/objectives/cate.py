from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from augenc.errors import AugencError
from augenc.models.encoder import Encoder
from augenc.models.head import Head, HeadOptions
from augenc.objectives.guards import Guards
from augenc.objectives.losses import projected_loss
from augenc.objectives.objective import FeatureObjective, Objective
from augenc.objectives.symptoms import RANK, RANK_NEEDS, SHORTCUT, effective_rank, shortcut_scores
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl
from augenc.views.views import Draw, Views


class CateOptions(Options):
    temperature: float = Field(0.1, gt=0, description="Divides the cosine similarities.")
    symmetric: bool = Field(True, description="Also run the loss with the two views' roles swapped.")
    head: HeadOptions = HeadOptions()
    guards: Guards = Guards()


class Cate(FeatureObjective):
    """Contrastive learning with augmentation encodings. With nothing encoded, it is SimCLR."""

    name = "cate"
    Options = CateOptions

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        if not views.steps:
            raise AugencError(
                "augmentations: there are none, so both views would be the same and nothing would be learned. "
                "Add an [[augmentations]] table with a name from `augenc list-plugins`."
            )
        self.head = Head(encoder.features, views.encoded, **options.head.model_dump())

    def loss(self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor) -> dict[str, Tensor]:
        options, (a, b) = self.options, (draw.params for draw in draws)
        first, second = self.head.project(torch.cat(list(features))).chunk(2)
        loss = projected_loss(self.head, first, second, a, b, options.temperature, options.symmetric, options.guards)
        if not self.logging:
            return {"loss": loss}
        was_training = self.head.training
        scores = shortcut_scores(self.head.eval(), first, second, a, b)
        self.head.train(was_training)
        rank = {RANK: effective_rank(features[0])} if len(first) >= RANK_NEEDS else {}
        return {"loss": loss, **rank} | {SHORTCUT + k: v for k, v in scores.items()}


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Cate]
