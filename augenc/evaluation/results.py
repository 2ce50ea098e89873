"""Arithmetic on results: nested dicts whose floats are measures."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

COMPANIONS = ("random_init", "against", "difference")  # other encoders' results, stored beside a result's own


def mean_of(results: Sequence[Any]) -> Any:
    """The mean of equally shaped results. What is not a float comes from the first."""
    first = results[0]
    if isinstance(first, dict):
        return {key: mean_of([result[key] for result in results if key in result]) for key in first}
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
