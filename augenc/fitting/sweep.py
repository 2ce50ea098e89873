"""Features of windows through long inputs, for timelines, `embed --hop` and search."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from augenc.data.speed import Window
from augenc.data.sweep import Sweep, WindowBatch
from augenc.errors import AugencError
from augenc.fitting.features import Extractor
from augenc.plugin.component import InputSpec
from augenc.plugin.windows import covering_windows
from augenc.views.render import render

HOPS_PER_WINDOW, MOST_HOPS_PER_WINDOW = 4, 1000


def plan_sweep(
    spec: InputSpec, clips: int, window: Window | None, hop: float | None, rate: float | None = None
) -> Sweep:
    """Plan windows as long as a training sample, of `clips` clips each. `rate` serves if the training data had none."""
    if not spec.handler.has_time:
        raise AugencError(
            f"The encoder was trained on {spec.modality} data, which has no time. Leave out --timeline and --hop."
        )
    if window is None:
        raise AugencError("The model does not say how long its windows are. Make it again with `augenc fit`.")
    seconds = window.seconds or (window.frames or window.steps) / (rate or 1)
    step = seconds / window.steps
    if hop is None:  # a whole number of steps, so that windows share their frames and clips
        hop = max(1, round(window.steps / HOPS_PER_WINDOW)) * step
    elif not seconds / MOST_HOPS_PER_WINDOW <= hop < math.inf:
        raise AugencError(
            f"--hop is {hop:g} s, but must be at least {seconds / MOST_HOPS_PER_WINDOW:.2g} s for windows of "
            f"{seconds:.3g} s. Try {seconds / HOPS_PER_WINDOW:.2g}."
        )
    times = covering_windows(torch.tensor([window.steps]), spec, clips if window.steps > spec.span else 1)
    return Sweep(seconds, hop, times[:, 0].double().numpy() * step, in_steps=not (window.seconds or rate))


class Moments(NamedTuple):
    """N successive windows of a long input, encoded.

    Attributes:
        batch: Where they lie.
        features: Of each window's clips, on the CPU, [N, V, D].
        clips: One clip of each window, taken in turn, as the encoder got it, [N, *spec.sample_shape].
        clip_features: The features of those clips, [N, D].
    """

    batch: WindowBatch
    features: Tensor
    clips: Tensor
    clip_features: Tensor


@torch.no_grad()
def encode_moments(extractor: Extractor, batch: WindowBatch, batch_size: int) -> Moments:
    """Render each frame once and encode each clip once, however many windows share it."""
    (encode, spec, device), (windows, per_window, _) = extractor, batch.clips.shape
    views = render(batch.source[None].to(device), [], {}, spec, fused=True)[0]
    clips, rows = batch.clips.flatten(0, 1), torch.arange(windows * per_window)
    if spec.handler.has_pixels:
        clips, rows = clips.unique(dim=0, return_inverse=True)
    features = torch.cat([encode(views[part]).cpu() for part in clips.split(batch_size)])
    rows = rows.view(windows, per_window)
    one = rows[range(windows), (torch.arange(windows) + per_window // 2) % per_window]
    return Moments(batch, features[rows], views[clips[one]], features[one])
