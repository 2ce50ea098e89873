"""Run protocols on a run's encoder, on the weights that it started from, and on random weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from augenc.config.models import Config
from augenc.data.measurements import warn_of_measurements
from augenc.errors import AugencError
from augenc.evaluation.answers import answers_in
from augenc.evaluation.cache import Cache
from augenc.evaluation.cache_keys import result_key
from augenc.evaluation.divisions import Division, divide
from augenc.evaluation.duplicates import warn_of_duplicates
from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.results import Result, about, comparison, main_measure, mean_of, with_uncertainty
from augenc.evaluation.target import open_editions
from augenc.evaluation.uncertainty import scores_by_subject, wilson
from augenc.models.encoder import Encoder
from augenc.runs.run import Run

log = logging.getLogger("augenc")

Results = dict[str, Result]


def score_protocols(
    encoder: Encoder, run: Run, config: Config, chosen: Mapping[str, Protocol], split: str, baseline: bool
) -> Results:
    """Each `top1` in the results still holds its answers."""
    tasks: list[Task] = []
    by_edition, counts, has_duplicates = {}, {}, False
    for edition, corpus in open_editions(run, config, test=split == "test"):
        if not tasks:
            warn_of_measurements(corpus)
        divisions, scored = divide(run, corpus, split, any(protocol.needs_labels for protocol in chosen.values()))
        if not tasks:
            encoder.spec = corpus.spec
            task = Task(encoder, False, corpus, *divisions[0], config, run.registry, run, with_rivals=baseline)
            tasks = [replace(task, cache=Cache.of(config.data))]
            tasks += _baselines(tasks[0]) if baseline and any(each.uses_encoder for each in chosen.values()) else []
        tasks = [replace(task, corpus=corpus) for task in tasks]
        unknown = sum(int(division.of_unknown_class.sum()) for division in divisions)
        facts = {"split": scored, "skipped": len(corpus.skipped)} | ({"unknown_class": unknown} if unknown else {})
        by_edition[edition] = {name: _score(protocol, tasks, divisions) | facts for name, protocol in chosen.items()}
        first = [replace(task, **divisions[0]._asdict()) for task in tasks]
        has_duplicates = has_duplicates or warn_of_duplicates(first, scored)
        counts[edition] = sum(len(division.test) for division in divisions)
    results = _concluded(mean_of(list(by_edition.values())), chosen, run, sum(counts.values()))
    if len(by_edition) > 1:
        for edition, each in by_edition.items():
            for name, result in _concluded(each, chosen, run, counts[edition]).items():
                results[name].setdefault("by_split", {})[edition] = result
    return results


def _baselines(task: Task) -> list[Task]:
    encoders = {}
    if task.run.record.start != "random":
        try:
            encoders["start"] = task.run.starting_encoder()
        except AugencError as error:
            log.warning(f"The starting weights are not scored. {error}")
    encoders["random_init"] = task.random_encoder()
    return [task.baseline(weights, encoder) for weights, encoder in encoders.items()]


def _score(protocol: Protocol, tasks: Sequence[Task], divisions: Sequence[Division]) -> Result:
    by_weights = {
        task.weights: mean_of([_run(protocol, replace(task, **division._asdict())) for division in divisions])
        for task in (tasks if protocol.uses_encoder else tasks[:1])
    }
    return by_weights.pop("trained") | by_weights


def _run(protocol: Protocol, task: Task) -> Result:
    def compute() -> Result:
        return about(protocol.run(task), task.test)

    return task.cache.result(lambda: result_key(task, protocol), compute)


def _concluded(results: Results, chosen: Mapping[str, Protocol], run: Run, count: int) -> Results:
    """With intervals, the gain over the weights that the run began with, and the lead over the best rival."""
    measure, results = main_measure(run.record.spec.modality), {k: with_uncertainty(v) for k, v in results.items()}
    began_with = "random_init" if run.record.start == "random" else "start"
    classifying = {name: result for name, result in results.items() if isinstance(result.get("top1"), float)}
    for result in classifying.values():
        for each in (result, *(result[key] for key in ("start", "random_init") if key in result)):
            _complete(each, count)
        if began_with in result:
            result["gain"] = comparison(result, result[began_with], began_with, measure)
    for rivals in (results[name] for name, protocol in chosen.items() if not protocol.uses_encoder):
        if (scores := rivals.get("scores")) is not None:
            best = max(scores, key=lambda name: scores[name][measure], default="")
            rivals["best"] = best or None
            for name in (name for name in classifying if best and chosen[name].comparable_to_rivals):
                results[name]["lead"] = comparison(results[name], scores[best], best, measure)
    return results


def _complete(result: Result, count: int) -> None:
    if (answers := answers_in(result)) is None:  # the protocol did its own counting
        result.setdefault("samples", count)
        result.setdefault("interval", list(wilson(min(1.0, max(0.0, result["top1"])), count)))
    elif subjects := scores_by_subject(answers):
        result["per_subject"] = subjects
