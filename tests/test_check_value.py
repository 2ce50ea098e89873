"""A model refuses to answer once the code of its backbone or modality gives other answers."""

import json

import numpy as np
import pytest

import augenc

PLUGIN = '''
import numpy as np
import torch

import augenc

GAIN = 2.0
UNUSED = 1


class Levels(augenc.Modality):
    name, axes, channels, suffixes = "levels", "TC", 2, frozenset({".levels"})

    def read(self, file):
        """One number a line."""
        return np.loadtxt(file) * GAIN, 10.0

    def pool(self, features, pooling, windows):
        return features.mean(dim=1)


class Plain(augenc.Backbone):
    name, modalities, features = "plain", {"levels"}, 6

    def __init__(self, options, spec):
        super().__init__(options, spec)
        self.layer = torch.nn.Linear(2, 6)

    def forward(self, x):
        return self.layer(x).tanh().mean(dim=1)


@augenc.hookimpl
def augenc_modalities():
    return [Levels]


@augenc.hookimpl
def augenc_backbones():
    return [Plain]
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("plugin"), np.random.default_rng(0)
    (folder / "plugin.py").write_text(PLUGIN)
    for number in range(24):
        (own := folder / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.savetxt(own / f"{number}.levels", rng.normal(number % 2, 0.2, (8, 2)))
    config = {"plugins": [folder / "plugin.py"], "backbone": {"name": "plain"}, "train": {"steps": 0, "batch_size": 4}}
    config["data"] = {"kind": "files", "modality": "levels", "path": folder / "data"}
    augenc.fit(augenc.train(config, folder / "run"), folder / "model", plugins=config["plugins"], probe=True)
    return folder


def predicted(folder, tmp_path, old, new, model=None):
    assert old in PLUGIN
    (edited := tmp_path / "plugin.py").write_text(PLUGIN.replace(old, new))
    return [row["label"] for row in augenc.predict(model or folder / "model", folder / "data/b", plugins=[edited])]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".tanh()", ".relu()", "backbone 'plain'"),
        (".tanh()", ".mul(1.02).tanh()", "backbone 'plain'"),
        (".tanh().mean(dim=1)", ".tanh().mean(dim=1).flip(1)", "backbone 'plain'"),
        ("features.mean(dim=1)", "features.amax(dim=1)", "pools features"),
        ("GAIN = 2.0", "GAIN = 3.0", "reads files"),
        ("* GAIN, 10.0", "* GAIN, 20.0", "reads files"),
    ],
)
def test_other_answers_are_refused(folder, tmp_path, old, new, message):
    with pytest.raises(augenc.AugencError, match=message):
        predicted(folder, tmp_path, old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"""One number a line."""', '"""Two."""\n        # a comment'),
        ("UNUSED = 1", "UNUSED = 2"),
        ("self.layer(x).tanh()", "(2 * (2 * self.layer(x)).sigmoid() - 1)"),
    ],
)
def test_edits_that_change_no_answer_are_fine(folder, tmp_path, old, new):
    assert set(predicted(folder, tmp_path, old, new)) == {"b"}


def test_a_model_without_a_check_value_opens(folder, tmp_path):
    table = json.loads((folder / "model" / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(table | {"check": None}))
    (tmp_path / "model.safetensors").symlink_to(folder / "model" / "model.safetensors")
    assert len(predicted(folder, tmp_path, ".tanh()", ".relu()", model=tmp_path)) == 12
