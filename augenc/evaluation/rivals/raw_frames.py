from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import Field

from augenc.evaluation.rivals.contract import Pooling, RidgeRival, Rival
from augenc.plugin.component import InputSpec, ModalitiesWithAxes, Options
from augenc.plugin.hooks import hookimpl

POOLINGS: dict[str, Pooling] = {
    "mean frame": lambda clips: clips.mean(dim=1).flatten(1),
    "grey frames": lambda clips: clips.mean(dim=2).flatten(1),
    "grey frames less their mean": lambda clips: (clips - clips.mean(dim=1, keepdim=True)).mean(dim=2).flatten(1),
}


class RawFramesOptions(Options):
    size: int = Field(16, ge=4, le=64, description="The side of a frame, in pixels.")
    frames: int = Field(16, ge=1, le=64, description="Video: frames, spread over the whole of it.")


class RawFrames(RidgeRival):
    """Ridge regression on small pictures. For video, validation picks the mean frame, all frames, or their changes."""

    name = "raw_frames"
    modalities = ModalitiesWithAxes("CHW", "TCHW")
    Options = RawFramesOptions
    standardize = (False,)  # it would blow up the noise of a still background

    def __init__(self, options: Any, spec: InputSpec, device: torch.device) -> None:
        super().__init__(options, spec, device)
        self.size, self.frames = options.size, options.frames

    def features(self, inputs: np.ndarray) -> np.ndarray:
        return inputs

    def poolings(self) -> Mapping[str, Pooling]:
        return POOLINGS if self.spec.handler.has_time else super().poolings()


@hookimpl
def augenc_rivals() -> list[type[Rival]]:
    return [RawFrames]
