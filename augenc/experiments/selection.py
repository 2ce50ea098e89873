"""What to encode: successive halving over subsets of the encodings, within a time budget."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.tables import Overrides
from augenc.errors import AugencError
from augenc.evaluation.results import comparison
from augenc.experiments.trials import Scoring, Trial, experiment, keys_to_hold_out, run_trials
from augenc.experiments.variants import Variant, encoding_variants
from augenc.files import PathLike, replacing, write_json
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import make_dataset
from augenc.training.watch import READINGS

GRID_SHARE = 0.28  # the default budget, of the time that training every candidate to the end would take
TIMED_STEPS = 20
PROBE_DECAY = 1e-2  # one value for all candidates; tuning it would cost more than their training


@dataclass(frozen=True)
class _Contest:
    base: Config
    registry: Registry
    folder: Path
    protocol: str

    def run(self, candidate: Variant) -> Run:
        return Run(candidate.folder(self.folder), self.registry)

    def trial(self, candidate: Variant, until: int, scored: bool = True) -> Trial:
        # A short round must still log often enough for a warning.
        log_every = max(1, min(self.base.train.log_every, until // (2 * READINGS)))
        changes = {"evaluate.linear.weight_decay": [PROBE_DECAY], "train.log_every": log_every}
        config, _ = resolve(self.base, {**candidate.overrides, **changes}, self.registry)
        scorings = (Scoring(f"step{until}", (self.protocol,), "val", baseline=False),)
        return Trial(config, self.run(candidate), scorings if scored else (), until)


def select(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    encode: Sequence[str] = (),
    minutes: float | None = None,
    jobs: int = 1,
) -> dict[str, Any]:
    """Find what to encode, write the winning config to `best.toml`, and return what `results.json` holds.

    All candidates train briefly, and the better half goes on for as long again, until one is left. They are scored by
    a linear probe on validation data or, without labels, by the effective rank of their features. The test split is
    not read. Calling it again continues.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The selection's folder.
        overrides: As with `--set`.
        encode: Ids of the augmentations to choose among. Default: all that can be encoded.
        minutes: The time budget. Default: under a third of what training every candidate to the end would take,
            unless the runs are so short that a first round of 20 steps takes more.
        jobs: Runs at a time, each in its own process.
    """
    began = time.monotonic()
    (base, registry), folder = resolve(config, overrides), Path(out)
    candidates = encoding_variants(base, registry, encode)
    if minutes is not None and not 0 < minutes < float("inf"):
        raise AugencError(f"--minutes is {minutes:g}. Give more than 0.")
    with experiment(folder, "select"):
        tried, _ = resolve(base, keys_to_hold_out([(base, registry)]), registry)
        corpus = make_dataset(registry, tried.data).open(test=False)
        total = base.train.total_steps(len(corpus.pretraining))
        protocol = "linear" if corpus.has_labels else "effective_rank"
        measure = corpus.spec.handler.measure if corpus.has_labels else "rank"
        contest, rounds, left = _Contest(tried, registry, folder, protocol), [], candidates
        for steps in _plan(contest, candidates, total, minutes, began):
            outcomes = run_trials([contest.trial(candidate, steps) for candidate in left], jobs)
            rows: list[dict[str, Any]] = [
                {
                    "name": candidate.name,
                    "score": float(outcome.scores[f"step{steps}"][protocol][measure]),
                    "warnings": outcome.warnings,
                    "run": candidate.folder(folder).relative_to(folder).as_posix(),
                }
                for candidate, outcome in zip(left, outcomes, strict=True)
            ]
            # A run with a shortcut only gets worse. The sort is stable, so a tie goes to fewer encodings.
            rows.sort(key=lambda row: (bool(row["warnings"]), -row["score"]))
            rounds.append({"steps": steps, "candidates": rows})
            results = {c.name: each.scores[f"step{steps}"][protocol] for c, each in zip(left, outcomes, strict=True)}
            kept = [row["name"] for row in rows[: _half(len(rows))]]
            left = [candidate for candidate in left if candidate.name in kept]
        (winner,) = left
        last = contest.trial(winner, steps)
        scoring = Scoring("baseline", (protocol,), "val")
        (final,) = run_trials([Trial(last.config, last.run, (scoring,), steps)])
    best, _ = resolve(base, winner.overrides, registry)
    with replacing(folder / "best.toml") as scratch:
        scratch.write_text(tomli_w.dumps(_without_nulls(best.model_dump(mode="json"))), encoding="utf-8")
    result, (ours, theirs) = final.scores["baseline"][protocol], (results[row["name"]] for row in rows)
    compared: dict[str, Any] = {"start": float(result["start"][measure])} if "start" in result else {}
    if "gain" in result:
        compared["gain"] = result["gain"]
    if "interval" in ours and "interval" in theirs:
        compared["difference"] = comparison(ours, theirs, rows[1]["name"], measure)
    report = {
        "kind": "selection",
        "winner": winner.name,
        "encoded": [choice.key for choice in best.augmentations if choice.encode],
        "config": "best.toml",
        "measure": f"{protocol} {measure}",
        "random_init": float(result["random_init"][measure]),
        **compared,
        "steps": sum(contest.run(candidate).saved_step() for candidate in candidates),
        "grid_steps": len(candidates) * total,
        "seconds": time.monotonic() - began,
        "rounds": rounds,
    }
    write_json(folder / "results.json", report)
    return report


def _without_nulls(value: Any) -> Any:
    """TOML has no null; an absent key means the same."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _half(count: int) -> int:
    return (count + 1) // 2


