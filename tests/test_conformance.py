import numpy as np
import pytest
import torch
from pydantic import ConfigDict
from torch import nn

import augenc
from augenc.authoring.augmentation_checks import CHECKS
from helpers import cli


class Gain(augenc.Augmentation):
    name = "gain"
    modalities = {"video", "image"}

    def sample(self, shape, rng):
        return {"change": augenc.uniform(shape.batch, -0.5, -0.1, rng)}

    def apply(self, x, params):
        return x * augenc.per_sample(1 + params["change"], x)

    def compose(self, first, relative):
        return {"change": first["change"] + relative["change"]}

    def embedder(self, width):
        return augenc.embedders.Continuous("change", width)


class Token(nn.Module):
    def __init__(self, width, forward):
        super().__init__()
        self.linear, self.function = nn.Linear(1, width), forward

    def forward(self, params):
        return self.function(self.linear, params["change"][:, None])


class ArrayOptions(augenc.Options):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    table: np.ndarray = np.zeros(2)


def stash(self, shape, rng):
    self.drawn = Gain.sample(self, shape, rng)
    return self.drawn


def embedding(forward):
    return {"embedder": lambda self, width: Token(width, forward)}


def drawing(change):
    return {"sample": lambda self, shape, rng: {"change": change(shape.batch, rng)}}


def applying(change):
    return {"apply": lambda self, x, params: Gain.apply(self, x, {"change": change(params["change"])})}


SUBTRACTED_PERMUTATIONS = {
    "sample": lambda s, shape, rng: {"order": torch.rand(shape.batch, 3, generator=rng).argsort(dim=1)},
    "apply": lambda s, x, p: torch.stack([row[..., order, :, :] for row, order in zip(x, p["order"], strict=True)]),
    "embedder": lambda s, width: augenc.embedders.Continuous("order", width, dims=3),
    "compose": augenc.Augmentation.compose,
}
ADDED = {"compose": lambda s, first, relative: {"order": first["order"] + relative["order"]}}
CHAINED = {"compose": lambda s, first, relative: {"order": first["order"].gather(1, relative["order"])}}
SUBTRACTED_ROTATIONS = {
    "modalities": {"sensor"},
    "sample": lambda s, shape, rng: {"turn": torch.linalg.qr(torch.randn(shape.batch, 6, 6, generator=rng)).Q},
    "apply": lambda s, x, p: x @ p["turn"],
    "embedder": lambda s, width: augenc.embedders.Continuous("turn", width, dims=36),
    "compose": lambda s, first, relative: {"turn": first["turn"] + relative["turn"]},
}

