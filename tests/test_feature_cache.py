"""Features are computed once, and never come from the cache after what they depend on has changed."""

import os
import shutil

import numpy as np
import pytest
from torch import nn

import augenc
from augenc.evaluation import protocol
from augenc.evaluation.rivals.pictures import RawFrames
from augenc.fitting import cache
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

    def evaluate(run, protocols=("knn",), overrides=(), baseline=False, **keys):
        sizes.clear()
        return augenc.evaluate(run, protocols, overrides, baseline=baseline, **keys), sum(sizes)

    return evaluate


def test_features_are_extracted_once_for_all_protocols_and_evaluations(run, scored, monkeypatch):
    fitted, fit = [], protocol.fit_probe
    monkeypatch.setattr(protocol, "fit_probe", lambda *arguments: fitted.append(1) or fit(*arguments))
    names, one, before = ["linear", "confusion", "knn", "few_shot"], {"evaluate.windows": 1}, sorted(run.rglob("*"))
    uncached, passes = scored(run, names, one | UNCACHED)
    assert passes == 2 * 24 and len(fitted) == 1
    monkeypatch.setattr(cache, "SAMPLES_PER_ENTRY", 5)
    assert [scored(run, names, one) for _ in range(2)] == [(uncached, passes), (uncached, 0)]
    assert sorted(run.rglob("*")) == before
    monkeypatch.setattr(cache, "_software_key", lambda: "edited")
    assert scored(run, overrides=one)[1] == passes


def test_runs_share_random_weights_and_rivals_but_not_their_own(run, config, scored, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(RawFrames, "features", lambda self, inputs: seen.append(len(inputs)) or inputs)
    names, keys = ["knn", "rivals"], {"evaluate.windows": 1, "evaluate.rivals.names": ["raw_frames"]}
    first, both = scored(run, names, keys, baseline=True)
    second, own = scored(augenc.pretrain(config, tmp_path / "run", {"train.steps": 1}), names, keys, baseline=True)
    assert own == both / 2 and first["rivals"] == second["rivals"]
    assert sum(seen) == 24 + 2  # each evaluation measures the features of one sample
    for change in ({"evaluate.windows": 2}, {"evaluate.pooling": "concat"}, {"data.source_size": 20}):
        assert scored(run, overrides=keys | change)[1]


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
    def module(factor):
        class Scaled(nn.Sequential):
            def forward(self, x):
                return factor * super().forward(x)

        return Scaled(nn.Flatten(), nn.Linear(4 * 3 * 16 * 16, 8))

    del config["backbone"]
    run = augenc.pretrain(config, tmp_path / "run", {"train.steps": 0, "evaluate.windows": 1}, backbone=module(1))
    assert [scored(run, backbone=module(factor))[1] >= 24 for factor in (1, 1, 2)] == [True, False, True]


def test_a_damaged_full_or_unwritable_cache_costs_only_time(run, scored, folder, tmp_path):
    first, passes = scored(run)
    files = [file for file in folder.glob("*.u8") if b'{"features"' in file.read_bytes()[:32]]
    for number, file in enumerate(files):
        file.write_bytes([file.read_bytes()[:-9], b""][number % 2])
    assert scored(run) == (first, passes) and scored(run) == (first, 0)

    for file in files:
        file.unlink()
        file.mkdir()
    assert scored(run) == (first, passes)

    small = {"data.cache_dir": str(tmp_path / "small"), "data.cache_gb": 3e-6}
    assert scored(run, overrides=small)[0] == first
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "small/frames").glob("*.u8")) <= 3000
