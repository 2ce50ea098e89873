import json
from pathlib import Path
from unittest.mock import patch

import jsonschema
import numpy as np
import pytest
import torch

import augenc
from augenc.evaluation.protocols import few_labels
from augenc.evaluation.rivals import contract, pictures, scoring, series
from augenc.fitting.supervised import Finetuning
from augenc.models import random_kernels
from helpers import (
    QUICK_PROTOCOLS,
    cli,
    frame_numbers,
    numbered_frames,
    small_config,
    small_sensor_config,
    write_toml,
    write_video,
)

EXAMPLES = Path(__file__).parent.parent / "examples"
WINDOWS = {"source_rate": 50, "rate": 50, "window": 20, "hop": 20}

ONE_FOLD = {"data.folds": 5}  # of the five subjects, three train


def rivals(run, *names, data=(), **settings):
    overrides = {"evaluate.rivals": ({"names": list(names)} if names else {}) | settings}
    return augenc.evaluate(run, ["rivals"], overrides | dict(data))["rivals"]


@pytest.fixture(scope="module")
def sensor_run(tmp_path_factory):
    """One table, which opens quickly: 8 frequencies for each of 5 subjects, 10 windows each."""
    folder, rng, steps = tmp_path_factory.mktemp("waves"), np.random.default_rng(0), np.arange(200)
    rows = ["subject,label,x,y"]
    for subject, label in np.ndindex(5, 8):
        readings = np.sin(np.pi * steps * (label + 1) / 10)[:, None] + rng.normal(0, 0.2, (200, 2))
        rows += [f"s{subject},c{label},{x:.3f},{y:.3f}" for x, y in readings]
    (folder / "waves.csv").write_text("\n".join(rows))
    config = small_sensor_config(folder / "waves.csv")
    config["data"] |= WINDOWS
    return augenc.pretrain(config, folder / "run")


@pytest.fixture
def spy(tmp_path, monkeypatch):
    monkeypatch.setenv("AUGENC_CACHE", str(tmp_path / "cache"))

    @augenc.register
    class Spy(augenc.Rival):
        name = "spy"
        inputs, fitted = [], []

        def features(self, inputs):
            self.inputs.extend(inputs)
            return super().features(inputs)

        def fit(self, features, labels, folds):
            self.fitted.append((features, labels, folds))
            self.centres = np.stack([features[labels == k].mean(axis=0) for k in range(labels.max() + 1)])
            return {"centres": np.int64(len(self.centres))}

        def predict(self, features):
            return -np.linalg.norm(features[:, None] - self.centres, axis=2)

    return Spy


@pytest.mark.slow
def test_the_built_in_rivals_and_the_example_score_a_config_from_the_command_line(sensor_run, tmp_path):
    settings = {"forest": {"trees": 20}, "minirocket": {"features": 840}, "nearest_neighbours": {"k": 3}}
    config = small_sensor_config(sensor_run.parent / "waves.csv")
    config["data"] |= WINDOWS
    config["evaluate"] = {"protocols": ["rivals"], "rivals": settings}
    plugin = EXAMPLES / "plugins" / "nearest_neighbours.py"
    jsonschema.validate(config, schema := augenc.config_schema([plugin]))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"evaluate": {"rivals": {"forest": {"tres": 20}}}}, schema)
    assert cli("pretrain", write_toml(tmp_path / "c.toml", config), "--out", tmp_path / "run").exit_code == 0
    result = json.loads(cli("evaluate", tmp_path / "run", "--plugin", plugin, "--json").stdout)["rivals"]
    assert result["scores"].pop("from_scratch")["steps"] == 2 * 4 * config["train"]["batch_size"] // 32
    assert result["scores"].keys() == settings.keys() and "left_out" not in result
    assert all(scores["top1"] > 0.4 for scores in result["scores"].values())  # chance is 0.125
    assert "minirocket" in cli("list-plugins", "--kind", "rivals").stdout


