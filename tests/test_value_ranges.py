"""Images, videos and arrays above 8 bits."""

import tomllib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import augenc
from augenc.data.inputs import open_source
from augenc.data.sweep import Sweep
from augenc.fitting.features import center_views
from augenc.plugin.preparation import quantised
from augenc.setup.pictures import range_keys, some_values
from pictures import (
    COUNT,
    LABELS,
    TESTED,
    accuracy,
    by_ffmpeg,
    by_pillow,
    decoder_at,
    opened,
    score,
    share_right,
    stripes,
    trained,
    write_set,
)

RNG = np.random.default_rng(0)
STRIPES, CHANCE = stripes(), RNG.random((COUNT, 16, 16))
THERMAL = (29460 + 220 * STRIPES).astype(np.uint16)  # all of it has the same top 8 bits
COLOUR = THERMAL[..., None] + np.array([0, 10, 20], np.uint16)
DRIFTING = THERMAL + RNG.integers(0, 20000, (COUNT, 1, 1), np.uint16)


def by_tifffile(path, values):
    tifffile.imwrite(path, values, photometric="rgb" if values.ndim == 3 else "minisblack")


def as_frames(path, values):
    path.mkdir()
    for number in range(2):
        by_pillow(path / f"{number}.png", values)


def as_netpbm(path, values):
    path.write_bytes(f"P{5 + (values.ndim == 3)} 16 16 65535\n".encode() + values.astype(">u2").tobytes())


def as_video(layout):
    return lambda path, values: by_ffmpeg(path, np.stack([values] * 2), layout)


STORED = {
    "thermal": (THERMAL, by_pillow, ".tif"),
    "LZW": (THERMAL, lambda path, x: Image.fromarray(x).save(path, compression="tiff_lzw"), ".tif"),
    "10 bits in 16": ((800 + 200 * STRIPES).astype(np.uint16), by_pillow, ".png"),
    "PGM": (THERMAL, as_netpbm, ".pgm"),
    "depth with holes": (np.where(CHANCE < 0.05, 0, THERMAL), by_pillow, ".png"),
    "hot pixels": (
        np.where(CHANCE < 0.004, RNG.integers(4e4, 6e4, CHANCE.shape, np.uint16), THERMAL),
        by_pillow,
        ".png",
    ),
    "signed": ((200 * STRIPES - 900).astype(np.int16), by_tifffile, ".tif"),
    "floats with NaN": (np.where(CHANCE < 0.02, np.nan, 1e-6 * STRIPES), by_tifffile, ".tif"),
    "levels far apart": (DRIFTING, by_pillow, ".png"),
    "levels far apart, with holes": (np.where(CHANCE < 0.05, 0, DRIFTING), by_pillow, ".png"),
    "colour TIFF": (COLOUR, by_tifffile, ".tif"),
    "colour PNG": (COLOUR, lambda path, x: by_ffmpeg(path, x[None], "rgb48be", "png"), ".png"),
    "colour PPM": (COLOUR, as_netpbm, ".ppm"),
    "frames": (THERMAL, as_frames, ""),
    "grey video": (THERMAL, as_video("gray16le"), ".mkv"),
    "colour video": (COLOUR, as_video("gbrp16le"), ".mkv"),
    "YUV video": (COLOUR, as_video("yuv444p16le"), ".mkv"),
}


@pytest.mark.parametrize("name", STORED)
def test_the_signal_survives(name, tmp_path):
    keys = {"modality": "video", "frames": 2, "stride": 1} if STORED[name][2] in ("", ".mkv") else {}
    corpus = opened(write_set(tmp_path, *STORED[name]), **keys)
    contrast = center_views(corpus.splits["test"], corpus.spec).flatten(1).std(dim=1).median()
    assert score(corpus) == 1 and contrast > 0.05


@given(st.sampled_from(["u2", "i2", "i4", "f4", "f8"]), st.floats(0, 1), st.floats(0, 1), st.sampled_from([0, 3, 60]))
def test_a_planted_signal_keeps_its_score_in_any_range(kind, width, place, drift):
    top = {"u2": 65535, "i2": 32767, "i4": 2e9}.get(kind, 1e4)
    finest = 1e-2 if kind[0] == "f" else 30
    span = finest * (top / (1 + drift) / finest) ** width
    values = place * (top - span * (1 + drift)) + span * (STRIPES + drift * CHANCE[:, :1, :1])
    values = (values if kind[0] == "u" else -values).astype(kind)
    keys = range_keys([[some_values(picture)] for picture in values[:-TESTED]])
    views = np.array([[quantised(picture, 0, **keys)] for picture in values])
    assert accuracy(views[:-TESTED], LABELS[:-TESTED], views[-TESTED:], LABELS[-TESTED:]) == 1


