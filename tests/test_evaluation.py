import json
import shutil

import numpy as np
import pytest
import torch

import augenc
from augenc.data.splits import fold_numbers
from augenc.evaluation.run_data import evaluation_config
from augenc.fitting.tuning import TuningSet
from augenc.plugin.registry import Registry
from augenc.plugin.windows import covering_windows
from augenc.runs.run import Run
from helpers import cli


def spy():
    tasks = []

    @augenc.register
    class Spy(augenc.Protocol):
        name = "spy"

        def run(self, task):
            tasks.append(task)
            return {"count": float(len(task.test))}

    return tasks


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
        assert not len(task.corpus.splits["test"])


def test_folds_hold_out_whole_subjects():
    subjects = np.array(list("aabbccddee"), dtype=object)
    folds = fold_numbers(subjects, np.arange(10) % 2, 4)
    assert (folds[::2] == folds[1::2]).all() and set(folds) == {0, 1, 2, 3}


def test_windows_cover_the_video():
    spec = augenc.InputSpec(modality="video", frames=2, stride=3)
    assert covering_windows(torch.tensor([12]), spec, 3)[:, 0].tolist() == [[0, 3], [4, 7], [8, 11]]


def test_embed_gives_the_features_that_evaluation_uses(run, videos):
    tasks = spy()
    augenc.evaluate(run, ["spy"], baseline=False)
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
    assert "pretrained_on" not in augenc.evaluate(run, ["knn"], {"data.path": moved}, baseline=False)["knn"]
    (moved / "train/red/0.mp4").rename(moved / "test/red/new.mp4")
    (moved / "test/red/6.mp4").rename(moved / "train/red/0.mp4")
    assert augenc.evaluate(run, ["knn"], {"data.path": moved}, baseline=False)["knn"]["pretrained_on"] == 1
    with pytest.raises(augenc.AugencError, match="not those that it began with"):
        augenc.pretrain(config, run, {"data.path": moved}, resume=True)


def test_that_the_runs_data_has_no_subjects_holds_only_for_that_data(config, videos, tmp_path):
    run = Run.open(augenc.pretrain(config, tmp_path / "run", {"train.steps": 0, "data.find_groups": False}), Registry())
    found = [evaluation_config(run, {"data": {"path": str(path)}}, (), "cpu") for path in (videos, tmp_path)]
    assert [each.data.options.get("find_groups", True) for each in found] == [False, True]


def test_without_subjects_a_fold_is_an_unbroken_part_of_each_class():
    folds = fold_numbers(np.full(16, "", dtype=object), np.arange(16) // 8, 4)
    assert folds.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 1, 1, 2, 2, 3, 3, 0, 0]


def test_confusion_over_folds_counts_every_sample(run):
    result = augenc.evaluate(run, ["confusion"], split="val", baseline=False)["confusion"]
    assert np.sum(result["matrix"], axis=1).tolist() == [6, 6, 6]


def test_every_subject_but_the_tested_helps_to_choose_the_decay(sensor_run):
    tasks = spy()
    augenc.evaluate(sensor_run, ["spy"], {"data.folds": 5}, baseline=False)
    (task,) = tasks
    tuning = TuningSet.of(task.train, task.val, task.target)
    folds = [({*tuning.groups[fit]}, {*tuning.groups[held]}) for fit, held in tuning.folds]
    assert len(task.val) and sorted(name for _, held in folds for name in held) == sorted(folds[0][0] | folds[0][1])
    assert {*tuning.groups} == {*task.train.subjects, *task.val.subjects} and all(a.isdisjoint(b) for a, b in folds)


def test_no_baseline(run):
    result = cli("evaluate", run, "--protocol", "knn", "--json", "--no-baseline")
    assert json.loads(result.stdout)["knn"].keys().isdisjoint(["random_init", "gain"])


def test_classes_that_share_their_scenes_are_held_out_with_the_scene():
    """In the first of four scenes, most rows are of class 0; in the others, most are of class 1."""
    labels = np.concatenate([np.arange(40) % 4 == 0, *[np.arange(40) % 4 > 0] * 3]).astype(int)
    labels[[0, 1, 2, 3]] = 2  # too rare to occur in every scene
    folds = fold_numbers(np.full(160, "", dtype=object), labels, 4)
    assert (folds[4:] == np.arange(4, 160) // 40).all()
    assert sorted(folds[:4]) == [0, 1, 2, 3]
