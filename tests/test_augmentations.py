"""Built-in augmentations against references and worked values."""

import kornia
import numpy as np
import pytest
import scipy.fft
import torch

import augenc
from helpers import random_clips


def pair(table, batch, modality, **layout):
    """The plugin, and each view's data and parameters."""
    views = augenc.Views([{"id": "it", "p": 1, "encode": True, **table}], modality, **layout)
    return views.encoded["it"], *((view.data, view.params["it"]) for view in views(batch))


def series(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_gamma_equals_kornia_and_its_relative_turns_one_view_into_the_other():
    clips = random_clips(6, 2, 3, 5, 7) / 255
    plugin, (first, a), (second, b) = pair({"name": "gamma"}, clips, "video")
    torch.testing.assert_close(first, kornia.enhance.adjust_gamma(clips, a["log_power"].exp()))
    torch.testing.assert_close(plugin.apply(first, plugin.relative(a, b)), second)


def test_rotate_equals_kornia_on_every_frame():
    clips = random_clips(6, 2, 3, 9, 14) / 255
    _, (view, params), _ = pair({"name": "rotate", "degrees": 180}, clips, "video")
    # kornia mirrors about the outermost pixels' centres, so the corners are left to the next test.
    inside = kornia.geometry.rotate(torch.ones_like(clips[:, 0]), params["degrees"]) > 0.99999
    assert inside.float().mean() > 0.5
    for frame in range(2):
        expected = kornia.geometry.rotate(clips[:, frame], params["degrees"])
        torch.testing.assert_close(view[:, frame][inside], expected[inside], atol=1e-4, rtol=0)


def test_rotate_turns_anticlockwise_mirrors_the_edges_and_takes_the_short_way():
    image = torch.tensor([[[[1.0, 2, 3, 4], [5, 6, 7, 8]]]]) / 10
    plugin, *_ = pair({"name": "rotate"}, image, "image")
    turned = plugin.apply(image, {"degrees": torch.tensor([90.0])})
    torch.testing.assert_close(10 * turned[0, 0], torch.tensor([[3.0, 3, 7, 7], [2, 2, 6, 6]]))
    assert plugin.relative({"degrees": torch.tensor([170.0])}, {"degrees": torch.tensor([-170.0])})["degrees"] == 20


@pytest.mark.parametrize(("modality", "layout"), [("image", (3,)), ("video", (2, 1))])
def test_mask_hides_the_box_that_it_reports(modality, layout):
    batch = random_clips(200, *layout, 30, 41) / 255
    _, (view, params), _ = pair({"name": "mask"}, batch, modality)
    frame, expected = torch.tensor([41, 30]), batch.clone()
    starts, ends = ((params["center"] + side * params["size"] / 2) * frame for side in (-1, 1))
    torch.testing.assert_close(torch.cat([starts, ends]), torch.cat([starts, ends]).round())
    for sample, (left, top), (right, bottom) in zip(expected, starts.round().long(), ends.round().long(), strict=True):
        sample[..., top:bottom, left:right] = 0.5
    assert view.equal(expected)
    assert starts.round().amin(dim=0).tolist() == [0, 0] and ends.round().amax(dim=0).tolist() == [41, 30]
    assert params["size"].prod(dim=1).aminmax() == pytest.approx((0.05, 0.25), abs=0.02)


def test_mask_fills_a_series_with_the_mean_of_what_is_left():
    window = torch.tensor([[[1.0, 1000], [2, 1000], [50, 0], [60, 0], [6, 1003]]])
    plugin, (_, params), _ = pair({"name": "mask", "share": [0.99, 0.99]}, window, "sensor")
    assert params["size"].item() == pytest.approx(4 / 5)
    masked = plugin.apply(window, {"center": torch.tensor([[3 / 5]]), "size": torch.tensor([[2 / 5]])})
    assert masked[0].tolist() == [[1, 1000], [2, 1000], [3, 1001], [3, 1001], [6, 1003]]


def test_permutation_moves_whole_segments_and_its_relative_turns_one_view_into_the_other():
    ramp = torch.arange(7.0).expand(16, 7)[:, :, None]
    plugin, (first, a), (second, b) = pair({"name": "permutation", "segments": 3}, ramp, "sensor")
    assert plugin.apply(ramp[:1], {"order": torch.tensor([[2, 0, 1]])}).flatten().tolist() == [4, 5, 0, 1, 2, 3, 6]
    assert plugin.apply(first, plugin.relative(a, b)).equal(second) and not first.equal(second)


@pytest.mark.parametrize(("length", "rate"), [(50, 20), (37, None), (2, 20)])
def test_band_stop_equals_scipys_cosine_transform_without_the_reported_band(length, rate):
    windows = series(64, length, 2) + 10
    _, (view, params), _ = pair({"name": "band_stop"}, windows, "sensor", rate=rate)
    low, high = ((params["hz"] * 2 ** (side * params["octaves"] / 2))[:, None].numpy() for side in (-1, 1))
    frequencies = np.arange(length) * (rate or 1) / (2 * length)
    removed = (low < frequencies) & (frequencies < high)
    assert removed.any(axis=1).all() and not removed[:, 0].any()
    expected = scipy.fft.idct(scipy.fft.dct(windows.numpy(), axis=1) * ~removed[:, :, None], axis=1)
    np.testing.assert_allclose(view, expected, atol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_band_stop_removes_the_tone_at_its_hz_and_keeps_the_other(stride):
    seconds = torch.arange(400)[None, :, None] / 100
    slow, fast = ((2 * torch.pi * hz * seconds).sin() for hz in (2, 10))
    table = {"name": "band_stop", "hz": [10, 10], "octaves": [1, 1]}
    _, (view, _), _ = pair(table, slow + fast, "sensor", rate=100, frames=400 // stride, stride=stride)
    kept = augenc.Views([], "sensor", frames=400 // stride, stride=stride)(slow)[0].data
    assert (view - kept)[:, 20:-20].abs().max() < 0.1


@pytest.mark.parametrize(
    ("table", "rate", "message"),
    [
        ({"name": "mask", "share": [0.5, 1]}, 50, "bounds below 1"),
        ({"name": "permutation", "segments": 11}, 50, "10 samples cannot be cut into 11 segments"),
        ({"name": "band_stop", "hz": [5, 30]}, 50, "hold only 2.5 to 25 Hz"),
        ({"name": "band_stop", "hz": [1, 20]}, 50, "hold only 2.5 to 25 Hz"),
        ({"name": "band_stop", "hz": [5, 10]}, None, "needs the data's rate"),
    ],
)
def test_options_that_do_not_fit_the_data_are_explained(table, rate, message):
    with pytest.raises(augenc.AugencError, match=message):
        pair(table, series(2, 10, 3), "sensor", rate=rate)
