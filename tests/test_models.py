import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import augenc
from augenc.data.target import Classes
from augenc.data.target.classes import calibration_error
from augenc.fitting.calibration import best_temperature
from helpers import cli


@pytest.mark.slow
def test_a_card_gives_the_score_that_evaluate_gave(sensor_run, tmp_path):
    scores = augenc.load_model(augenc.fit(sensor_run, tmp_path / "model", probe=True)).facts["scores"]
    assert scores["top1"] == pytest.approx(augenc.evaluate(sensor_run, ["linear"], baseline=False)["linear"]["top1"])


@pytest.mark.parametrize("flags", [("--probe",), ("--finetune", "--set", "evaluate.finetune.steps=30")])
def test_fit_then_predict(run, videos, tmp_path, flags):
    assert cli("fit", run, "--out", tmp_path / "model", *flags).exit_code == 0
    rows = json.loads(cli("predict", tmp_path / "model", videos / "test", "--json").stdout)
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows] and len(rows) == 6


def test_calibration_finds_the_factor_by_which_logits_are_too_sharp():
    rng = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(4000, 5, generator=rng)
    labels = torch.multinomial(logits.softmax(dim=1), 1, generator=rng)[:, 0]
    assert best_temperature(3 * logits, labels, Classes.numbered(5)) == pytest.approx(3, rel=0.1)
    assert calibration_error(logits.softmax(dim=1), labels) < 0.03 < calibration_error((3 * logits).softmax(1), labels)
    sure = torch.tensor([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65]])
    assert calibration_error(sure, torch.tensor([0, 1, 1])) == pytest.approx((2 * 0.45 + 0.35) / 3)


def test_a_model_stands_alone(config, videos, tmp_path, monkeypatch):
    data = shutil.copytree(videos, tmp_path / "private" / "videos")
    plugin = shutil.copy(Path(__file__).parents[1] / "examples/plugins/stutter.py", tmp_path / "private")
    config |= {"plugins": [str(plugin)], "augmentations": [{"name": "stutter", "encode": True}, {"name": "crop"}]}
    run = augenc.pretrain(config, tmp_path / "private/run", {"data.path": data, "data.cache_dir": data.parent / "c"})
    model = augenc.fit(run, tmp_path / "model", probe=True)
    shutil.rmtree(tmp_path / "private")
    monkeypatch.setenv("AUGENC_CACHE", str(tmp_path / "cache"))
    contents = {file.name: file.read_bytes() for file in model.iterdir()}
    assert contents.keys() == {"model.json", "model.safetensors", "README.md"}
    assert not any(word.encode() in content for content in contents.values() for word in ("private", tmp_path.name))
    assert augenc.load_model(model).predict(videos / "test/red").tolist() == ["red", "red"]
    assert {file.name for file in model.iterdir()} == contents.keys()
    assert "top1 is 1.000 on the test split" in contents["README.md"].decode()


def test_arrays_with_pooling_in_order_and_odd_class_names(tmp_path):
    names, rng = np.array(["<b>up</b>", "do`wn"]), np.random.default_rng(0)
    ramps = np.linspace(0.2, 0.8, 12)[:, None, None, None]
    x = np.stack([(ramps, ramps[::-1])[n % 2] + rng.uniform(-0.1, 0.1, (12, 3, 8, 8)) for n in range(40)])
    data = augenc.from_arrays(x, names[np.arange(40) % 2], modality="video")
    config = {"data": {"frames": 2, "stride": 1}, "augmentations": [{"name": "crop"}], "train": {"steps": 0}}
    config |= {"backbone": {"name": "tiny3d", "width": 4}, "evaluate": {"pooling": "concat", "windows": 3}}
    folder = augenc.fit(augenc.pretrain(config, tmp_path / "run", data=data), tmp_path / "model", data=data, probe=True)
    assert augenc.load_model(folder).predict(x[:4]).tolist() == names[[0, 1, 0, 1]].tolist()
    card = (folder / "README.md").read_text(encoding="utf-8")
    assert "- `<b>up</b>`: 14" in card and "- `` do`wn ``: 14" in card


