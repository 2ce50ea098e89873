# SHIM

import logging
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from augenc.data.inputs import open_source
from augenc.data.speed import Window
from augenc.data.sweep import WindowBatch as Excerpts
from augenc.errors import AugencError
from augenc.data.speed import typical_window
from augenc.evaluation.run_data import evaluation_config
from augenc.evaluation.run_data import open_corpora as open_editions
from augenc.fitting import sweep as sweeps
from augenc.runs.run import Run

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
