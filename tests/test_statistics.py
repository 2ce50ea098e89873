"""The fixed features of a series."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import augenc
from augenc.models.statistics import StatisticsOptions, window_statistics
from helpers import encoder_of


def statistics(steps, channels, **options):
    return encoder_of(
        {"name": "statistics", **options}, augenc.InputSpec(modality="sensor", frames=steps, channels=channels)
    )


@given(st.integers(1, 40), st.integers(1, 20), st.sampled_from([0, 1e-6, 1, 1e6]))
def test_features_lie_between_0_and_1_for_any_shape_and_size(steps, channels, size):
    encoder, x = statistics(steps, channels), size * torch.randn(5, steps, channels)
    encoder.backbone.measure_data(encoder.normalize(x), encoder.mean, encoder.std)
    features = encoder(x)
    assert features.shape == (5, encoder.features) and ((features >= 0) & (features <= 1)).all()


def described(x, **options):
    channels = x.shape[2]
    return window_statistics(x, torch.zeros(channels), torch.ones(channels), StatisticsOptions(**options))


def test_the_backbone_and_the_forest_see_the_same_statistics():
    backbone, x = statistics(100, 3, vectors=True, envelope=True).backbone, torch.randn(4, 100, 3)
    torch.testing.assert_close(backbone._statistics(x), described(x, vectors=True, envelope=True), atol=1e-3, rtol=0)


def test_a_tone_puts_its_power_in_one_band_which_rises_with_it():
    tones = torch.sin(2 * torch.pi * torch.tensor([1, 4, 12, 40])[:, None] * torch.arange(100) / 100)
    powers = described(tones[..., None])[1][:, 7:17].exp()  # the bands follow seven quantiles
    assert (powers.amax(dim=1) > 0.99 * powers.sum(dim=1)).all() and (powers.argmax(dim=1).diff() > 0).all()


def test_what_vectors_add_does_not_depend_on_how_the_sensor_is_turned():
    x = torch.randn(3, 20, 2, 3) + torch.tensor([0, 0, 9.8])
    turned = x @ torch.tensor(Rotation.random(random_state=0).as_matrix(), dtype=torch.float32)
    levels = [described(each.flatten(2), vectors=True)[0][:, 12:] for each in (x, turned)]  # after those of 6 channels
    torch.testing.assert_close(*levels, atol=1e-4, rtol=0)
    with pytest.raises(augenc.AugencError, match="not threes"):
        statistics(20, 4, vectors=True)


def test_a_linear_probe_on_them_finds_a_level_that_lies_between_two_others(tmp_path):
    rng = np.random.default_rng(0)
    levels = np.tile([-1, 0, 0, 1], 60)
    x = (levels[:, None, None] + rng.normal(0, 0.3, (240, 20, 1))).astype(np.float32)
    data = augenc.from_arrays(x, labels=abs(levels), subjects=np.arange(240) // 24, modality="sensor", rate=50)
    config = {"backbone": {"name": "statistics"}, "augmentations": [{"name": "noise"}], "train": {"steps": 0}}
    scores = augenc.evaluate(augenc.pretrain(config, tmp_path, data=data), ["linear"], data=data)["linear"]
    assert scores["top1"] == scores["start"]["top1"] > 0.95
