"""`augenc ablate`: variants of a config over seeds and folds, each compared with the first."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, choose_protocol, require_modality, resolve
from augenc.config.states import State, augmentation_states
from augenc.config.tables import Overrides
from augenc.data.arrays import Arrays
from augenc.data.opening import open_dataset, require_known_target
from augenc.data.splits import EACH_SUBJECT
from augenc.data.target import kind_of
from augenc.data.uncertainty import INTERVAL_KEYS, possible_gaps, t_quantile
from augenc.errors import AugencError
from augenc.evaluation.divisions import TEST_ALONE
from augenc.evaluation.protocol import Protocol
from augenc.evaluation.results import Result, difference, facts_in, mean_of, measures
from augenc.evaluation.runner import require_split
from augenc.evaluation.verdict import BASELINES
from augenc.experiments.runs import needs_labels, resolve_with
from augenc.experiments.trials import (
    Scoring,
    Trial,
    experiment,
    keys_to_hold_out,
    require_few_runs,
    run_trials,
    write_results,
)
from augenc.experiments.variants import Variant, applied_and_encodable, crossed, encoding_variants, left_out_variants
from augenc.files import PathLike, write_csv
from augenc.plugin.component import find_modality
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.setup.names import natural_key

CSV_PARTS = ("difference", "random_init", "start", "rival")

Protocols = Mapping[str, type[Protocol]]  # by name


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
    data: Arrays | None = None,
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
    dataset = open_dataset(registry, base.data)
    chosen = _protocols(base, registry, protocols or base.evaluate.protocols, dataset.modality)
    rows = _rows(base, registry, encode, grid or {}, variants or {}, is_folded=folds is not None)
    fold_keys = _fold_keys(base, registry, folds)
    require_few_runs(len(rows) * seeds * len(fold_keys))
    trials = [trial for row in rows for trial in _trials(base, registry, row, folder, seeds, fold_keys, vary_split)]

    with experiment(folder, "ablate", ["results.csv"], force, config, base) as outputs:
        if any(protocol.needs_labels for protocol in chosen.values()):
            require_known_target(dataset, base.data.options)
        trials, baseline_numbers = _with_scorings(trials, chosen, split)
        outcomes = run_trials(trials, jobs)
        scores = [outcome.scores[split] for outcome in outcomes]

        measure, per_row, table = (
            kind_of(dataset.options).measure(find_modality(dataset.modality).measure),
            seeds * len(fold_keys),
            [],
        )
        states = [augmentation_states(trial.config, trial.run.registry) for trial in trials[::per_row]]
        all_left_out = {key: State.LEFT_OUT for each in states for key in each}
        first_row = Repeats(scores[:per_row], len(fold_keys))
        for number, row in enumerate(rows):
            own = slice(number * per_row, (number + 1) * per_row)
            repeats = replace(first_row, results=scores[own])
            baselines = replace(first_row, results=[scores[n] for n in baseline_numbers[own]])
            table.append(
                {
                    "name": row.name,
                    "overrides": row.overrides,
                    "augmentations": all_left_out | states[number],
                    "runs": [trial.run.path.relative_to(folder).as_posix() for trial in trials[own]],
                    "seconds": fmean(outcome.seconds for outcome in outcomes[own]),
                    "warnings": max((outcome.warnings for outcome in outcomes[own]), key=len),
                    "scores": _row_scores(repeats, first_row if number else None, baselines, chosen, measure),
                    "per_subject": _per_subject(repeats.results, _of_encoder(chosen)),
                }
            )
        facts = mean_of([facts_in(results[_of_encoder(chosen)[0]]) for results in scores[: len(fold_keys)]])
        report = {"kind": "ablation", **facts, "seeds": seeds}
        report |= {"folds": len(fold_keys)} if folds else {}
        report |= {"val_share": share} if (share := trials[0].config.data.options.get("val_share")) else {}
        shown = [key for name in _of_encoder(chosen) for key in _shown(name, measure, table)]
        with outputs["results.csv"].writing() as scratch:
            write_csv(scratch, list(_csv_lines(table)))
        return write_results(outputs, report | {"measures": shown, "rows": table})


# What to train and score


def _protocols(base: Config, registry: Registry, names: Sequence[str], modality: str) -> Protocols:
    chosen = {name: choose_protocol(registry, base.evaluate, name)[0] for name in names}
    for name in names:
        require_modality(registry, "protocols", name, modality, "--protocol")
    if not _of_encoder(chosen):
        raise AugencError(f"--protocol: '{names[0]}' is the same for every row. Add one that scores them, such as knn.")
    return chosen


def _of_encoder(protocols: Protocols) -> tuple[str, ...]:
    return tuple(name for name, protocol in protocols.items() if protocol.uses_encoder)


def _rows(
    base: Config,
    registry: Registry,
    encode: Sequence[str],
    grid: Mapping[str, Sequence[Any]],
    variants: Mapping[str, Mapping[str, Any]],
    is_folded: bool,
) -> list[Variant]:
    # Cross-validation is of use also where there is only the config itself to score.
    by_encoding = encode or (not (grid or variants) and (not is_folded or applied_and_encodable(base, registry)))
    rows = encoding_variants(base, registry, encode) if by_encoding else [Variant("", {})]
    require_few_runs(len(rows) * prod(map(len, grid.values())))
    for key, values in grid.items():
        rows = crossed(rows, key, values)
    rows[0] = first = Variant(rows[0].name or "the config", rows[0].overrides)
    rows += [Variant(name, {**first.overrides, **changes}) for name, changes in variants.items()]
    names = [row.name for row in rows]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise AugencError(f"Two rows are called '{repeated[0]}'. Give each value and each variant once.")
    if by_encoding:
        rows += [row for row in left_out_variants(base, registry, first, encode) if row.name not in names]
    return rows


def _fold_keys(base: Config, registry: Registry, folds: int | str | None) -> list[dict[str, Any]]:
    """The overrides of each fold."""
    if folds is None:
        return [{}]
    config, _ = resolve(base, {"data.folds": folds, "data.fold": 0}, registry)
    dataset = open_dataset(registry, config.data)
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


def _with_scorings(trials: Sequence[Trial], protocols: Protocols, split: str) -> tuple[list[Trial], list[int]]:
    """Say how each trial is scored. Also returns, for each, the number of the trial that scores its baselines."""
    configs = [(trial.config, trial.run.registry) for trial in trials]
    held_out = keys_to_hold_out(configs, split)
    # All rows are scored on the same samples, and one that trains on labels cannot be cross-validated.
    scored = TEST_ALONE if split == "test" and any(needs_labels(*pair) for pair in configs) else split
    # A protocol with labels reads the encoder alone. Any other may read the head, which differs from row to row.
    reads_head = not all(protocol.needs_labels for protocol in protocols.values())
    of_head: Any = None if reads_head else {"objective": True, "augmentations": {"__all__": {"encode"}}}
    first_with: dict[str, int] = {}
    ready, baseline_numbers = [], []
    for number, trial in enumerate(trials):
        if held_out:  # in a folder of its own, since the same ablation trains on all labels for its final table
            run = Run(trial.run.path.with_name(f"{trial.run.path.name}-val"), trial.run.registry)
            trial = replace(trial, config=resolve(trial.config, held_out, run.registry)[0], run=run)
        alike = trial.config.model_dump_json(exclude=of_head) + " with a twin" * trial.config.has_twin
        baseline_numbers.append(first_with.setdefault(alike, number))
        is_first = baseline_numbers[-1] == number
        scoring = Scoring(split, tuple(protocols) if is_first else _of_encoder(protocols), scored, is_first)
        ready.append(replace(trial, scorings=(scoring,)))
    return ready, baseline_numbers


# A row in figures


@dataclass(frozen=True)
class Repeats:
    """A result for each run of a row, seed by seed and within a seed fold by fold. A missing one is empty."""

    results: Sequence[Result]
    folds: int = 1

    def part(self, key: str) -> Self:
        return type(self)([result.get(key, {}) for result in self.results], self.folds)

    def values(self) -> dict[str, list[float]]:
        """The runs' scores, for each measure that all of them have."""
        flat = [dict(measures(result)) for result in self.results]
        return {key: [each[key] for each in flat] for key in flat[0] if all(key in each for each in flat)}

    def spread(self, values: Sequence[float]) -> dict[str, Any]:
        found = {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None, "values": list(values)}
        per_fold = [fmean(values[fold :: self.folds]) for fold in range(self.folds)]
        return found | {"per_fold": per_fold} if self.folds > 1 else found

    def above(self, other: Self, measure: str) -> dict[str, Any]:
        """The paired difference from `other`. Its 95% interval, if the scores have one, is None for a single run."""
        gap = self.spread([a - b for a, b in zip(self.values()[measure], other.values()[measure], strict=True)])
        if not all(INTERVAL_KEYS.get(measure) in result for result in (*self.results, *other.results)):
            return gap
        if len(independent := gap.get("per_fold", gap["values"])) < 2:
            return gap | {"interval": None}
        # All seeds meet the same samples, so a lead can be steady over seeds and still be luck.
        by_samples = fmean(_reach(a, b, measure) for a, b in zip(self._by_seed(), other._by_seed(), strict=True))
        reach = max(by_samples, t_quantile(len(independent)) * stdev(independent) / len(independent) ** 0.5)
        return gap | {"interval": possible_gaps(gap["mean"] - reach, gap["mean"] + reach, measure)}

    def _by_seed(self) -> list[Result]:
        keys = (*INTERVAL_KEYS, *INTERVAL_KEYS.values())
        own = [{key: result[key] for key in keys if key in result} for result in self.results]
        return [mean_of(own[first : first + self.folds]) for first in range(0, len(own), self.folds)]