def test_a_run_with_labels_predicts_and_its_seen_labels_calibrate_nothing(config, run, videos, tmp_path, caplog):
    trained = augenc.train(config, tmp_path / "trained", ["train.steps=30"])
    right = [row["label"] in row["path"] for row in augenc.predict(trained, videos / "test")]
    assert np.mean(right) == augenc.evaluate(trained, ["classifier"], baseline=False)["classifier"]["top1"]
    assert "not calibrated" in caplog.text
    facts = augenc.load_model(augenc.fit(trained, tmp_path / "model", probe=True)).facts
    assert (facts["calibrated_on"], facts["calibrated_on_test"]) == (6, True)
    with pytest.raises(augenc.AugencError, match=r"no classifier.*augenc fit"):
        augenc.predict(run, videos / "test")
    with pytest.raises(augenc.AugencError, match="not an empty folder"):
        augenc.fit(run, trained, probe=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 9}, "Upgrade"),
        ({"classes": ["a", "b"]}, "names 2 classes"),
        ({"members": [{"backbone": {"name": "x"}}]}, "--plugin"),
    ],
)
def test_a_model_that_cannot_be_opened_says_why(run, tmp_path, change, message):
    file = augenc.fit(run, tmp_path / "model", probe=True) / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(augenc.AugencError, match=message):
        augenc.load_model(file.parent)


@pytest.mark.parametrize(
    ("example", "path", "changes"),
    [
        ("uci_hapt", "uci_hapt", ["data.hop=200"]),
    ],
)
def test_on_real_data_predictions_are_those_of_evaluate_and_calibrated(real_data, tmp_path, example, path, changes):
    config = Path(__file__).parents[1] / "examples" / f"{example}.toml"
    run = augenc.pretrain(config, tmp_path / "run", [f"data.path={real_data / path}", "train.steps=0", *changes])
    model, test = augenc.load_model(augenc.fit(run, tmp_path / "model", probe=True)), augenc.load_split(run, "test")
    probabilities = model.predict_proba(test.inputs if changes else test.paths.tolist())
    top1 = augenc.evaluate(run, ["linear"], baseline=False)["linear"]["top1"]
    assert (probabilities.argmax(axis=1) == test.labels).mean() == pytest.approx(top1, abs=1.5 / len(test.labels))
    assert calibration_error(torch.tensor(probabilities), torch.tensor(test.labels)) <= 0.1


def test_a_model_gives_the_features_of_its_run(run, videos, tmp_path):
    model, clip = augenc.fit(run, tmp_path / "model", probe=True), videos / "test/red/6.mp4"
    for options in ({}, {"per_window": True}, {"hop": 0.1}):
        np.testing.assert_equal(augenc.embed(model, clip, **options), augenc.embed(run, clip, **options))


def test_the_card_counts_test_samples_that_pretraining_saw(run, videos, tmp_path):
    for old, new in (("train", "test"), ("test", "train")):
        shutil.copytree(videos / old, tmp_path / "swapped" / new)
    augenc.fit(run, tmp_path / "model", {"data.path": tmp_path / "swapped"}, probe=True)
    assert "Pre-training saw 18 of the scored samples" in (tmp_path / "model/README.md").read_text(encoding="utf-8")


def test_fit_refuses_an_out_that_cannot_be_written_before_the_work(run, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(augenc.AugencError, match="file is in the way"):
        augenc.fit(run, tmp_path / "file" / "model", {"data.path": tmp_path / "missing"}, probe=True)


def test_the_card_counts_copies(run, videos, tmp_path):
    data = shutil.copytree(videos, tmp_path / "videos")
    shutil.copy(data / "train/red/0.mp4", data / "test/red/again.mp4")
    cards = [
        augenc.fit(run, tmp_path / str(n), {"data.path": p}, probe=True) / "README.md"
        for n, p in enumerate((videos, data))
    ]
    assert ["1 sample has a copy in train" in card.read_text(encoding="utf-8") for card in cards] == [False, True]
