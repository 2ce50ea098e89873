import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torch import nn

import augenc
from helpers import cli, write_video

SERIES = {"augmentations": [{"name": "noise"}], "backbone": {"name": "resnet1d", "width": 4}, "train": {"steps": 0}}


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    return augenc.fit(run, tmp_path_factory.mktemp("model"), probe=True)


@pytest.fixture(scope="module")
def sensor_model(sensor_run, tmp_path_factory):
    return augenc.fit(sensor_run, tmp_path_factory.mktemp("model"), probe=True)


def coloured(channel, frames=12):
    pixels = np.random.default_rng(0).integers(0, 90, (frames, 24, 32, 3), dtype=np.uint8)
    pixels[..., channel] += 150
    return pixels


def worn(count):
    """Windows [N, 50, 6] in m/s² and rad/s: at rest and in motion by turns, each held another way."""
    rng = np.random.default_rng(count)
    gravity = rng.normal([8, 0, 0], size=(count, 1, 3))
    x = rng.normal(size=(count, 50, 6)) * [1, 1, 1, 0.3, 0.3, 0.3] * np.tile([0.02, 2], count // 2)[:, None, None]
    x[..., :3] += 9.81 * gravity / np.linalg.norm(gravity, axis=2, keepdims=True)
    return x


def fitted_on(x, labels, folder, command=augenc.pretrain):
    data = augenc.from_arrays(x, labels, modality="sensor", rate=50)
    run = command(SERIES, folder / "run", data=data)
    return run if command is augenc.train else augenc.fit(run, folder / "model", data=data, probe=True)


@pytest.fixture(scope="module")
def array_model(tmp_path_factory):
    return fitted_on(worn(200), np.tile([7, -2], 100), tmp_path_factory.mktemp("arrays"))


def test_a_manifest_keeps_its_order_and_segments_whatever_its_labels(model, run, videos, tmp_path):
    write_video(tmp_path / "long.mp4", np.concatenate([coloured(0, 25), coloured(2, 25)]))
    shutil.copy(videos / "test/green/6.mp4", tmp_path)
    rows = ["long.mp4,1,2,a,odd", "6.mp4,,,b,", "long.mp4,50,51,c,", "gone.mp4,0,1,c,", "long.mp4,0,1,a,", "6.mp4,,,c,"]
    (manifest := tmp_path / "list.csv").write_text("\n".join(["path,start,end,label,split", *rows]))
    result = cli("predict", model, manifest, "--json", "--out", tmp_path / "out.csv")
    found = json.loads(result.stdout)
    expected = [("blue", 1, 2), ("green", None, None), ("red", 0, 1), ("green", None, None)]
    assert [(row["label"], row.get("start"), row.get("end")) for row in found] == expected
    assert found[1].keys() == {"path", "label", "confidence"}
    assert all(words in result.stderr for words in ("line 4", "gone.mp4", "2 of 6 segments could not be read"))
    assert (tmp_path / "out.csv").read_text().splitlines()[0] == "path,start,end,label,confidence"
    assert augenc.embed(run, manifest)["start"].tolist() == [1, 0, 0, 0]
    assert augenc.embed(run, manifest, per_window=True)["starts"][0] == 25


def test_bare_lists_and_folders_of_frames(model, tmp_path):
    for channel, name in enumerate("ab"):
        (folder := tmp_path / "frames" / name).mkdir(parents=True)
        for number, frame in enumerate(coloured(channel)):
            Image.fromarray(frame).save(folder / f"{number}.png")
    (tmp_path / "list.txt").write_text("frames/b 12 0\nframes/a 12 0\n")
    given = [tmp_path / "frames", tmp_path / "frames/b", tmp_path / "list.txt"]
    assert augenc.load_model(model).predict(given).tolist() == ["red", "green", "green", "green", "red"]


@pytest.mark.parametrize("center_crop", [0.8, 1])
def test_features_do_not_depend_on_the_other_inputs(center_crop, tmp_path):
    rng, sizes = np.random.default_rng(0), [(12, 12), (12, 15), (12, 18), (17, 12)]
    pictures = [rng.integers(0, 255, (*size, 3), dtype=np.uint8) for size in sizes]
    config = {"data": {"size": 8, "center_crop": center_crop}, "augmentations": [{"name": "flip"}]}
    data = augenc.from_arrays([pictures[1]] * 10, [0, 1] * 5, modality="image")
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, 4))
    run = augenc.pretrain(config, tmp_path / "run", ["train.steps=0"], data=data, backbone=net)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    alone = np.concatenate([augenc.embed(run, [picture])["features"] for picture in pictures])
    for together in (pictures, sorted(tmp_path.glob("*.png"))):
        np.testing.assert_allclose(augenc.embed(run, together)["features"], alone, atol=1e-5)
    as_evaluated = augenc.load(run)(augenc.load_split(run, "test", data=data).inputs[:1])
    np.testing.assert_allclose(alone[1], as_evaluated[0].detach(), atol=1e-5)


