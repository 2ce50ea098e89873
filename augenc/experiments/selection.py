"""`augenc select`: for each augmentation, leave it out, ignore it or encode it.

The candidates branch from one warm-up, and a greedy search decides which of them to train.
"""

import json
import math
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import tomli_w

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.states import State, States, augmentation_states, overrides_for
from augenc.config.tables import Overrides
from augenc.data.opening import open_dataset, require_classes
from augenc.errors import AugencError
from augenc.evaluation.divisions import VAL_AND_SUBJECT_FOLDS
from augenc.evaluation.results import Result, comparison, facts_in
from augenc.evaluation.verdict import BASELINES
from augenc.experiments.runs import needs_labels
from augenc.experiments.trials import (
    Scoring,
    Trial,
    experiment,
    keys_to_hold_out,
    require_few_runs,
    run_trials,
    write_results,
)
from augenc.experiments.variants import Variant, encodings_name, needs_an_augmentation, state_options
from augenc.files import PathLike, write_json
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.diagnostics import READINGS

GRID_SHARE = 1 / 3  # the default budget, of the steps of a full run for every combination
WARM_UP_SHARE = 1 / 4  # of a candidate's steps
FEWEST_STEPS = 2  # one shared, and one of its own
TIMED_STEPS = 20
PROBE_DECAY = 1e-2  # one value for all candidates; tuning it would add noise, and cost more than their training
WARNING_HANDICAP = 0.02  # a run with a warning tends to get worse, but a clear lead in the score outweighs that
WARM_UP = "runs/warm-up"


def select(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    encode: Sequence[str] = (),
    minutes: float | None = None,
    jobs: int = 1,
    force: bool = False,
) -> dict[str, Any]:
    """Decide whether to leave out, ignore or encode each augmentation, and return what `results.json` holds.

    The candidates branch from one warm-up, and are scored by a linear probe on validation data. Without labels, the
    config changes only if it raises a warning. The winning config is written to `best.toml`. The test split is not
    read. Calling it again continues.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The selection's folder.
        overrides: As with `--set`.
        encode: Ids of the augmentations to decide on. Default: all that the config applies.
        minutes: The time budget. Default: at most a third of the steps that every combination in full would take.
        jobs: Runs at a time, each in its own process.
        force: Replace results that augenc did not write here, or that have changed since.
    """
    began = time.monotonic()
    (base, registry), folder = resolve(config, overrides), Path(out)
    if minutes is not None and not 0 < minutes < float("inf"):
        raise AugencError(f"--minutes is {minutes:g}. Give more than 0.")
    grid = _grid(base, registry, encode)
    with experiment(folder, "select", ["best.toml"], force, config, base) as outputs:
        contest = _Contest(base, registry, folder, grid, jobs)
        contest.plan = _load_or_make_plan(contest, minutes, began)
        warnings = contest.warm_up()
        ranking = search(grid, contest.judge, by_score=contest.has_labels)
        winner = contest.variant(states := ranking[0].states)
        report = {
            "kind": "selection",
            "winner": winner.name,
            "encoded": [key for key, state in states.items() if state == State.ENCODED],
            "augmentations": states,
            "before": grid.start,
            "config": "best.toml",
            "measure": f"{contest.protocol} {contest.measure}",
            "has_labels": contest.has_labels,
            **contest.comparisons(ranking),
            "steps": contest.plan.cost(len(ranking)),
            "grid_steps": grid.size * contest.total_steps,
            "seconds": time.monotonic() - began,
            "warm_up": {"steps": contest.plan.warm_up, "warnings": warnings, "run": WARM_UP},
            "rounds": [{"steps": contest.plan.steps, "candidates": list(map(contest.row, ranking))}],
        }
        best, _ = resolve(base, winner.overrides, registry)
        with outputs["best.toml"].writing() as scratch:
            scratch.write_text(tomli_w.dumps(_without_nulls(best.model_dump(mode="json"))), encoding="utf-8")
        return write_results(outputs, report)


