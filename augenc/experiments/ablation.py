"""Variants of a config over seeds, each compared with the first."""

import json
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, choose_protocol, require_modality, resolve
from augenc.config.tables import Overrides
from augenc.data.memory import Data
from augenc.errors import AugencError
from augenc.evaluation.results import CHOSEN, main_measure, measures
from augenc.evaluation.runner import Results, require_split
from augenc.experiments.objects import resolve_with
from augenc.experiments.trials import Outcome, Scoring, Trial, experiment, require_few_runs, run_trials
from augenc.experiments.variants import Variant, encoding_variants
from augenc.files import PathLike, write_csv, write_json
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import make_dataset


def ablate(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    encode: Sequence[str] = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int = 3,
    vary_split: bool = False,
    protocols: Sequence[str] = (),
    split: str = "val",
    jobs: int = 1,
    data: Data | None = None,
) -> dict[str, Any]:
    """Train and score variants of a config over seeds, and return what `results.json` holds.

    The first row is the baseline. Without `encode`, `grid` and `variants`, it compares what can be encoded. Calling it
    again continues: finished runs and scores are kept, also when rows, seeds or protocols are added.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The ablation's folder.
        overrides: As with `--set`, for every row.
        encode: Ids of augmentations. Each subset of them is a row.
        grid: Values by config key. Each combination is a row, for each subset.
        variants: Overrides by name. Each is a further row that changes the baseline.
        seeds: Runs per row, from the config's seed upward.
        vary_split: The seed also decides the split, where the data gives none.
        protocols: Their names. Default: the config's `evaluate.protocols`.
        split: `val`, or `test` for a final table.
        jobs: Runs at a time, each in its own process.
        data: From `from_arrays` or `from_dataset`, in place of the files that `[data]` would name.
    """
    (base, registry), folder = resolve_with(config, overrides, data), Path(out)
    if data is not None and jobs > 1:
        raise AugencError("Data from Python is held by this process alone. Leave `jobs` at 1.")
    require_split(split)
    if seeds < 1:
        raise AugencError(f"--seeds is {seeds}. Give 1 or more.")
    names = tuple(protocols) or base.evaluate.protocols
    modality = make_dataset(registry, base.data).modality
    protocols_chosen = [choose_protocol(registry, base.evaluate, name)[0] for name in names]
    for name in names:
        require_modality(registry, "protocols", name, modality, "--protocol")
    # A protocol with labels reads the encoder alone. Any other may read the head, which differs from row to row.
    question = _random_encoder if all(each.needs_labels for each in protocols_chosen) else Config.model_dump_json
    rows = _rows(base, registry, encode, grid or {}, variants or {}, seeds)
    trials: dict[tuple[str, int], Trial] = {}
    baseline_from: dict[str, tuple[str, int]] = {}
    for row in rows:
        changed, plugins = resolve(base, row.overrides, registry)
        for seed in range(changed.train.seed, changed.train.seed + seeds):
            seeding = {"train.seed": seed} | ({"data.split_seed": seed} if vary_split else {})
            seeded, _ = resolve(changed, seeding, plugins)
            is_first = baseline_from.setdefault(question(seeded), (row.name, seed)) == (row.name, seed)
            scorings = (Scoring(split, names, split, is_first),)
            trials[row.name, seed] = Trial(seeded, Run(row.folder(folder) / f"seed{seed}", plugins), scorings)
    with experiment(folder, "ablate"):
        outcomes = dict(zip(trials, run_trials(list(trials.values()), jobs), strict=True))

    table: list[dict[str, Any]] = []
    for row in rows:
        keys = [key for key in trials if key[0] == row.name]
        random = [outcomes[baseline_from[question(trials[key].config)]].scores[split] for key in keys]
        runs = [trials[key].run.path.relative_to(folder).as_posix() for key in keys]
        summary = _summary([outcomes[key] for key in keys], split, random, table[0]["scores"] if table else {})
        table.append({"name": row.name, "overrides": row.overrides, "runs": runs, **summary})
    first = next(iter(outcomes.values())).scores[split][names[0]]
    shown = [key for name in names for key in _shown(name, main_measure(modality), table)]
    report = {"kind": "ablation", "split": first["split"], "skipped": first["skipped"], "seeds": seeds}
    report = json.loads(json.dumps(report | {"measures": shown, "rows": table}, default=str))
    write_json(folder / "results.json", report)
    header = ["variant", "measure", "mean", "std", "difference", "difference_std", "random_init", "random_init_std"]
    write_csv(folder / "results.csv", [header, *(line for row in table for line in _lines(row))])
    return report


