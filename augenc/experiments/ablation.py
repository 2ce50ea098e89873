"""Variants of a config over seeds and folds, each compared with the first."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from statistics import fmean
from typing import Any

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, choose_protocol, require_modality, resolve
from augenc.config.tables import Overrides
from augenc.data.measurements import require_classes
from augenc.data.memory import Data
from augenc.data.split_options import EACH_SUBJECT
from augenc.errors import AugencError
from augenc.evaluation.divisions import TEST_ALONE
from augenc.evaluation.results import facts_in, main_measure, mean_of
from augenc.evaluation.runner import require_split
from augenc.experiments.objects import resolve_with
from augenc.experiments.row_scores import Repeats, best_rival, per_subject, protocol_scores
from augenc.experiments.states import LEFT_OUT, augmentation_states
from augenc.experiments.trials import (
    Scoring,
    Trial,
    any_trains_on_labels,
    claim_results,
    experiment,
    keys_to_hold_out,
    require_few_runs,
    run_trials,
)
from augenc.experiments.variants import Variant, encoding_variants, has_encodings_to_compare, left_out_variants
from augenc.files import PathLike, write_csv, write_json
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import make_dataset

CSV_PARTS = ("difference", "random_init", "start", "rival")


def ablate(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    encode: Sequence[str] = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int = 3,
    folds: int | str | None = None,
    vary_split: bool = False,
    protocols: Sequence[str] = (),
    split: str | None = None,
    jobs: int = 1,
    data: Data | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Train and score variants of a config over seeds, and return what `results.json` holds.

    The first row is the baseline. Without `encode`, `grid` and `variants`, it compares what can be encoded or left out.
    Calling it again continues: finished runs and scores are kept, also when rows, seeds or protocols are added.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The ablation's folder.
        overrides: As with `--set`, for every row.
        encode: Ids of augmentations. Each subset of them is a row, and so is the baseline without each.
        grid: Values by config key. Each combination is a row, for each subset.
        variants: Overrides by name. Each is a further row that changes the baseline.
        seeds: Runs per row, from the config's seed upward.
        folds: Cross-validate by subject, with a run per fold and seed. `"subjects"` leaves one out at a time.
        vary_split: The seed also decides the folds, or the split where the data gives none.
        protocols: Their names. Default: the config's `evaluate.protocols`.
        split: `val`, or `test` for a final table. Default: `val`; with `folds`, each fold's test subjects.
        jobs: Runs at a time, each in its own process.
        data: From `from_arrays` or `from_dataset`, in place of the files that `[data]` would name.
        force: Replace results that augenc did not write here, or that have changed since.
    """
    (base, registry), folder = resolve_with(config, overrides, data), Path(out)
    if data is not None and jobs > 1:
        raise AugencError("Data from Python is held by this process alone. Leave `jobs` at 1.")
    require_split(split := split or ("val" if folds is None else "test"))
    if seeds < 1:
        raise AugencError(f"--seeds is {seeds}. Give 1 or more.")
    names = tuple(protocols) or base.evaluate.protocols
    modality = make_dataset(registry, base.data).modality
    chosen = {name: choose_protocol(registry, base.evaluate, name)[0] for name in names}
    for name in names:
        require_modality(registry, "protocols", name, modality, "--protocol")
    if not (of_encoder := tuple(name for name in names if chosen[name].uses_encoder)):
        raise AugencError(f"--protocol: '{names[0]}' is the same for every row. Add one that scores them, such as knn.")
    # A protocol with labels reads the encoder alone. Any other may read the head, which differs from row to row.
    question = _random_encoder if all(each.needs_labels for each in chosen.values()) else Config.model_dump_json
    # Cross-validation is of use also where there is only the config itself to score.
    by_encoding = not (grid or variants) and (folds is None or has_encodings_to_compare(base, registry))
    rows = encoding_variants(base, registry, encode) if encode or by_encoding else [Variant("", {})]
    rows = _crossed(rows, grid or {}, variants or {}, seeds)
    if encode or by_encoding:
        taken = [row.name for row in rows]
        rows += [row for row in left_out_variants(base, registry, rows[0], encode) if row.name not in taken]
    fold_keys = _fold_keys(base, registry, folds)
    require_few_runs(len(rows) * seeds * len(fold_keys))
    trials = {row.name: _trials(base, registry, row, folder, seeds, fold_keys, vary_split) for row in rows}

    with experiment(folder, "ablate"):
        outputs = claim_results(folder, ["results.json", "results.csv"], force, config, base)
        if any(protocol.needs_labels for protocol in chosen.values()):
            require_classes(make_dataset(registry, base.data), base.data.options)
        configs = [(trial.config, trial.run.registry) for own in trials.values() for trial in own]
        held_out = keys_to_hold_out(configs, split)
        # All rows are scored on the same samples, and one that trains on labels cannot be cross-validated.
        scored = TEST_ALONE if split == "test" and any_trains_on_labels(configs) else split
        baseline_from: dict[str, Path] = {}
        for own in trials.values():
            for number, trial in enumerate(own):
                trial = _holding_out(trial, held_out)
                is_first = baseline_from.setdefault(question(trial.config), trial.run.path) == trial.run.path
                scoring = Scoring(split, names if is_first else of_encoder, scored, is_first)
                own[number] = replace(trial, scorings=(scoring,))
        flat = [trial for own in trials.values() for trial in own]
        outcomes = dict(zip((trial.run.path for trial in flat), run_trials(flat, jobs), strict=True))

    def repeats(paths: Sequence[Path]) -> Repeats:
        return Repeats([outcomes[path].scores[split] for path in paths], len(fold_keys))

    measure, table = main_measure(modality), list[dict[str, Any]]()
    states = {name: augmentation_states(own[0].config, own[0].run.registry) for name, own in trials.items()}
    all_off = {key: LEFT_OUT for each in states.values() for key in each}
    first_row = repeats([trial.run.path for trial in trials[rows[0].name]])
    for row in rows:
        paths = [trial.run.path for trial in trials[row.name]]
        with_baselines = repeats([baseline_from[question(trial.config)] for trial in trials[row.name]])
        table.append(
            {
                "name": row.name,
                "overrides": row.overrides,
                "augmentations": all_off | states[row.name],
                "runs": [path.relative_to(folder).as_posix() for path in paths],
                "seconds": fmean(outcomes[path].seconds for path in paths),
                "warnings": max((outcomes[path].warnings for path in paths), key=len),
                "scores": _scores(repeats(paths), first_row if table else None, with_baselines, chosen, measure),
                "per_subject": per_subject(repeats(paths).results, of_encoder),
            }
        )
    facts = mean_of([facts_in(results[of_encoder[0]]) for results in first_row.results[: len(fold_keys)]])
    report = {"kind": "ablation", **facts, "seeds": seeds}
    report |= {"folds": len(fold_keys)} if folds else {}
    report |= {"val_share": share} if (share := flat[0].config.data.options.get("val_share")) else {}
    shown = [key for name in of_encoder for key in _shown(name, measure, table)]
    report = json.loads(json.dumps(report | {"measures": shown, "rows": table}, default=str))
    with outputs["results.json"].writing() as scratch:
        write_json(scratch, report)
    header = ["variant", "measure", "mean", "std", *(name + end for name in CSV_PARTS for end in ("", "_std"))]
    header += ["difference_low", "difference_high"]
    with outputs["results.csv"].writing() as scratch:
        write_csv(scratch, [header, *(line for row in table for line in _lines(row))])
    return report


