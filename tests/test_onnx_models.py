import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors import safe_open

import augenc
from augenc.data.inputs import open_source
from augenc.modalities.generated import write_sample_data
from helpers import cli, small_config, small_sensor_config

EXAMPLE = Path(__file__).parent.parent / "examples" / "onnx_predict.py"
WITHOUT_AUGENC = (
    "import runpy, sys; sys.modules.update(augenc=None, torch=None); "
    "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)
PREPARATION = {"gamma": 2.0, "levels": [0.05, 0.9], "region": [0.25, 0, 1, 0.75]}


def exported(model, file, *flags):
    assert cli("export", model, "--out", file, *flags).exit_code == 0
    session = onnxruntime.InferenceSession(file)
    assert [each.name for each in (*session.get_inputs(), *session.get_outputs())] == ["input", "probabilities"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["augenc.classes"]) == augenc.load_model(model).classes
    assert str(Path(augenc.__file__).parent).encode() not in file.read_bytes()
    return lambda x: session.run(None, {"input": x})[0], json.loads(metadata["augenc.input"])


def assert_the_example_agrees(model, onnx, file, tolerance):
    command = [sys.executable, "-c", WITHOUT_AUGENC, EXAMPLE, onnx, file]
    label, confidence = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    (expected,) = augenc.predict(model, file)
    assert label == expected["label"]
    assert float(confidence) == pytest.approx(expected["confidence"], abs=tolerance)


def assert_close(found, expected):
    assert np.ptp(expected, axis=0).max() > 1e-2  # the input matters
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def model_of(modality, folder, backbone, evaluate, **data):
    write_sample_data(folder / "data", modality, per_class=4)
    config = small_config(folder / "data", **PREPARATION, **data)
    config |= {"augmentations": [{"name": "crop"}], "backbone": backbone, "evaluate": evaluate}
    return augenc.fit(augenc.pretrain(config, folder / "run"), folder / "model", probe=True)


def real_samples(model, files):
    """The files' own pixels, since on noise a classifier is sure of one class: [N, T, 3, 24, 24], in [0, 1]."""
    spec = augenc.load_model(model).spec.model_copy(update={"region": None, "source_size": 24})
    samples = open_source(files, spec).read(spec)
    times = torch.arange(float(samples.lengths.min())).expand(1, len(files), -1)
    return samples.read(torch.arange(len(files)), times)[0].numpy() / np.float32(255)


def square(pixels):
    """What the metadata asks for: the region, 18 pixels wide and so at `source_size`, scaled to `size`."""
    region = torch.from_numpy(pixels[..., :18, 6:].reshape(-1, 3, 18, 18))
    scaled = torch.nn.functional.interpolate(region, 16, mode="bilinear", antialias=True)
    return scaled.reshape(*pixels.shape[:-2], 16, 16).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["mean", "cosine"])
def test_a_video_model(tmp_path, pooling):
    settings = {"pooling": pooling, "windows": 3}
    model = model_of("video", tmp_path, {"name": "tiny3d", "width": 4}, settings, source_size=18, resample=8)
    run, spec = exported(model, onnx := tmp_path / "model.onnx")
    assert (spec["clips"], spec["pooling"], spec["region"]) == (
        3,
        pooling.replace("cosine", "concat"),
        PREPARATION["region"],
    )
    assert "gamma" not in spec and spec["built_in"]["gamma"] == 2
    videos = real_samples(model, files := sorted(tmp_path.glob("data/*/0.mp4"))[:5])
    clips = np.stack([square(videos)[:, start : start + 4] for start in (0, 2, 4)], axis=1)
    if pooling == "mean":
        found = np.stack([run(each).astype(float).prod(axis=0) ** (1 / 3) for each in clips])
        found /= found.sum(axis=1, keepdims=True)
    else:
        found = np.concatenate([run(clips[:1]), run(clips[1:])])
    assert_close(found, augenc.load_model(model).predict_proba(videos))
    assert_the_example_agrees(model, onnx, files[0], 0.01)


@pytest.mark.slow
def test_an_image_model(tmp_path, caplog):
    model = model_of("image", tmp_path, {"name": "timm/test_resnet"}, {"pooling": "concat"}, source_size=18)
    run, _ = exported(model, onnx := tmp_path / "model.onnx")
    images = real_samples(model, files := sorted(tmp_path.glob("data/*/0.png")))
    assert_close(run(square(images)), augenc.load_model(model).predict_proba(images))
    assert_the_example_agrees(model, onnx, files[0], 0.01)

    encoder = onnxruntime.InferenceSession(augenc.export(tmp_path / "run", tmp_path / "encoder.onnx"))
    (features,) = encoder.run(["features"], {"input": square(images)})
    np.testing.assert_allclose(features, augenc.embed(tmp_path / "run", images)["features"], atol=1e-4)
    assert safe_open(augenc.export(tmp_path / "run", tmp_path / "a.safetensors"), "pt").metadata()["gamma"] == "2.0"
    assert "timm does not apply" in caplog.text


@pytest.fixture(scope="module")
def supervised(sensor_files, tmp_path_factory):
    config = small_sensor_config(sensor_files) | {"objective": {"name": "supervised"}}
    return augenc.train(config, tmp_path_factory.mktemp("supervised"), ["train.steps=30"])


@pytest.mark.slow
@pytest.mark.parametrize("fitted", [True, False])
def test_a_sensor_model_and_a_run_with_its_classifier(supervised, sensor_files, tmp_path, fitted):
    model = (
        augenc.fit(supervised, tmp_path / "model", ["evaluate.pooling=concat"], probe=True) if fitted else supervised
    )
    run, spec = exported(model, onnx := tmp_path / "model.onnx", *["--classifier"] * (not fitted))
    files = sorted(sensor_files.glob("*/0.csv"))
    read = {"delimiter": ",", "skiprows": 1, "usecols": range(3, 9), "max_rows": spec["frames"]}
    windows = np.stack([np.loadtxt(file, np.float32, **read) for file in files])
    assert_close(run(windows), augenc.load_model(model).predict_proba(windows))
    (window := tmp_path / "window.csv").write_text("\n".join(files[0].read_text().splitlines()[: spec["frames"] + 1]))
    assert_the_example_agrees(model, onnx, window, 1e-3)


def test_only_a_classifier_that_is_left_out_is_mentioned(supervised, sensor_run, tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.inference.export._as_onnx", lambda encoder: b"")
    assert "--classifier" in cli("export", supervised, "--out", tmp_path / "a.onnx").stderr
    assert "classifier" not in cli("export", sensor_run, "--out", tmp_path / "a.onnx").stderr


def test_what_cannot_be_exported_is_refused(run, tmp_path):
    model = augenc.fit(run, tmp_path / "model", probe=True)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    assert "no classifier" in cli("export", run, "--classifier", "--out", tmp_path / "a.onnx").stderr
    assert "part of the model" in cli("export", model, "--out", model / "model.safetensors").stderr
    assert "leave the classifier out" in cli("export", model, "--out", tmp_path / "a.safetensors").stderr
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