FAULTS = [
    ("pixel_range", "ordinary pixels", applying(lambda change: -change)),
    ("pixel_range", "black and white pixels", applying(lambda change: -change / 10)),
    ("pixel_range", "NaN", {"apply": lambda s, x, p: Gain.apply(s, x * x / x, p)}),
    ("relative_composes", "lead back", {"relative": lambda s, a, b: {"change": a["change"] - b["change"]}}),
    ("relative_composes", "cannot be composed", SUBTRACTED_PERMUTATIONS | CHAINED),
    ("relative_chains", "first.argsort(dim=1).gather(1, second)", SUBTRACTED_PERMUTATIONS | ADDED),
    ("relative_chains", "second @ first.mT", SUBTRACTED_ROTATIONS),
    ("kinds", "Use: change", {"kinds": {"gain": "continuous"}}),
    ("kinds", "Write one of", {"kinds": {"change": "real"}}),
    ("kinds", "has fractions", {"kinds": {"change": "whole"}}),
    ("kinds", "whose kind is 'angle'", {"periods": {"change": 360}}),
    ("batch_of_one", "Write 'change'", {"embedder": lambda s, width: augenc.embedders.Continuous("chnage", width)}),
    ("tokens_bear_noise", '{"change": "whole"}', embedding(lambda linear, change: linear(change.sign()))),
    ("shapes", "On image data", {"apply": lambda s, x, p: x * (1 + p["change"][:, None, None, None, None])}),
    ("shapes", "float32 into torch.float64", {"apply": lambda s, x, p: Gain.apply(s, x, p).double()}),
    ("shapes", "first dimension is the batch", drawing(lambda n, rng: torch.rand((), generator=rng))),
    ("shapes", "NaN", {"apply": lambda s, x, p: (x - 1).log()}),
    ("shapes", "cuts the gradient", {"stage": "feature", "apply": lambda s, x, p: Gain.apply(s, x, p).detach()}),
    ("batch_of_one", "squeeze", drawing(lambda n, rng: torch.rand(n, 1, generator=rng).squeeze())),
    ("inputs_unchanged", "changed x", {"apply": lambda s, x, p: x.mul_(augenc.per_sample(1 + p["change"], x))}),
    ("inputs_unchanged", "the parameters", applying(lambda change: change.mul_(0.5))),
    ("apply_is_pure", "Draw everything in `sample`", applying(lambda change: change * torch.rand(len(change)))),
    ("no_global_random", "global generator", drawing(lambda n, rng: torch.rand(n))),
    ("no_global_random", "global generator", drawing(lambda n, rng: torch.tensor(np.random.rand(n)).float())),
    ("no_global_random", "same `rng`", drawing(lambda n, rng: torch.tensor(np.random.default_rng().random(n)).float())),
    ("draws_differ", "same parameters", drawing(lambda n, rng: torch.rand(1, generator=rng).expand(n))),
    ("draws_differ", "fixed seed", drawing(lambda n, rng: torch.rand(n, generator=torch.Generator().manual_seed(0)))),
    ("frames_alike", "still clip", {"apply": lambda s, x, p: Gain.apply(s, x, p).cumsum(dim=1)}),
    ("parameters_are_applied", "came out the same", applying(lambda change: change.clamp(min=-0.2))),
    ("parameters_are_applied", "its place in the batch", applying(lambda change: change.roll(1))),
    ("parameters_are_applied", "store none", {"sample": stash, "apply": lambda s, x, p: Gain.apply(s, x, s.drawn)}),
    ("identity", "when it is skipped", {"identity": lambda s, p: {"change": torch.ones_like(p["change"])}}),
    ("relative_identity", "depends on p", {"relative": lambda s, first, second: second}),
    ("embedder", "NaN", embedding(lambda linear, change: linear(change.log()))),
    ("embedder", "same token", embedding(lambda linear, change: linear(0 * change))),
    ("embedder", "No gradient", embedding(lambda linear, change: linear(change).detach())),
    ("embedder", "linear.bias", embedding(lambda linear, change: change @ linear.weight.T)),
    ("embedder", "Return [B, width]", embedding(lambda linear, change: linear(change)[:, :3])),
    ("fusion", "differ by up to", {"describe": lambda s, p, shape: [augenc.fusion.Contrast(1 + p["change"])]}),
    ("options_survive_json", "JSON", {"Options": ArrayOptions}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("check", "message", "members"), FAULTS, ids=[f"{c}-{m}" for c, m, _ in FAULTS])
def test_a_planted_fault_fails_its_check_first(check, message, members):
    failures = [result for result in augenc.check_plugin(type("Faulty", (Gain,), members)) if result.status == "failed"]
    assert failures[0].check == check and message in failures[0].message


def test_every_check_has_a_fault_and_the_sound_plugin_has_none():
    assert {check for check, _, _ in FAULTS} == set(CHECKS)
    assert [r.check for r in augenc.check_plugin(Gain) if r.status != "passed"] == ["relative_chains", "fusion"]


def test_without_compose_the_skipped_check_says_what_to_add():
    results = augenc.check_plugin(type("Bare", (Gain,), SUBTRACTED_PERMUTATIONS))
    skipped = {result.check: result.message for result in results if result.status == "skipped"}
    assert "add `compose(first, relative)`" in skipped["relative_composes"]
    assert "A difference does not suit permutations" in skipped["relative_chains"]


def test_the_advised_relative_of_permutations_conforms():
    advised = {"relative": lambda s, a, b: {"order": a["order"].argsort(dim=1).gather(1, b["order"])}}
    augenc.assert_conforms(type("Shuffle", (Gain,), SUBTRACTED_PERMUTATIONS | CHAINED | advised))


def test_the_rate_of_views_reaches_a_plugin():
    def sample(self, shape, rng):
        return {"change": torch.full((shape.batch,), 10 / self.spec.rate)}

    augenc.register(type("Timed", (Gain,), {"modalities": {"sensor"}, "sample": sample}))
    view, _ = augenc.Views([{"name": "gain"}], "sensor", rate=20)(torch.ones(2, 8, 6))
    assert view.data.unique().tolist() == [1.5]


@pytest.mark.slow
@pytest.mark.parametrize("name", [row["name"] for row in augenc.list_plugins() if row["package"] == "augenc"])
def test_built_ins_conform(name):
    augenc.assert_conforms(name)


def test_a_failure_fails_the_command_and_the_assertion():
    augenc.register(type("Faulty", (Gain,), {"relative": lambda self, first, second: second}))
    result = cli("check-plugin", "gain")
    assert result.exit_code == 1 and "relative_identity" in result.stderr
    with pytest.raises(AssertionError, match="relative_identity: On image data"):
        augenc.assert_conforms("gain")
    assert cli("check-plugin", "blur", "--set", "sigma=[1, 2]").exit_code == 0
