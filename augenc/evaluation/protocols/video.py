"""The protocols of CATE for video: what the features know of time."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from augenc.data.samples import Samples
from augenc.data.target import Classes
from augenc.errors import AugencError
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.results import result_of
from augenc.fitting.estimators import Labelled, linear_estimator
from augenc.fitting.features import encode_at
from augenc.fitting.tuning import tune
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl
from augenc.plugin.windows import room, window_at
from augenc.seeds import generator


class EarlyActionOptions(Options):
    seen: int = Field(1, gt=0, description="How many of a clip's frames are shown; the last of them is held.")


class EarlyAction(Protocol):
    """A linear probe that sees only the first frame of each video."""

    name = "early_action"
    modalities = {"video"}
    Options = EarlyActionOptions
    comparable_to_rivals = False

    def run(self, task: Task) -> dict[str, Any]:
        spec = task.corpus.spec
        beginnings: dict[int, Tensor] = {}
        for samples in filter(len, (task.train, task.val, task.test)):
            times = window_at(torch.zeros(1, len(samples)), spec).clamp(max=(self.options.seen - 1) * spec.stride)
            encoded = encode_at(
                task.encoder, samples, times, task.config.evaluate.batch_size, task.config.train.workers
            )[:, 0]
            beginnings.update(zip(samples.keys.tolist(), encoded, strict=True))

        def features(samples: Samples) -> Tensor:
            return torch.stack([beginnings[key] for key in samples.keys.tolist()]).to(task.device)

        return task.result(task.linear_probe(features)(features(task.test)))


class ShiftProbeOptions(Options):
    bin: int = Field(6, gt=0, description="Offsets are multiples of this many frames.")
    bins: int = Field(6, gt=0, le=100, description="The most bins in either direction, where a video is long enough.")
    pairs: int = Field(8, gt=0, le=256, description="Pairs of clips per video.")


class ShiftProbe(Protocol):
    """The shift probe: a linear classifier of the offset between two clips, from their concatenated features."""

    name = "time_shift"
    modalities = {"video"}
    Options = ShiftProbeOptions
    comparable_to_rivals = False

    def run(self, task: Task) -> dict[str, Any]:
        fit, held, test = (self._pairs(task, samples) for samples in (*task.folds()[0], task.test))
        features, labels = torch.cat([fit[0], held[0]]), torch.cat([fit[1], held[1]])
        estimator = linear_estimator(offsets := Classes.numbered(2 * self.options.bins + 1))
        fold = np.arange(len(fit[1])), np.arange(len(fit[1]), len(labels))
        probe = estimator.refit(features, labels, tune([(features, estimator)], labels, [fold]).decay)
        return result_of(Predictions.of(offsets, probe(test[0]), test[1], self._long_enough(task, task.test)))

    def _long_enough(self, task: Task, samples: Samples) -> Samples:
        return samples.subset(room(samples.lengths, task.corpus.spec) >= self.options.bin)

    def _pairs(self, task: Task, samples: Samples) -> Labelled:
        """Features [N * pairs, 2 * D] and offsets as classes from 0."""
        options, spec, rng = self.options, task.corpus.spec, generator("shift probe")
        samples = self._long_enough(task, samples)
        if not len(samples):
            raise AugencError(
                f"No video is {options.bin} frames longer than a clip, so there is no offset to tell. "
                "Lower evaluate.time_shift.bin."
            )
        latest = room(samples.lengths, spec)
        reach = (latest // options.bin).clamp(max=options.bins)
        shares = torch.rand(2, options.pairs, len(samples), generator=rng, dtype=torch.float64)
        steps = (shares[0] * (2 * reach + 1)).long() - reach
        offset = steps * options.bin
        first = (shares[1] * (latest - offset.abs() + 1)).long() + (-offset).clamp(min=0)
        times = window_at(torch.stack([first, first + offset], dim=1).flatten(0, 1), spec)
        features = encode_at(task.encoder, samples, times, task.config.evaluate.batch_size, task.config.train.workers)
        return features.reshape(len(samples) * options.pairs, -1).to(task.device), steps.T.flatten() + options.bins


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [EarlyAction, ShiftProbe]
