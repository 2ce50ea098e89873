import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import augenc
from augenc.data.samples import Samples
from augenc.data.target import Classes
from augenc.evaluation import protocol
from augenc.evaluation.protocols import few_labels
from helpers import QUICK_PROTOCOLS, cli, numbered_frames, protocols_for, small_sensor_config, write_video

SCORES = {"top1", "top5", "macro_f1"}
OTHER_MEASURES = {
    "retrieval": {"R@1", "R@50"},
    "tsne": {"silhouette"},
    "readability": {"augmentations"},
    "equivariance": {"encodings"},
    "token_reliance": {"loss", "encodings"},
    "effective_rank": {"rank", "features"},
}


@pytest.mark.slow
@pytest.mark.parametrize("modality", ["video", "sensor"])
def test_every_protocol_reports_beside_random_weights(run, sensor_run, tmp_path, modality):
    folder, one_fold = (run, {}) if modality == "video" else (sensor_run, {"data.folds": 5})
    results = augenc.evaluate(folder, protocols_for(modality), QUICK_PROTOCOLS | one_fold, figures=tmp_path)
    assert json.loads(json.dumps(results, allow_nan=False)) == results
    for name, result in results.items():
        expected = OTHER_MEASURES.get(name, SCORES)
        assert expected <= result.keys() and expected <= result["random_init"].keys()
    assert results["mlp"]["top1"] > 0.6
    assert sum(map(sum, results["confusion"]["matrix"])) == (6 if modality == "video" else 80)
    curves = results["frequency_sensitivity"]
    assert curves["low"]["1"] == curves["high"]["1"] == results["linear"]["top1"] > curves["low"]["0"]
    drawn = {Path(result["figure"]).name for result in results.values() if "figure" in result}
    assert drawn == {file.name for file in tmp_path.iterdir()} and len(drawn) == 4


def test_concatenated_windows_keep_their_order(config, videos, tmp_path):
    run = augenc.pretrain(config, tmp_path, ["evaluate.pooling=concat", "evaluate.windows=3", "data.resample=6"])
    file = videos / "test" / "red" / "6.mp4"
    pooled, windows = augenc.embed(run, file), augenc.embed(run, file, per_window=True)
    assert windows["starts"].tolist() == [0, 2, 4]  # of the 12 frames, positions 0, 1 and 2 of 6
    assert pooled["features"][0].tolist() == windows["features"].flatten().tolist()


@pytest.fixture
def counter_run(tmp_path):
    """An encoder whose feature is the number of a clip's last frame, on videos that count from their class."""

    @augenc.register
    class Counter(augenc.Backbone):
        name, features = "counter", 1

        def forward(self, clips):
            bits = clips[:, -1].mean(dim=(1, 2)).unflatten(1, (8, -1)).mean(dim=2) > 0
            return (bits * 2.0 ** torch.arange(8)).sum(dim=1, keepdim=True)

    for split, first, label in [
        ("train", 0, "a"),
        ("train", 40, "b"),
        ("test", 1, "a"),
        ("test", 21, "a"),
        ("test", 41, "b"),
    ]:
        for copy in range(4 if split == "train" else 1):
            write_video(tmp_path / "v" / split / label / f"{first}-{copy}.mp4", numbered_frames(first + 16)[first:])
    config = {
        "data": {"kind": "folder", "path": tmp_path / "v", "size": 64, "frames": 2, "center_crop": 1},
        "augmentations": [{"name": "time_shift"}],
        "backbone": {"name": "counter"},
        "train": {"steps": 1, "batch_size": 4},
    }
    return augenc.pretrain(config, tmp_path / "run")


def test_protocols_on_features_that_are_known(counter_run):
    results = augenc.evaluate(
        counter_run, ["time_shift", "retrieval", "average_precision"], ["evaluate.retrieval.ranks=[4, 5]"]
    )
    assert results["time_shift"]["top1"] > 0.9 > 0.5 > results["time_shift"]["chance"]
    # The video that counts from 21 is nearer to the other class, whose four videos come first.
    assert (results["retrieval"]["R@4"], results["retrieval"]["R@5"]) == (pytest.approx(2 / 3), 1)
    assert results["average_precision"]["per_class"] == {"a": 1, "b": 1}


def test_early_action_sees_the_first_frame_alone(counter_run, monkeypatch):
    seen, fit = [], protocol.fit_probe
    monkeypatch.setattr(protocol, "fit_probe", lambda of, train, *rest: seen.append(of(train)) or fit(of, train, *rest))
    augenc.evaluate(counter_run, ["early_action"], baseline=False)
    assert seen[0].unique().tolist() == [0, 40]


def test_draws_of_labels_are_balanced_and_nested():
    keys, blank = torch.arange(60), np.full(60, "", object)
    task = SimpleNamespace(train=Samples(None, keys, keys, keys % 3, blank, blank, keys), target=Classes.numbered(3))
    few, more, other = (few_labels.take_per_class(task, seed, count) for count, seed in ((5, 0), (10, 0), (5, 1)))
    assert few.labels.bincount().tolist() == [5] * 3
    assert torch.isin(few.keys, more.keys).all() and not few.keys.equal(other.keys)


def test_label_fractions_give_all_three_the_same_subsets(sensor_run, tmp_path, monkeypatch):
    subsets, take = [], few_labels.take_per_class
    monkeypatch.setattr(few_labels, "take_per_class", lambda *a, **k: subsets.append(take(*a, **k)) or subsets[-1])
    one_fold = QUICK_PROTOCOLS | {"data.folds": 5}
    result = augenc.evaluate(sensor_run, ["label_fractions"], one_fold, figures=tmp_path)["label_fractions"]
    assert (
        list(result["fractions"])
        == list(result["from_scratch"])
        == list(result["random_init"]["fractions"])
        == ["0.1", "1"]
    )
    assert [len(subset) for subset in subsets] == [24, 240] * 2 and subsets[0].keys.equal(subsets[2].keys)
    assert subsets[0].labels.bincount().tolist() == [3] * 8


@pytest.mark.slow
def test_the_difference_between_two_runs(sensor_run, sensor_files, tmp_path):
    other = augenc.pretrain(
        small_sensor_config(sensor_files), tmp_path, ["train.seed=1", "backbone.width=1", "data.window=20"]
    )
    arguments = "evaluate", sensor_run, "--protocol", "average_precision", "--against", other
    result = json.loads(cli(*arguments, "--json").stdout)["average_precision"]
    theirs = augenc.evaluate(other, ["average_precision"])["average_precision"]["per_class"]
    assert result["difference"]["per_class"] == {
        name: ours - theirs[name] for name, ours in result["per_class"].items()
    }
    assert result["difference"]["mean_ap"] > 0 and "other run" in cli(*arguments).stdout
