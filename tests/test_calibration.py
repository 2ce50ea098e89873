"""With few labels, a model is about as sure as it is right."""

import json

import numpy as np
import pytest
import torch

import augenc
from augenc.data.splits import make_folds
from augenc.data.target import Classes
from augenc.fitting.calibration import best_temperature, held_out_logits
from augenc.fitting.estimators import linear_estimator
from augenc.fitting.tuning import tune


def confidence_and_accuracy(seed, count, distance, copies=1, readouts=1, subjects=0, loss="squares"):
    """On new samples of two classes whose means are `distance` deviations apart, after the choices that `fit` makes."""
    rng = np.random.default_rng(seed)

    def draw(count, copies, subjects):
        labels, who = np.arange(count // copies) % 2, np.arange(count // copies) // 2 % max(subjects, 1)
        x = rng.normal(size=(readouts, len(labels), 32)) + distance * (labels[:, None] - 0.5) / 32**0.5
        x += bool(subjects) * rng.normal(size=(readouts, subjects + 1, 2, 32))[:, who, labels]
        rows = rng.permutation(np.arange(len(labels)).repeat(copies))
        x = torch.tensor(x[:, rows] + rng.normal(0, 0.05, (readouts, len(rows), 32))).float()
        return x, torch.tensor(labels[rows]), np.array([f"s{n}" * bool(subjects) for n in who[rows]], dtype=object)

    (x, labels, groups), (new, truth, _) = draw(count, copies, subjects), draw(400, 1, 100 * bool(subjects))
    ridge, estimator = (linear_estimator(Classes.numbered(2), each) for each in ("squares", loss))
    readout, decay = chosen = tune(((each, ridge) for each in x), labels, make_folds(groups, labels.numpy()))[:2]
    held_out = held_out_logits(list(x), labels, groups, estimator, chosen)
    logits = estimator.fit(x[readout], labels, decay)(new[readout])
    probabilities = (logits / best_temperature(*map(torch.cat, zip(*held_out, strict=True)), ridge.target)).softmax(
        dim=1
    )
    return float(probabilities.amax(dim=1).mean()), float((probabilities.argmax(dim=1) == truth).float().mean())


@pytest.mark.parametrize(
    "task",
    [
        {"count": 40, "distance": 2.5, "loss": "logistic"},
        {"count": 20, "distance": 4, "subjects": 4},
        {"count": 80, "distance": 2, "copies": 4},
        {"count": 40, "distance": 0.5, "readouts": 6},
    ],
)
def test_confidence_is_within_a_tenth_of_accuracy_on_average(task):
    confidence, accuracy = np.mean([confidence_and_accuracy(seed, **task) for seed in range(8)], axis=0)
    assert confidence == pytest.approx(accuracy, abs=0.1)


def test_a_plainly_separable_task_is_confident_with_few_labels():
    assert min(confidence_and_accuracy(0, 20, distance=20)) > 0.9


@pytest.mark.parametrize(("count", "most"), [(10, 1.2), (40, 1.8)])
def test_few_right_answers_never_sharpen_much(count, most):
    labels = torch.arange(count) % 2
    assert 1 / best_temperature(0.1 * torch.eye(2)[labels], labels, Classes.numbered(2)) == pytest.approx(
        most, rel=0.06
    )


def test_a_run_that_learned_noise_by_heart_is_not_sure_of_new_samples(tmp_path, caplog):
    x = np.random.default_rng(0).normal(size=(600, 16, 2)).astype(np.float32)
    splits = ["train"] * 98 + ["val"] * 392 + ["test"] * 10  # on a small val, luck would pass for skill
    data = augenc.from_arrays(x[:500], ["a", "b"] * 250, modality="sensor", rate=50, splits=splits)
    config = {"backbone": {"name": "resnet1d", "width": 8}, "train": {"steps": 40, "batch_size": 98, "lr": 0.03}}
    run = augenc.train(config, tmp_path / "run", data=data)

    def confidence():
        return augenc.load_model(run).predict_proba(x[500:]).max(axis=1).mean()

    assert confidence() < 0.6 and "calibrated" not in caplog.text
    record = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(record | {"temperature": 1}))
    assert confidence() > 0.75
