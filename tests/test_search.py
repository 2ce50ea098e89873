import json
import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import augenc
from augenc.fitting.estimators import neighbours
from augenc.inference import search as ranking
from augenc.inference import search_sheet as sheet
from helpers import cli, write_video

RNG = np.random.default_rng(0)


def frames_of(channel, count):
    """Like those of the `videos` fixture, at 25 per second."""
    frames = RNG.integers(0, 90, (count, 24, 32, 3), dtype=np.uint8)
    frames[..., channel] += 150
    return frames


def tone(hertz, seconds, spec):
    times = np.arange(round(seconds * spec.rate))[:, None] / spec.rate
    return (3 * np.sin(2 * np.pi * hertz * times + np.arange(spec.channels))).astype(np.float32)


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """8 s of red, but green from 4 s to 4.48 s."""
    frames = frames_of(0, 200)
    frames[100:112] = frames_of(1, 12)
    return write_video(tmp_path_factory.mktemp("long") / "long.mp4", frames)


@pytest.fixture(scope="module")
def spec(sensor_run):
    return augenc.load(sensor_run).spec


@pytest.fixture(scope="module")
def recording(spec, tmp_path_factory):
    """60 s of a slow tone, but a quick one from 20 s to 26 s."""
    signal = np.concatenate([tone(0.7, 20, spec), tone(8, 6, spec), tone(0.7, 34, spec)])
    table = pd.DataFrame(signal + RNG.normal(0, 0.1, signal.shape), columns=spec.channel_names)
    table.insert(0, "time", np.arange(len(table)) / spec.rate)
    table.to_csv(file := tmp_path_factory.mktemp("recordings") / "day.csv", index=False)
    return file


@pytest.fixture
def drawn(monkeypatch):
    figures, save = [], sheet.save_figure
    monkeypatch.setattr(sheet, "save_figure", lambda figure, out: figures.append(figure) or save(figure, out))
    return figures


def test_the_similarity_is_that_of_knn(run, videos, monkeypatch):
    monkeypatch.setattr(ranking, "SHRINKAGE", 0)
    monkeypatch.setattr("augenc.data.source.FILES_AT_ONCE", 5)
    query = videos / "test" / "blue" / "6.mp4"
    gallery, own = augenc.embed(run, videos / "train"), augenc.embed(run, query)
    similarities, rows = neighbours(torch.tensor(own["features"]), torch.tensor(gallery["features"]), 8)
    hits = augenc.search(run, query, videos / "train", 8)
    assert [hit["similarity"] for hit in hits] == pytest.approx(similarities[0].tolist(), abs=1e-4)
    assert {hit["path"] for hit in hits[:6]} == set(gallery["paths"][rows[0, :6]])
    assert all(hit.keys() == {"path", "similarity"} and "blue" in hit["path"] for hit in hits[:6])


def test_the_query_comes_before_its_copy_and_bad_files_are_named(run, videos, tmp_path):
    for name in ("a.mp4", "b.mp4"):
        shutil.copy(videos / "test" / "red" / "6.mp4", tmp_path / name)
    write_video(tmp_path / "square.mp4", frames_of(0, 12)[:, :, :26].copy())
    (tmp_path / "bad.mp4").write_text("no video")
    result = cli("search", run, tmp_path / "b.mp4", "--in", tmp_path, "--json")
    hits = json.loads(result.stdout)
    assert hits[:2] == [{"path": str(tmp_path / name), "similarity": 1} for name in ("b.mp4", "a.mp4")]
    assert len(hits) == 3 and "bad.mp4" in result.stderr


def test_a_gallery_of_two_alike_files_finds_both_alike(run, videos):
    reds = sorted((videos / "train" / "red").iterdir())
    assert min(hit["similarity"] for hit in augenc.search(run, reds[0], reds[1:3])) > 0.9
    assert augenc.search(run, reds[0], reds[0])[0]["similarity"] == 1


def test_a_model_finds_a_clip_hidden_in_a_long_video(run, videos, long_video, tmp_path, drawn):
    model, query = augenc.fit(run, tmp_path / "model", probe=True), videos / "test" / "green" / "6.mp4"
    hits = augenc.search(model, query, [videos / "test" / "blue", long_video], 30, sheet=tmp_path / "sheet.png")
    assert (hits[0]["start"], hits[0]["end"]) == pytest.approx((4, 4.48), abs=0.09)
    assert sum("start" not in hit for hit in hits) == 2
    moments = [hit for hit in hits if "start" in hit]
    assert all(a["end"] <= b["start"] or b["end"] <= a["start"] for a, b in combinations(moments, 2))
    colours = [axes.images[0].get_array().mean(axis=(0, 1)).argmax() for axes in drawn[0].axes]
    assert colours == [1, 1, *(0 if "start" in hit else 2 for hit in hits[1:])]
    assert Image.open(tmp_path / "sheet.png").width > 600


