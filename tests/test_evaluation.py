import shutil

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, top_k_accuracy_score
from sklearn.preprocessing import scale

import augenc
from augenc.data.splits import fold_numbers
from augenc.evaluation.probes import fit_tuned
from augenc.evaluation.protocol import decay_folds
from augenc.evaluation.target import evaluation_config
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.views.windows import covering_windows


def spy():
    tasks = []

    @augenc.register
    class Spy(augenc.Protocol):
        name = "spy"

        def run(self, task):
            tasks.append(task)
            return {"count": float(len(task.test))}

    return tasks


def test_scores_agree_with_scikit_learn():
    rng = torch.Generator().manual_seed(0)
    scores, labels = torch.randn(200, 9, generator=rng), torch.randint(8, (200,), generator=rng)
    assert augenc.classification_scores(scores, labels) == pytest.approx(
        {
            "top1": top_k_accuracy_score(labels, scores, k=1, labels=range(9)),
            "top5": top_k_accuracy_score(labels, scores, k=5, labels=range(9)),
            "macro_f1": f1_score(labels, scores.argmax(dim=1), average="macro"),
        }
    )


def test_the_probe_agrees_with_scikit_learn():
    torch.manual_seed(0)
    labels = torch.arange(150) % 3
    features = torch.randn(150, 6) * 5 + labels[:, None] * torch.arange(6)
    reference = LogisticRegression(C=1 / (0.01 * 150), tol=1e-8).fit(scale(features), labels)
    probabilities = fit_tuned((features, labels), [], 3, [0.01])(features).softmax(dim=1)
    np.testing.assert_allclose(probabilities, reference.predict_proba(scale(features)), atol=0.01)


def test_protocols_report_random_weights_beside_the_run(run):
    results = augenc.evaluate(run)
    assert list(results) == ["linear", "knn"]
    for result in results.values():
        assert [result[key] for key in ("top1", "top5", "macro_f1")] == [1, 1, 1]  # the classes are colours
        assert result["random_init"].keys() >= {"top1", "top5", "macro_f1"}


def test_a_probe_leaves_the_encoder_as_it_was_and_the_baseline_is_untrained(run):
    tasks = spy()
    augenc.evaluate(run, ["linear", "spy"])
    saved, (trained, baseline) = augenc.load(run).state_dict(), (task.encoder.state_dict() for task in tasks)
    assert all(trained[key].equal(value) for key, value in saved.items())
    assert not any(baseline[key].equal(value) for key, value in saved.items() if key.startswith("backbone"))


def test_validation_never_reads_the_test_split(run):
    tasks = spy()
    assert augenc.evaluate(run, ["linear", "spy"], split="val")["spy"]["count"] == 18 / 4
    for task in tasks:
        assert set(task.train.paths).isdisjoint(task.test.paths)
        assert task.extracted.keys().isdisjoint(task.corpus.splits["test"].paths)


def test_folds_hold_out_whole_subjects():
    subjects = np.array(list("aabbccddee"), dtype=object)
    folds = fold_numbers(subjects, np.arange(10) % 2, 4)
    assert (folds[::2] == folds[1::2]).all() and set(folds) == {0, 1, 2, 3}


def test_windows_cover_the_video():
    spec = augenc.InputSpec(modality="video", frames=2, stride=3)
    assert covering_windows(torch.tensor([12]), spec, 3)[:, 0].tolist() == [[0, 3], [4, 7], [8, 11]]


def test_embed_gives_the_features_that_evaluation_uses(run, videos):
    tasks = spy()
    augenc.evaluate(run, ["spy"])
    embedded = augenc.embed(run, [videos / "test"])
    assert embedded["paths"].tolist() == tasks[0].test.paths.tolist()
    np.testing.assert_allclose(embedded["features"], tasks[0].features(tasks[0].test).cpu(), atol=1e-4)


def test_unlabelled_data_and_keys_of_training_are_refused(run, videos):
    with pytest.raises(augenc.AugencError, match="needs labels"):
        augenc.evaluate(run, overrides={"data.path": videos / "train" / "red"})
    with pytest.raises(augenc.AugencError, match=r"backbone\.width .* cannot change"):
        augenc.evaluate(run, overrides=["backbone.width=8"])


def test_training_files_in_the_test_split_are_noticed_under_any_name(config, run, videos, tmp_path):
    moved = shutil.copytree(videos, tmp_path / "moved")
    assert "pretrained_on" not in augenc.evaluate(run, ["knn"], {"data.path": moved})["knn"]
    (moved / "train/red/0.mp4").rename(moved / "test/red/new.mp4")
    (moved / "test/red/6.mp4").rename(moved / "train/red/0.mp4")
    assert augenc.evaluate(run, ["knn"], {"data.path": moved})["knn"]["pretrained_on"] == 1
    with pytest.raises(augenc.AugencError, match="not those that it began with"):
        augenc.pretrain(config, run, {"data.path": moved}, resume=True)


def test_that_the_runs_data_has_no_subjects_holds_only_for_that_data(config, videos, tmp_path):
    run = Run.open(augenc.pretrain(config, tmp_path / "run", {"train.steps": 0, "data.find_groups": False}), Registry())
    found = [evaluation_config(run, {"data": {"path": str(path)}}, (), "cpu") for path in (videos, tmp_path)]
    assert [each.data.options.get("find_groups", True) for each in found] == [False, True]


def test_without_subjects_a_fold_is_an_unbroken_part_of_each_class():
    folds = fold_numbers(np.full(16, "", dtype=object), np.arange(16) // 8, 4)
    assert folds.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 1, 1, 2, 2, 3, 3, 0, 0]


def test_confusion_over_folds_counts_every_sample(run, tmp_path):
    result = augenc.evaluate(run, ["confusion"], split="val", figures=tmp_path)["confusion"]
    assert np.sum(result["matrix"], axis=1).tolist() == [6, 6, 6]


def test_every_subject_but_the_tested_helps_to_choose_the_decay(sensor_run):
    tasks = spy()
    augenc.evaluate(sensor_run, ["spy"], {"data.folds": 5}, baseline=False)
    (task,) = tasks
    names = sorted({*task.train.subjects, *task.val.subjects})
    folds = decay_folds(lambda part: torch.tensor([names.index(name) for name in part.subjects]), task.train, task.val)
    assert len(task.val) and sorted(n for _, (held, _) in folds for n in held.unique().tolist()) == [0, 1, 2, 3]
    assert not any(torch.isin(fit, held).any() for (fit, _), (held, _) in folds)
