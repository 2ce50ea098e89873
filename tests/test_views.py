import colorsys
import gc
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import augenc
from augenc.plugin.fusion import HueShift
from augenc.views import fused as torch_backend
from augenc.views import kernels
from augenc.views.fused import Pass
from helpers import built_ins, random_clips

TOLERANCE = 2e-4  # stated in docs/encodings.md
PIXEL_PLUGINS = built_ins("video", "input")


def tables(*names, **options):
    return [
        {"name": name, "id": f"{name}{i}" if names.count(name) > 1 else name, **options} for i, name in enumerate(names)
    ]


@pytest.mark.parametrize("backend", [kernels, torch_backend])
@given(
    names=st.lists(st.sampled_from(PIXEL_PLUGINS), max_size=6),
    height=st.integers(5, 70),
    width=st.integers(5, 70),
    size=st.sampled_from([8, 21, 48]),
    layout=st.sampled_from([(2, 3), (2, 1), (3,)]),
    seed=st.integers(0, 99),
)
def test_fused_matches_the_reference(backend, names, height, width, size, layout, seed):
    batch = random_clips(5, *layout, height, width, seed=seed)
    views = augenc.Views(tables(*names), "video" if len(layout) == 2 else "image", size, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "run_pass", backend.run_pass)
        fused = views(batch, 0)[1].data
    assert fused.shape == (5, *layout, size, size)
    torch.testing.assert_close(fused, views(batch, 0, fused=False)[1].data, atol=TOLERANCE, rtol=0)


def test_fused_matches_the_reference_at_full_size():
    views = augenc.Views(tables("crop", "flip", "color_jitter", "grayscale", "blur"), size=224)
    batch = random_clips(6, 4, 3, 256, 340)
    torch.testing.assert_close(views(batch, 0)[0].data, views(batch, 0, fused=False)[0].data, atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("turns", [-2.25, -0.5, -1 / 6, 1e-7, 1 / 6, 1 / 3, 0.5, 1, 1.75])
def test_the_hue_turns_as_colorsys_turns_it(turns):
    pixels = torch.cartesian_prod(*[torch.tensor([0, 0.3, 0.8, 1])] * 3)
    job = Pass(torch.tensor([[0, 0, 8, 8]]), torch.tensor([False]), 8, 8, colors=[HueShift(torch.tensor([turns]))])
    found = kernels.run_pass(pixels.T.reshape(1, 1, 3, 8, 8), job).reshape(3, 64).T
    in_hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels.tolist()]
    expected = torch.tensor([colorsys.hsv_to_rgb((hue + turns) % 1, *rest) for hue, *rest in in_hsv])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_fused_views_stay_on_the_device_without_reading_it():
    views = augenc.Views(tables(*built_ins("video")), size=8, frames=2)
    view, _ = views(torch.empty(3, 6, 3, 12, 16, dtype=torch.uint8, device="meta"))
    assert view.data.is_meta and view.data.shape == (3, 2, 3, 8, 8)


@pytest.mark.parametrize("fused", [True, False])
def test_replaying_the_reported_parameters_gives_the_view(fused):
    batch, names = random_clips(6, 14, 3, 20, 28), built_ins("video")
    first, second = augenc.Views(tables(*names), size=12, frames=4, seed=1)(batch, 3, fused)
    stranger = augenc.Views(tables(*names), size=12, frames=4, seed=99)
    assert stranger.replay(batch, first, fused).data.equal(first.data)
    assert not first.data.equal(second.data)


def test_a_crop_larger_than_its_source_reports_the_box_that_was_used():
    gradient = (torch.arange(24)[:, None] * 5 + torch.arange(64) * 2).to(torch.uint8).expand(16, 3, 24, 64)
    view, _ = augenc.Views([{"name": "crop", "area": [0.9, 1]}], "image", size=32)(gradient)
    for image, box in zip(view.data, view.params["crop"]["box"], strict=True):
        x, y, w, h = (box * torch.tensor([64, 24, 64, 24])).round().long().tolist()
        assert x + w <= 64 and y + h <= 24 and 0.7 < w / h < 1.4
        expected = F.interpolate(gradient[:1, :, y : y + h, x : x + w] / 255, 32, mode="bilinear", antialias=True)
        torch.testing.assert_close(image, expected[0], atol=1e-5, rtol=0)


def test_default_crops_cover_their_ranges():
    box = augenc.Views(tables("crop"), "image", 8).draw(torch.ones(4000), (3, 200, 200), 0)[0].params["crop"]["box"]
    area, aspect = box[:, 2] * box[:, 3], box[:, 2] / box[:, 3]
    assert (area.min(), area.max(), aspect.min(), aspect.max()) == pytest.approx((0.16, 0.81, 3 / 4, 4 / 3), abs=0.02)


def test_shrinking_is_antialiased():
    stripes = (torch.arange(96) % 2 * 255).to(torch.uint8).expand(4, 3, 96, 96)
    view, _ = augenc.Views([{"name": "crop", "area": [0.7, 0.9]}], "image", size=12)(stripes)
    assert (view.data - 0.5).abs().max() < 0.05


def test_frames_of_a_clip_share_a_draw_and_clips_do_not():
    still = random_clips(1, 1, 3, 24, 24).expand(32, 4, -1, -1, -1)
    view, _ = augenc.Views(tables("crop", "flip", "color_jitter"), size=16)(still)
    assert view.data.equal(view.data[:, :1].expand_as(view.data))
    assert len(view.data.flatten(1).unique(dim=0)) == 32


