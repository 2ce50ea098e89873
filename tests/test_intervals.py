"""Simulations in which the true score is known."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from augenc.data.target import Classes
from augenc.data.uncertainty import ABOVE_CHANCE_KEYS, INTERVAL_KEYS, Uncertainty

UNEQUAL = [400, 100, 50, 20, 20, 10]
# Each class's share of the samples, and how often a typical subject's are answered right.
EVEN, RARE = ([0.25] * 4, [0.75] * 4), ([0.7, 0.2, 0.06, 0.03, 0.01], [0.9, 0.8, 0.6, 0.6, 0.5])


def answers(labels, predicted, groups, sources=None):
    ids = np.arange(len(labels))
    return Uncertainty(labels, predicted, ids, groups, ids if sources is None else sources)


def scores_of(found):
    target = Classes.numbered(max(found.labels.max(), found.predicted.max()) + 1)
    return target.metrics(target.ideal_outputs(torch.from_numpy(found.predicted)), torch.from_numpy(found.labels))


def drawn(rng, labels, groups, recalls, spread):
    """Subjects differ by `spread` on the logit scale. A wrong answer names the next class."""
    chances = expit(logit(recalls)[labels] + spread * rng.normal(size=groups.max() + 1)[groups])
    return answers(labels, np.where(rng.random(len(labels)) < chances, labels, (labels + 1) % len(recalls)), groups)


def true_scores(shares, recalls, spread):
    points, weights = np.polynomial.hermite_e.hermegauss(30)
    right = shares * (expit(logit(recalls)[:, None] + spread * points) @ weights / weights.sum())
    return {"top1": right.sum(), "macro_f1": np.mean(2 * right / (shares + right + np.roll(shares - right, 1)))}


def simulated(sizes, classes, spread, trials):
    """By measure: how often the interval holds the truth, how often equals are told apart, and the mean width."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    shares, recalls = map(np.array, classes)
    truth, rows = true_scores(shares, recalls, spread), []
    for _ in range(trials):
        labels = rng.choice(len(shares), len(groups), p=shares)
        ours, theirs = (drawn(rng, labels, groups, recalls, spread) for _ in range(2))
        scores, others, reach = scores_of(ours), scores_of(theirs), ours.paired_margins(theirs)
        found = ours.of_scores(scores)
        ends = {measure: found[key] for measure, key in INTERVAL_KEYS.items() if key in found}
        rows.append(
            [(a <= truth[m] <= b, abs(scores[m] - others[m]) > reach[m], b - a) for m, (a, b) in ends.items()],
        )
    return np.mean(rows, axis=0).T


@pytest.mark.parametrize(
    ("sizes", "classes", "spread", "widest"),
    [
        (UNEQUAL, EVEN, 0.6, 0.45),
        ([1] * 300, RARE, 0, 0.35),
        ([26, 26], EVEN, 0.6, 0.85),
        *(
            pytest.param(*design, marks=pytest.mark.slow)
            for design in [
                (UNEQUAL, RARE, 0.6, 0.6),
                ([300, 300, 10, 10, 10, 10, 10, 10], EVEN, 0.6, 0.45),
                ([200, 40, 20], EVEN, 0.6, 0.6),
                ([20] * 20, RARE, 0.6, 0.35),
            ]
        ),
    ],
)
def test_intervals_hold_the_truth_and_verdicts_are_rarely_false(sizes, classes, spread, widest):
    covered, false_verdicts, width = simulated(sizes, classes, spread, trials=250)
    assert covered.min() >= 0.92 and false_verdicts.max() <= 0.06 and width.max() <= widest


@pytest.mark.parametrize("classes", [2, 4, 13])
@pytest.mark.parametrize("wrong", [range(42, 52), range(0, 50, 5)])
def test_42_of_52_is_above_chance_though_two_subjects_leave_the_interval_wide(classes, wrong):
    labels = np.arange(52) % classes
    found = answers(labels, (labels + np.isin(np.arange(52), wrong)) % classes, np.arange(52) // 26)
    result = found.of_scores(scores_of(found))
    assert result["above_chance"] and result["macro_f1_above_chance"]


@pytest.mark.parametrize(
    ("groups", "labels", "alike"),
    [
        (np.arange(52) // 26, np.arange(52) % 2, np.arange(52)),
        (np.arange(80) // 20, np.arange(80) // 40, np.arange(80) // 20),
        (np.arange(180) // 90, np.arange(180) // 30 % 3, np.arange(180) // 30),
    ],
    ids=["files", "a label per subject", "windows of a few recordings"],
)
def test_guesses_are_rarely_called_above_chance(groups, labels, alike):
    """Samples that are `alike` mostly get the same guess."""
    rng, classes, called = np.random.default_rng(0), labels.max() + 1, []
    for _ in range(250):
        shared, own = rng.integers(classes, size=(2, len(labels)))
        found = answers(labels, np.where(rng.random(len(labels)) < 0.8, shared[alike], own), groups, alike)
        result = found.of_scores(scores_of(found))
        called.append([result[key] for key in ABOVE_CHANCE_KEYS.values() if key in result])
    assert np.mean(called, axis=0).max() <= 0.06
