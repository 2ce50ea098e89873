import pytest
import torch
import torch.nn.functional as F

import augenc
from helpers import encoder_of, random_clips


def rms(x, alpha, **options):
    return augenc.FeatureLayer("rms", **options).step.apply(x, {"alpha": torch.tensor(alpha)})


@pytest.mark.parametrize("sides", [(5,), (5, 5), (5, 5, 5), (1000,), (5, 300), (4, 5, 6)])
def test_variants_scale_the_right_component_on_short_and_long_axes(sides):
    x, pool = torch.randn(2, 3, *sides), (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(sides) - 1]
    mean, alpha = pool(x, 3, 1, 1, count_include_pad=False), augenc.per_sample(torch.tensor([0.5, 2.0]), x)
    torch.testing.assert_close(x - rms(x, [0.0, 0.0]), mean)
    torch.testing.assert_close(rms(x, [0.5, 2.0]), alpha * mean + (x - mean))
    torch.testing.assert_close(rms(x, [0.5, 2.0], component="high"), mean + alpha * (x - mean))
    torch.testing.assert_close(rms(x, [0.5, 2.0], component="whole"), alpha * x)


@pytest.mark.parametrize("component", ["low", "high", "whole"])
def test_identity_at_alpha_one(component):
    x = torch.randn(2, 3, 2, 4, 4)
    assert rms(x, [1.0, 1.0], component=component).equal(x)


def test_gaussian_filter_has_the_stated_width():
    impulse = F.one_hot(torch.tensor([[4]]), 9).float()
    mean = impulse - rms(impulse, [0.0], filter="gaussian")
    assert mean[0, 0, 3:6].tolist() == pytest.approx([0.2256, 0.5488, 0.2256], abs=1e-3)


@pytest.mark.parametrize(("distribution", "std"), [("normal", 0.5), ("uniform", 0.5 / 3**0.5)])
def test_the_layer_draws_alpha_per_sample_in_training_only(distribution, std):
    torch.manual_seed(0)
    layer, x = augenc.FeatureLayer("rms", distribution=distribution, spread=0.5), torch.ones(4000, 1, 3)
    alpha = layer(x)[:, 0, 0]
    assert (alpha.mean(), alpha.std()) == pytest.approx((1, std), abs=0.03)
    assert layer.eval()(x) is x


@pytest.mark.parametrize("position", ["branch", "output"])
@pytest.mark.parametrize("backbone", [{"name": "tiny3d"}, {"name": "slow_r50", "width": 2}, {"name": "timm/resnet10t"}])
def test_acts_inside_a_backbone_in_training_only(backbone, position):
    views = augenc.Views([{"name": "rms", "position": position}], size=32, frames=2)
    encoder = encoder_of(backbone, views.spec)
    for module in encoder.modules():  # timm starts its branches at zero, which would hide the change
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
    view, _ = views(random_clips(3, 2, 3, 32, 32))
    for training in (True, False):
        plain = encoder.train(training)(view.data)
        with views.perturbing(encoder, view):
            assert encoder(view.data).equal(plain) != training
        assert encoder(view.data).equal(plain)


def test_a_stage_that_the_backbone_lacks_is_refused(config):
    config["augmentations"].append({"name": "rms", "stages": [7]})
    with pytest.raises(augenc.AugencError, match=r"would act nowhere.*4 stages"):
        augenc.inspect(config)
