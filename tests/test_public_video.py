import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import augenc
from augenc.data.opening import open_dataset
from augenc.plugin.registry import Registry
from helpers import QUICK_PROTOCOLS, frame_numbers, numbered_frames, open_data, protocols_for, small_config, write_video


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def names(corpus, split):
    samples = corpus.splits[split]
    return [
        (path.rpartition("/")[2], corpus.classes[n] if n >= 0 else None)
        for path, n in zip(samples.paths, samples.labels, strict=True)
    ]


def clip(path):
    return write_video(path, numbered_frames(4))


@pytest.mark.parametrize(
    ("data", "classes", "splits"),
    [
        ({"kind": "ucf101"}, 101, {"train": 9537, "test": 3783}),
        *(({"kind": "hmdb51", "split": n}, 51, {"train": 3570, "test": 1530}) for n in (1, 2, 3)),
        ({"kind": "ssv1"}, 174, {"train": 86017, "val": 11522, "test": 10960}),
        ({"kind": "ssv2"}, 174, {"val": 24777, "test": 27157}),
        ({"kind": "kinetics"}, 400, {"val": 19906, "test": 38685}),
    ],
)
def test_the_official_lists_give_the_known_counts(real_data, data, classes, splits):
    found = augenc.inspect(small_config(real_data / "formats", **data), decode=False)
    assert (len(found["classes"]), found["splits"]) == (classes, splits)


def test_ucf101_from_pretraining_through_every_video_protocol(real_data, tmp_path):
    config = small_config(real_data / "ucf101_3class", kind="ucf101")
    assert augenc.inspect(config)["splits"] == {"train": 290, "test": 104}
    overrides = QUICK_PROTOCOLS | {"evaluate.windows": 2, "evaluate.time_shift.pairs": 2}
    results = augenc.evaluate(augenc.pretrain(config, tmp_path), protocols_for("video"), overrides)
    assert results["linear"]["top1"] > 0.4 and results["retrieval"]["R@50"] > results["retrieval"]["R@1"]


