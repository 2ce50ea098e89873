"""`hf/NAME`, on tiny random models that transformers itself saves and runs."""

import json
import pickle

import pytest
import torch
import transformers
from huggingface_hub import constants

import augenc
from augenc.errors import HubError
from augenc.models import hf_backbone
from augenc.models.backbone import batch_norms
from helpers import encoder_of, random_clips, small_config

SIDE, FRAMES = 32, 4
SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
VIT = SIZES | {"image_size": SIDE, "intermediate_size": 16}
STAGES = {"hidden_sizes": [4, 8, 8, 8], "depths": [1, 1, 1, 1]}
SWIN = {"image_size": SIDE, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}
MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.3, 0.4]
OWN = {"image_mean": MEAN, "image_std": STD}
VIDEO = augenc.InputSpec(modality="video", size=SIDE, frames=FRAMES)
IMAGE = augenc.InputSpec(modality="image", size=SIDE)


def pooler(output):
    return output.pooler_output.flatten(1)


def patches(output):
    return output.last_hidden_state.mean(dim=1)


def class_and_patches(output):
    """The patches are counted from the end, whatever other tokens come first."""
    tokens = output.last_hidden_state
    count = max(count for count in (16, 32, 64) if count < tokens.shape[1])
    return torch.cat([tokens[:, 0], tokens[:, -count:].mean(dim=1)], dim=1)


# By `model_type`: a tiny architecture, its processor with any settings, and its features in transformers' output.
FAMILIES = {
    "beit": (VIT, "BeitImageProcessor", {}, pooler),
    "clip_vision_model": (VIT, "CLIPImageProcessor", {}, pooler),
    "convnext": (STAGES, "ConvNextImageProcessor", OWN, pooler),
    "convnextv2": (STAGES, "ConvNextImageProcessor", {}, pooler),
    "dinov2": (SIZES | {"image_size": SIDE}, "BitImageProcessor", OWN, class_and_patches),
    "dinov2_with_registers": (SIZES | {"image_size": SIDE}, "BitImageProcessor", {}, class_and_patches),
    "dinov3_convnext": (STAGES, "DINOv3ViTImageProcessor", {}, pooler),
    "dinov3_vit": (VIT | {"num_register_tokens": 4}, "DINOv3ViTImageProcessor", {}, class_and_patches),
    "efficientnet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNetImageProcessor",
        OWN,
        pooler,
    ),
    "ijepa": (VIT, "ViTImageProcessor", {}, patches),
    "mobilenet_v2": ({"depth_multiplier": 0.1}, "MobileNetV2ImageProcessor", {}, pooler),
    "mobilevit": (
        {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [4] * 7},
        "MobileViTImageProcessor",
        {},
        pooler,
    ),
    "regnet": (STAGES | {"embedding_size": 4, "groups_width": 4}, "ConvNextImageProcessor", {}, pooler),
    "resnet": (STAGES | {"embedding_size": 4, "layer_type": "basic"}, "ConvNextImageProcessor", {}, pooler),
    "siglip_vision_model": (VIT, "SiglipImageProcessor", {}, pooler),
    "swin": (SWIN, "ViTImageProcessor", OWN, pooler),
    "swinv2": (SWIN, "ViTImageProcessor", {}, pooler),
    "timesformer": (VIT | {"num_frames": FRAMES}, "VideoMAEImageProcessor", {}, class_and_patches),
    "videomae": (VIT | {"num_frames": FRAMES}, "VideoMAEImageProcessor", OWN, patches),
    "vit": (VIT, "ViTImageProcessor", {}, class_and_patches),
    "vit_mae": (VIT | {"mask_ratio": 0.0}, "ViTImageProcessor", OWN, class_and_patches),
    "vivit": (VIT | {"num_frames": FRAMES, "tubelet_size": [2, 8, 8]}, "VivitImageProcessor", {}, class_and_patches),
    "vjepa2": (
        SIZES | {"crop_size": SIDE, "pred_hidden_size": 12, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 1},
        "VJEPA2VideoProcessor",
        {},
        patches,
    ),
}
QUICK = {"dinov2", "dinov2_with_registers", "clip_vision_model", "convnext", "efficientnet", "vivit", "videomae"}


