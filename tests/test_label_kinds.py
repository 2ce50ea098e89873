"""Labels that are classes, and labels that only look like them."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image
from torch import nn

import augenc
from augenc.setup.targets import doubt_of_classes, mark_of_no_label, target_keys
from helpers import open_data

CLASSES = {
    "digits": lambda rng: rng.integers(10, size=60),
    "actions": lambda rng: 1 + np.arange(861) % 27,
    "a thousand ids": lambda rng: rng.integers(1000, size=4000),
    "a hundred of them": lambda rng: rng.choice(1000, 100, replace=False).repeat(5),
    "two of each": lambda rng: np.arange(50).repeat(2),
    "grades": lambda rng: rng.choice(5, 300, p=[0.73, 0.07, 0.15, 0.04, 0.01]),
    "half stars": lambda rng: rng.integers(1, 11, 200) / 2,
    "a long tail": lambda rng: np.arange(100).repeat((500 * 0.95 ** np.arange(100)).astype(int)),
    "uneven ids": lambda rng: np.arange(43).repeat(rng.integers(8, 90, 43)),
    "rare transitions": lambda rng: np.arange(1, 13).repeat([170, 150, 140, 180, 200, 190, 7, 3, 10, 8, 14, 8]),
    "signs": lambda rng: rng.choice([30, 50, 60, 70, 80, 100, 120], 200),
    "sections": lambda rng: [f"1.{1 + n % 12}" for n in range(96)],
    "padded codes": lambda rng: [f"{7 + n % 20:03d}" for n in range(96)],
    "synonyms": lambda rng: ["tench, Tinca tinca", "goldfish, carp", "hen"] * 9,
    "phrases": lambda rng: ["walking", "walking upstairs", "walking downstairs", "sit", "stand", "sit stand"] * 9,
}
OTHERS = {
    "few things": lambda rng: rng.poisson(3, 300),
    "many things": lambda rng: rng.poisson(20, 200),
    "crowds": lambda rng: rng.lognormal(3, 1, 400).astype(int),
    "mostly none": lambda rng: rng.geometric(0.3, 300) - 1,
    "ages": lambda rng: rng.integers(18, 70, 2000),
    "any count": lambda rng: rng.integers(60, size=120),
    "pulses": lambda rng: rng.normal(80, 9, 300).round(1),
    "names": lambda rng: [f"clip{n}" for n in range(40)],
    **{
        f"tags with {gap!r}": lambda rng, gap=gap: [
            gap.join(sorted(rng.choice(["sea", "sky", "tree"], rng.integers(1, 4), replace=False))) for _ in range(90)
        ]
        for gap in (";", "|", ", ", " ")
    },
    "listed tags": lambda rng: ["['a']", "['b']", "['a', 'b']"] * 9,
}


@pytest.mark.parametrize("name", CLASSES | OTHERS)
def test_only_labels_that_are_not_classes_raise_a_doubt(name):
    for seed in range(10):
        sizes = Counter(map(str, (CLASSES | OTHERS)[name](np.random.default_rng(seed))))
        assert bool(doubt_of_classes(sizes)) == (name in OTHERS), seed


@pytest.mark.parametrize("name", CLASSES | OTHERS)
def test_init_takes_fractions_for_numbers_and_lists_for_tags_and_never_decides_on_whole_numbers(name):
    sizes = Counter(map(str, (CLASSES | OTHERS)[name](np.random.default_rng(0))))
    kind = "number" if name in ("half stars", "pulses") else "tags" if "tags" in name and "' '" not in name else None
    assert target_keys(sizes).get("target", [None])[0] == kind


@pytest.mark.parametrize(
    ("labels", "mark"),
    [
        ("-1 0 1", "-1"),
        ("cat dog -1", "-1"),
        ("1 2 -100", "-100"),
        ("a b NaN", "NaN"),
        ("-1 1", None),
        ("-2 -1 0 1", None),
    ],
)
def test_marks_of_no_label(labels, mark):
    assert mark_of_no_label(labels.split()) == mark


@pytest.mark.parametrize("labels", [np.arange(80) % 37 + 0.5, ["a;b", "a", "b;c", "c"] * 20, np.arange(80) % 3 - 1])
def test_the_question_stops_only_work_with_labels_and_is_settled_by_the_target(labels, tmp_path):
    data = augenc.from_arrays(np.random.default_rng(0).normal(size=(80, 4, 2)), labels, modality="sensor")
    net = nn.Sequential(nn.Flatten(), nn.Linear(8, 8))
    config = {"augmentations": [{"name": "time_shift"}], "train": {"steps": 0, "batch_size": 4}}
    run = augenc.pretrain(config, tmp_path / "run", data=data, backbone=net)
    with pytest.raises(augenc.AugencError, match=r'data\.target = "classes"'):
        augenc.evaluate(run, ["knn"], data=data)
    assert "knn" in augenc.evaluate(run, ["knn"], {"data.target": "classes"}, data=data, baseline=False)


def write_pictures(root, names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(root / name)


def test_a_list_names_its_mark_of_no_label_and_is_cleared_of_control_codes(tmp_path):
    labels = [
        "red fox",
        '"red\tfox"',
        "\x1b[1;31mred fox\x1b[0m",
        "\x1b[32mowl\x1b[m",
        "owl\u200b",
        "owl",
        "-1",
        "-1.0",
    ]
    write_pictures(tmp_path, [f"{number}.png" for number in range(8)])
    (tmp_path / "a.csv").write_text("path,label\n" + "".join(f"{n}.png,{x}\n" for n, x in enumerate(labels)), "utf-8")
    corpus = open_data(kind="manifest", path=tmp_path / "a.csv", unlabelled=-1)
    assert corpus.classes == ["owl", "red fox"]
    assert sum(len(samples.labelled()) for samples in corpus.splits.values()) == 6


@pytest.mark.parametrize(
    ("folders", "classes", "tested"),
    [
        ("bus car train", "bus car train", 0),
        ("valid invalid", "invalid valid", 0),
        ("control test", "control test", 0),
        ("bus car test train", "bus car test train", 0),
        ("bus/b car/c train/t", "bus car train", 0),
        ("train/bus train/train test/bus test/train", "bus train", 2),
        ("bus train test/bus test/train", "bus train", 2),
        ("train test unlabelled", "unlabelled", 1),
        ("train/Cat train/Dog test/cat test/DOG", "Cat Dog", 2),
        ("train/A train/B test/a test/b", "A B", 2),
    ],
)
def test_folders_are_classes_by_their_layout_and_whatever_their_case(folders, classes, tested, tmp_path):
    write_pictures(tmp_path, [f"{folder}/x.png" for folder in folders.split()])
    corpus = open_data(kind="folder", path=tmp_path)
    assert (corpus.classes, len(corpus.splits["test"])) == (classes.split(), tested)


def test_a_config_by_hand_is_asked_which_level_holds_the_classes(tmp_path):
    write_pictures(tmp_path, [f"{outer}/{inner}/x.png" for outer in ("day", "night") for inner in ("cat", "dog")])
    with pytest.raises(augenc.AugencError, match=r"data\.label_level=1"):
        open_data(kind="folder", path=tmp_path)
    assert open_data(kind="folder", path=tmp_path, label_level=2).classes == ["cat", "dog"]