@pytest.mark.slow
def test_bad_tables_are_named_and_counted(sensor_model, sensor_files, tmp_path):
    table = pd.read_csv(next(sensor_files.rglob("*.csv")))
    table.to_csv(tmp_path / "good.csv", index=False)
    table.drop(columns=["label", "subject"], errors="ignore").to_csv(tmp_path / "plain.csv", index=False, sep=";")
    table[:10].to_csv(tmp_path / "short.csv", index=False)
    table[["time"]].to_csv(tmp_path / "narrow.csv", index=False)
    (tmp_path / "empty.csv").touch()
    result = cli("predict", sensor_model, tmp_path, "--json")
    good, plain = json.loads(result.stdout)
    assert (good["label"], good["confidence"]) == (plain["label"], pytest.approx(plain["confidence"], abs=1e-5))
    for words in (
        "short.csv: it is too short",
        "narrow.csv: it has no column",
        "empty.csv: it is empty",
        "3 of 5 files",
    ):
        assert words in result.stderr
    assert "None of the 2" in cli("predict", sensor_model, tmp_path / "short.csv", tmp_path / "empty.csv").stderr
    loaded = augenc.load_model(sensor_model)
    assert len(loaded.predict([tmp_path / "good.csv"] * 2)) == 2
    with pytest.raises(augenc.AugencError, match="too short"):
        loaded.predict([tmp_path / "good.csv", tmp_path / "short.csv"])


def test_predict_writes_only_its_out_and_never_an_input(model, sensor_model, videos, tmp_path, monkeypatch):
    monkeypatch.setenv("AUGENC_CACHE", str(tmp_path / "cache"))
    (manifest := tmp_path / "list.csv").write_text(text := f"path\n{videos / 'test/red/6.mp4'}\n")
    assert augenc.predict(model, manifest)[0]["label"] == "red"
    for each, given in ((model, manifest), (sensor_model, tmp_path)):
        with pytest.raises(augenc.AugencError, match="one of the inputs"):
            augenc.predict(each, given, manifest)
    with pytest.raises(augenc.AugencError, match="Cannot write"):
        augenc.predict(model, tmp_path / "gone.mp4", manifest / "out.csv")
    assert list(tmp_path.iterdir()) == [manifest] and manifest.read_text() == text


def test_labels_stay_text_in_csv_and_numbers_in_python(array_model, tmp_path):
    loaded = augenc.load_model(array_model)
    assert sorted(loaded.classes) == [-2, 7] and loaded.predict(worn(2)).tolist() == [7, -2]
    assert [row["label"] for row in augenc.predict(array_model, worn(2))] == ["7", "-2"]
    augenc.predict(fitted_on(worn(40), ["007", "=1+1"] * 20, tmp_path), worn(2), tmp_path / "out.csv")
    assert [row["label"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())] == ["007", "'=1+1"]
    assert not augenc.from_arrays(worn(2), ["1", "2"], modality="sensor").has_whole_number_labels


