"""The frozen candidates of `augenc fit`: fixed features of series, and a pretrained model at the size that pays."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from augenc.config.models import BackboneChoice, Choice, EncoderOptions
from augenc.config.resolve import with_defaults
from augenc.fitting.candidates import Candidate, Problem
from augenc.fitting.model import Member, MemberPlan
from augenc.models.published import WEIGHTS, cached_file
from augenc.models.random_kernels import RandomKernels
from augenc.models.spectrum import Spectrum
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")


@dataclass(frozen=True)
class Offer:
    """A model that was pretrained on photos."""

    name: str
    megabytes: int
    frames: int  # of each clip; the clips overlap, so a few show all of a video

    def choice(self, spec: InputSpec) -> Choice:
        keys = {"frames": self.frames} if spec.handler.has_time else {}
        return Choice(name=self.name, **keys)

    def announce(self, command: str) -> None:
        """Warn of the download, if there will be one."""
        if not cached_file(self.name.removeprefix("hf/"), WEIGHTS):
            log.warning(
                f"To try {self.name}, {command} downloads {self.megabytes} MB from Hugging Face. --offline does not."
            )


RESNET = Offer("timm/resnet18.a1_in1k", 47, 2)
DINO = Offer("hf/facebook/dinov2-small", 88, 1)

SIZES, OWN_SIZE = (112, 224, 448), 224
SERIES_SHARE, TRIAL_SHARE = 0.08, 0.15  # of the whole time: for each kind of features, and for choosing a size
# Of the time that is left, for a pretrained model that is ahead of the untrained backbone, likely to be, or neither.
SHARE_IF_AHEAD, SHARE_IF_LIKELY, SHARE_OTHERWISE = 0.85, 0.6, 0.2
CLEAR = 2  # standard errors
FALL_OF_ERROR = 0.15  # it is taken to fall with this power of the number of samples
LARGEST_DRIFT = 0.3  # of features in int8, as a share of how much those of different samples differ
FEW_SERIES, FEWER_KERNELS = 2000, 1260
FLIPS = ((1,), (2, 3), (4, 5, 6, 7))  # each doubles the views
TIMED = 8  # samples
LOADING, SECONDS_AT_OWN_SIZE = 6, {"cpu": 0.08, "cuda": 0.002}


def best_offer() -> Offer:
    return DINO if find_spec("transformers") else RESNET


def rough_seconds(device: torch.device, size: int) -> float:
    """What one picture may take in a pretrained model, before anything has been timed."""
    return SECONDS_AT_OWN_SIZE.get(device.type, 0.01) * (size / OWN_SIZE) ** 2


def frozen_plan(problem: Problem, choice: Choice, size: int | None = None) -> MemberPlan:
    (choice,) = with_defaults(problem.registry, "encoder", EncoderOptions(frozen=(choice,))).frozen
    return MemberPlan(backbone=BackboneChoice(**choice.model_dump()), stages="all", size=size)


def plain_candidate(problem: Problem, name: str, member: Member, share: float = SERIES_SHARE) -> Candidate:
    """A frozen member on as many labelled samples as a share of the whole time allows."""
    return problem.frozen(name, member, *problem.extract(member, len(problem.labels), share * problem.seconds))


def forest_candidate(problem: Problem, linear: Candidate) -> Candidate:
    """Trees on the features of a frozen candidate. On few and plain features, they make other mistakes than a ridge."""
    readout = linear.settings[linear.best(problem.weights(linear))[0]][0]
    name, began = f"{linear.members[0].plan.backbone.name}, with a forest", time.monotonic()
    forest = problem.candidate(name, linear.members, linear.features, linear.lessons, linear.seconds, readout)
    grown_on = forest.held_out.shape[1] * max(1, len(problem.lessons) - 2)  # samples, in all folds together
    problem.reserved += (time.monotonic() - began) * forest.labels_learned(len(problem.labels)) / grown_on
    return forest


def fixed_choices(problem: Problem) -> list[Choice]:
    """The config's frozen backbones and, for series, random kernels; with a number, spectra too."""
    choices = {choice.name: choice for choice in problem.config.encoder.frozen}
    if problem.spec.modality in RandomKernels.modalities:
        keys = {"differences": True} | ({"features": FEWER_KERNELS} if len(problem.labels) > FEW_SERIES else {})
        choices.setdefault(RandomKernels.name, Choice(name=RandomKernels.name, **keys))
    if problem.spec.modality in Spectrum.modalities and problem.target.varies:
        choices.setdefault(Spectrum.name, Choice(name=Spectrum.name))
    return list(choices.values())


