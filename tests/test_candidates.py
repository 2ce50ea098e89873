"""The parts of `augenc fit`: members, their blend, guesses on unlabelled samples, and the clock."""

import itertools
import math
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor
from torch import nn

import augenc
from augenc.config.models import BackboneChoice, EvaluateOptions
from augenc.data.opening import open_dataset
from augenc.data.target import Classes
from augenc.experiments.runs import resolve_with
from augenc.fitting.candidates import Problem, _with_own_head
from augenc.fitting.ensemble import choose_blend, cross_validated
from augenc.fitting.estimators import Ridge
from augenc.fitting.features import ReadOut
from augenc.fitting.forest import Forest
from augenc.fitting.frozen import forest_candidate
from augenc.fitting.model import Member, MemberPlan
from augenc.fitting.networks import _guessed_lessons
from augenc.models.encoder import make_encoder
from augenc.models.int8 import allow_int8, in_int8
from augenc.plugin.registry import Registry
from helpers import encoder_of, trainer_for


def problem_of(labels, subjects=None):
    x = np.random.default_rng(0).normal(size=(len(labels), 8, 1))
    data = augenc.from_arrays(x, labels, subjects, modality="sensor", splits=["train"] * len(labels))
    config, registry = resolve_with({"backbone": {"name": "resnet1d", "width": 1}}, (), data)
    corpus = open_dataset(registry, config.data).open()
    return Problem(corpus, corpus.splits["train"], 0, config, registry, (time.monotonic(), time.monotonic() + 3600))


def candidate_of(problem, signal, seed, name=""):
    """Its 4 features are noise, plus `signal` times the label, if that is known."""
    member = Member(problem.encoder(plan := MemberPlan(backbone=problem.config.backbone))[0], plan)
    noise = torch.randn(len(problem.samples), 4, generator=torch.Generator().manual_seed(seed))
    return problem.frozen(name, member, noise + signal * problem.samples.labels.clamp(min=0)[:, None], 1)


def test_any_beginning_of_the_order_has_every_class_in_its_share():
    problem = problem_of([0] * 80 + [1] * 16 + [2] * 4)
    assert problem.labels[:3].tolist() == [0, 1, 2] and problem.labels[:50].bincount().tolist() == [40, 8, 2]


def test_independent_candidates_add_up_and_a_useless_one_is_dropped():
    problem = problem_of(np.arange(600) % 2)
    first, second, useless = (candidate_of(problem, signal, seed) for seed, signal in enumerate((0.7, 0.7, 0)))
    assert choose_blend(problem, [first, second, useless]).parts.keys() == {first, second}
    right = (cross_validated(problem, [first, second, useless]).argmax(dim=1) == problem.labels).float().mean()
    # The classes are 1.4 deviations apart for one candidate, and 1.98 for both.
    assert problem.score(first) == pytest.approx(0.758, abs=0.04) and right == pytest.approx(0.839, abs=0.04)
    assert problem.compare(first, useless) > 3 > abs(problem.compare(first, second))


def test_a_prior_decides_where_few_labels_cannot_and_yields_to_many():
    few, many = problem_of(np.arange(16) % 2), problem_of(np.arange(600) % 2)
    favourite = replace(twin := candidate_of(few, 0.7, 0), prior=4)
    assert choose_blend(few, [twin, favourite]).shares()[favourite] == pytest.approx(0.8, abs=0.05)
    useless, useful = replace(candidate_of(many, 0, 0), prior=4), candidate_of(many, 0.7, 1)
    assert choose_blend(many, [useless, useful]).shares()[useful] > 0.9


def test_a_rare_class_is_found_and_keeps_its_share():
    problem = problem_of((np.arange(1200) % 12 == 0).astype(int))
    outputs = choose_blend(problem, [candidate_of(problem, 0.8, 0)]).held_out(1200)
    # With classes 1.6 deviations apart, the best threshold gives a macro F1 of 0.72. Never answering "rare" gives 0.48.
    assert problem.measure(outputs, problem.labels) > 0.64 and outputs.argmax(dim=1).float().mean() < 0.2


def test_guesses_are_balanced_and_the_least_sure_are_left():
    logits = torch.stack([torch.linspace(1, 3, 20), torch.zeros(20)], dim=1)  # all lean to the first class
    rows, labels = Classes.numbered(2).surest_guesses(logits, torch.tensor([0, 1]))
    assert (rows[labels == 0].tolist(), rows[labels == 1].tolist()) == (list(range(19, 12, -1)), list(range(7)))


