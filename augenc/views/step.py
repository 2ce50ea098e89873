"""One augmentation as the host runs it: derived randomness, `p`, and errors that name the plugin.

A step of the feature stage acts inside the backbone, in training only.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Self

import cloudpickle
import torch
from torch import Tensor, nn

from augenc.config.models import AugmentationChoice, validate
from augenc.config.resolve import choose, require_modality
from augenc.errors import AugencError, PluginError
from augenc.plugin.augmentation import Augmentation, FeaturePoint, Params, Shape, per_sample
from augenc.plugin.component import InputSpec, modality_names
from augenc.plugin.fusion import Operation
from augenc.plugin.registry import Registry, blaming
from augenc.seeds import generator, kept_globals, seed_globals


class Step:
    """An augmentation with its id, `encode` and `p`. It checks what the plugin returns."""

    def __init__(
        self, component: type[Augmentation], options: Any, choice: AugmentationChoice, spec: InputSpec
    ) -> None:
        self.id, self.encode = choice.key, choice.encode
        with blaming(self.id, "__init__"):
            self.plugin: Augmentation = component(options, spec)
        # A plugin with its own option `p` does its own skipping.
        self.p = 1.0 if "p" in component.Options.model_fields else component.p if choice.p is None else choice.p
        self._identity_unchecked = self.p < 1 and not self.plugin.resizes

    @classmethod
    def chosen(cls, choice: AugmentationChoice, spec: InputSpec, registry: Registry) -> Self:
        """Build the step of an `[[augmentations]]` table."""
        where = f"augmentations.{choice.key}"
        component, options = choose(registry, "augmentations", choice, where)
        require_modality(registry, "augmentations", choice.name, spec.modality, where)
        return cls(component, options, choice, spec)

    def __getstate__(self) -> bytes:
        # A spawned loader worker cannot import a class from a notebook or a plugin file, so it travels by value.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def draw(self, shape: Shape, *key: int | str) -> Params:
        """Draw parameters [B, ...] that depend only on `key` and the id."""
        with kept_globals():
            return self.reseed_and_draw(shape, *key)

    def reseed_and_draw(self, shape: Shape, *key: int | str) -> Params:
        """Draw as `draw` does, for a caller that restores the global generators itself, once for many steps."""
        seed_globals(*key, self.id)  # so that a run is repeatable even if the plugin ignores `rng`
        with blaming(self.id, "sample"):
            params = self.plugin.sample(shape, generator(*key, self.id))
        if not isinstance(params, dict) or not all(
            isinstance(value, Tensor) and value.shape[:1] == (shape.batch,) for value in params.values()
        ):
            raise PluginError(
                f"The plugin '{self.id}' returned {_describe(params)} from `sample`. "
                f"Return a dict of tensors whose first dimension is the batch ({shape.batch})."
            )
        if self.p == 1:
            return params
        applied = torch.rand(shape.batch, generator=generator(*key, self.id, "p")) < self.p
        with blaming(self.id, "identity"):
            identity = self.plugin.identity(params)
            return {name: torch.where(per_sample(applied, v), v, identity[name]) for name, v in params.items()}

    def limit(self, p: float) -> None:
        """Apply an input-stage plugin with at most this probability, unless its `identity` cannot skip it."""
        x = torch.rand(2, *self.plugin.spec.sample_shape, generator=generator("identity"))
        with suppress(PluginError):
            self.check_identity(x, self.draw(Shape(x.shape), "identity"))
            self.p = min(self.p, p)

    def output_shape(self, shape: Sequence[int]) -> Shape:
        size = self.plugin.spec.size
        return Shape((*shape[:-2], size, size) if self.plugin.resizes and size else shape)

    def apply(self, x: Tensor, params: Params) -> Tensor:
        params = {name: value.to(x.device) for name, value in params.items()}
        with blaming(self.id, "apply"):
            result = self.plugin.apply(x, params)
        expected = self.output_shape(x.shape)
        if not isinstance(result, Tensor) or result.shape != expected or not result.is_floating_point():
            raise PluginError(
                f"The plugin '{self.id}' returned {_describe(result)} from `apply`. "
                f"Return floats of shape {list(expected)}."
            )
        if self.plugin.stage == "feature" and x.requires_grad and not result.requires_grad:
            raise PluginError(
                f"The plugin '{self.id}' cuts the gradient, so earlier layers cannot learn. Do not detach x."
            )
        if self._identity_unchecked and not x.is_meta:
            self._identity_unchecked = False
            self.check_identity(x[:2].detach(), {name: value[:2] for name, value in params.items()})
        return result.to(x.dtype)

    def check_identity(self, x: Tensor, params: Params) -> None:
        with blaming(self.id, "identity"):
            identity = self.plugin.identity(params)
        if not torch.allclose(self.apply(x, identity), x, atol=1e-3, rtol=1e-2):
            raise PluginError(
                f"The plugin '{self.id}' changes its input when it is skipped (p < 1). Add an `identity` method that "
                "returns the parameters with which `apply` changes nothing; the default is zeros."
            )

    def describe(self, params: Params, shape: Shape) -> Sequence[Operation] | None:
        with blaming(self.id, "describe"):
            operations = self.plugin.describe(params, shape)
        if operations is None:
            return None
        if not isinstance(operations, Sequence) or not all(
            isinstance(operation, Operation) and operation.fits(shape) for operation in operations
        ):
            raise PluginError(
                f"The plugin '{self.id}' returned a description that does not fit input of shape {list(shape)}. "
                "Return a list of augenc.fusion operations with one row per sample, or None to use `apply`."
            )
        return operations


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_describe(item)}" for key, item in value.items()) + "}"
    return type(value).__name__


def points_for(step: Step, model: Any) -> list[FeaturePoint]:
    """The points of a model at which a feature-stage step acts. There must be one."""
    available = model.feature_points()
    with blaming(step.id, "acts_at"):
        points = [point for point in available if step.plugin.acts_at(point)]
    if not points:
        offer = f"{available[0].stages} stages" if available else "no feature points"
        raise AugencError(
            f"augmentations.{step.id}: it would act nowhere in this backbone, which has {offer} "
            f"({', '.join(sorted({point.position for point in available})) or 'none'}). "
            "Change its options, or choose another backbone."
        )
    return points


@contextmanager
def acting_on(model: Any, steps: Sequence[tuple[Step, Params]]) -> Iterator[None]:
    """Attach feature-stage steps, with their parameters, to a model for the length of the block."""
    with ExitStack() as stack:
        for step, params in steps:
            for point in points_for(step, model):
                stack.enter_context(point.attach(partial(_perturb, step, params, point.module)))
        yield


def _perturb(step: Step, params: Params, module: nn.Module, x: Tensor) -> Tensor:
    if not module.training:
        return x
    batch = len(next(iter(params.values()), x))
    if len(x) == batch:
        return step.apply(x, params)
    # A 2D backbone sees frames [B * T, C, H, W]; the plugin gets whole clips [B, C, T, H, W].
    return step.apply(x.unflatten(0, (batch, -1)).transpose(1, 2), params).transpose(1, 2).flatten(0, 1)


class FeatureLayer(nn.Module):
    """A feature-stage plugin as a layer for your own model, on maps [B, C, ...]. The identity in eval mode.

    Like dropout, it draws from torch's global generator.

    Args:
        name: The plugin.
        **options: The keys of its config table.
    """

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        registry = Registry()
        component = registry.find("augmentations", name)
        if component.stage != "feature":
            raise AugencError(f"'{name}' acts in the {component.stage} stage. Use augenc.Views for it.")
        choice = validate(AugmentationChoice, {"name": name, **options}, name)
        self.step = Step.chosen(
            choice, InputSpec(modality=max(set(component.modalities) & set(modality_names()))), registry
        )

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return self.step.apply(x, self.step.draw(Shape((len(x),)), int(torch.randint(2**62, ()))))