def _reach(ours: Result, theirs: Result, measure: str) -> float:
    """Half the width of the interval around the difference between two results."""
    gap = difference(ours, theirs)
    return max(abs(end - gap[measure]) for end in gap[INTERVAL_KEYS[measure]])


def _row_scores(
    own: Repeats, first_row: Repeats | None, baselines: Repeats, protocols: Protocols, measure: str
) -> dict[str, Any]:
    """A row's `scores` in `results.json`. `baselines` are the runs that scored its baselines and rivals."""
    of_rivals = (baselines.part(name) for name, protocol in protocols.items() if not protocol.uses_encoder)
    rival = next(filter(None, (best_rival(each, measure) for each in of_rivals)), None)
    return {
        f"{name} {key}": score
        for name in _of_encoder(protocols)
        for key, score in protocol_scores(
            own.part(name),
            first_row and first_row.part(name),
            baselines.part(name),
            rival if protocols[name].comparable_to_rivals else None,
        ).items()
    }


def protocol_scores(
    own: Repeats, first_row: Repeats | None, with_baselines: Repeats, rival: tuple[str, Repeats] | None
) -> dict[str, Any]:
    """By measure: the row's spread, that of each opponent, and its `difference`, `gain` and `lead` over them."""
    baselines = {name: with_baselines.part(name) for name in BASELINES}
    began_with = "start" if baselines["start"].values() else "random_init"
    shown = {name: (each.values(), dict[str, str]()) for name, each in baselines.items()}
    opponents: dict[str, tuple[Repeats | None, dict[str, str]]] = {
        "difference": (first_row, {}),
        "gain": (baselines[began_with], {"over": began_with}),
    }
    if rival:
        shown["rival"] = rival[1].values(), {"name": rival[0]}
        opponents["lead"] = rival[1], {"over": rival[0]}
    scores = {}
    for measure, values in own.values().items():
        scores[measure] = score = own.spread(values)
        for key, (theirs, named) in shown.items():
            if measure in theirs:
                score[key] = named | own.spread(theirs[measure])
        for key, (opponent, named) in opponents.items():
            if opponent and measure in opponent.values() and not measure.endswith("_std"):
                score[key] = named | own.above(opponent, measure)
    return scores


