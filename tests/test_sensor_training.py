import csv
import json
import math
import shutil

import numpy as np
import pytest
import torch

import augenc
from augenc.evaluation.divisions import TEST_ALONE
from augenc.evaluation.run_data import evaluation_config
from augenc.evaluation.runner import score_run
from augenc.experiments import study, trials
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import assemble
from augenc.training.loop import Trainer
from helpers import built_ins, cli, losses, small_sensor_config, write_toml

CPC = {"augmentations": [], "backbone": {"name": "conv_gru", "width": 4, "hidden": 16}, "objective": {"name": "cpc"}}


def pair(table, batch):
    views = augenc.Views([table | {"encode": True}], "sensor")
    first, second = views(batch)
    return (
        first.data,
        second.data,
        views.encoded[table["name"]].relative(first.params[table["name"]], second.params[table["name"]]),
    )


def test_one_rotation_turns_both_sensors_and_relative_leads_from_view_to_view():
    vectors = torch.randn(200, 5, 3)
    first, second, relative = pair({"name": "rotation", "degrees": 40}, vectors.repeat(1, 1, 2))
    torch.testing.assert_close(first[..., :3], first[..., 3:])
    torch.testing.assert_close(first[..., :3].norm(dim=2), vectors.norm(dim=2))
    torch.testing.assert_close(first[..., :3] @ relative["matrix"].mT, second[..., :3])
    assert 35 < torch.cosine_similarity(first[..., :3], vectors, dim=2).min().acos().rad2deg() <= 40.01


def test_channel_shuffle_keeps_each_sensor_together():
    first, second, relative = pair({"name": "channel_shuffle"}, torch.arange(6.0).expand(30, 2, 6))
    assert (first[..., 3:] - first[..., :3] == 3).all() and len(first[:, 0].unique(dim=0)) == 6
    assert (first[..., :3] @ relative["matrix"].float().mT).equal(second[..., :3])


def test_time_warp_keeps_the_ends_and_the_order():
    warped = pair({"name": "time_warp"}, torch.arange(50.0).expand(20, 50)[..., None])[0][..., 0]
    torch.testing.assert_close(warped[:, [0, -1]], torch.tensor([0.0, 49]).expand(20, 2))
    assert (warped.diff() > 0).all() and (warped - torch.arange(50)).abs().max() > 1


def test_noise_and_scaling_have_the_reported_strength():
    view, _ = augenc.Views([{"name": "scaling"}, {"name": "noise"}], "sensor")(torch.ones(4, 4000, 6))
    torch.testing.assert_close(view.data.mean(dim=1), view.params["scaling"]["log_gain"].exp(), atol=0.02, rtol=0)
    torch.testing.assert_close(view.data.std(dim=1).mean(dim=1), view.params["noise"]["sigma"], atol=0, rtol=0.05)


def test_data_that_is_all_for_testing_has_a_preview(sensor_files, tmp_path):
    shutil.copytree(sorted(sensor_files.iterdir())[0], tmp_path / "data" / "test" / "one")
    assert (
        augenc.preview(small_sensor_config(tmp_path / "data"), tmp_path / "views.png", count=1).stat().st_size > 10_000
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_sensor_plugin_trains_encoded(sensor_files, tmp_path, precision):
    config = small_sensor_config(sensor_files) | {
        "augmentations": [{"name": n, "encode": True} for n in built_ins("sensor")]
    }
    assert all(map(math.isfinite, losses(augenc.pretrain(config, tmp_path / "run", [f"train.precision={precision}"]))))
    assert augenc.preview(config, tmp_path / "views.png", count=1).stat().st_size > 10_000


def test_cpc_equals_a_loop_over_the_future_steps(sensor_files, monkeypatch):
    parts = assemble(augenc.load_config(small_sensor_config(sensor_files) | CPC), Registry())
    encoder, cpc, (view, _) = parts.encoder.eval(), parts.objective, parts.views(torch.randn(5, 50, 6))
    monkeypatch.setattr(torch, "randint", lambda *_: torch.tensor([9]))
    steps = encoder.backbone.encode_steps(encoder.normalize(view.data))
    context = encoder.backbone.gru(steps)[0][:, 9]
    maps = zip(cpc.predict.weight.chunk(28), cpc.predict.bias.chunk(28), strict=True)
    terms = [((context @ w.T + b) @ steps[:, 10 + k].T).log_softmax(dim=1).diag() for k, (w, b) in enumerate(maps)]
    torch.testing.assert_close(cpc(encoder, [view], None)["loss"], -torch.stack(terms).mean())


@pytest.mark.parametrize(("gap", "shared"), [(0, 6), (6, 0)])
def test_the_gap_hides_the_targets_from_the_context(sensor_files, gap, shared):
    parts = assemble(augenc.load_config(small_sensor_config(sensor_files) | CPC, {"objective.gap": gap}), Registry())
    backbone, x = parts.encoder.backbone.eval(), torch.randn(8, 50, 6, requires_grad=True)
    sides = parts.objective.divide(backbone, backbone.encode_steps(x), past=10)
    context_sees, targets_see = (
        torch.autograd.grad(side.sum(), x, retain_graph=True)[0].any(dim=2).any(dim=0) for side in sides
    )
    assert (context_sees & targets_see).sum() == shared


@pytest.mark.slow
def test_cpc_learns_and_refuses_what_it_cannot_use(sensor_files, tmp_path):
    config = small_sensor_config(sensor_files) | CPC
    assert (
        losses(
            augenc.pretrain(
                config,
                tmp_path,
                ["train.steps=80", "train.lr=0.01", "backbone.width=16", "backbone.dropout=0", "backbone.layers=1"],
            )
        )[-1]
        < math.log(16) - 0.5
    )
    for override, message in (("backbone.name=resnet1d", "such as conv_gru"), ("data.window=28", "do not fit")):
        with pytest.raises(augenc.AugencError, match=message):
            augenc.inspect(config, [override])


def test_embed_gives_a_row_per_file_or_per_window(sensor_run, sensor_files, tmp_path):
    file = sensor_files / "arch" / "0.csv"
    per_file, per_window = (
        augenc.embed(sensor_run, [file, sensor_files / "bowl"]),
        augenc.embed(sensor_run, file, per_window=True),
    )
    assert per_file["features"].shape == (6, 32)
    np.testing.assert_allclose(per_window["starts"], np.arange(10))
    np.testing.assert_allclose(per_window["features"].mean(axis=0), per_file["features"][0], atol=1e-5)
    raw = torch.tensor(np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(3, 9))).float()
    np.testing.assert_allclose(
        augenc.load(sensor_run)(raw[None, 50:100])[0].detach(), per_window["features"][1], atol=1e-4
    )
    (tmp_path / "bare.csv").write_text(
        "\n".join(",".join(line.split(",")[:2:-1]) for line in file.read_text().splitlines())
    )
    np.testing.assert_allclose(
        augenc.embed(sensor_run, tmp_path / "bare.csv", source_rate=50)["features"][0],
        per_file["features"][0],
        atol=1e-5,
    )


