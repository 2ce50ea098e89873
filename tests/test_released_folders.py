"""Runs and models of earlier formats open, resume, and give the answers that their release gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import augenc
from augenc.runs.run import Run
from helpers import losses, trainer_for

RELEASED = Path(__file__).parent / "released"
STORED = [file.parent.relative_to(RELEASED).as_posix() for file in sorted(RELEASED.glob("format*/*/config.json"))]


def copy_of(name, tmp_path):
    """A stored run that is paused halfway, and its config with the generated data on which it trained."""
    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    table = json.loads((run / "config.json").read_text())
    config = {key: table[key] for key in ("data", "augmentations", "backbone", "objective", "train", "evaluate")}
    config["data"]["path"] = str(RELEASED / "format1" / config["data"]["path"])
    return run, config


def features(run):
    encoder = augenc.load(run)
    shape = torch.Size(encoder.spec.sample_shape)
    return encoder(torch.arange(shape.numel()).sin().abs().reshape(1, *shape))[0].tolist()


def known(name, file):
    folder, run = name.split("/")
    return json.loads((RELEASED / folder / file).read_text())[run]


def resume(run, config):
    (augenc.train if config["objective"]["name"] == "supervised" else augenc.pretrain)(config, run, resume=True)


@pytest.mark.parametrize("name", ["format1/video", "format1/sensor", "format2/sensor", "format2/supervised"])
def test_a_stored_run_gives_the_features_that_it_gave(name):
    assert features(RELEASED / name) == pytest.approx(known(name, "features.json"), abs=1e-5)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_resumes_to_what_its_release_gave(name, tmp_path):
    (run, config), expected = copy_of(name, tmp_path), known(name, "resumed.json")
    resume(run, config)
    assert losses(run) == pytest.approx(expected["losses"], abs=1e-3)
    assert features(run) == pytest.approx(expected["features"], abs=1e-3)
    assert augenc.evaluate(run)["knn"]["top1"] > 0.5


def test_a_supervised_run_of_format_1_scores_its_classifier_and_is_not_written_to(tmp_path):
    run, config = copy_of("format1/supervised", tmp_path)
    before = {file.name: file.read_bytes() for file in run.iterdir()}
    scores = augenc.evaluate(run, data=config)
    assert scores["classifier"]["top1"] == known("format1/supervised", "resumed.json")["paused_top1"]
    assert {file.name: file.read_bytes() for file in run.iterdir()} == before
    (run / "checkpoint.safetensors").unlink()
    assert list(augenc.evaluate(run, data=config)) == ["linear", "knn"]
    with pytest.raises(augenc.AugencError, match="overwrite the encoder of step 6 of 12"):
        resume(run, config)


def test_a_fine_tuned_run_of_format_2_has_its_start_and_its_classifier(tmp_path):
    run, config = copy_of("format2/supervised", tmp_path)
    (run / "checkpoint.safetensors").unlink()
    scores = augenc.evaluate(run, ["classifier"], data=config, baseline=False)
    assert scores["classifier"]["top1"] == known("format2/supervised", "resumed.json")["paused_top1"]
    start, parent = Run(run).starting_encoder(), augenc.load(RELEASED / "format2/sensor")
    assert all(map(torch.equal, start.parameters(), parent.parameters()))


@pytest.mark.slow
@pytest.mark.parametrize("files_written", range(8))
def test_an_upgrade_that_is_cut_off_between_any_two_files_resumes(files_written, tmp_path, monkeypatch):
    run, config = copy_of("format1/supervised", tmp_path)
    replace, left = Path.replace, iter(range(files_written))

    def until_killed(scratch, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(scratch, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", until_killed)
        resume(run, config)
    resume(run, config)
    assert features(run) == pytest.approx(known("format1/supervised", "resumed.json")["features"], abs=1e-3)


def test_a_newer_format_is_refused_by_its_number(tmp_path):
    file = copy_of("format1/sensor", tmp_path)[0] / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99, "train": "unknown"}))
    with pytest.raises(augenc.AugencError, match=r"has format 99.*Upgrade augenc"):
        augenc.load(file.parent)


def test_a_model_of_format_1_gives_the_answers_that_it_gave():
    answers = augenc.predict(RELEASED / "model1", RELEASED / "format1/video_data/test")
    expected = json.loads((RELEASED / "model1.json").read_text())
    assert [row["label"] for row in answers] == [label for label, _ in expected]
    assert [row["confidence"] for row in answers] == pytest.approx([each for _, each in expected], abs=0.01)


@pytest.fixture(params=["video", "image", "sensor"])
def answers(request, monkeypatch):
    """What 9dd0a79 gave for its run and its model of a modality.

    They were trained on the data of `blinking`, and on 16-bit stripes that are taller than wide. The sensor tables had
    no clock, and `source_rate = 50`.
    """
    monkeypatch.chdir(RELEASED / "each_modality" / request.param)
    return json.loads(Path("known.json").read_text())


def test_a_stored_model_gives_the_same_answers(answers):
    assert augenc.predict("model", "new") == [pytest.approx(row, abs=1e-3) for row in answers["predictions"]]


def test_a_stored_run_embeds_files_as_it_did(answers):
    np.testing.assert_allclose(augenc.embed("run", "new")["features"][:, :12], answers["features"], atol=1e-3)


def test_a_stored_run_is_scored_and_fitted_again(answers, tmp_path):
    scores = augenc.evaluate("run", baseline=False)
    assert {name: result["top1"] for name, result in scores.items()} == answers["top1"]
    rows = augenc.predict(augenc.fit("run", tmp_path / "model", probe=True), "new")
    assert [row["label"] for row in rows] == [row["label"] for row in answers["predictions"]]


def test_a_run_with_a_side_head_keeps_what_its_main_head_gave_and_resumes(tmp_path):
    """9dd0a79 trained it, and blanked the token of the crop."""
    run, config = copy_of("side_head", tmp_path)
    del config["objective"]["side"]
    trainer, _ = trainer_for(config, {"objective.twin": 0})
    Run(run).load_objective(trainer.objective)
    head, (a, b) = trainer.objective.head.eval(), trainer.views.draw(torch.full((2,), 8), (3, 32, 32), 0)
    ones = {n: {k: torch.ones_like(v) for k, v in p.items()} for n, p in head.relative(a.params, b.params).items()}
    expected = [-0.5672, -0.3821, 0.3172, 0.8586, 0.7958, 0.2725, -1.1891, -1.3223]
    assert head(torch.arange(32.0).sin().reshape(2, 16), ones)[1].tolist() == pytest.approx(expected, abs=1e-3)
    resume(run, config)
    assert Run(run).saved_step() == 12 and augenc.load(run).features == 16
    Run(run).load_objective(trainer.objective)
