import csv
import json
from itertools import groupby, pairwise, product

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import augenc
from augenc.data.target.spans import CHANGE_COST, Smoother
from helpers import cli, small_config, write_video

SCENES = {"red": 40, "blue": 60, "green": 50}  # frames at 25 per second


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    return augenc.fit(run, tmp_path_factory.mktemp("model"), probe=True)


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    frames = np.random.default_rng(0).integers(0, 90, (150, 24, 32, 3), dtype=np.uint8)
    frames[np.arange(150), ..., np.repeat([0, 2, 1], list(SCENES.values()))] += 150
    return write_video(tmp_path_factory.mktemp("films") / "film.mp4", frames)


@pytest.mark.parametrize("seed", range(5))
def test_smoothing_finds_the_best_of_all_paths(seed):
    probabilities, middles = np.random.default_rng(seed).dirichlet([0.7] * 3, 7), np.arange(7) + 0.5
    smoother = Smoother(3, 0, hops_per_window=2)
    smoother.add(middles[:3], probabilities[:3], middles[:3])
    smoother.add(middles[3:], probabilities[3:], middles[3:])

    def score(path):
        return np.log(probabilities[range(7), path]).sum() - 2 * CHANGE_COST * np.count_nonzero(np.diff(path))

    best = max(product(range(3), repeat=7), key=score)
    runs = [(label, list(own)) for label, own in groupby(range(7), key=best.__getitem__)]
    wanted = [
        (own[0], own[-1] + 1, label, probabilities[own, label].mean(), middles[own].mean()) for label, own in runs
    ]
    np.testing.assert_allclose(
        [span._replace(estimate=span.estimate[span.label]) for span in smoother.spans(7)], wanted
    )


@pytest.mark.parametrize("hop", [(), ("--hop", 0.1), ("--hop", 0.33)])
def test_a_timeline_names_each_scene_and_covers_the_file(model, film, hop):
    rows = json.loads(cli("predict", model, film, "--timeline", "--json", *hop).stdout)
    assert [row["label"] for row in rows] == list(SCENES)
    assert all(list(row)[:5] == ["path", "start", "end", "label", "confidence"] for row in rows)
    assert (rows[0]["start"], rows[-1]["end"]) == (0, 6) and all(a["end"] == b["start"] for a, b in pairwise(rows))
    assert [row["end"] for row in rows] == pytest.approx([1.6, 4, 6], abs=0.3)


def test_several_inputs_to_a_table_and_a_picture(model, film, videos, tmp_path):
    (bad := tmp_path / "bad.mp4").write_text("no video")
    (listing := tmp_path / "list.csv").write_text(f"path\n{film}\n")
    inputs = film, bad, videos / "test/red", tmp_path / "missing.mp4", listing
    result = cli("predict", model, *inputs, "--timeline", "--out", tmp_path / "t.csv")
    assert all(word in result.stderr for word in ("bad.mp4", "missing.mp4", "2 of 6"))
    with (tmp_path / "t.csv").open() as file:
        assert [row["label"] for row in csv.DictReader(file)] == [*SCENES, "red", "red", *SCENES]
    assert cli("predict", model, film, "--timeline", "--out", tmp_path / "t.png").exit_code == 0
    pixels = np.asarray(Image.open(tmp_path / "t.png").convert("HSV"))
    coloured = (pixels[..., 1] > 60).sum(axis=1)  # by row: the lanes are blue, green and red
    lanes = [width for width, own in groupby(coloured) if width and len(list(own)) > 5]
    assert np.divide(lanes, sum(lanes)) == pytest.approx(np.array([60, 50, 40]) / 150, abs=0.05)


def test_a_run_with_labels_makes_a_timeline(config, film, tmp_path):
    rows = augenc.predict(augenc.train(config, tmp_path, ["train.steps=1"]), film, timeline=True)
    assert (rows[0]["start"], rows[-1]["end"]) == (0, 6)


@pytest.mark.slow
def test_gaps_stay_gaps_and_other_units_are_flagged(sensor_run, sensor_files, tmp_path):
    model = augenc.fit(sensor_run, tmp_path / "model", probe=True)
    channels = list(augenc.load_model(model).spec.channel_names)
    values = pd.read_csv(min(sensor_files.rglob("*.csv")))[channels][:400]
    times = 500 + np.arange(400) / 50 + 30 * (np.arange(400) >= 250)
    values.assign(time=times).to_csv(tmp_path / "a.csv", index=False)
    (values * 1000).assign(time=times).to_csv(tmp_path / "b.csv", index=False)
    rows = augenc.predict(model, tmp_path / "a.csv", timeline=True)
    edges = [row[key] for row in rows for key in ("start", "end")]
    assert [edge for edge in edges if edges.count(edge) == 1] == [0, 5, 35, 38]
    assert not any("unfamiliar" in row for row in rows)
    assert all(row["unfamiliar"] for row in augenc.predict(model, tmp_path / "b.csv", timeline=True))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--hop", 1), "Add --timeline"),
        (("--out", "a.png"), "--timeline"),
        (("--timeline", "--out", "a.txt"), ".png"),
        *((("--timeline", "--hop", hop), "Give more than 0") for hop in (0, -1, "nan", "inf")),
        (("--timeline", "--hop", 1e-9), "must be at least"),
    ],
)
def test_mistakes_are_explained(model, film, flags, message):
    result = cli("predict", model, film, *flags)
    assert result.exit_code and message in result.stderr


@pytest.mark.slow
def test_images_have_no_timeline(tmp_path):
    data = augenc.from_arrays(x := np.random.default_rng(0).random((20, 3, 16, 16)), ["a", "b"] * 10, modality="image")
    config = small_config("") | {
        "data": {},
        "augmentations": [{"name": "flip"}],
        "backbone": {"name": "timm/resnet10t"},
    }
    run = augenc.pretrain(config, tmp_path / "run", ["train.steps=0"], data=data)
    with pytest.raises(augenc.AugencError, match="image data, which has no time"):
        augenc.embed(run, x, hop=1)