def saved(kind, folder, **settings):
    """Save a model with random weights, also in its norms and tokens, and its processor."""
    architecture, processor_name, own_settings, _ = FAMILIES[kind]
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {kind}")
    torch.manual_seed(1)
    model = transformers.AutoModel.from_config(transformers.CONFIG_MAPPING[kind](**architecture))
    with torch.no_grad():
        for norm in (norms := batch_norms(model)):
            norm.reset_parameters()
            norm.momentum = 1.0
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
        if norms:  # without statistics, the input fades away in the layers
            model.train()(torch.randn(16, 3, SIDE, SIDE))
    model.eval().save_pretrained(folder)
    processor = getattr(transformers, processor_name)(**own_settings | settings)
    processor.save_pretrained(folder)
    return model, processor, {"name": f"hf/someone/{kind}", "path": str(folder)}


def loaded(table, spec):
    encoder = encoder_of(table, spec).eval()
    encoder.backbone.load_pretrained()
    return encoder


def processed(processor, pixels):
    """uint8 [..., C, H, W] as the processor scales them."""
    keywords = {"do_resize": False, "return_tensors": "pt", "input_data_format": "channels_first"}
    keywords |= {"do_center_crop": False} if getattr(processor, "do_center_crop", None) else {}
    (values,) = processor(list(pixels.flatten(0, -4).numpy()), **keywords).values()
    return values.reshape(pixels.shape)


def test_every_family_that_is_accepted_is_tested():
    assert FAMILIES.keys() == hf_backbone.FAMILIES


@pytest.mark.parametrize("kind", [k if k in QUICK else pytest.param(k, marks=pytest.mark.slow) for k in FAMILIES])
def test_features_are_those_of_transformers_own_processor_and_pooling(kind, tmp_path):
    model, processor, table = saved(kind, tmp_path)
    spec = VIDEO if kind in ("timesformer", "videomae", "vivit", "vjepa2") else IMAGE
    encoder, pixels = loaded(table, spec), random_clips(2, *spec.sample_shape)
    expected = FAMILIES[kind][-1](model(processed(processor, pixels)))
    assert (expected[0] - expected[1]).abs().max() > 1e-3 * expected.abs().max(), "the model must heed its input"
    torch.testing.assert_close(encoder(pixels), expected, atol=1e-4 * float(expected.detach().abs().max()), rtol=0)
    torch.testing.assert_close(pickle.loads(pickle.dumps(encoder))(pixels), encoder(pixels))
    encoder.train()(pixels).square().sum().backward()
    assert all(weight.grad is not None for weight in encoder.parameters() if weight.requires_grad)
    assert len(encoder.backbone.ordered_blocks()) >= 2