def test_without_its_weights_the_pretrained_rival_is_named_and_left_out(run, caplog):
    result = rivals(run)
    assert result["scores"].keys() == {"raw_frames", "from_scratch"} and result["scores"]["raw_frames"]["top1"] > 0.6
    assert result["left_out"].keys() == {"pretrained", "dinov2", "finetuned_resnet"}
    assert "timm/resnet18.a1_in1k" in result["left_out"]["pretrained"] and "pretrained is left out" in caplog.text


@pytest.mark.parametrize(
    ("method", "fault", "reason"),
    [
        ("__init__", lambda *_: __import__("not_installed"), "No module named 'not_installed'"),
        ("features", lambda self, x: x[0], "Return a row for each"),
        ("fit", lambda *_: 1 / 0, "ZeroDivisionError"),
        ("predict", lambda self, x: np.zeros(len(x)), r"Return [80, 8] scores"),
        ("predict", lambda self, x: np.full((len(x), 8), np.nan), "NaN"),
    ],
)
def test_a_faulty_rival_is_named_and_stops_no_other(sensor_run, spy, method, fault, reason):
    augenc.register(type("Faulty", (spy,), {"name": "faulty", method: fault}))
    result = rivals(sensor_run, "faulty", "spy", data=ONE_FOLD)
    assert reason in result["left_out"]["faulty"] and list(result["scores"]) == ["spy"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"names": ["forrest"]}, "names: There is no rival 'forrest'.*forest"),
        ({"names": ["raw_frames"]}, "the data is sensor"),
        ({"forrest": {}}, "no rival 'forrest'.*forest"),
        ({"skip": ["forrest"]}, "evaluate.rivals.skip: there is no rival 'forrest'. Did you mean 'forest'"),
        ({"forest": {"tres": 3}}, "evaluate.rivals.forest.tres: unknown key.*trees"),
        ({"trees": 3}, "'trees' is an unknown key"),
    ],
)
def test_a_slip_in_the_options_is_refused(sensor_run, settings, message):
    with pytest.raises(augenc.AugencError, match=message):
        augenc.evaluate(sensor_run, ["rivals"], {"evaluate.rivals": settings})


def test_a_rival_learns_from_the_train_split_with_folds_by_subject(sensor_run, spy):
    results = augenc.evaluate(sensor_run, ["rivals"], ONE_FOLD | {"evaluate.rivals": {"names": ["spy"]}})
    assert results["rivals"]["scores"]["spy"]["centres"] == 8
    ((features, labels, folds),), train = spy.fitted, augenc.load_split(sensor_run, "train", ONE_FOLD)
    assert np.array_equal(features, train.inputs.reshape(240, -1)) and np.array_equal(labels, train.labels)
    assert len(folds) > 1 and all(set(train.subjects[a]).isdisjoint(train.subjects[b]) for a, b in folds)


def test_label_fractions_give_rivals_the_same_draws_and_compute_features_once(sensor_run, spy, monkeypatch):
    subsets, take = [], few_labels.take_per_class
    monkeypatch.setattr(few_labels, "take_per_class", lambda *a, **k: subsets.append(take(*a, **k)) or subsets[-1])
    overrides = QUICK_PROTOCOLS | ONE_FOLD | {"evaluate.rivals": {"names": ["spy"]}}
    results = augenc.evaluate(sensor_run, ["label_fractions", "rivals"], overrides)
    curve = results["label_fractions"]["rivals"]["spy"]
    assert list(curve) == ["0.1", "1"] and curve["1"]["top1"] == results["rivals"]["scores"]["spy"]["top1"]
    assert [len(labels) for _, labels, _ in spy.fitted] == [24, 240, 240]
    assert np.array_equal(spy.fitted[0][0][:, :2], subsets[0].read(torch.arange(24), torch.zeros(1, 24, 1))[0, :, 0])
    assert 240 + 80 < len(spy.inputs) < 330  # a few more show the size of its features, and identify its code
    assert "rivals" not in augenc.evaluate(sensor_run, "label_fractions", overrides, baseline=False)["label_fractions"]


