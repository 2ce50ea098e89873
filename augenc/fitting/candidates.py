"""What `augenc fit` chooses among: encoders, each with the held-out answers of a probe on its features.

All candidates take the samples in one order, in which every beginning holds each class in its share. So a costly
encoder can stop wherever the time ends, and is still compared with the others on the same samples.
"""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import product
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from augenc import progress
from augenc.config.models import Config
from augenc.data.dataset import Corpus
from augenc.data.samples import Samples
from augenc.data.speed import typical_window
from augenc.data.splits import FOLDS, fold_numbers
from augenc.data.target import Target
from augenc.devices import choose_device
from augenc.errors import AugencError
from augenc.fitting.cache import Features, member_features
from augenc.fitting.calibration import most_sharpening
from augenc.fitting.estimators import LinearEstimator, LinearProbe, Ridge, linear_head
from augenc.fitting.features import Extractor, ReadOut, encode_inputs, give_starting_weights, to_extract
from augenc.fitting.forest import MOST_SAMPLES, Forest
from augenc.fitting.model import Member, MemberPlan
from augenc.models.encoder import Encoder, make_encoder
from augenc.plugin.registry import Registry
from augenc.ranks import Crew
from augenc.seeds import generator
from augenc.setup.names import natural_key

log = logging.getLogger("augenc")

PROBE_DECAYS = (10.0, 1.0, 1e-1, 1e-2, 1e-3)
HELD_OUT_PER_SECOND, HELD_OUT = 20, (1000, 8000)  # samples that are cross-validated, by the whole time; and the limits
MOST_UNLABELLED = 5000
MOST_FEATURE_BYTES = 1 << 30  # of one encoder
UNEVEN = 1.5  # times as many samples in one class as in another
FEW_LABELS = 160
FEWEST_ROWS, BLOCK = 96, 32
SCORING_SHARE = 1 / 3  # of the time, at most, for a test split
FAVOURITE, OUTSIDER = 4, 1 / 4  # priors: of what usually wins on a kind of data, and of what seldom does
SUMMARISED = 48  # samples, at least, for telling unfamiliar input


class Lesson(NamedTuple):
    """What one fold's model learns from: rows of a problem's samples, and their true or guessed labels."""

    rows: Tensor
    labels: Tensor


