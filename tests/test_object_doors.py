"""Arrays and a user's own module, given to the calls that otherwise take files and names."""

import numpy as np
import pytest
import torch
from torch import nn

import augenc
from augenc.models import own_module
from augenc.runs.run import Run

CONFIG = {
    "augmentations": [{"name": "noise"}],
    "objective": {"name": "cate", "head": {"width": 8, "output": 8}},
    "train": {"steps": 3, "batch_size": 8, "precision": "fp32", "device": "cpu"},
}
BUILT_IN = CONFIG | {"backbone": {"name": "resnet1d", "width": 4}}


@pytest.fixture(scope="module")
def data():
    """Two classes that differ in their level."""
    labels = np.arange(40) % 2
    x = np.random.default_rng(0).normal(size=(40, 16, 3)) + 5 * labels[:, None, None]
    return augenc.from_arrays(x, labels, modality="sensor", rate=50)


def network(width=6):
    return nn.Sequential(nn.Flatten(), nn.Linear(48, width))


def test_a_config_needs_neither_data_nor_backbone(data, tmp_path, monkeypatch):
    module = network()
    before = module[1].weight.clone()
    run = augenc.pretrain(CONFIG, tmp_path / "run", data=data, backbone=module)
    started = Run(run).starting_encoder().backbone.module[1].weight
    assert torch.equal(started, before) and torch.equal(module[1].weight, before)

    monkeypatch.setattr(own_module, "_given", {})  # as in a new process
    with pytest.raises(augenc.AugencError, match="pass it as `backbone=`"):
        augenc.load(run)
    trained = augenc.load(run, backbone=network()).backbone.module[1].weight
    assert 0 < (trained - before).abs().max() < 0.01
    longer = {"train.steps": 20, "train.lr": 0.05}
    tuned = augenc.train(CONFIG, tmp_path / "tuned", longer, start_from=run, data=data, backbone=network())
    assert augenc.evaluate(tuned, ["classifier"], data=data, backbone=network())["classifier"]["top1"] == 1


def test_a_module_that_does_not_fit_is_refused_at_every_door(data, tmp_path):
    run = augenc.pretrain(CONFIG, tmp_path / "run", data=data, backbone=network())
    for call in (
        lambda module: augenc.load(run, backbone=module),
        lambda module: augenc.export(run, tmp_path / "encoder.onnx", backbone=module),
        lambda module: augenc.evaluate(run, data=data, backbone=module),
        lambda module: augenc.pretrain(CONFIG, run, resume=True, data=data, backbone=module),
        lambda module: augenc.train(CONFIG, tmp_path / "tuned", start_from=run, data=data, backbone=module),
    ):
        with pytest.raises(augenc.AugencError, match="other layers or sizes"):
            call(network(7))
    with pytest.raises(augenc.AugencError, match="Leave out `backbone=`"):
        augenc.load(augenc.pretrain(BUILT_IN, tmp_path / "built_in", data=data), backbone=network())
    for call in (augenc.evaluate, lambda out, data: augenc.pretrain(BUILT_IN, out, data=data)):
        with pytest.raises(augenc.AugencError, match="Wrap it with"):
            call(run, data=np.zeros((4, 16, 3)))


def test_arrays_serve_an_ablation_and_a_comparison(data, tmp_path):
    rows = augenc.ablate(BUILT_IN, tmp_path, data=data, seeds=1, protocols=["knn"])["rows"]
    first, second = (tmp_path / row["runs"][0] for row in rows)
    scores = augenc.evaluate(first, ["knn"], split="val", data=data, against=second)["knn"]
    assert [scores["macro_f1"], scores["against"]["macro_f1"]] == [r["scores"]["knn macro_f1"]["mean"] for r in rows]
