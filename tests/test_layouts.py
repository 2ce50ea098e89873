import itertools
import os

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import augenc
from augenc.data.inputs import open_source
from augenc.data.opening import open_dataset
from augenc.plugin.registry import Registry
from helpers import frame_numbers, numbered_frames, open_data, small_config, write_video


def paint(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.zeros((8, 8, 3), np.uint8) if pixels is None else pixels.astype(np.uint8)).save(path)


def sizes(corpus):
    return [len(samples) for samples in corpus.splits.values()]


def listed(tmp_path, text, **options):
    (tmp_path / "list.csv").write_text(text)
    return open_data(kind="manifest", path=tmp_path / "list.csv", size=48, frames=1, **options)


def shown(samples):
    return [
        frame_numbers(samples.read(torch.tensor([row]), torch.arange(float(length))[None, None])).flatten().tolist()
        for row, length in enumerate(samples.lengths.tolist())
    ]


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({}, [[5, 6, 7, 8, 9], [25, 26, 27], [30]]),
        ({"cache_gb": 0, "resample": 3}, [[5, 7, 9], [25, 26, 27], [30, 30, 30]]),
        ({"fps": 12.5}, [[5, 7, 9], [25, 27], [30]]),
    ],
)
def test_a_segment_has_the_frames_between_its_times(tmp_path, options, frames):
    write_video(tmp_path / "a.mp4", numbered_frames(40))
    samples = listed(tmp_path, "path,start,end\na.mp4,.2,.4\na.mp4,0:01,0:01.1\na.mp4,1.21,1.22", **options).pretraining
    assert shown(samples) == frames
    assert len(set(samples.ids)) == len(samples.digests.unique()) == 3


def test_the_rows_of_a_file_stay_in_one_split(tmp_path):
    for number in range(10):
        write_video(tmp_path / f"{number}.mp4", numbered_frames(6))
    rows = [f"{n}.mp4,{(n + k) % 3},{k * 0.08},{k * 0.08 + 0.08}" for n in range(10) for k in range(3)]
    corpus = listed(tmp_path, "\n".join(["path,label,time_start,time_end", *rows]))
    assert sizes(corpus) == [21, 3, 6]
    assert [len(set(samples.paths)) for samples in corpus.splits.values()] == [7, 1, 2]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("y,1,.5", "not after"),
        ("y,soon,1", "'soon'"),
        ("y,70,90", "lasts 0.40 s"),
        ("y,,", "one label"),
        ("y,,.2", "both"),
    ],
)
def test_a_bad_row_is_refused_by_line(tmp_path, row, message):
    write_video(tmp_path / "a.mp4", numbered_frames(10))
    with pytest.raises(augenc.AugencError, match=f"line 5: .*{message}"):
        listed(tmp_path, f"path,label,start,end\na.mp4,x,,\na.mp4,x,.1,.2\na.mp4,x,.2,.3\na.mp4,{row}")


def test_files_that_are_already_cut_are_read_whole(tmp_path):
    write_video(tmp_path / "a.mp4", numbered_frames(25))
    assert listed(tmp_path, "path,time_start,time_end\na.mp4,417,418").pretraining.lengths.tolist() == [25]


def test_folders_of_frames_are_videos(tmp_path):
    rng = np.random.default_rng(0)
    for label, number in itertools.product(("jump", "wave"), range(5)):
        scene = np.kron(rng.integers(0, 230, (4, 4, 3)), np.ones((4, 4, 1)))
        for n in range(8):
            paint(tmp_path / label / f"{label}_{number}" / f"img_{n:05}.jpg", (scene + n) * (n > 0))
    corpus = open_data(kind="folder", path=tmp_path)
    assert (corpus.spec.modality, corpus.classes, sum(sizes(corpus))) == ("video", ["jump", "wave"], 10)
    assert len(corpus.pretraining.digests.unique()) == len(corpus.pretraining)
    assert len(open_source(tmp_path / "jump", corpus.spec)) == 5
    assert sum(sizes(open_data(kind="folder", path=tmp_path, modality="image"))) == 80


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_lists_without_a_header_are_read_with_their_siblings(tmp_path, separator):
    for name, numbers in {"train": range(4), "val": range(4, 6)}.items():
        for number in numbers:
            paint(tmp_path / "all" / f"shot {number}.png")
        (tmp_path / f"{name}.txt").write_text("".join(f"all/shot {n}.png{separator}{n % 2}\r\n" for n in numbers))
    corpus = open_data(kind="manifest", path=tmp_path / "train.txt")
    assert (corpus.classes, sizes(corpus)) == (["0", "1"], [4, 2, 0])


@pytest.mark.parametrize(
    ("tops", "warns"), [(["Train_set", "validate"], False), (["all"], True), (["fold1", "fold2"], True)]
)
def test_splits_and_nesting_do_not_become_classes(tmp_path, caplog, tops, warns):
    for top, label in itertools.product(tops, ("cat", "dog")):
        paint(tmp_path / top / label / "a.png")
    assert open_data(kind="folder", path=tmp_path).classes == ["cat", "dog"]
    assert ("label_level" in caplog.text) == warns


