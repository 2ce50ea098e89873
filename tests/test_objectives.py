"""The contract of an objective, tried from outside the host."""

import json
import math
import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import augenc
from augenc.data.target import Classes
from helpers import small_sensor_config, trainer_for

EXAMPLES = Path(__file__).parent.parent / "examples"
BYOL = EXAMPLES / "plugins" / "byol.py"


@pytest.fixture
def sensors(sensor_files):
    return small_sensor_config(sensor_files) | {"augmentations": [{"name": "scaling", "encode": True}]}


@pytest.fixture
def byol(sensors):
    return sensors | {"plugins": [str(BYOL)], "objective": {"name": "my_byol"}}


def last_metrics(run):
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])


def test_a_teacher_begins_at_the_starting_weights_and_follows_by_the_runs_progress(byol):
    trainer, samples = trainer_for(byol)
    student, teacher = (next(module.parameters()) for module in (trainer.encoder, trainer.objective.teacher))
    start = torch.nn.init.normal_(student).detach().clone()  # as pretrained weights arrive: after the copy was made
    trainer.fit(samples, "", until=1)
    share = 0.1 * (1 + math.cos(math.pi / 4)) / 2
    torch.testing.assert_close(teacher - start, share * (student.detach() - start), atol=1e-6, rtol=0)
    assert not student.equal(start) and trainer.objective.find_heads() == [trainer.objective.head]


class Compared(augenc.FeatureObjective):
    """Logs how far the teacher is from the student, on as many views as its options say."""

    name = "compared"

    class Options(augenc.Options):
        views: int = 2

    def __init__(self, options, encoder, views, classes):
        super().__init__(options, encoder, views, classes)
        self.view_count, self.teacher = options.views, augenc.Teacher(encoder)

    def teacher_targets(self, inputs):
        return self.teacher(inputs)

    def loss(self, features, draws, labels, targets):
        features, targets = torch.stack(features), torch.stack(targets)
        return {"loss": features.var(), "gap": (features - targets).abs().max(), "views": torch.tensor(len(features))}


@pytest.mark.slow
@pytest.mark.parametrize("views", [1, 5])
@pytest.mark.parametrize("more", [[], ["train.micro_batch=5"], ["augmentations.rms.name=rms"]])
def test_targets_line_up_with_any_number_of_views_and_miss_the_feature_stage(views, more, sensors, tmp_path):
    augenc.register(Compared)
    config = sensors | {"objective": {"name": "compared", "views": views}}
    logged = last_metrics(augenc.pretrain(config, tmp_path, ["train.steps=1", *more]))
    assert logged["views"] == views and (logged["gap"] > 1e-5) == ("rms" in str(more))


class OwnForward(augenc.Objective):
    name = "own_forward"

    def __init__(self, options, encoder, views, classes):
        super().__init__(options, encoder, views, classes)
        self.heads = torch.nn.ModuleList([augenc.Head(encoder.features, views.encoded, width=16, output=16)])

    def forward(self, encoder, views, labels):
        features = encoder(torch.cat([view.data for view in views])).chunk(2)
        return {"loss": augenc.cate_loss(self.heads[0], *features, *(view.params for view in views))}


def test_metrics_and_diagnostics_serve_any_objective_with_a_head(sensors, byol, tmp_path):
    augenc.register(OwnForward)
    for number, config in enumerate([byol, sensors | {"objective": {"name": "own_forward"}}]):
        run = augenc.pretrain(config, tmp_path / str(number))
        assert last_metrics(run)["effective_rank"] > 2 and abs(last_metrics(run)["shortcut/scaling"]) < 0.6
        results = augenc.evaluate(run, ["equivariance", "token_reliance"], plugins=[BYOL])
        assert all(list(results[name]["encodings"]) == ["scaling"] for name in ("equivariance", "token_reliance"))


def test_logging_changes_no_weight(sensors, tmp_path):
    runs = (augenc.pretrain(sensors, tmp_path / str(every), [f"train.log_every={every}"]) for every in (1, 9))
    torch.testing.assert_close(*(load_file(run / "checkpoint.safetensors") for run in runs), atol=0, rtol=0)


def test_only_an_objective_that_learns_the_classes_has_a_classifier(sensors):
    cate, supervised = (trainer_for(sensors | {"objective": {"name": n}})[0].objective for n in ("cate", "supervised"))
    assert cate.find_classifier() is None and supervised.find_classifier().out_features == 8


def test_supervised_learns_by_the_loss_of_its_target(sensors):
    class Numbers(Classes):
        def loss(self, outputs, labels, smoothing=0.0):
            return (outputs - labels).square().mean()

        def merit(self, outputs, labels):
            return -(outputs - labels).abs().mean(dim=1)

    trainer, _ = trainer_for(sensors, ["objective.name=supervised"])
    built, encoder = trainer.objective, trainer.encoder
    objective = built.for_target(built.options, encoder, trainer.views, Numbers(("pulse", "pace")))
    features = torch.randn(5, encoder.features)
    assert objective.loss([features], [], objective.classifier(features) + 3)["loss"].item() == pytest.approx(9)


def test_an_objective_may_call_a_weight_or_buffer_classifier():
    weighted, buffered = (augenc.Objective(None, None, None, 2) for _ in range(2))
    weighted.classifier = torch.nn.Parameter(torch.zeros(2))
    buffered.register_buffer("classifier", torch.zeros(2))
    assert list(weighted.state_dict()) == list(buffered.state_dict()) == ["classifier"]


@pytest.mark.slow
def test_the_lightning_example_learns(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "lightning_module.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < math.log(32) - 1