def _without_nulls(value: Any) -> Any:
    """TOML has no null; an absent key means the same."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


# Which candidates to try


@dataclass(frozen=True)
class Grid:
    """Every combination of states."""

    start: States  # the config's, of all its augmentations
    options: Mapping[str, Sequence[State]]  # of the augmentations to decide on
    needs_one: bool  # whether it is ruled out to leave out all

    def allows(self, states: States) -> bool:
        return not self.needs_one or any(state != State.LEFT_OUT for state in states.values())

    @property
    def size(self) -> int:
        fewest = {
            **self.start,
            **{key: State.LEFT_OUT for key, states in self.options.items() if State.LEFT_OUT in states},
        }
        return math.prod(map(len, self.options.values())) - (fewest != self.start and not self.allows(fewest))

    @property
    def most_candidates(self) -> int:
        """The config, each single change, and two more per further augmentation: 4n - 1 for n with three states."""
        single = sum(len(states) - 1 for states in self.options.values())
        return min(self.size, 1 + single + 2 * max(0, len(self.options) - 1))


def _grid(config: Config, registry: Registry, ids: Sequence[str]) -> Grid:
    options = state_options(config, registry, ids)
    grid = Grid(augmentation_states(config, registry), options, needs_an_augmentation(config, registry))
    if grid.size < 2:
        raise AugencError(
            f"{'--encode' if ids else 'augmentations'}: there is nothing to decide, since none of them can be encoded "
            "or left out. Add an augmentation from `augenc list-plugins`, or name others with --encode."
        )
    require_few_runs(grid.most_candidates)
    return grid


@dataclass(frozen=True)
class Tried:
    states: States
    score: float
    warnings: Sequence[str]
    result: Result = field(default_factory=dict)


Judge = Callable[[Sequence[States]], Sequence[Tried]]  # trains and scores them


def search(grid: Grid, judge: Judge, by_score: bool = True) -> list[Tried]:
    """Search the grid, and return the candidates tried, best first. Without `by_score`, only warnings count."""
    progress = _Search(grid, judge, by_score)
    progress.change_each()
    progress.change_together(State.LEFT_OUT, among=(State.IGNORED, State.ENCODED))
    progress.change_together(State.ENCODED, among=(State.IGNORED,))
    progress.look_again()
    return progress.ranking()


class _Search:
    def __init__(self, grid: Grid, judge: Judge, by_score: bool) -> None:
        self.grid, self.judge, self.by_score = grid, judge, by_score
        self.tried = list(judge([grid.start]))
        self.scores: dict[tuple[str, State], float] = {}  # by id and state, from when that id had its turn

    def ranking(self) -> list[Tried]:
        """The candidates so far, best first. The sort is stable, so a change must win to be taken."""
        return sorted(self.tried, key=lambda each: WARNING_HANDICAP * len(each.warnings) - each.score * self.by_score)

    @property
    def best(self) -> Tried:
        return self.ranking()[0]

    def change_each(self) -> None:
        """Try the other states of each augmentation, from the best so far. One that a warning names goes first."""
        warnings = " ".join(self.best.warnings)
        for key in sorted(self.grid.options, key=lambda key: f"'{key}'" not in warnings):
            alternatives = [{**self.best.states, key: state} for state in self.grid.options[key]]
            self._try(alternatives)
            self.scores |= {(key, each.states[key]): each.score for each in self.tried if each.states in alternatives}

    def change_together(self, state: State, among: Sequence[State]) -> None:
        """Put into `state` the two augmentations that lost least by that change alone, then the three, and so on.

        Two augmentations that destroy the same information hide each other: nothing is gained while one is left.
        """
        best = self.best.states
        keys = [key for key, states in self.grid.options.items() if state in states and best[key] in among]
        keys.sort(key=lambda key: self._loss(key, state))
        keys = keys[: max(2, len(self.grid.options) - 1)]  # which saves a candidate for `look_again`
        self._try([{**best, **dict.fromkeys(keys[:count], state)} for count in range(2, len(keys) + 1)])

    def look_again(self) -> None:
        """Spend what is left on single changes to the best, the closest calls first."""
        while True:
            changes = [(key, state) for key, states in self.grid.options.items() for state in states]
            changes.sort(key=lambda change: self._loss(*change))
            if not self._try([{**self.best.states, key: state} for key, state in changes], most=1):
                return

    def _loss(self, key: str, state: State) -> float:
        """How far an augmentation's score in `state` was behind that in the best candidate's state."""
        return self.scores.get((key, self.best.states[key]), 0.0) - self.scores.get((key, state), 0.0)

    def _try(self, wanted: Sequence[States], most: int | None = None) -> bool:
        """Judge the `wanted` candidates that are new and within the budget, and return whether there were any."""
        if not (self.by_score or self.best.warnings):
            return False
        known = [each.states for each in self.tried]
        new = [states for states in wanted if states not in known and self.grid.allows(states)][:most]
        if new := new[: self.grid.most_candidates - len(known)]:
            self.tried += self.judge(new)
        return bool(new)


# How long they train


@dataclass(frozen=True)
class Plan:
    steps: int  # of each candidate, with the warm-up

    @property
    def warm_up(self) -> int:
        return math.ceil(WARM_UP_SHARE * self.steps)

    def cost(self, candidates: int) -> int:
        """The steps of the warm-up and of all candidates together."""
        return self.warm_up + candidates * (self.steps - self.warm_up)


def longest_plan(budget: float, candidates: int, total: int) -> Plan:
    """The longest plan within a `budget` of steps. No candidate is longer than the run's `total`."""
    steps = min(total, budget / (WARM_UP_SHARE + candidates * (1 - WARM_UP_SHARE)))
    return Plan(max(FEWEST_STEPS, int(steps)))


