import csv

import numpy as np
import pytest
from torch import nn

import augenc
from helpers import small_config

CONFIG = {"objective": {"name": "supervised"}, "train": {"steps": 0, "batch_size": 4}}
SPLIT = ["train"] * 120 + ["test"] * 40


def arrays(x, labels, **columns):
    return augenc.from_arrays(x.astype(np.float32), labels=labels, modality="sensor", splits=SPLIT, **columns)


def warnings_of(data, folder, caplog, about):
    run = augenc.train(CONFIG, folder, data=data, backbone=nn.Sequential(nn.Flatten(), nn.Linear(24, 24)))
    for _ in range(2):  # the second time from the cache
        augenc.evaluate(run, ["knn", "retrieval"], data=data)
    return [message for message in caplog.messages if about in message]


@pytest.mark.parametrize(
    ("copies", "noise", "subjects", "expected"),
    [(0, 0, None, 0), (8, 0.1, None, 8), (1, 0.001, None, 1), (8, 0.1, [str(k // 40) for k in range(160)], 0)],
)
def test_near_duplicates(copies, noise, subjects, expected, tmp_path, caplog):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    x = rng.normal(size=(160, 8, 3))
    x[120 : 120 + copies] = x[:copies] + noise * rng.normal(size=(copies, 8, 3))
    found = warnings_of(arrays(x, labels, subjects=subjects), tmp_path / "run", caplog, "near-duplicates")
    assert [message.split(" samples")[0] for message in found] == [f"At least {expected} of 40 test"] * 2 * bool(
        expected
    )


def test_small_tight_classes_are_no_duplicates(tmp_path, caplog):
    rng, labels = np.random.default_rng(0), np.arange(160) % 20
    x = rng.normal(size=(20, 8, 3))[labels] + 0.1 * rng.normal(size=(160, 8, 3))
    assert not warnings_of(arrays(x, labels), tmp_path / "run", caplog, "near-duplicates")


def test_clips_of_one_scene_in_ucf101(real_data, tmp_path, caplog):
    clips = sorted(path for path in (real_data / "ucf101_3class").rglob("v_*.*"))
    shuffled = np.random.default_rng(0).random(len(clips)) < 0.25
    by_group = [int(clip.name.split("_")[2][1:]) <= 7 for clip in clips]
    for name, tested, warns in ("groups", by_group, False), ("shuffled", shuffled, True):
        with (tmp_path / f"{name}.csv").open("w") as file:
            rows = [(clip, clip.parent.name, "test" if t else "train") for clip, t in zip(clips, tested, strict=True)]
            csv.writer(file).writerows([("path", "label", "split"), *rows])
        config = small_config(tmp_path / f"{name}.csv", kind="manifest") | {"backbone": {"name": "tiny3d"}}
        run = augenc.pretrain(config, tmp_path / name, {"train.steps": 0})
        augenc.evaluate(run, ["knn"], {"evaluate.windows": 2}, baseline=False)
        assert ("near-duplicates" in caplog.text) == warns


@pytest.mark.parametrize(
    ("labels", "warns"),
    [
        ([f"{60 + 0.37 * (k % 52):.2f}" for k in range(160)], True),
        ([str(k % 150) for k in range(160)], True),
        ([str(k % 52) for k in range(160)], False),
        ([f"{k % 52}.0" for k in range(160)], False),
        ([str(k % 10 / 2) for k in range(160)], False),
    ],
)
def test_labels_that_are_measurements(labels, warns, tmp_path, caplog):
    data = arrays(np.random.default_rng(0).normal(size=(160, 8, 3)), labels)
    assert len(warnings_of(data, tmp_path / "run", caplog, "measurements")) == 3 * warns  # `train`, and both scorings


def test_inspect_warns_of_measurements(videos, tmp_path, caplog):
    rows = [f"{path},{number + 0.5}" for number, path in enumerate(sorted(videos.rglob("*.mp4")))]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows]))
    augenc.inspect(small_config(tmp_path / "list.csv", kind="manifest"))
    assert '24 "classes" such as 0.5 and 23.5' in caplog.text