@dataclass
class _Rung:
    """A pretrained model at one size."""

    member: Member
    seconds: float  # per sample
    candidate: Candidate | None = None

    @property
    def features(self) -> Tensor | None:
        return self.candidate.features[0] if self.candidate else None

    def reach(self, problem: Problem) -> float:
        """How many more samples it can encode if it gets most of the time that is left."""
        return SHARE_IF_AHEAD * problem.left(also=self.seconds) * problem.crew.size / self.seconds

    def extend(self, problem: Problem, count: int, seconds: float = math.inf) -> Candidate:
        features = problem.extract(self.member, count, seconds, self.features)[0]
        if self.candidate is None or len(features) > len(self.candidate.features[0]):
            self.candidate = problem.frozen(_name(self.member), self.member, features, self.seconds)
        return self.candidate


def pretrained_candidate(problem: Problem, offer: Offer, untrained: Candidate, is_likely: bool) -> Candidate | None:
    """Find the best size for a pretrained model by successive halving, and give it the time that it deserves.

    Args:
        problem: Of grey or colour pictures.
        offer: The model.
        untrained: The backbone before any training, which it has to beat.
        is_likely: Whether to expect that it does, where the samples cannot tell.
    """
    pictures = problem.fewest * (problem.config.evaluate.windows if problem.spec.handler.has_time else 1)
    is_worth_a_trial = (
        is_likely or LOADING + rough_seconds(problem.device, SIZES[0]) * pictures < TRIAL_SHARE * problem.seconds / 2
    )
    if not (rungs := _ladder(problem, offer, SIZES if is_likely else SIZES[:1]) if is_worth_a_trial else []):
        problem.report(f"{offer.name} is left out: it would take too long.")
        return None
    rung = _best_rung(problem, rungs, untrained, is_likely)
    trial, labelled = rung.extend(problem, problem.fewest), len(problem.labels)
    lead = _lead(problem, trial, untrained)
    share = SHARE_IF_AHEAD if lead > CLEAR else SHARE_IF_LIKELY if is_likely and lead > -CLEAR else SHARE_OTHERWISE
    end = time.monotonic() + share * problem.left() - (problem.left() - problem.left(also=rung.seconds))
    is_too_dear = rung.seconds * (labelled - len(trial.features[0])) / problem.crew.size > end - time.monotonic()
    # Many features gain most from more samples, so on photos a poor trial costs the model time, but not its place.
    if not is_likely and (lead < -CLEAR or (lead < CLEAR and is_too_dear)):
        problem.report(
            f"{trial.name} is left out: it scores {problem.score(trial):.3f}, not clearly above a random network."
        )
        return None
    candidate = rung.extend(problem, labelled, end - time.monotonic())
    return (
        _with_flips(problem, candidate, end) if lead > CLEAR and len(candidate.features[0]) == labelled else candidate
    )


def _lead(problem: Problem, trial: Candidate, untrained: Candidate) -> float:
    """By how many standard errors a trial beats the untrained backbone, if that learns from the same samples."""
    features = untrained.features[0][: len(trial.features[0])]
    return problem.compare(trial, problem.frozen("", untrained.members[0], features, 0))


