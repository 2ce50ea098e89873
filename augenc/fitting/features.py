"""Frozen features of unaugmented samples, and the read-outs that turn those of many windows into one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from augenc import progress, ranks
from augenc.config.models import EvaluateOptions
from augenc.data.samples import Samples
from augenc.data.speed import Window, at_trained_speed
from augenc.models.backbone import Backbone
from augenc.models.encoder import Encoder
from augenc.plugin.component import InputSpec
from augenc.plugin.windows import covering_windows, inside, room
from augenc.seeds import generator
from augenc.threads import read_ahead
from augenc.training.batches import source_bytes, within_bytes
from augenc.views.render import render

MEASURED_SAMPLES, MEASURED_VALUES = 4000, 1 << 25
WORKERS = 2
POOLINGS, STAGES = ("mean", "deviation", "cosine"), ("last", "all")  # a tie goes to the first, and narrowest


class Extractor(NamedTuple):
    """A function from rendered views [B, ...] to features [B, D], with the input and the device that it takes."""

    encode: Callable[[Tensor], Tensor]
    spec: InputSpec
    device: torch.device


def center_views(samples: Samples, spec: InputSpec, batch_size: int = 64) -> Tensor:
    """The middle window of each sample, as the encoder gets it: [N, *spec.sample_shape]."""
    times = inside(covering_windows(samples.lengths, spec, 1), samples.lengths)
    views = torch.empty(len(samples), *spec.sample_shape)
    for rows in torch.arange(len(samples)).split(batch_size) if len(samples) else ():
        views[rows] = render(samples.read(rows, times[:, rows])[0], [], {}, spec, fused=True)
    return views


def give_starting_weights(encoder: Encoder, samples: Samples) -> Literal["pretrained", "measured", "random"]:
    """Load any published weights, let backbones measure the samples, and say what the weights now are."""
    seeded = [weight.clone() for weight in encoder.state_dict().values()]
    for part in encoder.parts():
        part.backbone.load_pretrained()
    is_random = all(map(torch.equal, seeded, encoder.state_dict().values()))
    is_measured = measure_data(encoder, samples)
    return "pretrained" if not is_random else "measured" if is_measured else "random"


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
        part.backbone.measure_data(part.normalize(views.to(part.mean.device)), part.mean, part.std)
    return True


@torch.no_grad()
def encode_at(
    encoder: Encoder | Extractor, samples: Samples, times: Tensor, batch_size: int, workers: int = WORKERS
) -> Tensor:
    """Features of the centre views at positions [V, N, T] -> [N, V, D], on the CPU. Ranks share the work."""
    encode, spec, device = (
        encoder if isinstance(encoder, Extractor) else (encoder.eval(), encoder.spec, encoder.mean.device)
    )
    times, own = inside(times, samples.lengths), torch.arange(len(samples))[ranks.own(len(samples))]
    if not len(own):  # the other ranks still need D
        width = encode(torch.zeros(1, *spec.sample_shape, device=device)).shape[1]
        return ranks.gather(torch.empty(0, len(times), width))[0]
    chunks, done = own.split(max(1, batch_size // len(times))), 0
    workers = within_bytes(workers, source_bytes(samples, max(batch_size, len(times)) * times.shape[2]))
    with progress.task("Extracting features", len(own)) as update:
        for sources in read_ahead((partial(samples.read, rows, times[:, rows]) for rows in chunks), workers):
            views = render(sources.flatten(0, 1).to(device), [], {}, spec, fused=True)
            batch = encode(views).unflatten(0, sources.shape[:2]).transpose(0, 1)
            if not done:
                features = torch.empty(len(own), *batch.shape[1:])
            features[done : done + len(batch)] = batch
            update(done := done + len(batch), "")
    return ranks.gather(features)[0]


def encode_windows(
    encoder: Encoder | Extractor, samples: Samples, windows: int, batch_size: int, workers: int = WORKERS
) -> Tensor:
    """Features of windows that cover each sample, [N, V, D]. V is 1 where no sample is longer than a window."""
    windows = windows if room(samples.lengths, encoder.spec).any() else 1
    return encode_at(encoder, samples, covering_windows(samples.lengths, encoder.spec, windows), batch_size, workers)


def encode_pooled(
    encoder: Encoder | Extractor, samples: Samples, settings: EvaluateOptions, workers: int = WORKERS
) -> Tensor:
    """One feature per sample: its windows' as `settings.pooling` says, [N, terms * D]."""
    features = encode_windows(encoder, samples, settings.windows, settings.batch_size, workers)
    return encoder.spec.handler.pool(features, settings.pooling, settings.windows)


def encode_inputs(
    encoder: Encoder | Extractor,
    samples: Samples,
    settings: EvaluateOptions,
    window: Window | None,
    workers: int = WORKERS,
) -> Tensor:
    """As `encode_pooled`, but a clip that lasts far longer or shorter than `window` is read at the trained speed."""
    samples = at_trained_speed(samples, encoder.spec, window)
    return samples.mean_per_input(encode_pooled(encoder, samples, settings, workers))


def to_extract(settings: EvaluateOptions) -> EvaluateOptions:
    """Settings whose features hold those of every read-out that `auto` may choose."""
    return settings.model_copy(update={"pooling": "concat"}) if settings.pooling == "auto" else settings


@dataclass(frozen=True)
class ReadOut:
    """The stages and the pooling of a sample's feature.

    Attributes:
        asked: The settings as given, which may say `auto`. Features are extracted with `to_extract(asked)`.
        chosen: The same, with a value in place of each `auto`.
    """

    encoder: Encoder
    asked: EvaluateOptions
    chosen: EvaluateOptions

    @classmethod
    def candidates(cls, encoder: Encoder, asked: EvaluateOptions) -> list[Self]:
        """The read-outs that `asked` allows and that differ for this encoder."""
        handler, blank = encoder.spec.handler, torch.zeros(1, asked.windows, 1)
        has_windows = handler.pool(blank, "concat", asked.windows).shape[1] > 1
        poolings = [asked.pooling] if asked.pooling != "auto" else POOLINGS[: None if has_windows else 1]
        has_stages = not encoder.last_stage_columns().all()
        stages = [asked.stages] if asked.stages != "auto" else STAGES[: None if has_stages else 1]
        changes = ({"pooling": pooling, "stages": each} for pooling, each in product(poolings, stages))
        return [cls(encoder, asked, asked.model_copy(update=change)) for change in changes]

    def __call__(self, extracted: Tensor) -> Tensor:
        """Extracted features [N, terms * D] -> the chosen read-out, [N, D']."""
        terms = extracted.unflatten(1, (-1, self.encoder.features))
        if self.asked.stages == "auto" and self.chosen.stages == "last":
            terms = terms[..., self.encoder.last_stage_columns()]
        if self.asked.pooling == "auto":
            return self.encoder.spec.handler.pool(terms, self.chosen.pooling, self.chosen.windows)
        return terms.flatten(1)

    def plain(self, features: Tensor) -> Tensor:
        """The chosen read-out -> the mean of the last stages' features, which a trained classifier reads."""
        encoder = self.encoder.with_stages(self.chosen.stages)
        terms = features.unflatten(1, (-1, encoder.features))[..., encoder.last_stage_columns()]
        return terms.mean(dim=1) if self.chosen.pooling == "concat" else terms[:, 0]

    def choices(self) -> dict[str, str]:
        """The value that each `auto` came to."""
        return {key: getattr(self.chosen, key) for key in ("pooling", "stages") if getattr(self.asked, key) == "auto"}
