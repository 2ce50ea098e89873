"""What the families of published models, `timm` and `hf`, share: running on frames, and fetching files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from augenc.errors import AugencError, HubError
from augenc.models.backbone import Backbone, trace_backbone
from augenc.plugin.component import Options
from augenc.plugin.pooling import cosine_terms

HUB_TIMEOUT = 10  # seconds to wait for the hub's first answer
WEIGHTS = "model.safetensors"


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
    """A published model, by name. A subclass implements `encode_images`, and gets video frame by frame."""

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
        """Set `normalization`, `features` and `unused` once the model is built. `advice` is for unfit input."""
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
            features, self.unused = trace_backbone(self)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise AugencError(f"{name} does not work at {spec.size} pixels ({error}). {advice}") from None
        self.features = features.shape[1]  # what a model says of its width is not always its output's
        for name in self.unused:  # such as a mask token, or a pooler that is not read
            self.get_parameter(name).requires_grad_(False)


class NoSuchFile(HubError):
    """The model exists, but lacks the file."""


def cached_file(repository: str, name: str) -> str | None:
    """The path of a file in Hugging Face's cache, or None."""
    import huggingface_hub as hub

    file = hub.try_to_load_from_cache(repository, name)
    return file if isinstance(file, str) else None


def hub_file(repository: str, name: str, otherwise: str) -> str:
    """The path of a cached or downloaded file. `otherwise` tells the user how to do without it.

    The libraries' own loaders keep trying for minutes where there is no network, so the hub is asked first.
    """
    import huggingface_hub as hub

    with hub_errors(repository, otherwise):
        if file := cached_file(repository, name):
            return file
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=HUB_TIMEOUT)
        return hub.hf_hub_download(repository, name)


@contextmanager
def hub_errors(repository: str, otherwise: str) -> Iterator[None]:
    """Turn the hub's errors into a `HubError` that gives the cause."""
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:  # which ones depends on the hub's HTTP library
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.OfflineModeIsEnabled):
            cause = "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that"
        elif isinstance(error, errors.GatedRepoError):
            cause = "it is gated. Accept its terms on its page and run `hf auth login`"
        elif isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            cause = "there is no such model or file, or you may not read it. Check the name, run `hf auth login`"
        else:
            cause = f"{type(error).__name__}: {str(error)[:200]}. Check the network and the disk"
        kind = NoSuchFile if status == 404 and not isinstance(error, errors.RepositoryNotFoundError) else HubError
        raise kind(f"Cannot fetch {repository} from Hugging Face: {cause}", otherwise) from None
