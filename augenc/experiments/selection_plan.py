"""How long the candidates of `select` train."""

import json
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

from augenc.errors import AugencError
from augenc.experiments.state_search import Grid
from augenc.experiments.trials import Trial, run_trials
from augenc.files import write_json
from augenc.runs.run import Run

GRID_SHARE = 1 / 3  # the default budget, of the steps of a full run for every combination
WARM_UP_SHARE = 1 / 4  # of a candidate's steps
FEWEST_STEPS = 2  # one shared, and one of its own
TIMED_STEPS = 20


@dataclass(frozen=True)
class Plan:
    steps: int  # of each candidate, with the warm-up

    @property
    def warm_up(self) -> int:
        return math.ceil(WARM_UP_SHARE * self.steps)

    def cost(self, candidates: int) -> int:
        return self.warm_up + candidates * (self.steps - self.warm_up)


def longest_plan(budget: float, candidates: int, total: int) -> Plan:
    """Within a `budget` of steps, and no longer than the run's `total`."""
    steps = min(total, budget / (WARM_UP_SHARE + candidates * (1 - WARM_UP_SHARE)))
    return Plan(max(FEWEST_STEPS, int(steps)))


def stored_plan(folder: Path, grid: Grid, total: int, minutes: float | None, make: Callable[[], Plan]) -> Plan:
    """That of an earlier sitting, since a plan may depend on a timing; or else a new one."""
    file, question = folder / "plan.json", {**asdict(grid), "total": total, "minutes": minutes}
    if not file.exists():
        write_json(file, {"of": question, "steps": make().steps})
    stored = json.loads(file.read_bytes())
    if isinstance(stored["steps"], list):
        raise AugencError(
            f"{folder} was begun by an earlier augenc, whose `select` compared other candidates. Use a new --out. "
            "Its runs and results stay as they are, and `augenc report` still opens them."
        )
    if stored["of"] != question:
        raise AugencError(f"{folder} began with other candidates or another budget. Use a new --out.")
    return Plan(stored["steps"])


def timed_plan(trial: Trial, candidates: int, total: int, minutes: float, began: float) -> Plan:
    """The longest that ends `minutes` after `began`, by the speed of a short `trial`, whose run is thrown away."""
    with tempfile.TemporaryDirectory() as scratch:
        trial = replace(trial, run=Run(scratch, trial.run.registry))
        run_trials([replace(trial, scorings=())])
        per_step = trial.config.train.batch_size / median(row["samples_per_second"] for row in trial.run.metrics())
        before = time.monotonic()
        run_trials([trial])
        per_score = time.monotonic() - before
    overhead = time.monotonic() - began + (candidates + 2) * per_score  # the winner's baselines are scored too
    plan = longest_plan((60 * minutes - overhead) / per_step, candidates, total)
    shortest = Plan(min(TIMED_STEPS, total))
    if plan.steps < shortest.steps:
        needed = overhead + shortest.cost(candidates) * per_step
        raise AugencError(
            f"--minutes: {minutes:g} are too few to compare {candidates} candidates. "
            f"Give at least {math.ceil(1.2 * needed / 6) / 10:g}, or name fewer augmentations with --encode."
        )
    return plan
