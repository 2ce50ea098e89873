from pathlib import Path

import pytest

import augenc
from helpers import open_data, windows_of

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("kind", "classes", "subjects", "still", "gravity", "moving"),
    [
        ("uci_hapt", 12, 30, "standing", 9.81, "walking"),
        ("motionsense", 6, 24, "standing", 9.81, "walking"),
        ("usc_had", 12, 14, "standing", 9.81, "walking_forward"),
        ("kuhar", 7, None, "stand", 0, "walk"),
    ],
)
def test_units_classes_and_subjects(real_data, kind, classes, subjects, still, gravity, moving):
    corpus = open_data(kind=kind, path=real_data / kind)
    train, people = corpus.splits["train"], [set(samples.subjects) for samples in corpus.splits.values()]
    at_rest, walking = (
        windows_of(train.subset(train.labels == corpus.classes.index(name))) for name in (still, moving)
    )
    assert len(corpus.classes) == classes
    assert sum(map(len, people)) == len(set.union(*people)) and subjects in (None, sum(map(len, people)))
    assert at_rest[..., :3].norm(dim=2).median() == pytest.approx(gravity, abs=0.35)
    assert at_rest[..., 3:].norm(dim=2).median() < 0.15 and 0.3 < walking[..., 3:].norm(dim=2).median() < 3  # rad/s


def test_the_realworld_sample_averages_gravity(real_data):
    corpus = open_data(kind="realworld", path=real_data / "realworld_sample")
    assert corpus.classes == ["climbingup", "walking"]
    assert windows_of(corpus.splits["train"]).mean(dim=1).norm(dim=1).median() == pytest.approx(9.81, abs=0.35)


@pytest.mark.parametrize("name", ["uci_hapt", "motionsense_cpc"])
def test_the_examples_find_their_data_from_the_folder_above(real_data, name):
    found = augenc.inspect(EXAMPLES / f"{name}.toml", {"data.path": real_data})
    assert found["splits"]["train"] > 3 * found["splits"]["val"] > 0 and not found["skipped"]
