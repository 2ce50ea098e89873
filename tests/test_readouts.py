"""Pooling over time, and features from all stages."""

import numpy as np
import pytest
import scipy.fft
import torch

import augenc
from augenc.plugin.pooling import cosine_terms, mean_and_deviation
from helpers import encoder_of, small_config, write_video


def test_poolings_agree_with_scipy_and_numpy():
    features = torch.randn(2, 7, 5, generator=torch.Generator().manual_seed(0))
    transform = scipy.fft.dct(features.numpy(), axis=1)[:, :3] / (2 * 7)
    np.testing.assert_allclose(cosine_terms(features, 3), transform.reshape(2, 15), atol=1e-6)
    expected = np.concatenate([features.numpy().mean(axis=1), features.numpy().std(axis=1)], axis=1)
    np.testing.assert_allclose(mean_and_deviation(features), expected, atol=1e-6)


def test_an_image_backbone_with_time_terms_tells_a_clip_from_its_reverse():
    spec, clips = augenc.InputSpec(modality="video", size=32, frames=4), torch.rand(2, 4, 3, 32, 32)
    encoder = encoder_of({"name": "timm/test_vit", "time_terms": 2}, spec).eval()
    (mean, trend), (reversed_mean, reversed_trend) = (encoder(x).chunk(2, dim=1) for x in (clips, clips.flip(1)))
    torch.testing.assert_close((reversed_mean, reversed_trend), (mean, -trend))
    assert trend.abs().max() > 1e-3
    with pytest.raises(augenc.AugencError, match="time_terms = 3 needs as many frames"):
        encoder_of({"name": "timm/test_vit", "time_terms": 3, "frames": 2}, spec)


def test_all_stages_follow_the_last_with_the_mean_of_each_earlier_map():
    encoder, x = (
        encoder_of({"name": "tiny2d"}, augenc.InputSpec(modality="image", size=32)).eval(),
        torch.rand(2, 3, 32, 32),
    )
    maps, wide = [], encoder.with_stages("all")
    for point in encoder.feature_points():
        if point.position == "output":
            point.module.register_forward_hook(lambda module, inputs, output: maps.append(output.mean(dim=(2, 3))))
    expected = torch.cat([encoder(x), *maps[:-1]], dim=1)
    torch.testing.assert_close(wide(x), expected)
    torch.testing.assert_close(expected[:, wide.last_stage_columns()], encoder(x))
    assert wide.features == expected.shape[1] > encoder.features


def test_auto_finds_that_order_matters_and_the_model_keeps_it(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(12):  # each video is in both classes, once backwards
        frames = (np.linspace(20, 180, 12)[:, None, None, None] + rng.integers(0, 60, (12, 16, 16, 3))).astype(np.uint8)
        for label, clip in (("dawn", frames), ("dusk", frames[::-1].copy())):
            write_video(tmp_path / "data" / ("train" if number < 8 else "test") / label / f"{number}.mp4", clip)
    config = small_config(tmp_path / "data", frames=1) | {"backbone": {"name": "timm/test_vit"}}
    run = augenc.pretrain(config, tmp_path / "run", {"train.steps": 0, "evaluate": {"pooling": "auto", "windows": 12}})
    chosen = augenc.evaluate(run, ["linear"], baseline=False)["linear"]
    averaged = augenc.evaluate(run, ["linear"], {"evaluate.pooling": "mean"}, baseline=False)["linear"]
    assert (chosen["pooling"], chosen["top1"]) == ("cosine", 1) and averaged["top1"] <= 0.75
    model = augenc.fit(run, tmp_path / "model", probe=True)
    assert augenc.load_model(model).members[0].plan.pooling == "cosine"
    assert all(row["label"] in row["path"] for row in augenc.predict(model, tmp_path / "data" / "test"))
