"""Samples with a copy in train are not scored, and samples that are merely alike are."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from torch import nn

import augenc
from augenc.config.models import Config
from augenc.data.opening import open_dataset
from augenc.evaluation.copies import CopyFinder
from augenc.plugin.registry import Registry
from helpers import cli

TRAIN, TEST = 120, 40
LABELS, SPLITS = np.arange(TRAIN + TEST) % 2, ["train"] * TRAIN + ["test"] * TEST
STEPS = np.arange(64)


def originals(x, labels=LABELS):
    """Of series [N, T, C] or pictures [N, H, W, 3]."""
    is_picture = x.ndim == 4
    x = x.clip(0, 255).astype(np.uint8).transpose(0, 3, 1, 2) if is_picture else x.astype(np.float32)
    data = augenc.from_arrays(x, labels, modality="image" if is_picture else "sensor", splits=SPLITS)
    (registry := Registry()).provide(data.dataset_class())
    config = Config(data=data.table({}), backbone={"name": "tiny2d"})
    corpus = open_dataset(registry, config.data).open()
    return CopyFinder(corpus, config, registry).originals(corpus.splits["test"], corpus.splits["train"]).tolist()


def saved_again(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        saved_again,
        lambda image: image.resize((48, 48)).resize(image.size),
        lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    ],
    ids=["the same", "saved again", "resized", "darker"],
)
def test_copies_of_pictures_are_found_also_where_train_has_several(change):
    x = np.random.default_rng(0).integers(0, 256, (TRAIN + TEST, 32, 32, 3), dtype=np.uint8)
    x[[20, 22, 24]] = x[0]
    x[TRAIN : TRAIN + 8] = [change(Image.fromarray(each)) for each in x[:8]]
    first, *others = originals(x)
    assert first in (0, 20, 22, 24) and others == [*range(1, 8)] + [-1] * (TEST - 8)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_copies_of_series_are_found_in_any_unit(noise):
    x = (rng := np.random.default_rng(0)).normal(size=(TRAIN + TEST, 8, 3))
    x[TRAIN : TRAIN + 8] = 9.81 * (x[:8] + noise * rng.normal(size=(8, 8, 3)))
    assert originals(x) == [*range(8)] + [-1] * (TEST - 8)


def test_under_another_label_only_the_same_content_is_a_copy():
    x = np.random.default_rng(0).integers(0, 200, (TRAIN + TEST, 32, 32, 3))
    x[TRAIN : TRAIN + 2] = x[1:3]
    x[TRAIN + 1, 30, 30] += 50
    assert originals(x)[:2] == [1, -1]


def waves(rng, noise):
    phases = rng.uniform(0, 7, (len(LABELS), 1))
    return (np.sin((1 + LABELS[:, None]) * STEPS / 4 + phases) + noise * rng.normal(size=(len(LABELS), 64)))[..., None]


def squares(rng, background, noise=4):
    x = background + rng.normal(0, noise, (len(LABELS), 32, 32, 3))
    for picture, label, (top, left) in zip(x, LABELS, rng.integers(0, 12, (len(x), 2)) * 2, strict=True):
        picture[top : top + 5 + 3 * label, left : left + 5 + 3 * label] = 250
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: waves(rng, 0),
        lambda rng: waves(rng, 0.02),
        lambda rng: np.sin((1 + LABELS[:, None]) * STEPS / 4)[..., None],
        lambda rng: np.array([0, 0, 9.81]) + rng.normal(0, 0.004, (len(LABELS), 64, 3)).round(2),
        lambda rng: np.zeros((len(LABELS), 64, 3)),
        lambda rng: squares(rng, 60),
        lambda rng: squares(rng, 0, noise=0) * rng.permutation(np.linspace(0.3, 1, 160))[:, None, None, None],
        lambda rng: squares(rng, rng.uniform(0, 150, (32, 32, 3))),
    ],
    ids=["pure waves", "waves", "one wave per class", "at rest", "blank", "squares", "plain squares", "a still scene"],
)
def test_samples_that_are_merely_alike_are_no_copies(make):
    assert originals(make(np.random.default_rng(0))) == [-1] * TEST


def test_small_tight_classes_are_no_copies():
    rng, labels = np.random.default_rng(0), np.arange(TRAIN + TEST) % 40
    assert originals(rng.normal(size=(40, 8, 3))[labels] + 0.01 * rng.normal(size=(160, 8, 3)), labels) == [-1] * TEST


def test_copies_are_left_out_of_every_score_and_counted(tmp_path):
    x = np.random.default_rng(0).normal(size=(TRAIN + TEST, 8, 3)).astype(np.float32)
    x[TRAIN : TRAIN + 10] = x[:10]
    data = augenc.from_arrays(x, LABELS, modality="sensor", splits=SPLITS)
    config = {"objective": {"name": "supervised"}, "train": {"steps": 0, "batch_size": 4}}
    run = augenc.train(config, tmp_path / "run", data=data, backbone=nn.Sequential(nn.Flatten(), nn.Linear(24, 24)))
    forest = {"evaluate.rivals": {"names": ["forest"], "forest": {"trees": 3}}}
    results = augenc.evaluate(run, ["knn", "rivals"], forest, data=data)
    scores = results["knn"], results["knn"]["random_init"], results["rivals"]["scores"]["forest"]
    assert [each["samples"] for each in scores] == [30] * 3 and results["knn"]["copies"] == 10
    x[TRAIN:] = x[:TEST]
    with pytest.raises(augenc.AugencError, match="All 40 test samples are copies"):
        augenc.evaluate(run, ["knn"], data=augenc.from_arrays(x, LABELS, modality="sensor", splits=SPLITS))


def test_the_terminal_and_the_json_say_how_the_data_was_split(run, videos, tmp_path):
    data = shutil.copytree(videos, tmp_path / "videos")
    shutil.copy(data / "train/red/0.mp4", data / "test/red/again.mp4")
    arguments = "evaluate", run, "--protocol", "knn", "--no-baseline", "--set", f"data.path={data}"
    result, shown = json.loads(cli(*arguments, "--json").stdout)["knn"], " ".join(cli(*arguments).stdout.split())
    assert (result["samples"], result["copies"], result["split_kind"]) == (6, 1, "split by file")
    assert f"{result['top1']:.3f} on the test split, split by file" in shown and "1 sample has a copy in train" in shown
