"""95% intervals of scores and of paired differences between them, and the test against chance.

An interval is for new groups, such as subjects, and Student's t allows for how few were scored. A bootstrap of so few
would be too narrow.
"""

from typing import Any, NamedTuple

import numpy as np

from augenc.evaluation.answers import Answers

INTERVAL_KEYS = {"top1": "interval", "macro_f1": "macro_f1_interval"}
CHANCE_KEYS = {"top1": "chance", "macro_f1": "macro_f1_chance"}
ABOVE_CHANCE_KEYS = {"top1": "above_chance", "macro_f1": "macro_f1_above_chance"}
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


def uncertainty(scores: dict[str, Any], answers: Answers) -> dict[str, Any]:
    """The count, and for each measure its interval, what guessing gets, and whether the score is above that."""
    count, by_group = answers.sample_count, _jackknife(answers, answers.groups)
    by_sample = _jackknife(answers, answers.samples)
    found: dict[str, Any] = {"samples": count, "groups": len(np.unique(answers.groups))}
    classes = np.unique(answers.labels, return_counts=True)[1]
    chances = {"top1": float(classes.max() / classes.sum()), "macro_f1": 1 / len(classes)}
    unmet = _unmet_share(answers)
    for measure in (measure for measure in INTERVAL_KEYS if measure in scores):
        score, chance = float(scores[measure]), chances[measure]
        # Groups that happen to agree must not narrow it below that of independent samples.
        low, high = wilson(score, count)
        variance, quantile = _spread(by_group[measure], by_sample[measure])
        if variance > 0 and 0 < score < 1:
            grouped = wilson(score, score * (1 - score) / variance, quantile)
            low, high = min(low, grouped[0]), max(high, grouped[1])
        if measure == "macro_f1":
            below, above = _reach_by_class(answers)
            between = quantile * max(0.0, variance - by_sample[measure].variance) ** 0.5
            low = min(low, max(0.0, score - float(np.hypot(below, min(between, score - low)))))
            high = max(high, score + float(np.hypot(above, min(between, high - score))))
            high = min(1.0, high + max(0.0, -by_sample[measure].bias))  # classes of a few samples pull F1 down
        low, high = min(low, score * (1 - unmet)), max(high, score + (1 - score) * unmet)
        is_above = low > chance or (score > chance and _beats_guessing(answers, chance if measure == "top1" else 0))
        found |= {CHANCE_KEYS[measure]: chance, INTERVAL_KEYS[measure]: [low, high]}
        found[ABOVE_CHANCE_KEYS[measure]] = is_above
    return found


def wilson(share: float, count: float, quantile: float = NORMAL_QUANTILE) -> tuple[float, float]:
    weight = quantile**2 / count
    middle = (share + weight / 2) / (1 + weight)
    reach = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return max(0.0, min(share, middle - reach)), min(1.0, max(share, middle + reach))


def paired_reach(ours: Answers, theirs: Answers) -> dict[str, float]:
    """Half the width of the interval around each measure's difference."""
    count, reach = ours.sample_count, {}
    pairs = [(_jackknife(ours, units), _jackknife(theirs, units)) for units in (ours.groups, ours.samples)]
    # One more disagreement, for F1 in each class, and half a sample for whole counts: else five wins without a loss
    # would be proof, and so would one win in a rare class.
    sizes = np.unique(ours.labels, return_counts=True)[1] * count / len(ours.labels)
    one_more = {"top1": 1 / count**2, "macro_f1": float(((len(sizes) * (sizes + 1)) ** -2.0).sum())}
    for measure in INTERVAL_KEYS:
        by_group, by_sample = (mine[measure].less(other[measure]) for mine, other in pairs)
        spreads = _spread(by_group, by_sample), _spread(by_sample, by_sample)
        widest = max(quantile * (variance + one_more[measure]) ** 0.5 for variance, quantile in spreads)
        reach[measure] = widest + 0.5 / count
    return reach


def scores_of(answers: Answers) -> dict[str, float]:
    """Each measure on all the answers together."""
    scores = _scores(*_counts(answers, np.zeros(len(answers.labels), int)))
    return {measure: float(score[0]) for measure, score in scores.items()}


def scores_by_subject(answers: Answers) -> dict[str, dict[str, float]]:
    each = {name: answers.subset(answers.subjects == name) for name in sorted(set(answers.subjects.tolist()) - {""})}
    return {name: scores_of(own) | {"samples": own.sample_count} for name, own in each.items()}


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
        # Small groups show their own scores dimly, so some of what may be their noise counts as a difference.
        dimness = (1 / sizes).mean() - np.average(1 / sizes, weights=shares**2)
        between = offsets.var(ddof=1) - within * ((1 / sizes).mean() - dimness / len(sizes) ** 0.5)
        variance = max(variance, float(between * (shares**2).sum() + by_sample.variance))
    return variance, t_quantile(len(sizes))


