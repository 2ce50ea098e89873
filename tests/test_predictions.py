import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch import nn

import augenc
from augenc.data.target import Classes
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import as_json, comparison, load_results, result_of, save_results, with_intervals
from helpers import cli, write_toml

TINY = {
    "augmentations": [{"name": "noise"}],
    "backbone": {"name": "resnet1d", "width": 8},
    "train": {"steps": 2, "batch_size": 16, "precision": "fp32"},
}


def scored(right, groups=None):
    """The predictions of a classifier of two classes that is right where `right` says."""
    labels = torch.arange(len(right)) % 2
    predictions = Predictions.of(Classes.numbered(2), torch.eye(2)[np.where(right, labels, 1 - labels)], labels)
    return predictions if groups is None else replace(predictions, groups=groups.astype(str))


def test_independent_samples_get_about_wilsons_interval():
    reference = binomtest(60, 96).proportion_ci(method="wilson")
    result = scored(np.arange(96) < 60).score()
    assert result["interval"] == pytest.approx([reference.low, reference.high], abs=0.003)
    assert (result["samples"], result["chance"]) == (96, 0.5)


@pytest.mark.parametrize(("ours", "verdict"), [(22, "unclear"), (17, "unclear"), (27, "better"), (7, "worse")])
def test_differences_are_paired(ours, verdict):
    """Unpaired, 27 against 17 of 96 would be unclear too."""
    gain = scored(np.arange(96) < ours).compare(scored(np.arange(96) < 17))
    assert (gain["verdict"], gain["top1"]) == (verdict, pytest.approx((ours - 17) / 96))


def test_a_gain_on_one_subject_alone_is_unclear():
    groups, before = np.arange(400) // 100, np.arange(400) % 4 < 2
    after = before | (groups == 0)
    assert scored(after).compare(scored(before))["verdict"] == "better"
    assert scored(after, groups).compare(scored(before, groups))["verdict"] == "unclear"


def test_folds_are_pooled_by_sample_and_repetitions_count_alike():
    parts = scored(np.ones(30, bool)), scored(np.zeros(10, bool))
    assert (Predictions.pooled(parts).metrics["top1"], Predictions.averaged(parts).metrics["top1"]) == (0.75, 0.5)


def test_stored_results_can_still_be_paired_and_those_from_json_cannot(tmp_path):
    ours, theirs = (with_intervals(result_of(scored(np.arange(96) < right))) for right in (27, 17))
    save_results(results := {"linear": ours | {"start": theirs}}, file := tmp_path / "scores.npz", question=[1])
    stored, notes = load_results(file)
    assert as_json(stored) == json.loads(json.dumps(as_json(results))) and notes == {"question": [1]}
    assert comparison(stored["linear"], stored["linear"]["start"], "start", "top1")["verdict"] == "better"
    assert comparison(as_json(ours), as_json(theirs), "start", "top1")["verdict"] == "unclear"


def test_a_plugin_gets_intervals_wherever_it_returns_classification_scores(run):
    @augenc.register
    class Merging(augenc.Protocol):
        name, cached_by = "merging", ()

        def run(self, task):
            test, train = (
                augenc.classification_scores(torch.eye(3)[s.labels], s.labels) for s in (task.test, task.train)
            )
            return {
                **test,
                "predictions": [1],
                "nested": {"test": test},
                "counted": {"top1": 0.5},
                "fit": train["top5"],
            }

    result = json.loads(json.dumps(augenc.evaluate(run, ["merging"])))["merging"]
    assert result["samples"] == result["nested"]["test"]["samples"] == 6 and result["gain"]["verdict"] == "unclear"
    assert (result["predictions"], result["counted"]) == ([1], {"top1": 0.5})


def test_evaluate_gives_counts_chance_intervals_and_subjects(sensor_run):
    result = json.loads(cli("evaluate", sensor_run, "--protocol", "knn", "--set", "data.folds=5", "--json").stdout)[
        "knn"
    ]
    test = augenc.load_split(sensor_run, "test", ["data.folds=5"])
    assert (result["samples"], result["chance"]) == (
        len(test.labels),
        np.bincount(test.labels).max() / len(test.labels),
    )
    assert result["interval"][0] < result["top1"] <= result["interval"][1]
    assert list(result["per_subject"]) == [*set(test.subjects)] and "start" not in result
    assert result["gain"]["over"] == "random_init"
    assert result["gain"]["top1"] == pytest.approx(result["top1"] - result["random_init"]["top1"])