def test_a_fold_never_guesses_on_the_subjects_that_it_holds_out():
    problem = problem_of([n % 2 if n < 32 else None for n in range(96)], np.arange(96) // 2 % 8)
    *folds, last = _guessed_lessons(problem, [candidate_of(problem, 1, 0)])
    subjects = problem.samples.subjects
    for fold, lesson in enumerate(folds):
        held = set(subjects[:32][(problem.folds == fold).numpy()])
        assert (lesson.rows >= 32).any() and held.isdisjoint(subjects[lesson.rows.numpy()])
    assert len(set(subjects[last.rows[32:].numpy()])) == 8


def test_a_member_scales_pictures_and_averages_its_flips():
    encoder = encoder_of({"name": "tiny2d", "width": 2}, augenc.InputSpec(modality="image", size=8)).eval()
    member = Member(encoder, MemberPlan(backbone={"name": "tiny2d"}, size=8, flips=tuple(range(8))))
    x = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    small = nn.functional.interpolate(x, 8, mode="bilinear", antialias=True)
    views = [each.rot90(turns, (2, 3)) for each in (small, small.flip(3)) for turns in range(4)]
    torch.testing.assert_close(member(x), torch.stack(list(map(encoder, views))).mean(dim=0))


def test_int8_is_close_to_floats_and_no_sample_affects_another():
    torch.manual_seed(0)
    model, x = (
        nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256)).requires_grad_(False),
        torch.randn(3, 20, 256),
    )
    x[0, 0] *= 1000
    exact, weights = model(x), {name: weight.clone() for name, weight in model.state_dict().items()}
    if not allow_int8(model):
        pytest.skip("this torch has no int8 products")
    with in_int8():
        rounded, alone = model(x), model(x[1:2])
    assert 0 < (rounded - exact)[1:].norm() < 0.025 * exact[1:].norm()
    assert (alone[0] - rounded[1]).norm() < 0.001 * alone.norm()
    assert model(x).equal(exact) and all(weights[name].equal(weight) for name, weight in model.state_dict().items())


def test_training_by_the_clock_ends_with_its_schedule(config, monkeypatch):
    trainer, samples = trainer_for(config, {"train.steps": 1000, "train.warmup": 0})
    rates = []
    monkeypatch.setattr(trainer, "step", lambda batch, step, rate, progress: rates.append(rate) or {"loss": 0.0})
    ticks = itertools.count()
    monkeypatch.setattr(
        "augenc.training.loop.time", type("Clock", (), {"perf_counter": lambda: len(rates) + next(ticks) * 1e-9})
    )
    trainer.fit(samples, "", seconds=10)
    assert rates == pytest.approx([2e-3 * (1 + math.cos(math.pi * step / 10)) / 2 for step in range(10)], abs=2e-5)


def test_a_network_answers_with_the_mean_of_its_own_head_and_the_probe():
    spec = augenc.InputSpec(modality="video", channels=3, size=8, frames=2)
    plan = MemberPlan(backbone=BackboneChoice(name="tiny3d", width=2), stages="all")
    encoder = make_encoder(Registry(), plan, spec, 0)
    member = Member(encoder, plan, torch.nn.Linear(16, 3))
    clips = torch.rand(5, 8, *spec.sample_shape)
    own = member.head(encoder.with_stages("last")(clips.flatten(0, 1)).unflatten(0, (5, 8)).mean(dim=1))
    extracted = member(clips.flatten(0, 1)).unflatten(0, (5, 8)).flatten(1)
    for readout in ReadOut.candidates(member.encoder, EvaluateOptions(pooling="auto", stages="auto")):
        features = readout(extracted)
        probe = Ridge(Classes.numbered(3), [0.1]).fit(features, torch.arange(5) % 3, 0.1)
        (mixed,) = _with_own_head([probe], member, readout)
        assert torch.allclose(mixed(features), (probe(features) + own) / 2, atol=1e-3)


def test_an_augmentation_is_applied_less_often_only_if_it_can_be_skipped():
    @augenc.register
    class Dim(augenc.Augmentation):
        name = "dim"

        def sample(self, shape, rng):
            return {"gain": augenc.uniform(shape.batch, 0.5, 1, rng)}

        def apply(self, x, params):
            return x * augenc.per_sample(params["gain"], x)  # so zeros are no identity

    names = ["crop", "color_jitter", "grayscale", "dim"]
    steps = augenc.Views([{"name": name} for name in names], "image", size=8).steps
    for step in steps:
        step.limit(0.5)
    assert [step.p for step in steps] == [0.5, 0.5, 0.2, 1]


def test_a_forest_answers_as_scikit_learn_does(monkeypatch):
    rng, grown = torch.Generator().manual_seed(0), []
    x, new = torch.randn(2, 300, 5, generator=rng)
    fit = ExtraTreesRegressor.fit
    monkeypatch.setattr(ExtraTreesRegressor, "fit", lambda *args: grown.append(fit(*args)))
    forest = Forest.grown(x, (x[:, 0] > 0).long() + (x[:, 1] > 0), Classes.numbered(3))
    np.testing.assert_allclose(forest(new), grown[0].predict(new), atol=1e-5)


def test_a_forest_finds_what_no_line_divides():
    problem, x = problem_of(np.arange(400) % 2), torch.randn(400, 4, generator=torch.Generator().manual_seed(0))
    x[:, 0] += 4 * problem.labels * x[:, 0].sign()  # the second class lies on both sides of the first
    ridge = problem.frozen("", candidate_of(problem, 0, 0).members[0], x, 1)
    assert problem.score(ridge) < 0.78 and problem.score(forest := forest_candidate(problem, ridge)) > 0.9
    assert problem.retaught(forest, problem.lessons).held_out.allclose(forest.held_out, atol=1e-5)


def test_with_one_fold_the_best_of_many_useless_candidates_stays_at_chance():
    problem = problem_of(np.arange(480) % 2)
    candidates = [candidate_of(problem, 0, seed) for seed in range(12)]
    problem.hold_out_first_fold_alone()
    right = cross_validated(problem, candidates).argmax(dim=1) == problem.labels
    assert problem.is_scored.equal(problem.folds == 0) and len(problem.lessons[-1].rows) == 480
    assert right[problem.is_scored].float().mean() < min(0.58, max(map(problem.score, candidates)))