def _reach_by_class(answers: Answers) -> tuple[float, float]:
    """How far macro F1 may lie below and above its value, from Wilson's interval of each class.

    A rare class with all or none of its samples right seems certain to the jackknife, and is far from it.
    """
    right, involved = (counts[0] for counts in _counts(answers, np.zeros(len(answers.labels), int)))
    draws, reaches = len(answers.labels) / answers.sample_count, []
    for hits, cases in zip(right[involved > 0], (involved - right)[involved > 0], strict=True):
        overlaps = np.array([hits / cases, *wilson(hits / cases, cases / draws)])
        f1 = 2 * overlaps / (1 + overlaps)
        reaches.append(f1[1:] - f1[0])
    below, above = np.linalg.norm(reaches, axis=0) / len(reaches)
    return float(below), float(above)


def _unmet_share(answers: Answers) -> float:
    """The share of groups that may go the other way altogether, although none of those that were scored did.

    A group that has one label, as a patient does, tends to be right or wrong as a whole. Otherwise it is 0.
    """
    groups = _numbers(answers.groups)
    count, labelled = groups.max() + 1, len(np.unique(groups * (answers.labels.max() + 1) + answers.labels))
    return float(1 - 0.025 ** (1 / count)) if count == labelled and count <= answers.sample_count / 2 else 0.0


def _beats_guessing(answers: Answers, floor: float) -> bool:
    """True if, within the scored groups, more answers are right than luck explains, and more than the share `floor`.

    Luck is what the same answers get when they are shuffled within each group. Parts of one recording that have one
    label may be right or wrong together, so they count as one observation.
    """
    groups, is_right = _numbers(answers.groups) % MOST_GROUPS, answers.labels == answers.predicted
    classes = int(max(answers.labels.max(), answers.predicted.max())) + 1
    answered = np.bincount(groups * classes + answers.predicted, minlength=(groups.max() + 1) * classes)
    luck = answered[groups * classes + answers.labels] / np.bincount(groups)[groups]
    expected, count = max(floor, float(luck.mean())), answers.sample_count
    units = _numbers(_numbers(answers.sources) * classes + answers.labels)
    gains = is_right - luck
    sums = np.bincount(units, gains - gains.mean()) / len(gains)
    # Shuffling fits each group's mix of answers, which leaves fewer independent observations.
    free = len(sums) - groups.max()
    if free < 2:
        return False
    variance = max(expected * (1 - expected) / count, (sums**2).sum() * len(sums) / (free - 1))
    return bool(is_right.mean() - expected - 0.5 / count > t_quantile(free, 0.95) * variance**0.5)


def _numbers(names: np.ndarray) -> np.ndarray:
    return np.unique(names, return_inverse=True)[1]


def _counts(answers: Answers, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By group and class, [G, K]: the right answers, and how often the class is the label plus how often the answer."""
    shape = int(groups.max()) + 1, int(max(answers.labels.max(), answers.predicted.max())) + 1

    def tally(classes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(groups * shape[1] + classes, weights, shape[0] * shape[1]).reshape(shape)

    return tally(answers.labels, answers.labels == answers.predicted), tally(answers.labels) + tally(answers.predicted)


def _scores(right: np.ndarray, involved: np.ndarray) -> dict[str, np.ndarray]:
    """Counts [G, K] -> scores [G]."""
    f1 = (2 * right / involved.clip(min=1)).sum(axis=1) / (involved > 0).sum(axis=1).clip(min=1)
    return {"top1": 2 * right.sum(axis=1) / involved.sum(axis=1).clip(min=1), "macro_f1": f1}


def _jackknife(answers: Answers, groups: np.ndarray) -> dict[str, Jackknife]:
    """By measure, with each of the `groups` [M] left out in turn."""
    numbers = _numbers(groups) % MOST_GROUPS
    right, involved = _counts(answers, numbers)
    whole = _scores(right.sum(axis=0, keepdims=True), involved.sum(axis=0, keepdims=True))
    without = _scores(right.sum(axis=0) - right, involved.sum(axis=0) - involved)
    sizes = np.bincount(numbers) * answers.sample_count / len(numbers)
    return {measure: Jackknife(float(whole[measure][0]), without[measure], sizes) for measure in whole}
