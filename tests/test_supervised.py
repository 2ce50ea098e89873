import json
from pathlib import Path

import pytest

import augenc
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from helpers import cli, losses, small_sensor_config, write_toml

PAPER = sorted((Path(__file__).parent.parent / "examples" / "paper").glob("*.toml"))


@pytest.mark.slow
def test_training_with_rms_learns_the_classes(sensor_files, tmp_path):
    config = small_sensor_config(sensor_files) | {"augmentations": [{"name": "rms"}]}
    run = augenc.train(config, tmp_path / "rms", ["train.steps=80", "train.lr=0.01"])
    results = augenc.evaluate(run)
    assert list(results) == ["classifier", "linear", "knn"] and results["classifier"]["top1"] > 0.7
    assert losses(run)[0] != losses(augenc.train(config, tmp_path / "plain", ["augmentations.rms.p=0"]))[0]


def test_fine_tuning_starts_from_the_run(config, run, tmp_path):
    arguments = "train", write_toml(tmp_path / "a.toml", config), "--from", run, "--set", "train.lr=1e-9"
    assert cli(*arguments, "--out", tmp_path / "tuned", "--set", "train.seed=5").exit_code == 0
    start, tuned = augenc.load(run).backbone, augenc.load(tmp_path / "tuned")
    for before, after in zip(start.parameters(), tuned.parameters(), strict=True):
        assert (before - after).abs().max() < 1e-6
    assert "same [backbone]" in cli(*arguments, "--out", tmp_path / "b", "--set", "backbone.width=8").stderr
    assert "no classifier" in cli("evaluate", run, "--protocol", "classifier").stderr


def test_the_monitor_and_tensorboard_log_without_changing_the_run(config, run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    watched = augenc.pretrain(config, tmp_path, ["train.knn_every=2", "train.tensorboard=true"])
    rows = [json.loads(line) for line in (watched / "metrics.jsonl").read_text().splitlines()]
    assert {row["step"]: row["knn_top1"] for row in rows if "knn_top1" in row} == {2: 1, 4: 1}
    assert (watched / "encoder.safetensors").read_bytes() == (run / "encoder.safetensors").read_bytes()
    events = EventAccumulator(str(watched / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(losses(run))


@pytest.mark.parametrize("recipe", PAPER, ids=lambda path: path.stem)
def test_the_papers_recipes_take_a_step_at_reduced_size(recipe, videos, tmp_path):
    config = augenc.load_config(recipe)
    reduced = {"data": {"kind": "folder", "path": videos, "size": 32, "frames": 4}, "backbone.width": 2}
    reduced |= {"train.steps": 1, "train.batch_size": 4}
    if config.objective.name == "cate":
        assert (config.backbone.name, config.objective.head["layers"], config.objective.head["width"]) == (
            "slow_r50",
            4,
            768,
        )
        assert (config.train.optimizer, config.train.lr) == ("lars", pytest.approx(0.15 * config.train.batch_size**0.5))
        reduced |= {"objective.head.width": 24, "objective.head.feedforward": 24}
    start = augenc.pretrain if config.objective.name == "cate" else augenc.train
    assert 0 < losses(start(config, tmp_path, reduced))[0] < 20


def test_a_config_for_pretraining_gets_the_recipe_for_labels_unless_it_says_otherwise(config, tmp_path):
    def recipe(out, changes, resume=False):
        used = Run.open(augenc.train(config, tmp_path / out, {"train.steps": 1} | changes, resume), Registry()).config
        return used.objective.options["label_smoothing"], used.train.weight_decay, used.train.warmup

    assert recipe("a", {"train.warmup": 0.3}) == recipe("a", {"train.warmup": 0.3}, resume=True) == (0.1, 0.05, 0.3)
    assert recipe("b", {"objective.name": "supervised"}) == recipe("b", {}, resume=True) == (0, 1e-4, 0.05)
