"""`augenc fit` on data, a config or a run: what it learns from, what it tries, and what it says."""

import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import augenc
from helpers import briefly, cli

AMPLE = {"minutes": 60, "offline": True}
NARROW = {"backbone.width": 4, "train.precision": "fp32"}


@pytest.fixture(autouse=True)
def _short_trainings():
    with briefly(steps=12):
        yield


def waves(count, seed=0, noise=0.3, classes=3):
    """Series [N, 32, 1] whose class is their frequency, at any phase."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % classes
    angles = np.arange(32) * (labels[:, None] + 1) * 0.4 + rng.uniform(0, 7, (count, 1))
    return (np.sin(angles) + rng.normal(0, noise, angles.shape))[..., None], labels


def fitted(source, out, overrides=NARROW, **keys):
    return augenc.load_model(augenc.fit(source, out, overrides, **AMPLE | keys))


def names(model):
    return " | ".join(member["name"] for member in model.facts["members"])


def test_from_files_to_a_model_in_one_command(videos, tmp_path):
    flags = ["--offline", "--minutes", 60, "--set", "backbone.width=4", "--set", "data.size=16"]
    result = cli("fit", videos, "--out", tmp_path / "model", "--keep-run", tmp_path / "run", *flags)
    assert "top1 is 1.000 on the test split" in result.stdout and "The model combines" in result.stderr
    rows = augenc.predict(tmp_path / "model", videos / "test")
    assert all(f"/{row['label']}/" in row["path"] for row in rows) and len(rows) == 6
    assert augenc.predict(tmp_path / "model", videos / "test/red/6.mp4", timeline=True)[0]["label"] == "red"
    card = (tmp_path / "model" / "README.md").read_text()
    assert all(text in card for text in ("pre-trained and frozen", "trained with the labels", "Pre-training took"))
    assert all(str(videos).encode() not in file.read_bytes() for file in (tmp_path / "model").iterdir())
    assert augenc.evaluate(tmp_path / "run", ["knn"], baseline=False)["knn"]["samples"] == 6


@pytest.mark.slow
@pytest.mark.parametrize(("is_fixed", "is_kept"), [(True, False), (True, True), (False, False)])
def test_on_a_fixed_camera_a_short_pre_training_is_made_only_if_it_is_kept(
    is_fixed, is_kept, videos, tmp_path, monkeypatch
):
    monkeypatch.setattr("augenc.experiments.fit.SHORTEST_PRETRAINING", 3)
    monkeypatch.setattr(
        "augenc.experiments.fit.timed", lambda config, *_: augenc.load_config(config, {"train.steps": 4})
    )
    keys = NARROW | {"backbone.differences": is_fixed, "data.size": 16}
    model = fitted(videos, tmp_path / "model", keys, keep_run=tmp_path / "run" if is_kept else None)
    assert bool(model.facts["pretraining"]) == (is_kept or not is_fixed)


def test_series_in_arrays_need_no_run_and_every_label_is_learned(tmp_path):
    (x, labels), (new, truth) = waves(40), waves(60, seed=1)
    model = fitted(augenc.from_arrays(x, labels, modality="sensor"), tmp_path)
    assert sum(model.facts["samples_per_class"]) == 40 == model.facts["scores"]["samples"]
    assert model.facts["scores"]["cross_validated"] == 4 and "random_kernels" in names(model)
    assert (model.predict(new) == truth).mean() > 0.9


def test_a_given_test_split_stays_unseen(tmp_path):
    x, labels = waves(90)
    labels[30:] = (labels[30:] + 1) % 3  # most samples say otherwise, and must not be believed
    data = augenc.from_arrays(x, labels, modality="sensor", splits=["train"] * 20 + ["val"] * 10 + ["test"] * 60)
    facts = fitted(data, tmp_path, probe=True).facts
    assert sum(facts["samples_per_class"]) == 30 and facts["scores"]["samples"] == 60 and facts["scores"]["top1"] < 0.1


@pytest.mark.slow
def test_on_labels_without_signal_the_score_is_at_chance(tmp_path):
    scores = []
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=(40, 32, 1))
        model = fitted(
            augenc.from_arrays(x, np.arange(40) % 2, modality="sensor"), tmp_path / str(seed), probe=seed > 0
        )
        scores.append([model.facts["scores"]["top1"], max(member["alone"] for member in model.facts["members"])])
    reported, best_alone = np.mean(scores, axis=0)
    assert reported < 0.5 + 2 * 0.5 / 160**0.5 and reported < best_alone


def test_subjects_stay_apart_in_the_folds(tmp_path):
    """Each subject has one class and a signal of its own, so only a leak could score."""
    rng, subjects = np.random.default_rng(0), np.arange(96) // 4
    x = rng.normal(size=(24, 32, 1))[subjects] + rng.normal(0, 0.5, (96, 32, 1))
    data = augenc.from_arrays(x, subjects % 2, subjects, modality="sensor")
    scores = fitted(data, tmp_path, probe=True).facts["scores"]
    assert scores["top1"] < 0.75 and scores["split_kind"] == "split by subject"


@pytest.mark.parametrize(("flag", "kept", "gone"), [("probe", "frozen", "labels"), ("finetune", "labels", "frozen")])
def test_only_one_kind_of_model(flag, kept, gone, tmp_path):
    model = fitted(augenc.from_arrays(*waves(24), modality="sensor"), tmp_path, **{flag: True})
    assert kept in names(model) and gone not in names(model)


def arrows(count, noise=0.25):
    """Pictures [N, 3, 16, 16] of a ramp that rises to the left or to the right."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    ramps = np.where(labels[:, None], np.linspace(0.2, 0.8, 16), np.linspace(0.8, 0.2, 16))[:, None, None]
    return (ramps + rng.normal(0, noise, (count, 3, 16, 16))).clip(0, 1).astype(np.float32), labels


