"""Long files as streams of windows and their features, for timelines, `embed --hop` and search."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augenc import progress
from augenc.config.models import EvaluateOptions
from augenc.data.corpus import Skipped
from augenc.data.loose import report_skipped
from augenc.errors import AugencError
from augenc.evaluation.speed import typical_window
from augenc.evaluation.target import evaluation_config, open_editions
from augenc.inference.inputs import InputsLike, paths_or_arrays
from augenc.modalities.sweep import Excerpts, Sweep, sweep_whole
from augenc.models.encoder import Encoder
from augenc.models.window import Window
from augenc.plugin.component import InputSpec
from augenc.runs.run import Run
from augenc.threads import read_ahead
from augenc.views.render import render
from augenc.views.windows import covering_windows

log = logging.getLogger("augenc")

HOPS_PER_WINDOW, MOST_HOPS_PER_WINDOW = 4, 1000
ASSUMED_RATE = 25  # frames per second


@dataclass(frozen=True)
class Moments:
    """N successive windows from one unbroken stretch of a file. Times are in seconds from the start of the file."""

    path: str
    starts: np.ndarray  # [N]
    ends: np.ndarray  # [N]
    features: Tensor  # pooled as in `evaluate`, [N, D], on the CPU
    excerpts: Excerpts  # where they were taken from
    clips: Tensor  # one of each window's, in turn, as the encoder took it, [N, *spec.sample_shape]
    clip_features: Tensor  # and what it gave, [N, D]


def window_of_run(run: Run) -> Window | None:
    """What the run has recorded, or else what its data shows, or else a guess."""
    record = run.record
    spec = record.spec
    if record.window or not spec.handler.has_time:
        return record.window
    steps = spec.resample or spec.span
    if not spec.handler.has_pixels:
        return Window(seconds=spec.rate and steps / spec.rate, steps=steps)
    try:
        _, corpus = next(open_editions(run, evaluation_config(run, None, (), "cpu"), test=False))
    except AugencError as error:
        seconds = steps / (spec.rate or ASSUMED_RATE)
        log.warning(
            f"{run.path} does not record how long its videos were, and its data cannot be read ({error}) Windows are "
            f"taken to last {seconds:.2f} s. For the true duration, make a model with `augenc fit`, and name that."
        )
        return Window(seconds=seconds, steps=steps)
    return typical_window(corpus.splits["train"], spec, record.config.evaluate.windows)


def plan_sweep(
    spec: InputSpec, settings: EvaluateOptions, window: Window | None, hop: float | None, rate: float | None = None
) -> Sweep:
    """`rate` stands in for that of training data which had none."""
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
    clips = covering_windows(torch.tensor([window.steps]), spec, settings.windows if window.steps > spec.span else 1)
    return Sweep(seconds, hop, clips[:, 0].double().numpy() * step, in_steps=not (window.seconds or rate))


def stream_moments(
    encoder: Encoder,
    settings: EvaluateOptions,
    sweep: Sweep,
    inputs: InputsLike,
    reading: Mapping[str, Any],
    source_rate: float | None = None,
) -> Iterator[Moments]:
    """Each input in turn, in batches. Bad files are named and counted. The other arguments are `open_inputs`'s."""
    spec, skipped, places = encoder.spec, [], set()
    opened = paths_or_arrays(inputs, spec, source_rate)
    if isinstance(opened, list):
        batches = spec.handler.sweep(opened, spec, reading, sweep)
    else:
        batches = sweep_whole(opened, spec, sweep)
    ahead = read_ahead(repeat(partial(next, batches, None)), workers=1)  # decodes while the encoder works
    with closing(ahead), progress.task("Percent done", 100) as update:
        for batch in ahead:
            if batch is None:
                break
            if isinstance(batch, Skipped):
                skipped.append(batch)
                continue
            places.add(batch.place)
            yield _encode(encoder, batch, settings, sweep)
            update(int(100 * batch.share), "")
    report_skipped(skipped, len(skipped) + len(places))


@torch.no_grad()
def _encode(encoder: Encoder, batch: Excerpts, settings: EvaluateOptions, sweep: Sweep) -> Moments:
    """Each frame is rendered once and each clip encoded once, however many windows share it."""
    spec, (windows, per_window, _) = encoder.eval().spec, batch.clips.shape
    views = render(batch.source[None].to(encoder.mean.device), [], {}, spec, fused=True)[0]
    clips, rows = batch.clips.flatten(0, 1), torch.arange(windows * per_window)
    if spec.handler.has_pixels:
        clips, rows = clips.unique(dim=0, return_inverse=True)
    features = torch.cat([encoder(views[part]).cpu() for part in clips.split(settings.batch_size)])
    rows = rows.view(windows, per_window)
    pooled = spec.handler.pool(features[rows], settings.pooling, settings.windows)
    one = rows[range(windows), (torch.arange(windows) + per_window // 2) % per_window]
    ends = np.minimum(batch.starts + sweep.seconds, batch.stretch[1])
    return Moments(batch.path, batch.starts, ends, pooled, batch, views[clips[one]], features[one])
