import tomllib

import numpy as np
import pytest
import torch
from PIL import Image

import augenc
from augenc.config.tables import merge
from augenc.fitting.features import center_views
from augenc.modalities.generated import write_sample_data
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble
from helpers import cli, open_data, small_config, small_sensor_config, write_toml, write_video

TONE = {"levels": [0.1, 0.9], "gamma": 2.0}
REGION = [0.5, 0.25, 1, 0.75]


def views_of(path, **data):
    corpus = open_data(kind="folder", path=str(path), size=16, frames=2, stride=1, center_crop=1, **data)
    return center_views(corpus.splits["train"], corpus.spec)


@pytest.fixture(scope="module")
def prepared_run(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    config = write_toml(folder / "config.toml", small_config(videos, region=REGION, **TONE))
    assert cli("pretrain", config, "--out", folder / "run").exit_code == 0
    return folder / "run"


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("first", [[], [{"name": "crop"}]])
def test_augmentations_see_the_prepared_picture(tmp_path, first, fused):
    Image.new("RGB", (24, 24), (0, 51, 255)).save(tmp_path / "a.png")
    config = small_config(tmp_path, levels=[0.1, 0.5], gamma=2)
    config |= {"augmentations": [*first, {"name": "grayscale", "p": 1}], "backbone": {"name": "timm/test_resnet"}}
    parts = assemble(augenc.load_config(config), Registry())
    sources = parts.samples.read(torch.tensor([0]), torch.zeros(1, 1, 1))[0]
    # Green is (0.2 - 0.1) / 0.4 = 0.25, and then 0.5. Red and blue are clipped.
    grey = torch.full((1, 3, 16, 16), 0.587 * 0.5 + 0.114)
    torch.testing.assert_close(parts.views(sources, fused=fused)[0].data, grey, atol=1e-3, rtol=0)


@pytest.mark.parametrize("cache_gb", [0, 1])
@pytest.mark.parametrize("kind", ["image", "video", "turned video"])
def test_a_small_region_keeps_its_detail(tmp_path, kind, cache_gb):
    frame = np.full((64, 128, 3), 128, np.uint8)
    frame[16:32, 96:112] = 255 * np.random.default_rng(0).integers(2, size=(16, 16, 1))
    if kind == "image":
        Image.fromarray(frame).save(tmp_path / "a.png")
    else:
        turns = int(kind == "turned video")
        write_video(tmp_path / "a.mp4", np.stack([np.rot90(frame, -turns)] * 2).copy(), rotation=90 * turns)
    keys = {"source_size": 16, "cache_gb": cache_gb}
    views_of(tmp_path, **keys)
    assert views_of(tmp_path, region=[0, 0, 0.125, 0.25], **keys).std() < 0.02  # neither is served from the cache below
    found = views_of(tmp_path, region=[0.75, 0.25, 0.875, 0.5], **keys)
    assert np.abs(found.numpy() - frame[16:32, 96:112, 0] / 255).max() < 0.15


@pytest.mark.parametrize("source_size", [7, 16, 50])
def test_a_region_is_in_the_same_place_at_any_scale(tmp_path, source_size):
    down, across = np.mgrid[0:1:90j, 0:1:121j]
    Image.fromarray((255 * np.dstack([down, across, down])).astype(np.uint8)).save(tmp_path / "a.png")
    middle = views_of(tmp_path, region=[0.6, 0.1, 1, 0.5], source_size=source_size).mean(dim=(0, 2, 3))
    assert middle[:2].tolist() == pytest.approx([0.3, 0.8], abs=0.04)


def test_arrays_are_prepared_once(tmp_path):
    clips = np.random.default_rng(0).random((12, 4, 3, 32, 32), np.float32)
    part = clips[..., 8:24, 16:]
    by_hand = np.sqrt(((part - 0.1) / 0.8).clip(0, 1))
    config = small_config("") | {"data": {"region": REGION, **TONE}}
    config["train"]["optimizer"] = "sgd"  # Adam would magnify rounding errors
    run = augenc.pretrain(config, tmp_path / "a", data=augenc.from_arrays(clips, modality="video"))
    plain = augenc.pretrain(config | {"data": {}}, tmp_path / "b", data=augenc.from_arrays(by_hand, modality="video"))
    expected = augenc.embed(plain, by_hand)["features"]
    np.testing.assert_allclose(augenc.embed(run, clips)["features"], expected, atol=1e-3)
    np.testing.assert_allclose(augenc.load(run)(part).detach(), expected, atol=1e-3)


def test_other_data_is_prepared_as_in_training_or_else_with_a_warning(prepared_run, videos, tmp_path, caplog):
    manifest = tmp_path / "list.csv"
    manifest.write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in videos.rglob("*.mp4")))
    model = augenc.fit(
        prepared_run, tmp_path / "model", data={"data": {"kind": "manifest", "path": str(manifest)}}, probe=True
    )
    spec = augenc.load_model(model).spec
    assert (spec.gamma, spec.levels, spec.region) == (2, (0.1, 0.9), tuple(REGION))

    def rank(*overrides):
        return augenc.evaluate(prepared_run, ["effective_rank"], overrides=overrides, baseline=False)

    before = rank()
    assert "in training" not in caplog.text
    assert rank("data.gamma=0.5") != before
    assert "data.gamma is 0.5, but was 2.0 in training" in caplog.text


