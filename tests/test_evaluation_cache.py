import json
import os
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import augenc
from augenc.cli import main
from augenc.evaluation import cache
from augenc.evaluation.protocols import rivals
from augenc.evaluation.protocols.knn import Knn
from augenc.models.encoder import Encoder
from helpers import small_config, write_video

UNCACHED = {"data.cache_gb": 0}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUGENC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "frames"


@pytest.fixture
def scored(monkeypatch):
    """Evaluates, and also returns how many inputs went through an encoder."""
    sizes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: (sizes.append(len(x)), forward(self, x))[1])

    def evaluate(run, protocols=("knn",), overrides=(), **keys):
        sizes.clear()
        return augenc.evaluate(run, protocols, overrides, **keys), sum(sizes)

    return evaluate


@pytest.mark.slow
def test_a_second_evaluation_repeats_no_work(run, scored, tmp_path):
    names = ["linear", "confusion", "finetune", "readability", "token_reliance"]
    quick = {"evaluate.finetune.steps": 2, "evaluate.readability.pairs": 64, "evaluate.windows": 1}
    before = sorted(run.rglob("*"))
    first, passes = scored(run, names, quick, figures=tmp_path)
    assert passes and "interval" in first["linear"]["gain"]
    assert scored(run, names, quick, figures=tmp_path) == (first, 0)
    assert sorted(run.rglob("*")) == before
    # Another protocol finds the features, and gets what it would without a cache.
    assert scored(run, ["knn"], quick) == (scored(run, ["knn"], quick | UNCACHED)[0], 0)
    assert scored(run, ["finetune"], quick | {"evaluate.finetune.steps": 1})[1]


@pytest.mark.slow
def test_runs_share_random_weights_but_not_their_own(run, config, scored, tmp_path):
    _, both = scored(run)
    assert scored(augenc.pretrain(config, tmp_path / "longer", {"train.steps": 2}))[1] == both / 2
    assert scored(augenc.pretrain(config, tmp_path / "seed", {"train.steps": 2, "train.seed": 1}))[1] == both
    for change in ({"evaluate.windows": 2}, {"evaluate.pooling": "concat"}, {"data.source_size": 20}):
        assert scored(run, overrides=change)[1]


def test_protocols_share_one_probe(run, scored, monkeypatch):
    fitted, fit = [], cache.fit_tuned
    monkeypatch.setattr(cache, "fit_tuned", lambda *arguments: (fitted.append(1), fit(*arguments))[1])
    expected, _ = scored(run, ["linear", "confusion"], UNCACHED, baseline=False)
    assert len(fitted) == 1
    for name in expected:
        assert scored(run, [name], baseline=False)[0][name] == expected[name]
    assert len(fitted) == 2


def test_rivals_are_fitted_once_for_all_runs(run, config, monkeypatch, tmp_path):
    fitted, score = [], rivals.score_rivals
    monkeypatch.setattr(rivals, "score_rivals", lambda *arguments: (fitted.append(1), score(*arguments))[1])
    other = augenc.pretrain(config | {"augmentations": [{"name": "crop"}]}, tmp_path / "other", {"train.steps": 1})
    first, second = (
        augenc.evaluate(each, ["rivals"], {"evaluate.rivals.names": ["raw_frames"]}) for each in (run, other)
    )
    assert first == second and first["rivals"]["scores"] and len(fitted) == 1


def test_a_changed_video_is_read_again(videos, scored, tmp_path):
    shutil.copytree(videos, data := tmp_path / "data")
    run = augenc.pretrain(small_config(data), tmp_path / "run", {"train.steps": 0})
    assert scored(run)[0]["knn"]["top1"] == 1
    os.utime(data / "test/red/6.mp4", (1, 1))  # a change far into a file shows only in its time
    assert scored(run)[1]
    write_video(data / "test/red/6.mp4", np.full((12, 24, 32, 3), (40, 40, 200), np.uint8))
    assert scored(run)[0]["knn"]["top1"] == pytest.approx(5 / 6)


