"""Images with several pages, or with more bands than colours."""

import tomllib

import numpy as np
import pytest
import tifffile
from PIL import Image

import augenc
from augenc.fitting.features import center_views
from pictures import COUNT, by_pillow, opened, score, share_right, stripes, trained, write_set

STRIPES = (255 * stripes()).astype(np.uint8)


def layers(count):
    """[COUNT, count, 16, 16]: faint noise, with the signal in the last band alone."""
    values = np.random.default_rng(count).integers(100, 140, (COUNT, count, 16, 16), np.uint8)
    values[:, -1] = STRIPES
    return values


def as_pages(path, bands):
    first, *rest = map(Image.fromarray, bands)
    first.save(path, save_all=True, append_images=rest, lossless=True)


def as_pixels(path, bands):
    by_pillow(path, bands.transpose(1, 2, 0))  # a second or fourth band is stored as alpha


def as_planes(path, bands):
    tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="separate")


def as_rgb_and_more(path, bands):
    tifffile.imwrite(path, bands.transpose(1, 2, 0), photometric="rgb", extrasamples=["unspecified"])


def in_other_units(path, bands):
    as_planes(path, bands * np.array([[[200]], [[0.01]]], np.float32))


@pytest.mark.parametrize(
    ("count", "write", "suffix", "channels"),
    [
        (2, as_pages, ".tif", 2),
        (3, as_pages, ".tif", 3),
        (5, as_pages, ".tif", 5),
        (2, as_pages, ".png", 2),
        (2, as_pages, ".webp", 6),
        (4, as_pixels, ".png", 4),
        (4, as_pixels, ".tif", 4),
        (2, as_pixels, ".png", 2),
        (4, as_rgb_and_more, ".tif", 4),
        (6, as_planes, ".tif", 6),
        (6, lambda path, bands: tifffile.imwrite(path, bands.transpose(1, 2, 0)), ".tif", 6),
        (2, in_other_units, ".tif", 2),
    ],
)
def test_every_page_and_band_is_a_channel(count, write, suffix, channels, tmp_path):
    corpus = opened(write_set(tmp_path, layers(count), write, suffix))
    last = center_views(corpus.splits["train"], corpus.spec)[0, -1]
    assert corpus.spec.channels == channels and np.corrcoef(last.flatten(), STRIPES[0].flatten())[0, 1] > 0.999
    assert last.std() > 0.1


def with_thumbnail(path, picture, marked=True):
    with tifffile.TiffWriter(path) as file:
        file.write(np.asarray(picture))
        file.write(np.asarray(picture)[::2, ::2], subfiletype=int(marked))


def cut_out(path, picture):
    alpha = np.full((16, 16), 255, np.uint8)
    alpha[:, :6], alpha[:, 6] = 0, 100
    Image.merge("RGBA", [*picture.split(), Image.fromarray(alpha)]).save(path)


@pytest.mark.parametrize(
    ("write", "suffix"),
    [
        (with_thumbnail, ".tif"),
        (lambda path, picture: with_thumbnail(path, picture, marked=False), ".tif"),
        (lambda path, picture: picture.save(path, "MPO", save_all=True, append_images=[picture], quality=99), ".jpg"),
        (lambda path, picture: picture.convert("CMYK").save(path), ".tif"),
        (lambda path, picture: picture.quantize().save(path), ".tif"),
        (cut_out, ".png"),
        (cut_out, ".tif"),
    ],
)
def test_what_is_one_picture_stays_one(write, suffix, tmp_path, caplog):
    corpus = opened(write_set(tmp_path, [Image.fromarray(x).convert("RGB") for x in STRIPES[:4]], write, suffix))
    view = 255 * center_views(corpus.splits["train"], corpus.spec)[0].numpy()
    assert corpus.spec.bands is None and np.abs(view - STRIPES[0])[..., 7:].max() < 5 and not caplog.text
    assert np.allclose(view[..., :6], 128) == (write is cut_out)


@pytest.mark.parametrize(
    ("pictures", "cause"),
    [
        ([bands[: 4 + number % 2] for number, bands in enumerate(layers(5)[:8])], "differ in their pages"),
        (layers(40)[:4], "40 bands on 40 pages, and the limit"),
        ([[*bands, bands[0, :12]] for bands in layers(2)[:4]], "differ in size"),
    ],
)
def test_pages_that_cannot_be_channels_are_a_question(pictures, cause, tmp_path):
    write_set(tmp_path, pictures, as_pages)
    with pytest.raises(augenc.AugencError, match=rf"{cause}.*data\.bands"):
        opened(tmp_path)
    corpus = opened(tmp_path, bands=[1, 0])
    assert np.allclose(255 * center_views(corpus.splits["train"], corpus.spec)[0], np.array(pictures[0][1::-1]))


def test_one_animation_among_photos_is_no_question(tmp_path, caplog):
    write_set(tmp_path, STRIPES, suffix=".png")
    as_pages(tmp_path / "train" / "a" / "00.png", layers(3)[0, ::-1])
    assert score(opened(tmp_path)) == 1 and "on 3 pages, and only the first" in caplog.text


@pytest.mark.parametrize("count", [3, 4])
def test_a_model_reads_the_bands_that_it_was_trained_on(count, tmp_path):
    data = write_set(tmp_path / "data", layers(count), as_pages)
    model = augenc.fit(trained(data, tmp_path / "run"), tmp_path / "model", probe=True)
    assert share_right(model, data / "test") == 1
    as_pages(tmp_path / "other.tif", layers(5)[0])
    with pytest.raises(augenc.AugencError, match=f"5 bands on 5 pages, but the encoder takes {count}"):
        augenc.predict(model, tmp_path / "other.tif")


def test_init_says_what_bands_it_found_and_mixes_none(tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.experiments.first_config.seconds_per_step", lambda *_: 1)
    config = augenc.init(write_set(tmp_path / "data", layers(5), as_pages), tmp_path / "config.toml")
    table = tomllib.loads(text := config.read_text())
    assert table["data"]["bands"] == "all" and "5 bands or pages" in text and "encoder" not in table
    assert "grayscale" not in text and "hue = 0\n" in text
