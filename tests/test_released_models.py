"""A run and a model of each modality that release 9dd0a79 wrote, with the answers that it gave.

They were trained on the data of `blinking`, and on 16-bit stripes that are taller than wide. The sensor tables had no
clock, and `source_rate = 50`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import augenc

STORED = Path(__file__).parent / "released" / "each_modality"


@pytest.fixture(params=["video", "image", "sensor"])
def known(request, monkeypatch):
    monkeypatch.chdir(STORED / request.param)
    return json.loads(Path("known.json").read_text())


def test_a_stored_model_gives_the_same_answers(known):
    assert augenc.predict("model", "new") == [pytest.approx(row, abs=1e-3) for row in known["predictions"]]


def test_a_stored_run_gives_the_same_features(known):
    np.testing.assert_allclose(augenc.embed("run", "new")["features"][:, :12], known["features"], atol=1e-3)


def test_a_stored_run_is_scored_and_fitted_again(known, tmp_path):
    scores = augenc.evaluate("run", baseline=False)
    assert {name: result["top1"] for name, result in scores.items()} == known["top1"]
    answers = augenc.predict(augenc.fit("run", tmp_path / "model"), "new")
    assert [row["label"] for row in answers] == [row["label"] for row in known["predictions"]]