def test_contrast_does_not_flicker():
    clip = torch.full((4, 2, 3, 8, 8), 100, dtype=torch.uint8)
    clip[:, 1, :, :4] = 200  # the upper half changes, the lower half must not
    view, _ = augenc.Views([{"name": "color_jitter", "p": 1}])(clip)
    assert view.data[:, 0, :, 4:].equal(view.data[:, 1, :, 4:])


def test_each_call_draws_afresh_for_each_sample():
    views, batch = augenc.Views(tables("crop"), size=8), random_clips(6, 2, 3, 40, 40)
    boxes = [views(part)[0].params["crop"]["box"] for part in (batch, batch, batch[:3])]
    assert [len(box) for box in boxes] == [6, 6, 3]
    assert len(torch.cat(boxes).unique(dim=0)) == 15


def test_adding_a_plugin_changes_no_other_draw():
    batch = random_clips(6, 2, 3, 20, 20)
    alone, among = (augenc.Views(tables(*names), size=8)(batch, 5)[1] for names in (["crop"], ["flip", "crop", "blur"]))
    assert alone.params["crop"]["box"].equal(among.params["crop"]["box"])


def test_skipped_samples_report_the_identity():
    batch = random_clips(400, 3, 10, 10)
    view, _ = augenc.Views([{"name": "blur", "p": 0.25, "sigma": [1, 2]}], "image")(batch)
    unchanged = (view.data - batch / 255).flatten(1).abs().amax(dim=1) < 1e-6
    assert unchanged.equal(view.params["blur"]["sigma"] == 0)
    assert unchanged.float().mean() == pytest.approx(0.75, abs=0.06)


def test_a_plugin_that_draws_from_global_generators_is_still_repeatable():
    @augenc.register
    class Careless(augenc.Augmentation):
        name = "careless"

        def sample(self, shape, rng):
            return {"add": torch.tensor(np.random.rand(shape.batch)).float() + random.random() + torch.rand(1)}

        def apply(self, x, params):
            return x + augenc.per_sample(params["add"], x)

    def draws(seed):
        views = augenc.Views(tables("careless"), "sensor", seed=seed)
        return torch.cat([view.data.flatten() for step in range(3) for view in views(torch.zeros(4, 1, 1), step)])

    before = np.random.get_state()[1].copy()
    assert draws(0).equal(draws(0)) and not draws(0).equal(draws(1))
    assert len(draws(0).unique()) == 24
    assert (np.random.get_state()[1] == before).all()


def positions(names, length=30, **options):
    """Views of a sensor ramp show the positions that were picked."""
    ramp = torch.arange(float(length)).expand(300, length)[..., None]
    return augenc.Views(tables(*names, **options), "sensor", frames=5, stride=2)(ramp)


def test_time_shift_reports_the_real_offset_and_reaches_both_ends():
    first, second = positions(["time_shift"])
    shift = second.params["time_shift"]["shift"] - first.params["time_shift"]["shift"]
    assert (second.data - first.data)[..., 0].equal(shift[:, None].float().expand(-1, 5))
    assert (first.data.min(), first.data.max()) == (0, 29)
    limited, _ = positions(["time_shift"], max_shift=2)
    assert limited.params["time_shift"]["shift"].unique().tolist() == [-2, -1, 0, 1, 2]


def test_without_time_shift_both_views_share_a_window():
    first, second = positions([])
    assert first.data.equal(second.data) and len(first.data[:, 0].unique()) == 22


@pytest.mark.parametrize("order", [1, -1])
def test_speed_and_reversal_report_the_real_step(order):
    view, _ = positions(["speed", "time_reverse", "time_shift"][::order])
    step = 2 * view.params["speed"]["log_speed"].exp() * (1 - 2 * view.params["time_reverse"]["reversed"].float())
    torch.testing.assert_close(view.data[..., 0].diff(), step[:, None].expand(-1, 4), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 3, 8, 8), r"\[B, T, C, H, W\]"), ((2, 4, 8, 8, 3), "channels come last")]
)
def test_a_wrong_layout_is_explained(shape, message):
    with pytest.raises(augenc.AugencError, match=message):
        augenc.Views(tables("flip"))(random_clips(*shape))


@pytest.mark.parametrize("convert", [torch.Tensor.float, torch.Tensor.long, torch.Tensor.numpy])
def test_pixels_in_another_form_are_refused(convert):
    with pytest.raises(augenc.AugencError, match="Expected"):
        augenc.Views(tables("flip"))(convert(random_clips(2, 2, 3, 8, 8)))


def test_a_description_that_would_read_outside_the_frames_is_refused():
    class Unannounced(augenc.Augmentation):
        name = "unannounced"

        def sample(self, shape, rng):
            return {}

        def describe(self, params, shape):
            return [augenc.fusion.Box(torch.tensor([0, 0, 1.0, 1]).repeat(shape[0], 1))]

    augenc.register(Unannounced)
    with pytest.raises(augenc.PluginError, match="needs `resizes = True`"):
        augenc.Views([{"name": name} for name in ("unannounced", "gamma", "crop")], size=16)(
            random_clips(2, 2, 3, 64, 64)
        )


def test_the_memory_of_a_view_is_used_again_only_once_no_part_of_it_is_held():
    gc.collect()  # views that other tests left behind would join the spare ones midway
    views, clips = augenc.Views([{"name": "crop"}], size=16), torch.rand(2, 3, 3, 24, 24)

    def view(step):
        return views.render(clips, views.draw(torch.full((2,), 3), clips.shape[2:], step, count=1)[0]).data

    part = view(0)[1, 1:].numpy()
    expected, place = part.copy(), view(1).data_ptr()
    assert {view(step).data_ptr() for step in range(2, 6)} == {place} and (part == expected).all()
