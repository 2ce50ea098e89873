"""Arithmetic on results: nested dicts whose floats are measures."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median_low
from typing import Any

import numpy as np

from augenc.plugin.registry import find_modality

CHOSEN = ("weight_decay", "lr")  # the mean of two candidates is none of them
COMPANIONS = ("random_init", "against", "difference")  # other encoders' results, stored beside a result's own


def main_measure(modality: str) -> str:
    return find_modality(modality).measure


def mean_of(results: Sequence[Any], key: str = "") -> Any:
    """The mean of equally shaped results. Counts add up; what is neither count nor float comes from the first."""
    first = results[0]
    if isinstance(first, dict):
        return {name: mean_of([result[name] for result in results if name in result], name) for name in first}
    if key == "matrix" and isinstance(first, list):
        return np.sum(results, axis=0).tolist()
    if key in CHOSEN:
        return median_low(results)
    return fmean(results) if isinstance(first, float) else first


def difference(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    return {
        key: difference(value, theirs[key]) if isinstance(value, dict) else value - theirs[key]
        for key, value in ours.items()
        if key in theirs and isinstance(value, dict | float)
    }


def measures(result: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """A result's own floats, each with the keys that lead to it."""
    for key, value in result.items():
        if isinstance(value, float):
            yield " ".join((*path, key)), value
        elif isinstance(value, dict) and key not in COMPANIONS:
            yield from measures(value, (*path, key))
