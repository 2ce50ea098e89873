"""For each augmentation: leave it out, ignore it or encode it. The candidates branch from one warm-up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.tables import Overrides
from augenc.data.measurements import require_classes
from augenc.errors import AugencError
from augenc.evaluation.divisions import VAL_AND_SUBJECT_FOLDS
from augenc.evaluation.results import Result, comparison, facts_in
from augenc.experiments.selection_plan import (
    FEWEST_STEPS,
    GRID_SHARE,
    TIMED_STEPS,
    Plan,
    longest_plan,
    stored_plan,
    timed_plan,
)
from augenc.experiments.state_search import Candidate, Grid, search
from augenc.experiments.states import (
    ENCODED,
    LEFT_OUT,
    States,
    augmentation_states,
    needs_an_augmentation,
    overrides_for,
    state_options,
)
from augenc.experiments.trials import (
    Scoring,
    Trial,
    claim_results,
    experiment,
    keys_to_hold_out,
    require_few_runs,
    run_trials,
)
from augenc.experiments.variants import Variant, encodings_name
from augenc.files import PathLike, write_json
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import assemble
from augenc.training.watch import READINGS

PROBE_DECAY = 1e-2  # one value for all candidates; tuning it would add noise, and cost more than their training
WARM_UP = "runs/warm-up"


@dataclass(frozen=True)
class _Contest:
    """Trains and scores candidates."""

    base: Config
    registry: Registry
    folder: Path
    grid: Grid
    protocol: str
    measure: str
    split: str
    jobs: int
    plan: Plan
    results: dict[str, Result] = field(default_factory=dict)  # by name

    def variant(self, states: States) -> Variant:
        name = encodings_name([key for key, state in states.items() if state == ENCODED])
        if left_out := [key for key in self.grid.options if states[key] == LEFT_OUT]:
            name += f", without {' and '.join(left_out)}"
        return Variant(name, overrides_for(states, self.base, self.registry))

    def trial(self, states: States, baseline: bool = False) -> Trial:
        variant, steps = self.variant(states), self.plan.steps
        # A short branch must still log often enough for a warning.
        log_every = max(1, min(self.base.train.log_every, (steps - self.plan.warm_up) // (2 * READINGS)))
        changes = {"train.steps": steps, "train.log_every": log_every, "evaluate.linear.weight_decay": [PROBE_DECAY]}
        config, _ = resolve(self.base, {**variant.overrides, **changes}, self.registry)
        scoring = Scoring("baseline" if baseline else "val", (self.protocol,), self.split, baseline)
        run = Run(variant.folder(self.folder), self.registry)
        return Trial(config, run, (scoring,), fork_of=self.folder / WARM_UP, title=variant.name)

    def warm_up(self) -> list[str]:
        """Train the config as it is up to the step at which the candidates part, and return its warnings."""
        config, run = self.trial(self.grid.start).config, Run(self.folder / WARM_UP, self.registry)
        return run_trials([Trial(config, run, (), until=self.plan.warm_up, title="Warm-up")])[0].warnings

    def judge(self, wanted: Sequence[States]) -> list[Candidate]:
        outcomes, candidates = run_trials(list(map(self.trial, wanted)), self.jobs), []
        for states, outcome in zip(wanted, outcomes, strict=True):
            result = self.results[self.variant(states).name] = outcome.scores["val"][self.protocol]
            candidates.append(Candidate(states, float(result[self.measure]), outcome.warnings))
        return candidates

    def row(self, candidate: Candidate) -> dict[str, Any]:
        variant = self.variant(candidate.states)
        return {
            "name": variant.name,
            "augmentations": dict(candidate.states),
            "score": candidate.score,
            "warnings": list(candidate.warnings),
            "run": variant.folder(self.folder).relative_to(self.folder).as_posix(),
        }

    def comparisons(self, ranking: Sequence[Candidate]) -> dict[str, Any]:
        """The winner against random weights, those that the warm-up began with, and the runner-up."""
        (outcome,) = run_trials([self.trial(ranking[0].states, baseline=True)])
        result = outcome.scores["baseline"][self.protocol]
        found: dict[str, Any] = {k: float(result[k][self.measure]) for k in ("random_init", "start") if k in result}
        found |= facts_in(result)
        if "gain" in result:
            found["gain"] = result["gain"]
        if "interval" in result and len(ranking) > 1:
            runner_up = self.variant(ranking[1].states).name
            found["difference"] = comparison(result, self.results[runner_up], runner_up, self.measure)
        return found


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
    with experiment(folder, "select"):
        tried, _ = resolve(base, keys_to_hold_out([(base, registry)]), registry)
        parts = assemble(tried, registry, to_train=True)
        total, has_labels = base.train.total_steps(len(parts.samples)), parts.corpus.has_labels
        require_classes(parts.corpus, base.data.options)
        if total < FEWEST_STEPS:
            raise AugencError(f"train.steps: a run of {total} cannot branch. Give the steps that you mean to train.")
        protocol, measure = ("linear", parts.corpus.spec.handler.measure) if has_labels else ("effective_rank", "rank")
        split = VAL_AND_SUBJECT_FOLDS if has_labels and not parts.objective.needs_labels else "val"
        if minutes:  # decode now, or the plan would count that in every step
            for name in ("train", "val"):
                parts.corpus.splits[name].opened()
        del parts  # its models are not trained
        brief = _Contest(tried, registry, folder, grid, protocol, measure, split, jobs, Plan(min(TIMED_STEPS, total)))

        def make_plan() -> Plan:
            if minutes is None:
                return longest_plan(GRID_SHARE * grid.size * total, grid.most_candidates, total)
            trial = replace(brief.trial(grid.start), fork_of=None, title="Timing")
            return timed_plan(trial, grid.most_candidates, total, minutes, began)

        contest = replace(brief, plan=(plan := stored_plan(folder, grid, total, minutes, make_plan)))
        outputs = claim_results(folder, ["results.json", "best.toml"], force, config, base)
        warnings = contest.warm_up()
        ranking = search(grid, contest.judge, by_score=has_labels)
        compared = contest.comparisons(ranking)
    winner = contest.variant(states := ranking[0].states)
    best, _ = resolve(base, winner.overrides, registry)
    with outputs["best.toml"].writing() as scratch:
        scratch.write_text(tomli_w.dumps(_without_nulls(best.model_dump(mode="json"))), encoding="utf-8")
    report = {
        "kind": "selection",
        "winner": winner.name,
        "encoded": [key for key, state in states.items() if state == ENCODED],
        "augmentations": dict(states),
        "before": dict(grid.start),
        "config": "best.toml",
        "measure": f"{protocol} {measure}",
        "has_labels": has_labels,
        **compared,
        "steps": plan.cost(len(ranking)),
        "grid_steps": grid.size * total,
        "seconds": time.monotonic() - began,
        "warm_up": {"steps": plan.warm_up, "warnings": warnings, "run": WARM_UP},
        "rounds": [{"steps": plan.steps, "candidates": list(map(contest.row, ranking))}],
    }
    with outputs["results.json"].writing() as scratch:
        write_json(scratch, report)
    return report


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


def _without_nulls(value: Any) -> Any:
    """TOML has no null; an absent key means the same."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
