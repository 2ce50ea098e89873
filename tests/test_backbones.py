import pytest
import torch

import augenc
from augenc.config.models import Choice
from augenc.plugin.registry import Registry
from augenc.training.assembly import make_encoder

VIDEO = augenc.InputSpec(modality="video", size=32, frames=4)
IMAGE = augenc.InputSpec(modality="image", size=32)


def build(name, spec, **options):
    return make_encoder(Registry(), Choice(name=name, **options), spec, seed=0)


@pytest.mark.parametrize(
    ("name", "spec", "options", "features"),
    [
        ("tiny3d", VIDEO, {}, 128),
        ("slow_r18", VIDEO, {"width": 4}, 32),
        ("slow_r34", VIDEO, {"width": 4}, 32),
        ("slow_r50", VIDEO, {"width": 4}, 128),
        ("timm/resnet10t", VIDEO, {}, 512),
        ("timm/mobilenetv3_small_050", IMAGE, {}, 1024),  # wider than its `num_features`
        ("timm/test_vit", IMAGE, {}, 64),  # built for one input size
    ],
)
def test_features_and_gradients(name, spec, options, features):
    encoder = build(name, spec, **options)
    output = encoder(torch.rand(3, *spec.sample_shape))
    output.square().sum().backward()
    assert output.shape == (3, features) == (3, encoder.features)
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in encoder.parameters())


def test_slow_r50_has_the_published_shape():
    with torch.device("meta"):
        encoder = build("slow_r50", VIDEO)
        shapes = []
        for stage in (encoder.backbone.stem, *encoder.backbone.stages):
            stage.register_forward_hook(lambda module, inputs, output: shapes.append(tuple(output.shape[1:])))
        assert encoder(torch.empty(2, 16, 3, 224, 224)).shape == (2, 2048)
    assert shapes == [(64, 16, 56, 56), (256, 16, 56, 56), (512, 16, 28, 28), (1024, 16, 14, 14), (2048, 16, 7, 7)]
    assert sum(weight.numel() for weight in encoder.parameters()) == pytest.approx(31.6e6, abs=0.05e6)


def test_timm_on_video_is_the_mean_over_frames():
    clips = torch.rand(2, *VIDEO.sample_shape)
    on_video, on_images = (build("timm/resnet10t", spec).eval() for spec in (VIDEO, IMAGE))
    torch.testing.assert_close(on_video(clips), torch.stack([on_images(clip).mean(dim=0) for clip in clips]))


def test_pretrained_weights_are_fetched_to_start_a_run_and_not_to_open_it(config, tmp_path, monkeypatch):
    import timm

    create, fetched = timm.create_model, []

    def create_offline(name, pretrained, **options):
        model = create(name, False, **options)
        if pretrained:
            fetched.append(name)
            torch.nn.init.constant_(model.conv1[0].weight, 0.25)
        return model

    monkeypatch.setattr(timm, "create_model", create_offline)
    config["backbone"] = {"name": "timm/resnet10t", "pretrained": True}
    encoder = augenc.load(augenc.pretrain(config, tmp_path, ["train.steps=1", "train.lr=1e-9"]))
    assert encoder.backbone.model.conv1[0].weight.mean().item() == pytest.approx(0.25)
    assert fetched == ["resnet10t"]


@pytest.mark.parametrize(
    ("name", "message"), [("timm/resnet81", "Did you mean"), ("timm/hf-hub:a/b", "no model"), ("timm", "family")]
)
def test_unknown_timm_names_are_refused(name, message):
    with pytest.raises(augenc.AugencError, match=message):
        build(name, IMAGE)
