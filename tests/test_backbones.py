import pytest
import torch
from torch import nn

import augenc
from augenc.config.models import TrainOptions
from augenc.models.backbone import checked_normalization
from augenc.models.published import NoSuchFile
from augenc.training.optimizers import make_optimizer
from augenc.training.patches import recomputing
from helpers import encoder_of, small_sensor_config

VIDEO = augenc.InputSpec(modality="video", size=32, frames=4)
IMAGE = augenc.InputSpec(modality="image", size=32)


def build(name, spec, **options):
    return encoder_of({"name": name, **options}, spec)


@pytest.mark.parametrize(
    ("name", "spec", "options", "features"),
    [
        ("tiny3d", VIDEO, {}, 128),
        ("tiny2d", IMAGE, {}, 192),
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
    monkeypatch.setattr("augenc.models.timm_backbone.weights_file", lambda *_: "model.safetensors")
    config["backbone"] = {"name": "timm/resnet10t", "pretrained": True}
    encoder = augenc.load(augenc.pretrain(config, tmp_path, ["train.steps=1", "train.lr=1e-9"]))
    assert encoder.backbone.model.conv1[0].weight.mean().item() == pytest.approx(0.25)
    assert fetched == ["resnet10t"]


@pytest.mark.parametrize(
    ("source", "asked"),
    [
        ({"hf_hub_id": None, "url": "file:///weights.pth"}, []),
        ({"hf_hub_id": "a/b"}, ["model.safetensors"]),
        ({"hf_hub_id": "a/b", "hf_hub_filename": "open_clip_pytorch_model.bin"}, ["open_clip_model.safetensors"]),
        ({"hf_hub_id": "a/b", "hf_hub_filename": "sam/tiny.pt"}, ["sam/tiny.safetensors"]),
    ],
)
def test_timm_weights_that_are_pickled_are_neither_fetched_nor_read(source, asked, monkeypatch):
    import timm

    def lacking(repository, name, otherwise):
        names.append(name)
        raise NoSuchFile(name, otherwise)

    backbone, names = encoder_of({"name": "timm/test_resnet", "pretrained": True}, IMAGE).backbone, []
    monkeypatch.setattr(timm.models, "get_pretrained_cfg", lambda name: timm.models.PretrainedCfg(**source))
    monkeypatch.setattr("augenc.models.timm_backbone.hub_file", lacking)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: pytest.fail("timm would look for the weights itself"))
    with pytest.raises(augenc.AugencError, match=r"not on Hugging Face as safetensors.* `pretrained` to false"):
        backbone.load_pretrained()
    assert names == asked


@pytest.mark.parametrize(
    ("name", "message"), [("timm/resnet81", "Did you mean"), ("timm/hf-hub:a/b", "no model"), ("timm", "family")]
)
def test_unknown_timm_names_are_refused(name, message):
    with pytest.raises(augenc.AugencError, match=message):
        build(name, IMAGE)


@pytest.mark.parametrize(("name", "count"), [("timm/resnet10t", 4), ("timm/test_vit", 6), ("timm/test_convnext", 4)])
def test_timm_models_take_one_channel_and_recompute_their_blocks(name, count):
    encoder = build(name, IMAGE.model_copy(update={"channels": 1}))
    blocks, images, found = encoder.backbone.ordered_blocks(), torch.rand(3, 1, 32, 32), []
    for chosen in ([], blocks):
        with recomputing(chosen):
            found.append(torch.autograd.grad(encoder(images).square().sum(), list(encoder.parameters())))
    torch.testing.assert_close(*found)
    assert len(blocks) == count


class Layered(augenc.Backbone):
    """A frozen block, one at a quarter of the rate, and one at the full rate."""

    name, features = "layered", 4

    def __init__(self, options, spec):
        super().__init__(options, spec)
        self.blocks = nn.Sequential(*(nn.Sequential(nn.Linear(n, 4), nn.BatchNorm1d(4)) for n in (spec.channels, 4, 4)))
        self.blocks[0].requires_grad_(False)

    def forward(self, x):
        return self.blocks(x[:, 0])

    def parameter_groups(self):
        return [augenc.ParameterGroup(self.blocks[1].parameters(), lr_scale=0.25)]


@pytest.mark.parametrize("more", [[], ["train.micro_batch=8"]])
def test_groups_move_at_their_own_rates_and_a_frozen_block_keeps_its_statistics(more, sensor_files, tmp_path):
    augenc.register(Layered)
    config = small_sensor_config(sensor_files) | {"backbone": {"name": "layered"}}
    trained = augenc.load(augenc.pretrain(config, tmp_path, ["train.steps=1", "train.lr=0.01", *more]))
    # Adam's first step is as long as the rate, and the scales of batch norm start at 1.
    norms = [block[1] for block in trained.train().backbone.blocks]
    assert [(norm.weight - 1).abs().max().item() for norm in norms] == pytest.approx([0, 0.0025, 0.01], abs=1e-5)
    assert [norm.training for norm in norms] == [bool(norm.running_mean.any()) for norm in norms] == [False, True, True]


def test_what_timm_exempts_from_weight_decay_gets_none():
    encoder = build("timm/test_vit", IMAGE)
    groups = make_optimizer(encoder, TrainOptions(weight_decay=0.1), {}).param_groups
    decay, model = {p: group["weight_decay"] for group in groups for p in group["params"]}, encoder.backbone.model
    assert (decay[model.pos_embed], decay[model.patch_embed.proj.weight]) == (0, 0.1)


@pytest.mark.parametrize("wrong", [(0.5, 0.2), torch.ones(3), (torch.ones(2),) * 2, (torch.ones(3), torch.zeros(3))])
def test_a_wrong_normalization_says_what_to_write(wrong):
    backbone = Layered(None, IMAGE)
    backbone.normalization = wrong
    with pytest.raises(augenc.AugencError, match=r"self.normalization = torch.full\(\(3,\)"):
        checked_normalization(backbone)