def test_a_rival_gets_whole_videos_at_its_own_size(spy, tmp_path):
    for name in ("train/a/0", "train/a/1", "train/b/0", "train/b/1", "test/a/0"):
        write_video(tmp_path / "data" / f"{name}.mp4", numbered_frames(29))
    config = small_config(tmp_path / "data", size=4, frames=2, resample=3, center_crop=1.0)
    run = augenc.pretrain(config, tmp_path / "run", ["train.steps=1", "train.batch_size=2"])
    spy.size, spy.frames = 64, 8
    rivals(run, "spy")
    clip = torch.from_numpy(spy.inputs[-1])
    assert clip.shape == (8, 3, 64, 64) and frame_numbers(255 * clip).tolist() == list(range(0, 29, 4))


def test_classes_that_the_train_split_lacks_keep_the_others_in_place(spy, tmp_path):
    labels = np.array([0, 2, 2, 0, 0, 1, 2])
    x = np.ones((7, 20, 2), np.float32) * labels[:, None, None]
    data = augenc.from_arrays(x, labels, modality="sensor", splits=["train"] * 4 + ["test"] * 3)
    config = small_sensor_config("") | {"data": {}}
    run = augenc.pretrain(config, tmp_path / "run", ["train.steps=1", "train.batch_size=2"], data=data)
    result = augenc.evaluate(run, ["rivals"], {"evaluate.rivals.names": ["spy"]}, data=data)["rivals"]
    assert result["scores"]["spy"]["top1"] == pytest.approx(2 / 3)


def test_a_rival_learns_from_a_part_of_what_does_not_fit_in_memory(sensor_run, spy, monkeypatch, caplog):
    monkeypatch.setattr(scoring, "FEATURE_BYTES", 50 * augenc.load_split(sensor_run).inputs[0].nbytes)
    assert rivals(sensor_run, "spy")["scores"]["spy"]["fitted_on"] == len(spy.fitted[0][0]) == 50
    assert "50 of 320" in caplog.text


@pytest.mark.parametrize("shape", [(1, 1), (5, 2), (9, 7), (130, 40)])
@pytest.mark.parametrize("rival", [series.Forest, series.MiniRocket])
def test_series_of_any_shape_give_finite_features(rival, shape):
    windows = np.random.default_rng(0).normal(size=(4, *shape)).astype(np.float32)
    windows[0] = 0
    rival = rival(rival.Options(), augenc.InputSpec(modality="sensor", frames=shape[0], channels=shape[1]), None)
    rival.prepare(windows)
    features = rival.features(windows)
    assert np.isfinite(features).all() and len(np.unique(features, axis=0)) == 4


@pytest.mark.parametrize("compiled_above", [0, 1 << 40])
def test_minirocket_counts_what_a_plain_convolution_gives(compiled_above, monkeypatch):
    monkeypatch.setattr(random_kernels, "WORTH_COMPILING", compiled_above)
    windows = np.random.default_rng(0).normal(size=(7, 40, 3)).astype(np.float32)
    rival = series.MiniRocket(series.MiniRocket.Options(), augenc.InputSpec(modality="sensor", frames=40), None)
    rival.prepare(known := windows[1:])
    *_, bank = banks = rival.encoder.backbone.banks
    features = rival.features(windows[:1])[0, -bank.biases.numel() :].reshape(84, -1)
    assert [each.dilation for each in banks] == [1, 2, 3, 4] and len(random_kernels.KERNELS.unique(dim=0)) == 84
    scaled = ((windows[0] - known.mean(axis=(0, 1))) / known.std(axis=(0, 1), ddof=1)).T
    for kernel in (10, 11):  # one of them ignores the ends
        taps = np.zeros((3, 33))
        taps[:, ::4] = bank.weight[kernel]
        mode = "valid" if bank.margins[kernel] else "same"
        output = sum(np.correlate(channel, tap, mode) for channel, tap in zip(scaled, taps, strict=True))
        assert features[kernel] == pytest.approx((output[:, None] > bank.biases[kernel].numpy()).mean(axis=0))


def test_skip_leaves_rivals_out_unless_they_are_named(sensor_run):
    keys = {"data": ONE_FOLD, "skip": ["from_scratch", "minirocket"], "forest": {"trees": 2}}
    assert rivals(sensor_run, **keys)["scores"].keys() == {"forest"}
    assert rivals(sensor_run, "minirocket", **keys)["scores"].keys() == {"minirocket"}


