"""The second backbone, which is pre-trained with the encoded augmentations left out."""

import json

import pytest
import torch

import augenc
from augenc.experiments.runs import advance
from augenc.migrations import CHANGED_DEFAULTS
from augenc.runs.run import Run
from helpers import trainer_for

WIDTH = 32  # of the backbone in `config`
NOTHING_ENCODED = {"augmentations.crop.encode": False, "augmentations.time_shift.encode": False}


@pytest.mark.parametrize(
    ("changes", "has_twin"),
    [
        ({}, True),
        ({"objective.name": "diet"}, True),
        ({"objective.name": "byol"}, True),
        ({"objective.twin": 0}, False),
        ({"objective.guards.noise": False}, False),
        ({"objective.name": "supervised"}, False),
        (NOTHING_ENCODED, False),
        ({"augmentations.crop.p": 0, "augmentations.time_shift.p": 0}, False),
        ({"augmentations.flip.encode": True}, False),
        ({"backbone.unfreeze": 1}, False),
        ({"backbone.unfreeze": 1, "objective.twin": 0.5}, True),
    ],
)
def test_when_there_is_one_and_that_it_trains(changes, has_twin, config):
    trainer, samples = trainer_for(config, changes)
    before = [weight.clone() for weight in trainer.encoder.twins.parameters()]
    trainer.fit(samples, "", until=2)
    assert trainer.encoder.features == WIDTH * (1 + has_twin)
    for old, new in zip(before, trainer.encoder.twins.parameters(), strict=True):
        assert old.equal(new) != new.requires_grad
    assert [w.requires_grad for w in trainer.encoder.twins.parameters()] == has_twin * [
        w.requires_grad for w in trainer.encoder.backbone.parameters()
    ]


def test_it_gets_a_third_of_the_batch_and_no_encoded_augmentation(config):
    trainer, samples = trainer_for(config, {"train.batch_size": 12})
    (batch,) = trainer.batches(samples, range(1))
    (share,) = batch.of_twins
    assert (len(batch.labels), list(batch.draws[0].params)) == (8, ["time_shift", "crop", "flip"])
    assert (len(share.labels), list(share.draws[0].params)) == (4, ["flip"])
    assert share.draws[0].times.equal(share.draws[1].times)


def test_the_backbone_learns_as_it_would_alone_on_its_share(config, tmp_path):
    both = augenc.load(augenc.pretrain(config, tmp_path / "both", {"train.batch_size": 9}))
    alone = augenc.load(augenc.pretrain(config, tmp_path / "alone", {"train.batch_size": 6, "objective.twin": 0}))
    clips = torch.rand(3, *both.spec.sample_shape)
    torch.testing.assert_close(both(clips)[:, :WIDTH], alone(clips))
    assert not both(clips)[:, WIDTH:].allclose(alone(clips), atol=1e-2)


@pytest.mark.parametrize("objective", ["cate", "moco", "diet"])
def test_a_paused_run_resumes_to_the_same_weights(objective, config, tmp_path):
    resolved = augenc.load_config(config, {"objective.name": objective})
    advance(Run(tmp_path / "paused"), resolved, "", until=2)
    paused, whole = (augenc.load(augenc.pretrain(resolved, tmp_path / n, resume=True)) for n in ("paused", "whole"))
    torch.testing.assert_close(paused.state_dict(), whole.state_dict())
    assert all("twin_loss" in row for row in Run(tmp_path / "paused").metrics())


def test_it_sees_pictures_at_the_size_of_the_backbone(config):
    encoder = trainer_for(config, {"encoder.backbone_size": 8})[0].encoder.eval()
    sizes = []
    encoder.twins[0].backbone.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[-1]))
    assert encoder(torch.rand(2, 4, 3, 16, 16)).shape == encoder.learners()(torch.rand(2, 4, 3, 8, 8)).shape == (2, 64)
    assert sizes == [8, 8]


def test_training_with_labels_starts_from_the_backbone_alone(run, config, tmp_path):
    tuned = Run(augenc.train(config, tmp_path, start_from=run))
    assert tuned.encoder().features == WIDTH
    torch.testing.assert_close(tuned.starting_encoder().state_dict(), augenc.load(run).learner().state_dict())


def test_a_model_keeps_it(run, videos, tmp_path):
    (member,) = augenc.load_model(augenc.fit(run, tmp_path / "model", probe=True)).members
    clips = torch.rand(2, *member.encoder.spec.sample_shape)
    torch.testing.assert_close(member.encoder(clips), augenc.load(run)(clips))
    assert "tiny3d and its twin" in json.dumps(augenc.load_model(tmp_path / "model").facts["members"])


def test_seeds_added_to_an_ablation_from_before_it_have_none_either(config, tmp_path, caplog):
    rows = {"grid": {"train.steps": [1]}, "protocols": ["effective_rank"]}
    augenc.ablate(config, tmp_path, {"objective.twin": CHANGED_DEFAULTS[0].before}, seeds=1, **rows)
    (row,) = augenc.ablate(config, tmp_path, seeds=2, **rows)["rows"]
    assert [Run(tmp_path / run).config.has_twin for run in row["runs"]] == [False, False]
    assert "begun under earlier defaults" in caplog.text
