"""What the objectives with a momentum teacher have in common."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from augenc.devices import keep_on_host
from augenc.models.encoder import Encoder
from augenc.models.head import Head
from augenc.objectives.losses import Pair
from augenc.objectives.paired import PairedObjective, PairedOptions
from augenc.objectives.teacher import Teacher
from augenc.views.views import Draw, Views

PREDICTOR_WIDTH = 4  # times the head's output


class TaughtOptions(PairedOptions):
    memory: float = Field(
        0.01, gt=0, le=1, description="The share of the run that the teacher averages over at first. It then grows."
    )


class TaughtObjective(PairedObjective):
    """The plain view goes through a momentum teacher, and the told one through a predictor after the head."""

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
            Pair(wanted[pair.plain_view], self.predictor(pair.told), pair.weight, pair.plain_view)
            for pair in super().pairs(features, draws, targets)
        ]

    def after_step(self, progress: float) -> None:
        elapsed = max(0.0, progress - float(self.progress))
        self.progress.fill_(progress)
        rate = (1 - math.exp(-elapsed / self.options.memory)) * (1 + math.cos(math.pi * progress)) / 2
        for teacher in (self.teacher, self.teacher_head):
            teacher.update(1 - rate)
        cast(Head, self.teacher_head.average).gates.load_state_dict(self.head.gates.state_dict())
