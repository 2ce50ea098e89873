"""Which data sets to pre-train on: every combination, scored on every target."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from augenc.config.resolve import ConfigLike, resolve
from augenc.config.tables import Overrides
from augenc.errors import AugencError
from augenc.evaluation.figures import save_figure
from augenc.experiments.trials import Scoring, Trial, experiment, run_trials
from augenc.files import PathLike, write_csv, write_json
from augenc.report.study_figures import study_figures
from augenc.runs.run import Run
from augenc.training.assembly import make_dataset

MAX_SETS = 6  # 63 runs
MEASURE = "macro_f1"


def study(config: ConfigLike, out: PathLike, overrides: Overrides = (), jobs: int = 1) -> dict[str, Any]:
    """Pre-train on every combination of `data.sets`, score each on every set, and return what `results.json` holds.

    Calling it again continues: finished runs and scores are kept.

    Args:
        config: One with `data.kind = "combined"`. The first of `evaluate.protocols` gives the score.
        out: The study's folder.
        overrides: As with `--set`.
        jobs: Runs at a time, each in its own process.
    """
    (base, registry), folder = resolve(config, overrides), Path(out)
    parts = make_dataset(registry, base.data).parts()
    if not 2 <= len(parts) <= MAX_SETS:
        raise AugencError(f'A study needs data.kind = "combined" with 2 to {MAX_SETS} [[data.sets]] tables.')
    if base.train.epochs:
        raise AugencError("train.epochs would give larger combinations more steps. Set train.steps instead.")
    targets, protocol = {key: table for key, (table, _) in parts.items()}, base.evaluate.protocols[0]
    members = dict(zip(targets, base.data.options["sets"], strict=True))
    subsets = [sets for size in range(1, len(targets) + 1) for sets in combinations(targets, size)]
    trials = [
        Trial(
            resolve(base, {"data.sets": [members[key] for key in sets]}, registry)[0],
            Run(folder / "runs" / "+".join(sets), registry),
            # Random weights do not depend on the combination, so the target's own run scores them.
            tuple(Scoring(key, (protocol,), "test", sets == (key,), table) for key, table in targets.items()),
        )
        for sets in subsets
    ]
    with experiment(folder, "study"):
        for _, part in parts.values():
            part.open()  # a missing set shows at once
        results = {
            sets: {key: outcome.scores[key][protocol] for key in targets}
            for sets, outcome in zip(subsets, run_trials(trials, jobs), strict=True)
        }
    if MEASURE not in results[subsets[0]][subsets[0][0]]:
        raise AugencError(
            f"evaluate.protocols: '{protocol}' gives no {MEASURE}. Put one that classifies first, such as mlp."
        )
    scores = {sets: {key: result[MEASURE] for key, result in row.items()} for sets, row in results.items()}
    baselines = {key: results[key,][key]["random_init"][MEASURE] for key in targets}
    summary = {"kind": "study", "protocol": protocol, "measure": MEASURE, "steps": base.train.total_steps(0)}
    report = summary | {"targets": {key: summarize(key, scores) | {"random_init": baselines[key]} for key in targets}}
    write_json(folder / "results.json", report)
    rows = [["+".join(sets), *row.values()] for sets, row in scores.items()]
    write_csv(folder / "results.csv", [["pretrained_on", *targets], *rows, ["random_init", *baselines.values()]])
    for name, figure in study_figures(report).items():
        save_figure(figure, folder / f"{name}.png")
    return report


def summarize(target: str, scores: Mapping[tuple[str, ...], Mapping[str, float]]) -> dict[str, Any]:
    """One target's ranking, the effect of including it, and all sets together as a share of the best."""
    by_sets = {frozenset(sets): row[target] for sets, row in scores.items()}
    gains = [by_sets[sets | {target}] - score for sets, score in by_sets.items() if target not in sets]
    ranking = sorted(scores, key=lambda sets: -scores[sets][target])
    best, worst = scores[ranking[0]][target], scores[ranking[-1]][target]
    return {
        "ranking": [{"sets": list(sets), MEASURE: scores[sets][target]} for sets in ranking],
        "range": best - worst,
        "all_sets_share_of_best": by_sets[max(by_sets, key=len)] / best if best else 1.0,
        "including_target": {
            "pairs": len(gains),
            "gains": sum(gain > 0 for gain in gains),
            "mean_gain": fmean(gains),
            "p_value": wilcoxon_p(gains),
        },
    }


def wilcoxon_p(differences: Sequence[float]) -> float:
    """Two-sided Wilcoxon signed-rank test."""
    from scipy.stats import wilcoxon

    return float(wilcoxon(differences).pvalue) if any(differences) else 1.0
