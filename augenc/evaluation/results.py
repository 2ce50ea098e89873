"""Arithmetic on results: nested dicts whose floats are measures."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median_low
from typing import Any

import numpy as np

from augenc.data.corpus import Samples
from augenc.evaluation.answers import Answers, Top1, answers_in
from augenc.evaluation.uncertainty import CHANCE_KEYS, INTERVAL_KEYS, paired_reach, scores_of, uncertainty
from augenc.plugin.registry import find_modality

Result = dict[str, Any]

CHOSEN = ("weight_decay", "lr")  # the mean of two candidates is none of them
COMPANIONS = ("random_init", "start", "against")  # other encoders' results, stored beside a result's own
NO_SCORES = (*CHOSEN, *COMPANIONS, *CHANCE_KEYS.values(), "difference", "gain", "lead", "per_subject")
# What a result says of the samples that it was scored on.
FACTS = ("split", "skipped", "split_kind", "shared_subjects", "cross_validated", "copies", "pretrained_on")


def facts_in(result: Result) -> Result:
    return {key: result[key] for key in FACTS if key in result}


def main_measure(modality: str) -> str:
    return find_modality(modality).measure


def mean_of(results: Sequence[Any], key: str = "", sizes: Sequence[int] | None = None) -> Any:
    """The mean of equally shaped results. What is no float, matrix or count of copies comes from the first.

    With the number of samples behind each as `sizes`, they are parts of one test: every sample then counts alike.
    """
    first = results[0]
    if isinstance(first, dict):
        mean = {}
        for name in dict.fromkeys(name for result in results for name in result):
            having = [n for n, result in enumerate(results) if name in result]
            mean[name] = mean_of([results[n][name] for n in having], name, sizes and [sizes[n] for n in having])
        if sizes and len(results) > 1 and (answers := answers_in(mean)):
            pooled = scores_of(answers)
            mean |= {name: pooled[name] for name in pooled if name in mean} | {"top1": Top1(pooled["top1"], answers)}
        return mean
    if (key == "matrix" and isinstance(first, list)) or (key == "copies" and isinstance(first, int)):
        return np.sum(results, axis=0).tolist()
    if key in CHOSEN:
        return median_low(results)
    if not isinstance(first, float) or len(results) == 1:
        return first
    if all(isinstance(result, Top1) for result in results):
        return Top1(fmean(results, sizes), Answers.joined([result.answers for result in results]))
    return fmean(results, sizes)


def measures(result: Result, path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """A result's own scores, each with the keys that lead to it. A diagnostic's `chance` has no other place."""
    for key, value in result.items():
        if _is_a_score(key, path[-1] if path else "") or (key == "chance" and "top1" not in result):
            if isinstance(value, float):
                yield " ".join((*path, key)), value
            elif isinstance(value, dict):
                yield from measures(value, (*path, key))


def _is_a_score(key: str, within: str) -> bool:
    return key not in NO_SCORES or within == "per_class"  # a class may be called `start`


def difference(ours: Result, theirs: Result, within: str = "") -> Result:
    """Of the scores that both have. Those of classifiers come with an interval."""
    found = {
        key: difference(value, theirs[key], key) if isinstance(value, dict) else value - theirs[key]
        for key, value in ours.items()
        if key in theirs and isinstance(value, dict | float) and _is_a_score(key, within) and key != "top1_std"
    }
    return found | _intervals_of_difference(ours, theirs)


def _intervals_of_difference(ours: Result, theirs: Result) -> Result:
    mine, other = answers_in(ours), answers_in(theirs)
    paired = paired_reach(mine, other) if mine and other and mine.pairs_with(other) else {}
    found = {}
    for measure, key in INTERVAL_KEYS.items():
        if key in ours and key in theirs:
            gap, (low, high), (their_low, their_high) = ours[measure] - theirs[measure], ours[key], theirs[key]
            below = paired.get(measure, np.hypot(ours[measure] - low, their_high - theirs[measure]))
            above = paired.get(measure, np.hypot(high - ours[measure], theirs[measure] - their_low))
            found[key] = [max(-1.0, float(gap - below)), min(1.0, float(gap + above))]
    return found


def comparison(ours: Result, theirs: Result, name: str, measure: str) -> Result:
    """Our scores less theirs, with the verdict by `measure`: `better`, `worse` or `unclear`."""
    gaps = {key: ours[key] - theirs[key] for key in INTERVAL_KEYS if key in ours and key in theirs}
    intervals = _intervals_of_difference(ours, theirs)
    low, high = intervals.get(INTERVAL_KEYS[measure]) or intervals["interval"]
    return {"over": name, **gaps, **intervals, "verdict": "better" if low > 0 else "worse" if high < 0 else "unclear"}


def with_uncertainty(result: Result) -> Result:
    """Wherever a part of it has a classifier's answers."""
    result = {key: with_uncertainty(value) if isinstance(value, dict) else value for key, value in result.items()}
    if answers := answers_in(result):
        return result | {key: value for key, value in uncertainty(result, answers).items() if key not in result}
    return result


def about(result: Result, samples: Samples) -> Result:
    """With the names of the `samples` that were scored in each classifier's answers."""
    return with_each_top1(result, lambda top1: Top1(top1, top1.answers.about(samples)))


def with_each_top1(result: Any, change: Callable[[Top1], float]) -> Any:
    if isinstance(result, dict):
        return {key: with_each_top1(value, change) for key, value in result.items()}
    if isinstance(result, list):
        return [with_each_top1(value, change) for value in result]
    return change(result) if isinstance(result, Top1) else result
