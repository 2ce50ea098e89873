"""Find the augmentations that destroy the target, as `speed` does a rate and `crop` a count.

A probe is fitted and scored on views that one augmentation has changed. If the label no longer holds for such views,
no probe can do as well on them as on plain ones.
"""

from collections.abc import Sequence
from typing import Any

import torch

from augenc.config.models import AugmentationChoice
from augenc.errors import without_warnings
from augenc.fitting.candidates import Candidate, Problem
from augenc.fitting.features import to_extract
from augenc.fitting.model import Member
from augenc.seeds import derive_seed
from augenc.views.views import Views

SHARE = 0.06  # of the whole time
CLEAR = 2  # standard errors
NOTABLE = 0.05  # of the error of guessing; less is no harm, however good the probe was
MOST_SAMPLES = 1000


def harmful_augmentations(problem: Problem, candidates: Sequence[Candidate]) -> dict[str, dict[str, Any]]:
    """By the key of each such augmentation of the config: the held-out scores with it and without, as for a trial."""
    config, tolerated = problem.config, problem.target.tolerated_harm
    views = Views.from_choices([each for each in config.augmentations if each.p], problem.spec, problem.registry, 0)
    tried = [
        each for each in config.augmentations if each.key in {s.id for s in views.steps if s.plugin.stage != "feature"}
    ]
    if tolerated is None or not tried:
        return {}

    def affordable(candidate: Candidate) -> int:
        return int(SHARE * problem.seconds / (1 + len(tried)) / max(candidate.seconds, 1e-6))

    weights = problem.weights(*candidates)
    quick = [each for each in candidates if each.is_frozen and affordable(each) >= problem.fewest] or candidates[:1]
    best = min(quick, key=lambda each: problem.error(each, weights))
    count = min(max(problem.fewest, affordable(best)), problem.most_held_out, MOST_SAMPLES)
    plain, found = _on_views(problem, best.members[0], [], count), {}
    guessing = float(problem.target.errors(torch.zeros(count, problem.target.width), problem.labels[:count]).mean())
    for choice in tried:
        changed = _on_views(problem, best.members[0], [choice], count)
        before, after = (problem.error(each, problem.weights(plain)) for each in (plain, changed))
        if after - before > max(tolerated * before, NOTABLE * guessing) and problem.compare(plain, changed) > CLEAR:
            found[choice.key] = {"with": problem.score(changed), "without": problem.score(plain)}
    return found


@torch.no_grad()
def _on_views(problem: Problem, member: Member, choices: Sequence[AugmentationChoice], count: int) -> Candidate:
    """A member's probes on one view of each of the first samples."""
    samples, settings, parts = problem.samples, to_extract(problem.config.evaluate), []
    spec = min(problem.spec, member.plan.spec_in(problem.spec), key=lambda each: each.size or 0)
    with without_warnings():
        views = Views.from_choices(choices, spec, problem.registry, derive_seed("harm"))
        for step, rows in enumerate(torch.arange(count).split(settings.batch_size)):
            (draw,) = views.draw(samples.lengths[rows], samples.reader.frame_shape, step, 1)
            view = views.render(samples.read(rows, draw.times[None])[0].to(problem.device), draw)
            parts.append(member(view.data).cpu())
    return problem.frozen(
        "", member, spec.handler.pool(torch.cat(parts)[:, None], settings.pooling, settings.windows), 0
    )
