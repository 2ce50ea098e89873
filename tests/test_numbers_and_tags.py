"""Numbers and tags through every command."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import augenc
from augenc.cli.results import show_scores
from helpers import open_data

RATE, COLOURS = 25, ["blue", "green", "red"]
QUICK = {"minutes": 0.02, "offline": True, "probe": True}


def write_pulses(folder, subjects, seed=0):
    """A wave whose rate drifts between 60 and 140 a minute, and whose height is a second number."""
    folder.mkdir()
    rng, time = np.random.default_rng(seed), np.arange(120 * RATE) / RATE
    for subject in subjects:
        bpm, height = 100 + 40 * np.sin(time / 19 + rng.uniform(0, 7)), 2 + np.sin(time / 23 + rng.uniform(0, 7))
        wave = height * np.sin(2 * np.pi * np.cumsum(bpm) / 60 / RATE) + rng.normal(0, 0.2, len(time))
        table = pd.DataFrame({"time": time, "subject": subject, "wave": wave, "bpm": bpm, "height": height})
        table.round(3).to_csv(folder / f"{subject}.csv", index=False)
    return folder


PULSE = {"data.label_column": "bpm", "data.channels": ["wave"], "data.window": 100, "data.rate": RATE}


@pytest.fixture(scope="module")
def pulse(tmp_path_factory):
    """A folder with `known` and `new` recordings, and a `model` of their rate."""
    root = tmp_path_factory.mktemp("pulse")
    write_pulses(root / "new", "xyz", seed=1)
    augenc.fit(write_pulses(root / "known", "abcdef"), root / "model", PULSE, **QUICK)
    return root


@pytest.fixture(scope="module")
def lamps(tmp_path_factory):
    """Pictures in which each colour is on or off, their lists, and a `model` of those tags."""
    root, rng = tmp_path_factory.mktemp("lamps"), np.random.default_rng(0)
    table = pd.DataFrame(rng.random((150, 3)) < [0.3, 0.5, 0.6], columns=COLOURS).astype(int)
    for number, marks in enumerate(table.values):
        pixels = rng.uniform(0, 90, (16, 16, 3)) + 150 * marks[::-1]
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"{number}.png")
    table.insert(0, "path", [f"{number}.png" for number in range(150)])
    table[:100].to_csv(root / "known.csv", index=False)
    table[100:].to_csv(root / "new.csv", index=False)
    augenc.fit(root / "known.csv", root / "model", **QUICK)
    return root


def test_a_window_has_the_mean_of_the_numbers_within_it(tmp_path):
    table = pd.DataFrame({"time": np.arange(400) / 50, "x": np.sin(np.arange(400)), "split": "train"})
    table["ramp"], table["rare"] = np.arange(400.0), np.where(np.arange(400) == 100, 7.5, np.nan)
    table.to_csv(file := tmp_path / "a.csv", index=False)
    corpus = open_data(kind="sensor_table", path=file, label_column=["ramp", "rare"], window=80, hop=80)
    assert (corpus.target.names, corpus.spec.channel_names) == (("ramp", "rare"), ("x",))
    wanted = np.c_[39.5 + 80 * np.arange(5), [np.nan, 7.5, np.nan, np.nan, np.nan]]
    np.testing.assert_allclose(corpus.splits["train"].labels, wanted, atol=1e-3)


def test_columns_of_marks_in_a_recording_are_tags(tmp_path):
    steps = np.arange(300)
    table = pd.DataFrame({"time": steps / 50, "x": np.sin(steps), "walk": steps < 200, "talk": steps % 200 >= 100})
    table.astype({"walk": int, "talk": int}).assign(split="train").to_csv(file := tmp_path / "a.csv", index=False)
    corpus = open_data(kind="sensor_table", path=file, label_column=["walk", "talk"], window=100)
    assert corpus.target.texts(corpus.splits["train"].labels) == ["walk", "talk;walk", "none"]


def test_init_asks_about_whole_numbers_that_keep_changing(tmp_path):
    for file in write_pulses(tmp_path / "data", "abc").iterdir():
        pd.read_csv(file).round({"bpm": 0}).to_csv(file, index=False)
    with pytest.raises(augenc.AugencError, match=r'counts or measurements.*"number"'):
        augenc.init(tmp_path / "data", tmp_path / "a.toml", PULSE)


def test_the_labels_of_the_test_split_do_not_scale_the_target():
    x, labels = np.zeros((6, 8, 1)), [1.0, 2, 3, 4, 5, 1000]
    data = augenc.from_arrays(x, labels, modality="sensor", splits=["train"] * 5 + ["test"], target="number")
    assert data.corpus(augenc.InputSpec(modality="sensor", channels=1, frames=8), True).target.known[0].centre == 3


def test_a_rate_is_read_from_new_subjects_with_honest_intervals(pulse, capsys):
    results = augenc.evaluate(pulse / "model", data=pulse / "new")
    scores = json.loads(json.dumps(results, allow_nan=False))["model"]
    assert scores["mae_interval"][0] < scores["mae"] < 3 < 15 < scores["mae_chance"] and scores["r2"] > 0.97
    assert 0.8 < scores["coverage"] < 0.98 and scores["per_subject"].keys() == {"x", "y", "z"}
    show_scores(results, pulse / "model")
    assert "The model is off by" in capsys.readouterr().out


def test_the_timeline_of_a_number_follows_it(pulse, tmp_path):
    file = pulse / "new" / "x.csv"
    rows, truth = (
        pd.DataFrame(augenc.predict(pulse / "model", file, tmp_path / "a.png", timeline=True)),
        pd.read_csv(file),
    )
    assert list(rows)[:6] == ["path", "start", "end", "value", "low", "high"] and (rows.low < rows.high).all()
    assert np.abs(np.interp((rows.start + rows.end) / 2, truth.time, truth.bpm) - rows.value).mean() < 3
    assert rows.start[1:].tolist() == rows.end[:-1].tolist() and Image.open(tmp_path / "a.png").width > 500
    whole, _ = augenc.predict(pulse / "model", file, timeline=True, summary=True)
    assert [whole[key] for key in ("mean", "least", "most")] == pytest.approx([truth.bpm.mean(), 60, 140], abs=6)


def test_a_number_has_no_precision_and_no_probabilities(pulse, tmp_path):
    with pytest.raises(augenc.AugencError, match="comes with its interval"):
        augenc.fit(pulse / "known", tmp_path / "model", PULSE, precision=0.9, **QUICK)
    with pytest.raises(augenc.AugencError, match="predict_interval"):
        augenc.load_model(pulse / "model").predict_proba(pulse / "new")


@pytest.mark.slow
def test_fit_leaves_out_an_augmentation_that_destroys_the_target(pulse, tmp_path, caplog):
    data = {"kind": "sensor_table", "path": pulse / "known"} | {key[5:]: value for key, value in PULSE.items()}
    config = {"data": data | {"target": "number"}, "augmentations": [{"name": "speed"}, {"name": "scaling"}]}
    config |= {"backbone": {"name": "resnet1d"}, "encoder": {"frozen": [{"name": "spectrum"}]}}
    model = augenc.fit(config, tmp_path / "model", **QUICK)
    assert list(augenc.load_model(model).facts["harmful"]) == ["speed"]
    assert "speed destroys the target" in caplog.text and "`speed` destroys" in (model / "README.md").read_text()


def test_tags_are_learned_from_their_columns_and_listed_with_their_confidences(lamps, tmp_path):
    new, scores = pd.read_csv(lamps / "new.csv"), augenc.evaluate(lamps / "model", data=lamps / "new.csv")["model"]
    assert (
        scores["map"] > 0.98
        and scores["macro_f1"] > 0.95
        and scores["map_chance"] == pytest.approx(new[COLOURS].values.mean())
    )
    rows = augenc.predict(lamps / "model", lamps / "new.csv", tmp_path / "a.csv")
    marks = [[tag in row["labels"] for tag in COLOURS] for row in rows]
    assert (marks == new[COLOURS].values).mean() > 0.97
    assert (augenc.load_model(lamps / "model").predict(lamps / "new.csv") == marks).all()
    assert all(len(row["labels"]) == len(row["confidences"]) for row in rows)
    assert [row["labels"] for row in csv.DictReader((tmp_path / "a.csv").open())] == [
        ";".join(r["labels"]) for r in rows
    ]


def test_tags_in_one_cell_or_in_repeated_rows_are_those_of_the_columns(lamps):
    wide = pd.read_csv(lamps / "known.csv")
    tags = [[tag for tag in COLOURS if row[tag]] or ["none"] for _, row in wide.iterrows()]
    wide[["path"]].assign(label=list(map(" | ".join, tags))).to_csv(lamps / "cells.csv", index=False)
    wide[["path"]].assign(label=tags).explode("label").to_csv(lamps / "rows.csv", index=False)
    for name, keys in {
        "known": {"label_column": COLOURS},
        "cells": {"target": "tags"},
        "rows": {"target": "tags"},
    }.items():
        splits = open_data(kind="manifest", path=lamps / f"{name}.csv", size=16, **keys).splits
        found = {
            path: marks.tolist()
            for part in splits.values()
            for path, marks in zip(part.paths, part.labels, strict=True)
        }
        assert [found[str(lamps / path)] for path in wide.path] == wide[COLOURS].values.tolist()
        assert 15 <= len(splits["test"]) <= 25


def test_audit_finds_a_wrong_tag_and_a_wrong_number(lamps, tmp_path):
    table = pd.read_csv(lamps / "new.csv")
    table.loc[7, "red"] = 1 - table.red[7]
    table.to_csv(lamps / "slip.csv", index=False)
    first, second, *_ = augenc.audit(lamps / "model", tmp_path / "a.csv", data=lamps / "slip.csv")
    assert (
        first["path"].endswith("107.png")
        and first["score"] > 0.9 > second["score"]
        and first["label"] != first["guess"]
    )

    heights = np.random.default_rng(0).uniform(1, 3, 80)
    x, labels = heights[:, None, None] * np.sin(np.arange(40) + np.arange(80)[:, None])[..., None], heights.copy()
    labels[5] += 4
    first, *_ = augenc.audit(augenc.from_arrays(x, labels, modality="sensor"), minutes=0.002)
    assert first["path"] == "sample 5" and float(first["guess"]) == pytest.approx(heights[5], abs=0.3)


@pytest.mark.slow
def test_numbers_from_a_suggested_list_are_learned(pulse, tmp_path):
    (data := tmp_path / "data").mkdir()
    for file in (pulse / "new").iterdir():
        pd.read_csv(file).drop(columns="bpm").to_csv(data / file.name, index=False)
    keys = {"data.label_column": ""}
    rows = pd.DataFrame(augenc.suggest(pulse / "model", 40, overrides=keys, data=data))
    truth = {file.name: pd.read_csv(file).set_index("time").bpm for file in (pulse / "new").iterdir()}
    rows["label"] = [round(truth[row.path[-5:]].loc[row.start : row.end].mean(), 1) for row in rows.itertuples()]
    assert (rows.guess.astype(float) - rows.label).abs().mean() < 3
    rows.to_csv(tmp_path / "labels.csv", index=False)
    model = augenc.fit(data, tmp_path / "model", PULSE | keys, labels=tmp_path / "labels.csv", **QUICK)
    assert augenc.load_model(model).facts["scores"]["r2"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "data", "title"), [("pulse", "new", "against the true"), ("lamps", "new.csv", "Each tag")]
)
def test_the_report_and_the_onnx_file_of_a_model(request, name, data, title, tmp_path):
    import onnxruntime

    root = request.getfixturevalue(name)
    assert title in augenc.write_report(root / "model", tmp_path / "a.html", data=root / data).read_text()
    model = augenc.load_model(root / "model")
    session = onnxruntime.InferenceSession(augenc.export(root / "model", tmp_path / "a.onnx"))
    x = np.random.default_rng(0).random((3, *model.spec.sample_shape), np.float32)
    wanted = model.predict(x)[:, None] if name == "pulse" else model.predict_proba(x)
    np.testing.assert_allclose(
        session.run([model.target.estimates_name], {"input": x})[0], wanted, rtol=0.01, atol=1e-3
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["augenc.target"]) == model.target.table()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "tags"])
def test_a_run_is_trained_scored_and_reported_on_labels_with_gaps(kind, tmp_path, capsys):
    rng = np.random.default_rng(0)
    levels = rng.normal(size=(240, 2))
    x, labels = (
        levels[:, None] + rng.normal(0, 0.3, (240, 32, 2)),
        50 + 9 * levels if kind == "number" else 1.0 * (levels > 0),
    )
    labels[rng.random(labels.shape) < 0.2] = np.nan
    data, measure = (
        augenc.from_arrays(x, labels, np.arange(240) % 20, modality="sensor"),
        {"number": "r2", "tags": "map"}[kind],
    )
    config = {
        "augmentations": [{"name": "noise"}],
        "backbone": {"name": "resnet1d", "width": 8},
        "train": {"steps": 120, "batch_size": 32, "lr": 0.01, "knn_every": 60},
    }
    run = augenc.train(config, tmp_path / "run", data=data)
    protocols = ["classifier", "linear", "knn", "mlp", "few_shot", "rivals"]
    results = augenc.evaluate(
        run, protocols, {"evaluate.mlp.epochs": 100, "evaluate.rivals.minirocket.features": 168}, data=data, against=run
    )
    assert min(results[name][measure] for name in protocols[:4]) > 0.8 and results["linear"]["difference"][measure] == 0
    assert results["rivals"]["scores"].keys() == {"spectral_forest", "minirocket", "from_scratch"}
    assert (
        results["linear"]["lead"]["verdict"] in ("better", "unclear") and results["linear"][f"{measure}_above_chance"]
    )
    show_scores(results, run)
    assert f"{measure} is" in capsys.readouterr().out
    assert (
        "Not shown"
        not in augenc.write_report(run, tmp_path / "a.html", data=data).read_text().partition("Sample views")[0]
    )
    with pytest.raises(augenc.AugencError, match="confusion cannot score 2"):
        augenc.evaluate(run, ["confusion"], data=data)
    for model in run, augenc.fit(run, tmp_path / "probe", data=data), augenc.fit(data, tmp_path / "all", minutes=0.15):
        answers, is_known = augenc.load_model(model).predict(x), ~np.isnan(labels)
        assert np.abs(answers - labels)[is_known].mean() < {"number": 2, "tags": 0.12}[kind]
    columns = {"number": ["0_value", "0_low", "0_high", "1_value"], "tags": ["labels", "confidences"]}[kind]
    assert all(augenc.predict(run, x[:1])[0][column] is not None for column in columns)
    long = np.concatenate([np.full((160, 2), 1.0), np.tile([1.0, -1.0], (160, 1))]) + rng.normal(0, 0.3, (320, 2))
    spans = augenc.predict(model, long[None], tmp_path / "a.png", timeline=True)
    assert (
        spans[0]["1_value"] > 55 > 45 > spans[-1]["1_value"]
        if kind == "number"
        else [sorted(span["labels"]) for span in spans] == [["0", "1"], ["0"]]
    )


@pytest.mark.slow
def test_a_peak_is_picked_only_where_the_number_is_a_rate(pulse, tmp_path):
    def tried(model):
        return [member["name"] for member in augenc.load_model(model).facts["members"]]

    height = augenc.fit(pulse / "known", tmp_path / "model", PULSE | {"data.label_column": "height"}, **QUICK)
    assert set(tried(pulse / "model")) - set(tried(height)) == {"spectrum, at the peak of a rate"}
    assert "harmful" not in augenc.load_model(pulse / "model").facts
