"""Results: the nested dicts that protocols return, how they are pooled and compared, and how they are stored.

A dict that holds a model's scores also holds its `Predictions`, under the key `PREDICTIONS`. Intervals and paired
comparisons come from these. `as_json` takes them out.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median_low
from typing import Any

import numpy as np

from augenc.data.samples import Samples
from augenc.data.target import KINDS, Classes, target_from_table
from augenc.data.uncertainty import CHANCE_KEYS, INTERVAL_KEYS, compare_scores, intervals_in
from augenc.evaluation.predictions import Predictions
from augenc.files import replacing
from augenc.plugin.component import find_modality

Result = dict[str, Any]
Results = dict[str, Result]  # by protocol

PREDICTIONS = "_predictions"
CHOSEN = ("weight_decay", "lr")  # the mean of two candidates is none of them
BASELINES = ("start", "random_init")
NO_SCORES = (*CHOSEN, *BASELINES, *CHANCE_KEYS.values(), "against", "difference", "gain", "lead", "per_subject")
# What a result says of the samples that it was scored on.
FACTS = ("split", "skipped", "split_kind", "shared_subjects", "cross_validated", "copies", "pretrained_on")


def result_of(predictions: Predictions) -> Result:
    """The metrics, with the predictions behind them. `with_intervals` completes it."""
    return predictions.metrics | {PREDICTIONS: predictions}


def predictions_in(result: Result) -> Predictions | None:
    return found if isinstance(found := result.get(PREDICTIONS), Predictions) else None


def with_recorded(result: Result, recorded: Sequence[Predictions], samples: Samples) -> Result:
    """Put each of the recorded predictions, about `samples`, into the dict that holds its main metric."""
    result = {
        key: with_recorded(value, recorded, samples) if isinstance(value, dict) else value
        for key, value in result.items()
    }
    for predictions in recorded:
        # The very object that `classification_scores` returned, since two calls may give equal values.
        if result.get(name := predictions.target.main_metric) is predictions.metrics[name]:
            return result | {PREDICTIONS: predictions.about(samples)}
    return result


def with_intervals(result: Result) -> Result:
    """Add the counts, intervals and chance wherever a part of the result has predictions."""
    result = {key: with_intervals(value) if isinstance(value, dict) else value for key, value in result.items()}
    scores = predictions.score() if (predictions := predictions_in(result)) else {}
    return result | {key: value for key, value in scores.items() if key not in result}


def as_json(result: Result) -> Result:
    """The result without its predictions."""
    kept = (pair for pair in result.items() if not isinstance(pair[1], Predictions))
    return {key: as_json(value) if isinstance(value, dict) else value for key, value in kept}


def facts_in(result: Result) -> Result:
    return {key: result[key] for key in FACTS if key in result}


def main_measure(modality: str, results: Results | None = None) -> str:
    """The metric that verdicts go by, for the kind of target that the `results` are of. Default: classes."""
    scored = [each for result in (results or {}).values() for each in (result, *_rivals_of(result))]
    kinds = (kind for kind in KINDS.values() if any(kind.main_metric in intervals_in(each) for each in scored))
    return next(kinds, Classes).measure(find_modality(modality).measure)


def _rivals_of(result: Result) -> list[Result]:
    scores = result.get("scores")
    return [each for each in scores.values() if isinstance(each, dict)] if isinstance(scores, dict) else []


def mean_of(results: Sequence[Any], key: str = "", sizes: Sequence[int] | None = None) -> Any:
    """The mean of equally shaped results. Matrices and counts of copies add up; other values come from the first.

    With the number of samples behind each as `sizes`, they are parts of one test: every sample then counts alike.
    """
    first = results[0]
    if len(results) == 1:
        return first
    if isinstance(first, dict):
        mean = {}
        for name in dict.fromkeys(name for result in results for name in result):
            having = [n for n, result in enumerate(results) if name in result]
            mean[name] = mean_of([results[n][name] for n in having], name, sizes and [sizes[n] for n in having])
        predictions = predictions_in(mean)
        return mean | predictions.metrics if predictions else mean
    if isinstance(first, Predictions):
        return Predictions.pooled(results) if sizes else Predictions.averaged(results)
    if (key == "matrix" and isinstance(first, list)) or (key == "copies" and isinstance(first, int)):
        return np.sum(results, axis=0).tolist()
    if key in CHOSEN:
        return median_low(results)
    return fmean(results, sizes) if isinstance(first, float) else first


def measures(result: Result, path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """A result's own scores, each with the keys that lead to it. A diagnostic's `chance` counts as one."""
    for key, value in result.items():
        if _is_a_score(key, path[-1] if path else "") or (key == "chance" and not intervals_in(result)):
            if isinstance(value, float):
                yield " ".join((*path, key)), value
            elif isinstance(value, dict):
                yield from measures(value, (*path, key))


def _is_a_score(key: str, within: str) -> bool:
    return key not in NO_SCORES or within == "per_class"  # a class may be called `start`


def comparison(ours: Result, theirs: Result, name: str, measure: str) -> Result:
    """As `Predictions.compare`, with the opponent's `name` as `over`. Results from JSON are compared unpaired."""
    mine, other = predictions_in(ours), predictions_in(theirs)
    return {"over": name} | (mine.compare(other, measure) if mine and other else compare_scores(ours, theirs, measure))


def difference(ours: Result, theirs: Result, within: str = "") -> Result:
    """Our scores less theirs, for all that both have. Those of predictions come with intervals."""
    found = {
        key: difference(value, theirs[key], key) if isinstance(value, dict) else value - theirs[key]
        for key, value in ours.items()
        if key in theirs
        and isinstance(value, dict | float)
        and _is_a_score(key, within)
        and key.removesuffix("_std") not in INTERVAL_KEYS.keys() - {key}
    }
    if (intervals := intervals_in(ours)) and intervals == intervals_in(theirs):
        compared = comparison(ours, theirs, "", next(iter(intervals)))
        found |= {key: compared[key] for key in intervals.values()}
    return found


def save_results(results: Results, file: Path, **notes: Any) -> None:
    """Write results with their predictions, and any `notes` that JSON can hold, to one `.npz` file."""
    stored: list[Predictions] = []

    def reference(predictions: Any) -> Result:
        if not isinstance(predictions, Predictions):
            raise TypeError(f"A result holds a {type(predictions).__name__}, which JSON cannot hold.")
        stored.append(predictions)
        return {PREDICTIONS: [len(stored) - 1, predictions.target.table()]}

    text = json.dumps([results, notes], default=reference)
    arrays: dict[str, Any] = {f"{n}.{k}": v for n, each in enumerate(stored) for k, v in each.arrays().items()}
    with replacing(file) as scratch, scratch.open("wb") as stream:
        np.savez_compressed(stream, json=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_results(file: Path) -> tuple[Results, dict[str, Any]]:
    """Read the results and the notes that `save_results` wrote."""
    with np.load(file) as arrays:

        def resolved(table: Result) -> Result | Predictions:
            if not isinstance(reference := table.get(PREDICTIONS), list):
                return table
            prefix, target = f"{reference[0]}.", target_from_table(reference[1])
            own = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            return Predictions.from_arrays(target, own)

        results, notes = json.loads(arrays["json"].tobytes(), object_hook=resolved)
    return results, notes
