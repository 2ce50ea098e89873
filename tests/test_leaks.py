"""What belongs together stays in one split: people, sources and copies."""

import shutil
import tomllib
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist

import augenc
from augenc.config.models import DataChoice
from augenc.data.opening import open_dataset
from augenc.data.splits import SplitOptions, SplitRows, assign_splits, fold_numbers
from augenc.modalities.media import copies
from augenc.plugin.registry import Registry
from helpers import open_data, small_config, write_toml

SOURCES, VERSIONS, CLASSES = 45, 3, 3


def write_sources(root, name, seed=0, noise=8):
    """Versions of random pictures with labels that mean nothing. Returns a table of `path`, `label` and `source`."""
    rng, rows = np.random.default_rng(seed), []
    for source, label in enumerate(rng.permutation(SOURCES) % CLASSES):
        picture = rng.integers(20, 230, (8, 8, 3))
        for version in range(VERSIONS):
            path = f"class{label}/{name(source, version, rng.bytes(8).hex())}"
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((picture + rng.integers(noise + 1, size=picture.shape)).astype(np.uint8)).save(root / path)
            rows.append((path, f"class{label}", source))
    return pd.DataFrame(rows, columns=["path", "label", "source"])


GROUPINGS = {
    "column": (lambda source, version, salt: f"{salt}.png", 8),
    "name and hash": (lambda source, version, salt: f"pic{source}_png.rf.{salt}.png", 8),
    "copy saved again": (lambda source, version, salt: f"{salt}.{('png', 'bmp')[version % 2]}", 0),
}


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_labels_without_signal_score_at_chance(grouping, tmp_path):
    name, noise = GROUPINGS[grouping]
    table, data = write_sources(tmp_path, name, noise=noise), {"kind": "folder", "path": tmp_path}
    if grouping == "column":
        table.rename(columns={"source": "x7"}).sample(frac=1, random_state=0).to_csv(tmp_path / "a.csv", index=False)
        data = {"kind": "manifest", "path": tmp_path / "a.csv"}

    pixels = np.stack([np.array(Image.open(tmp_path / path), float).ravel() for path in table.path])
    distances, labels = cdist(pixels, pixels), table.label.to_numpy()
    registry = Registry()
    row_of = {str(tmp_path / path): row for row, path in enumerate(table.path)}

    def hits(paths, is_tested):
        """Whether the nearest of the others has the label of each tested file."""
        rows = np.array([row_of[str(path)] for path in paths])
        held, known = rows[is_tested], rows[~is_tested]
        return list(labels[known[distances[held][:, known].argmin(axis=1)]] == labels[held])

    def score(*splits):
        sets = [open_dataset(registry, DataChoice(**data, **keys)) for keys in splits]
        return np.mean(
            [
                hit
                for each in sets
                for hit in hits([i.path for i in each.listed], np.array(each.assigned_splits()) == "test")
            ]
        )

    assert score({"find_groups": False}) > 0.75  # what a split by file gives
    assert score(*({"split_seed": seed} for seed in range(3))) < 0.55
    assert score(*({"folds": 3, "fold": fold} for fold in range(3))) < 0.55
    train = open_data(**data, size=8).splits["train"]
    folds = fold_numbers(train.groups, train.labels.numpy(), 3)
    assert np.mean([hit for fold in range(3) for hit in hits(train.paths, folds == fold)]) < 0.55
    assert any(train.subjects) == (not grouping.startswith("copy"))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**16),
    st.integers(2, 4),
    st.sampled_from([0, 20]),
    st.sampled_from([{}, {"folds": 3}, {"val_share": 0.3}]),
)
def test_no_copy_or_subject_is_in_two_splits(seed, classes, people, keys):
    rng = np.random.default_rng(seed)
    contents = np.concatenate([np.arange(54), rng.integers(54, size=6)])
    subjects = [f"p{n}" for n in rng.integers(people, size=60)] if people else [""] * 60
    labels = [str(n) if n else None for n in rng.integers(classes + 1, size=60)]
    names = [f"copy {n}" if (contents == n).sum() > 1 else "" for n in contents]
    rows = SplitRows([None] * 60, subjects, labels, [str(n) for n in range(60)], copies=names, by_class=True)
    table = pd.DataFrame({"split": assign_splits(rows, SplitOptions(split_seed=seed, **keys)), "content": contents})
    assert {"train", "test"} <= set(table.split)
    assert table.groupby("content").split.nunique().max() == 1
    assert not people or table.groupby(subjects).split.nunique().max() == 1


def test_a_blank_that_everyone_has_does_not_make_them_one_person():
    subjects, names = [f"p{n % 10}" for n in range(100)], ["blank"] * 10 + [""] * 90
    rows = SplitRows(
        [None] * 100, subjects, ["a", "b", "c", "d"] * 25, [str(n) for n in range(100)], copies=names, by_class=True
    )
    assert Counter(split for _, split in set(zip(subjects, assign_splits(rows, SplitOptions()), strict=True))) == {
        "train": 7,
        "val": 1,
        "test": 2,
    }