@pytest.mark.slow
def test_a_users_augmentation_applies_and_is_left_out_if_it_destroys_the_class(tmp_path):
    calls = []

    @augenc.register
    class Scramble(augenc.Augmentation):
        name = "scramble"

        def sample(self, shape, rng):
            return {"level": augenc.uniform(shape.batch, 0, 1, rng)}

        def apply(self, x, params):
            calls.append(len(x))
            return augenc.per_sample(params["level"], x).expand_as(x) * 1e-3

        def embedder(self, width):
            return augenc.embedders.Continuous("level", width)

    config = {"augmentations": [{"name": "scramble", "encode": True}], "backbone": {"name": "tiny2d", "width": 4}}
    data = augenc.from_arrays(*arrows(120, noise=0.9), modality="image")
    with briefly(steps=80):
        trial, *_ = fitted(config, tmp_path, data=data, finetune=True).facts["trials"]
    assert calls and trial["change"] == "without scramble" and trial["kept"] and trial["score"] > 0.8


@pytest.mark.parametrize("unlabelled", [0, 120])
@pytest.mark.slow
def test_a_network_that_is_short_of_time_is_judged_by_one_fold_and_learns_every_label(
    unlabelled, tmp_path, monkeypatch
):
    monkeypatch.setattr("augenc.fitting.networks.ENOUGH", np.inf)
    rng, labels = np.random.default_rng(0), np.arange(480 + unlabelled) % 2
    x = rng.uniform(0, 0.2, (len(labels), 2, 3, 8, 8)).astype(np.float32)
    x[np.arange(len(x)), labels] += 0.05  # it gets darker, or brighter
    config = {"backbone": {"name": "tiny3d", "width": 2, "differences": True}, "augmentations": [{"name": "flip"}]}
    data = augenc.from_arrays(x[80:], [*labels[80:480].tolist(), *[None] * unlabelled], modality="video")
    model = fitted(config, tmp_path, data=data, finetune=True)
    assert model.facts["scores"]["samples"] == 100 and sum(model.facts["samples_per_class"]) == 400
    assert "on one held-out fold" in (tmp_path / "README.md").read_text() and len(model.members) == 1
    assert (model.predict(x[:80]) == labels[:80]).mean() > 0.9