def test_seven_gains_out_of_seven():
    others = [("b",), ("c",), ("d",), ("b", "c"), ("b", "d"), ("c", "d"), ("b", "c", "d")]
    scores = {sets: {"a": 0.5} for sets in others} | {("a", *s): {"a": 0.51 + n / 100} for n, s in enumerate(others)}
    scores[("a",)] = {"a": 0.6}
    summary = study.summarize_target("a", scores, {sets: {"a": float(sets == ("b", "c"))} for sets in scores})
    assert summary["including_target"] == pytest.approx(
        {"pairs": 7, "gains": 7, "mean_gain": 0.04, "p_value": 0.015625}
    )
    assert summary["all_sets_share_of_best"] == pytest.approx(0.57 / 0.6)
    assert summary["ranking"][0] == {"sets": ["b", "c"], "macro_f1": 0.5, "val": 1}


@pytest.mark.slow
def test_a_study_writes_its_results_and_skips_what_is_finished(sensor_files, tmp_path, monkeypatch):
    sets = [{"kind": "sensor_table", "id": "a"}, {"kind": "sensor_table", "id": "b", "split_seed": 1}]
    config = small_sensor_config(sensor_files) | {"evaluate": {"protocols": ["knn"]}}
    config["data"] |= {"kind": "combined", "sets": sets}
    arguments = "study", write_toml(tmp_path / "study.toml", config), "--out", tmp_path / "out"
    assert "Wilcoxon" in cli(*arguments).stdout
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    rows = list(csv.reader((tmp_path / "out" / "results.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == ["pretrained_on", "a", "b", "a+b", "random_init"]
    run = Run.open(tmp_path / "out/runs/a", Registry())
    other_set = evaluation_config(run, {"data": {"kind": "sensor_table", "split_seed": 1}}, (), "cpu")
    direct = score_run(run, other_set, ["knn"], TEST_ALONE, baseline=False)
    assert float(rows[1][2]) == direct["knn"]["macro_f1"] and (tmp_path / "out" / "ranking.png").exists()
    on_val = augenc.evaluate(
        tmp_path / "out/runs/a", split="val", data={"data": {"kind": "sensor_table", "split_seed": 1}}, baseline=False
    )
    ranking = results["targets"]["b"]["ranking"]
    assert float(rows[1][4]) == on_val["knn"]["macro_f1"] and ranking[0]["val"] == max(row["val"] for row in ranking)
    monkeypatch.setattr(Trainer, "step", None)
    monkeypatch.setattr(trials, "score_run", None)
    assert json.loads(cli(*arguments, "--json").stdout) == results
    assert "train.steps (was 4, now 5)" in cli(*arguments, "--set", "train.steps=5").stderr
    monkeypatch.setattr(trials, "score_run", score_run)
    relabelled = shutil.copytree(sensor_files, tmp_path / "relabelled")
    for file in relabelled.glob("*/*.csv"):
        file.write_text(file.read_text().replace(f",{file.parent.name},", f",class{len(file.parent.name) % 2},"))
    assert json.loads(cli(*arguments, "--json", "--set", f"data.path={relabelled}").stdout) != results


@pytest.mark.slow
def test_a_leak_is_noticed_through_fine_tuning_and_at_another_rate(sensor_run, sensor_files, tmp_path, caplog):
    config, other = small_sensor_config(sensor_files), ["data.split_seed=1", "data.rate=25"]
    knn = augenc.evaluate(augenc.train(config, tmp_path / "a", other, start_from=sensor_run), ["knn"])["knn"]
    assert knn["pretrained_on"] == knn["samples"] == 40 and "trained at 50 Hz" in caplog.text
    backwards = {"data.channels": augenc.load(sensor_run).spec.channel_names[::-1]}
    with pytest.raises(augenc.AugencError, match="another order"):
        augenc.train(config, tmp_path / "b", backwards, start_from=sensor_run)
