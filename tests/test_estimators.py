"""The estimators agree with scikit-learn, and give on large data, in parts, what they would give at once."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.preprocessing import scale

import augenc
from augenc.data.samples import Samples
from augenc.data.target import Classes
from augenc.fitting import estimators, tuning
from augenc.fitting.estimators import Logistic, Ridge, linear_estimator

FIVE = Classes.numbered(5)


def classes_in_noise(count):
    rng = torch.Generator().manual_seed(count)
    labels = torch.randint(5, (count,), generator=rng)
    return 100 + 3 * (F.one_hot(labels, 12) + torch.randn(count, 12, generator=rng)), labels


def test_logistic_regression_agrees_with_scikit_learn():
    features, labels = classes_in_noise(150)
    reference = LogisticRegression(C=1 / (0.01 * 150), tol=1e-8).fit(scale(features.double()), labels)
    probe = linear_estimator(FIVE).fit(features, labels, 0.01)
    np.testing.assert_allclose(probe(features).softmax(1), reference.predict_proba(scale(features.double())), atol=0.01)
    torch.testing.assert_close(F.linear(features, *probe.affine()), probe(features), atol=1e-3, rtol=0)


@pytest.mark.parametrize("count", [8, 40])
@pytest.mark.parametrize("relative", [False, True])
def test_ridge_agrees_with_scikit_learn_with_few_or_many_samples(count, relative):
    features, labels = classes_in_noise(count)
    (probe,) = Ridge(FIVE, [0.1], relative=relative).path(features, labels)
    reference = ReferenceRidge(1.2 if relative else count).fit(x := scale(features.double()), 10 * np.eye(5)[labels])
    np.testing.assert_allclose(probe(features), reference.predict(x), atol=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "squares"])
def test_a_probe_that_is_fitted_in_chunks_is_the_same(loss, monkeypatch):
    (features, labels), estimator = classes_in_noise(2000), linear_estimator(FIVE, loss)
    whole = estimator.fit(features, labels, 0.01)(features).softmax(dim=1)
    for name in ("MANY", "ROWS_AT_ONCE"):
        monkeypatch.setattr(estimators, name, 300)
    in_chunks = estimator.fit(features, labels, 0.01)(features).softmax(dim=1)
    torch.testing.assert_close(in_chunks, whole, atol=0.01, rtol=0)


@pytest.mark.parametrize("decays", [[0.1, 0.001], [0]])
def test_a_whitened_probe_finds_the_same_minimum(decays, monkeypatch):
    features, labels = classes_in_noise(2000)
    features = torch.cat([features.cumsum(dim=1), features[:, :1], torch.ones(2000, 1)], dim=1)  # singular, too
    monkeypatch.setattr(estimators, "ITERATIONS", 1000)
    plain = Logistic(FIVE, decays).refit(features, labels, decays[-1])(features).softmax(dim=1)
    monkeypatch.setattr(estimators, "ITERATIONS", 15)
    monkeypatch.setattr(estimators, "COSTLY", 0)
    whitened = Logistic(FIVE, decays).refit(features, labels, decays[-1])(features).softmax(dim=1)
    assert (whitened - plain).abs().mean() < 0.003


def test_a_whitened_probe_goes_on_where_the_loss_is_small(monkeypatch):
    rng = torch.Generator().manual_seed(0)
    labels = (torch.arange(4000) < 12).long()
    features = 5 * labels[:, None] * torch.eye(16)[0] + torch.randn(4000, 16, generator=rng)

    def objective():
        probe = linear_estimator(Classes.numbered(2)).fit(features, labels, 1e-4)
        return F.cross_entropy(probe(features), labels) + 1e-4 / 2 * probe.weight.square().sum()

    plain = objective()
    monkeypatch.setattr(estimators, "COSTLY", 0)
    assert objective() < 1.05 * plain


def test_features_that_are_not_finite_are_refused():
    features, labels = classes_in_noise(20)
    features[3, 4] = torch.nan
    with pytest.raises(augenc.AugencError, match="not finite"):
        linear_estimator(FIVE, "squares").fit(features, labels, 0.1)


def test_the_tuner_finds_the_features_with_signal_and_a_tie_goes_to_the_first():
    (features, labels), ridge = classes_in_noise(400), linear_estimator(FIVE, "squares")
    candidates = [(features[:, 5:], ridge), (features, ridge), (features, ridge)]
    choice = tuning.tune(candidates, labels, [(np.arange(300), np.arange(300, 400))])
    assert choice.place == 1 and 0.35 < choice.merit < 0.7
    assert tuning.tune(candidates, labels, []) == (0, 0.1, 0)


def test_decays_are_tried_stronger_on_a_part_of_the_samples(monkeypatch):
    (features, labels), keys, blank = classes_in_noise(600), torch.arange(600), np.full(600, "", object)
    samples = Samples(None, keys, keys, labels, blank, blank, keys)
    for name, value in {"MANY": 300, "MOST_TO_TUNE_ON": 50}.items():
        monkeypatch.setattr(tuning, name, value)
    tried, tune = [], tuning.tune
    monkeypatch.setattr(tuning, "tune", lambda each, *rest: tried.extend(each[0][1].decays) or tune(each, *rest))
    train, val = samples.subset(keys < 400), samples.subset(keys < 0)
    probe = tuning.fit_probe(lambda part: features[part.keys], train, val, linear_estimator(FIVE, "squares"))
    assert probe.decay in estimators.DECAYS and tried[0] == pytest.approx(0.1 * 400 / 75, rel=0.1)


def test_neighbours_are_found_across_blocks(monkeypatch):
    (queries, _), (gallery, _) = classes_in_noise(30), classes_in_noise(103)
    monkeypatch.setattr(estimators, "GALLERY_AT_ONCE", 10)
    monkeypatch.setattr(estimators, "QUERIES_AT_ONCE", 7)
    expected = F.cosine_similarity((queries - gallery.mean(0))[:, None], gallery - gallery.mean(0), dim=2).topk(15)
    torch.testing.assert_close(estimators.neighbours(queries, gallery, 15), tuple(expected))


@pytest.mark.parametrize("width", [5, 60])
def test_a_balanced_ridge_is_that_of_scikit_learn(width):
    from sklearn import linear_model

    x, labels = (
        torch.randn(40, width, generator=torch.Generator().manual_seed(0)).double(),
        (torch.arange(40) % 8).clamp(max=2),
    )
    probe = Ridge(target := Classes.numbered(3), [0.1], balance=1).fit(x, labels, 0.1)
    scaled, weights = x / x.std(dim=0, correction=0), 40 / 3 / labels.bincount()[labels]
    reference = linear_model.Ridge(alpha=40).fit(scaled, target.ideal_outputs(labels), weights)
    assert probe(x).numpy() == pytest.approx(reference.predict(scaled), abs=1e-4)
