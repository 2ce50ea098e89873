from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from augenc.errors import AugencError
from augenc.models.backbone import Encoder
from augenc.models.head import Head, HeadOptions
from augenc.objectives.losses import cate_loss
from augenc.objectives.objective import Objective
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl
from augenc.views.views import View, Views


class CateOptions(Options):
    temperature: float = Field(0.1, gt=0, description="Divides the cosine similarities.")
    symmetric: bool = Field(True, description="Also run the loss with the two views' roles swapped.")
    head: HeadOptions = HeadOptions()


class Cate(Objective):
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

    def forward(self, encoder: Encoder, views: Sequence[View], labels: Tensor) -> dict[str, Tensor]:
        first, second = encoder(torch.cat([view.data for view in views])).chunk(2)
        options = self.options
        loss = cate_loss(
            self.head, first, second, views[0].params, views[1].params, options.temperature, options.symmetric
        )
        return {"loss": loss}


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Cate]