def _rows(
    base: Config,
    registry: Registry,
    encode: Sequence[str],
    grid: Mapping[str, Sequence[Any]],
    variants: Mapping[str, Mapping[str, Any]],
    seeds: int,
) -> list[Variant]:
    rows = encoding_variants(base, registry, encode) if encode or not (grid or variants) else [Variant("", {})]
    require_few_runs((len(rows) * prod(map(len, grid.values())) + len(variants)) * seeds)
    for key, values in grid.items():
        if not values or isinstance(values, str):
            raise AugencError(f"The grid's {key} has no list of values. Give one or more.")
        texts = [value if isinstance(value, str) else json.dumps(value, default=str) for value in values]
        cells = [Variant(f"{key}={text}", {key: value}) for text, value in zip(texts, values, strict=True)]
        rows = [row + cell for row in rows for cell in cells]
    rows[0] = Variant(rows[0].name or "the config", rows[0].overrides)
    rows += [Variant(name, {**rows[0].overrides, **changes}) for name, changes in variants.items()]
    names = [row.name for row in rows]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise AugencError(f"Two rows are called '{repeated[0]}'. Give each value and each variant once.")
    return rows


def _random_encoder(config: Config) -> str:
    """What decides the score of random weights: rows that agree in it share one."""
    return config.model_dump_json(exclude={"objective": True, "augmentations": {"__all__": {"encode"}}})


def _flat(results: Results) -> dict[str, float]:
    return {key: value for key, value in measures(results) if key.rpartition(" ")[2] not in CHOSEN}


def _spread(values: Sequence[float]) -> dict[str, Any]:
    return {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None, "values": list(values)}


def _summary(
    outcomes: Sequence[Outcome], split: str, with_random: Sequence[Results], baseline: Mapping[str, Any]
) -> dict[str, Any]:
    trained = [_flat(outcome.scores[split]) for outcome in outcomes]
    random = [_flat({name: result["random_init"] for name, result in results.items()}) for results in with_random]
    scores = {}
    for key in (key for key in trained[0] if all(key in each for each in trained)):
        values = [each[key] for each in trained]
        scores[key] = _spread(values)
        if key in baseline:
            scores[key]["difference"] = _spread([a - b for a, b in zip(values, baseline[key]["values"], strict=True)])
        if all(key in each for each in random):
            scores[key]["random_init"] = _spread([each[key] for each in random])
    warnings = max((outcome.warnings for outcome in outcomes), key=len)
    return {"seconds": fmean(outcome.seconds for outcome in outcomes), "warnings": warnings, "scores": scores}


def _shown(protocol: str, measure: str, table: Sequence[Mapping[str, Any]]) -> list[str]:
    """A protocol's main measure, or all of them if it does not classify."""
    keys = list(dict.fromkeys(key for row in table for key in row["scores"] if key.startswith(f"{protocol} ")))
    return [f"{protocol} {measure}"] if f"{protocol} {measure}" in keys else keys


def _lines(row: Mapping[str, Any]) -> list[list[Any]]:
    return [
        [row["name"], key]
        + [
            part.get(statistic)
            for part in (score, score.get("difference", {}), score.get("random_init", {}))
            for statistic in ("mean", "std")
        ]
        for key, score in row["scores"].items()
    ]
