import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, ClassVar, Self

import torch
from pydantic import create_model
from torch import Tensor, nn

import augenc
from augenc import Params, Shape

HOST_ARGUMENTS = {"p", "p_batch", "same_on_batch", "keepdim"}
BOOKKEEPING = {"batch_prob", "forward_input_shape"}
LARGEST_EMBEDDED = 16  # numbers per sample; more is a field of noise, which a token cannot usefully hold
MOST_CHOICES = 4  # whole numbers with more values, such as pixel positions, are a shortcut unless they get noise
PROBE_BATCH = 37


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """kornia takes no generator, so lend it the global one and give that back untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _option(parameter: inspect.Parameter) -> tuple[Any, Any]:
    if parameter.default is parameter.empty:
        return Any, ...
    try:
        return Any, json.loads(json.dumps(parameter.default))
    except TypeError:
        return Any, None  # kornia's own default applies


def _argument(value: Any, parameter: inspect.Parameter) -> Any:
    """TOML has only lists, where kornia wants tuples or tensors."""
    if not isinstance(value, list):
        return value
    if parameter.annotation in (Tensor, "Tensor", "torch.Tensor"):
        return torch.tensor(value, dtype=torch.float32)
    return tuple(_argument(item, parameter) for item in value)


class KorniaAugmentation(augenc.Augmentation):
    """kornia's 2D augmentations, as `kornia/NAME`. The options are the arguments of kornia's class."""

    name = "kornia"
    family = True
    example = ("RandomRotation", {"degrees": 30})
    modalities = {"video", "image"}
    wrapped: ClassVar[Any]

    @classmethod
    def member(cls, name: str) -> type[Self]:
        import kornia.augmentation as K

        wrapped = getattr(K, name, None)
        if not isinstance(wrapped, type) or "Base" in name:
            nearest = get_close_matches(name, K.__all__, n=1, cutoff=0)
            raise augenc.AugencError(f"kornia has no augmentation '{name}'. Did you mean '{nearest[0]}'?")
        if issubclass(wrapped, K.MixAugmentationBaseV2):
            raise _unsupported(
                name, "it is one of kornia's mixing augmentations, which work across the samples of a batch"
            )
        if not issubclass(wrapped, K.AugmentationBase2D):
            raise _unsupported(name, "it is not a single 2D augmentation")
        if name == "RandomDissolving":
            raise _unsupported(name, "it downloads and runs a diffusion model")
        arguments = inspect.signature(wrapped).parameters
        fields: dict[str, Any] = {key: _option(value) for key, value in arguments.items() if key not in HOST_ARGUMENTS}
        members = {
            "wrapped": wrapped,
            "p": arguments["p"].default if "p" in arguments else 1.0,
            "Options": create_model(name, __base__=augenc.Options, **fields),
            "__doc__": wrapped.__doc__,
        }
        return type(name, (cls,), members)

    def __init__(self, options: Any, spec: augenc.InputSpec) -> None:
        super().__init__(options, spec)
        accepted = inspect.signature(self.wrapped).parameters
        arguments = {key: _argument(value, accepted[key]) for key, value in options if value is not None}
        # kornia reports drawn values for the samples that it skips, so it skips none; augenc's `p` does.
        arguments |= {"p": 1.0} if "p" in accepted else {}
        name, side = self.wrapped.__name__, spec.size or 64
        try:
            self.module = self.wrapped(**arguments)
            self._learn_parameters((spec.channels, side, side))
            obstacle = self._obstacle((spec.channels, side, side))
        except Exception as error:
            raise _unsupported(name, f"with these options, kornia says: {str(error).strip()[:200]}") from error
        if obstacle:
            raise _unsupported(name, obstacle)

    def _draw(self, batch: int, frame: tuple[int, ...], seed: int) -> Params:
        with _seeded(seed):
            drawn = self.module.forward_parameters((batch, *frame))
        return {key: torch.as_tensor(value).detach() for key, value in drawn.items() if key not in BOOKKEEPING}

    def _learn_parameters(self, frame: tuple[int, ...]) -> None:
        drawn = self._draw(PROBE_BATCH, frame, seed=0)
        # Some draws, such as the order of colour operations, are made once for the whole batch.
        self.shared = {key for key, value in drawn.items() if value.shape[:1] != (PROBE_BATCH,)}
        self.embedded = {"applied": (1, 1.0)}
        choices = ["applied"]
        for key in sorted(drawn.keys() - self.shared):
            values = drawn[key].reshape(PROBE_BATCH, -1).float()
            if values.shape[1] <= LARGEST_EMBEDDED and values.std(dim=0).any():
                self.embedded[key] = values.shape[1], float(values.square().mean().sqrt())
                if values.equal(values.round()) and len(values.unique()) <= MOST_CHOICES:
                    choices.append(key)
        self.kinds = dict.fromkeys(choices, "whole")

    def _obstacle(self, frame: tuple[int, ...]) -> str | None:
        rng = torch.Generator().manual_seed(0)
        x = torch.rand(1, 1, *frame, generator=rng).repeat(3, 2, 1, 1, 1)
        params = self.sample(Shape(x.shape), rng)
        results = []
        for seed in range(2):
            with _seeded(seed):
                results.append(augenc.per_frame(self._transformer(params), x, *params.values()))
        if results[0].shape != x.shape or "Crop" in self.wrapped.__name__ or hasattr(self.module, "compute_padding"):
            return "it changes the size of a frame; use the `crop` plugin and data.size"
        if self.wrapped.__name__ in ("Normalize", "Denormalize"):
            return "it is a fixed transform, and the encoder does its own normalisation"
        if not results[0].equal(results[1]):
            return "it draws random numbers that it does not report"
        if not torch.allclose(results[0][:, 0], results[0][:, 1], atol=1e-5):
            return "it treats the frames of a clip differently"
        if self.spec.modality == "video":
            # Light up a corner of the second frame. If most of that frame changes with it, a clip would flicker.
            x = 0.2 + 0.3 * x
            x[:, 1, :, : frame[1] // 5, : frame[2] // 5] = 1
            result = augenc.per_frame(self._transformer(params), x, *params.values())
            if ((result[:, 0] - result[:, 1]).abs() > 1e-3).float().mean() > 0.5:
                return "it adapts to each frame, so video would flicker; it works on images"
        return None

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        drawn = self._draw(shape.batch, shape[-3:], int(torch.randint(2**62, (), generator=rng)))
        rows = {key: v.expand(shape.batch, *v.shape) if key in self.shared else v for key, v in drawn.items()}
        return {"applied": torch.ones(shape.batch), **rows}

    def _transformer(self, params: Params) -> Any:
        def transform(frames: Tensor, *values: Tensor) -> Tensor:
            given = {key: v[0] if key in self.shared else v for key, v in zip(params, values, strict=True)}
            given |= {"batch_prob": given.pop("applied"), "forward_input_shape": torch.tensor(frames.shape)}
            return self.module(frames, params=given)

        return transform

    def apply(self, x: Tensor, params: Params) -> Tensor:
        rows = params["applied"] > 0
        if not rows.any():
            return x
        changed = augenc.per_frame(self._transformer(params), x[rows], *(value[rows] for value in params.values()))
        return x.index_put((rows,), changed.to(x.dtype).clamp(0, 1))

    def relative(self, first: Params, second: Params) -> Params:
        changes = {key: second[key].float() - first[key].float() for key in self.embedded}
        return changes | {key: changes[key].round().long() for key in self.kinds}

    def embedder(self, width: int) -> nn.Module:
        parts = (augenc.embedders.Continuous(key, width, dims, scale) for key, (dims, scale) in self.embedded.items())
        return augenc.embedders.Combined(*parts)


def _unsupported(name: str, reason: str) -> augenc.AugencError:
    return augenc.AugencError(f"kornia/{name} is not supported: {reason}.")


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [KorniaAugmentation]
