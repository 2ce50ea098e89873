"""The objective `diet`, and the names that an objective may ask for in place of labels."""

from statistics import fmean

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import augenc
from augenc.experiments.runs import advance
from augenc.runs.run import Run
from augenc.training.batches import VISITS, Feed
from helpers import losses, small_sensor_config, trainer_for


@pytest.fixture
def diet(sensor_files):
    tables = {"objective": {"name": "diet"}, "augmentations": [{"name": "scaling"}, {"name": "noise"}]}
    return small_sensor_config(sensor_files) | tables


def test_the_loss_is_smoothed_cross_entropy_over_the_samples_seen_so_far(diet):
    objective = trainer_for(diet)[0].objective
    features = torch.randn(6, objective.naming.in_features, generator=torch.Generator().manual_seed(0))
    draws = [augenc.Draw({}, None, None)]
    objective.loss([features], draws, torch.arange(6))
    found = objective.loss([features], draws, names := torch.arange(2, 8))["loss"]
    logits = objective.naming(objective.norm(features))[:, :8]
    torch.testing.assert_close(found, F.cross_entropy(logits, names, label_smoothing=0.5))


@settings(max_examples=20)
@given(count=st.integers(8, 60), names=st.integers(4, 70))
def test_names_tell_samples_apart_and_every_sample_gets_its_turn(count, names):
    feed = Feed(range(count), augenc.Views([], "sensor", channels=1), 4, 1, names=names)
    per_epoch, visited = min(count, names) // 4, set()
    for epoch in range(VISITS * (count // names + 2)):
        steps = range(epoch * per_epoch, (epoch + 1) * per_epoch)
        pairs = {pair for step in steps for pair in zip(*(each.tolist() for each in feed._named(step)), strict=True)}
        assert len(pairs) == 4 * per_epoch == len(dict(pairs)) == len({name for _, name in pairs})
        assert all(0 <= name < names and (count > names or row == name) for row, name in pairs)
        visited |= dict(pairs).keys()
    assert len(visited) == count


def test_a_name_stays_with_its_sample_for_a_whole_turn():
    feed = Feed(range(1000), augenc.Views([], "sensor", channels=1), 80, 1, names=80)
    names = {}
    for step in range(3 * VISITS):
        for row, name in zip(*feed._named(step), strict=True):
            names.setdefault(int(row), []).append(int(name))
    assert all(len(set(each)) == 1 for each in names.values()) and max(map(len, names.values())) == VISITS


@pytest.mark.parametrize("encode", [False, True])
def test_it_learns_to_name_samples_and_resumes_exactly(encode, diet, tmp_path):
    changes = {"train.steps": 60, "train.batch_size": 16, "train.lr": 0.01, "objective.samples": 16}
    changes["augmentations.scaling.encode"] = encode
    trainer, samples = trainer_for(diet, changes)
    assert len(samples) > 16 and bool(trainer.objective.find_heads()) == encode
    whole = augenc.pretrain(diet, tmp_path / "whole", changes)
    assert fmean(row["accuracy"] for row in Run(whole).metrics()[-20:]) > 2 / 16  # twice what guessing gets
    advance(Run(tmp_path / "paused"), augenc.load_config(diet, changes), "", until=7)
    assert losses(augenc.pretrain(diet, tmp_path / "paused", changes, resume=True)) == losses(whole)
    with pytest.raises(augenc.AugencError, match="pre-train with 'cate'"):
        augenc.evaluate(whole, ["equivariance"])


def test_a_batch_cannot_hold_more_samples_than_there_are_names(diet):
    with pytest.raises(augenc.AugencError, match="tells only 2 samples apart"):
        trainer_for(diet, {"objective.samples": 2})
