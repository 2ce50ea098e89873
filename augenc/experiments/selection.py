"""`augenc select`: for each augmentation, leave it out, ignore it or encode it.

A search with one seed finds the leading candidate. It replaces the config only if further seeds tell the two apart.
"""

import json
import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

import tomli_w

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.states import State, States, augmentation_states, overrides_for
from augenc.config.tables import Overrides
from augenc.data.opening import open_dataset, require_known_target
from augenc.errors import AugencError, require_positive
from augenc.evaluation.divisions import VAL_AND_SUBJECT_FOLDS
from augenc.evaluation.results import comparison, facts_in
from augenc.evaluation.verdict import BASELINES
from augenc.experiments.ablation import Repeats
from augenc.experiments.greedy import Grid, Tried, search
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

FEWEST_SEEDS, MOST_SEEDS = 3, 5  # of the leader and of the config
TIMED_STEPS = 20
PROBE_DECAY = 1e-2  # one value for all candidates; tuning it would add noise, and cost more than their training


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

    The candidates are scored by a linear probe on validation data, and the config changes only if the best can be told
    from it. Without labels, it changes only if it raises a warning. The result is written to `best.toml`. The test
    split is not read. Calling it again continues.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The selection's folder.
        overrides: As with `--set`.
        encode: Ids of the augmentations to decide on. Default: all that the config applies.
        minutes: The time budget. Default: each candidate trains as long as the config says.
        jobs: Runs at a time, each in its own process.
        force: Replace results that augenc did not write here, or that have changed since.
    """
    began, (base, registry), folder = time.monotonic(), resolve(config, overrides), Path(out)
    if minutes is not None:
        require_positive("--minutes", minutes)
    options = state_options(base, registry, encode)
    grid = Grid(augmentation_states(base, registry), options, needs_an_augmentation(base, registry))
    if grid.size < 2:
        raise AugencError(
            f"{'--encode' if encode else 'augmentations'}: there is nothing to decide, since none of them can be "
            "encoded or left out. Add an augmentation from `augenc list-plugins`, or name others with --encode."
        )
    require_few_runs(grid.most_candidates)
    with experiment(folder, "select", ["best.toml"], force, config, base) as outputs:
        contest = _Contest(base, registry, folder, grid, jobs)
        contest.plan(minutes, began)
        ranking = search(grid, contest.judge, by_score=contest.has_labels)
        winner, own, duel = ranking[0], next(each for each in ranking if each.states == grid.start), None
        if contest.has_labels and winner is not own:
            duel = contest.duel(winner, own, FEWEST_SEEDS if minutes else MOST_SEEDS)
            winner = winner if duel["taken"] else own
        variant = contest.variant(winner.states)
        report = {
            "kind": "selection",
            "winner": variant.name,
            "encoded": [key for key, state in winner.states.items() if state == State.ENCODED],
            "augmentations": winner.states,
            "before": grid.start,
            "config": "best.toml",
            "measure": f"{contest.protocol} {contest.measure}",
            "has_labels": contest.has_labels,
            **contest.comparisons(winner, [each for each in ranking if each is not winner]),
            "duel": duel,
            "steps": contest.steps * (len(ranking) + (2 * (len(duel["values"]) - 1) if duel else 0)),
            "run_steps": contest.total_steps,
            "grid_steps": grid.size * contest.total_steps,
            "seconds": time.monotonic() - began,
            "rounds": [{"steps": contest.steps, "candidates": list(map(contest.row, ranking))}],
        }
        best = resolve(base, variant.overrides, registry)[0].model_dump(mode="json")
        with outputs["best.toml"].writing() as scratch:
            scratch.write_text(tomli_w.dumps(_without_nulls(best)), encoding="utf-8")
        return write_results(outputs, report)


def _without_nulls(value: Any) -> Any:
    """TOML has no null; an absent key means the same."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


