from collections.abc import Sequence
from typing import Any

from pydantic import Field
from torch import Tensor

from augenc.errors import AugencError
from augenc.models.encoder import Encoder
from augenc.models.head import Head, HeadOptions
from augenc.objectives.guards import Guards
from augenc.objectives.losses import cate_loss
from augenc.objectives.objective import FeatureObjective, Objective
from augenc.plugin.component import ANY, Options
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
    modalities = ANY
    takes_encodings = True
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
        first, second = features
        return {
            "loss": cate_loss(self.head, first, second, a, b, options.temperature, options.symmetric, options.guards)
        }


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Cate]