def _fold_keys(base: Config, registry: Registry, folds: int | str | None) -> list[dict[str, Any]]:
    """The overrides of each fold."""
    if folds is None:
        return [{}]
    config, _ = resolve(base, {"data.folds": folds, "data.fold": 0}, registry)
    dataset = make_dataset(registry, config.data)
    count = dataset.split_rows().subject_count() if folds == EACH_SUBJECT else int(folds)
    require_few_runs(count)
    return [{"data.folds": folds, "data.fold": fold} for fold in range(count)]


def _trials(
    base: Config,
    registry: Registry,
    row: Variant,
    folder: Path,
    seeds: int,
    fold_keys: Sequence[Mapping[str, Any]],
    vary_split: bool,
) -> list[Trial]:
    """A row's runs, seed by seed and within a seed fold by fold."""
    (changed, plugins), trials = resolve(base, row.overrides, registry), []
    for seed, fold in product(range(changed.train.seed, changed.train.seed + seeds), fold_keys):
        keys = {"train.seed": seed, **fold} | ({"data.split_seed": seed} if vary_split else {})
        name = f"seed{seed}" + (f"-fold{fold['data.fold']}-of-{fold['data.folds']}" if fold else "")
        trials.append(Trial(resolve(changed, keys, plugins)[0], Run(row.folder(folder) / name, plugins), ()))
    return trials


def _holding_out(trial: Trial, keys: Mapping[str, float]) -> Trial:
    """In a folder of its own, since the same ablation trains on all labels for its final table."""
    if not keys:
        return trial
    run = Run(trial.run.path.with_name(f"{trial.run.path.name}-val"), trial.run.registry)
    return replace(trial, config=resolve(trial.config, keys, run.registry)[0], run=run)


def _crossed(
    rows: list[Variant], grid: Mapping[str, Sequence[Any]], variants: Mapping[str, Mapping[str, Any]], seeds: int
) -> list[Variant]:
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


def _scores(
    own: Repeats, first_row: Repeats | None, with_baselines: Repeats, protocols: Mapping[str, Any], measure: str
) -> dict[str, Any]:
    without_encoder = [name for name, protocol in protocols.items() if not protocol.uses_encoder]
    rival = next(filter(None, (best_rival(with_baselines.part(name), measure) for name in without_encoder)), None)
    return {
        f"{name} {key}": score
        for name, protocol in protocols.items()
        if protocol.uses_encoder
        for key, score in protocol_scores(
            own.part(name),
            first_row and first_row.part(name),
            with_baselines.part(name),
            rival if protocol.comparable_to_rivals else None,
        ).items()
    }


def _shown(protocol: str, measure: str, table: Sequence[Mapping[str, Any]]) -> list[str]:
    """A protocol's main measure, or all of them if it does not classify."""
    keys = list(dict.fromkeys(key for row in table for key in row["scores"] if key.startswith(f"{protocol} ")))
    return [f"{protocol} {measure}"] if f"{protocol} {measure}" in keys else keys


def _lines(row: Mapping[str, Any]) -> list[list[Any]]:
    return [
        [row["name"], key]
        + [
            part.get(statistic)
            for part in (score, *(score.get(name, {}) for name in CSV_PARTS))
            for statistic in ("mean", "std")
        ]
        + (score.get("difference", {}).get("interval") or [None, None])
        for key, score in row["scores"].items()
    ]
