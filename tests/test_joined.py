"""A trained backbone with frozen ones beside it, as one encoder."""

import pickle

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import augenc
from augenc.modalities.generated import write_sample_data
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from helpers import QUICK_PROTOCOLS, cli, encoder_of, losses, protocols_for, small_config, small_sensor_config

TINY_VIT = {"model_type": "vit", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
FROZEN = {
    "name": "hf/a/vit",
    "pretrained": False,
    "architecture": TINY_VIT | {"num_attention_heads": 1, "patch_size": 8, "image_size": 24},
    "frames": 2,
}
AUTO = {"stages": "auto", "pooling": "auto", "probe_loss": "squares", "windows": 3}


def joined_config(videos):
    return small_config(videos, size=24) | {"encoder": {"frozen": [FROZEN], "backbone_size": 16}, "evaluate": AUTO}


@pytest.fixture(scope="module")
def joined(videos, tmp_path_factory):
    return augenc.pretrain(joined_config(videos), tmp_path_factory.mktemp("joined"))


def test_its_features_are_those_of_its_backbones_side_by_side():
    large, small = (augenc.InputSpec(modality="image", size=size) for size in (24, 16))
    encoder = encoder_of({"name": "tiny2d"}, large, frozen=[FROZEN], backbone_size=16).eval()
    own, frozen, x = encoder_of({"name": "tiny2d"}, small).eval(), encoder_of(FROZEN, large), torch.rand(2, 3, 24, 24)
    frozen.load_state_dict(encoder.frozen[0].state_dict())
    expected = torch.cat([own(F.interpolate(x, 16, mode="bilinear", antialias=True)), frozen.eval()(x)], dim=1)
    torch.testing.assert_close(encoder(x), expected)
    torch.testing.assert_close(pickle.loads(pickle.dumps(encoder))(x), expected)
    assert encoder.features == expected.shape[1] and not encoder.train().frozen[0].training


def test_pre_training_is_as_without_the_frozen_one_and_leaves_it_alone(joined, videos, tmp_path):
    source_size = Run.open(joined, Registry()).record.spec.source_size
    assert losses(joined) == losses(augenc.pretrain(small_config(videos, source_size=source_size), tmp_path))
    before, after = Run.open(joined, Registry()).starting_encoder().frozen[0], augenc.load(joined).frozen[0]
    assert all(map(torch.equal, before.state_dict().values(), after.state_dict().values()))


def test_embed_load_and_a_model_agree(joined, videos, tmp_path):
    assert augenc.embed(joined, videos / "test")["features"].shape == (6, augenc.load(joined).features)
    model = augenc.fit(joined, tmp_path, probe=True)
    assert all(row["label"] in row["path"] for row in augenc.predict(model, videos / "test"))
    assert "hf/a/vit" in (model / "README.md").read_text()


@pytest.mark.slow
def test_every_protocol_and_command_takes_it(joined, videos, tmp_path):
    protocols = protocols_for("video")
    assert set(augenc.evaluate(joined, protocols, QUICK_PROTOCOLS)) == set(protocols)
    config = joined_config(videos)
    tuned = augenc.train(config, tmp_path / "tuned", start_from=joined)
    assert "classifier" in augenc.evaluate(tuned, ["classifier"]) and augenc.predict(tuned, videos / "test")
    assert augenc.predict(
        augenc.fit(joined, tmp_path / "model", finetune=True, overrides=QUICK_PROTOCOLS), videos / "test"
    )
    assert augenc.select(config, tmp_path / "select", encode=["flip"])["winner"]
    assert augenc.preview(config, tmp_path / "views.png").exists() and augenc.bench(config, steps=1)
    assert cli("report", joined, "--out", tmp_path / "report.html").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("modality", ["video", "sensor"])
def test_onnx_runtime_gives_the_same_features(modality, joined, sensor_files, tmp_path):
    run = joined
    if modality == "sensor":
        encoder = {"frozen": [{"name": "statistics", "vectors": True}]}
        run = augenc.pretrain(
            small_sensor_config(sensor_files) | {"encoder": encoder, "evaluate": AUTO}, tmp_path / "r"
        )
    encoder, session = augenc.load(run), onnxruntime.InferenceSession(augenc.export(run, tmp_path / "a.onnx"))
    x = torch.rand(3, *encoder.spec.sample_shape, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], encoder(x).detach(), atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder.backbone_size": 64}, "more than data.size"),
        ({"encoder.frozen": [{"name": "statistics"}]}, "encoder.frozen.0.name"),
        ({"encoder.frozen": [{"name": "tiny3d", "unfreeze": 1}]}, "encoder.frozen.0.unfreeze: unknown key"),
    ],
)
def test_what_cannot_be_joined_is_refused(change, message, config, tmp_path):
    with pytest.raises(augenc.AugencError, match=message):
        augenc.pretrain(config, tmp_path, change)


def test_a_frozen_timm_model_is_pretrained_unless_the_config_says_otherwise(config):
    frozen = [{"name": "timm/resnet10t"}, {"name": "timm/resnet10t", "pretrained": False}]
    resolved = augenc.load_config(config, {"encoder.frozen": frozen}).encoder.frozen
    assert [each.options["pretrained"] for each in resolved] == [True, False]


@pytest.mark.parametrize("offline", [True, False])
def test_init_does_without_a_model_that_it_may_not_or_cannot_download(offline, tmp_path):
    write_sample_data(tmp_path / "data", "image", per_class=8)
    result = cli("init", tmp_path / "data", "--out", tmp_path / "a.toml", "--minutes", 0.01, *["--offline"] * offline)
    config = augenc.load_config(tmp_path / "a.toml")
    assert config.encoder.frozen == () and "No pretrained model is used" in (tmp_path / "a.toml").read_text()
    assert ("88 MB" in result.stderr) == ("HF_HUB_OFFLINE" in result.stderr) == (not offline)
    assert ("rivals" in config.evaluate.options) == offline


@pytest.mark.slow
def test_init_joins_a_pretrained_model_on_photos_and_says_why(real_data, tmp_path):
    file = augenc.init(real_data / "cifar10_subset", tmp_path / "a.toml")
    assert [each.name for each in augenc.load_config(file).encoder.frozen] == ["hf/facebook/dinov2-small"]
    assert "88 MB" in file.read_text() and "training samples it scored" in file.read_text()
    assert "skip" not in file.read_text()


@pytest.mark.slow
def test_init_skips_the_frozen_rivals_where_a_frozen_model_adds_little(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.experiments.pretrained_trial.MARGIN", 2)
    config = augenc.load_config(augenc.init(real_data / "cifar10_subset", tmp_path / "a.toml"))
    assert not config.encoder.frozen and config.evaluate.options["rivals"]["skip"] == ["pretrained", "dinov2"]


def test_a_change_to_the_first_of_two_frozen_backbones_of_one_name_is_seen(config, tmp_path):
    augenc.pretrain(config, tmp_path, {"encoder.frozen": ["tiny3d", "tiny3d"], "train.steps": 0})
    changed = {"encoder.frozen": [{"name": "tiny3d", "width": 2}, "tiny3d"], "train.steps": 0}
    with pytest.raises(augenc.AugencError, match=r"encoder.frozen.tiny3d.width \(was 16, now 2\)"):
        augenc.pretrain(config, tmp_path, changed, resume=True)