Setting = tuple[ReadOut, float | None]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kind of member, and how it does on held-out samples.

    The lists have an entry for each fold that it answers, and a last one for all labels. In a frozen candidate, all
    are the same.

    Attributes:
        name: For the card.
        members: One that was trained with the labels has the head that it learned with; the others have none.
        features: Of the problem's first samples, as `to_extract` gives them, [M, terms * D].
        lessons: What each member's probe is fitted on.
        seconds: What one sample costs in all members.
        settings: The read-outs and decays of its ridge regressions. A forest has one, without a decay.
        held_out: For each setting, the outputs of the fold that held a sample out, [S, n, width].
        errors: Their errors under each of the problem's calibrations, [S, calibrations, n].
        prior: Its weight in a combination where the labels are too few to tell better.
        voices: The places of the members that go into a model, and how much each counts.
    """

    name: str
    members: Sequence[Member]
    features: Sequence[Tensor]
    lessons: Sequence[Lesson]
    seconds: float
    settings: Sequence[Setting]
    held_out: Tensor
    errors: Tensor
    prior: float = 1
    voices: Mapping[int, float] = field(default_factory=lambda: {-1: 1.0})

    @property
    def is_frozen(self) -> bool:
        return self.members[0] is self.members[-1]

    @property
    def forest_on(self) -> ReadOut | None:
        """The read-out of its forest, or None if its probes are ridge regressions."""
        readout, decay = self.settings[0]
        return readout if decay is None else None

    def labels_learned(self, labelled: int) -> int:
        """How many of the `labelled` samples its final member learns from."""
        reached = min(labelled, len(self.features[-1])) if self.is_frozen else labelled
        return min(reached, MOST_SAMPLES) if self.forest_on else reached

    def best(self, weights: Tensor) -> tuple[int, int]:
        """The places of the setting and the calibration with the least error on the first samples, weighted by [n]."""
        return divmod(int((self.errors[..., : len(weights)] @ weights).argmin()), self.errors.shape[1])


class Problem:
    """The samples that a model is fitted on, their folds, and the time that is left.

    Attributes:
        samples: The labelled ones in the order that candidates take them, and then the unlabelled.
        labels: Of the labelled ones, [N].
        folds: The fold of each of those, [N].
        is_scored: False for a sample that has a copy in another fold, or whose fold is no longer held out, [N].
        lessons: The true labels outside each fold that is held out, and last all of them.
        log_shares: As `Target.log_shares` gives them, [width].
        calibrations: What a probe's outputs are tried with: a factor, and the multiple of `log_shares` that is added.
        reserved: Seconds that the final heads will take.
        spec: The largest input that a member may ask for.
        crew: The ranks that share the features of pretrained models.
    """

    def __init__(
        self,
        corpus: Corpus,
        samples: Samples,
        tested: int,
        config: Config,
        registry: Registry,
        clock: tuple[float, float],
        crew: Crew | None = None,
    ) -> None:
        """`tested` is the size of the test split, and `clock` the times at which fitting began and must end."""
        self.corpus, self.registry, self.target, self.tested = corpus, registry, corpus.target, tested
        self.began, self.deadline, self.seconds = *clock, clock[1] - clock[0]
        self.device, self.spec, self.reserved = choose_device(config.train.device), corpus.spec, 0.0
        self._published: dict[str, Encoder] = {}
        self._features: dict[str, Features] = {}
        self.crew = crew or Crew()
        batch_size = max(8, min(config.evaluate.batch_size, (1 << 22) // (self.spec.size or 1) ** 2))
        settings = config.evaluate.model_copy(update={"pooling": "auto", "stages": "auto", "batch_size": batch_size})
        self.config = config.model_copy(update={"evaluate": settings})

        rng, is_labelled = generator(config.train.seed, "order"), self.target.is_labelled(samples.labels)
        labelled, others = _in_recorded_order(samples.subset(is_labelled), self.target), samples.subset(~is_labelled)
        strata = self.target.strata(labelled.labels)
        order = _spread_order(torch.from_numpy(strata), rng)
        others = others.subset(torch.randperm(len(others), generator=rng)[:MOST_UNLABELLED])
        self.samples, self.labels = Samples.concat([labelled.subset(order), others]), labelled.labels[order]
        self.window = typical_window(labelled, self.spec, settings.windows)

        numbers = torch.from_numpy(fold_numbers(labelled.groups, strata, seed=config.train.seed))[order]
        self.folds, self.strata = numbers.unique(return_inverse=True)[1], torch.from_numpy(strata)[order]
        outside = [self.folds != fold for fold in range(int(self.folds.max()) + 1)]
        self.lessons = [Lesson(mask.nonzero()[:, 0], self.labels[mask]) for mask in (*outside, self.folds >= 0)]
        self.is_scored = torch.ones(len(order), dtype=torch.bool)
        self.most_held_out = min(len(order), int(np.clip(HELD_OUT_PER_SECOND * self.seconds, *HELD_OUT)))
        self.log_shares, balance, scales = self.target.log_shares(self.labels), self.target.balance, self.target.scales
        # On many features a ridge fits every sample, and then favours common classes however they are weighted.
        strengths = (-balance, 0, balance) if (-self.log_shares.min()).exp() > UNEVEN else (0,)
        self.calibrations = list(product(scales[most_sharpening(len(order)) >= scales].tolist(), strengths))

    # Time

    def left(self, candidates: Iterable[Candidate] = (), also: float = 0) -> float:
        """The seconds to spare if the model is made of `candidates` and of members that cost `also` per sample."""
        each = sum(candidate.seconds for candidate in candidates) + also
        finishing = min(SCORING_SHARE * self.seconds, self.tested * each) + SUMMARISED * each + 0.03 * self.seconds
        return self.deadline - time.monotonic() - finishing - self.reserved

    def report(self, text: str) -> None:
        log.info(f"{timedelta(seconds=round(time.monotonic() - self.began))}  {text}")

    # Features

    def encoder(self, plan: MemberPlan, seed: int = 0) -> tuple[Encoder, bool]:
        """A new encoder as it is before any training, and whether it has loaded pretrained weights."""
        encoder = make_encoder(self.registry, plan, plan.spec_in(self.spec), seed)
        encoder = Encoder(encoder.backbone, None if encoder.backbone.normalization else self.corpus.normalization)
        start = give_starting_weights(encoder, self.samples)
        return encoder.to(self.device), start == "pretrained"

    def encode(self, member: Member, samples: Samples) -> Tensor:
        """[N, terms * D], on the CPU. Pictures are rendered straight at the member's size, which gives the same."""
        spec = min(self.spec, member.plan.spec_in(self.spec), key=lambda each: each.size or 0)
        settings, workers = to_extract(self.config.evaluate), self.config.train.workers
        with progress.hidden():
            return encode_inputs(Extractor(member, spec, self.device), samples, settings, self.window, workers)

    def published(self, plan: MemberPlan) -> Member:
        """A member with the published weights of its backbone, which are loaded once."""
        if (key := plan.backbone.model_dump_json()) not in self._published:
            self._published[key] = self.encoder(plan)[0]
        return Member(self._published[key], plan)

    def published_features(self, plan: MemberPlan, rows: Tensor, digests: Tensor) -> Tensor:
        """The job of a rank: a `published` member's features of some samples, [n, terms * D]."""
        if rows[-1] >= len(self.samples) or not (samples := self.samples.subset(rows)).digests.equal(digests):
            raise AugencError("The ranks find different samples. Give every node the same data.")
        if (key := plan.model_dump_json()) not in self._features:
            member = self.published(plan)
            self._features[key] = member_features(
                member, partial(self.encode, member), self.corpus, self.config, self.registry
            )
        return self._features[key](samples)

    def extract(
        self, member: Member, count: int, seconds: float = math.inf, known: Tensor | None = None
    ) -> tuple[Tensor, float]:
        """The features of up to the first `count` samples, and the seconds that each took on one rank.

        It continues from the `known` ones, and stops after `seconds` once there are enough to fit a probe on. Those of
        a `published` member are cached on disk, and the ranks share them.
        """
        is_published = any(member.encoder.backbone is each.backbone for each in self._published.values())
        step, workers = (self._shared_part, self.crew.size) if is_published else (self._own_part, 1)
        parts, began, each = [] if known is None else [known], time.monotonic(), math.inf
        done = first = sum(map(len, parts))
        with progress.task("Extracting features", count) as update:
            while done < count and (done < self.fewest or time.monotonic() < began + seconds):
                parts.append(step(member, torch.arange(done, count), each))
                update(done := done + len(parts[-1]), "")
                each = (time.monotonic() - began) * workers / (done - first)
                count = min(count, max(self.fewest, MOST_FEATURE_BYTES // parts[0][0].nbytes))
        return torch.cat(parts), each if done > first else 0.0

    def _own_part(self, member: Member, rows: Tensor, seconds: float) -> Tensor:
        """The features of the first rows: about a second's worth, if each takes `seconds`."""
        return self.encode(member, self.samples.subset(rows[: int(np.clip(1 / seconds, BLOCK, 4096))]))

    def _shared_part(self, member: Member, rows: Tensor, seconds: float) -> Tensor:
        """The features of the first rows: a block from each rank."""
        blocks = rows[: BLOCK * self.crew.size].split(BLOCK)
        jobs = [(member.plan, each.clone(), self.samples.digests[each]) for each in blocks]
        return torch.cat(self.crew.map(self.published_features, jobs))

    @property
    def fewest(self) -> int:
        """The fewest samples that a probe is fitted on, however short the time."""
        return min(len(self.labels), max(FEWEST_ROWS, 3 * self.target.width))

    # Held-out answers

    @property
    def has_few_labels(self) -> bool:
        """Whether a fold can hardly tell two networks apart, and a network misses the labels that a fold holds out."""
        return len(self.labels) < FEW_LABELS

    def hold_out_first_fold_alone(self) -> None:
        """From now on, the first fold makes every choice and gives the score."""
        self.is_scored &= self.folds == 0
        self.lessons = [self.lessons[0], self.lessons[-1]]

    def frozen(self, name: str, member: Member, features: Tensor, seconds: float) -> Candidate:
        """The candidate of one encoder that has learned no label."""
        return self.candidate(name, [member] * len(self.lessons), [features] * len(self.lessons), self.lessons, seconds)

    def candidate(
        self,
        name: str,
        members: Sequence[Member],
        features: Sequence[Tensor],
        lessons: Sequence[Lesson],
        seconds: float,
        forest_on: ReadOut | None = None,
    ) -> Candidate:
        """Fit probes in each fold that has a member, and answer its held-out samples. The other answers stay 0.

        The probes are ridge regressions on every read-out, or else a forest on the read-out `forest_on`.
        """
        count = min(self.most_held_out, *map(len, features))
        readouts = [forest_on] if forest_on else ReadOut.candidates(members[0].encoder, self.config.evaluate)
        decays = (None,) if forest_on else PROBE_DECAYS
        settings = list(product(readouts, decays))
        outputs, ridge = torch.zeros(len(readouts), len(decays), count, self.target.width), self.ridge()
        for fold, (extracted, (rows, labels)) in enumerate(
            zip(features[: len(self.lessons) - 1], lessons, strict=False)
        ):
            held = (self.folds[:count] == fold).nonzero()[:, 0]
            is_used = (rows < count) | ((rows >= len(self.labels)) & (rows < len(extracted)))
            for place, readout in enumerate(readouts) if len(held) and is_used.any() else ():
                fit, new = (readout(extracted[each]).to(self.device) for each in (rows[is_used], held))
                if forest_on:
                    outputs[place, 0, held] = Forest.grown(fit, labels[is_used], self.target)(new).cpu()
                    continue
                for probe in _with_own_head(ridge.path(fit, labels[is_used]), members[fold], readout):
                    outputs[place, PROBE_DECAYS.index(probe.decay), held] = probe(new)
        outputs = outputs.flatten(0, 1)
        calibrated = (self.calibrated(outputs, place) for place in range(len(self.calibrations)))
        errors = torch.stack([self.target.errors(each, self.labels[:count]) for each in calibrated], dim=1)
        return Candidate(name, members, features, lessons, seconds, settings, outputs, errors)

    def retaught(self, candidate: Candidate, lessons: Sequence[Lesson]) -> Candidate:
        """The same encoders, with probes that are fitted on other lessons."""
        parts = candidate.name, candidate.members, candidate.features, lessons, candidate.seconds
        taught = self.candidate(*parts, forest_on=candidate.forest_on)
        return replace(taught, prior=candidate.prior, voices=candidate.voices)

    def calibrated(self, outputs: Tensor, calibration: int) -> Tensor:
        scale, strength = self.calibrations[calibration]
        return scale * outputs + strength * self.log_shares

    def ridge(self) -> LinearEstimator:
        return Ridge(self.target, PROBE_DECAYS, balance=self.target.balance)

    def head(self, candidate: Candidate, place: int, setting: int) -> nn.Linear | Forest:
        """The head for a candidate's member at `place`, fitted on all of its lesson that has features."""
        (readout, decay), (rows, labels) = candidate.settings[setting], candidate.lessons[place]
        is_known = rows < len(features := candidate.features[place])
        known = readout(features[rows[is_known]]).to(self.device), labels[is_known]
        if decay is None:
            return Forest.grown(*known, self.target)
        (probe,) = _with_own_head([self.ridge().refit(*known, decay)], candidate.members[place], readout)
        return linear_head(*probe.affine())

    def weights(self, *candidates: Candidate, among: Tensor | None = None) -> Tensor:
        """How much each sample that all the candidates answer counts in a choice, [n]. Rare classes count more.

        A sample counts only if it is `among` those asked for, and its class also occurs in another fold.
        """
        count = min(candidate.held_out.shape[1] for candidate in candidates)
        strata, cells = self.strata[:count], self.strata[:count] * FOLDS + self.folds[:count]
        counts = self.is_scored[:count] & (strata.bincount()[strata] > cells.bincount()[cells])
        counts = (counts if among is None else counts & among[:count]).float()
        weights = counts / strata.bincount(counts)[strata].clamp(min=1) ** self.target.balance
        return (weights / weights.sum().clamp(min=1e-12)).float()

    def compare(self, ours: Candidate, theirs: Candidate, among: Tensor | None = None) -> float:
        """By how many standard errors ours has the smaller error, each with its best setting."""
        weights = self.weights(ours, theirs, among=among)
        first, second = (each.errors[each.best(weights)][: len(weights)] for each in (ours, theirs))
        return standard_errors(second - first, weights)

    def error(self, candidate: Candidate, weights: Tensor) -> float:
        return float(candidate.errors[candidate.best(weights)][: len(weights)] @ weights)

    def score(self, candidate: Candidate, among: Tensor | None = None) -> float:
        """The leading measure on the held-out samples, with the best setting."""
        weights = self.weights(candidate, among=among)
        rows = self.is_scored[: len(weights)] & (True if among is None else among[: len(weights)])
        setting, calibration = candidate.best(weights)
        outputs, labels = (
            self.calibrated(candidate.held_out[setting, rows], calibration),
            self.labels[: len(rows)][rows],
        )
        return (
            self.measure(outputs + self.target.offset(outputs, labels, self.log_shares), labels) if len(labels) else 0.0
        )

    def measure(self, outputs: Tensor, labels: Tensor) -> float:
        return self.target.metrics(outputs, labels)[self.corpus.measure] if len(labels) else 0.0


def _with_own_head(probes: Iterable[LinearProbe], member: Member, readout: ReadOut) -> Iterator[LinearProbe]:
    """Average each probe with the member's head, if it has one. That has seen augmented views, and a probe has not."""
    if not isinstance(head := member.head, nn.Linear):
        yield from probes
        return
    weight = None
    for probe in probes:
        if weight is None:
            # The head reads the mean of some of the probe's columns, so its gradient is its weight on all of them.
            rows = probe.mean.expand(len(head.weight), -1)
            (weight,) = torch.autograd.functional.vjp(readout.plain, (rows,), head.weight)[1]
        bias = head.bias + weight @ probe.mean
        yield replace(probe, weight=(probe.weight + weight * probe.std) / 2, bias=(probe.bias + bias) / 2)


def standard_errors(gaps: Tensor, weights: Tensor) -> float:
    """How far the weighted mean of paired differences [n] is above zero, in its standard errors."""
    mean = float(gaps @ weights)
    return mean / max(float((weights * (gaps - mean)).norm()), 1e-6)


def _in_recorded_order(samples: Samples, target: Target) -> Samples:
    """Class folders part the files that were recorded together. If no name occurs twice, the names tell the order."""
    paths = [PurePath(path) for path in samples.paths]
    folders, names = [path.parent for path in paths], [path.name for path in paths]
    is_by_class = len(set(zip(folders, target.strata(samples.labels), strict=True))) == len(set(folders))
    if not is_by_class or len(set(names)) < len(names):
        return samples
    return samples.subset(torch.tensor(sorted(range(len(names)), key=lambda row: natural_key(names[row]))))


def _spread_order(strata: Tensor, rng: torch.Generator) -> Tensor:
    """A random order [N] that begins with one of each stratum, and then keeps their shares."""
    shuffled = torch.randperm(len(strata), generator=rng)
    by_stratum, sizes = shuffled[strata[shuffled].argsort(stable=True)], strata.bincount()
    ranks = torch.arange(len(strata)) - (sizes.cumsum(dim=0) - sizes)[strata[by_stratum]]
    return by_stratum[(ranks / sizes[strata[by_stratum]]).argsort(stable=True)]
