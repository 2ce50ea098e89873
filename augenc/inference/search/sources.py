"""Features to search by: one for a short file, and one per moment for a long file or a recording."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augenc.config.models import EvaluateOptions
from augenc.data.samples import Samples
from augenc.data.segments import WHOLE
from augenc.evaluation.speed import encode_inputs
from augenc.data.inputs import InputsLike
from augenc.inference.inputs import input_batches
from augenc.data.inputs import named_paths
from augenc.inference.moments import Moments, stream_moments
from augenc.data.sweep import Sweep
from augenc.models.encoder import Encoder
from augenc.data.speed import Window

LONG = 2  # times the duration of a training sample


@dataclass(frozen=True)
class Block:
    """Either N short inputs, or the N moments of one long input.

    `times` [N, 2] are starts and ends in seconds, or NaN for whole files.
    """

    paths: list[str]
    features: Tensor  # [N, D]
    times: np.ndarray
    are_moments: bool = True


@dataclass(frozen=True)
class Searcher:
    """An encoder and how it reads. Data without time has no `window` and no `sweep`."""

    encoder: Encoder
    settings: EvaluateOptions
    reading: Mapping[str, Any]
    source_rate: float | None
    window: Window | None
    sweep: Sweep | None

    def blocks(self, inputs: InputsLike) -> Iterator[Block]:
        spec, are_files = self.encoder.spec, bool(named_paths(inputs))
        if are_files and self.sweep and not spec.handler.one_sample_per_file:
            yield from by_input(self.moments(inputs))
            return
        long: dict[str, None] = {}
        for opened in input_batches(inputs, spec, self.reading, self.source_rate):
            is_long = self._are_long(opened.samples)
            long |= dict.fromkeys(map(str, opened.samples.paths[is_long]))
            if len((short := opened.subset(~is_long)).samples):
                features = encode_inputs(self.encoder, short, self.settings, self.window)
                yield Block(list(map(str, short.samples.paths)), features, _times(short.samples), are_moments=False)
        if long:
            stream = self.moments([Path(path) for path in long] if are_files else inputs)
            yield from by_input(batch for batch in stream if batch.path in long)

    def moments(self, inputs: InputsLike) -> Iterator[Moments]:
        assert self.sweep
        return stream_moments(self.encoder, self.settings, self.sweep, inputs, self.reading, self.source_rate)

    def _are_long(self, samples: Samples) -> np.ndarray:
        spec = self.encoder.spec
        if not (self.window and self.sweep):
            return np.zeros(len(samples), bool)
        if spec.resample:
            is_long = spec.handler.seconds_spanned(samples) > LONG * self.sweep.seconds
        else:
            is_long = samples.lengths.numpy() > LONG * self.window.steps
        return is_long & np.isnan(_times(samples)[:, 0])  # a manifest's segments stay as listed


def _times(samples: Samples) -> np.ndarray:
    if samples.segments is None:
        return np.full((len(samples), 2), np.nan)
    return np.where((samples.segments == WHOLE).all(axis=1, keepdims=True), np.nan, samples.segments)


def by_input(batches: Iterable[Moments]) -> Iterator[Block]:
    for (path, _), group in groupby(batches, key=lambda batch: (batch.path, batch.excerpts.place)):
        parts = [(batch.features, np.stack([batch.starts, batch.ends], axis=1)) for batch in group]
        features, times = zip(*parts, strict=True)
        yield Block([path], torch.cat(features), np.concatenate(times))