def test_labels_from_lists_with_the_rest_unlabelled(tmp_path, caplog):
    caplog.set_level("INFO", "augenc")
    (folder := tmp_path / "pictures").mkdir()
    x, truth = arrows(40)
    for number, picture in enumerate(x):
        Image.fromarray((255 * picture).astype(np.uint8).transpose(1, 2, 0)).save(folder / f"{number}.png")
    sides = ["left", "right"]
    (first := tmp_path / "a.csv").write_text(
        "path,label\n" + "".join(f"pictures/{n}.png,{sides[n % 2]}\n" for n in range(8))
    )
    (second := folder / "b.csv").write_text("Path;Label;guess\n8.png;Left;right\n9.png;;right\n")
    model = fitted(folder, tmp_path / "model", {"data.kind": "folder"} | NARROW, labels=[first, second])
    assert model.classes == sides and model.facts["samples_per_class"] == [5, 4]
    assert "Guesses on 31 unlabelled samples" in caplog.text
    assert (model.predict([folder / f"{n}.png" for n in range(40)]) == np.array(sides)[truth]).mean() > 0.9

    first.write_text("path,label\npictures/0.png,left\nelsewhere.png,right\n")
    with pytest.raises(augenc.AugencError, match=r"1 of the labelled rows .* such as .*elsewhere.png"):
        augenc.fit(folder, tmp_path / "other", {"data.kind": "folder"}, labels=first, offline=True)


def test_a_run_brings_its_encoder_and_keeps_its_keyword(run, tmp_path):
    model = augenc.load_model(augenc.fit(run=run, out=tmp_path, **AMPLE))
    assert model.facts["pretraining"]["steps"] == 4 and model.facts["scores"]["top1"] == 1


def test_a_run_that_has_learned_the_labels_is_not_judged_by_them(config, tmp_path):
    model = fitted(augenc.train(config, tmp_path / "run"), tmp_path / "model", ())
    assert len(model.members) == 1 and "cross_validated" not in model.facts["scores"]


def test_without_the_hub_it_does_without_a_pretrained_model(tmp_path, caplog):
    model = fitted(augenc.from_arrays(*arrows(24), modality="image"), tmp_path, offline=False, probe=True)
    assert "does without a pretrained one" in caplog.text and "dinov2" not in names(model)


def test_a_class_that_is_never_answered_is_named(tmp_path, caplog):
    x, labels = waves(64, classes=2)
    labels = np.where(np.arange(64) % 21 == 0, "rare", labels.astype(str))  # it looks like the others
    model = fitted(augenc.from_arrays(x, labels, modality="sensor"), tmp_path, probe=True)
    assert model.facts["never_predicted"] == ["rare"] and "never answers rare" in caplog.text
    assert "never answered `rare`" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--minutes", 0], "Give more than 0"),
        (["--probe", "--finetune"], "Give one, or neither"),
        (["--labels", "nowhere.csv"], "nowhere.csv: it does not exist"),
        (["--set", "train.nonsense=1"], "train.nonsense: unknown key"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(flags, message, videos, tmp_path):
    assert message in cli("fit", videos, "--out", tmp_path / "model", "--offline", *flags).stderr
    assert not (tmp_path / "model").exists()


def test_data_without_labels_and_a_model_are_refused(videos, run, tmp_path):
    shutil.copytree(videos / "train" / "red", tmp_path / "clips")
    assert "--labels" in cli("fit", tmp_path / "clips", "--out", tmp_path / "model", "--offline").stderr
    model = augenc.fit(run, tmp_path / "model", probe=True)
    assert "Name the files as --data" in cli("fit", model, "--out", tmp_path / "other").stderr


@pytest.mark.slow
@pytest.mark.parametrize("modality", ["sensor", "image"])
def test_a_combination_exports_to_onnx(modality, tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.fitting.ensemble.SMALLEST_SHARE", 0)
    monkeypatch.setattr("augenc.fitting.networks.LARGEST_IN_FOLDS", 0)
    monkeypatch.setattr("augenc.fitting.frozen.FEW_SERIES", 0)
    monkeypatch.setattr("augenc.fitting.frozen.FEWER_KERNELS", 84)
    x, labels = waves(48, noise=1) if modality == "sensor" else arrows(48)
    model = fitted(augenc.from_arrays(x[:40], labels[:40], modality=modality), tmp_path / "model")
    assert any(member.plan.tree_depth for member in model.members) == (modality == "sensor")
    session = onnxruntime.InferenceSession(augenc.export(tmp_path / "model", tmp_path / "model.onnx"))
    found = session.run(None, {"input": x[40:].astype(np.float32)})[0]
    assert len(model.members) > 2 and found == pytest.approx(model.predict_proba(x[40:]), abs=2e-3)