def _load_or_make_plan(contest: "_Contest", minutes: float | None, began: float) -> Plan:
    """Load the stored plan, or make one. Plans depend on timings, so a resumed search must reuse its own."""
    grid, total = contest.grid, contest.total_steps
    file, question = contest.folder / "plan.json", {**asdict(grid), "total": total, "minutes": minutes}
    if not file.exists():
        by_default = longest_plan(GRID_SHARE * grid.size * total, grid.most_candidates, total)
        plan = _timed_plan(contest, minutes, began) if minutes else by_default
        write_json(file, {"of": question, "steps": plan.steps})
    stored = json.loads(file.read_bytes())
    if stored["of"] != question:
        raise AugencError(f"{contest.folder} began with other candidates or another budget. Use a new --out.")
    return Plan(stored["steps"])


def _timed_plan(contest: "_Contest", minutes: float, began: float) -> Plan:
    """The longest plan that ends `minutes` after `began`, by the speed of a short run that is thrown away."""
    candidates, shortest = contest.grid.most_candidates, contest.plan
    for name in ("train", "val"):  # decode now, or the plan would count that in every step
        contest.corpus.splits[name].opened()
    with tempfile.TemporaryDirectory() as scratch:
        trial = contest.trial(contest.grid.start)
        trial = replace(trial, run=Run(scratch, contest.registry), fork_of=None, title="Timing")
        run_trials([replace(trial, scorings=())])
        per_step = trial.config.train.batch_size / median(row["samples_per_second"] for row in trial.run.metrics())
        before = time.monotonic()
        run_trials([trial])
        per_score = time.monotonic() - before
    overhead = time.monotonic() - began + (candidates + 2) * per_score  # the winner's baselines are scored too
    plan = longest_plan((60 * minutes - overhead) / per_step, candidates, contest.total_steps)
    if plan.steps < shortest.steps:
        needed = overhead + shortest.cost(candidates) * per_step
        raise AugencError(
            f"--minutes: {minutes:g} are too few to compare {candidates} candidates. "
            f"Give at least {math.ceil(1.2 * needed / 6) / 10:g}, or name fewer augmentations with --encode."
        )
    return plan


# Training and scoring them


