import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, mean_absolute_error, r2_score, top_k_accuracy_score

import augenc
from augenc.data.target import Classes, Numbers, Tags, target_from_table
from augenc.evaluation.predictions import Predictions
from augenc.fitting.estimators import Ridge, vote


def test_classes_are_in_natural_order_and_other_cells_are_unlabelled():
    target = Classes.of(["c10", "c2", "", None, "c2"])
    labels = target.encode(["c10", "", "c2", None, "new"])
    assert target.names == ("c2", "c10") and labels.tolist() == [1, -1, 0, -1, -1]
    assert target.is_labelled(labels).tolist() == [True, False, True, False, False]
    assert target_from_table(json.loads(json.dumps(target.table()))) == target


def test_ideal_outputs_are_right_and_sure():
    target, labels = Classes(("a", "b", "c")), torch.tensor([2, 0, 0, 1])
    outputs = target.ideal_outputs(labels)
    assert target.decide(outputs).equal(labels) and target.merit(outputs, labels).sum() == 4
    assert target.loss(outputs, labels) < 1e-3 < target.loss(outputs, labels, smoothing=0.1)
    assert target.answer(target.estimates(outputs)[0]) == {"label": "c", "confidence": pytest.approx(1, abs=1e-3)}


def test_scores_agree_with_scikit_learn():
    rng = torch.Generator().manual_seed(0)
    scores, labels = torch.randn(200, 9, generator=rng), torch.randint(8, (200,), generator=rng)
    found = augenc.classification_scores(scores, labels)
    assert {type(value) for value in found.values()} == {float}
    assert found == pytest.approx(
        {
            "top1": top_k_accuracy_score(labels, scores, k=1, labels=range(9)),
            "top5": top_k_accuracy_score(labels, scores, k=5, labels=range(9)),
            "macro_f1": f1_score(labels, scores.argmax(dim=1), average="macro"),
        }
    )


def numbers_for(labels):
    return Numbers.named([f"n{k}" for k in range(labels.shape[1])]).scaled_to(labels)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.sampled_from([0.0, 1.0, np.nan])] * 3), min_size=1, max_size=8))
def test_numbers_and_tags_come_back_from_their_text_and_their_table(rows):
    marks = torch.tensor(rows)
    for target, labels in (Tags.of(["a b;c;d"]).scaled_to(marks), marks), (numbers_for(marks), marks * -1.25e-7):
        torch.testing.assert_close(target.encode(target.texts(labels)), labels, equal_nan=True, atol=0, rtol=1e-6)
        assert target_from_table(json.loads(json.dumps(target.table(), allow_nan=False))).table() == target.table()


@pytest.mark.parametrize(
    ("kind", "cells", "texts"),
    [
        (Numbers, ["1,5", "−2", "", "n/a", "3E+2", "'-4"], ["1.5", "-2", "", "", "300", "-4"]),
        (Numbers, ["1.234,5", "2 000", "7,25"], ["1234.5", "2000", "7.25"]),
        (Numbers, ["a=1; b=2,5", "b=3", ""], ["a=1;b=2.5", "a=;b=3", ""]),
        (Tags, ["sea; sky", "sky", "", "None"], ["sea;sky", "sky", "", "none"]),
        (Tags, ["['sky', 'red sea']", "[]"], ["red sea;sky", "none"]),
        (Tags, ['{"choices": ["sky", "sea"]}', "sea"], ["sea;sky", "sea"]),
        (Tags, ["sea sky", "sea", "sky", "sky tree", "tree"], ["sea;sky", "sea", "sky", "sky;tree", "tree"]),
        (Tags, ["red sea", "blue sky"], ["red sea", "blue sky"]),
    ],
)
def test_labels_as_people_write_them(kind, cells, texts):
    assert kind.tidied(cells, str) == texts == kind.tidied(texts, str)


@pytest.mark.parametrize(("cells", "cause"), [(["1", "12 kg"], "row 1.*no.* number"), (["998", "1,024"], "thousands")])
def test_a_number_that_could_be_misread_is_refused(cells, cause):
    with pytest.raises(augenc.AugencError, match=cause):
        Numbers.tidied(cells, "row {}".format)


