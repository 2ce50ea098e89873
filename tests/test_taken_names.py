"""A plugin keeps the names that it had before the host used them."""

import pytest
import torch
from torch import nn

import augenc
from augenc.plugin.registry import Registry


@pytest.mark.parametrize(
    ("kind", "base", "name"),
    [
        ("datasets", "MediaDataset", "files"),
        ("datasets", "MediaDataset", "memory"),
        ("backbones", "Backbone", "module"),
    ],
)
def test_a_newer_built_in_gives_way_to_a_plugin(kind, base, name, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        f"import augenc\nclass Mine(augenc.{base}):\n    name = {name!r}\n"
        f"@augenc.hookimpl\ndef augenc_{kind}():\n    return [Mine]\n"
    )
    registry = Registry([file])
    assert registry.find(kind, name).__name__ == "Mine"
    assert registry.find(kind, f"augenc:{name}") is Registry().find(kind, name)


def test_an_objective_may_call_a_weight_or_buffer_classifier():
    weighted, buffered = (augenc.Objective(None, None, None, 2) for _ in range(2))
    weighted.classifier = nn.Parameter(torch.zeros(2))
    buffered.register_buffer("classifier", torch.zeros(2))
    assert list(weighted.state_dict()) == list(buffered.state_dict()) == ["classifier"]
