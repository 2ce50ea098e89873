from types import SimpleNamespace

import numpy as np
import pytest
import torch

from augenc.cli.results import text_chart
from augenc.data.target import Classes
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import comparison, result_of, with_intervals
from augenc.evaluation.verdict import Bar, Verdict, verdict_between, verdict_on
from augenc.report.tables import score_tables

COUNT, CLASSES = 96, 6


def scored(right, last=False):
    """A classifier that gets the first, or the last, `right` of 96 samples."""
    labels = torch.arange(COUNT) % CLASSES
    is_right = torch.arange(COUNT) >= COUNT - right if last else torch.arange(COUNT) < right
    logits = torch.eye(CLASSES)[torch.where(is_right, labels, (labels + 1) % CLASSES)]
    return with_intervals(result_of(Predictions.of(Classes.numbered(CLASSES), logits, labels))) | {
        "split": "test",
        "skipped": 0,
    }


def a_run(start="random", steps=10):
    record = SimpleNamespace(start=start, spec=SimpleNamespace(modality="video"), classes=list("abcdef"))
    return SimpleNamespace(record=record, saved_step=lambda: steps)


def linear(right, over="random_init", **others):
    result = scored(right) | others
    return {"linear": result | ({"gain": comparison(result, result[over], over, "top1")} if over in others else {})}


@pytest.mark.parametrize(
    ("results", "run", "claim"),
    [
        (linear(80, random_init=scored(40)), a_run(), "Training helped: linear top1 is 0.833"),
        (linear(50, random_init=scored(45, last=True)), a_run(), "The effect of training is unclear"),
        (linear(22, random_init=scored(17)), a_run(), "The score cannot be told from chance"),
        (linear(16, random_init=scored(0)), a_run(), "The score is at or below chance"),
        (linear(60, "start", start=scored(90), random_init=scored(20)), a_run("run"), "Training made things worse"),
        (linear(90, "start", start=scored(90), random_init=scored(20)), a_run("run", 0), "This run has no training"),
        (linear(90, "start", random_init=scored(20)), a_run("pretrained"), "Scored without its baseline"),
        (linear(0, random_init=scored(0), unknown_class=COUNT), a_run(), "No class of the test split"),
        ({"effective_rank": {"rank": 3.0, "split": "test"}}, a_run(), "None of these protocols classifies"),
    ],
)
def test_the_verdict_claims_no_more_than_the_scores_show(results, run, claim):
    lines = verdict_on(results, run).lines
    assert lines[0].startswith(claim) and ("helped" in " ".join(lines)) == ("helped" in claim)


def test_a_better_rival_is_in_the_lead_sentence_and_one_left_out_is_named():
    results, forest = linear(72, random_init=scored(40)), scored(90)
    results["linear"]["lead"] = lead = comparison(results["linear"], forest, "forest", "top1")
    rivals = {"scores": {"raw": scored(30), "forest": forest}, "best": "forest", "left_out": {"rocket": "Install it."}}
    results["rivals"] = rivals | {"split": "test", "skipped": 0}
    verdict, (low, high) = verdict_on(results, a_run()), 100 * np.array(lead["interval"])
    assert verdict.lines[0].endswith(
        f"but it is worse than the best rival, forest (-18.8 points, 95% interval {low:.1f} to {high:.1f})."
    )
    assert verdict.lines[1:] == ["The rival rocket is left out. Install it."] and verdict.chance == pytest.approx(1 / 6)
    assert [bar.label for bar in verdict.bars] == ["augenc", "rival forest", "rival raw", "random weights"]
    own, theirs = score_tables(results, a_run())
    assert [row[0] for row in own.rows] == ["linear top1", "linear top5", "linear macro_f1"]
    assert theirs.rows[2][:2] == ("forest top1", 90 / 96)
    alone = verdict_on({"rivals": results["rivals"]}, a_run())
    assert alone.lines[0].startswith("The best rival is forest: top1 is 0.938") and len(alone.bars) == 2


def test_a_run_wins_only_if_it_is_clear_of_every_other():
    def lead(**results):
        return verdict_between(results, "linear", "top1").lines[0]

    assert lead(a=scored(48), b=scored(60)).startswith("'b' scores best")  # though their own intervals overlap
    assert lead(a=scored(48), b=scored(60), c=scored(47, last=True)).startswith("No run is clearly best")


def test_the_text_chart_puts_each_mark_at_its_value_and_fits_a_narrow_terminal():
    verdict = Verdict([], [Bar("augenc", "ours", 0.8, 0.7, 0.9)], chance=0.2)
    track = next(text_chart(verdict, 100)).split("|")[1]
    assert (track.index(":"), track.index("-"), track.index("o"), track.rindex("-"), len(track)) == (10, 35, 40, 45, 51)
    assert max(map(len, "\n".join(text_chart(verdict, 40)).splitlines())) == 40
