"""A momentum teacher."""

import copy
from typing import Any

import torch
from torch import nn


class Teacher(nn.Module):
    """A copy of a module whose weights follow the original's as a moving average. Call it like the original.

    It gets no gradients, and feature-stage augmentations leave it alone. A run starts it from the weights that the
    original starts from, pretrained ones included, and saves it with the objective that holds it.

    Args:
        student: The module to follow, such as the encoder or a head.
    """

    def __init__(self, student: nn.Module) -> None:
        super().__init__()
        self.average = copy.deepcopy(student).requires_grad_(False)
        self._student = (student,)  # in a tuple, so that it is not saved a second time

    @torch.no_grad()
    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        # Layer by layer, so that batch norm is in eval mode just where the student's is frozen.
        for own, followed in zip(self.average.modules(), self._student[0].modules(), strict=True):
            own.training = followed.training
        return self.average(*arguments, **keywords)

    @torch.no_grad()
    def update(self, momentum: float) -> None:
        """Each weight becomes `momentum` × itself + (1 − `momentum`) × the student's."""
        for own, followed in zip(self.average.parameters(), self._student[0].parameters(), strict=True):
            own.lerp_(followed, 1 - momentum)

    def reset(self) -> None:
        """Become equal to the student."""
        self.average.load_state_dict(self._student[0].state_dict())
