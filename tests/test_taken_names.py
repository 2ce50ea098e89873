"""A plugin may use a name that augenc uses too."""

import jsonschema
import pytest
import torch
from torch import nn

import augenc
from augenc.plugin.registry import Registry


@pytest.mark.parametrize(
    ("kind", "base", "name"),
    [
        ("datasets", "MediaDataset", "files"),
        ("backbones", "Backbone", "module"),
        ("augmentations", "Augmentation", "gamma"),
    ],
)
def test_a_plugin_hides_the_built_in_of_its_name(kind, base, name, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        f"import augenc\nclass Mine(augenc.{base}):\n    name = {name!r}\n"
        f"@augenc.hookimpl\ndef augenc_{kind}():\n    return [Mine]\n"
    )
    registry = Registry([file])
    assert registry.find(kind, name).__name__ == "Mine"
    assert registry.find(kind, f"augenc:{name}") is Registry().find(kind, name)


@pytest.mark.slow
def test_a_users_gamma_is_described_and_asked_for(tmp_path):
    package = augenc.new_plugin("wobble", tmp_path / "package", ["sensor"])
    for file in (package / "augenc_wobble.py", package / "example.toml"):
        file.write_text(file.read_text().replace('"wobble"', '"gamma"'))
    plugins = [str(package / "augenc_wobble.py")]
    tables = [{"name": "gamma", "strength": 0.2}, {"name": "augenc:gamma", "power": [1, 2]}]
    jsonschema.validate({"augmentations": tables}, augenc.config_schema(plugins))
    run = augenc.pretrain(package / "example.toml", tmp_path / "run", {"plugins": plugins, "train.steps": 0})
    with pytest.raises(augenc.AugencError, match=r"needs 'gamma' from the plugin file augenc_wobble\.py"):
        augenc.evaluate(run, ["readability"])


def test_an_objective_may_call_a_weight_or_buffer_classifier():
    weighted, buffered = (augenc.Objective(None, None, None, 2) for _ in range(2))
    weighted.classifier = nn.Parameter(torch.zeros(2))
    buffered.register_buffer("classifier", torch.zeros(2))
    assert list(weighted.state_dict()) == list(buffered.state_dict()) == ["classifier"]
