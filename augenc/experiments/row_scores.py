"""One row of an ablation in figures: its scores over folds and seeds, and how far they are from others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Self

from augenc.data.corpus import natural_key
from augenc.evaluation.results import Result, difference, mean_of, measures
from augenc.evaluation.uncertainty import INTERVAL_KEYS, t_quantile

BASELINES = ("random_init", "start")


@dataclass(frozen=True)
class Repeats:
    """A protocol's result for each run, seed by seed and within a seed fold by fold. A missing one is empty."""

    results: Sequence[Result]
    folds: int = 1

    def part(self, key: str) -> Self:
        return type(self)([result.get(key, {}) for result in self.results], self.folds)

    def values(self) -> dict[str, list[float]]:
        """The measures that every run has."""
        flat = [dict(measures(result)) for result in self.results]
        return {key: [each[key] for each in flat] for key in flat[0] if all(key in each for each in flat)}

    def spread(self, values: Sequence[float]) -> dict[str, Any]:
        found = {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None, "values": list(values)}
        per_fold = [fmean(values[fold :: self.folds]) for fold in range(self.folds)]
        return found | {"per_fold": per_fold} if self.folds > 1 else found

    def above(self, other: Self, measure: str) -> dict[str, Any]:
        """The paired difference. A classifier's has a 95% interval, which is None for a single run."""
        gap = self.spread([a - b for a, b in zip(self.values()[measure], other.values()[measure], strict=True)])
        if not all(INTERVAL_KEYS.get(measure) in result for result in (*self.results, *other.results)):
            return gap
        if len(independent := gap.get("per_fold", gap["values"])) < 2:
            return gap | {"interval": None}
        # All seeds meet the same samples, so a lead can be steady over seeds and still be luck.
        by_samples = fmean(_reach(a, b, measure) for a, b in zip(self._by_seed(), other._by_seed(), strict=True))
        reach = max(by_samples, _reach_of_mean(independent))
        return gap | {"interval": [max(-1.0, gap["mean"] - reach), min(1.0, gap["mean"] + reach)]}

    def _by_seed(self) -> list[Result]:
        keys = (*INTERVAL_KEYS, *INTERVAL_KEYS.values())
        own = [{key: result[key] for key in keys if key in result} for result in self.results]
        return [mean_of(own[first : first + self.folds]) for first in range(0, len(own), self.folds)]


def _reach(ours: Result, theirs: Result, measure: str) -> float:
    gap = difference(ours, theirs)
    return max(abs(end - gap[measure]) for end in gap[INTERVAL_KEYS[measure]])


def _reach_of_mean(values: Sequence[float]) -> float:
    return t_quantile(len(values)) * stdev(values) / len(values) ** 0.5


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
    """The one with the highest mean over all runs."""
    scores = rivals.part("scores")
    each = {name: scores.part(name) for name in scores.results[0]}
    means = {name: fmean(values) for name, own in each.items() if (values := own.values().get(measure))}
    return (best := max(means, key=means.__getitem__), each[best]) if means else None


def per_subject(runs: Sequence[Mapping[str, Result]], protocols: Collection[str]) -> dict[str, dict[str, float]]:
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