class _Contest:
    """Trains and scores the candidates of one selection."""

    def __init__(self, base: Config, registry: Registry, folder: Path, grid: Grid, jobs: int) -> None:
        self.registry, self.folder, self.grid, self.jobs = registry, folder, grid, jobs
        self.config, _ = resolve(base, keys_to_hold_out([(base, registry)]), registry)
        self.corpus = corpus = open_dataset(registry, self.config.data).open_to_train()
        require_known_target(corpus, base.data.options)
        with_labels, self.has_labels = needs_labels(base, registry), corpus.has_labels
        samples = corpus.splits["train"].labelled() if with_labels else corpus.pretraining
        self.steps = self.total_steps = base.train.total_steps(len(samples))
        if not self.steps:
            raise AugencError("train.steps: runs of 0 steps are all the same. Give the steps that you mean to train.")
        self.protocol = "linear" if self.has_labels else "effective_rank"
        self.measure = corpus.measure if self.has_labels else "rank"
        self.split = VAL_AND_SUBJECT_FOLDS if self.has_labels and not with_labels else "val"

    def plan(self, minutes: float | None, began: float) -> None:
        """Set the steps of each run. They may depend on timings, so a selection that continues reuses its own."""
        file, question = self.folder / "plan.json", {**asdict(self.grid), "steps": self.steps, "minutes": minutes}
        if not file.exists():
            write_json(file, {"of": question, "steps": self._steps_within(minutes, began) if minutes else self.steps})
        if (stored := json.loads(file.read_bytes()))["of"] != question:
            raise AugencError(f"{self.folder} began with other candidates or another budget. Use a new --out.")
        self.steps = stored["steps"]

    def _steps_within(self, minutes: float, began: float) -> int:
        """So that all runs end `minutes` after `began`, by the speed of a short one that is thrown away."""
        runs, self.steps = self.grid.most_candidates + 2 * (FEWEST_SEEDS - 1), min(TIMED_STEPS, self.total_steps)
        for name in ("train", "val"):  # decode now, or that would count in every step
            self.corpus.splits[name].opened()
        with tempfile.TemporaryDirectory() as scratch:
            trial = replace(self.trial(self.grid.start), run=Run(scratch, self.registry), title="Timing")
            run_trials([replace(trial, scorings=())])
            per_step = trial.config.train.batch_size / median(row["samples_per_second"] for row in trial.run.metrics())
            before = time.monotonic()
            run_trials([trial])
            per_score = time.monotonic() - before
        overhead = time.monotonic() - began + (runs + 2) * per_score  # the winner's baselines are scored too
        if (needed := overhead + runs * self.steps * per_step) > 60 * minutes:
            raise AugencError(
                f"--minutes: {minutes:g} are too few to compare {self.grid.most_candidates} candidates. "
                f"Give at least {math.ceil(1.2 * needed / 6) / 10:g}, or name fewer augmentations with --encode."
            )
        return min(self.total_steps, int((60 * minutes - overhead) / per_step / runs))

    def variant(self, states: States) -> Variant:
        name = encodings_name([key for key, state in states.items() if state == State.ENCODED])
        if left_out := [key for key in self.grid.options if states[key] == State.LEFT_OUT]:
            name += f", without {' and '.join(left_out)}"
        return Variant(name, overrides_for(states, self.config, self.registry))

    def trial(self, states: States, repeat: int = 0, baseline: bool = False) -> Trial:
        variant, train = self.variant(states), self.config.train
        changes = {
            "train.steps": self.steps,
            "train.seed": train.seed + repeat,
            "train.log_every": max(1, min(train.log_every, self.steps // (2 * READINGS))),  # enough for a warning
            "evaluate.linear.weight_decay": [PROBE_DECAY],
        }
        config, _ = resolve(self.config, {**variant.overrides, **changes}, self.registry)
        scoring = Scoring("baseline" if baseline else "val", (self.protocol,), self.split, baseline)
        run = Run(variant.folder(self.folder) / f"seed{config.train.seed}", self.registry)
        return Trial(config, run, (scoring,), title=variant.name + f", seed {config.train.seed}" * bool(repeat))

    def judge(self, wanted: Sequence[States], repeat: int = 0) -> list[Tried]:
        outcomes = run_trials([self.trial(states, repeat) for states in wanted], self.jobs)
        results = [outcome.scores["val"][self.protocol] for outcome in outcomes]
        return [
            Tried(states, result[self.measure], outcome.warnings, result)
            for states, outcome, result in zip(wanted, outcomes, results, strict=True)
        ]

    def duel(self, leader: Tried, own: Tried, most_seeds: int) -> dict[str, Any]:
        """Train both with further seeds until they can be told apart, or the lead is gone. Give the paired gap."""
        pairs = [[leader, own]]
        while True:
            pairs.append(self.judge([leader.states, own.states], len(pairs)))
            ours, theirs = (Repeats([each.result for each in side]) for side in zip(*pairs, strict=True))
            gap = ours.above(theirs, self.measure)
            low, high = gap["interval"]
            if len(pairs) == most_seeds or (len(pairs) >= FEWEST_SEEDS and (low > 0 or gap["mean"] <= 0)):
                is_safer = len(leader.warnings) < len(own.warnings) and high >= 0
                return gap | {"leader": self.variant(leader.states).name, "taken": low > 0 or is_safer}

    def row(self, candidate: Tried) -> dict[str, Any]:
        """A candidate's entry in `results.json`."""
        return {
            "name": self.variant(candidate.states).name,
            "augmentations": candidate.states,
            "score": candidate.score,
            "warnings": candidate.warnings,
            "run": self.trial(candidate.states).run.path.relative_to(self.folder).as_posix(),
        }

    def comparisons(self, winner: Tried, others: Sequence[Tried]) -> dict[str, Any]:
        """Compare the winner with random weights, with those that it began with, and with the best of the others."""
        (outcome,) = run_trials([self.trial(winner.states, baseline=True)])
        result = outcome.scores["baseline"][self.protocol]
        found = {key: result[key][self.measure] for key in BASELINES if key in result} | facts_in(result)
        if "gain" in result:
            found["gain"] = result["gain"]
        if self.has_labels and others:
            runner_up = self.variant(others[0].states).name
            found["difference"] = comparison(result, others[0].result, runner_up, self.measure)
        return found
