import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import augenc
from augenc.data.opening import open_dataset
from augenc.data.splits import make_folds
from augenc.experiments.runs import resolve_with
from augenc.modalities.sensor.table import SensorTable
from helpers import cli, open_data, small_sensor_config, write_toml


def write_table(path, subjects, split=None, seed=0):
    """Noise under two labels, and a stretch without one, for each subject."""
    rng, lines = np.random.default_rng(seed), ["subject,label,time,acc_x,acc_y,acc_z" + ",split" * bool(split)]
    for subject in subjects:
        for row in range(600):
            values = ",".join(f"{value:.3f}" for value in rng.normal(size=3))
            side = f",{split(subject, row)}" if split else ""
            lines.append(f"{subject},{('sit', 'walk', '')[row // 200]},{row / 50},{values}{side}")
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    file = tmp_path_factory.mktemp("seven") / "t.csv"
    return {"kind": "sensor_table", "path": write_table(file, [f"s{n}" for n in range(1, 8)])}


def subjects_of(corpus):
    return {name: set(samples.subjects) for name, samples in corpus.splits.items()}


def open_arrays(keys, count=24, **columns):
    data = augenc.from_arrays(np.random.default_rng(0).normal(size=(count, 8, 2)), modality="sensor", **columns)
    config, registry = resolve_with({"data": keys, "backbone": {"name": "resnet1d"}}, (), data)
    return open_dataset(registry, config.data).open()


@pytest.mark.parametrize(("folds", "sizes"), [(3, [3, 2, 2]), ("subjects", [1] * 7)])
def test_each_subject_is_tested_once_and_never_pretrained_on_there(folds, sizes, table):
    corpora = [open_data(**table, folds=folds, fold=fold) for fold in range(len(sizes))]
    sides = [subjects_of(corpus) for corpus in corpora]
    assert [len(side["test"]) for side in sides] == sizes and len(set().union(*(s["test"] for s in sides))) == 7
    for corpus, side in zip(corpora, sides, strict=True):
        assert len(side["val"]) == 1 and sum(map(len, side.values())) == 7
        assert set(corpus.pretraining.subjects) == side["train"]


def test_folds_follow_the_seed_and_read_the_tables_once(table, monkeypatch):
    first = subjects_of(open_data(**table, folds=3))
    monkeypatch.setattr(SensorTable, "recordings", None)
    assert first == subjects_of(open_data(**table, folds=3, fold=0))
    assert len({frozenset(subjects_of(open_data(**table, folds=3, split_seed=n))["test"]) for n in range(4)}) > 1


def test_chosen_subjects_replace_the_given_split_and_may_be_numbers(tmp_path):
    path = write_table(tmp_path / "t.csv", ["01", "02", "03", "04"], lambda s, _: "test" if s == "01" else "train")
    config = small_sensor_config(path)
    config["data"]["test_subjects"] = [2, "03"]
    sides = {name: {int(s) for s in found} for name, found in subjects_of(open_data(**config["data"])).items()}
    assert sides == {"train": {1, 4}, "val": set(), "test": {2, 3}}
    splits = json.loads(cli("inspect", write_toml(tmp_path / "c.toml", config), "--json").stdout)["splits"]
    assert splits == {"train": 16, "test": 16}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"folds": 8}, "8 folds need as many subjects, and the data has 7"),
        ({"folds": 1}, "from 2"),
        ({"folds": 3, "fold": 3}, "Give 0 to 2"),
        ({"folds": "subjects", "fold": 7}, "Give 0 to 6"),
        ({"fold": 0}, "needs `folds`"),
        ({"test_subjects": ["S3"]}, "Did you mean 's3'"),
        ({"folds": 2, "test_subjects": ["s3"]}, "not both"),
        ({"test_subjects": [f"s{n}" for n in range(1, 8)]}, "no subject is left"),
    ],
)
def test_impossible_splits_are_refused(keys, message, table):
    with pytest.raises(augenc.AugencError, match=message):
        open_data(**table, **keys)


