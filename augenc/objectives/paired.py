"""What the objectives that compare two views have in common: a head that is told how they differ, and its guards."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from augenc.devices import without_autocast
from augenc.errors import AugencError
from augenc.models.encoder import Encoder
from augenc.models.head import Head, HeadOptions
from augenc.objectives.guards import Guards
from augenc.objectives.losses import Pair, embed_pairs
from augenc.objectives.objective import FeatureObjective
from augenc.objectives.side_head import SideHead, noisy_encodings
from augenc.plugin.component import ANY, Options
from augenc.views.views import Draw, Views


class PairedOptions(Options):
    symmetric: bool = Field(True, description="Also run the loss with the two views' roles swapped.")
    side: float = Field(
        0.35,
        ge=0,
        le=0.5,
        description="The share of the features that a second head trains with exact parameters, if any get noise.",
    )
    head: HeadOptions = HeadOptions()
    guards: Guards = Guards()


class PairedObjective(FeatureObjective):
    """Implement `compare`."""

    modalities = ANY
    takes_encodings = True

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        if not views.steps:
            raise AugencError(
                "augmentations: there are none, so both views would be the same and nothing would be learned. "
                "Add an [[augmentations]] table with a name from `augenc list-plugins`."
            )
        settings = options.head.model_dump()
        self.head = Head(encoder.features, views.encoded, **settings)
        self.side: SideHead | None = None
        count = int(options.side * encoder.features)
        if count and options.guards.noise and views.encoded and (noisy := noisy_encodings(self.head, views)):
            self.side = SideHead(encoder.features, views.encoded, noisy, count, **settings)
            self.head.read_only(slice(count, None))
            for name in noisy:
                self.head.gate(name)

    def compare(self, plain: Tensor, told: Tensor) -> Tensor:
        """Embeddings [B, output] of the same samples, in float32 -> the loss."""
        raise NotImplementedError

    def pairs(self, features: Sequence[Tensor], draws: Sequence[Draw], targets: Sequence[Tensor]) -> list[Pair]:
        (first, second), (a, b) = features, (draw.params for draw in draws)
        return embed_pairs(self.head, first, second, a, b, self.options.symmetric, self.options.guards)

    def loss(
        self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor, targets: Sequence[Tensor] = ()
    ) -> dict[str, Tensor]:
        if self.side:
            if self.training:
                self.side.blank_harmful(self.head, features, *(draw.params for draw in draws))
            features = self.side.restrained(torch.cat(list(features))).chunk(2)
        pairs = self.pairs(features, draws, targets)
        with without_autocast(features[0].device):
            loss = torch.stack([p.weight * self.compare(p.plain.float(), p.told.float()) for p in pairs]).sum()
        if not self.side:
            return {"loss": loss}
        side = self.side.loss(features, self.options.guards, *(draw.params for draw in draws))
        # It adds its gradient but not its value, so that `loss` compares across runs with and without it.
        return {"loss": loss + (side - side.detach()), "side_loss": side.detach()}
