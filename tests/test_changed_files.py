"""Files that keep their size and modification time, as unzipped ones do, while their content or its place changes."""

import os

import numpy as np
import pytest
import torch
from PIL import Image

import augenc
from augenc.data.opening import open_dataset
from augenc.modalities.media import files
from augenc.plugin.registry import Registry
from helpers import open_data, small_config

UNZIPPED = (1_600_000_000, 1_600_000_000)


def paint(path, grey):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), grey).save(path)  # as BMP, so that all have one size
    os.utime(path, UNZIPPED)


def swap(one, other):
    spare = one.rename(one.with_name("spare"))
    other.rename(one)
    spare.rename(other)


def to_train(**table):
    config = augenc.load_config({"data": {"kind": "folder", "size": 8, **table}, "backbone": {"name": "tiny2d"}})
    return open_dataset(Registry(), config.data).open_to_train().pretraining


def greys(samples):
    rows = torch.arange(len(samples))
    return samples.opened().read(rows, torch.zeros(1, len(rows), 1))[0].flatten(1)[:, 0].tolist()


@pytest.mark.parametrize("cache_gb", [0, 1])
@pytest.mark.parametrize("names", [("a.bmp", "b.bmp"), ("a/0.bmp", "b/0.bmp")], ids=["images", "frame folders"])
def test_swapped_files_give_their_own_pixels_and_digests(tmp_path, names, cache_gb):
    paint(one := tmp_path / names[0], 10)
    paint(other := tmp_path / names[1], 200)
    keys = {"path": tmp_path, "cache_gb": cache_gb, "modality": "video" if "/" in names[0] else "image"}
    before = to_train(**keys)
    assert greys(before) == [10, 200]
    swap(one, other)
    for after in to_train(**keys), open_data(kind="folder", size=8, **keys).pretraining:  # from headers, from indexes
        assert greys(after) == [200, 10] and after.digests.tolist() == before.digests.tolist()[::-1]


def test_swapped_sensor_tables_give_their_own_readings(tmp_path):
    for name, level in ("a", 1), ("b", 7):
        (table := tmp_path / f"{name}.csv").write_text(
            "x,y\n" + "".join(f"{level}.{n % 7},0.{n % 3}\n" for n in range(60))
        )
        os.utime(table, UNZIPPED)

    def levels():
        keys = {"source_rate": 50, "rate": 50, "window": 20, "channels": ["x", "y"]}
        samples = open_data(kind="sensor_table", path=tmp_path, **keys).pretraining
        return int(samples.read(torch.tensor([np.argmin(samples.paths)]), torch.zeros(1, 1, 1))[..., 0])

    assert levels() == 1
    swap(tmp_path / "a.csv", tmp_path / "b.csv")
    assert levels() == 7


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_the_score_follows_files_that_move_between_classes(tmp_path, cache_gb):
    for split in "train", "test":
        for number in range(6):
            paint(tmp_path / "data" / split / "dark" / f"{number}.bmp", 10 + number + 6 * (split == "test"))
            paint(tmp_path / "data" / split / "light" / f"{number}.bmp", 200 + number + 6 * (split == "test"))
    config = small_config(tmp_path / "data", size=8, modality="image", cache_gb=cache_gb)
    config |= {"augmentations": [{"name": "flip"}], "backbone": {"name": "tiny2d", "width": 4}}
    run = augenc.pretrain(config, tmp_path / "run", {"train.steps": 1})

    def score():
        return augenc.evaluate(run, ["linear"], baseline=False)["linear"]["top1"]

    assert score() == 1
    for number in range(3):
        swap(*(tmp_path / "data" / "test" / name / f"{number}.bmp" for name in ("dark", "light")))
    assert score() == 0.5


def test_only_other_content_stops_a_reader(tmp_path, monkeypatch):
    paint(one := tmp_path / "data" / "a.bmp", 10)
    paint(other := tmp_path / "data" / "b.bmp", 200)
    samples = to_train(path=tmp_path / "data")
    one.chmod(0o600)
    os.link(other, tmp_path / "backup.bmp")
    assert greys(samples) == [10, 200]
    with monkeypatch.context() as patch:
        inodes = iter(range(1000))
        patch.setattr(files, "file_version", lambda status: (status.st_size, status.st_mtime_ns, next(inodes)))
        assert greys(samples) == [10, 200]
    swap(one, other)
    with pytest.raises(augenc.AugencError, match=r"a\.bmp changed while in use"):
        greys(samples)
