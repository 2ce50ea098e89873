"""The speed at which an encoder saw its training clips, and reading other clips at that speed.

With `resample`, a clip that lasts twice as long would seem twice as fast. Without `resample` or `fps`, a clip of twice
the frame rate would seem half as fast.
"""

from dataclasses import replace

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from augenc.data.readers import join
from augenc.data.samples import ClipReader, Samples
from augenc.plugin.component import InputSpec, Options

MARGINS = 1.25, 1.5  # a speed is far outside the trained range beyond this factor; the more for a wide range
# A window that does not state that range is taken to hold all within this factor, or these seconds, of its own.
ASSUMED_FACTOR, ASSUMED_SECONDS = 2, 0.5


class Window(Options):
    """A typical training sample: `seconds` of an input became `steps` frames or readings.

    Attributes:
        seconds: None if the data had no rate.
        steps: Frames or readings, after any resampling.
        seconds_range: The least and the most seconds that became `steps` frames, for clips that had a clock.
        frames: Under `resample`, how many frames of a clip typically became `steps`.
        frames_range: The least and the most that did.
    """

    seconds: PositiveFloat | None
    steps: PositiveInt
    seconds_range: tuple[PositiveFloat, PositiveFloat] | None = None
    frames: PositiveFloat | None = None
    frames_range: tuple[PositiveFloat, PositiveFloat] | None = None


def typical_window(samples: Samples, spec: InputSpec, clips: int) -> Window | None:
    """Measure training samples, which evaluation covers with `clips` clips each. None for data without time."""
    if not spec.handler.has_time or not len(samples):
        return None
    lengths = samples.lengths.numpy()
    # Beyond this, the clips leave holes between them, and a longer window would only blur the timeline.
    steps = spec.resample or int(np.clip(np.median(lengths), spec.span, clips * spec.span))
    if spec.rate:
        return Window(seconds=steps / spec.rate, steps=steps)
    seconds, frames, has_clock = _per_step(samples)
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
    seconds, frames, has_clock = _per_step(samples)
    seconds, frames, factors = window.steps * seconds, window.steps * frames, np.ones(len(samples))
    if window.frames and window.frames_range:
        # Without a clock, a clip of exactly the resampled length has most likely been resampled by the user.
        factors = np.where(_is_far(frames, window.frames_range) & (frames != window.steps), frames / window.frames, 1)
    if window.seconds and window.seconds_range:
        by_clock = np.where(_is_far(seconds, window.seconds_range), seconds / window.seconds, 1)
        factors = np.where(has_clock, by_clock, factors)
    elif window.seconds and spec.resample and not window.frames:
        ratios = seconds / window.seconds
        is_far = (ratios >= ASSUMED_FACTOR) | (ratios <= 1 / ASSUMED_FACTOR)
        factors = np.where(is_far & (abs(seconds - window.seconds) > ASSUMED_SECONDS), ratios, 1)
    return np.where(frames > 0, factors, 1)  # a single frame has no speed


def at_trained_speed(samples: Samples, spec: InputSpec, window: Window | None) -> Samples:
    """Read clips whose speed is far outside training at the typical speed. Under `resample` they become windows."""
    factors = speedups(samples, spec, window)
    if (factors == 1).all():
        return samples
    if samples.owners is None:
        samples = replace(samples, owners=np.arange(len(samples)))
    parts = [samples.subset(factors == 1)] if (factors == 1).any() else []
    for row in np.flatnonzero(factors != 1).tolist():
        count = round(factors[row] * (int(samples.lengths[row]) - 1)) + 1
        parts.append(_in_windows(samples, row, count, min(spec.resample or count, count)))
    return join(parts, spec)


def seconds_spanned(samples: Samples) -> np.ndarray:
    """The seconds from each clip's first frame to its last, before any resampling, [N]; NaN where unknown."""
    return _extents(samples)[0]


def _in_windows(samples: Samples, row: int, count: int, size: int) -> Samples:
    """Resample the clip at `row` to `count` frames, and cover them with the fewest windows of `size`."""
    assert isinstance(samples.reader, ClipReader)
    reader = _WindowReader(samples.reader.resampled(int(samples.keys[row]), count))
    # A remainder of a few frames is not worth a window that repeats the others.
    number = max(1, int(np.ceil(count / size - 0.1)))
    keys, lengths = torch.linspace(0, count - size, number).round().long(), torch.full((number,), size)
    return replace(samples.subset(torch.full((number,), row)), reader=reader, keys=keys, lengths=lengths, starts=None)


class _WindowReader:
    """Windows of the one sample of `clip`. A key is the position at which a window starts."""

    def __init__(self, clip: ClipReader) -> None:
        self.clip, self.frame_shape = clip, clip.frame_shape

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        # As one sample, so that a file is opened once for all the windows.
        positions = (times + keys[:, None]).flatten(0, 1)[:, None]
        return self.clip.read(torch.tensor([0]), positions)[:, 0].unflatten(0, times.shape[:2])

    def source_frames(self, key: int) -> np.ndarray:
        return self.clip.source_frames(0)[key:]


def _extents(samples: Samples) -> np.ndarray:
    """The fields of each sample's `Extent`, [3, N]."""
    if isinstance(reader := samples.reader, ClipReader):
        return np.array([reader.extent(key) for key in samples.keys.tolist()], float).reshape(-1, 3).T
    return np.tile([[np.nan], [np.nan], [0]], len(samples))


def _per_step(samples: Samples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The seconds and the source frames between two positions of each sample, and whether it has a clock."""
    gaps, (seconds, frames, has_clock) = (samples.lengths.numpy() - 1).clip(min=1), _extents(samples)
    return seconds / gaps, frames / gaps, has_clock > 0


def _median(per_step: np.ndarray, steps: int) -> float | None:
    return steps * float(np.median(per_step[per_step > 0])) if (per_step > 0).any() else None


def _range(values: np.ndarray) -> tuple[float, float] | None:
    return (float(values[values > 0].min()), float(values[values > 0].max())) if (values > 0).any() else None


def _is_far(values: np.ndarray, trained: tuple[float, float]) -> np.ndarray:
    low, high = trained
    margin = np.clip(np.sqrt(high / low), *MARGINS)
    return (values < low / margin) | (values > high * margin)
