"""A model: how input is prepared, the members that read it, and what they predict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from augenc.config.models import BackboneChoice, Config, EncoderOptions, EvaluateOptions
from augenc.data.inputs import InputsLike, open_source
from augenc.data.samples import NO_TARGET, Samples
from augenc.data.segments import WHOLE
from augenc.data.source import Source
from augenc.data.speed import Window, at_trained_speed
from augenc.data.sweep import Sweep
from augenc.data.target import Target
from augenc.errors import AugencError
from augenc.fitting.calibration import Sureness
from augenc.fitting.familiarity import Familiarity, TrainingSummary, encode_with_levels, warn_of_unfamiliar
from augenc.fitting.features import Extractor, encode_windows
from augenc.fitting.novelty import Novelty
from augenc.fitting.sweep import Moments, encode_moments, plan_sweep
from augenc.models.encoder import Encoder
from augenc.models.int8 import allow_int8, in_int8
from augenc.plugin.augmentation import per_frame
from augenc.plugin.component import InputSpec, Options

PLAIN = EvaluateOptions(pooling="mean", stages="last")  # what a head reads that was trained with its encoder
LABEL_KEYS = ("label_column", "label_from_path", "unlabelled")  # kept, to find the labels of further data
PIXELS_AT_ONCE = 1 << 18  # a large model is fastest on a CPU while its activations stay in the cache


class MemberPlan(Options):
    """All of a member but its weights: how its encoder is built and read out, and its share of the answer."""

    backbone: BackboneChoice
    encoder: EncoderOptions = EncoderOptions()
    has_twin: bool = False
    stages: Literal["last", "all"] = "last"
    pooling: Literal["mean", "deviation", "cosine", "concat"] = "mean"
    weight: PositiveFloat = 1.0  # the model's outputs are the weighted sum of its members'
    size: PositiveInt | None = None  # the side at which the encoder gets pictures, if not the model's
    flips: tuple[Annotated[int, Field(ge=0, le=7)], ...] = Field((0,), min_length=1)  # see `flipped`
    int8: bool = False  # on a CPU
    tree_depth: Annotated[int, Field(ge=1, le=256)] | None = None  # of a head that is a `Forest`, and not linear

    def spec_in(self, spec: InputSpec) -> InputSpec:
        """What its encoder is fed in a model whose input is `spec`."""
        return spec.model_copy(update={"size": self.size or spec.size})


def resized(clips: Tensor, size: int | None) -> Tensor:
    """[B, ..., S, S] in [0, 1] -> [B, ..., size, size]. Small ones are enlarged as most published models expect."""
    if not size or size == clips.shape[-1]:
        return clips
    mode = {"mode": "bicubic"} if size > clips.shape[-1] else {"mode": "bilinear", "antialias": True}
    return per_frame(partial(F.interpolate, size=(size, size), **mode), clips).clamp(0, 1)


class Member(nn.Module):
    """A frozen encoder, its read-out, and a head from the read-out's features to outputs."""

    def __init__(self, encoder: Encoder, plan: MemberPlan, head: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder, self.plan, self.head = encoder.with_stages(plan.stages), plan, head
        self.to(encoder.mean.device).requires_grad_(False).eval()
        self._in_int8 = plan.int8 and allow_int8(encoder)

    def changed(self, head: nn.Module | None = None, **keys: Any) -> "Member":
        """A member with the same encoder, this head, and other keys in its plan."""
        return Member(self.encoder, self.plan.model_copy(update=keys), head)

    def forward(self, clips: Tensor) -> Tensor:
        """The model's input [B, ...] -> features [B, D]: the mean over the plan's flips."""
        if not (self._in_int8 and clips.is_cpu):
            return self._encode(clips)
        count = max(1, PIXELS_AT_ONCE // (self.plan.size or clips.shape[-1]) ** 2)
        with in_int8():
            return torch.cat([self._encode(part) for part in clips.split(count)])

    def _encode(self, clips: Tensor) -> Tensor:
        clips = resized(clips, self.plan.size)
        each = [self.encoder(flipped(clips, flip)) for flip in self.plan.flips]
        return each[0] if len(each) == 1 else torch.stack(each).mean(dim=0)

    @classmethod
    def of(
        cls, config: Config, encoder: Encoder, head: nn.Module | None = None, readout: EvaluateOptions = PLAIN
    ) -> Self:
        """A member with an encoder of `config`, read out with the `stages` and `pooling` of `readout`."""
        keys = readout.model_dump(include={"stages", "pooling"})
        plan = MemberPlan(backbone=config.backbone, encoder=config.encoder, has_twin=bool(encoder.twins), **keys)
        return cls(encoder, plan, head)


@dataclass(frozen=True)
class Answer:
    """What a model makes of one input."""

    row: int  # in its source
    path: str
    segment: dict[str, float]  # `start` and `end`, for a part of a file
    estimate: Tensor  # probabilities, or values, [width]
    agreement: float  # the share of a recording's windows that give the answer of the whole
    unfamiliar: str | None
    used: float  # the share of the input that could be read
    novelty: float

    @property
    def name(self) -> str:
        return self.path + (" from {start:g} to {end:g} s".format(**self.segment) if self.segment else "")


@dataclass(frozen=True, repr=False)
class Model:
    """Encoders with their heads, from `augenc.load_model`. Inputs are those of `augenc.predict`.

    Attributes:
        spec: What the encoders are fed.
        reading: The keys of `[data]` that say how to read a file.
        window: How long a training sample typically lasted.
        windows: How many clips cover a sample.
        batch_size: Clips per forward pass.
        members: Each an encoder, a read-out and a head. The outputs are the weighted sum of theirs.
        target: What is predicted. A run's encoder alone has no target and no head, and gives only features.
        training_inputs: A summary, by which input that is unlike them is told.
        novelty_measure: Tells input that is like none of the classes.
        sure: With `--precision`: the confidence that an answer needs.
        learned: A hash of each labelled sample that it learned from, so that it is never scored on these, [N].
        facts: For the card: data, training and scores.
    """

    spec: InputSpec
    reading: Mapping[str, Any]
    window: Window | None
    windows: int
    batch_size: int
    members: tuple[Member, ...]
    target: Target = NO_TARGET
    training_inputs: TrainingSummary | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    novelty_measure: Novelty | None = None
    sure: Sureness | None = None
    learned: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))

    @classmethod
    def of(
        cls, config: Config, members: Sequence[Member], target: Target = NO_TARGET, window: Window | None = None
    ) -> Self:
        """A model that reads input as `config` says."""
        spec, settings = members[0].encoder.spec, config.evaluate
        reading = {key: value for key, value in config.data.options.items() if key in spec.handler.reading_keys}
        reading |= {key: value for key in LABEL_KEYS if (value := config.data.options.get(key)) is not None}
        return cls(spec, reading, window, settings.windows, settings.batch_size, tuple(members), target)

    def __repr__(self) -> str:
        return f"<augenc model of {self.target}, for {self.spec.modality} data>"

    def to(self, device: torch.device) -> Self:
        """Move the members to a device."""
        for member in self.members:
            member.to(device)
        return self

    @property
    def classes(self) -> list[Any]:
        """The names of its classes, tags or numbers, in the order of the columns. Whole-number classes stay such."""
        return self.target.as_given()

    def predict(self, inputs: InputsLike) -> np.ndarray:
        """Each input's class or number, [N]; or its numbers, or 1 and 0 for its tags, [N, K]."""
        return self.target.values(self._estimates_of(inputs))

    def predict_proba(self, inputs: InputsLike) -> np.ndarray:
        """The probability of each class or tag, [N, K]. A file that cannot be read is an error."""
        if not self.target.has_confidence:
            raise AugencError(f"The model predicts {self.target}, without probabilities. Call predict_interval.")
        return self._estimates_of(inputs).numpy()

    def predict_interval(self, inputs: InputsLike) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high ends of the 90% intervals of numbers, each shaped as by `predict`."""
        low, high = map(self.target.values, self.target.intervals(self._estimates_of(inputs)))
        return low, high

    def _estimates_of(self, inputs: InputsLike) -> Tensor:
        return torch.stack([answer.estimate for answer in self.answers(self.source(inputs), strict=True)])

    def novelty(self, inputs: InputsLike) -> np.ndarray:
        """How unlike all classes each input is, [N]. Above 1, `predict` calls it `unfamiliar`."""
        return np.array([answer.novelty for answer in self.answers(self.source(inputs), strict=True)])

    def has_learned(self, samples: Samples) -> Tensor:
        """Which of them, [N], it learned the labels of. A window counts if any of its recording does."""
        return torch.isin(samples.digests, self.learned)

    def columns(self, estimate: Tensor, unfamiliar: str | None) -> dict[str, Any]:
        """What a row of `predict` says of an estimate, [width]."""
        is_unsure = self.sure and self.target.confidence(estimate) <= self.sure.above
        marks = ({"unsure": True} if is_unsure else {}) | ({"unfamiliar": unfamiliar} if unfamiliar else {})
        return self.target.answer(estimate) | marks

    def familiarity(self) -> Familiarity:
        """A new judge of whether one input is like the training data."""
        return Familiarity(self.training_inputs, self.spec)

    def source(self, inputs: InputsLike, source_rate: float | None = None, time_unit: str | None = None) -> Source:
        """List files or wrap arrays, to be read as the training data was."""
        return open_source(inputs, self.spec, self.reading, source_rate, time_unit)

    def answers(self, source: Source, strict: bool = False) -> list[Answer]:
        """Answer each input that can be read, in order, and warn of those that are unlike the training data."""
        with closing(source.batches(self.spec, strict)) as batches:
            answers = [answer for samples in batches for answer in self._answers(samples)]
        answers.sort(key=lambda answer: answer.row)
        warn_of_unfamiliar({answer.name: answer.unfamiliar for answer in answers if answer.unfamiliar})
        return answers

    def _answers(self, samples: Samples) -> Iterator[Answer]:
        """A recording, or a clip far longer than those of training, gets the mean over its windows."""
        samples = at_trained_speed(samples, self.spec, self.window)
        assert samples.owners is not None and samples.used is not None
        features, levels = encode_with_levels(self.extractor, samples, self.windows, self.batch_size)
        own = zip(*map(samples.per_input, (*self.judged(features), levels, features)), strict=True)
        for first, (windows, novelties, *seen) in zip(samples.firsts, own, strict=True):
            familiarity, mean = self.familiarity(), windows.mean(dim=0)
            familiarity.add_levels(*(part.flatten(0, 1) for part in seen))
            agreement = float(self.target.is_right(windows, self.target.likeliest(mean)).float().mean())
            is_short = samples.lengths[first] < (self.spec.resample or 0)
            reason = familiarity.reason() or ("it is far shorter than the training clips" if is_short else None)
            novelty = float(novelties.mean())
            reason = reason or (self.target.unlike if novelty > 1 else None)
            start, end = WHOLE if samples.segments is None else samples.segments[first].tolist()
            segment = {} if (start, end) == WHOLE else {"start": start, "end": end}
            row, path, used = int(samples.owners[first]), str(samples.paths[first]), float(samples.used[first])
            yield Answer(row, path, segment, mean, agreement, reason, used, novelty)

    # From clips to estimates. D is the sum of the members' features.

    @property
    def extractor(self) -> Extractor:
        """Clips [B, ...] -> the members' features side by side, [B, D]. So a file is decoded once for all."""

        def encode(clips: Tensor) -> Tensor:
            return torch.cat([member(clips) for member in self.members], dim=1)

        return Extractor(encode, self.spec, self.members[0].encoder.mean.device)

    def pooled(self, features: Tensor) -> list[Tensor]:
        """The features of each sample's clips, [N, V, D] -> each member's read-out, [N, D']."""
        parts = features.split([member.encoder.features for member in self.members], dim=2)
        pool = self.spec.handler.pool
        return [pool(part, member.plan.pooling, self.windows) for part, member in zip(parts, self.members, strict=True)]

    def estimates(self, features: Tensor) -> Tensor:
        """The features of each sample's clips, [N, V, D] -> estimates [N, width], on the model's device."""
        return self.target.estimates(self.outputs_of(self.pooled(features)))

    def judged(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """As `estimates`, on the CPU, and each sample's novelty, [N]."""
        readouts = self.pooled(features)
        return self.target.estimates(self.outputs_of(readouts)).cpu(), self.novelty_of(readouts)

    def novelty_of(self, readouts: Sequence[Tensor]) -> Tensor:
        """Each member's read-out -> [N]. It is 0 in a model without the measure."""
        measure = self.novelty_measure
        return measure(readouts[int(measure.member)]) if measure else torch.zeros(len(readouts[0]))

    def outputs_of(self, readouts: Sequence[Tensor]) -> Tensor:
        """Each member's read-out -> outputs [N, width], on the model's device."""
        each = []
        for member, readout in zip(self.members, readouts, strict=True):
            assert member.head is not None
            each.append(member.plan.weight * member.head(readout.to(member.encoder.mean.device)))
        return reduce(Tensor.add, each)

    def readouts(self, samples: Samples) -> list[Tensor]:
        """Each member's features of each input, [inputs, D'], on the CPU."""
        samples = at_trained_speed(samples, self.spec, self.window)
        features = encode_windows(self.extractor, samples, self.windows, self.batch_size)
        return list(map(samples.mean_per_input, self.pooled(features)))

    def outputs(self, samples: Samples) -> Tensor:
        """The outputs for each input, [inputs, width], on the CPU."""
        return self.outputs_of(self.readouts(samples)).cpu()

    def plan_sweep(self, hop: float | None, source_rate: float | None = None) -> Sweep:
        """Plan windows as long as a training sample, every `hop` seconds."""
        return plan_sweep(self.spec, self.windows, self.window, hop, source_rate)

    def moments(self, source: Source, sweep: Sweep) -> Iterator[Moments]:
        """Encode windows through each input in turn, with constant memory."""
        with closing(source.windows(self.spec, sweep)) as batches:
            yield from (encode_moments(self.extractor, batch, self.batch_size) for batch in batches)


def flipped(pictures: Tensor, flip: int) -> Tensor:
    """One of the eight symmetries of squares [..., H, W]. The bits of `flip`: mirror, upside down, transposed."""
    axes = [axis for bit, axis in ((1, -1), (2, -2)) if flip & bit]
    pictures = pictures.flip(axes) if axes else pictures
    return pictures.mT if flip & 4 else pictures