def write_table(file, scale=1.0, swapped=False, tested="c"):
    rng, lines = np.random.default_rng(0), ["time,x,label,subject,split"]
    for subject in "abc":
        is_test = subject == tested
        for row in range(400):
            value = (row // 200 + rng.normal(0, 0.05)) * (scale if is_test else 1)
            label = (row // 200 + (swapped and is_test)) % 2
            lines.append(f"{row / 50},{value:.4f},c{label},{subject},{'test' if is_test else 'train'}")
    file.write_text("\n".join(lines))


def test_changed_readings_labels_and_splits_are_never_stale(scored, tmp_path):
    write_table(file := tmp_path / "data.csv")
    data = {"kind": "sensor_table", "path": str(file), "window": 20}
    config = {"data": data, "backbone": {"name": "resnet1d"}, "train": {"steps": 0, "batch_size": 4}}
    run = augenc.pretrain(config | {"augmentations": [{"name": "time_shift"}]}, tmp_path / "run")
    assert scored(run)[0]["knn"]["top1"] == 1
    for change, top1 in [({"swapped": True}, 0), ({"scale": 0.0}, 0.5), ({"tested": "a"}, 1)]:
        write_table(file, **change)
        results, passes = scored(run)
        assert bool(passes) != ("swapped" in change)  # labels do not change features
        assert results["knn"]["top1"] == top1 and results == scored(run, overrides=UNCACHED)[0]
    assert scored(run, overrides={"data.hop": 7})[1]


def test_a_setting_of_ones_own_module_is_part_of_the_key(config, scored, tmp_path):
    def module(slope):
        return nn.Sequential(nn.Flatten(), nn.Linear(4 * 3 * 16 * 16, 8), nn.LeakyReLU(slope))

    del config["backbone"]
    run = augenc.pretrain(config, tmp_path / "run", {"train.steps": 0}, backbone=module(0.1))
    assert [bool(scored(run, backbone=module(slope))[1]) for slope in (0.1, 0.1, 0.9)] == [True, False, True]


def test_other_code_of_augenc_starts_afresh(run, scored, monkeypatch):
    _, passes = scored(run)
    monkeypatch.setattr(cache, "of_augenc", lambda: "edited")
    assert scored(run)[1] == passes


def test_a_protocol_is_cached_only_if_its_own_class_says_so(run, config, tmp_path, caplog):
    class Heir(Knn):
        name = "heir"

        def run(self, task):
            return {"draw": float(torch.rand(1))}

    class Blind(Heir):
        name, uses_encoder, cached_by = "blind", False, ()

    class Incomplete(Blind):
        name, cached_by = "incomplete", ()

        def run(self, task):
            return {**super().run(task), "left_out": {"forest": "It needs a package."}}

    names = [augenc.register(protocol).name for protocol in (Heir, Blind, Incomplete)]
    other = augenc.pretrain(config | {"augmentations": [{"name": "crop"}]}, tmp_path / "other", {"train.steps": 1})
    first, again, shared = (augenc.evaluate(each, names) for each in (run, run, other))
    assert [first[name]["draw"] == again[name]["draw"] for name in names] == [False, True, False]
    assert shared["blind"] == first["blind"]


def test_a_damaged_full_or_unwritable_cache_costs_only_time(run, scored, folder, tmp_path):
    first, passes = scored(run)
    for number, file in enumerate(folder.glob("scored-*")):
        content = file.read_bytes()
        file.write_bytes([b"", content[:-9], content[:-1] + bytes([content[-1] ^ 1])][number % 3])
    assert scored(run) == (first, passes) and scored(run) == (first, 0)

    for file in list(folder.glob("scored-*")):
        file.unlink()
        file.mkdir()
    assert scored(run) == (first, passes)

    small = {"data.cache_dir": str(tmp_path / "small"), "data.cache_gb": 3e-6}
    assert scored(run, overrides=small)[0] == first
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "small/frames").glob("*.u8")) <= 3000


def test_no_baseline(run):
    for flags, expected in ([], True), (["--no-baseline"], False):
        result = CliRunner().invoke(main, ["evaluate", str(run), "--protocol", "knn", "--json", *flags])
        assert ("random_init" in json.loads(result.stdout)["knn"]) == expected
