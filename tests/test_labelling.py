"""`suggest`, `audit`, and labels that come after the run."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import augenc
from augenc.data.relabelling import read_labels
from augenc.data.target import Classes
from augenc.labelling.choice import choose
from augenc.modalities.generated import write_sample_data
from helpers import briefly, cli, small_config, small_sensor_config, write_video

COLOURS = ("red", "green", "blue")


def write_list(file, rows, label=lambda row: row["label"]):
    columns = [key for key in ("path", "start", "end") if key in rows[0]]
    with file.open("w", newline="") as text:
        csv.writer(text).writerows([[*columns, "label"], *([*map(row.get, columns), label(row)] for row in rows)])
    return file


def colour_of(row):
    return COLOURS[int(Path(row["path"]).stem) % 3]


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    """A run on 60 images without labels, of three colours in turn."""
    root, rng = tmp_path_factory.mktemp("pile"), np.random.default_rng(0)
    (root / "images").mkdir()
    for number in range(60):
        pixels = rng.integers(0, 90, (16, 16, 3), dtype=np.uint8)
        pixels[..., number % 3] += 150
        Image.fromarray(pixels).save(root / "images" / f"{number}.png")
    config = small_config(root / "images") | {"augmentations": [{"name": "flip"}], "backbone": {"name": "tiny2d"}}
    return augenc.pretrain(config, root / "run")


@pytest.fixture(scope="module")
def every(pile):
    return [{"path": str(pile.parent / "images" / f"{number}.png")} for number in range(60)]


def blobs(sizes):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return 8 * torch.eye(12)[labels] + torch.randn(len(labels), 12, generator=torch.Generator().manual_seed(0)), labels


def test_the_first_choice_has_one_of_each_cluster_and_the_largest_first():
    features, labels = blobs([40, 90, 20])
    nothing = torch.zeros(150, dtype=torch.bool)
    assert labels[choose(features[:, :3], nothing, ~nothing, None, 3)].tolist() == [1, 0, 2]


def test_a_later_choice_goes_where_the_classifier_is_unsure():
    features, labels = blobs([50, 50, 50])
    is_known, outputs = torch.arange(150) % 50 == 0, torch.tensor([[9.0, 0], [0, 9], [1, 1]])[labels]
    assert (labels[choose(features, is_known, ~is_known, Classes.numbered(2).doubt(outputs), 5)] == 2).sum() >= 4


@given(st.lists(st.booleans(), min_size=3, max_size=30), st.integers(1, 12), st.integers(1, 30))
def test_a_choice_is_of_different_free_samples(known, count, kinds):
    features, is_known = blobs([30])[0][torch.arange(len(known)) % kinds], torch.tensor(known)
    chosen = choose(features, is_known, ~is_known, None, count).tolist()
    assert len(set(chosen)) == len(chosen) <= count and not is_known[chosen].any()
    assert len(chosen) == min(count, known.count(False)) or kinds < len(known)


def test_two_rounds_and_a_model_of_all_their_labels(pile, every, tmp_path):
    assert cli("suggest", pile, "--count", 6, "--out", tmp_path / "a.csv").exit_code == 0
    first = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert list(first[0]) == ["path", "label", "guess"] and set(map(colour_of, first)) == set(COLOURS)
    lists = [write_list(tmp_path / "a.csv", first, colour_of)]
    assert "inputs" in cli("suggest", pile, "--count", 6, "--labels", lists[0], "--out", lists[0]).stderr
    second = augenc.suggest(pile, 9, labels=lists)
    assert len({row["path"] for row in first + second}) == 15 and all(r["guess"] == colour_of(r) for r in second)
    lists.append(write_list(tmp_path / "b.csv", second, colour_of))
    score = augenc.evaluate(pile, ["linear"], labels=lists, baseline=False)["linear"]
    assert (score["top1"], score["samples"], score["pretrained_on"], score["cross_validated"]) == (1, 15, 15, 4)
    model = augenc.load_model(augenc.fit(pile, tmp_path / "model", labels=lists, probe=True))
    assert sum(model.facts["samples_per_class"]) == model.facts["scores"]["samples"] == 15
    checked = augenc.evaluate(tmp_path / "model", labels=write_list(tmp_path / "all.csv", every, colour_of))["model"]
    assert (checked["top1"], checked["samples"], checked["learned"]) == (1, 45, 15)
    with pytest.raises(augenc.AugencError, match="All 60 samples have a label"):
        augenc.suggest(pile, 3, labels=tmp_path / "all.csv")


@pytest.mark.parametrize("how", ["data", "overrides"])
def test_a_list_serves_a_run_on_a_folder_without_its_kind(how, pile, every, tmp_path):
    file = write_list(tmp_path / "all.csv", every, colour_of)
    keys = {"data": file} if how == "data" else {"overrides": {"data.path": file}}
    assert augenc.evaluate(pile, ["knn"], baseline=False, **keys)["knn"]["top1"] == 1


def test_files_given_as_data_are_read_afresh_but_at_the_runs_size(videos, tmp_path):
    run = augenc.pretrain(small_config(videos, label_level=0), tmp_path / "run", {"train.steps": 0})
    assert augenc.evaluate(run, ["knn"], data=videos, baseline=False)["knn"]["top1"] == 1


def test_an_audit_puts_flipped_labels_first_and_names_copies(pile, every, tmp_path):
    shutil.copy(every[4]["path"], copy := tmp_path / "64.png")
    flipped = {every[n]["path"]: COLOURS[(n + 1) % 3] for n in (3, 20, 31, 47)}
    listed = write_list(
        tmp_path / "l.csv", [*every, {"path": str(copy)}], lambda r: flipped.get(r["path"], colour_of(r))
    )
    rows = augenc.audit(pile, tmp_path / "audit.csv", data=listed)
    assert {row["path"] for row in rows if row["score"] > 0.5} == {row["path"] for row in rows[:4]} == set(flipped)
    assert all(row["guess"] == colour_of(row) for row in rows)
    assert {Path(row["path"]).stem for row in rows if row["note"].startswith("copy")} == {"4", "64"}
    assert len(read_labels(tmp_path / "audit.csv")) == 61


def test_an_encoder_that_learned_the_labels_cannot_audit_them(config, tmp_path):
    with pytest.raises(augenc.AugencError, match="would repeat their mistakes"):
        augenc.audit(augenc.train(config, tmp_path))


def test_windows_are_suggested_and_labelled_by_their_seconds(tmp_path):
    seconds = np.arange(3000) / 50
    signal = np.sin(2 * np.pi * seconds * np.where(seconds < 30, 1, 8)) + np.random.default_rng(0).normal(0, 0.1, 3000)
    lines = (f"{100 + time:.2f},{value:.3f},{-value:.3f}" for time, value in zip(seconds, signal, strict=True))
    (tmp_path / "day.csv").write_text("\n".join(["time,a,b", *lines]))
    run = augenc.pretrain(small_sensor_config(tmp_path / "day.csv"), tmp_path / "run", {"data.hop": 25})
    first = augenc.suggest(run, 8, page=tmp_path / "page.html")
    assert all(row["end"] - row["start"] == 1 and 0 <= row["start"] <= 59 for row in first)
    spans = [
        {"path": "day.csv", "start": a, "end": b, "label": name} for a, b, name in [(0, 20, "slow"), (35, 55, "fast")]
    ]
    labels = write_list(tmp_path / "spans.csv", spans)
    later = augenc.suggest(run, 8, labels=labels)
    assert all(20 <= row["start"] <= 34 or row["start"] >= 55 for row in later)
    assert {(r["start"], r["end"], r["guess"]) for r in augenc.audit(run, labels=labels)} == {
        (0, 20, "slow"),
        (35, 55, "fast"),
    }
    model = augenc.fit(run, tmp_path / "model", labels=labels, probe=True)
    assert augenc.load_model(model).facts["samples_per_class"] == [39, 39]
    with pytest.raises(augenc.AugencError, match="at least one window"):
        augenc.suggest(run, 8, labels=write_list(labels, [spans[0] | {"end": 0.3}]))


@pytest.mark.slow
def test_long_videos_are_suggested_and_labelled_in_spans(tmp_path):
    for name in "ab":
        frames = np.random.default_rng(ord(name)).integers(0, 90, (160, 16, 16, 3), dtype=np.uint8)
        frames[:80, ..., 0] += 150
        write_video(tmp_path / "long" / f"{name}.mp4", frames, milliseconds=range(0, 40_000, 250))
    run = augenc.pretrain(small_config(tmp_path / "long"), tmp_path / "run", {"train.batch_size": 2})
    first = augenc.suggest(run, 6, page=tmp_path / "page.html")
    assert all(3.9 < row["end"] - row["start"] < 4.1 for row in first)
    labels = write_list(tmp_path / "l.csv", first, lambda row: "red" if row["start"] < 19 else "dark")
    later = augenc.suggest(run, 20, labels=labels)
    assert len({(row["path"], row["start"]) for row in first + later}) == len(first + later) == 20
    assert all(row["guess"] == ("red" if row["start"] < 19 else "dark") for row in later)
    assert augenc.load_model(augenc.fit(run, tmp_path / "model", labels=labels, probe=True)).classes == ["dark", "red"]


@pytest.mark.slow
def test_the_guide_runs_from_start_to_end(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[1] / "docs" / "labelling.md").read_text()
    monkeypatch.chdir(tmp_path)
    write_sample_data(Path("checked"), "video")
    Path("clips").mkdir()
    for number, file in enumerate(sorted(Path("checked").rglob("*.mp4"))):
        if number % 3:
            file.rename(f"clips/{number}-{file.parent.name}.mp4")
    brief = {
        "init": ["--offline"],
        "fit": ["--offline"],
        "pretrain": ["--set=train.steps=20"],
        "suggest": ["--count=16"],
    }
    for line in re.findall("^augenc (.*)", guide, re.MULTILINE):
        with briefly(10):
            result = cli(*(words := shlex.split(line)), *brief.get(words[0], ()))
        assert result.exit_code == 0, result.output
        if "--page" in words:  # the user's turn
            rows = list(csv.DictReader(Path(out := words[words.index("--out") + 1]).read_text().splitlines()))
            write_list(Path(out.replace(".csv", "-labels.csv")), rows, lambda r: Path(r["path"]).stem.partition("-")[2])
    assert (
        len(augenc.load_model("models/updated").classes) == 8
        and "The model is right on" in Path("check.html").read_text()
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["files", "arrays"])
def test_data_without_a_run_is_pre_trained_on_first(kind, pile, every):
    images = np.stack([np.asarray(Image.open(row["path"])) for row in every])
    source = pile.parent / "images" if kind == "files" else augenc.from_arrays(images, modality="image")
    rows = augenc.suggest(source, 6, minutes=0.01, offline=True)
    assert {int(re.findall(r"\d+", row["path"])[-1]) % 3 for row in rows} == {0, 1, 2}
