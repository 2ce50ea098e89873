"""A model on labelled files, its doubts, and its update."""

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix, precision_score, recall_score

import augenc
from augenc.data.target import Classes
from augenc.fitting.calibration import Sureness
from augenc.fitting.novelty import Novelty
from augenc.inference.timeline import summed_up
from augenc.inference.timeline_picture import _Scale
from helpers import briefly, cli

RATES = {"slow": 2, "fast": 3, "<b>buzz": 14}


def waves(names, each, seed, noise=0.3):
    rng, labels = np.random.default_rng(seed), np.repeat(names, each)
    rates = np.array([RATES[name] for name in labels]) + rng.normal(0, 0.4, len(labels))
    x = np.sin(rng.uniform(0, 7, (len(labels), 1, 2)) + 2 * np.pi * rates[:, None, None] * np.arange(50)[:, None] / 50)
    return x + rng.normal(0, noise, x.shape), labels


def arrays(x, labels):
    return augenc.from_arrays(x, labels, [f"p{n % 4}" for n in range(len(x))], modality="sensor", rate=50)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with briefly():
        data, out = arrays(*waves(["slow", "fast"], 150, 0)), tmp_path_factory.mktemp("checked") / "model"
        return augenc.fit(data, out, {"train.steps": 0}, probe=True, precision=0.97)


def test_the_scores_are_those_of_predict(model):
    x, labels = waves(list(RATES), 60, 1)
    rows, result = augenc.predict(model, x), augenc.evaluate(model, data=arrays(x, np.char.upper(labels)))["model"]
    said, names = [row["label"] for row in rows], ["fast", "slow", "<b>buzz"]
    assert result["matrix"] == confusion_matrix(labels, said, labels=names).tolist() and result["unknown_class"] == 60
    for key, reference in (("recall", recall_score), ("precision", precision_score)):
        expected = reference(labels, said, labels=names[:2], average=None)
        assert [result["per_class"][name][key] for name in names[:2]] == pytest.approx(expected)
    assert result["sure"]["answered"] == pytest.approx(np.mean(["unsure" not in row for row in rows]))
    assert [each["samples"] for each in result["per_subject"].values()] == [45] * 4


def test_sure_answers_are_right_more_often_and_an_unseen_class_is_unfamiliar(model):
    x, labels = waves(["slow", "fast"], 200, 2)
    rows = augenc.predict(model, x)
    is_right, is_sure = np.array([(r["label"] == y, "unsure" not in r) for r, y in zip(rows, labels, strict=True)]).T
    assert is_right.mean() < 0.94 < is_right[is_sure].mean() and is_sure.mean() > 0.3
    assert np.mean(["unfamiliar" in row for row in rows]) < 0.07
    assert all("unfamiliar" in row for row in augenc.predict(model, waves(["<b>buzz"], 20, 3)[0]))


def test_the_threshold_counts_one_mistake_more(caplog):
    logits, labels = torch.tensor([[6.0 - n / 2, 0] for n in range(12)]), torch.tensor([0] * 9 + [1, 0, 1])
    sure = Sureness.of(logits, labels, Classes.numbered(2), 0.9)
    assert sure.answered == 0.75 and sure.above == pytest.approx(float(logits[8:10].softmax(dim=1)[:, 0].mean()))
    assert Sureness.of(logits, labels, Classes.numbered(2), 0.95).above == 1 and "all will be `unsure`" in caplog.text


def test_novelty_overlooks_how_a_class_varies_but_not_a_new_direction():
    rng, labels = torch.Generator().manual_seed(0), torch.arange(900) % 3
    features = (
        torch.randn(900, 40, generator=rng) / 3 + 2 * torch.eye(4).repeat_interleave(5, dim=1).repeat(1, 2)[labels]
    )
    features[:, :20] += 3 * torch.randn(900, 1, generator=rng)  # as a subject or the light would
    fit, held = ((features[part], labels[part]) for part in (slice(300), slice(300, 600)))
    measure = Novelty.fitted(fit, [(fit, held)])
    assert 0.005 < (measure(features[600:]) > 1).float().mean() < 0.07
    assert (measure(features[600:].roll(2, dims=1)) > 1).float().mean() > 0.9


