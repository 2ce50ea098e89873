"""The candidate of `augenc fit` for a number that is a rate, such as a pulse or a shaft's speed.

Such a label is a fixed multiple of the frequency of some peak. Once that multiple is found, each label marks a place
in its spectrum, and a small network learns which peak is meant. It is the same at all frequencies, so it carries over
to rates that no training subject had, where a forest does not.
"""

from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.config.models import Choice
from augenc.fitting.candidates import FAVOURITE, Candidate, Problem
from augenc.fitting.frozen import frozen_plan
from augenc.fitting.model import Member
from augenc.models.spectrum import PeakPicker, Spectrum
from augenc.seeds import seeded_globals

MULTIPLES, MOST_SEARCHED = 600, 1000  # that are tried, and the samples that they are tried on
CLEAR = 0.2  # by how much of the highest peak the labelled places must stand above those of other samples
BEYOND = 1.3  # a rate may be answered up to this factor outside the labels' range
STEPS, BATCH, LEARNING_RATE = 400, 64, 0.05
FEWEST = 16  # labels


def rate_candidate(problem: Problem, spectra: Candidate) -> Candidate | None:
    """From the frozen candidate of the backbone `spectrum`. None unless some number is a rate."""
    member, features = spectra.members[0], spectra.features[0]
    shapes = features[:, : member.encoder.features].unflatten(1, (problem.spec.channels, -1))
    shapes, labels = shapes / shapes.amax(dim=2, keepdim=True), problem.labels[: len(shapes)]
    columns = range(problem.target.width) if problem.target.varies else ()
    if not (rates := [column for column in columns if _places(shapes[: len(labels)], labels[:, column]) is not None]):
        return None
    plan = frozen_plan(problem, Choice(**member.plan.backbone.model_dump(include={"name", "bins"}), peaks=len(rates)))
    members, extracted = [], []
    for rows, known in problem.lessons:
        encoder, is_known = problem.encoder(plan)[0], rows < len(shapes)
        backbone = cast(Spectrum, encoder.backbone)
        backbone.cycles.copy_(cast(Spectrum, member.encoder.backbone).cycles)
        for picker, column in zip(backbone.pickers, rates, strict=True):
            own = shapes[rows[is_known]].to(problem.device), known[is_known, column].to(problem.device)
            with seeded_globals(problem.config.train.seed, "rates", device=problem.device):
                _train(cast(PeakPicker, picker), *own)
        members.append(Member(encoder, plan))
        extracted.append(problem.extract(members[-1], len(features))[0])
    candidate = problem.candidate(
        "spectrum, at the peak of a rate", members, extracted, problem.lessons, spectra.seconds
    )
    return replace(candidate, prior=FAVOURITE)


def _places(shapes: Tensor, values: Tensor) -> Tensor | None:
    """The bin, counted from 1, that each of the `values` [N] marks in spectra [N, C, B]; None if they are no rates."""
    if (is_known := ~values.isnan()).sum() < FEWEST or (values <= 0).sum() > is_known.sum() / 2:
        return None
    some, known, bins = shapes[is_known][:MOST_SEARCHED], values[is_known][:MOST_SEARCHED], shapes.shape[2]
    unusual = F.pad(some - some.mean(dim=0), (1, 1))
    multiples = (2 * (bins / 2) ** torch.linspace(0, 1, MULTIPLES, device=values.device)) / known.median()
    marked = (known[:, None] * multiples).round().long().clamp(0, bins + 1)
    heights = unusual.gather(2, marked[:, None].expand(-1, shapes.shape[1], -1)).mean(dim=0).amax(dim=0)
    return values * multiples[heights.argmax()] if heights.max() > CLEAR else None


def _train(picker: PeakPicker, shapes: Tensor, values: Tensor) -> None:
    """Teach it the places that the values [N] mark in spectra [N, C, B]. It stays as it is if they mark none."""
    if (places := _places(shapes, values)) is None:
        return
    shapes, places = shapes[places > 0], places[places > 0]
    bins = torch.arange(1, shapes.shape[2] + 1, device=shapes.device)
    picker.is_possible.copy_((bins >= places.min() / BEYOND - 1) & (bins <= places.max() * BEYOND + 1))
    wanted = (-(bins - places[:, None]).square()).softmax(dim=1)
    optimizer = torch.optim.AdamW(picker.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEPS, pct_start=0.1)
    for rows in torch.randint(len(shapes), (STEPS, BATCH)):
        optimizer.zero_grad()
        F.cross_entropy(picker.scores(shapes[rows]), wanted[rows]).backward()
        optimizer.step()
        schedule.step()
