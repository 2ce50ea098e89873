import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

import augenc
from helpers import cli, random_clips, write_toml

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_one_plugin_under_two_ids():
    twice = [{"name": "blur", "encode": True, "p": 1}, {"name": "blur", "id": "again", "encode": True, "p": 1}]
    views = augenc.Views(twice, "image")
    params = views(random_clips(4, 3, 8, 8))[0].params
    assert list(views.encoded) == ["blur", "again"] and not params["blur"]["sigma"].equal(params["again"]["sigma"])
    with pytest.raises(augenc.AugencError, match="listed twice"):
        augenc.Views([{"name": "blur"}] * 2)


def test_extends_merges_tables_by_key_and_augmentations_by_id(config, tmp_path):
    (tmp_path / "base").mkdir()
    write_toml(tmp_path / "base" / "a.toml", config | {"data": {"kind": "folder", "path": "clips", "size": 20}})
    changes = {
        "extends": "base/a.toml",
        "data": {"frames": 3},
        "augmentations": [{"name": "blur"}, {"name": "crop", "area": [0.5, 1]}],
        "backbone": {"name": "timm/resnet18"},
        "train": {"epochs": 2},
    }
    loaded = augenc.load_config(write_toml(tmp_path / "b.toml", changes))
    assert (loaded.data.path, loaded.data.size, loaded.data.frames) == (str(tmp_path / "base" / "clips"), 20, 3)
    assert [a.key for a in loaded.augmentations] == ["time_shift", "crop", "flip", "blur"]
    assert (loaded.augmentations[1].encode, loaded.augmentations[1].area) == (True, [0.5, 1])
    assert (loaded.train.steps, loaded.train.epochs, loaded.train.batch_size) == (None, 2, 6)


def test_a_circle_of_extends_is_refused(tmp_path):
    write_toml(tmp_path / "a.toml", {"extends": "b.toml"})
    with pytest.raises(augenc.AugencError, match=r"b\.toml -> a\.toml -> b\.toml"):
        augenc.load_config(write_toml(tmp_path / "b.toml", {"extends": "a.toml"}))


def test_the_schema_accepts_the_examples_and_finds_mistakes():
    schema = json.loads(cli("schema", "--plugin", EXAMPLES / "augenc-cutout" / "augenc_cutout.py").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for file in EXAMPLES.rglob("*.toml"):
        if file.name != "pyproject.toml" and file.parent.name != "augenc-audio":  # its plugins are not installed
            validator.validate(tomllib.loads(file.read_text()))
    validator.validate({"augmentations": [{"name": "kornia/RandomRotation", "degrees": 10}]})
    for mistake in (
        {"augmentations": [{"name": "corp"}]},
        {"augmentations": [{"name": "cutout", "sides": [0.1, 0.2]}]},
        {"objective": {"name": "cate", "head": {"layers": 0}}},
        {"train": {"step": 3}},
    ):
        assert not validator.is_valid(mistake)
