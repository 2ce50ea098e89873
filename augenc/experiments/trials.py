"""Many runs and their scores, for `ablate`, `select` and `study`. Whatever is finished is not done again."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from joblib import Parallel, delayed

from augenc import progress
from augenc.config.models import Config, DataChoice
from augenc.data.corpus import digest, reading_once
from augenc.errors import AugencError
from augenc.evaluation.runner import Results, evaluate
from augenc.experiments.runs import advance
from augenc.files import require_empty_folder, write_json
from augenc.plugin import sources
from augenc.plugin.component import Component
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import make_dataset
from augenc.training.metrics_log import training_seconds
from augenc.training.watch import alarms

MAX_RUNS = 1000


@dataclass(frozen=True)
class Scoring:
    name: str
    protocols: tuple[str, ...]
    split: str
    baseline: bool = True
    data: DataChoice | None = None  # default: the run's


@dataclass(frozen=True)
class Trial:
    config: Config
    run: Path
    scorings: tuple[Scoring, ...]
    until: int | None = None  # the step to pause at


@dataclass(frozen=True)
class Outcome:
    scores: dict[str, Results]  # by the name of the scoring
    seconds: float  # of training, up to the step that was scored
    warnings: list[str]


def require_few_runs(count: int) -> None:
    if count > MAX_RUNS:
        raise AugencError(f"That makes {count:,} runs, and the limit is {MAX_RUNS:,}. Vary less, or use fewer seeds.")


@contextmanager
def experiment(folder: Path, command: str) -> Iterator[None]:
    """Hold a folder that is new, or was begun by the same command."""
    marker = folder / f".{command}"
    if not marker.exists():
        require_empty_folder(folder)
    with Run(folder).locked(), reading_once():
        marker.touch()
        yield


def run_trials(trials: Sequence[Trial], jobs: int = 1) -> list[Outcome]:
    """The outcomes in order. Several `jobs` run in processes of their own, which share the cores."""
    if jobs < 1:
        raise AugencError(f"--jobs is {jobs}. Give 1 or more.")
    if jobs == 1:
        return [_run_trial(trial, f"Run {number} of {len(trials)}") for number, trial in enumerate(trials, start=1)]
    pending = (delayed(_run_in_worker)(trial, sources.registered()) for trial in trials)
    outcomes = []
    with progress.task("Runs", len(trials)) as update:
        update(0, "")
        for outcome in Parallel(jobs, return_as="generator", batch_size=1)(pending):
            outcomes.append(outcome)
            update(len(outcomes), "")
    return outcomes


def _run_in_worker(trial: Trial, registered: list[type[Component]]) -> Outcome:
    for component in registered:
        sources.register(component)
    with reading_once():
        return _run_trial(trial, "")


def _run_trial(trial: Trial, title: str) -> Outcome:
    advance(trial.config, trial.run, title, trial.until)
    scores = {scoring.name: _scored(trial, scoring) for scoring in trial.scorings}
    rows = [row for row in Run(trial.run).metrics() if trial.until is None or row["step"] <= trial.until]
    return Outcome(scores, training_seconds(rows, trial.config.train.batch_size), list(alarms(rows).values()))


def _scored(trial: Trial, scoring: Scoring) -> Results:
    config, file = trial.config, trial.run / f"scores-{scoring.name}.json"
    data = scoring.data or config.data
    settings = config.evaluate.model_dump(mode="json")
    # A stored score holds only while the question and the data are unchanged.
    question = {**asdict(scoring), "data": _fingerprint(config, data, scoring.split), "evaluate": settings}
    question = json.loads(json.dumps(question))
    if file.exists() and (stored := json.loads(file.read_bytes()))["of"] == question:
        return stored["results"]
    if trial.until is not None and Run(trial.run).saved_step() > trial.until:
        raise AugencError(
            f"{trial.run} has trained on since it was scored with other data or [evaluate] keys. Use a new --out."
        )
    results = evaluate(
        trial.run,
        scoring.protocols,
        {"data": data.model_dump(mode="json"), "evaluate": settings},
        split=scoring.split,
        baseline=scoring.baseline,
        device=config.train.device,
        plugins=config.plugins,
        paused=trial.until is not None,
    )
    write_json(file, {"of": question, "results": results})
    return results


def _fingerprint(config: Config, data: DataChoice, split: str) -> int:
    corpus = make_dataset(Registry(config.plugins), data).open(test=split == "test")
    return digest(repr([(part.digests.tolist(), part.labels.tolist()) for part in corpus.splits.values()]).encode())
