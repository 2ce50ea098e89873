"""Run protocols on a run's encoder, on the weights that it started from, and on random weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from augenc.config.models import Config
from augenc.data.measurements import require_classes
from augenc.errors import AugencError
from augenc.evaluation.answers import answers_in
from augenc.evaluation.cache import Cache
from augenc.evaluation.cache_keys import result_key
from augenc.evaluation.divisions import TEST_ALONE, Division, divide, reads_test
from augenc.evaluation.duplicates import CopyFinder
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
    by_edition, counts, cache = {}, {}, Cache.of(config.data)
    needs_labels = any(protocol.needs_labels for protocol in chosen.values())
    for edition, corpus in open_editions(run, config, test=reads_test(split)):
        if needs_labels and not tasks:
            require_classes(corpus, config.data.options)
        finder = CopyFinder(corpus.spec, cache, config.data)
        divided = partial(divide, run, corpus, needs_labels=needs_labels, finder=finder)
        divisions, facts = whole = alone = divided(split)
        if "cross_validated" in facts and not all(map(_takes_folds, chosen.values())):
            alone = divided(TEST_ALONE)
        if not tasks:
            encoder.spec = corpus.spec
            task = Task(encoder, False, corpus, *divisions[0], config, run.registry, run, with_rivals=baseline)
            tasks = [replace(task, cache=cache)]
            tasks += _baselines(tasks[0]) if baseline and any(each.uses_encoder for each in chosen.values()) else []
        tasks = [replace(task, corpus=corpus) for task in tasks]
        by_edition[edition] = {
            name: score(protocol, tasks, *(whole if _takes_folds(protocol) else alone))
            | {"skipped": len(corpus.skipped)}
            for name, protocol in chosen.items()
        }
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


def _takes_folds(protocol: Protocol) -> bool:
    return protocol.needs_labels and protocol.takes_folds


def score(protocol: Protocol, tasks: Sequence[Task], divisions: Sequence[Division], facts: Result) -> Result:
    """The result of the first task, pooled over the divisions, with the `facts` and the results of the baselines."""
    sizes = [len(division.test) for division in divisions]
    by_weights = {}
    for task in tasks if protocol.uses_encoder else tasks[:1]:
        parts = [_run(protocol, replace(task, **division._asdict())) for division in divisions]
        is_pooled = "cross_validated" in facts or "top1" in parts[0] or not protocol.uses_encoder
        by_weights[task.weights] = mean_of(parts, sizes=sizes if is_pooled else None)
    return by_weights.pop("trained") | by_weights | facts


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
                if results[name].get("cross_validated") == rivals.get("cross_validated"):
                    results[name]["lead"] = comparison(results[name], scores[best], best, measure)
    return results


def _complete(result: Result, count: int) -> None:
    if (answers := answers_in(result)) is None:  # the protocol did its own counting
        result.setdefault("samples", count)
        result.setdefault("interval", list(wilson(min(1.0, max(0.0, result["top1"])), count)))
    elif subjects := scores_by_subject(answers):
        result["per_subject"] = subjects
