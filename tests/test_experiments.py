import csv
import json
import statistics

import pytest

import augenc
from augenc.config.resolve import resolve
from augenc.experiments.runs import advance
from augenc.experiments.variants import encoding_variants, left_out_variants, parse_grid, parse_variants
from augenc.modalities.generated import write_sample_data
from augenc.runs.run import Run
from augenc.training.loop import Trainer
from helpers import cli, losses, small_sensor_config, write_toml


@pytest.fixture
def sensor_config(sensor_files):
    return small_sensor_config(sensor_files) | {"augmentations": [{"name": "noise"}, {"name": "scaling"}]}


@pytest.mark.slow
def test_an_ablation_pairs_seeds_matches_plain_runs_and_continues(sensor_config, tmp_path, monkeypatch):
    file, out = write_toml(tmp_path / "config.toml", sensor_config), tmp_path / "out"
    arguments = "ablate", file, "--out", out, "--seeds", 2, "--protocol", "knn"
    assert "paired" in cli(*arguments).stdout
    report = json.loads((out / "results.json").read_text())
    names = ["nothing encoded", "noise", "scaling", "noise + scaling", "without noise", "without scaling"]
    assert [row["name"] for row in report["rows"]] == names
    assert report["rows"][-1]["augmentations"] == {"noise": "applied", "scaling": "off"}
    baseline, _, scaling, *_ = (row["scores"]["knn macro_f1"] for row in report["rows"])
    alone = augenc.pretrain(sensor_config, tmp_path / "alone", ["augmentations.scaling.encode=true", "train.seed=1"])
    direct = augenc.evaluate(alone, ["knn"], split="val")["knn"]
    assert scaling["values"][1] == direct["macro_f1"]
    assert scaling["random_init"]["values"][1] == direct["random_init"]["macro_f1"]
    gaps = [a - b for a, b in zip(scaling["values"], baseline["values"], strict=True)]
    assert scaling["difference"]["std"] == pytest.approx(statistics.stdev(gaps))
    lines = list(csv.reader((out / "results.csv").read_text().splitlines()))
    assert ["scaling", "knn macro_f1", str(scaling["mean"])] in [line[:3] for line in lines]
    monkeypatch.setattr(Trainer, "step", None)
    assert json.loads(cli(*arguments, "--json").stdout) == report


@pytest.mark.slow
def test_a_grid_gives_the_same_rows_in_several_processes(sensor_config, tmp_path):
    rows = {"grid": {"train.lr": [1e-3, 1e-2]}, "variants": {"wide": {"backbone.width": 16}}}
    one, two = (
        augenc.ablate(sensor_config, tmp_path / str(jobs), **rows, seeds=1, protocols=["knn"], jobs=jobs)["rows"]
        for jobs in (1, 2)
    )
    assert [row["name"] for row in one] == ["train.lr=0.001", "train.lr=0.01", "wide"]
    for first, second in zip(one, two, strict=True):
        expected = losses(tmp_path / "1" / first["runs"][0])
        assert losses(tmp_path / "2" / second["runs"][0]) == pytest.approx(expected, rel=1e-3)


def test_rows_name_all_that_they_encode_and_include_the_configs_own(config):
    assert [row.name for row in encoding_variants(*resolve(config), ["flip"])] == [
        "time_shift + crop",
        "time_shift + crop + flip",
    ]
    config["augmentations"] += [{"name": "blur"}, {"name": "grayscale"}]
    names = [row.name for row in encoding_variants(*resolve(config))]
    assert len(names) == 8 and "time_shift + crop" in names


def test_a_row_without_an_augmentation_changes_the_first_row_and_never_leaves_none(sensor_config):
    config, registry = resolve(sensor_config, ["augmentations.scaling.encode=true"])
    first = encoding_variants(config, registry, ["noise"])[0]
    (row,) = left_out_variants(config, registry, first, ["noise"])
    changed = augenc.load_config(config, row.overrides).augmentations
    assert row.name == "without noise" and [(c.p, c.encode) for c in changed] == [(0, False), (1, True)]
    assert not left_out_variants(config, registry, row)