def best_rival(rivals: Repeats, measure: str) -> tuple[str, Repeats] | None:
    """The name and the results of the rival with the highest mean over all runs."""
    scores = rivals.part("scores")
    each = {name: scores.part(name) for name in scores.results[0]}
    means = {name: fmean(values) for name, own in each.items() if (values := own.values().get(measure))}
    return (best := max(means, key=means.__getitem__), each[best]) if means else None


def _per_subject(runs: Sequence[Mapping[str, Result]], protocols: Collection[str]) -> dict[str, dict[str, float]]:
    """Each subject's scores, as the mean over the runs that scored it."""
    found: dict[str, list[dict[str, float]]] = {}
    for results in runs:
        own: dict[str, dict[str, float]] = {}
        for name in protocols:
            for subject, scores in results[name].get("per_subject", {}).items():
                own.setdefault(subject, {"samples": scores["samples"]})
                own[subject] |= {f"{name} {key}": value for key, value in measures(scores)}
        for subject, scores in own.items():
            found.setdefault(subject, []).append(scores)
    return {subject: mean_of(found[subject]) for subject in sorted(found, key=natural_key)}


def _shown(protocol: str, measure: str, table: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys of a protocol's scores to print: the main measure, or all if the protocol lacks that."""
    keys = list(dict.fromkeys(key for row in table for key in row["scores"] if key.startswith(f"{protocol} ")))
    return [f"{protocol} {measure}"] if f"{protocol} {measure}" in keys else keys


def _csv_lines(table: Sequence[Mapping[str, Any]]) -> Iterator[list[Any]]:
    parts = [name + end for name in CSV_PARTS for end in ("", "_std")]
    yield ["variant", "measure", "mean", "std", *parts, "difference_low", "difference_high"]
    for row in table:
        for key, score in row["scores"].items():
            spreads = [score, *(score.get(name, {}) for name in CSV_PARTS)]
            figures = [spread.get(statistic) for spread in spreads for statistic in ("mean", "std")]
            yield [row["name"], key, *figures, *(score.get("difference", {}).get("interval") or [None, None])]
