"""`augenc study`: which data sets to pre-train on. Every combination is scored on every set."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from augenc.config.models import Config, DataChoice
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.tables import Overrides
from augenc.data.opening import open_dataset
from augenc.errors import AugencError
from augenc.evaluation.divisions import TEST_ALONE
from augenc.evaluation.figures import save_figure
from augenc.evaluation.results import Result, comparison, facts_in
from augenc.evaluation.verdict import BASELINES
from augenc.experiments.trials import Scoring, Trial, experiment, keys_to_hold_out, run_trials, write_results
from augenc.files import PathLike, write_csv
from augenc.plugin.registry import Registry
from augenc.report.charts import STUDY_FIGURES, study_figures
from augenc.runs.run import Run

MAX_SETS = 6  # 63 runs
MEASURE = "macro_f1"

Sets = tuple[str, ...]
Scores = Mapping[Sets, Mapping[str, float]]  # by what was pre-trained on, then by target


def study(
    config: ConfigLike, out: PathLike, overrides: Overrides = (), jobs: int = 1, *, force: bool = False
) -> dict[str, Any]:
    """Pre-train on every combination of `data.sets`, score each on every set, and return what `results.json` holds.

    Combinations are ranked on validation data, and their test scores are given beside. Calling it again continues:
    finished runs and scores are kept.

    Args:
        config: One with `data.kind = "combined"`. The first of `evaluate.protocols` gives the score.
        out: The study's folder.
        overrides: As with `--set`.
        jobs: Runs at a time, each in its own process.
        force: Replace results that augenc did not write here, or that have changed since.
    """
    (base, registry), folder = resolve(config, overrides), Path(out)
    parts = open_dataset(registry, base.data).parts()
    if not 2 <= len(parts) <= MAX_SETS:
        raise AugencError(f'A study needs data.kind = "combined" with 2 to {MAX_SETS} [[data.sets]] tables.')
    if base.train.epochs:
        raise AugencError("train.epochs would give larger combinations more steps. Set train.steps instead.")
    targets, protocol = list(parts), base.evaluate.protocols[0]
    subsets = [sets for size in range(1, len(targets) + 1) for sets in combinations(targets, size)]
    files = ["results.csv", *(f"{name}.png" for name in STUDY_FIGURES)]
    with experiment(folder, "study", files, force, config, base) as outputs:
        for _, part in parts.values():
            part.open()  # a missing set shows at once
        alone = [(base.model_copy(update={"data": table}), registry) for table, _ in parts.values()]
        base, _ = resolve(base, keys_to_hold_out(alone), registry)
        tables = {name: table for name, (table, _) in open_dataset(registry, base.data).parts().items()}
        outcomes = run_trials([_trial(base, registry, folder, sets, tables) for sets in subsets], jobs)
    results = {
        sets: {name: each[protocol] for name, each in outcome.scores.items()}
        for sets, outcome in zip(subsets, outcomes, strict=True)
    }
    if MEASURE not in results[subsets[0]][targets[0]]:
        raise AugencError(
            f"evaluate.protocols: '{protocol}' gives no {MEASURE}. Put one that classifies first, such as mlp."
        )
    test = {sets: {key: row[key][MEASURE] for key in targets} for sets, row in results.items()}
    val = {sets: {key: row[f"{key}.val"][MEASURE] for key in targets} for sets, row in results.items()}
    by_target = {key: summarize_target(key, test, val) for key in targets}
    for key, summary in by_target.items():
        summary |= _against_baselines(results[tuple(summary["ranking"][0]["sets"])][key], results[key,][key])
    report = {"kind": "study", "protocol": protocol, "measure": MEASURE, "steps": base.train.total_steps(0)}
    report = write_results(outputs, report | {"ranked_on": "val", "targets": by_target})
    rows = [["+".join(sets), *test[sets].values(), *val[sets].values()] for sets in subsets]
    for weights in (key for key in ("random_init", "start") if key in by_target[targets[0]]):
        rows.append([weights, *(each.get(weights) for each in by_target.values()), *[None] * len(targets)])
    with outputs["results.csv"].writing() as scratch:
        write_csv(scratch, [["pretrained_on", *targets, *(f"{key} (val)" for key in targets)], *rows])
    for name, figure in study_figures(report).items():
        with outputs[f"{name}.png"].writing() as scratch:
            save_figure(figure, scratch)
    return report


def _trial(base: Config, registry: Registry, folder: Path, sets: Sets, tables: Mapping[str, DataChoice]) -> Trial:
    """Pre-training on `sets`, and scoring on each of the `tables`."""
    members, protocols = dict(zip(tables, base.data.options["sets"], strict=True)), base.evaluate.protocols[:1]
    # The baselines do not depend on the combination, so the target's own run scores them.
    # Folds would favour the combinations that pre-trained on the target's subjects, and score those that rank them.
    scorings = [Scoring(key, protocols, TEST_ALONE, sets == (key,), table) for key, table in tables.items()]
    scorings += [Scoring(f"{key}.val", protocols, "val", False, table) for key, table in tables.items()]
    config, _ = resolve(base, {"data.sets": [members[key] for key in sets]}, registry)
    return Trial(config, Run(folder / "runs" / "+".join(sets), registry), tuple(scorings))


def _against_baselines(chosen: Result, own: Result) -> dict[str, Any]:
    """Compare the `chosen` combination with the baselines, which are in the result of the target's `own` run."""
    baselines = {name: own[name][MEASURE] for name in BASELINES if name in own}
    began_with = "start" if "start" in own else "random_init"
    return baselines | facts_in(own) | {"gain": comparison(chosen, own[began_with], began_with, MEASURE)}


def summarize_target(target: str, scores: Scores, val: Scores) -> dict[str, Any]:
    """Rank the combinations for one target by `val`. The rest of the summary comes from the test `scores`."""
    from scipy.stats import wilcoxon  # slow to import

    by_sets = {frozenset(sets): row[target] for sets, row in scores.items()}
    gains = [by_sets[sets | {target}] - score for sets, score in by_sets.items() if target not in sets]
    ranking = sorted(scores, key=lambda sets: -val[sets][target])
    best, worst = max(by_sets.values()), min(by_sets.values())
    return {
        "ranking": [{"sets": list(sets), MEASURE: scores[sets][target], "val": val[sets][target]} for sets in ranking],
        "range": best - worst,
        "all_sets_share_of_best": by_sets[max(by_sets, key=len)] / best if best else 1.0,
        "including_target": {
            "pairs": len(gains),
            "gains": sum(gain > 0 for gain in gains),
            "mean_gain": fmean(gains),
            "p_value": float(wilcoxon(gains).pvalue) if any(gains) else 1.0,
        },
    }
