"""Frozen features of unaugmented samples."""

import math
from functools import partial

import torch
from torch import Tensor

from augenc import progress, ranks
from augenc.config.models import EvaluateOptions
from augenc.data.corpus import Samples
from augenc.models.backbone import Backbone
from augenc.models.encoder import Encoder
from augenc.plugin.component import InputSpec
from augenc.seeds import generator
from augenc.threads import read_ahead
from augenc.training.batches import source_bytes, within_bytes
from augenc.views.render import render
from augenc.views.windows import covering_windows, inside, room

MEASURED_SAMPLES, MEASURED_VALUES = 4000, 1 << 25
WORKERS = 2


def center_views(samples: Samples, spec: InputSpec, batch_size: int = 64) -> Tensor:
    """The middle window of each sample, as the encoder gets it: [N, *spec.sample_shape]."""
    times = inside(covering_windows(samples.lengths, spec, 1), samples.lengths)
    views = torch.empty(len(samples), *spec.sample_shape)
    for rows in torch.arange(len(samples)).split(batch_size) if len(samples) else ():
        views[rows] = render(samples.read(rows, times[:, rows])[0], [], {}, spec, fused=True)
    return views


@torch.no_grad()
def measure_data(encoder: Encoder, samples: Samples) -> bool:
    """Show some of the samples to each of its backbones that asks for them. False if none does."""
    asking = [part for part in encoder.parts() if type(part.backbone).measure_data is not Backbone.measure_data]
    if not (asking and len(samples)):
        return False
    count = min(MEASURED_SAMPLES, max(2, MEASURED_VALUES // math.prod(encoder.spec.sample_shape)))
    some = samples.subset(torch.randperm(len(samples), generator=generator("measured"))[:count])
    views = center_views(some.opened(), encoder.spec)
    for part in asking:
        part.backbone.measure_data(part.normalize(views), part.mean, part.std)
    return True


@torch.no_grad()
def encode_at(encoder: Encoder, samples: Samples, times: Tensor, batch_size: int, workers: int = WORKERS) -> Tensor:
    """Features of the centre views at positions [V, N, T] -> [N, V, D], on the CPU. Ranks share the work."""
    times, own = inside(times, samples.lengths), torch.arange(len(samples))[ranks.own(len(samples))]
    chunks = own.split(max(1, batch_size // len(times))) if len(own) else ()
    features, done = torch.empty(len(own), len(times), encoder.features), 0
    workers = within_bytes(workers, source_bytes(samples, max(batch_size, len(times)) * times.shape[2]))
    encoder.eval()
    with progress.task("Extracting features", len(own)) as update:
        for sources in read_ahead((partial(samples.read, rows, times[:, rows]) for rows in chunks), workers):
            views = render(sources.flatten(0, 1).to(encoder.mean.device), [], {}, encoder.spec, fused=True)
            features[done : done + sources.shape[1]] = encoder(views).unflatten(0, sources.shape[:2]).transpose(0, 1)
            update(done := done + sources.shape[1], "")
    return ranks.gather(features)[0]


def encode_windows(encoder: Encoder, samples: Samples, windows: int, batch_size: int, workers: int = WORKERS) -> Tensor:
    """Features of windows that cover each sample, [N, V, D]. V is 1 where no sample is longer than a window."""
    windows = windows if room(samples.lengths, encoder.spec).any() else 1
    return encode_at(encoder, samples, covering_windows(samples.lengths, encoder.spec, windows), batch_size, workers)


def encode_pooled(encoder: Encoder, samples: Samples, settings: EvaluateOptions, workers: int = WORKERS) -> Tensor:
    """One feature per sample: its windows' as `settings.pooling` says, [N, terms * D]."""
    features = encode_windows(encoder, samples, settings.windows, settings.batch_size, workers)
    return encoder.spec.handler.pool(features, settings.pooling, settings.windows)