def test_an_update_learns_a_new_class_and_forgets_none(model, tmp_path):
    updated = augenc.load_model(augenc.fit(model, tmp_path / "a", data=arrays(*waves(list(RATES), 40, 4))))
    x, labels = waves(list(RATES), 40, 5)
    assert (updated.predict(x) == labels).mean() > 0.85 and updated.sure.precision == 0.97
    with pytest.raises(augenc.AugencError, match="no labelled sample of fast"):
        augenc.fit(model, tmp_path / "b", data=arrays(*waves(["slow", "<b>buzz"], 40, 4)))
    with pytest.raises(augenc.AugencError, match="learned from all 300"):
        augenc.evaluate(tmp_path / "a", data=arrays(*waves(["slow", "fast"], 150, 0)))


@pytest.mark.slow
def test_an_update_is_not_scored_on_what_its_encoder_remembers(config, videos, tmp_path):
    first = augenc.fit(augenc.train(config, tmp_path / "run"), tmp_path / "first")
    facts = augenc.load_model(augenc.fit(first, tmp_path / "second", data=videos / "train")).facts
    assert facts["scores"] is None and facts["calibrated_on"] == 0 and facts["learned_by_encoders"]


@pytest.mark.slow
def test_files_are_read_as_for_predict(run, videos, sensor_run, sensor_files, tmp_path):
    for name, source, data in (("video", run, videos), ("sensor", sensor_run, sensor_files)):
        model = augenc.fit(source, tmp_path / name, probe=True)
        result, own = augenc.evaluate(model, data=data)["model"], augenc.load_model(model)
        assert result["learned"] == (0 if name == "video" else sum(own.facts["samples_per_class"]))
        assert f"right on {result['top1']:.0%}" in cli("evaluate", model, "--data", data).stdout
    assert "Name the files as --data" in cli("evaluate", model).stderr


def test_the_report_shows_mistakes_and_keeps_labels_as_text(model, tmp_path):
    page = augenc.write_report(model, tmp_path / "a.html", data=arrays(*waves(list(RATES), 8, 1))).read_text()
    assert page.count("&lt;b&gt;buzz, taken for") >= 3 and "<b>buzz" not in page


EVENING = "2024-03-01T23:59:50.000"


def dated(seconds):
    return str(np.datetime64(EVENING) + np.timedelta64(int(1000 * seconds), "ms"))


@pytest.mark.parametrize(
    ("clock", "first", "days"),
    [
        (dated, EVENING, [10, 30]),
        (lambda t: dated(t) + "+02:00", EVENING + "+02:00", [10, 30]),
        (lambda t: f"{1709337590000 + 1000 * t:.0f}", EVENING + "+00:00", [10, 30]),
        (lambda t: f"{t + 5:.2f}", None, []),
    ],
)
def test_a_timeline_has_the_recordings_own_times_and_a_summary(clock, first, days, model, tmp_path):
    times = np.r_[np.arange(1000), 360_000 + np.arange(1000)] / 50 + 1e-6
    lines = (f"{clock(t)},{np.sin(4 * np.pi * t):.3f},{np.cos(4 * np.pi * t):.3f}" for t in times)
    (file := tmp_path / "night.csv").write_text("\n".join(["time,a,b", *lines]))
    spans = augenc.predict(model, file, tmp_path / "a.png", timeline=True)
    assert spans[0].get("start_time") == first and spans[-1]["end"] == pytest.approx(7220)
    assert not first or spans[-1]["end_time"].startswith("2024-03-02T02:00:10.000")
    rows = augenc.predict(model, file, timeline=True, summary=True)
    assert [(row["per"], row["label"]) for row in rows] == [
        (per, "slow") for per in ["class", "file"] + ["day"] * len(days)
    ]
    assert [row["seconds"] for row in rows] == pytest.approx([40, 40, *days]) and rows == summed_up(spans)
    assert _Scale(spans).place(7220) == pytest.approx(40 * 1.04)