def test_scores_of_numbers_and_tags_agree_with_scikit_learn_on_the_known_values():
    rng = torch.Generator().manual_seed(0)
    outputs, is_known = torch.randn(200, 3, generator=rng), torch.rand(200, 3, generator=rng) > 0.2
    noisy = (outputs + torch.randn(200, 3, generator=rng)).where(is_known, torch.nan)

    def mean_of(score, labels, answers):
        return pytest.approx(
            np.mean([score(a[k], b[k]) for a, b, k in zip(labels.T, answers.T, is_known.T, strict=True)])
        )

    target = numbers_for(values := 50 + 9 * noisy)
    said = target.estimates(outputs)
    wanted = {"mae": mean_of(mean_absolute_error, values, said), "r2": mean_of(r2_score, values, said)}
    assert target.metrics(outputs, values) == wanted
    marks = noisy.sign().clamp(min=0).where(is_known, torch.nan)
    wanted = {
        "map": mean_of(average_precision_score, marks, outputs),
        "macro_f1": mean_of(f1_score, marks, outputs > 0),
    }
    assert Tags.of(["a;b;c"]).metrics(outputs, marks) == wanted


@pytest.mark.parametrize("count", [6, 25, 300])
def test_intervals_of_numbers_hold_nine_in_ten_new_values(count):
    rng, shares = torch.Generator().manual_seed(0), []
    for _ in range(150):
        held, new = torch.randn(count + 100, 1, generator=rng).split([count, 100])
        target = Numbers.named(["x"]).calibrated(0 * held, held)
        shares.append(target.reliability(0 * new, new)["coverage"])
    assert 0.88 < np.mean(shares) < 0.94


def test_counts_that_pile_up_at_zero_are_never_answered_below_it():
    labels = torch.tensor([0.0] * 9 + [1, 2, 3, 5])[:, None]
    target = numbers_for(labels).calibrated(torch.zeros(13, 1), labels)
    assert target.answer(target.estimates(torch.tensor([-3.0]))).items() >= {"value": 0, "low": 0}.items()
    assert target.estimates(torch.tensor([9.0])) > 5


def test_each_tag_gets_the_threshold_that_parts_it_best():
    outputs, labels = (
        torch.tensor([[-4.0, 1], [-3, 2], [-1, 3], [-0.5, 4]]),
        torch.tensor([[0.0, 0], [0, 0], [1, 0], [1, 1]]),
    )
    target = Tags.of(["rare;keen"]).calibrated(outputs, labels)
    assert target.decide(outputs).equal(labels) and target.thresholds[0] < 0.5 < 0.95 < target.thresholds[1]


def test_a_missing_value_teaches_nothing():
    rng = torch.Generator().manual_seed(0)
    features = torch.randn(300, 4, generator=rng)
    values = 10 + features @ torch.randn(4, 2, generator=rng)
    labels = values.clone()
    labels[:240, 0], labels[240:, 1] = torch.nan, torch.nan
    target = numbers_for(labels)
    said = target.estimates(Ridge(target, [1e-5]).fit(features, labels, 1e-5)(features))
    torch.testing.assert_close(said, values, atol=0.01, rtol=0)
    votes = target.estimates(vote(features[:9], features, labels, target, k=300, temperature=1e3))
    torch.testing.assert_close(votes, labels.nanmean(dim=0).expand(9, 2), atol=0.01, rtol=0)
    target.loss(outputs := torch.zeros(300, 2, requires_grad=True), labels).backward()
    assert (outputs.grad != 0).equal(~labels.isnan())


@pytest.mark.parametrize("groups", [8, 240])
def test_intervals_of_the_mean_error_hold_the_true_one(groups):
    rng, hits, ids = np.random.default_rng(0), [], np.arange(240).astype(str)
    for _ in range(60):
        owners = np.arange(240) % groups
        labels = torch.tensor(rng.normal(size=groups)[owners] + rng.normal(size=240)).float()[:, None]
        answers = Predictions(Numbers.named(["x"]), 0 * labels, labels, ids, owners.astype(str), ids, 0 * owners)
        low, high = answers.score()["mae_interval"]
        hits.append(low < 2 / np.pi**0.5 < high and high - low < 1.5)
    assert np.mean(hits) >= 0.85


def test_a_choice_among_numbers_does_not_buy_a_little_mae_with_much_r2():
    """Of like samples, 52% are 0 and the others 1. The median has the least `mae`, and an `r2` of -0.92."""
    labels = (torch.arange(100) >= 52).float()[:, None]
    target = Numbers.named(["share"]).scaled_to(labels)
    answers = torch.linspace(0, 1, 101)
    errors = [target.errors(target.ideal_outputs(each.expand(100, 1)), labels).mean() for each in answers]
    assert 0.4 < answers[torch.stack(errors).argmin()] <= 0.48