def _name(member: Member) -> str:
    views = f", in {count} flips" if (count := len(member.plan.flips)) > 1 else ""
    return f"{member.plan.backbone.name}, frozen, at {member.plan.size} pixels{views}"


def _ladder(problem: Problem, offer: Offer, sizes: Sequence[int]) -> list[_Rung]:
    """Those of the sizes that the pictures have the detail for, and that there is the time to try."""
    offer.announce("fit")
    plan = frozen_plan(problem, offer.choice(problem.spec), SIZES[0])
    member = problem.published(plan)
    some, quick = problem.samples.subset(torch.arange(min(TIMED, len(problem.samples)))), member.changed(int8=True)
    exact, rounded = (problem.encode(each, some) for each in (member, quick))
    member = quick if (rounded - exact).norm() < LARGEST_DRIFT * (exact - exact.mean(dim=0)).norm() else member
    rungs: list[_Rung] = []
    for size in (size for size in sizes if size <= max(OWN_SIZE, problem.spec.size or 0)):
        if rungs and 4 * rungs[-1].seconds * problem.fewest > 2 * TRIAL_SHARE * problem.seconds:
            break
        began = time.monotonic()
        problem.encode(sized := member.changed(size=size), some)
        rungs.append(_Rung(sized, (time.monotonic() - began) / len(some)))
    # A trial on few samples cannot tell sizes apart, and a model is seldom better below its own.
    if any(rung.member.plan.size == OWN_SIZE and rung.reach(problem) >= len(problem.labels) for rung in rungs):
        rungs = rungs[SIZES.index(OWN_SIZE) :]
    return [rung for rung in rungs if rung.seconds * problem.fewest < problem.left(also=rung.seconds)]


def _best_rung(problem: Problem, rungs: list[_Rung], untrained: Candidate, is_likely: bool) -> _Rung:
    """Double the samples until one size is clearly best and can be told from `untrained`, or the trial's time is up."""
    labelled, count, end = len(problem.labels), problem.fewest, time.monotonic() + TRIAL_SHARE * problem.seconds

    def handicap(rung: _Rung) -> float:
        """A size that can learn from only some of the labels in the time will gain less from them."""
        return (labelled / np.clip(rung.reach(problem) + count, count, labelled)) ** FALL_OF_ERROR

    while True:
        tried = [rung.extend(problem, count) for rung in rungs]
        weights = problem.weights(*tried)
        errors = [problem.error(each, weights) * handicap(rung) for rung, each in zip(rungs, tried, strict=True)]
        best = int(np.argmin(errors))
        winner, leader = rungs[best], tried[best]
        rungs = [rung for rung, each in zip(rungs, tried, strict=True) if problem.compare(leader, each) < CLEAR]
        lead = _lead(problem, leader, untrained)
        log.debug(f"Sizes on {count} samples: errors {errors}, a lead of {lead:.1f}.")
        is_settled = len(rungs) == 1 and (lead > CLEAR or (lead < -CLEAR and not is_likely))
        more = min(count, labelled - count, int((end - time.monotonic()) / sum(rung.seconds for rung in rungs)))
        if is_settled or more < min(count / 2, max(1, labelled - count)):
            return winner
        count += more


def _with_flips(problem: Problem, candidate: Candidate, end: float) -> Candidate:
    """Average the features over more and more flips, while there is time and the held-out error falls."""
    for flips in FLIPS:
        member, features = candidate.members[0], candidate.features[0]
        scoring = problem.left([candidate]) - problem.left([candidate, candidate])
        if candidate.seconds * len(features) + scoring > end - time.monotonic():
            break
        others = problem.extract(member.changed(flips=flips), len(features))[0]
        both = member.changed(flips=(*member.plan.flips, *flips))
        wider = problem.frozen(_name(both), both, (features + others) / 2, 2 * candidate.seconds)
        if problem.compare(wider, candidate) <= 0:
            break
        candidate, end = wider, end - scoring
    return candidate