@pytest.mark.parametrize("step", [40, 8000])
def test_the_level_itself_may_be_the_signal(step, tmp_path):
    values = 29000 + 30 * CHANCE + step * LABELS[:, None, None]
    assert score(opened(write_set(tmp_path, values.astype(np.uint16)))) == 1


def test_the_range_comes_from_the_training_files_and_is_part_of_the_cache_key(tmp_path):
    write_set(tmp_path, np.concatenate([THERMAL[:-TESTED], THERMAL[-TESTED:] + 9000]))
    low, high = opened(tmp_path).spec.value_range
    assert 29440 < low < THERMAL.min() < THERMAL.max() < high < 29700
    for value_range, grey in ([0, 59140], 127), ([0, 118280], 64), ("full", 115):
        corpus = opened(tmp_path, value_range=value_range)
        assert 255 * center_views(corpus.splits["train"], corpus.spec).mean() == pytest.approx(grey, abs=1)
    with pytest.raises(augenc.AugencError, match=r"data\.value_range: most files"):
        opened(tmp_path, value_range=[0, 4095])


def test_pictures_that_use_their_16_bits_stay_as_a_viewer_shows_them(tmp_path):
    assert opened(write_set(tmp_path, (65535 * STRIPES).astype(np.uint16))).spec.value_range is None


@pytest.mark.parametrize("orientation", range(1, 9))
def test_they_turn_like_other_images(orientation, tmp_path):
    values = RNG.integers(0, 256, (8, 12), np.uint8)
    for name, stored in ("narrow.tif", values), ("wide.tif", values * np.uint16(257)):
        tifffile.imwrite(tmp_path / name, stored, extratags=[(0x112, "H", 1, orientation)])
    assert np.array_equal(*(decoder_at(file, 8).scan(1 << 20)[1] for file in tmp_path.iterdir()))


def test_a_run_and_its_model_keep_the_range(tmp_path):
    run = trained(data := write_set(tmp_path / "data", THERMAL), tmp_path / "run")
    measured = augenc.load(run).spec.value_range
    by_pillow(data / "train" / "a" / "later.tif", THERMAL[0] + 100)
    model = augenc.fit(run, tmp_path / "model", probe=True)
    assert augenc.load_model(model).spec.value_range == measured and share_right(model, data / "test") == 1
    assert [row["label"] for row in augenc.predict(model, COLOUR[-2:])] == ["a", "b"]
    by_pillow(tmp_path / "other.tif", THERMAL[0] // 10)
    for other_units in tmp_path / "other.tif", COLOUR[:1] // 10:
        with pytest.raises(augenc.AugencError, match=r"outside .*value_range"):
            augenc.predict(model, other_units)


@pytest.mark.parametrize("name", ["frames", "grey video"])
def test_timelines_read_frames_as_training_does(name, tmp_path):
    pictures, *how = STORED[name]
    corpus = opened(write_set(tmp_path, pictures[:4, :, :8], *how), modality="video", frames=1)
    samples, spec = corpus.splits["train"], corpus.spec
    swept = next(open_source(tmp_path / samples.paths[0], spec).sweep(spec, Sweep(0.1, 1, np.zeros((1, 1)))))
    assert np.allclose(swept.source[0] / 255, center_views(samples, spec)[0, 0], atol=0.01)


@pytest.mark.parametrize(
    "values",
    [THERMAL, DRIFTING, STRIPES * 0.5 + 36.5, THERMAL / 65535, [Image.fromarray(picture) for picture in THERMAL]],
    ids=["integers", "levels far apart", "degrees", "scaled by hand", "Pillow"],
)
def test_arrays_get_a_range_too(values):
    data = augenc.from_arrays(values, LABELS, modality="image")
    train, test = (augenc.load_split({}, split, data=data) for split in ("train", "test"))
    assert (
        accuracy(train.inputs, train.labels, test.inputs, test.labels) == 1
        and np.median(test.inputs.std(axis=(1, 2, 3))) > 0.05
    )


def test_init_writes_the_range_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.experiments.first_config.seconds_per_step", lambda *_: 1)
    data = write_set(tmp_path / "data", DRIFTING)
    text = augenc.init(data, tmp_path / "config.toml", offline=True).read_text()
    written, spec = tomllib.loads(text)["data"], opened(data).spec
    assert (tuple(written["value_range"]), written["detail_gain"]) == (spec.value_range, spec.detail_gain)
    assert "more than 8 bits" in text


@pytest.mark.parametrize("value", ["[5, 5]", "[9]", "4095", "[[0, 1], 2]", '"top"'])
def test_a_bad_range_is_explained(config, value):
    with pytest.raises(augenc.AugencError, match=r"data\.value_range: give rising values"):
        augenc.load_config(config, [f"data.value_range={value}"])
