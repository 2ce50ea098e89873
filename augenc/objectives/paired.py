"""The base classes of objectives that compare two views, without and with a momentum teacher."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from augenc.devices import keep_on_host, without_autocast
from augenc.models.encoder import Encoder
from augenc.models.head import Head, HeadOptions
from augenc.objectives.losses import Guards, Pair, embed_pairs
from augenc.objectives.objective import FeatureObjective, Teacher, TwinOptions, require_augmentations
from augenc.plugin.component import ANY
from augenc.views.views import Draw, Views

PREDICTOR_WIDTH = 4  # times the head's output


class PairedOptions(TwinOptions):
    symmetric: bool = Field(True, description="Also run the loss with the two views' roles swapped.")
    head: HeadOptions = HeadOptions()
    guards: Guards = Guards()


class PairedObjective(FeatureObjective):
    """Compares a plain view with a view that is conditioned on how the two differ. A subclass implements `compare`."""

    modalities = ANY

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        require_augmentations(views, "both views would be the same and nothing would be learned")
        self.head = Head(encoder.features, views.encoded, **options.head.model_dump())

    def compare(self, plain: Tensor, conditioned: Tensor) -> Tensor:
        """Embeddings [B, output] of the same samples, in float32 -> the loss."""
        raise NotImplementedError

    def pairs(self, features: Sequence[Tensor], draws: Sequence[Draw], targets: Sequence[Tensor]) -> list[Pair]:
        """Embed two views' features [B, D] as the pairs to compare. `targets` are any teacher's features."""
        (first, second), (a, b) = features, (draw.params for draw in draws)
        return embed_pairs(self.head, first, second, a, b, self.options.symmetric, self.options.guards)

    def loss(
        self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor, targets: Sequence[Tensor] = ()
    ) -> dict[str, Tensor]:
        pairs = self.pairs(features, draws, targets)
        with without_autocast(features[0].device):
            loss = torch.stack([p.weight * self.compare(p.plain.float(), p.conditioned.float()) for p in pairs]).sum()
        return {"loss": loss}


class MomentumOptions(PairedOptions):
    memory: float = Field(
        0.01, gt=0, le=1, description="The share of the run that the teacher averages over at first. It then grows."
    )


class MomentumObjective(PairedObjective):
    """The plain view goes through a momentum teacher, and the conditioned one through a predictor after the head."""

    progress: Tensor

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        output, hidden = options.head.output, PREDICTOR_WIDTH * options.head.output
        self.predictor = nn.Sequential(
            nn.Linear(output, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, output)
        )
        self.teacher, self.teacher_head = Teacher(encoder), Teacher(self.head)
        keep_on_host(self, "progress", torch.zeros((), dtype=torch.float64))

    def teacher_targets(self, inputs: Tensor) -> Tensor:
        return self.teacher(inputs)

    def pairs(self, features: Sequence[Tensor], draws: Sequence[Draw], targets: Sequence[Tensor]) -> list[Pair]:
        unchanged = [self.head.relative(draw.params, draw.params) for draw in draws]
        wanted = [self.teacher_head(*view) for view in zip(targets, unchanged, strict=True)]
        return [
            Pair(wanted[pair.plain_view], self.predictor(pair.conditioned), pair.weight, pair.plain_view)
            for pair in super().pairs(features, draws, targets)
        ]

    def after_step(self, progress: float) -> None:
        elapsed = max(0.0, progress - float(self.progress))
        self.progress.fill_(progress)
        rate = (1 - math.exp(-elapsed / self.options.memory)) * (1 + math.cos(math.pi * progress)) / 2
        for teacher in (self.teacher, self.teacher_head):
            teacher.update(1 - rate)
