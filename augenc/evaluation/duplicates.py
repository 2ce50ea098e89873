"""Find samples that are all but copies of training samples, as clips of one scene are."""

import logging
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from augenc.data.corpus import Samples
from augenc.evaluation.cache_keys import features_key
from augenc.evaluation.fingerprints import of_samples
from augenc.evaluation.neighbours import best_matches
from augenc.evaluation.probes import scaling
from augenc.evaluation.protocol import Task
from augenc.evaluation.results import Result
from augenc.seeds import generator

log = logging.getLogger("augenc")

NEIGHBOUR = 10  # whose distance tells how far apart distinct samples are in that region
NEAR, COPY = 1 / 3, 1 / 20  # shares of that distance
BY_CHANCE = 0.02  # the share of distinct samples that may be near one another
ROUNDING = 0.01  # deviations; neighbours that are all this close, such as blank frames, tell nothing
MOST_CHECKED = 5000


def warn_of_duplicates(tasks: Sequence[Task], scored: str) -> bool:
    """By features that the protocols have extracted. Baselines go first, since training pulls classes together."""
    for task in reversed(tasks):
        found = task.cache.result(partial(_key, task, scored), partial(_search, task, scored))
        if not found.get("left_out"):
            if found:
                log.warning(found["warning"])
            return bool(found)
    return False


def warn_of_confirmed_duplicates(task: Task, scored: str) -> bool:
    """For a task without baselines. Random weights are run only where the trained ones raise a suspicion."""
    if "warning" not in _search(task, scored):
        return False
    baseline = task.baseline("random_init", task.random_encoder())
    for samples in filter(len, (task.train, task.val, task.test)):
        baseline.features(samples)
    return warn_of_duplicates([baseline], scored)


def _key(task: Task, scored: str) -> object:
    return "duplicates", scored, features_key(task, task.train), *map(of_samples, (task.train, task.val, task.test))


def _search(task: Task, scored: str) -> Result:
    def is_extracted(samples: Samples) -> bool:
        return len(samples) > 0 and task.extracted.keys() >= set(samples.ids)

    if not (is_extracted(task.train) and is_extracted(task.test)):
        return {"left_out": True}
    for name, held in (scored, task.test), ("val", task.val):
        if not is_extracted(held):
            continue
        held = held.subset(torch.randperm(len(held), generator=generator("duplicates"))[:MOST_CHECKED])
        ratios, nearest = distance_ratios(task.features(held), task.features(task.train), task.train.labels)
        twins = task.train.subset(nearest)
        # Two people at rest look alike, and are no leak.
        ratios[torch.from_numpy((held.subjects != twins.subjects) & (held.subjects != "") & (twins.subjects != ""))] = 1
        count = int((ratios < NEAR).sum())
        if count > max(2, BY_CHANCE * len(held)) or ratios.min() < COPY:
            first, second = (_name(samples, int(ratios.argmin())) for samples in (held, twins))
            return {
                "warning": f"At least {count:,} of {len(held):,} {name} samples are near-duplicates of training "
                f"samples, such as {first} and {second}, so scores may be too high. Remove copies, and keep what comes "
                "from one scene or recording in one split: give it one value in a `subject` column, or `subjects=`."
            }
    return {}


def _name(samples: Samples, row: int) -> str:
    return str(samples.ids[row]) if samples.reach is None else f"a window of {samples.paths[row]}"


def distance_ratios(queries: Tensor, gallery: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The distance to the nearest row of `gallery` over that to a further one, and the nearest row, [N] each."""
    mean, std = scaling(gallery)
    scores, rows = best_matches(
        queries, gallery, NEIGHBOUR, lambda x: (x - mean) / std, lambda a, b: -torch.cdist(a, b)
    )
    distances, nearest = -scores, rows[:, 0]
    # Beyond the end of a small class, any member of it would seem near.
    _, classes, sizes = labels.unique(return_inverse=True, return_counts=True)
    further = distances.gather(1, sizes[classes[nearest], None].clamp(max=NEIGHBOUR) - 1)[:, 0]
    return torch.where(further > ROUNDING * gallery.shape[1] ** 0.5, distances[:, 0] / further, 1), nearest
