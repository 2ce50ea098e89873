"""Many runs and their scores, for `ablate`, `select` and `study`. Whatever is finished is not done again."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

from augenc import progress
from augenc.config.models import Config, DataChoice
from augenc.config.resolve import ConfigLike
from augenc.data.opening import open_dataset
from augenc.data.samples import digest
from augenc.errors import AugencError
from augenc.evaluation.divisions import reads_test
from augenc.evaluation.results import Results, load_results, save_results
from augenc.evaluation.run_data import evaluation_config
from augenc.evaluation.runner import score_run
from augenc.experiments.runs import advance, needs_labels
from augenc.files import locked, require_empty_folder, write_json
from augenc.migrations import with_folder_defaults
from augenc.outputs import Output, claim_output
from augenc.plugin.component import Component
from augenc.plugin.registry import Registry, register, registered
from augenc.plugin.source_hash import changed_code, code_hashes
from augenc.runs.record import components_of
from augenc.runs.run import Run
from augenc.training.diagnostics import alarms
from augenc.training.metrics_log import training_seconds

log = logging.getLogger("augenc")

MAX_RUNS = 1000
OUTDATED = "outdated"
VAL_SHARE = 0.2


@dataclass(frozen=True)
class Scoring:
    """One way in which a trial's run is scored."""

    name: str
    protocols: tuple[str, ...]
    split: str
    baseline: bool = True
    data: DataChoice | None = None  # default: the run's


@dataclass(frozen=True)
class Trial:
    """A run to train, and how to score it."""

    config: Config
    run: Run
    scorings: tuple[Scoring, ...]
    title: str = ""  # of its progress bar


@dataclass(frozen=True)
class Outcome:
    scores: dict[str, Results]  # by the name of the scoring
    seconds: float  # of training
    warnings: list[str]


def require_few_runs(runs: int) -> None:
    if runs > MAX_RUNS:
        raise AugencError(f"That makes {runs:,} runs, and the limit is {MAX_RUNS:,}. Vary less, or use fewer seeds.")


def keys_to_hold_out(configs: Sequence[tuple[Config, Registry]], split: str = "val") -> dict[str, float]:
    """Overrides that hold out a validation split, if a run would otherwise be scored on labels that it trained on."""
    if not any(needs_labels(*pair) for pair in configs):
        return {}
    for config, registry in {pair[0].data.model_dump_json(): pair for pair in configs}.values():
        splits = open_dataset(registry, config.data).open(test=split == "test").splits
        if not config.data.options.get("val_share") and not any(len(splits[n].labelled()) for n in ("val", "test")):
            log.warning(
                f"Training uses labels and the data has no validation split, so {VAL_SHARE:.0%} of the train split "
                "is held out as one. data.val_share changes that."
            )
            return {"data.val_share": VAL_SHARE}
    return {}


@contextmanager
def experiment(
    folder: Path, command: str, files: Sequence[str], force: bool, source: ConfigLike, config: Config
) -> Iterator[dict[str, Output]]:
    """Lock a folder that is new, or was begun by the same `command`, and claim `results.json` and other `files` in it.

    `source` is what the user gave as the config, and `config` what that was resolved to.
    """
    marker = folder / f".{command}"
    if not marker.exists():
        require_empty_folder(folder)
    inputs = [source] if isinstance(source, str | os.PathLike) else []
    with locked(folder):
        marker.touch()
        yield {name: claim_output(folder / name, force, inputs, [config]) for name in ("results.json", *files)}


def write_results(outputs: Mapping[str, Output], report: Mapping[str, Any]) -> dict[str, Any]:
    """Write `results.json`, and return what it holds."""
    content = json.loads(json.dumps(report, default=str))
    with outputs["results.json"].writing() as scratch:
        write_json(scratch, content)
    return content


