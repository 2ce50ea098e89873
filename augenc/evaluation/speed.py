"""The speed at which an encoder saw its training clips, and reading other clips at that speed.

With `resample`, a clip that lasts twice as long would seem twice as fast. Without `resample` or `fps`, a clip of twice
the frame rate would seem half as fast.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from augenc.config.models import EvaluateOptions
from augenc.data.corpus import Samples
from augenc.evaluation.features import WORKERS, encode_pooled
from augenc.modalities.inputs import Inputs, joined
from augenc.modalities.retiming import frames_spanned, in_windows
from augenc.models.encoder import Encoder
from augenc.models.window import Window
from augenc.plugin.component import InputSpec

MARGINS = 1.25, 1.5  # a speed is far outside the trained range beyond this factor; the more for a wide range
# A window that does not state that range is taken to hold all within this factor, or these seconds, of its own.
ASSUMED_FACTOR, ASSUMED_SECONDS = 2, 0.5


def typical_window(samples: Samples, spec: InputSpec, clips: int) -> Window | None:
    """Of training samples that evaluation covers with `clips` clips each. None for data without time."""
    if not spec.handler.has_time or not len(samples):
        return None
    lengths = samples.lengths.numpy()
    # Beyond this, the clips leave holes between them, and a longer window would only blur the timeline.
    steps = spec.resample or int(np.clip(np.median(lengths), spec.span, clips * spec.span))
    if spec.rate:
        return Window(seconds=steps / spec.rate, steps=steps)
    seconds, frames, has_clock = _per_step(samples, spec)
    has_frames = spec.resample and (frames > 0).any()
    return Window(
        seconds=_median(seconds, steps),
        steps=steps,
        seconds_range=_range(steps * seconds) if has_clock.all() else None,
        frames=_median(frames, steps) if has_frames else None,
        frames_range=_range(steps * frames) if has_frames else None,
    )


def speedups(samples: Samples, spec: InputSpec, window: Window | None) -> np.ndarray:
    """How many times as fast as a typical training clip each would seem, [N]; 1 unless that is far outside training."""
    if window is None or spec.rate or not (spec.handler.has_pixels and spec.handler.has_time and len(samples)):
        return np.ones(len(samples))
    seconds, frames, has_clock = _per_step(samples, spec)
    seconds, frames, factors = window.steps * seconds, window.steps * frames, np.ones(len(samples))
    if window.frames and window.frames_range:
        factors = np.where(_is_far(frames, window.frames_range), frames / window.frames, 1)
    if window.seconds and window.seconds_range:
        by_clock = np.where(_is_far(seconds, window.seconds_range), seconds / window.seconds, 1)
        factors = np.where(has_clock, by_clock, factors)
    elif window.seconds and spec.resample and not window.frames:
        ratios = seconds / window.seconds
        is_far = (ratios >= ASSUMED_FACTOR) | (ratios <= 1 / ASSUMED_FACTOR)
        factors = np.where(is_far & (abs(seconds - window.seconds) > ASSUMED_SECONDS), ratios, 1)
    return np.where(frames > 0, factors, 1)  # a single frame has no speed


def at_trained_speed(inputs: Inputs, spec: InputSpec, window: Window | None) -> Inputs:
    """Clips whose speed is far outside training are read at the typical one; under `resample`, in windows."""
    factors = speedups(inputs.samples, spec, window)
    if (factors == 1).all():
        return inputs
    samples, owners, used = inputs.samples, inputs.owners, np.broadcast_to(inputs.used, len(inputs.samples))
    parts = [inputs.subset(factors == 1)] if (factors == 1).any() else []
    for row in np.flatnonzero(factors != 1).tolist():
        count = round(factors[row] * (int(samples.lengths[row]) - 1)) + 1
        part = in_windows(samples, row, count, spec.resample or count)
        parts.append(replace(part, places=part.owners + owners[row], used=float(used[row])))
    return joined(parts, spec)


def encode_inputs(
    encoder: Encoder, inputs: Inputs, settings: EvaluateOptions, window: Window | None, workers: int = WORKERS
) -> Tensor:
    """One feature per input, [N, terms * D]: the mean over its windows, read at the trained speed."""
    inputs = at_trained_speed(inputs, encoder.spec, window)
    rows = encode_pooled(encoder, inputs.samples, settings, workers)
    return torch.stack([part.mean(dim=0) for part in inputs.per_input(rows)]) if inputs.windowed else rows


def _per_step(samples: Samples, spec: InputSpec) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The seconds and the source frames between two positions of each sample, and whether it has a clock."""
    gaps, (frames, has_clock) = (samples.lengths.numpy() - 1).clip(min=1), frames_spanned(samples)
    return spec.handler.seconds_spanned(samples) / gaps, frames / gaps, has_clock


def _median(per_step: np.ndarray, steps: int) -> float | None:
    return steps * float(np.median(per_step[per_step > 0])) if (per_step > 0).any() else None


def _range(values: np.ndarray) -> tuple[float, float] | None:
    return (float(values[values > 0].min()), float(values[values > 0].max())) if (values > 0).any() else None


def _is_far(values: np.ndarray, trained: tuple[float, float]) -> np.ndarray:
    low, high = trained
    margin = np.clip(np.sqrt(high / low), *MARGINS)
    return (values < low / margin) | (values > high * margin)
