import logging
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

TABLE_SIZE = 512


class TimeShift(augenc.Augmentation):
    """Moves each view's window to its own place in the source, by whole frames or samples."""

    name = "time_shift"
    stage = "time"
    modalities = {"video", "sensor"}
    kinds = {"shift": "whole"}

    class Options(augenc.Options):
        max_shift: int | None = Field(None, gt=0, description="The farthest that a view moves. Default: anywhere.")
        token: Literal["full", "sign"] = Field(
            "full", description="Encode sign and size (`full`), or the `sign` alone."
        )

    def __init__(self, options: Any, spec: augenc.InputSpec) -> None:
        if spec.frames is None:
            raise augenc.AugencError(
                "a view of the whole batch has no room to move. Pass Views(frames=...) fewer frames."
            )
        super().__init__(options, spec)
        self._warned = False

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        low = (-shape.times.amin(dim=1)).ceil()
        high = (shape.lengths - 1 - shape.times.amax(dim=1)).floor().maximum(low)
        if not self._warned and high.equal(low):
            self._warned = True
            logging.getLogger("augenc").warning("time_shift has no room: no source in the batch is longer than a view.")
        if limit := self.options.max_shift:
            low, high = low.clamp(-limit, limit), high.clamp(-limit, limit)
        shift = low + (torch.rand(shape.batch, generator=rng) * (high - low + 1)).floor()
        return {"shift": shift.minimum(high).long()}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        return x + params["shift"][:, None]

    def compose(self, first: Params, relative: Params) -> Params:
        return {"shift": first["shift"] + relative["shift"]}

    def embedder(self, width: int) -> nn.Module:
        largest = 2 * self.options.max_shift if self.options.max_shift else TABLE_SIZE
        return augenc.embedders.SignedMagnitude("shift", width, largest if self.options.token == "full" else 0)


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [TimeShift]
