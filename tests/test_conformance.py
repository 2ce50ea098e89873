import numpy as np
import pytest
import torch
from pydantic import ConfigDict
from torch import nn

import augenc
from augenc.authoring.checks import CHECKS
from helpers import cli


class Gain(augenc.Augmentation):
    name = "gain"
    modalities = {"video", "image"}

    def sample(self, shape, rng):
        return {"change": augenc.uniform(shape.batch, -0.5, -0.1, rng)}

    def apply(self, x, params):
        return x * augenc.per_sample(1 + params["change"], x)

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


FAULTS = [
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


@pytest.mark.parametrize(("check", "message", "members"), FAULTS, ids=[f"{c}-{m}" for c, m, _ in FAULTS])
def test_a_planted_fault_fails_its_check_first(check, message, members):
    failures = [result for result in augenc.check_plugin(type("Faulty", (Gain,), members)) if result.status == "failed"]
    assert failures[0].check == check and message in failures[0].message


def test_every_check_has_a_fault_and_the_sound_plugin_has_none():
    assert {check for check, _, _ in FAULTS} == set(CHECKS)
    assert [result.check for result in augenc.check_plugin(Gain) if result.status != "passed"] == ["fusion"]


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
