"""The keys that a config leaves open are guessed once, and a run keeps the guesses."""

import json
import tomllib

import pytest
from PIL import Image

import augenc
from augenc.config.models import DataChoice
from augenc.data.opening import open_dataset
from augenc.plugin.registry import Registry

PEOPLE = ["anna", "bo", "cem", "dora", "eli", "fay", "gus", "hana"]


@pytest.fixture
def people(tmp_path):
    """A list whose columns have names of their own: eight people, each in two classes."""
    rows = [(f"{n * 7919 % 1009}.png", "ab"[n % 2], PEOPLE[n // 4]) for n in range(32)]
    for number, (name, *_) in enumerate(rows):
        Image.new("RGB", (8, 8), (8 * number, 0, 0)).save(tmp_path / name)
    (tmp_path / "list.csv").write_text("\n".join(map(",".join, [("file", "label", "who"), *rows])))
    return {"kind": "manifest", "path": str(tmp_path / "list.csv"), "size": 8}


def subjects(dataset):
    return {item.subject for item in dataset.listed}


def test_a_given_key_wins_over_a_stored_guess_and_that_over_a_new_one(people):
    registry = Registry()
    fresh = open_dataset(registry, DataChoice(**people))
    assert fresh.guessed.items() >= {"path_column": "file", "subject_column": "who"}.items()
    assert subjects(fresh) == set(PEOPLE)
    assert subjects(open_dataset(registry, DataChoice(**people), {"subject_column": "label"})) == {"a", "b"}
    assert subjects(open_dataset(registry, DataChoice(**people, subject_column=""), fresh.guessed)) == {""}


def test_a_run_keeps_its_split_when_the_list_gains_a_column_that_would_raise_a_question(people, tmp_path):
    config = {
        "data": people,
        "augmentations": [{"name": "flip"}],
        "backbone": {"name": "tiny2d", "width": 4},
        "train": {"steps": 0, "batch_size": 4},
    }
    run = augenc.pretrain(config, tmp_path / "run")
    assert json.loads((run / "config.json").read_text())["guessed"]["subject_column"] == "who"
    header, *rows = (file := tmp_path / "list.csv").read_text().splitlines()
    file.write_text("\n".join([f"{header},site", *(f"{row},site_{'pqrstuv'[n % 7]}" for n, row in enumerate(rows))]))
    assert augenc.evaluate(run, ["knn"], baseline=False)["knn"]["split_kind"] == "split by subject"
    augenc.pretrain(config, run, resume=True)
    with pytest.raises(augenc.AugencError, match="Cannot tell whether several files show the same person"):
        augenc.evaluate(run, ["knn"], {"data.path": str(file.rename(tmp_path / "other.csv"))})


def test_init_writes_the_guesses_and_those_that_a_config_by_hand_has_to_name(people, tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.experiments.first_config.seconds_per_step", lambda *_: 1)
    (file := tmp_path / "list.csv").write_text(file.read_text().replace("label", "class"))
    assert "label_column" not in open_dataset(Registry(), DataChoice(**people)).guessed
    text = augenc.init(file, tmp_path / "a.toml", offline=True).read_text()
    written = tomllib.loads(text)["data"]
    assert written.items() >= {"path_column": "file", "label_column": "class", "subject_column": "who"}.items()
    assert "segments" not in written and "stay in one split: 8 values" in text


def test_a_sibling_list_may_lack_the_column_of_the_subjects(people, tmp_path):
    header, *rows = (tmp_path / "list.csv").read_text().splitlines()
    (tmp_path / "train.csv").write_text("\n".join([header, *rows[:28]]))
    (tmp_path / "test.csv").write_text("\n".join(line.rpartition(",")[0] for line in [header, *rows[28:]]))
    keys = people | {"path": str(tmp_path / "train.csv"), "sibling_lists": True}
    dataset = open_dataset(Registry(), DataChoice(**keys))
    assert subjects(dataset) == {"", *PEOPLE[:7]} and dataset.assigned_splits().count("test") == 4
