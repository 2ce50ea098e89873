import json
from pathlib import Path

import numpy as np
import pytest

import augenc
from helpers import cli


def test_a_model_gives_the_score_that_evaluate_gave(sensor_run, tmp_path):
    model, test = augenc.load_model(augenc.fit(sensor_run, tmp_path / "model")), augenc.load_split(sensor_run, "test")
    right = model.predict(test.inputs) == np.array(test.classes)[test.labels]
    assert right.mean() == pytest.approx(augenc.evaluate(sensor_run, ["linear"], baseline=False)["linear"]["top1"])


@pytest.mark.parametrize("flags", [(), ("--finetune", "--set", "evaluate.finetune.steps=30")])
def test_fit_then_predict(run, videos, tmp_path, flags):
    assert cli("fit", run, "--out", tmp_path / "model", *flags).exit_code == 0
    rows = json.loads(cli("predict", tmp_path / "model", videos / "test", "--json").stdout)
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows] and len(rows) == 6
