"""Which data sets to pre-train on: every combination, scored on every target."""

import csv
import json
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from augenc.config.models import Config, DataChoice
from augenc.config.resolve import ConfigLike, load_config
from augenc.config.tables import Overrides
from augenc.data.corpus import digest
from augenc.data.sensors.combined import Combined
from augenc.data.sensors.dataset import reading_once
from augenc.errors import AugencError
from augenc.evaluation.runner import evaluate
from augenc.experiments.runs import pretrain
from augenc.files import PathLike, replacing, require_empty_folder, write_json
from augenc.plugin.registry import Registry
from augenc.report.study_figures import draw_study
from augenc.training.assembly import make_dataset

MAX_SETS = 6  # 63 runs
MEASURE = "macro_f1"


def study(config: ConfigLike, out: PathLike, overrides: Overrides = ()) -> dict[str, Any]:
    """Pre-train on every combination of `data.sets`, score each on every set, and return what `results.json` holds.

    Calling it again continues: finished runs and scores are kept.

    Args:
        config: One with `data.kind = "combined"`. The first of `evaluate.protocols` gives the score.
        out: The study's folder.
        overrides: As with `--set`.
    """
    base, folder = load_config(config, overrides), Path(out)
    dataset = make_dataset(Registry(base.plugins), base.data)
    if not isinstance(dataset, Combined) or not 2 <= len(dataset.members) <= MAX_SETS:
        raise AugencError(f'A study needs data.kind = "combined" with 2 to {MAX_SETS} [[data.sets]] tables.')
    if base.train.epochs:
        raise AugencError("train.epochs would give larger combinations more steps. Set train.steps instead.")
    if not (folder / "runs").is_dir():
        require_empty_folder(folder)
    targets = dataset.tables()
    members = dict(zip(targets, base.data.options["sets"], strict=True))
    scores: dict[tuple[str, ...], dict[str, float]] = {}
    baselines: dict[str, float] = {}
    with reading_once():
        # Read now, so that a missing set shows at once. A stored score holds only while its target is unchanged.
        contents = {
            key: digest(repr([(s.digest, s.split, s.stretches) for s in member.segments()[0]]).encode())
            for key, member in dataset.members.items()
        }
        for sets in (sets for size in range(1, len(targets) + 1) for sets in combinations(targets, size)):
            run = pretrain(
                base, folder / "runs" / "+".join(sets), {"data.sets": [members[key] for key in sets]}, resume=True
            )
            # Random weights do not depend on the combination, so the target's own run scores them.
            results = {
                key: _scored(run, key, table, contents[key], base, baseline=sets == (key,))
                for key, table in targets.items()
            }
            scores[sets] = {key: result[MEASURE] for key, result in results.items()}
            baselines |= {key: result["random_init"][MEASURE] for key, result in results.items() if sets == (key,)}
    summary = {"protocol": base.evaluate.protocols[0], "measure": MEASURE, "steps": base.train.total_steps(0)}
    report = summary | {"targets": {key: summarize(key, scores) | {"random_init": baselines[key]} for key in targets}}
    write_json(folder / "results.json", report)
    with replacing(folder / "results.csv") as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        rows = [["+".join(sets), *row.values()] for sets, row in scores.items()]
        csv.writer(file).writerows([["pretrained_on", *targets], *rows, ["random_init", *baselines.values()]])
    draw_study(report, folder)
    return report


def _scored(run: Path, target: str, table: DataChoice, content: int, base: Config, baseline: bool) -> dict[str, Any]:
    file, protocol = run / f"scores-{target}.json", base.evaluate.protocols[0]
    settings = base.evaluate.model_dump(mode="json")
    if file.exists() and (stored := json.loads(file.read_bytes()))["of"] == [content, settings]:
        return stored["result"]
    changes = {"data": table.model_dump(mode="json"), "evaluate": settings}
    result = evaluate(run, [protocol], changes, baseline=baseline, device=base.train.device, plugins=base.plugins)[
        protocol
    ]
    if MEASURE not in result:
        raise AugencError(
            f"evaluate.protocols: '{protocol}' gives no {MEASURE}. Put one that classifies first, such as mlp."
        )
    write_json(file, {"of": [content, settings], "result": result})
    return result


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