def test_pretrain_on_one_set_and_average_the_three_splits_of_another(run, videos, tmp_path):
    for label in ("red", "green"):
        for number in range(6):
            (tmp_path / "hmdb51" / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(
                videos / "train" / (label if number else "red") / f"{number}.mp4",
                tmp_path / "hmdb51" / label / f"a [{number}].avi",
            )
        for split in (1, 2, 3):
            flags = "".join(f"a [{n}].avi {2 if n == split - 1 else 0 if n == 5 else 1} \r\n" for n in range(6))
            write(tmp_path / "lists" / f"{label}_test_split{split}.txt", flags + "\r\n")
    overrides = ["data.kind=hmdb51", f"data.path={tmp_path}", "data.split=all", "evaluate.knn.k=3"]
    result = augenc.evaluate(run, ["knn"], overrides)["knn"]
    # The first test video of "green" is red, so only split 1 has an error.
    assert [each["top1"] for each in result["by_split"].values()] == [0.5, 1, 1]
    assert result["top1"] == pytest.approx(2.5 / 3)


def test_a_list_is_read_whole_and_a_bad_row_is_located(tmp_path):
    clip(tmp_path / "Run" / "my clip (1).mp4")
    write(tmp_path / "lists" / "classInd.txt", "1 Run\r\n")
    write(tmp_path / "lists" / "trainlist01.txt", "Run/my clip (1).mp4 3\r\n\r\n")
    write(tmp_path / "lists" / "testlist01.txt", "")
    assert names(open_data(kind="ucf101", path=tmp_path), "train") == [("my clip (1).mp4", "Run")]
    write(tmp_path / "lists" / "testlist01.txt", "Run/a.avi\r\nnonsense\r\n")
    with pytest.raises(augenc.AugencError, match=r"testlist01\.txt, line 2"):
        open_data(kind="ucf101", path=tmp_path)


words = st.text("abXÄ語09 ()._-", min_size=1, max_size=12).map(lambda text: f"v{text}x")


@pytest.mark.slow
@given(st.lists(st.tuples(words, words, st.sampled_from(["", " 3", "\t12 "])), max_size=8), st.data())
def test_any_names_survive_a_list(tmp_path_factory, rows, data):
    root, ends = tmp_path_factory.mktemp("list"), st.sampled_from(["\n", "\r\n", "\n\n", "\r\n \r\n"])
    text = "".join(f"{label}/{name}.avi{number}{data.draw(ends)}" for label, name, number in rows)
    write(root / "classInd.txt", "")
    write(root / "trainlist01.txt", data.draw(st.sampled_from(["", "\ufeff"])) + text)
    write(root / "testlist01.txt", "")
    config = augenc.load_config({"data": {"kind": "ucf101", "path": root}, "backbone": {"name": "tiny3d"}})
    items = open_dataset(Registry(), config.data).items()
    assert [(item.label, item.path.name) for item in items] == [(label, f"{name}.avi") for label, name, _ in rows]


def test_kinetics_from_lists_or_class_folders(tmp_path):
    clip(tmp_path / "train" / "air drumming" / "-a_b_c_d_e1_000007_000017.mp4")
    clip(tmp_path / "val" / "yoga" / "zzzzzzzzzz2.mp4")
    from_folders = open_data(kind="kinetics", path=tmp_path)
    header = "label,youtube_id,time_start,time_end,split\n"
    write(
        tmp_path / "annotations" / "train.csv", header + '"air drumming",-a_b_c_d_e1,7,17,train\nyoga,gone,0,10,train\n'
    )
    write(tmp_path / "annotations" / "val.csv", header + "yoga,zzzzzzzzzz2,1,11,val\n")
    from_lists = open_data(kind="kinetics", path=tmp_path)
    for corpus in (from_folders, from_lists):
        assert names(corpus, "train") == [("-a_b_c_d_e1_000007_000017.mp4", "air drumming")]
        assert names(corpus, "val") == [("zzzzzzzzzz2.mp4", "yoga")]
    assert [skipped.reason for skipped in from_lists.skipped] == ["it does not exist"]


@pytest.mark.parametrize("cache_gb", [1, 0])
def test_something_v1_reads_folders_of_frames(tmp_path, cache_gb):
    for video in ("7", "8"):
        (tmp_path / "frames" / video).mkdir(parents=True)
        for number, frame in enumerate(numbered_frames(12), start=1):
            Image.fromarray(frame).save(tmp_path / "frames" / video / f"{number:05}.jpg")
    for name, text in (("labels", "Tipping, so it falls\n"), ("train", "7;Tipping, so it falls\n"), ("test", "8\n")):
        write(tmp_path / f"something-something-v1-{name}.csv", text)
    corpus = open_data(kind="ssv1", path=tmp_path, cache_gb=cache_gb)
    assert (names(corpus, "train"), names(corpus, "test")) == ([("7", "Tipping, so it falls")], [("8", None)])
    assert frame_numbers(corpus.pretraining.read(torch.tensor([0]), torch.tensor([[[11.0, 2]]]))).tolist() == [
        [[11, 2]]
    ]


def test_something_v2_and_its_few_shot_splits(tmp_path):
    for number in (1, 2):
        write_video(tmp_path / "videos" / f"{number}.webm", numbered_frames(4), "libvpx")
    lists = {
        "labels/train": 1,
        "labels/validation": 2,
        "fewshot/finetune_5shot_training": 2,
        "fewshot/finetune_5shot_validation": 1,
    }
    for name, number in lists.items():
        write(tmp_path / f"{name}.json", json.dumps([{"id": str(number), "template": "Holding [something]"}]))
    whole = open_data(kind="ssv2", path=tmp_path)
    few = open_data(kind="something_else", path=tmp_path, subset="5shot")
    assert names(whole, "train") == names(few, "val") == [("1.webm", "Holding something")]