def test_a_model_of_arrays_reads_a_table_and_says_when_windows_disagree(array_model, tmp_path, caplog):
    x = worn(200)
    table = pd.DataFrame(np.concatenate([*[x[0]] * 10, *x[1:20:2]]), columns=["ax", "ay", "az", "gx", "gy", "gz"])
    table.to_csv(tmp_path / "mixed.csv", index=False)
    assert len(augenc.predict(array_model, [tmp_path / "mixed.csv"] * 2, source_rate=50)) == 2
    assert "ax, ay, az, gx, gy, gz" in caplog.text and caplog.text.count("--timeline") == 1
    table.iloc[:, :5].to_csv(tmp_path / "narrow.csv", index=False)
    with pytest.raises(augenc.AugencError, match="5 columns of readings"):
        augenc.predict(array_model, tmp_path / "narrow.csv", source_rate=50)


def without_gravity(x):
    return x - x.mean(axis=1, keepdims=True)


SLIPS = {
    "in g in place of": lambda x: x / [9.81, 9.81, 9.81, 1, 1, 1],
    "m/s² in place of g": lambda x: x * [9.81, 9.81, 9.81, 1, 1, 1],
    "deg/s in place of": lambda x: x * [1, 1, 1, 57.3, 57.3, 57.3],
    "gravity": without_gravity,
    "channel 4 does not change": lambda x: x * [1, 1, 1, 1, 0, 1],
}


def test_series_unlike_the_training_data_are_flagged_with_the_cause(array_model, tmp_path, caplog):
    run, x = fitted_on(worn(100), [0, 1] * 50, tmp_path, augenc.train), worn(20)
    for model, slipped in ((array_model, x), (run, x[1::2])):  # a run cannot tell deg/s at rest
        assert not any("unfamiliar" in row for row in augenc.predict(model, x))
        for cause, slip in SLIPS.items():
            reasons = [row["unfamiliar"] for row in augenc.predict(model, slip(slipped))]
            assert sum(cause in reason for reason in reasons) >= 0.7 * len(reasons), reasons
    assert "sample 0 is unlike the training data" in caplog.text


def test_pixels_unlike_the_training_data_are_flagged(tmp_path):
    rng = np.random.default_rng(0)
    ramps = np.linspace(0.2, 0.8, 16) * rng.uniform(0.8, 1.2, (42, 3, 1, 1)) + np.zeros((16, 1))
    data = augenc.from_arrays(ramps[:40], [0, 1] * 20, modality="image")
    net = nn.Sequential(nn.Flatten(), nn.Linear(768, 16))
    run = augenc.pretrain(SERIES | {"augmentations": [{"name": "flip"}]}, tmp_path / "run", data=data, backbone=net)
    new = ramps[41]
    given = [ramps[40], new / 255, 1 - new / 10, new * 0 + 0.5, rng.uniform(size=new.shape), new[..., ::-1]]
    usual, *rows = augenc.predict(augenc.fit(run, tmp_path / "model", data=data, probe=True), given)
    assert "unfamiliar" not in usual
    for row, cause in zip(rows, ["darker", "brighter", "flat", "noise", "features"], strict=True):
        assert cause in row["unfamiliar"]


def test_a_plugins_modality_takes_manifests(tmp_path):
    class Hum(augenc.Modality):
        name, axes, suffixes = "hum", "TC", frozenset({".hum"})

        def read(self, file):
            return np.fromfile(file, np.float32)[:, None], 100

    augenc.register(Hum)
    x = np.random.default_rng(0).normal(size=(20, 100, 1)).astype(np.float32)
    data = augenc.from_arrays(x, [0, 1] * 10, modality="hum", rate=100)
    net = nn.Sequential(nn.Flatten(), nn.Linear(100, 4))
    run = augenc.train({"train": {"steps": 1, "batch_size": 4}}, tmp_path / "run", data=data, backbone=net)
    x[:3].tofile(tmp_path / "a.hum")
    (tmp_path / "empty.hum").touch()
    (tmp_path / "list.csv").write_text("path,start,end\na.hum,2,3\nempty.hum,0,1\na.hum,1,2\n")
    found = augenc.embed(run, tmp_path / "list.csv")
    np.testing.assert_allclose(found["features"], augenc.embed(run, x[[2, 1]])["features"], atol=1e-5)
    assert [row["end"] for row in augenc.predict(run, tmp_path / "list.csv")] == found["end"].tolist() == [3, 2]
