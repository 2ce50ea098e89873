import json
import re
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import augenc
from augenc.cli import main, terminal
from augenc.config.tables import pairs_of
from augenc.experiments import demo
from helpers import cli, write_toml


def test_help_imports_no_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "augenc", "--help"], capture_output=True, text=True
    )
    assert "pretrain" in result.stdout and "click" in result.stderr and "torch" not in result.stderr


@pytest.mark.parametrize(
    "arguments", ["predict . gone.mp4", "fit gone --out m", "evaluate . --labels gone.csv", "fit . --out m --minutes 0"]
)
def test_a_wrong_path_or_flag_is_refused_before_torch_loads(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "augenc", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and "Error" in result.stderr and "torch" not in result.stderr


def test_help_lists_every_command_in_a_group_on_one_line_and_begins_with_a_first_run():
    groups = CliRunner().invoke(main, ["--help"], terminal_width=78).stdout.partition("A first run:\n")[2].split("\n\n")
    listed = [[line.split()[0] for line in group.splitlines() if line.startswith(" ")] for group in groups]
    assert listed[0] == ["demo", "fit", "predict", "init", "pretrain", "evaluate"]
    assert [name for names in listed for name in names] == list(main.commands)


def test_list_plugins():
    rows = {row["name"]: row for row in json.loads(cli("list-plugins", "--json").stdout)}
    assert rows["crop"] == {
        "name": "crop",
        "package": "augenc",
        "version": augenc.__version__,
        "stage": "input",
        "modalities": ["image", "video"],
        "encodable": True,
        "error": None,
    }
    assert all(name in cli("list-plugins").stdout for name in ("time_shift", "feature"))
    assert "[0.16, 0.81]" in cli("list-plugins", "crop").stdout


def test_from_config_to_features(config, videos, tmp_path):
    file = write_toml(tmp_path / "config.toml", config)
    found = json.loads(cli("inspect", file, "--json", "--items").stdout)
    assert (found["classes"], found["splits"]) == (["blue", "green", "red"], {"train": 18, "test": 6})
    assert (found["tokens"], found["skipped"]) == (["cls", "features", "time_shift", "crop"], [])
    assert found["items"][0] == {"path": str(videos / "test/blue/6.mp4"), "frames": 12, "width": 32, "height": 24}
    cli("preview", file, "--out", tmp_path / "views.png")
    assert np.asarray(Image.open(tmp_path / "views.png")).std() > 20
    assert "samples/s" in cli("pretrain", file, "--out", tmp_path / "run", "--set", "train.steps=2").stderr
    assert list(json.loads(cli("evaluate", tmp_path / "run", "--protocol", "knn", "--json").stdout)) == ["knn"]
    assert "random weights" in cli("evaluate", tmp_path / "run").stdout
    cli("embed", tmp_path / "run", videos / "test", videos / "train/red/0.mp4", "--out", tmp_path / "f.npz")
    with np.load(tmp_path / "f.npz") as stored:
        assert stored["features"].shape == (7, 64) and stored["paths"][-1].endswith("red/0.mp4")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "missing.toml", "--json"], "Cannot read"),
        (["evaluate", "."], "is not a run"),
        (["list-plugins", "corp"], "Did you mean 'crop'"),
        (["preview", __file__, "--out", "x.txt"], ".png"),
    ],
)
def test_a_mistake_gives_one_message(arguments, message):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr


def test_labels_are_not_read_as_markup(config, videos, tmp_path):
    (tmp_path / "index.csv").write_text(f"path,label\n{videos}/test/red/6.mp4,[/bold]:smile:\n[/x].mp4,b")
    config["data"] |= {"kind": "manifest", "path": "index.csv"}
    result = cli("inspect", write_toml(tmp_path / "config.toml", config))
    assert "[/bold]:smile:" in result.stdout and "[/x].mp4" in result.stderr


def test_demo(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "VIDEOS_PER_CLASS", {"unlabelled": 1, "train": 2, "test": 1})
    result = cli("demo", "--out", tmp_path, "--set", "train.steps=2", "--set", "train.batch_size=8")
    assert all(name in result.stdout for name in ("random weights", "nothing encoded", "time encoded", "preview.png"))
    stored = [json.loads((tmp_path / name / "config.json").read_text()) for name in ("nothing_encoded", "time_encoded")]
    assert [table["augmentations"][0]["encode"] for table in stored] == [False, True]
    assert result.stdout.partition("New clips")[2].count("from_top_left") >= 1
    assert "not an empty folder" in cli("demo", "--out", tmp_path).stderr


def test_scores_lead_with_the_verdict_and_fit_a_narrow_stream_without_unicode(sensor_run, monkeypatch):
    monkeypatch.setattr(terminal, "PIPE_WIDTH", 40)
    arguments = ["evaluate", str(sensor_run), "--protocol", "knn", "--against", str(sensor_run)]
    shown = CliRunner(charset="cp1252").invoke(main, arguments, catch_exceptions=False).stdout
    knn = augenc.evaluate(sensor_run, ["knn"])["knn"]
    assert f"knn macro_f1 is {knn['macro_f1']:.3f}" in shown.splitlines()[0] and shown.isascii()
    assert "cannot be told from the other run (+0.0 points" in shown and "--protocol rivals" in shown
    table = shown[shown.index("Cross-validated in") :]
    assert "{:.3f} to {:.3f}".format(*knn["interval"]) in table and max(map(len, table.splitlines())) <= 40


def test_check_plugin_tells_a_file_from_a_name():
    assert "the file as --plugin gain.py" in cli("check-plugin", "gain.py").output


def test_a_question_about_the_data_says_how_to_answer_without_a_config(tmp_path):
    for label, group, clip in product(("sit", "run"), range(8), range(5)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / "data" / label / f"v_{label}_g{group:02}_c{clip:02}.png")
    asked = cli("init", tmp_path / "data", "--out", tmp_path / "config.toml", "--offline").output
    assert "--set 'data.KEY=VALUE'" in asked
    value = re.search(r"subject_from_path = '(.*g.*)'  ", asked)[1]
    assert dict(pairs_of(f"data.subject_from_path={value}")) == {"data.subject_from_path": value}
