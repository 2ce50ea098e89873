import json
import pickle
import runpy
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import augenc
from helpers import cli, losses

EXAMPLES = Path(__file__).parent.parent / "examples"


def install(package, site, monkeypatch):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, package]
    subprocess.run(pip, check=True)
    monkeypatch.syspath_prepend(site)


@pytest.mark.slow
def test_a_new_plugin_installs_passes_and_trains_unedited(tmp_path, monkeypatch):
    package = tmp_path / "my plugin"
    assert cli("new-plugin", "soft-gain", "--out", package).exit_code == 0
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=package, check=True)
    install(package, tmp_path / "site", monkeypatch)
    assert "augenc-soft-gain" in cli("list-plugins").stdout
    assert cli("check-plugin", "soft-gain").exit_code == 0
    assert "soft-gain" in json.loads(cli("inspect", package / "example.toml", "--json").stdout)["tokens"]
    assert len(losses(augenc.pretrain(package / "example.toml", tmp_path / "run", ["train.steps=2"]))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "modalities"),
    [
        ("input", ["image", "sensor"]),
        ("time", ["video", "sensor"]),
        ("feature", ["image", "video"]),
        ("feature", ["sensor"]),
    ],
)
def test_every_scaffold_conforms_and_trains(tmp_path, stage, modalities):
    package = augenc.new_plugin("mine", tmp_path / "package", modalities, stage)
    plugins = [str(package / "augenc_mine.py")]
    assert [r for r in augenc.check_plugin("mine", plugins=plugins) if r.status == "failed"] == []
    assert (
        len(losses(augenc.pretrain(package / "example.toml", tmp_path / "run", {"plugins": plugins, "train.steps": 1})))
        == 1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["crop"], "is taken"),
        (["My Plugin"], "lower-case"),
        (["a", "--stage", "time", "--modality", "image"], "no time"),
    ],
)
def test_an_impossible_plugin_is_refused(tmp_path, arguments, message):
    assert message in cli("new-plugin", *arguments, "--out", tmp_path / "new").stderr
    assert not (tmp_path / "new").exists()


def test_the_tutorial_package(videos, tmp_path, monkeypatch):
    package = EXAMPLES / "augenc-cutout"
    install(package, tmp_path / "site", monkeypatch)
    runpy.run_path(package / "tests" / "test_augenc_cutout.py")["test_it_keeps_the_contract"]()
    run = augenc.pretrain(package / "example.toml", tmp_path / "run", {"data.path": videos, "train.steps": 2})
    assert json.loads((run / "config.json").read_text())["plugin_versions"]["cutout"]["package"] == "augenc-cutout"


@pytest.mark.parametrize("name", ["stutter", "feature_gain"])
def test_the_single_file_plugins(config, tmp_path, name):
    file = EXAMPLES / "plugins" / f"{name}.py"
    assert cli("check-plugin", name, "--plugin", file).exit_code == 0
    config["augmentations"].append({"name": name, "encode": True, "p": 0.7})
    assert len(losses(augenc.pretrain(config | {"plugins": [file]}, tmp_path, ["train.precision=bf16"]))) == 4


def test_the_other_hooks(config, videos, tmp_path):
    file = EXAMPLES / "plugins" / "other_hooks.py"
    for video in videos.rglob("*.mp4"):
        shutil.copy(video, tmp_path / f"{video.parent.name}-{video.name}")
    config["data"] |= {"kind": "prefixed", "path": tmp_path}
    config |= {"plugins": [file], "backbone": {"name": "flat"}, "objective": {"name": "headless"}}
    run = augenc.pretrain(config, tmp_path / "run")
    assert "other_hooks.py" in cli("list-plugins", "--kind", "backbones", "--plugin", file).stdout
    with pytest.raises(augenc.AugencError, match=r"never executes a file.*--plugin"):
        augenc.load(run)
    assert augenc.evaluate(run, ["nearest_mean"], plugins=[file])["nearest_mean"]["top1"] == 1


def test_the_own_loop_learns(capsys, tmp_path):
    source = (EXAMPLES / "own_loop.py").read_text().replace("step % 10 == 0", "step >= 40")
    means = []
    for text in (source, source.replace("optimizer.step()", "")):
        (tmp_path / "loop.py").write_text(text)
        runpy.run_path(tmp_path / "loop.py")
        means.append(statistics.fmean(float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()))
    assert means[0] < means[1] - 0.2


def test_a_timm_encoder_pickles(config, tmp_path):
    encoder = augenc.load(augenc.pretrain(config, tmp_path, ["backbone.name=timm/test_resnet", "train.steps=1"]))
    clips = torch.rand(1, 4, 3, 16, 16)
    assert pickle.loads(pickle.dumps(encoder))(clips).equal(encoder(clips))
