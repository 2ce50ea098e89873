"""Combine candidates by their held-out answers. The model's outputs are a weighted sum of its members'."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from augenc.data.splits import FOLDS
from augenc.data.target import Target
from augenc.fitting.calibration import most_sharpening
from augenc.fitting.candidates import Candidate, Problem
from augenc.fitting.estimators import NARROW, Labelled
from augenc.fitting.forest import Forest
from augenc.fitting.model import Member
from augenc.fitting.novelty import Novelty

PULL = 1  # towards the candidates' priors, in errors of one sample; a few labels cannot tell candidates apart
SMALLEST_SHARE = 0.05
COSTLY, HARMLESS = 0.25, 0.01  # a candidate with this share of the time goes if the error rises by less than this share
FEWEST_TO_DROP_BY = 500  # held-out samples


@dataclass(frozen=True)
class Blend:
    """The chosen candidates, each with the place of its setting and its weight, and an offset on the outputs."""

    parts: Mapping[Candidate, tuple[int, float]]
    offset: Tensor  # [width]
    rows: Tensor  # the samples that chose it
    target: Target

    def shares(self) -> dict[Candidate, float]:
        """How much of the answer each candidate makes: its weight, times how far its outputs spread."""
        sizes = {
            each: weight * float(self.target.spread(each.held_out[setting, self.rows])) + 1e-12
            for each, (setting, weight) in self.parts.items()
        }
        return {each: size / sum(sizes.values()) for each, size in sizes.items()}

    def held_out(self, count: int) -> Tensor:
        """The outputs for the first samples, [count, width]."""
        each = (weight * candidate.held_out[setting, :count] for candidate, (setting, weight) in self.parts.items())
        return sum(each, self.offset)


def choose_blend(problem: Problem, candidates: Sequence[Candidate], among: Tensor | None = None) -> Blend:
    """Weigh the candidates by the held-out samples, or by those `among` them. Drop the ones that add little."""
    weights = problem.weights(*candidates, among=among)
    rows, no_offset = weights.nonzero()[:, 0], torch.zeros(problem.target.width)
    if not len(rows):
        total = sum(each.prior for each in candidates)
        parts = {each: (min(1, len(each.settings) - 1), each.prior / total) for each in candidates}
        return Blend(parts, no_offset, torch.arange(len(weights)), problem.target)
    best = {each: each.best(weights) for each in candidates}
    scales, labels = {each: problem.calibrations[place][0] for each, (_, place) in best.items()}, problem.labels[rows]

    def fitted(kept: Sequence[Candidate]) -> tuple[Blend, float]:
        outputs = torch.stack([scales[each] * each.held_out[best[each][0], rows] for each in kept])
        priors = torch.tensor([each.prior for each in kept])
        shares, offset, error = _best_shares(problem, outputs, labels, weights[rows], priors / priors.sum())
        factors = shares * torch.tensor([scales[each] for each in kept])
        factors = factors * min(1, most_sharpening(len(rows)) / float(factors.sum()))
        parts = {each: (best[each][0], float(factor)) for each, factor in zip(kept, factors, strict=True)}
        return Blend(parts, offset, rows, problem.target), error

    blend, error = fitted(candidates)
    while len(shares := blend.shares()) > 1:
        slowest, weakest = max(shares, key=lambda each: each.seconds), min(shares, key=shares.__getitem__)
        is_weak = shares[weakest] < SMALLEST_SHARE
        if not is_weak and slowest.seconds < COSTLY * sum(each.seconds for each in shares):
            break
        without = fitted([each for each in shares if each is not (weakest if is_weak else slowest)])
        if not is_weak and (without[1] > (1 + HARMLESS) * error or len(rows) < FEWEST_TO_DROP_BY):
            break
        blend, error = without
    offset = problem.target.offset(blend.held_out(len(weights))[rows], labels, problem.log_shares)
    return replace(blend, offset=blend.offset + offset)


def _best_shares(
    problem: Problem, outputs: Tensor, labels: Tensor, weights: Tensor, priors: Tensor
) -> tuple[Tensor, Tensor, float]:
    """The factors [C] on the candidates' outputs [C, n, width] and the offset with the least error; and that error."""
    moves, strength = torch.zeros(len(outputs), requires_grad=True), torch.zeros((), requires_grad=True)
    optimizer = torch.optim.LBFGS([moves, strength], max_iter=25, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def blend() -> tuple[Tensor, Tensor]:
        return priors * moves.clamp(max=3).exp(), strength * problem.log_shares

    def error() -> Tensor:
        factors, offset = blend()
        return problem.target.errors(torch.tensordot(factors, outputs, 1) + offset, labels) @ weights

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = error() + PULL * (moves.square().sum() + strength.square()) / len(labels)
        total.backward()
        return total

    optimizer.step(loss)
    with torch.no_grad():
        return *blend(), float(error())


def cross_validated(problem: Problem, candidates: Sequence[Candidate]) -> Tensor:
    """Outputs for the first samples, [n, width], each from a blend that was chosen without that sample's fold.

    The best of many settings is right more often on the samples that chose it, so only this is a fair score.
    If only one fold is held out, its samples are divided for this.
    """
    count = min(each.held_out.shape[1] for each in candidates)
    outputs = torch.zeros(count, problem.target.width)
    folds = problem.folds if len(problem.lessons) > 2 else torch.arange(len(problem.folds)) % FOLDS
    for fold in folds[:count].unique():
        is_held = folds == fold
        outputs[is_held[:count]] = choose_blend(problem, candidates, ~is_held).held_out(count)[is_held[:count]]
    return outputs


def members_of(problem: Problem, blend: Blend, temperature: float) -> list[Member]:
    """Fit the final heads. The first one adds the blend's offset."""
    members: list[Member] = []
    for candidate, (setting, weight) in blend.parts.items():
        readout = candidate.settings[setting][0].chosen
        for place, voice in candidate.voices.items():
            head, share = problem.head(candidate, place, setting), weight * voice / sum(candidate.voices.values())
            if not members:
                head.bias.add_(blend.offset.to(head.bias.device) / share)
            keys = {"stages": readout.stages, "pooling": readout.pooling, "weight": share / temperature}
            depth = head.depth if isinstance(head, Forest) else None
            members.append(candidate.members[place].changed(head, tree_depth=depth, **keys))
    return members


def novelty_of(problem: Problem, blend: Blend, is_scored: Tensor) -> Novelty | None:
    """The measure on the features of the member with the largest share, among those of `members_of`.

    The held-out samples of `is_scored` [N] set its limit.
    """
    shares = blend.shares()
    if not (wide := [each for each in shares if each.features[-1].shape[1] >= NARROW]):
        return None
    leader = max(wide, key=shares.__getitem__)
    readout = leader.settings[blend.parts[leader][0]][0]

    def labelled(place: int, mask: Tensor) -> Labelled:
        rows = mask[: len(leader.features[place])].nonzero()[:, 0]
        return readout(leader.features[place][rows]), problem.strata[rows]

    held = (problem.folds == fold for fold in range(len(problem.lessons) - 1))
    folds = ((labelled(n, ~mask), labelled(n, mask & is_scored)) for n, mask in enumerate(held))
    # Of a candidate's members, the one that has learned from all labels is the last.
    members = [each for each in blend.parts for _ in each.voices]
    place = max(number for number, each in enumerate(members) if each is leader)
    return Novelty.fitted(labelled(-1, problem.folds >= 0), folds, place)