def test_untouched_weights_equal_their_start(sensor_files, tmp_path):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Flatten(), nn.Linear(50 * 6, 8))
    config = TINY | {"data": {"kind": "sensor_table", "path": str(sensor_files), "window": 50}}
    run = augenc.pretrain(config, tmp_path / "run", ["train.steps=0"], backbone=module)
    assert augenc.load(run, backbone=module).backbone.state_dict().popitem()[1].equal(module[1].bias)
    for result in augenc.evaluate(run, ["knn"], {"data.folds": 5}, backbone=module).values():
        assert result["start"]["macro_f1"] == result["macro_f1"] != result["random_init"]["macro_f1"]
        assert (result["gain"]["over"], result["gain"]["top1"], result["gain"]["verdict"]) == ("start", 0, "unclear")


def test_every_command_works_on_a_run_without_steps(config, videos, tmp_path):
    config["objective"]["twin"] = 0  # `train` would not start from it
    file, run = write_toml(tmp_path / "c.toml", config), tmp_path / "run"
    for arguments in (
        ("pretrain", file, "--out", run, "--set", "train.steps=0"),
        ("pretrain", file, "--out", run, "--set", "train.steps=0", "--resume"),
        ("embed", run, videos / "test", "--out", tmp_path / "f.npz"),
        ("train", file, "--from", run, "--out", tmp_path / "tuned"),
    ):
        assert cli(*arguments).exit_code == 0
    untouched, tuned = (
        augenc.evaluate(each, ["effective_rank"])["effective_rank"] for each in (run, tmp_path / "tuned")
    )
    assert untouched["rank"] == untouched["random_init"]["rank"] == tuned["start"]["rank"] != tuned["rank"]


def noise(count=240, **more):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(count, 20, 3)), rng.permutation(count) % 2
    return augenc.from_arrays(x, labels=labels, modality="sensor", rate=50, **more)


def test_labels_that_a_run_trained_on_are_never_scored(tmp_path, caplog):
    data = noise(splits=["train"] * 160 + ["test"] * 80)
    run = augenc.train(TINY, tmp_path / "run", ["train.steps=60", "train.knn_every=50"], data=data)
    assert "knn_every is ignored" in caplog.text
    with pytest.raises(augenc.AugencError, match=r"labels of all 160 samples.*val_share"):
        augenc.evaluate(run, data=data, split="val")
    for result in augenc.evaluate(run, data=data).values():
        assert result["interval"][0] < result["chance"]
    moved = augenc.evaluate(run, ["knn"], data=noise(splits=["train"] * 100 + ["test"] * 140))["knn"]
    assert moved["samples"] == 80 and "60 test samples are not scored" in caplog.text


def test_a_test_split_of_other_classes_is_called_that(tmp_path, caplog):
    x = np.random.default_rng(0).normal(size=(40, 20, 3))
    data = augenc.from_arrays(x, labels=np.arange(40) // 10, modality="sensor", rate=50, splits=["train", "test"] * 20)
    run = augenc.pretrain(TINY, tmp_path / "run", data=data)
    apart = augenc.from_arrays(
        x, np.arange(40) // 10, modality="sensor", rate=50, splits=np.repeat(["train", "test"], 20)
    )
    assert "unknown_class" not in augenc.evaluate(run, ["knn"], data=data)["knn"]
    assert augenc.evaluate(run, ["knn"], data=apart)["knn"]["unknown_class"] == 20
    assert "No class of the test split" in caplog.text


def test_differences_between_runs_are_of_scores_only(run):
    found = augenc.evaluate(run, ["linear"], against=run, baseline=False)["linear"]["difference"]
    assert found.keys() == {"top1", "top5", "macro_f1", "interval", "macro_f1_interval"}
    assert found["interval"][0] < found["top1"] == 0 < found["interval"][1]