@pytest.mark.parametrize("name", ["CLIP", "Siglip"])
def test_a_model_with_a_text_encoder_gives_its_image_encoder(name, tmp_path):
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = getattr(transformers, f"{name}Config")(text_config=text, vision_config=VIT)
    (model := transformers.AutoModel.from_config(config).eval()).save_pretrained(tmp_path)
    (processor := getattr(transformers, f"{name}ImageProcessor")()).save_pretrained(tmp_path)
    pixels = random_clips(2, 3, SIDE, SIDE)
    expected = model.vision_model(processed(processor, pixels)).pooler_output
    encoder = loaded({"name": "hf/a/b", "path": str(tmp_path)}, IMAGE)
    torch.testing.assert_close(encoder(pixels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("vit", {"image_mean": 0.5, "image_std": 0.25}),
        ("vit", OWN),
        ("vit", OWN | {"do_normalize": False}),
        ("efficientnet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_colour_and_grey_are_scaled_as_the_processor_says(kind, settings, channels, tmp_path):
    model, processor, table = saved(kind, tmp_path, **settings)
    encoder, pixels = loaded(table, IMAGE.model_copy(update={"channels": channels})), random_clips(2, channels, 32, 32)
    expected = FAMILIES[kind][-1](model(processed(processor, pixels.expand(-1, 3, -1, -1).contiguous())))
    torch.testing.assert_close(encoder(pixels), expected, atol=1e-4 * float(expected.detach().abs().max()), rtol=0)


def test_weights_without_their_processor_need_a_mean_and_a_deviation(tmp_path):
    _, *_, table = saved("dinov2", tmp_path)
    own, pixels = loaded(table, IMAGE), random_clips(2, 3, SIDE, SIDE)
    assert (own.backbone.options.mean, own.backbone.options.std) == (tuple(MEAN), tuple(STD))
    (tmp_path / "preprocessor_config.json").unlink()
    for more in ({}, {"mean": MEAN}, {"architecture": own.backbone.options.architecture}):
        with pytest.raises(augenc.AugencError, match=r"scaling .* `mean` and `std`"):
            loaded(table | more, IMAGE)
    assert torch.equal(loaded(table | {"mean": MEAN, "std": STD}, IMAGE)(pixels), own(pixels))
    assert loaded(table | {"pretrained": False}, IMAGE)(pixels).isfinite().all()


@pytest.mark.parametrize(
    ("kind", "frames", "fix"),
    [
        ("videomae", 5, "a multiple of 2"),
        ("videomae", 1, "a multiple of 2"),
        ("vivit", 8, "to 4"),
        ("timesformer", 8, "to 4"),
    ],
)
def test_frames_that_a_video_model_would_drop_or_misplace_are_refused(kind, frames, fix):
    table = {"name": "hf/a/b", "architecture": FAMILIES[kind][0] | {"model_type": kind}}
    with pytest.raises(augenc.AugencError, match=f"data.frames {fix}"):
        encoder_of(table, VIDEO.model_copy(update={"frames": frames}))


@pytest.mark.parametrize(("kind", "spec"), [("dinov2", IMAGE), ("videomae", VIDEO)])
def test_pixels_beyond_the_last_whole_patch_are_seen(kind, spec, tmp_path):
    encoder = loaded(saved(kind, tmp_path)[2], spec := spec.model_copy(update={"size": 21}))
    pixels = torch.zeros(2, *spec.sample_shape)
    pixels[1, ..., 18:, 18:] = 1
    assert not torch.allclose(*encoder(pixels), atol=1e-3)


def test_an_image_model_takes_the_mean_over_the_frames_of_a_clip(tmp_path):
    table, clips = saved("dinov2", tmp_path)[2], random_clips(2, *VIDEO.sample_shape)
    of_frames = loaded(table, IMAGE)(clips.flatten(0, 1)).unflatten(0, (2, FRAMES))
    torch.testing.assert_close(loaded(table, VIDEO)(clips), of_frames.mean(dim=1))


def test_a_family_that_is_not_tested_is_refused_before_its_weights_are_read(config, tmp_path):
    transformers.DeiTConfig(**VIT).save_pretrained(tmp_path)
    with pytest.raises(augenc.AugencError, match=r"'deit' model.* not been tested .* timm/NAME .* `backbone=`"):
        augenc.load_config(config | {"backbone": {"name": "hf/a/b", "path": str(tmp_path)}})


@pytest.mark.parametrize("kind", ["deit", "dinov2_with_registers", "clip_vision_model"])
def test_the_pooling_of_earlier_runs_takes_all_tokens_of_any_family(kind):
    table = {"name": "hf/a/b", "architecture": VIT | {"model_type": kind}, "pooling": "all_tokens"}
    encoder, pixels = encoder_of(table, IMAGE).eval(), torch.rand(2, 3, SIDE, SIDE)
    tokens = encoder.backbone.model(encoder.normalize(pixels)).last_hidden_state
    with_class = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
    torch.testing.assert_close(encoder(pixels), tokens.mean(dim=1) if kind == "clip_vision_model" else with_class)


@pytest.mark.parametrize("kind", ["dinov2", "vjepa2"])
def test_a_run_and_its_model_work_once_the_published_files_are_gone(kind, config, videos, tmp_path):
    *_, table = saved(kind, tmp_path / "published")
    run = augenc.pretrain(config | {"backbone": table | {"unfreeze": 1}}, tmp_path / "run")
    for file in (tmp_path / "published").iterdir():
        file.unlink()
    assert "start" in augenc.evaluate(run, ["linear"])["linear"]
    model = augenc.fit(run, tmp_path / "model", probe=True)
    assert [row["label"] for row in augenc.predict(model, videos / "test" / "red")] == ["red", "red"]
    assert str(tmp_path) not in (model / "model.json").read_text()


@pytest.mark.slow
def test_what_an_earlier_release_stored_keeps_its_features(config, videos, tmp_path):
    """It has no `pooling`, and may be of a family that is refused today."""
    own, frozen = (
        {"name": "hf/a/b", "pretrained": False, "architecture": VIT | {"model_type": kind}, "pooling": "all_tokens"}
        for kind in ("deit", "clip_vision_model")
    )
    run = augenc.pretrain(config | {"backbone": own, "encoder": {"frozen": [frozen]}}, tmp_path / "run")
    model, clip = augenc.fit(run, tmp_path / "model", probe=True), videos / "test" / "red" / "6.mp4"
    before = [augenc.embed(folder, clip)["features"].tolist() for folder in (run, model)]
    for file in (run / "config.json", model / "model.json"):
        table = json.loads(file.read_text())
        (plan,) = table.get("members", [table])
        for backbone in (plan["backbone"], *plan["encoder"]["frozen"]):
            del backbone["pooling"]
        file.write_text(json.dumps(table | {"format_version": 2}))
    assert [augenc.embed(folder, clip)["features"].tolist() for folder in (run, model)] == before


def test_a_download_that_fails_says_why_and_what_to_do(config):
    with pytest.raises(HubError, match=r"Cannot fetch someone/model .* HF_HUB_OFFLINE is set.* `path`") as caught:
        augenc.load_config(config | {"backbone": {"name": "hf/someone/model"}})
    assert pickle.loads(pickle.dumps(caught.value)).reason.endswith("Unset that")  # it travels between ranks


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"model_type": "their_own", "auto_map": {"AutoModel": "code.Model"}}, "never runs code"),
        ({"model_type": "bert", **SIZES, "vocab_size": 8}, "does not take pixels"),
        ({"model_type": "videomae", **FAMILIES["videomae"][0]}, "needs video"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(architecture, message):
    with pytest.raises(augenc.AugencError, match=message):
        encoder_of({"name": "hf/a/b", "architecture": architecture}, augenc.InputSpec(modality="image", size=16))


def test_weights_that_are_cut_short_or_of_another_model_are_refused(tmp_path):
    *_, table = saved("vit", tmp_path / "vit")
    saved("vjepa2", tmp_path / "other")
    whole, other = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("vit", "other"))
    for content, message in ((whole[:500], "needs a whole model.safetensors"), (other, "not those of")):
        (tmp_path / "vit" / "model.safetensors").write_bytes(content)
        with pytest.raises(augenc.AugencError, match=message):
            encoder_of(table, VIDEO).backbone.load_pretrained()


@pytest.mark.slow
def test_dinov2_knows_real_actions_and_its_run_opens_without_the_hub(real_data, tmp_path, monkeypatch):
    config = small_config(real_data / "ucf101_3class", kind="ucf101", size=70, frames=1, center_crop=0.875)
    config |= {"backbone": {"name": "hf/facebook/dinov2-small"}, "augmentations": [{"name": "crop"}]}
    run = augenc.pretrain(config, tmp_path / "run", {"train.steps": 0, "evaluate.windows": 1})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    assert augenc.evaluate(run, ["linear"], baseline=False)["linear"]["top1"] > 0.85  # of three classes


def test_a_masked_autoencoder_sees_all_its_patches():
    table = {"name": "hf/a/b", "architecture": VIT | {"model_type": "vit_mae"}}
    encoder, images = encoder_of(table, augenc.InputSpec(modality="image", size=32)).eval(), torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(encoder(images), encoder(images))


def test_all_stages_add_the_tokens_of_earlier_blocks():
    table = {"name": "hf/a/b", "pretrained": False, "architecture": VIT | {"model_type": "vit", "num_hidden_layers": 4}}
    encoder = encoder_of(table, augenc.InputSpec(modality="image", size=16)).eval()
    x = torch.rand(2, 3, 16, 16)
    states = encoder.backbone.model(encoder.normalize(x), output_hidden_states=True, **encoder.backbone.keywords)
    earlier = [torch.cat([each[:, 0], each[:, 1:].mean(dim=1)], dim=1) for each in states.hidden_states[1:4]]
    torch.testing.assert_close(encoder.with_stages("all")(x), torch.cat([encoder(x), *earlier], dim=1))
