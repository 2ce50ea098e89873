import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from safetensors import safe_open

import augenc
from augenc.modalities.generated import write_sample_data
from helpers import cli, small_config, small_sensor_config


@pytest.fixture(scope="module")
def image_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    write_sample_data(folder / "data", "image", per_class=2)
    config = small_config(folder / "data") | {
        "augmentations": [{"name": "crop"}],
        "backbone": {"name": "timm/test_resnet"},
    }
    return augenc.pretrain(config, folder / "run")


@pytest.fixture
def gru_run(sensor_files, tmp_path):
    return augenc.pretrain(
        small_sensor_config(sensor_files),
        tmp_path / "run",
        ["backbone.name=conv_gru", "backbone.hidden=8", "data.window=12"],
    )


@pytest.mark.slow
@pytest.mark.parametrize("fixture", ["run", "image_run", "sensor_run", "gru_run"])
def test_onnx_runtime_agrees_with_torch_at_any_batch_size(request, fixture, tmp_path):
    run = request.getfixturevalue(fixture)
    assert cli("export", run, "--out", tmp_path / "encoder.onnx").exit_code == 0
    session, encoder = onnxruntime.InferenceSession(tmp_path / "encoder.onnx"), augenc.load(run)
    for batch in (1, 5):
        x = torch.rand(batch, *encoder.spec.sample_shape)
        np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], encoder(x).detach(), atol=1e-4, rtol=0)


def test_a_timm_encoder_loads_into_plain_timm(image_run, run, tmp_path):
    file = augenc.export(image_run, tmp_path / "model.safetensors")
    facts = safe_open(file, "pt").metadata()
    model = timm.create_model(facts["model"], num_classes=0, checkpoint_path=str(file)).eval()
    mean, std = (torch.tensor(json.loads(facts[key]))[:, None, None] for key in ("mean", "std"))
    images = torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(model((images - mean) / std), augenc.load(image_run)(images))
    assert "not from timm" in cli("export", run, "--out", file).stderr
    assert "part of the run" in cli("export", image_run, "--out", image_run / "encoder.safetensors").stderr


def test_embed_on_images(image_run, videos):
    assert augenc.embed(image_run, image_run.parent / "data")["features"].shape == (16, 96)
    with pytest.raises(augenc.AugencError, match="trained on image data"):
        augenc.embed(image_run, videos / "test" / "red" / "6.mp4")