def test_every_class_is_tested_when_each_subject_shows_one():
    subjects, labels = [f"p{n // 2}" for n in range(200)], [str(n // 10) for n in range(200)]
    splits = assign_splits(
        SplitRows([None] * 200, subjects, labels, [str(n) for n in range(200)], by_class=True), SplitOptions()
    )
    assert Counter(label for label, split in zip(labels, splits, strict=True) if split == "test") == dict.fromkeys(
        labels, 2
    )


def test_copies_among_arrays_stay_together_and_are_no_subjects():
    x = np.random.default_rng(0).normal(size=(30, 5, 2))
    data = augenc.from_arrays(np.concatenate([x, x]), np.arange(60) % 3, modality="sensor")
    dataset = data.dataset_class()
    train, val, test = dataset(dataset.Options(), None).open().splits.values()
    assert [len(set(part.digests.tolist())) for part in (train, val, test)] == [21, 3, 6]
    assert not any(train.subjects) and set(Counter(train.groups).values()) == {2}


def test_only_files_that_are_alike_so_far_are_read_further(tmp_path, monkeypatch):
    start = bytes(300_000)  # more than a digest of the header covers
    contents = {"a": start + b"1", "b": start + b"1", "c": start + b"2", "d": b"3" * 300_001, "e": b"4"}
    files = [tmp_path / f"{name}.mp4" for name in [*contents, "missing"]]
    for file, content in zip(files, contents.values(), strict=False):
        file.write_bytes(content)
    read, whole = [], copies._bytes
    monkeypatch.setattr(copies, "_bytes", lambda path: read.append(path.stem) or whole(path))
    for _ in range(2):  # the second time from the cache
        found = copies.find_copies(files, None)
        assert found[0] == found[1] != "" and not any(found[2:]) and sorted(read) == ["a", "b", "c"]


def test_deep_pictures_that_differ_only_in_their_low_bits_are_no_copies(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(2)]
    for number, file in enumerate(files):
        Image.fromarray(np.full((4, 4), 3000 + number, np.uint16)).save(file)
    assert copies.find_copies(files, None) == ["", ""]


def test_the_split_is_the_same_wherever_the_data_lies(tmp_path):
    write_sources(tmp_path / "here", GROUPINGS["copy saved again"][0], noise=0)
    shutil.copytree(tmp_path / "here", tmp_path / "s1" / "there")
    here, there = (
        open_data(kind="folder", path=tmp_path / root, size=8).splits["test"] for root in ("here", "s1/there")
    )
    assert here.digests.equal(there.digests)


def test_the_keys_settle_the_question_and_a_given_split_is_kept(tmp_path):
    table = write_sources(tmp_path, GROUPINGS["column"][0]).assign(take=np.arange(SOURCES * VERSIONS) % VERSIONS)
    table["source"] = table.groupby("label").cumcount() // VERSIONS  # each takes part in every class
    table.to_csv(tmp_path / "a.csv", index=False)

    def subjects(**keys):
        splits = open_data(kind="manifest", path=tmp_path / "a.csv", size=8, **keys).splits
        return [len(set(part.subjects) - {""}) for part in splits.values()]

    with pytest.raises(augenc.AugencError, match=r"(?s)subject_column = 'source'.*subject_column = 'take'"):
        subjects()
    assert subjects(subject_column="source") == [10, 2, 3]
    assert subjects(subject_column="") == [0, 0, 0]
    assert sum(subjects(subject_from_path=r"/(\w)")) == 16
    with pytest.raises(augenc.AugencError, match="subject_from_path finds nothing"):
        subjects(subject_from_path="(z)")
    table.assign(part=np.where(table.source < 5, "test", "train")).to_csv(tmp_path / "a.csv", index=False)
    assert subjects() == [10, 0, 5]


def test_init_writes_what_groups_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.experiments.first_config.seconds_per_step", lambda *_: 1)
    write_sources(tmp_path / "data", GROUPINGS["name and hash"][0])
    text = augenc.init(tmp_path / "data", tmp_path / "a.toml", offline=True).read_text()
    assert "subject_from_path" in tomllib.loads(text)["data"] and f"stay in one split: {SOURCES} values" in text


def test_the_root_of_a_list_is_relative_to_the_config(tmp_path, monkeypatch):
    write_toml(tmp_path / "a.toml", small_config("a.csv", kind="manifest", root="pictures"))
    monkeypatch.chdir(tmp_path.parent)
    assert augenc.load_config(tmp_path / "a.toml").data.options["root"] == str(tmp_path / "pictures")
    assert augenc.load_config(tmp_path / "a.toml", ["data.root=2024"]).data.options["root"] == str(
        tmp_path.parent / "2024"
    )
