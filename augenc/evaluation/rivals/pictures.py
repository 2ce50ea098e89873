"""The rivals on images and video: ridge regression on small frames, and on frozen models."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field

from augenc.config.models import BackboneChoice
from augenc.evaluation.rivals.contract import Pooling, RidgeRival, Rival
from augenc.fitting.frozen import DINO, OWN_SIZE
from augenc.fitting.model import Member, MemberPlan
from augenc.models.encoder import Encoder
from augenc.models.hf_backbone import HuggingFace, HuggingFaceOptions
from augenc.models.published import hub_file
from augenc.models.timm_backbone import Timm, create_model, weights_file
from augenc.plugin.component import InputSpec, ModalitiesWithAxes, Options
from augenc.plugin.hooks import hookimpl
from augenc.plugin.pooling import cosine_terms, mean_and_deviation

PIXEL_POOLINGS: dict[str, Pooling] = {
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
        return PIXEL_POOLINGS if self.spec.handler.has_time else super().poolings()


FEATURE_POOLINGS: dict[str, Pooling] = {
    "mean": lambda frames: frames.mean(dim=1),
    "mean and deviation": mean_and_deviation,
    "3 cosine terms": partial(cosine_terms, count=3),
    "6 cosine terms": partial(cosine_terms, count=6),
}


class PretrainedOptions(Options):
    model: str = Field("resnet18.a1_in1k", description="A timm model. The default is a download of 47 MB.")
    size: int = Field(112, ge=16, le=1024, description="The side of its input, whatever the run's is.")
    frames: int = Field(16, ge=1, le=256, description="Video: frames, spread over the whole of it.")


class Pretrained(RidgeRival):
    """Ridge regression on a frozen ImageNet model. For video, validation picks how frames are pooled over time."""

    name = "pretrained"
    modalities = ModalitiesWithAxes("CHW", "TCHW")
    Options = PretrainedOptions
    standardize = (False, True)

    def __init__(self, options: Any, spec: InputSpec, device: torch.device) -> None:
        super().__init__(options, spec, device)
        self.size, self.frames, name = options.size, options.frames, options.model.removeprefix("timm/")
        Timm.member(name)  # refuses all but timm's own names
        file = weights_file(name, "list the other rivals in evaluate.rivals.names")
        model = create_model(name, 3 if spec.channels == 1 else spec.channels, options.size, True, file)
        self.model: Any = model.eval().to(device).to(memory_format=torch.channels_last)
        config: Any = self.model.pretrained_cfg
        statistics = torch.tensor([config[key] for key in ("mean", "std")], device=device)
        self.mean, self.std = (statistics if spec.channels in (1, 3) else statistics.mean(1, True))[..., None, None]

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """[B, T, D]; for images, T is 1."""
        frames = (torch.from_numpy(inputs).to(self.device).flatten(0, -4) - self.mean) / self.std
        features = self.model(frames.contiguous(memory_format=torch.channels_last))
        return features.unflatten(0, (len(inputs), -1)).cpu().numpy()

    def poolings(self) -> Mapping[str, Pooling]:
        return FEATURE_POOLINGS if self.spec.handler.has_time else super().poolings()


class DinoOptions(Options):
    frames: int = Field(4, ge=1, le=256, description="Video: frames, spread over the whole of it.")


class Dino(RidgeRival):
    """Ridge regression on a frozen DINOv2 at its own 224 pixels. It needs transformers, and a download of 88 MB."""

    name = "dinov2"
    modalities = ModalitiesWithAxes("CHW", "TCHW")
    Options = DinoOptions
    size, is_costly = OWN_SIZE, True

    def __init__(self, options: Any, spec: InputSpec, device: torch.device) -> None:
        super().__init__(options, spec, device)
        self.frames, name = options.frames, DINO.name.removeprefix("hf/")
        hub_file(name, "config.json", "list the other rivals in evaluate.rivals.names")
        frames = InputSpec(modality=spec.modality, channels=spec.channels, size=OWN_SIZE, frames=spec.frames and 1)
        backbone = HuggingFace.member(name)(HuggingFaceOptions(), frames)
        backbone.load_pretrained()
        plan = MemberPlan(backbone=BackboneChoice(name=DINO.name), int8=True)
        self.frozen = Member(Encoder(backbone).to(device), plan)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """[B, T, D]; for images, T is 1."""
        frames = torch.from_numpy(inputs).to(self.device).reshape(-1, *self.frozen.encoder.spec.sample_shape)
        return self.frozen(frames).unflatten(0, (len(inputs), -1)).cpu().numpy()

    def poolings(self) -> Mapping[str, Pooling]:
        return dict(list(FEATURE_POOLINGS.items())[:3]) if self.spec.handler.has_time else super().poolings()


@hookimpl
def augenc_rivals() -> list[type[Rival]]:
    return [RawFrames, Pretrained, Dino]