def test_a_part_of_a_long_file_is_a_query(run, videos, long_video):
    arguments = "search", run, long_video, "--in", videos / "test", "--json", "--top", 3
    own, *others = json.loads(cli(*arguments, "--in", long_video, "--start", 4, "--end", 4.5).stdout)
    assert own["similarity"] == 1 and own["start"] == pytest.approx(4, abs=0.07)
    assert all("green" in hit["path"] for hit in others)
    assert "nothing at 9 s: it ends at" in cli(*arguments, "--start", 9).stderr


def test_a_manifest_lists_files_and_segments(run, videos, long_video, tmp_path):
    blue, manifest = videos / "test" / "blue" / "6.mp4", tmp_path / "list.csv"
    manifest.write_text(f"path,start,end\n{blue},,\n{long_video},4,4.48\n{long_video},6,8\n{long_video},,\n")
    hits = augenc.search(run, videos / "test" / "green" / "6.mp4", manifest, 30, sheet=tmp_path / "sheet.png")
    assert (4, 4.48) in [(hit["start"], hit["end"]) for hit in hits[:2]]
    assert {(hit.get("start"), hit.get("end")) for hit in hits} > {(None, None), (6, 8)}


def test_a_tone_is_found_in_a_long_recording(sensor_run, spec, recording, tmp_path, drawn):
    query = tone(8, spec.frames / spec.rate, spec)
    hits = augenc.search(sensor_run, query, recording, 2, sheet=tmp_path / "sheet.png")
    assert all(19.5 <= hit["start"] < hit["end"] <= 26.5 for hit in hits)
    first = round(hits[0]["start"] * spec.rate)
    expected = pd.read_csv(recording)[spec.channel_names[0]][first : first + spec.frames]
    assert drawn[0].axes[1].lines[0].get_ydata() == pytest.approx(expected.to_numpy(), abs=1e-4)


def test_a_hit_lasts_as_long_as_a_long_query(sensor_run, spec, recording, sensor_files):
    excerpt = pd.read_csv(recording).query("20 <= time < 26")[list(spec.channel_names)].to_numpy(np.float32)
    (hit,) = augenc.search(sensor_run, excerpt, recording, 1, hop=0.5)
    assert (hit["start"], hit["end"]) == (20, 26)
    own = augenc.search(sensor_run, recording, [next(sensor_files.rglob("*.csv")), recording])[0]
    assert (own["path"], own["similarity"], own["start"]) == (str(recording), 1, 0) and own["end"] > 59


def test_images_as_arrays(tmp_path):
    images = RNG.integers(0, 255, (8, 3, 16, 16), dtype=np.uint8)
    config = {"augmentations": [{"name": "crop"}], "train": {"steps": 0}}
    backbone = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 32))
    run = augenc.pretrain(
        config, tmp_path / "run", data=augenc.from_arrays(images, modality="image"), backbone=backbone
    )
    hits = augenc.search(run, images[5] // 8 * 8, images, 2, sheet=tmp_path / "sheet.png", backbone=backbone)
    assert hits[0]["path"] == augenc.embed(run, images, backbone=backbone)["paths"][5]
    assert hits[0]["similarity"] > 0.95 > 0.7 > hits[1]["similarity"]
    with pytest.raises(augenc.AugencError, match="no time"):
        augenc.search(run, images[5], images, start=1, backbone=backbone)


@pytest.mark.parametrize(
    ("query", "more", "message"),
    [
        ("red", (), "holds several samples"),
        ("red/6.mp4", ("--top", 0), "1 or more"),
        ("red/6.mp4", ("--start", 2, "--end", 1), "before --end"),
        ("red/6.mp4", ("--sheet", "sheet.txt"), "not the name of a picture"),
        ("red/none.mp4", (), "none.mp4"),
    ],
)
def test_mistakes_are_explained(run, videos, query, more, message):
    result = cli("search", run, videos / "test" / query, "--in", videos / "test", *more)
    assert result.exit_code == 1 and message in result.stderr
