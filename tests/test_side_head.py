"""The second head, which gets exact parameters, and the blanking of a token that does harm."""

import pytest
import torch

import augenc
from augenc.migrations import CHANGED_DEFAULTS
from augenc.objectives import shortcuts
from augenc.runs.run import Run
from helpers import trainer_for


def objective_of(config, *overrides):
    trainer, _ = trainer_for(config, overrides)
    draws = trainer.views.draw(torch.full((16,), 20), (3, 32, 32), step=0)
    return trainer.objective, draws


@pytest.mark.parametrize(
    "change",
    ["objective.side=0", "objective.guards.noise=false", "augmentations.crop.encode=false", "augmentations.crop.p=0"],
)
def test_it_exists_only_where_a_parameter_gets_noise(change, config):
    assert objective_of(config)[0].side.noisy == ["crop"] and objective_of(config, change)[0].side is None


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
    monkeypatch.setattr(shortcuts, "shortcut_scores", lambda *_: {"crop": torch.tensor(shortcut)})
    monkeypatch.setattr(shortcuts, "pair_accuracy", lambda *_: torch.tensor(accuracy))
    monkeypatch.setattr(shortcuts, "CHECK_EVERY", 1)
    rows = Run(augenc.pretrain(config, tmp_path, ["train.steps=14"])).metrics()
    assert [rows[4]["blanked/crop"], rows[-1]["blanked/crop"]] == [0, blanked]
    assert caplog.text.count("The guard blanked the token of 'crop'") == blanked


def test_a_blanked_token_tells_nothing_and_stays_blank_in_the_weights(config):
    (objective, draws), (again, _) = objective_of(config), objective_of(config)
    objective.head.gate("crop").zero_()
    again.load_state_dict(objective.state_dict())
    tokens = again.head.tokens(again.head.relative(*(draw.params for draw in draws)))
    assert not tokens["crop"].any() and tokens["time_shift"].any()


@pytest.fixture
def both_look_harmful(config, monkeypatch):
    scores = {"crop": torch.tensor(1.0), "color_jitter": torch.tensor(0.95)}
    monkeypatch.setattr(shortcuts, "shortcut_scores", lambda *_: scores)
    monkeypatch.setattr(shortcuts, "pair_accuracy", lambda *_: torch.tensor(1.0))
    monkeypatch.setattr(shortcuts, "CHECK_EVERY", 1)
    colour = {"augmentations.color_jitter.name": "color_jitter", "augmentations.color_jitter.encode": True}
    return augenc.load_config(config, colour | {"train.steps": 10})


def test_only_the_worst_token_is_blanked(both_look_harmful, tmp_path):
    run = Run(augenc.pretrain(both_look_harmful, tmp_path))
    assert [run.metrics()[-1][f"blanked/{name}"] for name in ("crop", "color_jitter")] == [1, 0]


def test_a_teacher_loses_a_blanked_token_too(config):
    objective, _ = objective_of(config, "objective.name=byol")
    objective.head.gate("crop").zero_()
    objective.after_step(0.1)
    assert objective.teacher_head.average.gate("crop") == 0


def test_the_other_guards_reach_it(config):
    features = list(torch.randn(2, 16, 32, generator=torch.Generator().manual_seed(0)))
    found = []
    for dropout in (0, 0.9):
        objective, draws = objective_of(config, f"objective.guards.token_dropout={dropout}")
        found.append(float(objective.loss(features, draws, None)["side_loss"]))
    assert found[0] != pytest.approx(found[1])


def test_a_plugin_may_count_on_sources_that_are_larger_than_a_view(config):
    class Cut(augenc.Augmentation):
        name = "cut"

        def sample(self, shape, rng):
            return {"left": torch.randint(shape[-1] - self.spec.size, (shape.batch,), generator=rng)}

        def apply(self, x, params):
            return x

    augenc.register(Cut)
    config["augmentations"].insert(0, {"name": "cut"})
    assert objective_of(config)[0].side.noisy == ["crop"]


def test_seeds_added_to_an_ablation_from_before_it_have_none_either(config, tmp_path, caplog):
    rows = {"grid": {"train.steps": [1]}, "protocols": ["effective_rank"]}
    augenc.ablate(config, tmp_path, {"objective.side": CHANGED_DEFAULTS[0].before}, seeds=1, **rows)
    (row,) = augenc.ablate(config, tmp_path, seeds=2, **rows)["rows"]
    assert [Run(tmp_path / run).record.config.objective.options["side"] for run in row["runs"]] == [0, 0]
    assert "begun under earlier defaults" in caplog.text