def test_without_subjects_files_are_dealt_within_each_class_wherever_they_lie(tmp_path):
    for number in range(12):
        (folder := tmp_path / "a" / ("train", "test")[number < 2] / "xy"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / f"{number}.png")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    here, there = (
        [open_data(kind="folder", path=tmp_path / root, size=8, folds=3, fold=n).splits["test"] for n in range(3)]
        for root in "ab"
    )
    assert [Counter(test.labels.tolist()) for test in here] == [{0: 2, 1: 2}] * 3
    assert len({path for test in here for path in test.paths}) == 12
    assert [test.digests.tolist() for test in here] == [test.digests.tolist() for test in there]


def test_the_segments_of_a_file_stay_in_one_fold(videos, tmp_path):
    files = sorted(videos.glob("train/*/*.mp4"))[:4]
    rows = [f"{file},{label},{start},{start + 0.2}" for file in files for label, start in (("a", 0), ("b", 0.2))]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,start,end", *rows]))
    keys = {"kind": "manifest", "path": tmp_path / "list.csv", "size": 16, "frames": 2, "segments": True, "folds": 4}
    tested = [open_data(**keys, fold=fold).splits["test"].paths.tolist() for fold in range(4)]
    assert sorted(tested) == [[str(file)] * 2 for file in files]


def test_combined_sets_fold_each_member_and_name_subjects_by_set(table, tmp_path):
    other = {"kind": "sensor_table", "id": "b", "path": write_table(tmp_path / "b.csv", ["s1", "s2", "s3"], seed=1)}
    both = {"kind": "combined", "sets": [table | {"id": "a"}, other]}
    alone = subjects_of(open_data(**table, folds=3, fold=1))["test"]
    together = subjects_of(open_data(**both, folds=3, fold=1))["test"]
    assert len(together) == 3 and {f"a/{subject}" for subject in alone} < together
    assert subjects_of(open_data(**both, test_subjects=["b/s2"]))["test"] == {"b/s2"}
    assert len(subjects_of(open_data(**both, folds="subjects", fold=9))["test"]) == 1


def test_val_share_holds_out_subjects_only_where_there_is_no_validation_split():
    columns = {"labels": [0, 1] * 12, "subjects": np.arange(24) // 2}
    sides = subjects_of(open_arrays({"val_share": 0.2}, **columns, splits=["train"] * 20 + ["test"] * 4))
    assert [len(side) for side in sides.values()] == [8, 2, 2] and sides["test"] == {"10", "11"}
    given = ["train"] * 20 + ["val"] * 2 + ["test"] * 2
    assert subjects_of(open_arrays({"val_share": 0.5}, **columns, splits=given))["val"] == {"10"}
    val = open_arrays({"val_share": 0.25}, labels=[0, 1] * 12, splits=["train"] * 24).splits["val"]
    assert Counter(val.labels.tolist()) == {0: 3, 1: 3}


@pytest.mark.parametrize(("one", "other"), [("train", "val"), ("val", "test"), ("train", "test")])
def test_a_subject_in_any_two_splits_is_named(one, other, tmp_path, caplog):
    open_arrays({}, 4, labels=[0, 1, 0, 1], subjects=["a", "a", "b", "b"], splits=["train", "train", one, other])
    assert f"both the {one} and the {other} split (b)" in caplog.text
    path = write_table(tmp_path / "t.csv", "ac", lambda s, row: "train" if s == "a" else (one, other)[row >= 200])
    open_data(kind="combined", sets=[{"kind": "sensor_table", "path": path}])
    assert f"both the {one} and the {other} split (c)" in caplog.text


def test_folds_hold_each_row_out_once_by_group_or_else_in_blocks_of_each_stratum():
    groups, strata = np.array([*"aabbccdd", *[""] * 8], object), np.arange(16) // 4 % 2
    folds = make_folds(groups, strata)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(16))
    for fit, held in folds:
        assert len(fit) + len(held) == 16 and set(groups[fit]) & set(groups[held]) == {""}
        assert sorted(strata[held][groups[held] == ""]) == [0, 1]
    assert make_folds(groups[:1], strata[:1]) == []


def test_stratified_groups_never_hold_a_rare_class_out_at_once_nor_a_row_without_a_group():
    groups, strata = np.array([*"abcdef", ""], object), np.array([0, 0, 0, 0, 1, 1, 0])
    for seed in range(10):
        for fit, _ in make_folds(groups, strata, 2, seed=seed, stratify_groups=True):
            assert 6 in fit and set(strata[fit]) == {0, 1}