def test_what_cannot_be_read_is_named_and_so_is_a_file_that_changes(tmp_path):
    paint(tmp_path / "a.png")
    (tmp_path / "b.heic").write_text("x")
    (tmp_path / "dog").symlink_to(tmp_path / "nowhere")
    corpus = open_data(kind="folder", path=tmp_path)
    assert [skipped.path for skipped in corpus.skipped] == [str(tmp_path / "b.heic"), str(tmp_path / "dog")]
    paint(tmp_path / "a.png", np.ones((9, 9, 3)))
    with pytest.raises(augenc.AugencError, match=r"a\.png changed while in use"):
        corpus.pretraining.read(torch.tensor([0]), torch.zeros(1, 1, 1))


def test_spoken_digits_run_from_init_through_evaluate(real_data, tmp_path):
    config = augenc.init(real_data / "grid_lips" / "digits.csv", tmp_path / "digits.toml", offline=True)
    assert sizes(open_data(kind="manifest", path=real_data / "grid_lips" / "digits.csv", size=32)) == [700, 100, 200]
    assert "frames = 4" in config.read_text()
    run = augenc.pretrain(augenc.load_config(config, {"train.steps": 3}), tmp_path / "run")
    assert 0 < augenc.evaluate(run, ["linear"])["linear"]["top1"] <= 1


@pytest.fixture(scope="module")
def three_colours(tmp_path_factory):
    """Twelve videos that show red, green and blue for 0.4 s each, in every order, and their rows."""
    root, rows = tmp_path_factory.mktemp("long"), []
    for number, order in enumerate(list(itertools.permutations(range(3))) * 2):
        frames = np.random.default_rng(number).integers(0, 40, (3, 10, 16, 16, 3), np.uint8)
        frames += 180 * np.eye(3, dtype=np.uint8)[list(order), None, None, None]
        write_video(root / f"{number}.mp4", frames.reshape(30, 16, 16, 3))
        rows += [(f"{number}.mp4", ("röd", "grön", "blå")[c], 0.4 * n, 0.4 * n + 0.4) for n, c in enumerate(order)]
    return root, pd.DataFrame(rows, columns=["path", "label", "time_start", "time_end"])


def test_segments_are_told_apart_in_training_and_evaluation(three_colours, tmp_path):
    root, table = three_colours
    table.to_csv(root / "list.csv", index=False)
    run = augenc.pretrain(small_config(root / "list.csv", kind="manifest"), tmp_path)
    assert augenc.evaluate(run, ["linear"], baseline=False)["linear"]["top1"] == 1


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("a.parquet", lambda table, file: table.to_parquet(file), {}),
        ("a.xlsx", lambda table, file: table.to_excel(file, index=False), {}),
        ("a.csv.gz", lambda table, file: table.to_csv(file, index=False), {}),
        ("a.csv", lambda table, file: table.to_csv(file, index=False, encoding="cp1252"), {"encoding": "cp1252"}),
        (
            "b.csv",
            lambda table, file: table.to_csv(file, index=False, header=["Clip", "Färg", "Från", "Till"]),
            {"path_column": "Clip", "label_column": "Färg", "start_column": "Från", "end_column": "Till"},
        ),
    ],
)
def test_a_list_reads_the_same_in_any_format(name, write, options, three_colours):
    root, table = three_colours
    write(table, root / name)
    corpus = open_data(kind="manifest", path=root / name, size=16, frames=4, **options)
    assert corpus.classes == ["blå", "grön", "röd"] and sum(sizes(corpus)) == 36
    assert set(corpus.splits["train"].lengths.tolist()) == {10}


def test_a_class_folder_that_cannot_be_read_and_a_dangling_frame_are_counted(tmp_path, monkeypatch):
    for label, video, frame in itertools.product(("jump", "locked", "wave"), range(3), range(8)):
        paint(tmp_path / label / f"v{video}" / f"img_{frame:05}.jpg")
    (link := tmp_path / "wave/v1/img_00003.jpg").unlink()
    link.symlink_to(tmp_path / "gone.jpg")
    scandir = os.scandir

    def guarded(path):  # permissions would not stop a test that runs as root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    corpus = open_data(kind="folder", path=tmp_path, modality="video", size=16, frames=4)
    assert sorted(os.path.relpath(each.path, tmp_path) for each in corpus.skipped) == ["locked", "wave/v1"]
    assert sum(sizes(corpus)) == 5


@pytest.mark.parametrize("tops", [[""], ["train", "test"]])
def test_a_folder_without_classes_leaves_init_nothing_to_guess(tmp_path, tops):
    for top, name in itertools.product(tops, ["cat", "dog", "owl"]):
        paint(tmp_path / top / f"{name}.png")
    config = augenc.load_config({"data": {"kind": "folder", "path": str(tmp_path)}, "backbone": {"name": "tiny3d"}})
    assert open_dataset(Registry(), config.data).guessed_keys() == {}
