"""The second head, which gets exact parameters, and the blanking of a token that does harm."""

import pytest
import torch

import augenc
from augenc.objectives import side_head
from augenc.runs.run import Run
from helpers import small_config, trainer_for


def objective_of(config, *overrides):
    trainer, _ = trainer_for(config, overrides)
    draws = trainer.views.draw(torch.full((16,), 20), (3, 32, 32), step=0)
    return trainer.objective, draws


@pytest.fixture
def config(videos):
    return small_config(videos)


@pytest.mark.parametrize(
    "change", ["objective.side=0", "objective.guards.noise=false", "augmentations.crop.encode=false"]
)
def test_it_exists_only_where_a_parameter_gets_noise(change, config):
    assert objective_of(config)[0].side.serves == ["crop"] and objective_of(config, change)[0].side is None


def test_each_head_trains_its_own_features_and_the_side_pulls_at_a_tenth(config):
    objective, draws = objective_of(config, "objective.side=0.25")
    features = torch.randn(2, 16, 32, generator=torch.Generator().manual_seed(0)).requires_grad_()
    objective.loss(list(features), draws, None)["loss"].backward()
    assert features.grad[..., :8].norm() == pytest.approx(0.1 * float(features.grad[..., 8:].norm()), rel=1e-3)
    for head, read in ((objective.side, range(8)), (objective.head, range(8, 32))):
        (gradient,) = torch.autograd.grad(head.project(features[0]).square()[0].sum(), features)
        assert gradient.abs().sum(dim=(0, 1)).nonzero().flatten().tolist() == list(read)


@pytest.mark.parametrize(("shortcut", "accuracy", "blanked"), [(0.9, 0.9, 1), (0.9, 0.7, 0), (0.6, 1.0, 0)])
def test_a_token_is_blanked_only_if_it_pairs_strangers_and_makes_the_task_easy(
    shortcut, accuracy, blanked, config, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr(side_head, "shortcut_scores", lambda *_: {"crop": torch.tensor(shortcut)})
    monkeypatch.setattr(side_head, "pair_accuracy", lambda *_: torch.tensor(accuracy))
    monkeypatch.setattr(side_head, "LOOK_EVERY", 1)
    rows = Run(augenc.pretrain(config, tmp_path, ["train.steps=20"])).metrics()
    assert [rows[4]["blanked/crop"], rows[-1]["blanked/crop"]] == [0, blanked]
    assert caplog.text.count("The guard blanked the token of 'crop'") == blanked


def test_a_blanked_token_tells_nothing_and_stays_blank_in_the_weights(config):
    (objective, draws), (again, _) = objective_of(config), objective_of(config)
    objective.head.gate("crop").zero_()
    again.load_state_dict(objective.state_dict())
    tokens = again.head.tokens(again.head.relative(*(draw.params for draw in draws)))
    assert not tokens["crop"].any() and tokens["time_shift"].any()
