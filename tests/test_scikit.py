"""augenc as scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import augenc

QUICK = {"minutes": 0.002, "offline": True}


def waves(count, seed=0):
    """Series [N, 48], their pace of 1 or 2, and their height."""
    rng, paces = np.random.default_rng(seed), 1 + np.arange(count) % 2
    heights = rng.uniform(1, 3, count)
    return heights[:, None] * np.sin(paces[:, None] * np.arange(48) / 3 + rng.uniform(0, 7, (count, 1))), paces, heights


def test_a_classifier_takes_pandas_objects_and_unlabelled_samples_and_survives_a_pickle(tmp_path):
    (x, paces, _), (new, truth, _) = waves(40), waves(10, seed=1)
    names, index = np.array(["", "slow", "fast"]), np.arange(40)[::-1] + 7
    y = pd.Series(names[paces], index).mask(np.arange(40) >= 24)
    model = augenc.Classifier(modality="sensor", rate=50, **QUICK).fit(
        pd.DataFrame(x, index), y, groups=pd.Series(np.arange(40) // 4, index)
    )
    assert model.classes_.tolist() == ["fast", "slow"] and model.model_.facts["samples"] == 24
    assert model.predict(pd.DataFrame(new)).tolist() == names[truth].tolist() and model.score(x, y) == 1
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(new), model.predict_proba(new))
    assert [row["label"] for row in augenc.predict(model.save(tmp_path / "model"), new)] == names[truth].tolist()


@pytest.mark.slow
def test_a_regressor_gives_several_numbers_with_their_intervals():
    (x, paces, heights), (new, *truth) = waves(80), waves(30, seed=1)
    y = pd.DataFrame({"pace": paces, "height": np.where(np.arange(80) % 5, heights, np.nan)})
    model, truth = augenc.Regressor(**QUICK).fit(x[..., None], y), np.transpose(truth)
    low, high = model.predict_interval(new)
    assert model.score(new, truth) > 0.9 and ((low <= truth) & (truth <= high)).mean() > 0.75 and (high - low).max() < 1


@pytest.mark.slow
def test_in_pipelines_cross_validation_and_searches():
    x, paces, heights = waves(48)
    groups, folds = np.arange(48) // 4, GroupKFold(2)
    pipeline = make_pipeline(FunctionTransformer(np.negative), clone(augenc.Classifier(**QUICK)))
    assert (
        cross_val_score(pipeline, x, paces, groups=groups, cv=folds, params={"classifier__groups": groups}).min() > 0.9
    )
    search = GridSearchCV(augenc.Regressor(**QUICK), {"overrides": [{"data.window": 48}, {"data.window": 2}]}, cv=folds)
    assert search.fit(x, heights, groups=groups).best_params_ == {"overrides": {"data.window": 48}}
    features = augenc.Features(**QUICK).set_output(transform="pandas")
    probe = make_pipeline(features, StandardScaler(), RidgeClassifier())
    assert cross_val_score(probe, list(x), paces, cv=2).min() > 0.9


@pytest.mark.slow
def test_paths_of_pictures_with_tags(tmp_path):
    rng = np.random.default_rng(0)
    marks = pd.DataFrame(rng.random((80, 3)) < [0.5, 0.5, 0], columns=["red", "green", "blue"]).astype(int)
    paths = pd.Series([str(tmp_path / f"{number}.png") for number in range(80)])
    for path, own in zip(paths, marks.values, strict=True):
        Image.fromarray((rng.uniform(0, 90, (16, 16, 3)) + 150 * own).astype(np.uint8)).save(path)
    model = augenc.Classifier(**QUICK).fit(paths[:60], marks[:60])
    assert model.classes_.tolist() == list(marks) and model.score(paths[60:].to_frame(), marks[60:]) >= 0.9
    assert len(augenc.Features(**QUICK).fit(paths).transform(paths[:3])) == 3
    with pytest.raises(augenc.AugencError, match=r"gone\.png"):
        model.predict([paths[0], str(tmp_path / "gone.png")])


@pytest.mark.slow
def test_paths_of_recordings(tmp_path):
    rng, paths, paces = np.random.default_rng(0), [tmp_path / f"{n}.csv" for n in range(16)], np.arange(16) % 2
    for path, pace in zip(paths, paces, strict=True):
        pd.DataFrame(
            {"x": np.sin(np.arange(400) / (2 + 2 * pace) + rng.uniform(0, 7)) + rng.normal(0, 0.1, 400)}
        ).to_csv(path, index=False)
    model = augenc.Classifier(rate=50, **QUICK).fit(paths[:12], paces[:12], groups=np.arange(12) // 2)
    assert model.predict(paths[12:]).tolist() == paces[12:].tolist() and model.model_.facts["subjects"] == 6


@pytest.mark.slow
@parametrize_with_checks(  # some compare two fits, so nothing may be left to the clock
    [kind(minutes=1e-9, offline=True) for kind in (augenc.Classifier, augenc.Regressor)]
    + [augenc.Features(offline=True, overrides={"train.steps": 2})]
)
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setattr("augenc.fitting.forest.TREES", 5)  # trees and kernels are most of each of the many fits
    monkeypatch.setattr("augenc.fitting.frozen.FEW_SERIES", 0)
    monkeypatch.setattr("augenc.fitting.frozen.FEWER_KERNELS", 168)
    check(estimator)