def run_trials(trials: Sequence[Trial], jobs: int = 1) -> list[Outcome]:
    """Train and score the trials. Several `jobs` run in processes of their own, which share the cores."""
    if jobs < 1:
        raise AugencError(f"--jobs is {jobs}. Give 1 or more.")
    for trial in trials:
        _set_aside_if_outdated(trial)
    stored = [
        Run(each.run.path, each.run.registry).config if each.run.config_file.exists() else None for each in trials
    ]
    configs = with_folder_defaults([trial.config for trial in trials], stored)
    trials = [replace(trial, config=config) for trial, config in zip(trials, configs, strict=True)]
    if jobs == 1:
        return [_run_trial(trial, trial.title or f"Run {n} of {len(trials)}") for n, trial in enumerate(trials, 1)]
    # A worker finds the plugins for itself, so it gets a registry that has loaded none.
    sent = (replace(trial, run=Run(trial.run.path, Registry(trial.config.plugins))) for trial in trials)
    pending = (delayed(_run_in_worker)(trial, registered()) for trial in sent)
    outcomes = []
    with progress.task("Runs", len(trials)) as update:
        update(0, "")
        for outcome in Parallel(jobs, return_as="generator", batch_size=1)(pending):
            outcomes.append(outcome)
            update(len(outcomes), "")
    return outcomes


def _set_aside_if_outdated(trial: Trial) -> None:
    """Move a run away if the code of its plugins has changed, so that it is trained again."""
    run = Run(trial.run.path, trial.run.registry)  # the trial's own would keep the record that is read here
    code = code_hashes(run.registry, components_of(trial.config))
    if run.config_file.exists() and (names := changed_code(run.record.plugin_code, code)):
        places = (run.path.parent / OUTDATED / f"{run.path.name}-{number}" for number in count(1))
        place = next(place for place in places if not place.exists())
        place.parent.mkdir(exist_ok=True)
        run.path.rename(place)
        log.warning(f"The code of {', '.join(names)} has changed, so {run.path} trains again. The old run is {place}.")


def _run_in_worker(trial: Trial, components: list[type[Component]]) -> Outcome:
    for component in components:
        register(component)
    return _run_trial(trial, "")


def _run_trial(trial: Trial, title: str) -> Outcome:
    advance(trial.run, trial.config, title)
    scores = {scoring.name: _scored(trial, scoring) for scoring in trial.scorings}
    rows = trial.run.metrics()
    return Outcome(scores, training_seconds(rows, trial.config.train.batch_size), list(alarms(rows).values()))


def _scored(trial: Trial, scoring: Scoring) -> Results:
    """Score a trial's run. A stored score holds while the question, the data and the code that scores are unchanged."""
    run, config, file = trial.run, trial.config, trial.run.path / f"results-{scoring.name}.npz"
    data, settings = scoring.data or run.config.data, config.evaluate.model_dump(mode="json")
    plugins = [("protocols", name) for name in scoring.protocols]
    if "rivals" in scoring.protocols:
        plugins += [("rivals", entry.qualified_name) for entry in run.registry.entries("rivals") if entry.component]
    question = {**asdict(scoring), "data": _data_digest(run, data, scoring.split), "evaluate": settings}
    question = json.loads(json.dumps(question | {"code": code_hashes(run.registry, plugins)}))
    if file.exists():
        results, notes = load_results(file)
        if notes.get("question") == question and not any(each.get("left_out") for each in results.values()):
            return results
    changes = {"data": data.model_dump(mode="json"), "evaluate": settings}
    scored = evaluation_config(run, None, changes, config.train.device)
    results = score_run(run, scored, scoring.protocols, scoring.split, scoring.baseline)
    save_results(results, file, question=question)
    return results


def _data_digest(run: Run, data: DataChoice, split: str) -> int:
    parts = open_dataset(run.registry, data, run.record.guessed_for(data)).open(test=reads_test(split)).splits.values()
    return digest(
        repr([(each.digests.tolist(), each.labels.tolist(), each.groups.tolist()) for each in parts]).encode()
    )
