"""An automatic split that tests too few subjects gives way to cross-validation over all of them."""

import json
import re

import numpy as np
import pytest

import augenc
from augenc.evaluation.verdict import verdict_on
from augenc.fitting.cache import EncoderFeatures
from augenc.runs.run import Run

SIZES = [80, 20, 10, 4, 4, 2]
CONFIG = {
    "augmentations": [{"name": "noise"}],
    "backbone": {"name": "resnet1d", "width": 4},
    "train": {"steps": 1, "batch_size": 4, "precision": "fp32"},
    "evaluate": {"probe_loss": "squares", "rivals": {"names": ["forest"], "forest": {"trees": 3}}},
}


def recordings(sizes=SIZES, **columns):
    subjects = np.repeat([f"s{n}" for n in range(len(sizes))], sizes)
    labels = np.arange(len(subjects)) % 2
    x = np.random.default_rng(0).normal(size=(len(labels), 16, 2)) + 0.3 * labels[:, None, None]
    return augenc.from_arrays(x.astype(np.float32), labels, modality="sensor", subjects=subjects, **columns)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return augenc.pretrain(CONFIG, tmp_path_factory.mktemp("run"), data=recordings())


def test_all_subjects_are_scored_once_and_every_sample_counts_alike(pretrained, monkeypatch, caplog):
    encoded, encode = [], EncoderFeatures.encode
    monkeypatch.setattr(EncoderFeatures, "encode", lambda *a, **k: encoded.append(len(a[2])) or encode(*a, **k))
    results = augenc.evaluate(pretrained, ["linear", "rivals", "effective_rank"], data=recordings())
    linear, forest = results["linear"], results["rivals"]["scores"]["forest"]
    assert [(each["samples"], each["groups"]) for each in (linear, linear["random_init"], forest)] == [(120, 6)] * 3
    assert linear["top1"] == pytest.approx(sum(s["top1"] * s["samples"] for s in linear["per_subject"].values()) / 120)
    assert sum(encoded) == 2 * 120 and "cross_validated" not in results["effective_rank"]
    lead, *others = verdict_on(results, Run(pretrained)).lines
    assert "cross-validated in 5 folds, split by subject" in lead and not caplog.text
    assert sum("without their labels" in line for line in others) == 1


def test_no_fold_fits_or_tunes_on_the_subjects_that_it_scores_and_val_reads_no_test_subject(pretrained):
    seen = []

    class Spy(augenc.Protocol):
        name, modalities = "spy", {"sensor"}

        def run(self, task):
            seen.append(({*task.train.subjects, *task.val.subjects}, {*task.test.subjects}))
            return augenc.classification_scores(task.features(task.test)[:, :2], task.test.labels)

    augenc.register(Spy)
    augenc.evaluate(pretrained, ["spy"], data=recordings(), baseline=False)
    assert len(seen) == 5 and not any(known & scored for known, scored in seen)
    augenc.evaluate(pretrained, ["spy"], data=recordings(), baseline=False, split="val")
    assert set.union(*seen[5]).isdisjoint(augenc.load_split(pretrained, "test", data=recordings()).subjects)


@pytest.mark.parametrize(
    ("data", "keys", "subjects"),
    [
        (recordings(splits=["train"] * 114 + ["test"] * 6), {}, 2),
        (recordings(), {"data.test_subjects": ["s1"]}, 1),
        (recordings(), {"data.folds": 3}, 2),
        (recordings([6] * 13), {}, 3),
    ],
    ids=["given", "test_subjects", "folds", "enough subjects"],
)
def test_other_splits_are_kept(pretrained, data, keys, subjects):
    result = augenc.evaluate(pretrained, ["knn"], keys, data=data, baseline=False)["knn"]
    assert "cross_validated" not in result and len(result["per_subject"]) == subjects


def test_a_given_split_that_shares_subjects_is_called_that(pretrained):
    results = augenc.evaluate(pretrained, ["knn"], data=recordings(splits=["train", "train", "test"] * 40))
    assert results["knn"]["shared_subjects"] == 6 and results["knn"]["split_kind"] != "split by subject"
    assert "a score for known subjects" in " ".join(verdict_on(results, Run(pretrained)).lines)


def test_a_run_that_trained_on_labels_keeps_its_test_split_and_so_does_its_opponent(pretrained, tmp_path):
    supervised = augenc.train(CONFIG, tmp_path / "run", data=recordings())
    tested = len(augenc.load_split(supervised, "test", data=recordings()).labels)
    for one, other in ((pretrained, supervised), (supervised, pretrained)):
        result = augenc.evaluate(one, ["knn"], data=recordings(), against=other, baseline=False)["knn"]
        assert result["samples"] == result["against"]["samples"] == tested


def test_rows_of_an_ablation_are_scored_on_the_same_samples_if_one_trains_on_labels(tmp_path):
    variants = {"labels": {"objective.name": "supervised"}}
    report = augenc.ablate(
        CONFIG, tmp_path, variants=variants, seeds=1, split="test", protocols=["knn"], data=recordings()
    )
    assert [len(row["per_subject"]) for row in report["rows"]] == [1, 1] and report["split_kind"] == "split by subject"
    (tmp_path / "results.csv").write_text("my notes")
    with pytest.raises(augenc.AugencError, match="has changed since"):
        augenc.ablate(CONFIG, tmp_path, variants=variants, seeds=1, split="test", protocols=["knn"], data=recordings())


def test_a_card_counts_no_files_as_subjects(tmp_path):
    rng = np.random.default_rng(0)
    (folder := tmp_path / "tables").mkdir()
    for number in range(6):
        rows = [f"{step / 50},{'ab'[step // 64]},{rng.normal()}" for step in range(128)]
        (folder / f"{number}.csv").write_text("\n".join(["time,label,x", *rows]))
    data = {"kind": "sensor_table", "path": str(folder), "subject_column": "", "rate": 50, "window": 16}
    model = augenc.fit(augenc.pretrain(CONFIG | {"data": data}, tmp_path / "run"), tmp_path / "model", probe=True)
    card = (model / "README.md").read_text(encoding="utf-8")
    assert "split by file (" in card and not re.search(r"\d subjects", card)


def test_the_card_has_the_score_of_evaluate_and_says_what_it_is(pretrained, tmp_path):
    model = augenc.fit(pretrained, tmp_path / "model", data=recordings(), probe=True)
    linear = augenc.evaluate(pretrained, ["linear"], data=recordings(), baseline=False)["linear"]
    scores = json.loads((model / "model.json").read_text(encoding="utf-8"))["facts"]["scores"]
    assert (scores["top1"], scores["interval"]) == (linear["top1"], linear["interval"]) and "per_subject" not in scores
    assert "cross-validated over all 6 subjects" in (model / "README.md").read_text(encoding="utf-8")
