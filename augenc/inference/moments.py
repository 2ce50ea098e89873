# SHIM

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
from augenc.data.inputs import open_source
from augenc.fitting import sweep as sweeps
from augenc.errors import AugencError
from augenc.evaluation.speed import typical_window
from augenc.evaluation.target import evaluation_config, open_editions
from augenc.inference.inputs import InputsLike, paths_or_arrays
from augenc.modalities.sweep import Excerpts, Sweep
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


def plan_sweep(spec, settings, window, hop, rate=None):
    return sweeps.plan_sweep(spec, settings.windows, window, hop, rate)


def stream_moments(encoder, settings, sweep, inputs, reading, source_rate=None):
    spec = encoder.eval().spec
    for batch in open_source(inputs, spec, reading, source_rate).windows(spec, sweep):
        features, *seen = sweeps.encode_batch(encoder, batch, spec, encoder.mean.device, settings.batch_size)
        pooled = spec.handler.pool(features, settings.pooling, settings.windows)
        yield Moments(batch.path, batch.starts, batch.ends, pooled, batch, *seen)