def _plan(
    contest: _Contest, candidates: Sequence[Variant], total: int, minutes: float | None, began: float
) -> list[int]:
    """The step at which each round ends. It depends on a timing, so it is stored for a later sitting."""
    file, question = contest.folder / "plan.json", [[candidate.name for candidate in candidates], minutes]
    if file.exists():
        if (stored := json.loads(file.read_bytes()))["of"] != question:
            raise AugencError(f"{contest.folder} began with other candidates or another budget. Use a new --out.")
        return stored["steps"]
    timed = min(TIMED_STEPS, total)
    run_trials([contest.trial(candidates[-1], timed, scored=False)])
    before, rows = time.monotonic(), contest.run(candidates[-1]).metrics()
    run_trials([contest.trial(candidates[-1], timed)])
    per_trial = time.monotonic() - before
    per_step = contest.base.train.batch_size / rows[-1]["samples_per_second"]
    grid = len(candidates) * (total * per_step + per_trial)
    budget = GRID_SHARE * grid if minutes is None else 60 * minutes - (time.monotonic() - began)
    steps = halving_steps(len(candidates), total, budget - 2 * per_trial, per_step, per_trial)
    if minutes is not None and steps[0] < timed:
        counts = _counts(len(candidates))
        needed = (sum(counts) + 2) * per_trial + _first_rounds(counts) * timed * per_step + time.monotonic() - began
        raise AugencError(
            f"--minutes: {minutes:g} are too few to compare {len(candidates)} candidates. "
            f"Give at least {1.2 * needed / 60:.1f}, or name fewer augmentations with --encode."
        )
    steps = [min(total, max(step, timed * 2**number)) for number, step in enumerate(steps)]
    write_json(file, {"of": question, "steps": steps})
    return steps


def _counts(candidates: int) -> list[int]:
    """How many take part in each round."""
    return [candidates, *_counts(_half(candidates))] if candidates > 1 else []


def _first_rounds(counts: Sequence[int]) -> int:
    """All steps of all rounds, in units of a first round's run. Each round doubles the steps done so far."""
    return counts[0] + sum(count * 2**number for number, count in enumerate(counts[1:]))


def halving_steps(candidates: int, total: int, seconds: float, per_step: float, per_trial: float) -> list[int]:
    """The longest rounds that fit into `seconds`, none beyond the run's `total` steps."""
    counts = _counts(candidates)
    first = max(0, int((seconds - sum(counts) * per_trial) / per_step / _first_rounds(counts)))
    return [min(total, first * 2**number) for number in range(len(counts))]