@pytest.mark.slow
def test_random_weights_get_each_rows_own_head(sensor_config, tmp_path):
    rows = augenc.ablate(sensor_config, tmp_path, encode=["noise"], seeds=1, protocols=["token_reliance"])["rows"]
    assert "random_init" in rows[1]["scores"]["token_reliance encodings noise shortcut"]


@pytest.mark.parametrize(("change", "clock"), [({"data.fps": 10}, (10, None)), ({"data.frames": 16}, (None, 48))])
def test_init_fits_its_suggestions_to_what_is_given(change, clock, videos, tmp_path):
    data = augenc.load_config(augenc.init(videos, tmp_path / "config.toml", change, offline=True)).data
    assert (data.fps, data.resample) == clock


def test_grids_and_variants_are_read_as_typed():
    assert parse_grid(["a.b=1e-3, 2", "c=[1,2],[3,4]", "d=sign,full"]) == {
        "a.b": [0.001, 2],
        "c": [[1, 2], [3, 4]],
        "d": ["sign", "full"],
    }
    assert parse_variants(['q: a.b=["knn", "mlp"] c.d="my clips"']) == {"q": {"a.b": ["knn", "mlp"], "c.d": "my clips"}}
    assert parse_variants(["plain: a=false b=[1,2]", "c=cuda:0"]) == {
        "plain": {"a": False, "b": [1, 2]},
        "c=cuda:0": {"c": "cuda:0"},
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--encode", "nois"], "noise"),
        (["--grid", "train.lrr=1,2"], "train.lrr"),
        (["--grid", "train.lr"], "Cannot read --grid"),
        (["--grid", "train.lr=1,1"], "Two rows"),
        (["--seeds", "100000000"], "limit is 1,000"),
        (["--protocol", "liner"], "linear"),
        (["--protocol", "early_action"], "sensor"),
        (["--variant", "a: train.lr=1", "--variant", "a: train.lr=2"], "Two rows"),
        (["--encode", "noise", "--set", "objective.name=supervised"], "uses no encodings"),
    ],
)
def test_a_bad_ablation_is_refused_before_any_work(arguments, message, sensor_config, tmp_path):
    result = cli("ablate", write_toml(tmp_path / "c.toml", sensor_config), "--out", tmp_path / "out", *arguments)
    assert result.exit_code and message in result.stderr and not (tmp_path / "out").exists()


def test_a_paused_run_ends_where_an_unbroken_one_does(config, run, tmp_path):
    for until in (2, None):
        advance(Run(tmp_path), augenc.load_config(config), "", until)
    assert losses(tmp_path) == losses(run)


@pytest.mark.parametrize("modality", ["video", "image", "sensor"])
@pytest.mark.slow
def test_the_config_from_init_trains_and_evaluates_unedited(modality, tmp_path):
    write_sample_data(tmp_path / "data", modality)
    arguments = "--out", tmp_path / "first.toml", "--minutes", 0.005, "--offline"
    assert cli("init", tmp_path / "data", *arguments).exit_code == 0
    assert 'path = "data' in (tmp_path / "first.toml").read_text()
    run = augenc.pretrain(tmp_path / "first.toml", tmp_path / "run", {"train.steps": 80, "train.log_every": 1})
    results = augenc.evaluate(run, (), {"evaluate.rivals.names": ["forest" if modality == "sensor" else "raw_frames"]})
    assert augenc.load(run).spec.modality == modality and set(results) == {"linear", "knn", "rivals"}
    # A smoothed loss cannot fall far, so `diet` is judged by how often it is wrong.
    history = [1 - row["accuracy"] if "accuracy" in row else row["loss"] for row in Run(run).metrics()]
    assert statistics.fmean(history[-20:]) < 0.8 * statistics.fmean(history[:5])  # single batches are noisy


@pytest.mark.parametrize(
    ("folder", "kind"), [("utd_mhad_depth", "manifest"), ("usc_had", "usc_had"), ("cifar10_subset", "folder")]
)
def test_init_recognises_downloads(folder, kind, real_data, tmp_path):
    assert augenc.load_config(augenc.init(real_data / folder, tmp_path / "first.toml", offline=True)).data.kind == kind
