"""95% intervals of scores, and of paired differences between them.

Each group, such as a subject, is left out in turn (a jackknife), and Student's t allows for how few they are. A
bootstrap of so few would be too narrow.
"""

from typing import Any

import numpy as np

from augenc.evaluation.answers import Answers

INTERVAL_KEYS = {"top1": "interval", "macro_f1": "macro_f1_interval"}
CHANCE_KEYS = {"top1": "chance", "macro_f1": "macro_f1_chance"}
MOST_GROUPS = 1000  # more are merged
NORMAL_QUANTILE = 1.959964


def uncertainty(scores: dict[str, Any], answers: Answers) -> dict[str, Any]:
    """The count, and for each measure its interval and what guessing gets."""
    count, without = answers.sample_count, _without_each_group(answers)
    found: dict[str, Any] = {"samples": count, "groups": len(np.unique(answers.groups))}
    classes = np.unique(answers.labels, return_counts=True)[1]
    chances = {"top1": float(classes.max() / classes.sum()), "macro_f1": 1 / len(classes)}
    for measure in (measure for measure in INTERVAL_KEYS if measure in scores):
        score, variance = float(scores[measure]), _variance(without[measure])
        # Groups that happen to agree must not narrow it below that of independent samples.
        low, high = wilson(score, count)
        if variance > 0 and 0 < score < 1:
            by_group = wilson(score, score * (1 - score) / variance, _t_quantile(len(without[measure])))
            low, high = min(low, by_group[0]), max(high, by_group[1])
        found |= {CHANCE_KEYS[measure]: chances[measure], INTERVAL_KEYS[measure]: [low, high]}
    return found


def wilson(share: float, count: float, quantile: float = NORMAL_QUANTILE) -> tuple[float, float]:
    weight = quantile**2 / count
    middle = (share + weight / 2) / (1 + weight)
    reach = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return max(0.0, min(share, middle - reach)), min(1.0, max(share, middle + reach))


def paired_reach(ours: Answers, theirs: Answers) -> dict[str, float]:
    """Half the width of the interval around each measure's difference."""
    count, reach = ours.sample_count, dict.fromkeys(INTERVAL_KEYS, 0.0)
    for groups in (ours.groups, ours.samples):
        mine, other = _without_each_group(ours, groups), _without_each_group(theirs, groups)
        for measure in reach:
            # One more disagreement, and half a sample for whole counts: else five wins without a loss would be proof.
            deviation = (_variance(mine[measure] - other[measure]) + 1 / count**2) ** 0.5
            reach[measure] = max(reach[measure], _t_quantile(len(mine[measure])) * deviation + 0.5 / count)
    return reach


def scores_by_subject(answers: Answers) -> dict[str, dict[str, float]]:
    found = {}
    for subject in sorted(set(answers.subjects.tolist()) - {""}):
        own = answers.subset(answers.subjects == subject)
        scores = _scores(*_counts(own, np.zeros(len(own.labels), int)))
        found[subject] = {measure: float(score[0]) for measure, score in scores.items()} | {"samples": own.sample_count}
    return found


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


def _without_each_group(answers: Answers, groups: np.ndarray | None = None) -> dict[str, np.ndarray]:
    numbers = np.unique(answers.groups if groups is None else groups, return_inverse=True)[1] % MOST_GROUPS
    right, involved = _counts(answers, numbers)
    return _scores(right.sum(axis=0) - right, involved.sum(axis=0) - involved)


def _variance(without_each: np.ndarray) -> float:
    return float((len(without_each) - 1) * without_each.var())


def _t_quantile(groups: int) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(max(1, groups - 1), 0.975))
