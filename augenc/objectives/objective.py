"""The contract of an objective."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from augenc.models.encoder import Encoder
from augenc.plugin.component import Component
from augenc.views.views import Draw, View, Views


class Objective(Component, nn.Module):
    """Turns a batch into a loss. Its own layers are trained with the encoder, then thrown away.

    Attributes:
        view_count: How many views of each sample it needs.
        needs_labels: True if it trains on labelled samples only.
        logging: True during the steps that are logged, so that costly scalars can be left out of the others.
    """

    kind = "objectives"
    view_count: ClassVar[int] = 2
    needs_labels: ClassVar[bool] = False
    logging = False

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__()
        self.options = options

    def forward(self, encoder: Encoder, views: Sequence[View], labels: Tensor) -> dict[str, Tensor]:
        """Return scalars: `loss`, and any others to log. Encode the views in one call, concatenated.

        With several ranks, it gets this rank's share of the batch; `augenc.gather` fetches the others' rows.
        """
        raise NotImplementedError


class FeatureObjective(Objective):
    """An objective that needs only the encoder's features. Implement `loss` in place of `forward`.

    It always gets the whole batch, whatever the number of ranks and micro-batches.
    """

    def forward(self, encoder: Encoder, views: Sequence[View], labels: Tensor) -> dict[str, Tensor]:
        return self.loss(encoder(torch.cat([view.data for view in views])).chunk(len(views)), views, labels)

    def loss(self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor) -> dict[str, Tensor]:
        """Each view's features [B, D] and parameters, and the labels [B] -> scalars: `loss`, and any others to log."""
        raise NotImplementedError