def test_a_kind_of_data_without_preparation_gets_no_key_for_it():
    assert merge({"kind": "folder", "gamma": None, "size": 8}, {"kind": "own"}, "data") == {"kind": "own", "size": 8}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gamma=0", "greater than or equal to 0.1"),
        ("levels=[16, 235]", "shares from 0 to 1"),
        ("levels=[0.5, 0.5]", "must exceed"),
        ("levels=0.5", "[low, high]"),
        ("region=[0, 0, 1]", "[left, top, right, bottom]"),
        ("region=[0.6, 0, 0.4, 1]", "0.4 must exceed 0.6"),
    ],
)
def test_bad_values_are_explained(config, override, message):
    with pytest.raises(augenc.AugencError) as error:
        augenc.load_config(config, [f"data.{override}"])
    assert f"data.{override.partition('=')[0]}:" in str(error.value) and message in str(error.value)


def test_sensors_have_no_pixels_to_prepare(sensor_files, tmp_path):
    config, series = small_sensor_config(sensor_files), augenc.from_arrays(np.ones((20, 9, 3)), modality="sensor")
    with pytest.raises(augenc.AugencError, match=r"data\.gamma"):
        augenc.pretrain(config, tmp_path, ["data.gamma=2"])
    with pytest.raises(augenc.AugencError, match="prepares pixels"):
        augenc.pretrain(config | {"data": {"gamma": 2}}, tmp_path, data=series)


@pytest.mark.parametrize(
    ("change", "given", "keys"),
    [
        (lambda x: x, [], set()),
        (lambda x: x // 7, [], {"gamma"}),
        (lambda x: x // 7, ["data.levels=[0, 0.2]"], {"levels"}),
        (lambda x: x // 5 + 110, [], {"levels"}),
        (lambda x: np.pad(x // 4 + 190, ((50, 50), (50, 50), (0, 0))), [], set()),  # a bright figure on black
        (lambda x: x * 0, [], set()),
    ],
)
def test_init_notices_dark_and_flat_footage(tmp_path, monkeypatch, change, given, keys):
    monkeypatch.setattr("augenc.experiments.first_config.seconds_per_step", lambda *_: 1)
    write_sample_data(data := tmp_path / "data", "image", per_class=1)
    for file in data.rglob("*.png"):
        Image.fromarray(change(np.asarray(Image.open(file)))).save(file)
    text = augenc.init(data, tmp_path / "config.toml", given, offline=True).read_text()
    tone = {key: value for key, value in tomllib.loads(text)["data"].items() if key in ("gamma", "levels")}
    assert tone.keys() == keys and ("the footage is" in text) == bool(keys and not given)
    if keys:
        assert np.ptp(views_of(data, **tone).numpy()) > 2 * np.ptp(views_of(data).numpy())
