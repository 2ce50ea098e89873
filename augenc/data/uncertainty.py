"""95% intervals of a model's scores and of differences between models, and the test against chance.

An interval is for new groups, such as subjects, and Student's t allows for how few were scored. A bootstrap of so few
would be too narrow.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

MEANINGS = {
    "top1": "the share of right answers, from 0 to 1",
    "mae": "the mean absolute error",
    "r2": "the share of the variance that is explained: 1 is perfect, and guessing the mean gets 0",
    "map": "the average precision, averaged over the tags, from 0 to 1",
    "macro_f1": "the F1 score, averaged over the classes, from 0 to 1",
}
RANGES = dict.fromkeys(MEANINGS, (0.0, 1.0)) | {"mae": (0.0, math.inf), "r2": (-math.inf, 1.0)}
# By measure: the keys beside it in a result.
INTERVAL_KEYS, CHANCE_KEYS, ABOVE_CHANCE_KEYS = (
    {measure: key if measure == "top1" else f"{measure}_{key}" for measure in MEANINGS}
    for key in ("interval", "chance", "above_chance")
)
MOST_RESCORED = 30  # groups, where each is left out by scoring all the others again
MOST_GROUPS = 1000  # more are merged
NORMAL_QUANTILE = 1.959964


class Jackknife(NamedTuple):
    """A score on all answers, the same without each of G groups [G], and the samples in each group [G]."""

    whole: float
    without: np.ndarray
    sizes: np.ndarray

    def less(self, other: "Jackknife") -> "Jackknife":
        return Jackknife(self.whole - other.whole, self.without - other.without, self.sizes)

    @property
    def variance(self) -> float:
        return float((len(self.without) - 1) * self.without.var())

    @property
    def bias(self) -> float:
        return float((len(self.without) - 1) * (self.without.mean() - self.whole))


@dataclass(frozen=True)
class Uncertainty:
    """How sure a classifier's scores of M answers are. With several draws of labels, a sample has several.

    Attributes:
        labels: The true classes, [M].
        predicted: The classes that were answered, [M].
        ids: The sample that each answer is about, [M].
        groups: Answers of one group are not independent, [M].
        sources: The recording that each sample is a part of, or else the sample itself, [M].
    """

    labels: np.ndarray
    predicted: np.ndarray
    ids: np.ndarray
    groups: np.ndarray
    sources: np.ndarray

    def of_scores(self, scores: Mapping[str, float]) -> dict[str, Any]:
        """The counts, and for each measure its interval, what guessing gets, and whether the score is above that."""
        found: dict[str, Any] = {"samples": self._count, "groups": len(np.unique(self.groups))}
        sizes = np.unique(self.labels, return_counts=True)[1]
        for measure, chance in {"top1": float(sizes.max() / sizes.sum()), "macro_f1": 1 / len(sizes)}.items():
            low, high = self._interval(measure, score := scores[measure])
            is_above = low > chance or (score > chance and self._beats_guessing(chance if measure == "top1" else 0))
            found |= {CHANCE_KEYS[measure]: chance, INTERVAL_KEYS[measure]: [low, high]}
            found[ABOVE_CHANCE_KEYS[measure]] = is_above
        return found

    def paired_margins(self, other: Self) -> dict[str, float]:
        """Half the width of the interval around each measure's difference. `other` answers for the same samples."""
        count, margins = self._count, {}
        # One more disagreement, for F1 in each class, and half a sample for whole counts: else five wins without a
        # loss would be proof, and so would one win in a rare class.
        sizes = np.unique(self.labels, return_counts=True)[1] * count / len(self.labels)
        one_more = {"top1": 1 / count**2, "macro_f1": float(((len(sizes) * (sizes + 1)) ** -2.0).sum())}
        for measure in one_more:
            by_group = self._by_group[measure].less(other._by_group[measure])
            by_sample = self._by_sample[measure].less(other._by_sample[measure])
            spreads = _spread(by_group, by_sample), _spread(by_sample, by_sample)
            widest = max(quantile * (variance + one_more[measure]) ** 0.5 for variance, quantile in spreads)
            margins[measure] = widest + 0.5 / count
        return margins

    def _interval(self, measure: str, score: float) -> tuple[float, float]:
        by_sample = self._by_sample[measure]
        # Groups that happen to agree must not narrow it below that of independent samples.
        low, high = wilson(score, self._count)
        variance, quantile = _spread(self._by_group[measure], by_sample)
        if variance > 0 and 0 < score < 1:
            grouped = wilson(score, score * (1 - score) / variance, quantile)
            low, high = min(low, grouped[0]), max(high, grouped[1])
        if measure == "macro_f1":
            below, above = self._margins_by_class()
            between = quantile * max(0.0, variance - by_sample.variance) ** 0.5
            low = min(low, max(0.0, score - float(np.hypot(below, min(between, score - low)))))
            high = max(high, score + float(np.hypot(above, min(between, high - score))))
            high = min(1.0, high + max(0.0, -by_sample.bias))  # classes of a few samples pull F1 down
        unseen = self._unseen_share()
        return min(low, score * (1 - unseen)), max(high, score + (1 - score) * unseen)

    def _margins_by_class(self) -> tuple[float, float]:
        """How far macro F1 may lie below and above its value, from Wilson's interval of each class.

        A rare class with all or none of its samples right seems certain to the jackknife, and is far from it.
        """
        right, involved = (counts[0] for counts in self._counts(np.zeros(len(self.labels), int)))
        draws, margins = len(self.labels) / self._count, []
        for hits, cases in zip(right[involved > 0], (involved - right)[involved > 0], strict=True):
            overlaps = np.array([hits / cases, *wilson(hits / cases, cases / draws)])
            f1 = 2 * overlaps / (1 + overlaps)
            margins.append(f1[1:] - f1[0])
        below, above = np.linalg.norm(margins, axis=0) / len(margins)
        return float(below), float(above)

    def _unseen_share(self) -> float:
        """The share of groups that may go the other way altogether, although no scored group did.

        A group that has one label, as a patient does, tends to be right or wrong as a whole. Otherwise it is 0.
        """
        groups = _numbers(self.groups)
        count, labelled = groups.max() + 1, len(np.unique(groups * self._classes + self.labels))
        return float(1 - 0.025 ** (1 / count)) if count == labelled and count <= self._count / 2 else 0.0

    def _beats_guessing(self, floor: float) -> bool:
        """True if, within the scored groups, more answers are right than luck explains, and more than `floor`.

        Luck is what the same answers get when they are shuffled within each group. Parts of one recording that have
        one label may be right or wrong together, so they count as one observation.
        """
        groups, is_right, classes = _numbers(self.groups) % MOST_GROUPS, self.labels == self.predicted, self._classes
        answered = np.bincount(groups * classes + self.predicted, minlength=(groups.max() + 1) * classes)
        luck = answered[groups * classes + self.labels] / np.bincount(groups)[groups]
        expected, count = max(floor, float(luck.mean())), self._count
        units = _numbers(_numbers(self.sources) * classes + self.labels)
        gains = is_right - luck
        sums = np.bincount(units, gains - gains.mean()) / len(gains)
        # Shuffling fits each group's mix of answers, which leaves fewer independent observations.
        free = len(sums) - groups.max()
        if free < 2:
            return False
        variance = max(expected * (1 - expected) / count, (sums**2).sum() * len(sums) / (free - 1))
        return bool(is_right.mean() - expected - 0.5 / count > t_quantile(free, 0.95) * variance**0.5)

    @cached_property
    def _count(self) -> int:
        return len(np.unique(self.ids))

    @property
    def _classes(self) -> int:
        return int(max(self.labels.max(), self.predicted.max())) + 1

    @cached_property
    def _by_group(self) -> dict[str, Jackknife]:
        return self._jackknife(self.groups)

    @cached_property
    def _by_sample(self) -> dict[str, Jackknife]:
        return self._jackknife(self.ids)

    def _jackknife(self, groups: np.ndarray) -> dict[str, Jackknife]:
        """By measure, with each of the `groups` [M] left out in turn."""
        numbers = _numbers(groups) % MOST_GROUPS
        right, involved = self._counts(numbers)
        whole = _scores(right.sum(axis=0, keepdims=True), involved.sum(axis=0, keepdims=True))
        without = _scores(right.sum(axis=0) - right, involved.sum(axis=0) - involved)
        sizes = np.bincount(numbers) * self._count / len(numbers)
        return {measure: Jackknife(float(whole[measure][0]), without[measure], sizes) for measure in whole}

    def _counts(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By group and class, [G, K]: the right answers, and how often the class is the label plus the answer."""
        shape = int(groups.max()) + 1, self._classes

        def tally(classes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(groups * shape[1] + classes, weights, shape[0] * shape[1]).reshape(shape)

        return tally(self.labels, self.labels == self.predicted), tally(self.labels) + tally(self.predicted)


@dataclass(frozen=True)
class JackknifedScores:
    """As `Uncertainty`, for any measures of M answers.

    Attributes:
        scores: A mask of the answers [M] -> their measures.
        guessing: The measures that guessing gets.
    """

    scores: Callable[[np.ndarray], Mapping[str, float]]
    guessing: Mapping[str, float]
    ids: np.ndarray
    groups: np.ndarray

    def of_scores(self, scores: Mapping[str, float]) -> dict[str, Any]:
        found: dict[str, Any] = {"samples": self._count, "groups": len(np.unique(self.groups))}
        for measure, chance in self.guessing.items():
            (least, most), score = RANGES[measure], scores[measure]
            margin, within = (_margin(each[measure]) for each in self._jackknives)
            low, high = max(least, score - max(margin, within)), min(most, score + max(margin, within))
            if (least, most) == (0, 1):  # a few samples that are all right are no proof
                low = min(low, wilson(score, self._count)[0])
            found |= {CHANCE_KEYS[measure]: chance, INTERVAL_KEYS[measure]: [low, high]}
            found[ABOVE_CHANCE_KEYS[measure]] = lead_over(score, chance, measure) > within
        return found

    def paired_margins(self, other: Self) -> dict[str, float]:
        pairs = list(zip(self._jackknives, other._jackknives, strict=True))
        return {name: max(_margin(ours[name].less(theirs[name])) for ours, theirs in pairs) for name in self.guessing}

    @cached_property
    def _count(self) -> int:
        return len(np.unique(self.ids))

    @cached_property
    def _jackknives(self) -> tuple[dict[str, Jackknife], dict[str, Jackknife]]:
        """By group, and by runs of samples within the groups, since neighbouring windows overlap."""
        groups, firsts = _numbers(self.groups), np.unique(self.ids, return_index=True)[1][_numbers(self.ids)]
        by_group = self._left_out(groups % MOST_RESCORED)
        if groups.max() >= MOST_RESCORED:
            return by_group, by_group
        places = _numbers(groups * len(firsts) + firsts)
        return by_group, self._left_out(_numbers(places * MOST_RESCORED // self._count))

    def _left_out(self, parts: np.ndarray) -> dict[str, Jackknife]:
        whole, sizes = self.scores(parts >= 0), np.bincount(parts)
        without = [self.scores(parts != part) for part in range(len(sizes))] if len(sizes) > 1 else [whole]
        return {name: Jackknife(whole[name], np.array([each[name] for each in without]), sizes) for name in whole}


def _margin(jackknife: Jackknife) -> float:
    return t_quantile(len(jackknife.sizes)) * float(jackknife.variance**0.5)


def intervals_in(result: Mapping[str, Any]) -> dict[str, str]:
    """The measures of a result that have an interval, each with the key of that."""
    return {measure: key for measure, key in INTERVAL_KEYS.items() if measure in result and key in result}


def lead_over(score: float, other: float, measure: str) -> float:
    """By how much a score is better than another. An error, which has no upper bound, is better if lower."""
    return other - score if RANGES[measure][1] == math.inf else score - other


def possible_gaps(low: float, high: float, measure: str) -> list[float]:
    """The part of an interval in which the difference of two scores can lie."""
    widest = RANGES[measure][1] - RANGES[measure][0]
    return [max(-widest, float(low)), min(widest, float(high))]


def compare_scores(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], measure: str, margins: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Our scores less theirs, with their intervals and the verdict by `measure`: `better`, `worse` or `unclear`.

    Without paired `margins`, the two sides' own intervals are combined as if they were independent.
    """
    found: dict[str, Any] = {name: ours[name] - theirs[name] for name in intervals_in(ours)}
    for name, key in intervals_in(ours).items():
        (low, high), (their_low, their_high) = ours[key], theirs[key]
        below = margins[name] if margins else np.hypot(ours[name] - low, their_high - theirs[name])
        above = margins[name] if margins else np.hypot(high - ours[name], theirs[name] - their_low)
        found[key] = possible_gaps(found[name] - below, found[name] + above, name)
    low, high = found[INTERVAL_KEYS[measure]]
    return found | {"verdict": "better" if low > 0 else "worse" if high < 0 else "unclear"}


def wilson(share: float, count: float, quantile: float = NORMAL_QUANTILE) -> tuple[float, float]:
    """Wilson's interval of a share. SciPy's takes only whole counts and the normal quantile."""
    weight = quantile**2 / count
    middle = (share + weight / 2) / (1 + weight)
    margin = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return max(0.0, min(share, middle - margin)), min(1.0, max(share, middle + margin))


def t_quantile(count: float, level: float = 0.975) -> float:
    """Student's t for the mean of `count` values."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(max(1, count - 1), level))


def _spread(by_group: Jackknife, by_sample: Jackknife) -> tuple[float, float]:
    """The variance of a score over draws of groups, and the multiple of its root that holds 95% of the draws.

    The jackknife sees too little of a group that holds most of the samples. So a random-effects model also estimates
    how much the groups differ, from all of them alike, and the larger variance counts.
    """
    sizes, variance = by_group.sizes, by_group.variance
    if len(sizes) > 1:
        shares, within = sizes / sizes.sum(), by_sample.variance * sizes.sum()
        offsets = (by_group.whole - by_group.without) * (1 - shares) / shares  # of each group's own score
        # A small group's own score is noisy, so some of what may be noise counts as a difference.
        doubt = (1 / sizes).mean() - np.average(1 / sizes, weights=shares**2)
        between = offsets.var(ddof=1) - within * ((1 / sizes).mean() - doubt / len(sizes) ** 0.5)
        variance = max(variance, float(between * (shares**2).sum() + by_sample.variance))
    return variance, t_quantile(len(sizes))


def _numbers(names: np.ndarray) -> np.ndarray:
    return np.unique(names, return_inverse=True)[1]


def _scores(right: np.ndarray, involved: np.ndarray) -> dict[str, np.ndarray]:
    """Counts [G, K] -> scores [G]."""
    f1 = (2 * right / involved.clip(min=1)).sum(axis=1) / (involved > 0).sum(axis=1).clip(min=1)
    return {"top1": 2 * right.sum(axis=1) / involved.sum(axis=1).clip(min=1), "macro_f1": f1}