def test_a_network_is_trained_again_only_if_its_labels_or_its_time_change(sensor_run, monkeypatch):
    monkeypatch.setattr("augenc.evaluation.rivals.scoring.most_steps", lambda *_: 3)
    with patch.object(Finetuning, "train", autospec=True, side_effect=Finetuning.train) as train:
        first, second = (rivals(sensor_run, "from_scratch", data=ONE_FOLD, minutes=7) for _ in range(2))
        assert first == second and first["scores"]["from_scratch"]["steps"] == 3 and train.call_count == 1
        rivals(sensor_run, "from_scratch", data=ONE_FOLD, minutes=8)
        rivals(sensor_run, "from_scratch", data={"data.folds": 4}, minutes=8)
        assert train.call_count == 3


@pytest.mark.slow
def test_the_probe_is_said_first_and_a_report_trains_no_rival_again(sensor_files, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "augenc")
    monkeypatch.setattr(scoring, "most_steps", lambda *_: 3)
    keys = {"evaluate.protocols": ["linear", "rivals"], "evaluate.rivals.names": ["from_scratch"], "train.steps": 2}
    run = augenc.pretrain(small_sensor_config(sensor_files), tmp_path / "run", keys | ONE_FOLD)
    linear = augenc.evaluate(run)["linear"]
    assert f"linear: macro_f1 is {linear['macro_f1']:.3f}, and {linear['random_init']['macro_f1']:.3f}" in caplog.text
    with patch.object(Finetuning, "train", side_effect=AssertionError):
        assert "from_scratch" in augenc.write_report(run, tmp_path / "report.html").read_text()


def test_the_network_from_scratch_learns_and_its_cost_is_said_first(sensor_run, caplog, monkeypatch):
    caplog.set_level("INFO", "augenc")
    monkeypatch.setattr(scoring, "most_steps", lambda *_: 80)
    result = rivals(sensor_run, "from_scratch", data=ONE_FOLD, minutes=10)["scores"]["from_scratch"]
    assert result["steps"] == 80 and result["top1"] > 0.6 and "from_scratch 0:10:00" in caplog.text  # chance: 0.125


def test_the_folds_choose_a_pooling_that_sees_the_order_of_frames():
    frames, labels = torch.randn(40, 8, 3, generator=torch.Generator().manual_seed(0)), torch.arange(40) % 2
    frames += (2 * labels - 1)[:, None, None] * torch.linspace(-2, 2, 8)[:, None]
    rival = contract.RidgeRival(None, None, None)
    rival.poolings = lambda: pictures.FEATURE_POOLINGS
    chosen = rival.fit(frames[:30].numpy(), labels[:30].numpy(), [(np.arange(16), np.arange(16, 30))])
    assert chosen["pooling"] == "3 cosine terms" and rival.predict(frames[30:].numpy()).argmax(1).tolist() == [0, 1] * 5


@pytest.mark.slow
def test_the_pretrained_rival_tells_colours_apart(run):
    result = rivals(run, "pretrained", pretrained={"size": 64, "frames": 2})
    if "Cannot fetch" in result.get("left_out", {}).get("pretrained", ""):
        pytest.skip("Hugging Face cannot be reached")
    assert result["scores"]["pretrained"]["top1"] == 1


@pytest.mark.parametrize(
    ("example", "path", "rival", "measure", "least", "changes"),
    [
        ("uci_hapt", "uci_hapt", "forest", "macro_f1", 0.92, {"data.hop": 200}),
        ("utd_mhad", "utd_mhad_depth/index.csv", "raw_frames", "top1", 0.5, {}),
    ],
)
def test_rivals_are_strong_on_real_data(real_data, tmp_path, example, path, rival, measure, least, changes):
    run = augenc.pretrain(
        EXAMPLES / f"{example}.toml", tmp_path, {"data.path": real_data / path, "train.steps": 1} | changes
    )
    assert rivals(run, rival)["scores"][rival][measure] >= least
