import json

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import augenc
from augenc.config.tables import apply_overrides, parse_override
from helpers import small_config, write_toml


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=3", r"train\.stpes: unknown key\. Did you mean 'steps'"),
        ("trian.steps=3", r"trian: unknown key\. Did you mean 'train'"),
        ("data.frame=3", r"data\.frame: unknown key\. Did you mean 'frames'"),
        ("data.kind=folders", r"data\.kind: .*Did you mean 'folder'"),
        ("objective.head.widht=3", r"objective\.head\.widht: .*'width'"),
        ("objective.head.width=30", "multiple of `heads`"),
        ("augmentations.crop.encoded=true", r"augmentations\.crop\.encoded: .*'encode'"),
        ("augmentations.corp.encode=true", "no augmentation 'corp'. Did you mean 'crop'"),
        ("augmentations.x.name=colour_jitter", "Did you mean 'color_jitter'"),
        ("augmentations.crop.area=[0.5, 2]", r"augmentations\.crop\.area: .*at most 1"),
        ("augmentations.crop.area=[0.8, 0.2]", "lower bound must come first"),
        ("augmentations.flip.p=1.5", r"augmentations\.flip\.p: .*less than or equal to 1"),
        ("backbone.name=slow_r81", "Did you mean 'slow_r18'"),
        ("train.batch_size=0", r"train\.batch_size: .*\(found 0\)"),
        ("train.lr=nan", "finite"),
        ("train.steps.x=1", "not a table"),
        ("evaluate.knn.kk=1", r"evaluate\.knn\.kk: .*'k'"),
        ("evaluate.window=1", "Did you mean 'windows'"),
        ("data.path=", "is empty"),
        ("steps", "Write key=value"),
    ],
)
def test_mistakes_are_named(config, override, message):
    with pytest.raises(augenc.AugencError, match=message):
        augenc.load_config(config, [override])


def test_a_plugin_of_another_modality_is_refused_before_any_work(config, tmp_path):
    (tmp_path / "unreadable.png").touch()
    with pytest.raises(augenc.AugencError, match=r"augmentations\.time_shift: .* the data is image.*crop"):
        augenc.pretrain(config, tmp_path / "run", {"data.path": tmp_path})
    assert not (tmp_path / "run").exists()


def test_paths_are_relative_to_where_they_were_written(config, tmp_path, monkeypatch):
    (tmp_path / "configs").mkdir()
    file = write_toml(tmp_path / "configs" / "a.toml", config | {"data": {"kind": "folder", "path": "clips"}})
    monkeypatch.chdir(tmp_path)
    assert augenc.load_config(file).data.path == str(tmp_path / "configs" / "clips")
    assert augenc.load_config(file, ["data.path=2024"]).data.path == str(tmp_path / "2024")


def test_a_config_is_frozen_resolved_and_stable(config):
    loaded = augenc.load_config(
        config, ["train.epochs=2", "augmentations.crop.encode=false", "backbone.name=timm/resnet18"]
    )
    assert (loaded.train.steps, loaded.train.epochs, loaded.backbone.options["pretrained"]) == (None, 2, False)
    assert [(a.encode, a.p) for a in loaded.augmentations] == [(True, 1), (False, 1), (False, 0.5)]
    assert loaded.augmentations[1].area == [0.16, 0.81]
    assert augenc.load_config(loaded) == loaded
    with pytest.raises(pydantic.ValidationError):
        loaded.train.seed = 1


values = st.booleans() | st.integers(-(2**40), 2**40) | st.floats(allow_nan=False, allow_infinity=False)


@given(values | st.lists(values) | st.text(st.characters(min_codepoint=32, max_codepoint=126)))
def test_set_reads_values_as_toml(value):
    assert parse_override(f"a.b={json.dumps(value)}") == ("a.b", value)


@pytest.mark.slow
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "train.lr": st.floats(1e-9, 10),
            "train.steps": st.integers(1, 10**9),
            "augmentations.crop.encode": st.booleans(),
            "augmentations.crop.area": st.lists(st.floats(0.01, 1), min_size=2, max_size=2).map(sorted),
            "objective.guards.bits": st.floats(0.1, 64),
        },
    )
)
def test_a_config_is_the_same_from_a_dict_from_set_and_from_its_file(tmp_path_factory, videos, changes):
    config = augenc.load_config(small_config(videos), changes)
    assert augenc.load_config(small_config(videos), [f"{k}={json.dumps(v)}" for k, v in changes.items()]) == config
    file = write_toml(tmp_path_factory.mktemp("config") / "c.toml", apply_overrides(small_config(videos), changes))
    assert augenc.load_config(file) == config
    assert augenc.load_config(config.model_dump(mode="json")) == config


def test_set_takes_a_bare_word_as_text():
    assert parse_override("backbone.name = timm/resnet18") == ("backbone.name", "timm/resnet18")


def test_set_merges_a_table_and_replaces_a_plugin_under_its_id(config):
    overrides = ["train={epochs=2}", "augmentations.crop.name=blur", "augmentations.crop.p=1"]
    loaded = augenc.load_config(augenc.load_config(config), overrides)
    assert (loaded.train.epochs, loaded.train.batch_size) == (2, 6)
    assert (loaded.augmentations[1].key, loaded.augmentations[1].name, loaded.augmentations[1].p) == ("crop", "blur", 1)
