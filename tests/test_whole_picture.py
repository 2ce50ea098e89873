"""By default, a sample is judged on all of its picture."""

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import augenc
from augenc.fitting.features import center_views
from augenc.setup.pictures import describe_view
from helpers import cli, write_video
from pictures import COUNT, LABELS, accuracy, opened, score, share_right, trained, write_set


def capped(sizes, corner=0):
    """Noise of these heights and widths, with a red or a blue patch in one corner."""
    rng, pictures = np.random.default_rng(0), []
    for number, label in enumerate(LABELS):
        height, width = sizes[number // 2 % len(sizes)]
        picture = rng.integers(90, 160, (height, width, 3), np.uint8)
        picture[: height // 4, : width // 4] = (0, 0, 255) if label else (255, 0, 0)
        pictures.append(picture[:: -1 if corner & 1 else 1, :: -1 if corner & 2 else 1].copy())
    return pictures


@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
@example([(120, 40)], 0)
@example([(96, 16), (16, 96), (40, 40)], 3)
@given(st.lists(st.tuples(st.integers(12, 200), st.integers(12, 200)), min_size=1, max_size=3), st.integers(0, 3))
def test_a_planted_signal_keeps_its_score_at_any_aspect(tmp_path_factory, sizes, corner):
    pictures = capped(sizes, corner)
    assert score(opened(write_set(tmp_path_factory.mktemp("data"), pictures, suffix=".bmp"))) == 1
    data = augenc.from_arrays(pictures, LABELS, modality="image")
    train, test = (augenc.load_split({"data": {"size": 16}}, split, data=data) for split in ("train", "test"))
    assert accuracy(train.inputs, train.labels, test.inputs, test.labels) == 1


@pytest.mark.parametrize(("center_crop", "is_seen"), [(None, True), (0.875, False)])
@pytest.mark.parametrize("modality", ["image", "video"])
def test_only_a_center_crop_hides_the_edge(modality, center_crop, is_seen, tmp_path):
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[:2] = 255
    if modality == "image":
        write_set(tmp_path, [picture], suffix=".png")
    else:
        write_video(tmp_path / "a.mp4", picture[None])
    corpus = opened(tmp_path, modality=modality, frames=1, center_crop=center_crop)
    assert (center_views(corpus.splits["train"], corpus.spec).max() > 0.3) == is_seen


def test_the_rivals_and_predictions_see_all_of_it(tmp_path):
    data = write_set(tmp_path / "data", capped([(120, 40), (30, 100)]), suffix=".png")
    run = trained(data, tmp_path / "run")
    rivals = augenc.evaluate(run, ["rivals"], overrides={"evaluate.rivals.names": ["raw_frames"]}, baseline=False)
    assert rivals["rivals"]["scores"]["raw_frames"]["top1"] == 1
    assert share_right(augenc.fit(run, tmp_path / "model", probe=True), data / "test") == 1


def test_init_says_how_far_it_shrinks_and_what_it_drops(tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.experiments.first_config.seconds_per_step", lambda *_: 1)
    data = write_set(tmp_path / "data", capped([(512, 512)])[: COUNT // 8], suffix=".bmp")
    printed = cli("init", data, "--out", tmp_path / "config.toml", "--offline").output
    for said in printed, (text := (tmp_path / "config.toml").read_text()):
        assert "512 × 512 pixels shrink 16 times, to 32 × 32" in said and "0% is dropped" in said
    assert "center_crop" not in text and "drops 67%" in describe_view([(40, 120)], 32, center_crop=1)
