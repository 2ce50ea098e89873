import json

import pytest
import torch
from sklearn.metrics import f1_score, top_k_accuracy_score

import augenc
from augenc.data.target import Classes, Target


def test_classes_are_in_natural_order_and_other_cells_are_unlabelled():
    target = Classes.of(["c10", "c2", "", None, "c2"])
    labels = target.encode(["c10", "", "c2", None, "new"])
    assert target.names == ("c2", "c10") and labels.tolist() == [1, -1, 0, -1, -1]
    assert target.is_labelled(labels).tolist() == [True, False, True, False, False]
    assert Target.from_table(json.loads(json.dumps(target.table()))) == target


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
