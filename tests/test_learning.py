"""One test on real data for each modality, that pre-training learns."""

from pathlib import Path

import pytest

import augenc

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("path", "steps", "gain"),
    [("grid_lips/digits.csv", 300, 0.1), ("cifar10_subset", 600, 0.025)],
    ids=["video", "image"],
)
def test_the_config_from_init_beats_random_weights(real_data, tmp_path, path, steps, gain):
    config = augenc.init(real_data / path, tmp_path / "config.toml", offline=True)
    scores = augenc.evaluate(augenc.pretrain(config, tmp_path / "run", {"train.steps": steps}), ["linear"])["linear"]
    assert scores["top1"] > scores["random_init"]["top1"] + gain


def test_the_motionsense_example_beats_random_weights(real_data, tmp_path):
    run = augenc.pretrain(EXAMPLES / "motionsense.toml", tmp_path, {"data.path": real_data, "train.steps": 400})
    scores = augenc.evaluate(run, ["linear"], {"data.hop": 200})["linear"]
    assert scores["macro_f1"] > scores["random_init"]["macro_f1"] + 0.05
