"""What the families of published models, `timm` and `hf`, share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from augenc.errors import AugencError
from augenc.models.backbone import Backbone, traced
from augenc.plugin.component import Options
from augenc.plugin.pooling import cosine_terms


class FrameOptions(Options):
    frames: int | None = Field(
        None, ge=1, description="An image model on video: look at only this many frames of a clip. Default: all."
    )
    time_terms: int = Field(
        1,
        ge=1,
        le=64,
        description="An image model on video: cosine terms over the frames. 1 is their mean; more keep their order.",
    )


class Published(Backbone):
    """A member of a family, by name. A subclass implements `encode_images`, and gets video frame by frame."""

    family = True
    modalities = {"video", "image"}
    model_name: ClassVar[str]
    unused: set[str]  # the names of the weights that its features do not depend on

    @classmethod
    def member(cls, name: str) -> type[Self]:
        return type(cls.__name__, (cls,), {"model_name": name, "__doc__": cls.__doc__})

    def __reduce__(self) -> tuple[Any, ...]:
        # A member's class is made on the fly, so pickle cannot find it by name.
        family = type(self).__base__ if "model_name" in vars(type(self)) else type(self)
        return object.__new__, (family,), vars(self) | {"model_name": self.model_name}

    def encode_images(self, images: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, D]."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 4:
            return self.encode_images(x)
        length = x.shape[1]
        if (count := self.options.frames or length) < length:
            x = x[:, [(2 * part + 1) * length // (2 * count) for part in range(count)]]
        features = self.encode_images(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        terms = self.options.time_terms
        return cosine_terms(features, terms) if terms > 1 else features.mean(dim=1)

    def finish(self, mean: Sequence[float], std: Sequence[float], advice: str) -> None:
        """Once the model is built: set `normalization`, `features` and `unused`. `advice` is for unfit input."""
        spec, name = self.spec, f"{self.name}/{self.model_name}"
        seen = min(self.options.frames or spec.frames or 1, spec.frames or 1)
        if self.options.time_terms > seen:
            raise AugencError(
                f"{name}: time_terms = {self.options.time_terms} needs as many frames, and it sees {seen}. Lower it, "
                "or raise `frames`."
            )
        means, stds = torch.tensor(mean), torch.tensor(std)
        if len(means) != spec.channels:
            means, stds = means.mean().repeat(spec.channels), stds.mean().repeat(spec.channels)
        self.normalization = means, stds
        try:
            features, self.unused = traced(self)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise AugencError(f"{name} does not work at {spec.size} pixels ({error}). {advice}") from None
        self.features = features.shape[1]  # what a model says of its width is not always its output's
        for name in self.unused:  # such as a mask token, or a pooler that is not read
            self.get_parameter(name).requires_grad_(False)
