"""Pairs of augmented views, with the parameters that made them."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from augenc.config.models import AugmentationChoice, validate
from augenc.config.resolve import resolve_augmentations
from augenc.devices import sent, without_autocast
from augenc.errors import AugencError
from augenc.plugin.augmentation import Augmentation, Params, Shape
from augenc.plugin.component import InputSpec, find_modality
from augenc.plugin.registry import Registry
from augenc.plugin.windows import inside, interpolate, nearest_frames, room, window_at
from augenc.seeds import CPU, derive_seed, generator, kept_globals
from augenc.views.render import Plan, entry_shape, follow, plan
from augenc.views.step import Step, acting_on


@dataclass(frozen=True)
class Draw:
    """The random choices behind one view of a batch.

    Attributes:
        params: For each augmentation's id, what was applied: tensors [B, ...] on the CPU.
        window: The positions [B, T] that the time stage started from, the same for both views.
        times: The source frames or samples that were picked, [B, T].
    """

    params: dict[str, Params]
    window: Tensor
    times: Tensor

    def subset(self, rows: Tensor | slice) -> "Draw":
        """The draws of some samples."""
        params = {name: {key: value[rows] for key, value in each.items()} for name, each in self.params.items()}
        return Draw(params, self.window[rows], self.times[rows])


@dataclass(frozen=True)
class View(Draw):
    """A rendered `Draw`.

    Attributes:
        data: Floats: video [B, T, C, size, size] or images [B, C, size, size] in [0, 1]; sensor windows [B, T, C].
    """

    data: Tensor


class Views:
    """Draws and renders two views of each sample.

    Args:
        augmentations: Tables as in a config, such as `{"name": "crop", "encode": True}`.
        modality: `video`, `image`, `sensor`, or one from a plugin.
        size: The side of a view. Default: that of the batch.
        seed: With the step, it decides every draw.
        frames: Frames or samples in a view. Default: all of the batch. Fewer leave room for shifts in time.
        stride: The distance between a view's frames.
        channels: The number of sensor channels, for embedders that depend on it.
        fused: False selects the reference path.
        rate: Frames or samples per second, for plugins whose options are in seconds or Hz.
    """

    def __init__(
        self,
        augmentations: Sequence[Mapping[str, Any]],
        modality: str = "video",
        size: int | None = None,
        seed: int = 0,
        *,
        frames: int | None = None,
        stride: int = 1,
        channels: int | None = None,
        fused: bool = True,
        rate: float | None = None,
    ) -> None:
        layout = {"modality": modality, "size": size, "frames": frames, "stride": stride, "rate": rate}
        layout["channels"] = channels or find_modality(modality).channels
        choices = [validate(AugmentationChoice, table, "augmentations") for table in augmentations]
        self._build(choices, validate(InputSpec, layout), Registry(), seed, fused)

    @classmethod
    def from_choices(
        cls, choices: Sequence[AugmentationChoice], spec: InputSpec, registry: Registry, seed: int, fused: bool = True
    ) -> Self:
        """Build the views of a checked config, with the command's registry."""
        views = cls.__new__(cls)
        views._build(choices, spec, registry, seed, fused)
        return views

    def _build(
        self, choices: Sequence[AugmentationChoice], spec: InputSpec, registry: Registry, seed: int, fused: bool
    ) -> None:
        self.spec, self.seed, self.fused = spec, seed, fused
        self.steps = [Step.chosen(choice, spec, registry) for choice in resolve_augmentations(registry, choices)]
        self._next_step, self._range_checked = 0, False

    @property
    def encoded(self) -> dict[str, Augmentation]:
        """The encoded augmentations by id, for `augenc.Head`."""
        return {step.id: step.plugin for step in self.steps if step.encode}

    def without_encoded(self) -> Self:
        """Views with draws of their own, in which the encoded augmentations are left out."""
        views = copy.copy(self)
        views.steps, views.seed = [step for step in self.steps if not step.encode], derive_seed(self.seed, "twin")
        return views

    def stage(self, name: str) -> list[Step]:
        """The steps of the stage `time`, `input` or `feature`."""
        return [step for step in self.steps if step.plugin.stage == name]

    def __call__(self, batch: Tensor, step: int | None = None, fused: bool | None = None) -> tuple[View, View]:
        """Two views of a batch, on its device.

        Args:
            batch: Video [B, T, C, H, W] or images [B, C, H, W], uint8 or floats in [0, 1]; sensor data [B, T, C].
            step: The same step gives the same draws. Default: one more than in the last call.
            fused: False selects the reference path for this call.
        """
        lengths = self._lengths(batch)
        step = self._next_step if step is None else step
        self._next_step = step + 1
        frame_shape = batch.shape[1 + self.spec.handler.has_time :]
        first, second = self.draw(lengths, frame_shape, step)
        return self.replay(batch, first, fused), self.replay(batch, second, fused)

    def replay(self, batch: Tensor, draw: Draw, fused: bool | None = None) -> View:
        """Render a batch again from the parameters that a view reports."""
        times = self.times_of(draw.window, draw.params, self._lengths(batch))
        return self.render(self._pick(batch, times), Draw(draw.params, draw.window, times), fused)

    def times_of(self, window: Tensor, params: Mapping[str, Params], lengths: Tensor) -> Tensor:
        """The source positions [B, T] that the time stage picks with these parameters."""
        for step in self.stage("time"):
            window = step.apply(window, params[step.id])
        return inside(window, lengths)

    @kept_globals()
    def draw(self, lengths: Tensor, frame_shape: Sequence[int], step: int, count: int = 2) -> list[Draw]:
        """Draw `count` views of sources with `lengths` [B] frames, each of `frame_shape`, before reading any."""
        spec = self.spec
        if spec.frames is None:
            spec = spec.model_copy(update={"frames": (int(lengths.min()) - 1) // spec.stride + 1})
        shares = torch.rand(len(lengths), generator=generator(self.seed, step, "window"), dtype=torch.float64)
        window = window_at((shares * (room(lengths, spec) + 1)).floor(), spec)
        source_shape = (*window.shape, *frame_shape) if spec.handler.has_time else (len(lengths), *frame_shape)
        draws = []
        for view in range(count):
            params, times = {}, window
            for each in self.stage("time"):
                params[each.id] = each.reseed_and_draw(Shape.of_times(times, lengths), self.seed, step, view)
                times = each.apply(times, params[each.id])
            shape = entry_shape(source_shape, self.stage("input"), spec)
            for each in self.stage("input"):
                params[each.id] = each.reseed_and_draw(shape, self.seed, step, view)
                shape = each.output_shape(shape)
            for each in self.stage("feature"):
                params[each.id] = each.reseed_and_draw(Shape((len(lengths),)), self.seed, step, view)
            draws.append(Draw(params, window, inside(times, lengths)))
        return draws

    def render(self, picked: Tensor, draw: Draw, fused: bool | None = None) -> View:
        """Run the input stage on frames that were already picked at `draw.times`."""
        return self.follow(sent(self.plan(picked.shape, draw, fused), picked.device), picked, draw)

    def plan(self, shape: Sequence[int], draw: Draw, fused: bool | None = None) -> Plan:
        """Plan `render` on the host, for frames of this shape."""
        with without_autocast(CPU):
            return plan(shape, self.stage("input"), draw.params, self.spec, self.fused if fused is None else fused)

    def follow(self, planned: Plan, picked: Tensor, draw: Draw) -> View:
        """Carry out a plan from `plan`, once it is on the frames' device."""
        return View(draw.params, draw.window, draw.times, follow(planned, picked))

    def perturbing(self, encoder: nn.Module, *views: Draw) -> AbstractContextManager[None]:
        """Let the feature stage act on `encoder` within the block. Its input must be these views, concatenated."""
        steps = []
        for step in self.stage("feature"):
            drawn = [view.params[step.id] for view in views]
            steps.append((step, {key: torch.cat([params[key] for params in drawn]) for key in drawn[0]}))
        weight = next(encoder.parameters(), None)
        return acting_on(encoder, steps if weight is None else sent(steps, weight.device))

    def _lengths(self, batch: Tensor) -> Tensor:
        modality = self.spec.handler
        if not isinstance(batch, Tensor):
            raise AugencError(f"Expected a tensor, found {type(batch).__name__}. Convert it with torch.as_tensor.")
        if batch.dim() != len(modality.axes) + 1 or not batch.numel():
            raise AugencError(f"Expected {modality.name} as {modality.layout}, found the shape {list(batch.shape)}.")
        if modality.has_pixels and batch.shape[-3] not in (1, 3):
            raise AugencError(
                f"Expected 1 or 3 channels in {modality.layout}, found the shape {list(batch.shape)}. "
                "If the channels come last, use batch.movedim(-1, -3)."
            )
        if modality.has_time and batch.shape[1] < self.spec.span:
            raise AugencError(
                f"A view spans {self.spec.span} frames, but the batch has {batch.shape[1]}. Lower `frames` or `stride`."
            )
        if modality.has_pixels and batch.dtype != torch.uint8 and not self._range_checked and not batch.is_meta:
            # Once only: reading the values makes a GPU wait.
            if not batch.is_floating_point() or batch.min() < -0.01 or batch.max() > 1.01:
                raise AugencError(
                    f"Expected uint8 pixels or floats in [0, 1], found {batch.dtype} "
                    f"from {batch.min():g} to {batch.max():g}. "
                    "Pass them before any normalisation."
                )
            self._range_checked = True
        return torch.full((len(batch),), batch.shape[1] if modality.has_time else 1)

    def _pick(self, batch: Tensor, times: Tensor) -> Tensor:
        if not self.spec.handler.has_time or times.equal(torch.arange(batch.shape[1]).float().expand(len(batch), -1)):
            return batch
        rows, times = torch.arange(len(batch), device=batch.device), times.to(batch.device)
        if not self.spec.handler.has_pixels:
            return interpolate(batch.flatten(0, 1).float(), rows * batch.shape[1], times)
        return batch[rows[:, None], nearest_frames(times)]