class _Contest:
    """Trains and scores the candidates of one selection."""

    def __init__(self, base: Config, registry: Registry, folder: Path, grid: Grid, jobs: int) -> None:
        self.registry, self.folder, self.grid, self.jobs = registry, folder, grid, jobs
        self.config, _ = resolve(base, keys_to_hold_out([(base, registry)]), registry)
        self.corpus = corpus = open_dataset(registry, self.config.data).open_to_train()
        require_classes(corpus, base.data.options)
        with_labels, self.has_labels = needs_labels(base, registry), corpus.has_labels
        samples = corpus.splits["train"].labelled() if with_labels else corpus.pretraining
        self.total_steps = total = base.train.total_steps(len(samples))
        if total < FEWEST_STEPS:
            raise AugencError(f"train.steps: a run of {total} cannot branch. Give the steps that you mean to train.")
        self.plan = Plan(min(TIMED_STEPS, total))  # until there is a real one
        self.protocol = "linear" if self.has_labels else "effective_rank"
        self.measure = corpus.spec.handler.measure if self.has_labels else "rank"
        self.split = VAL_AND_SUBJECT_FOLDS if self.has_labels and not with_labels else "val"

    def variant(self, states: States) -> Variant:
        name = encodings_name([key for key, state in states.items() if state == State.ENCODED])
        if left_out := [key for key in self.grid.options if states[key] == State.LEFT_OUT]:
            name += f", without {' and '.join(left_out)}"
        return Variant(name, overrides_for(states, self.config, self.registry))

    def trial(self, states: States, baseline: bool = False) -> Trial:
        variant, steps = self.variant(states), self.plan.steps
        # A short branch must still log often enough for a warning.
        log_every = max(1, min(self.config.train.log_every, (steps - self.plan.warm_up) // (2 * READINGS)))
        changes = {"train.steps": steps, "train.log_every": log_every, "evaluate.linear.weight_decay": [PROBE_DECAY]}
        config, _ = resolve(self.config, {**variant.overrides, **changes}, self.registry)
        scoring = Scoring("baseline" if baseline else "val", (self.protocol,), self.split, baseline)
        run = Run(variant.folder(self.folder), self.registry)
        return Trial(config, run, (scoring,), fork_of=self.folder / WARM_UP, title=variant.name)

    def warm_up(self) -> list[str]:
        """Train the config as it is up to the step at which the candidates part, and return its warnings."""
        config, run = self.trial(self.grid.start).config, Run(self.folder / WARM_UP, self.registry)
        return run_trials([Trial(config, run, (), until=self.plan.warm_up, title="Warm-up")])[0].warnings

    def judge(self, wanted: Sequence[States]) -> list[Tried]:
        candidates = []
        for states, outcome in zip(wanted, run_trials(list(map(self.trial, wanted)), self.jobs), strict=True):
            result = outcome.scores["val"][self.protocol]
            candidates.append(Tried(states, result[self.measure], outcome.warnings, result))
        return candidates

    def row(self, candidate: Tried) -> dict[str, Any]:
        """A candidate's entry in `results.json`."""
        variant = self.variant(candidate.states)
        return {
            "name": variant.name,
            "augmentations": candidate.states,
            "score": candidate.score,
            "warnings": candidate.warnings,
            "run": variant.folder(Path()).as_posix(),
        }

    def comparisons(self, ranking: Sequence[Tried]) -> dict[str, Any]:
        """Compare the winner with random weights, with those that the warm-up began with, and with the runner-up."""
        winner, *others = ranking
        (outcome,) = run_trials([self.trial(winner.states, baseline=True)])
        result = outcome.scores["baseline"][self.protocol]
        found = {key: result[key][self.measure] for key in BASELINES if key in result} | facts_in(result)
        if "gain" in result:
            found["gain"] = result["gain"]
        if self.has_labels and others:
            runner_up = self.variant(others[0].states).name
            found["difference"] = comparison(result, others[0].result, runner_up, self.measure)
        return found
