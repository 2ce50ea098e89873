import json

import numpy as np
import pytest
import torch

import augenc
from augenc.data.target import Classes
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import result_of, with_intervals
from augenc.experiments.ablation import Repeats, best_rival, protocol_scores
from augenc.report.summaries import summary
from augenc.training.loop import Trainer
from helpers import cli, small_sensor_config, write_toml
from test_folds import write_table


@pytest.mark.slow
def test_leaving_each_subject_out_matches_a_plain_run_and_continues(tmp_path, monkeypatch):
    config = small_sensor_config(write_table(tmp_path / "t.csv", "abc"))
    arguments = ["ablate", write_toml(tmp_path / "c.toml", config), "--out", tmp_path / "out", "--folds", "subjects"]
    arguments += ["--seeds", 1, "--protocol", "knn", "--variant", "quiet: augmentations.noise.p=0"]
    arguments += ["--variant", "told: augmentations.noise.encode=true"]
    shown = cli(*arguments).stdout
    assert "3 folds, one seed, on the test split" in shown and "per subject" in shown
    report = json.loads((tmp_path / "out/results.json").read_text())
    assert [row["augmentations"]["noise"] for row in report["rows"]] == ["applied", "off", "encoded"]
    plain = augenc.evaluate(augenc.pretrain(config, tmp_path / "plain", ["data.folds=3", "data.fold=2"]), ["knn"])[
        "knn"
    ]
    row, (subject,) = report["rows"][0], plain["per_subject"]
    assert row["scores"]["knn macro_f1"]["per_fold"][2] == plain["macro_f1"] and list(row["per_subject"]) == list("abc")
    assert row["per_subject"][subject]["knn top1"] == plain["top1"]
    assert set(row["scores"]) == {"knn top1", "knn top5", "knn macro_f1"}
    monkeypatch.setattr(Trainer, "step", None)
    assert json.loads(cli(*arguments, "--json").stdout) == report


def test_a_supervised_row_scores_at_chance_on_noise_without_a_validation_split(tmp_path):
    rng = np.random.default_rng(0)
    labels, splits = np.arange(120) % 2, ["train"] * 110 + ["test"] * 10
    data = augenc.from_arrays(rng.normal(size=(120, 32, 3)), labels, modality="sensor", splits=splits)
    train = {"steps": 60, "batch_size": 44, "lr": 0.01, "log_every": 1, "precision": "fp32"}
    config = {"backbone": {"name": "resnet1d", "width": 8}, "objective": {"name": "supervised"}, "train": train}
    report = augenc.ablate(config, tmp_path, data=data, grid={"train.seed": [0]}, seeds=1, protocols=["knn"])
    (row,) = report["rows"]
    last = json.loads((tmp_path / row["runs"][0] / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["accuracy"] > 0.95 and report["val_share"] == 0.2
    assert row["scores"]["knn top1"]["mean"] < 0.5 + 1.96 * 0.5 / 22**0.5


def answering(right, count=100):
    """A result with the first `right` samples right."""
    labels = torch.arange(count) % 2
    answers = torch.where(torch.arange(count) < right, labels, 1 - labels)
    return with_intervals(result_of(Predictions.of(Classes.numbered(2), torch.eye(2)[answers], labels)))


def report_of(first, second, **opponents):
    baselines = Repeats([{name: answering(right) for name, right in opponents.items()}] * len(first))
    rival = best_rival(Repeats([{"scores": {"weak": answering(55), "forest": answering(99)}}] * len(first)), "top1")
    runs = [Repeats([answering(right) for right in row]) for row in (first, second)]
    rows = [
        {"name": name, "warnings": [], "seconds": 1, "runs": first, "per_subject": {}, "augmentations": {}}
        | {"scores": {"linear top1": protocol_scores(own, against, baselines, rival)["top1"]}}
        for name, own, against in zip("ab", runs, (None, runs[0]), strict=True)
    ]
    return {"kind": "ablation", "split": "val", "seeds": len(first), "measures": ["linear top1"], "rows": rows}


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ([60, 61, 62], [80, 82, 81], "is better than 'a'"),
        ([60, 61, 62], [62, 63, 64], "cannot be told from 'a'"),  # on every seed, but by two samples
        ([60, 61, 62], [95, 62, 90], "cannot be told from 'a'"),  # by many samples, but not on every seed
        ([60], [90], "cannot be told from 'a'"),
        ([60, 61, 62], [50, 51, 52], "No variant beats"),
    ],
)
def test_a_variant_is_better_only_beyond_both_seeds_and_samples(first, second, said):
    assert said in summary(report_of(first, second, random_init=50))[1][0]


def test_the_verdict_is_against_the_starting_weights_and_the_best_rival():
    report = report_of([60, 61, 62], [80, 82, 81], random_init=50, start=95)
    (table,), (_, start, rival) = summary(report)
    assert "worse than starting weights (-14.0" in start and "worse than the best rival, forest (-18.0" in rival
    assert "starting weights" in table.columns and table.rows[-1][:2] == ["best rival: forest", "0.990 ± 0.000"]


def test_the_results_of_a_study_ranked_by_test_scores_still_make_a_page(tmp_path):
    ranking = [{"sets": sets, "macro_f1": score} for sets, score in ((["a", "b"], 0.9), (["a"], 0.8), (["b"], 0.7))]
    including = {"pairs": 1, "gains": 1, "mean_gain": 0.2, "p_value": 1.0}
    target = {"ranking": ranking, "range": 0.2, "all_sets_share_of_best": 1.0, "including_target": including}
    report = {"kind": "study", "protocol": "mlp", "measure": "macro_f1", "steps": 4}
    (tmp_path / "results.json").write_text(json.dumps(report | {"targets": {"a": target | {"random_init": 0.5}}}))
    assert "the test split prefers a + b" in augenc.write_report(tmp_path, tmp_path / "page.html").read_text()
