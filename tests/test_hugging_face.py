"""`hf/NAME`, on tiny random models that transformers itself saves and runs."""

import json
import pickle

import pytest
import torch
import transformers
from huggingface_hub import constants

import augenc
from helpers import encoder_of, small_config

SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
ARCHITECTURES = {
    "dinov2": SIZES | {"image_size": 32},
    "vit": SIZES | {"image_size": 32, "intermediate_size": 16},
    "videomae": SIZES | {"image_size": 16, "num_frames": 4, "intermediate_size": 16},
    "vjepa2": SIZES
    | {"crop_size": 16, "pred_hidden_size": 12, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 1},
}
MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.3, 0.4]
VIDEO = augenc.InputSpec(modality="video", size=16, frames=4)


def saved(kind, folder):
    torch.manual_seed(1)
    model = transformers.AutoModel.from_config(transformers.CONFIG_MAPPING[kind](**ARCHITECTURES[kind])).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return model, {"name": f"hf/someone/{kind}", "path": str(folder)}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_features_are_those_of_transformers_with_the_models_own_normalisation(kind, tmp_path):
    model, table = saved(kind, tmp_path)
    encoder, clips = encoder_of(table, VIDEO).eval(), torch.rand(2, 4, 3, 16, 16)
    encoder.backbone.load_pretrained()
    pixels = (clips - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    if kind in ("videomae", "vjepa2"):
        expected = model(pixels).last_hidden_state.mean(dim=1)
    else:
        any_size = {} if kind == "dinov2" else {"interpolate_pos_encoding": True}  # DINOv2 always does
        tokens = model(pixels.flatten(0, 1), **any_size).last_hidden_state
        expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).unflatten(0, (2, 4)).mean(dim=1)
    torch.testing.assert_close(encoder(clips), expected)
    torch.testing.assert_close(pickle.loads(pickle.dumps(encoder))(clips), expected)
    encoder(clips).square().sum().backward()
    assert all(weight.grad is not None for weight in encoder.parameters() if weight.requires_grad)
    assert len(encoder.backbone.ordered_blocks()) == 2


@pytest.mark.parametrize("kind", ["dinov2", "vjepa2"])
def test_a_run_and_its_model_work_once_the_published_files_are_gone(kind, config, videos, tmp_path):
    _, table = saved(kind, tmp_path / "published")
    run = augenc.pretrain(config | {"backbone": table | {"unfreeze": 1}}, tmp_path / "run")
    for file in (tmp_path / "published").iterdir():
        file.unlink()
    assert "start" in augenc.evaluate(run, ["linear"])["linear"]
    model = augenc.fit(run, tmp_path / "model")
    assert [row["label"] for row in augenc.predict(model, videos / "test" / "red")] == ["red", "red"]
    assert str(tmp_path) not in (model / "model.json").read_text()


def test_a_download_that_fails_says_why_and_what_to_do(config):
    with pytest.raises(augenc.AugencError, match=r"Cannot fetch someone/model .* HF_HUB_OFFLINE is set.* `path`"):
        augenc.load_config(config | {"backbone": {"name": "hf/someone/model"}})


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"model_type": "their_own", "auto_map": {"AutoModel": "code.Model"}}, "never runs code"),
        ({"model_type": "bert", **SIZES, "vocab_size": 8}, "does not take pixels"),
        ({"model_type": "videomae", **ARCHITECTURES["videomae"]}, "needs video"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(architecture, message):
    with pytest.raises(augenc.AugencError, match=message):
        encoder_of({"name": "hf/a/b", "architecture": architecture}, augenc.InputSpec(modality="image", size=16))


def test_weights_that_are_cut_short_or_of_another_model_are_refused(tmp_path):
    _, table = saved("vit", tmp_path / "vit")
    saved("vjepa2", tmp_path / "other")
    whole, other = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("vit", "other"))
    for content, message in ((whole[:500], "needs a whole model.safetensors"), (other, "not those of")):
        (tmp_path / "vit" / "model.safetensors").write_bytes(content)
        with pytest.raises(augenc.AugencError, match=message):
            encoder_of(table, VIDEO).backbone.load_pretrained()


@pytest.mark.slow
def test_dinov2_knows_real_actions_and_its_run_opens_without_the_hub(real_data, tmp_path, monkeypatch):
    config = small_config(real_data / "ucf101_3class", kind="ucf101", size=70, frames=1)
    config |= {"backbone": {"name": "hf/facebook/dinov2-small"}, "augmentations": [{"name": "crop"}]}
    run = augenc.pretrain(config, tmp_path / "run", {"train.steps": 0, "evaluate.windows": 1})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    scores = augenc.evaluate(run, ["linear"])["linear"]
    assert scores["top1"] > 0.85 and scores["top1"] > scores["random_init"]["top1"] + 0.15


@pytest.mark.parametrize(
    ("processor", "prepared"),
    [
        ({"image_mean": 0.5, "image_std": 0.25}, lambda x: (x - 0.5) / 0.25),
        ({"image_mean": MEAN, "image_std": STD, "do_normalize": False}, lambda x: x),
        ({"do_flip_channels": True}, lambda x: x.flip(1)),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_pixels_are_prepared_as_the_model_says(processor, prepared, channels, tmp_path):
    model, table = saved("vit", tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    encoder = encoder_of(table, augenc.InputSpec(modality="image", size=32, channels=channels)).eval()
    encoder.backbone.load_pretrained()
    images = torch.rand(2, channels, 32, 32)
    expected = model(prepared(images).expand(-1, 3, -1, -1)).last_hidden_state[:, 0]
    torch.testing.assert_close(encoder(images)[:, :24], expected)


def test_a_masked_autoencoder_sees_all_its_patches():
    table = {"name": "hf/a/b", "architecture": ARCHITECTURES["vit"] | {"model_type": "vit_mae"}}
    encoder, images = encoder_of(table, augenc.InputSpec(modality="image", size=32)).eval(), torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(encoder(images), encoder(images))
