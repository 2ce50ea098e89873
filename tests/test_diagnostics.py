import pytest
import torch

import augenc
from augenc.evaluation.protocols.diagnostics import Rendering
from helpers import small_sensor_config


class Offset(augenc.Augmentation):
    name, modalities = "offset", ("sensor",)
    strength = 30

    def sample(self, shape, rng):
        return {"by": augenc.uniform(shape.batch, 0, 1, rng)}

    def apply(self, x, params):
        return x + self.strength * augenc.per_sample(params["by"], x)

    def embedder(self, width):
        return augenc.embedders.Continuous("by", width)


class Idle(Offset):
    name, strength = "idle", 0


@pytest.fixture
def offset_config(sensor_files):
    """One augmentation that dominates the signal, and one whose parameter does nothing."""
    for plugin in (Offset, Idle):
        augenc.register(plugin)
    augmentations = [{"name": name, "encode": True} for name in ("offset", "idle")]
    return small_sensor_config(sensor_files) | {"augmentations": augmentations}


@pytest.mark.slow
def test_readability_finds_what_features_hold_and_not_what_they_cannot(offset_config, tmp_path):
    scores = augenc.evaluate(augenc.pretrain(offset_config, tmp_path), ["readability"], baseline=False)["readability"][
        "augmentations"
    ]
    assert scores["offset"]["r2"] > 0.9 and abs(scores["idle"]["r2"]) < 0.1


@pytest.mark.slow
def test_a_head_that_undoes_the_offset_is_equivariant_to_it_and_relies_on_it(offset_config, tmp_path, monkeypatch):
    def undo(offset, token):
        return torch.stack([(3 * (offset - token)).cos(), (3 * (offset - token)).sin()], dim=1)

    def head_of(self, objective):
        objective.head.project, objective.head.read = torch.nn.Identity(), undo
        objective.head.tokens = lambda relative: relative["offset"]["by"]
        return objective.head

    monkeypatch.setattr(Rendering, "head_of", head_of)
    monkeypatch.setattr(Rendering, "features", lambda _, draw: draw.params["offset"]["by"])
    results = augenc.evaluate(
        augenc.pretrain(offset_config, tmp_path), ["equivariance", "token_reliance"], baseline=False
    )
    found, reliance = (results[name]["encodings"] for name in ("equivariance", "token_reliance"))
    assert found["offset"]["beaten"] > 0.99 and found["idle"] == {"beaten": 0.5, "mean_rank": 4.5}
    assert reliance["offset"]["loss_increase"] > 1 and reliance["idle"]["loss_increase"] == 0
