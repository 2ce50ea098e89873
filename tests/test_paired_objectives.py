"""The built-in objectives that compare two views."""

import math

import pytest
import torch
from safetensors.torch import load_file

import augenc
from augenc.config.tables import apply_overrides
from augenc.objectives.lejepa import sigreg
from augenc.runs.run import Run
from augenc.training.loop import Trainer
from helpers import losses, small_sensor_config, trainer_for

NAMES = ["byol", "moco", "vicreg", "lejepa"]


@pytest.fixture
def sensors(sensor_files):
    return small_sensor_config(sensor_files) | {"augmentations": [{"name": "scaling", "encode": True}]}


@pytest.fixture
def compare(sensors):
    def of(name, plain, conditioned):
        objective = trainer_for(sensors, [f"objective.name={name}"])[0].objective
        return float(objective.compare(torch.as_tensor(plain).float(), torch.as_tensor(conditioned).float()))

    return of


def test_byol_and_moco_give_the_worked_values(compare):
    assert compare("byol", [[3, 0], [0, 1]], [[1, 0], [1, 0]]) == pytest.approx(1)  # cosines of 1 and 0
    wanted = 0.2 * math.log(1 + math.exp(10))  # each row is at a cosine of 0 to its partner, and of 1 to the other
    assert compare("moco", [[1, 0], [0, 1]], [[0, 2], [2, 0]]) == pytest.approx(wanted)


def test_vicreg_gives_the_worked_value(compare):
    narrow = torch.tensor([[0.5, 0.5], [-0.5, -0.5]])  # all variances and covariances are 0.5
    wanted = 25 * 4 + 25 * (1 - math.sqrt(0.5001)) + 2 * (2 * 0.5**2 / 2)
    assert compare("vicreg", narrow, narrow + 2) == pytest.approx(wanted)


def test_sigreg_has_its_expected_value_on_a_gaussian_and_on_a_point(compare):
    torch.manual_seed(0)
    of_a_gaussian = math.sqrt(2 * math.pi) * (1 - 3**-0.5)  # the integral of φ (1 − φ²)
    of_a_point = 500 * math.sqrt(2 * math.pi) * (1 - 2 * 2**-0.5 + 3**-0.5)  # B times that of φ (1 − φ)²
    assert sigreg(torch.randn(500, 128)) == pytest.approx(of_a_gaussian, rel=0.1)
    assert sigreg(torch.zeros(500, 128)) == pytest.approx(of_a_point, rel=0.02)
    apart = torch.randn(500, 128)
    assert compare("lejepa", apart, -apart) == pytest.approx(0.95 + 0.05 * of_a_gaussian, rel=0.02)


@pytest.mark.parametrize("name", ["byol", "lejepa"])  # with a teacher, and with draws in the loss
def test_micro_batches_give_the_losses_of_the_whole_batch(name, sensors, tmp_path):
    changes = {"objective.name": name, "train.optimizer": "sgd", "train.lr": 0.001}
    config = apply_overrides(
        sensors, changes | {"backbone": {"name": "conv_gru", "width": 4, "hidden": 8, "dropout": 0}}
    )
    whole, divided = (
        losses(augenc.pretrain(config, tmp_path / str(len(more)), more)) for more in ([], ["train.micro_batch=5"])
    )
    assert divided == pytest.approx(whole, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["byol", "lejepa"])
def test_it_resumes_exactly_and_has_the_diagnostics(name, sensors, tmp_path, monkeypatch):
    def failing(self, batch, step, *more, real=Trainer.step):
        if step == 3:
            raise KeyboardInterrupt
        return real(self, batch, step, *more)

    config = apply_overrides(sensors, {"objective.name": name, "train.checkpoint_every": 1, "train.steps": 6})
    whole = augenc.pretrain(config, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", failing)
        augenc.pretrain(config, tmp_path / "cut")
    resumed = augenc.pretrain(config, tmp_path / "cut", resume=True)
    torch.testing.assert_close(*(load_file(run / "checkpoint.safetensors") for run in (whole, resumed)), atol=0, rtol=0)
    assert {"shortcut/scaling", "token_use/scaling", "pair_accuracy"} <= set(Run(whole).metrics()[-1])
    assert list(augenc.evaluate(whole, ["token_reliance"])["token_reliance"]["encodings"]) == ["scaling"]


@pytest.mark.parametrize("name", NAMES)
def test_the_loss_depends_on_the_token_and_trains_its_embedder(name, sensors):
    trainer, samples = trainer_for(sensors, [f"objective.name={name}", "train.weight_decay=0"])
    weight = next(trainer.objective.head.embedders.parameters())
    before = weight.detach().clone()
    trainer.fit(samples, "", until=2)
    assert not weight.equal(before)


def test_a_teacher_follows_as_far_in_a_short_run_as_in_a_long_one(sensors):
    def followed(steps):
        objective = trainer_for(sensors, ["objective.name=byol", "objective.memory=0.5"])[0].objective
        student, teacher = next(objective.head.parameters()), next(objective.teacher_head.parameters())
        student.data.fill_(1), teacher.data.fill_(0)
        for step in range(steps):
            objective.after_step((step + 1) / steps)
        return float(teacher.mean())

    assert [followed(100), followed(400)] == pytest.approx([1 - math.exp(-1)] * 2, abs=0.005)


def test_byols_head_moves_at_a_twentieth_of_its_predictors_rate(sensors):
    trainer, samples = trainer_for(sensors, ["objective.name=byol", "train.weight_decay=0"])
    weights = trainer.objective.head.out.weight, trainer.objective.predictor[0].weight
    before = [weight.detach().clone() for weight in weights]
    trainer.fit(samples, "", until=1)  # Adam's first step moves each weight by its rate
    head, predictor = (float((new.detach() - old).abs().max()) for new, old in zip(weights, before, strict=True))
    assert head == pytest.approx(predictor / 20, rel=0.01)
