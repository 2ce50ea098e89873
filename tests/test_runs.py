"""A run cannot be lost, and is never continued or reused as if nothing had changed."""

import errno
import json
import linecache
import shutil
import sys
from itertools import count

import cloudpickle
import pytest
import torch
from torch import nn

import augenc
from augenc import migrations
from augenc.config.resolve import resolve
from augenc.data.opening import open_dataset
from augenc.data.samples import digest
from augenc.experiments.runs import advance
from augenc.fitting.supervised import with_labels
from augenc.migrations import ChangedDefault
from augenc.models.tiny3d import Tiny3d
from augenc.plugin.registry import Registry
from augenc.plugin.source_hash import code_hashes, source_hash
from augenc.runs.checkpoint import Checkpoint
from augenc.runs.run import Run
from helpers import cli, losses, small_config, small_sensor_config, write_toml

NONE = torch.empty(0)


def paused(config, out, overrides=(), labelled=False):
    resolved, registry = resolve(config, overrides)
    return advance(Run(out, registry), with_labels(resolved, registry) if labelled else resolved, "", until=2)


def weights(run):
    return (run / "encoder.safetensors").read_bytes()


def same(ours, theirs):
    return all(map(torch.equal, ours.state_dict().values(), theirs.state_dict().values()))


def edit_record(run, change):
    table = json.loads((run / "config.json").read_text())
    change(table)
    (run / "config.json").write_text(json.dumps(table))


@pytest.fixture
def listed(videos, tmp_path):
    """A config, and a function that rewrites its manifest from the rows [path, label, split]."""
    root = shutil.copytree(videos, tmp_path / "data")
    rows = [
        [f.relative_to(root).as_posix(), f.parent.name, f.parent.parent.name] for f in sorted(root.glob("*/*/*.mp4"))
    ]

    def rewrite(change):
        (root / "index.csv").write_text("\n".join(map(",".join, [["path", "label", "split"], *change(rows)])))

    rewrite(list)
    return small_config(root / "index.csv", kind="manifest"), rewrite


@pytest.mark.parametrize("start", [augenc.pretrain, augenc.train])
def test_moved_and_resorted_data_resumes_to_the_same_weights(start, listed, tmp_path):
    config, rewrite = listed
    whole = start(config, tmp_path / "whole")
    parts = paused(config, tmp_path / "parts", labelled=start is augenc.train)
    rewrite(reversed)
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert weights(start(config, parts, {"data.path": moved / "index.csv"}, resume=True)) == weights(whole)


@pytest.mark.parametrize(
    ("relabel", "message"),
    [
        (lambda path, label: label.replace("red", "amber"), "gone: red; new: amber"),
        (lambda path, label: {"red": "blue", "blue": "red"}.get(label, label), "train/blue/0.mp4 from 'blue' to 'red'"),
        (lambda path, label: "red" if path == "train/green/3.mp4" else label, r"\(train/green/3.mp4 from 'green'"),
    ],
)
def test_other_labels_are_refused_by_name(relabel, message, listed, tmp_path):
    config, rewrite = listed
    run = paused(config, tmp_path / "run", labelled=True)
    before = (run / "config.json").read_bytes()
    rewrite(lambda rows: [[path, relabel(path, label), split] for path, label, split in rows])
    with pytest.raises(augenc.AugencError, match=message):
        augenc.train(config, run, resume=True, accept_changes=True)
    assert (run / "config.json").read_bytes() == before


def test_changed_files_are_named_and_can_be_accepted(videos, tmp_path):
    root = shutil.copytree(videos, tmp_path / "data")
    run = paused(config := small_config(root), tmp_path / "run")
    before = open_dataset(Registry(), resolve(config)[0].data).open().pretraining
    (root / "train/red/0.mp4").unlink()
    (root / "test/red/6.mp4").replace(root / "train/red/1.mp4")
    (root / "test/blue/7.mp4").replace(root / "train/blue/new.mp4")
    arguments = "pretrain", write_toml(tmp_path / "config.toml", config), "--out", run, "--resume"
    message = " ".join(cli(*arguments).stderr.split())
    assert "changed: train/red/1.mp4; missing: train/red/0.mp4; added: train/blue/new.mp4" in message
    assert "--accept-changes" in message and len(losses(run)) == 2
    assert cli(*arguments, "--accept-changes").exit_code == 0 and len(losses(run)) == 4
    assert Run(run).record.accepted_changes == [
        {"step": 2, "changed": ["train/red/1.mp4"], "missing": ["train/red/0.mp4"], "added": ["train/blue/new.mp4"]}
    ]
    assert Run(run).trained_on(before).all() and cli(*arguments).exit_code == 0


def test_a_deleted_checkpoint_costs_no_encoder(config, tmp_path):
    finished, unfinished = augenc.train(config, tmp_path / "finished"), paused(config, tmp_path / "unfinished")
    scores, kept = augenc.evaluate(finished, ["classifier"], baseline=False), (weights(finished), weights(unfinished))
    history = (finished / "metrics.jsonl").read_bytes()
    for run in (finished, unfinished):
        (run / "checkpoint.safetensors").unlink()
    augenc.train(config, finished, resume=True)
    with pytest.raises(augenc.AugencError, match="overwrite the encoder of step 2 of 4"):
        augenc.pretrain(config, unfinished, resume=True)
    assert (weights(finished), weights(unfinished)) == kept and (finished / "metrics.jsonl").read_bytes() == history
    assert augenc.evaluate(finished, ["classifier"], baseline=False) == scores


def test_an_encoder_that_a_kill_left_behind_its_checkpoint_catches_up(config, run, tmp_path):
    behind = weights(paused(config, tmp_path))
    augenc.pretrain(config, tmp_path, resume=True)
    (tmp_path / "encoder.safetensors").write_bytes(behind)
    assert weights(augenc.pretrain(config, tmp_path, resume=True)) == weights(run)


def test_a_stored_config_without_newer_keys_resumes_and_is_fine_tuned(config, run, tmp_path):
    def forget(table):
        del table["backbone"]["width"], table["data"]["center_crop"], table["objective"]["guards"]["bits"]
        del table["augmentations"][1]["area"], table["train"]["warmup"]

    del config["backbone"]["width"]
    edit_record(old := paused(config, tmp_path / "old"), forget)
    assert len(losses(augenc.train(config, tmp_path / "tuned", start_from=old))) == 4
    with pytest.raises(augenc.AugencError, match=r"center_crop \(was None, now 0.5\)"):
        augenc.pretrain(config, old, ["data.center_crop=0.5"], resume=True)
    assert len(losses(augenc.pretrain(config, old, resume=True))) == 4


@pytest.mark.parametrize("is_new_key", [False, True])
def test_a_run_keeps_a_default_that_has_changed(is_new_key, config, tmp_path, monkeypatch):
    earlier = {"objective.temperature": 0.5}
    whole, old = augenc.pretrain(config, tmp_path / "whole", earlier), paused(config, tmp_path / "old", earlier)
    if is_new_key:
        edit_record(old, lambda table: table["objective"].pop("temperature"))
    monkeypatch.setattr(migrations, "CHANGED_DEFAULTS", [ChangedDefault("objective.temperature", 0.5, 0.1, "cate")])
    assert weights(augenc.pretrain(config, old, resume=True)) == weights(whole)


def test_a_run_knows_its_start_and_what_it_has_seen(config, run, tmp_path, monkeypatch):
    still = augenc.pretrain(config, tmp_path / "still", ["train.lr=1e-30", "train.steps=1"])
    seeded = Run(run).starting_encoder()
    assert all(torch.allclose(a, b) for a, b in zip(seeded.parameters(), augenc.load(still).parameters(), strict=True))
    assert Run(run).record.start == "random" and not same(seeded, augenc.load(run))

    subset = shutil.copytree(config["data"]["path"], tmp_path / "data", ignore=shutil.ignore_patterns("[0-2].mp4"))
    tuned = Run(augenc.train(config, tmp_path / "tuned", {"data.path": subset}, start_from=run))
    assert tuned.record.start == "run" and same(tuned.starting_encoder(), augenc.load(run))
    again = Run(augenc.train(config, tmp_path / "again", {"data.path": subset}, start_from=tuned.path))
    samples = Run(run).sample_list()
    assert again.trained_on(samples).all() and again.saw_labels_of(samples).sum() == 9
    assert not Run(run).saw_labels_of(samples).any()

    monkeypatch.setattr(Tiny3d, "load_pretrained", lambda self: nn.init.constant_(next(self.parameters()), 0.25))
    published = Run(augenc.pretrain(config, tmp_path / "published"))
    assert published.record.start == "pretrained" and (next(published.starting_encoder().parameters()) == 0.25).all()


def test_optimiser_state_follows_names_into_other_groups(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    first, second = torch.optim.Adam(model.parameters()), torch.optim.Adam(reversed(list(model.parameters())))
    model(torch.rand(3, 2)).square().sum().backward()
    first.step()
    Checkpoint.write(tmp_path / "checkpoint", 1, model, first, unscaled := torch.GradScaler("cpu", enabled=False))
    Checkpoint.read(tmp_path / "checkpoint").restore(model, second, unscaled)
    assert all(torch.equal(first.state[p]["exp_avg"], second.state[p]["exp_avg"]) for p in model.parameters())


def test_embedders_are_stored_by_any_id_and_numbered_ones_still_load():
    def head():
        steps = [{"name": "flip", "id": name, "encode": True} for name in ("type", "train", "0")]
        config = augenc.load_config(small_config("unused") | {"augmentations": steps})
        spec = augenc.InputSpec(modality="image", size=8)
        return augenc.Head(4, augenc.Views.from_choices(config.augmentations, spec, Registry(), 0).encoded)

    trained, fresh = nn.ModuleDict({"head": head()}), nn.ModuleDict({"head": head()})
    numbered = trained.state_dict()
    for number, name in enumerate(["0", "train", "type"]):
        assert any(f".of_{name}." in key for key in numbered)
        numbered = {key.replace(f".of_{name}.", f".{number}."): value for key, value in numbered.items()}
    fresh.load_state_dict(migrations.with_named_embedders(numbered, fresh))
    assert same(fresh, trained)


GAIN = """
import augenc

GAIN = {gain}

def louder(x):
    return x * GAIN

class Gain(augenc.Augmentation):
    name = "gain"

    def sample(self, shape, rng):
        return {{}}

    def apply(self, x, params):
        return louder(x)

@augenc.hookimpl
def augenc_augmentations():
    return [Gain]
"""


@pytest.fixture(params=["file", "package", "registered"])
def install_gain(request, tmp_path, monkeypatch):
    """A function that provides the plugin `gain` with some source, and returns the plugin files to name."""

    cells = count()

    def install(gain):
        source = GAIN.format(gain=gain)
        if request.param == "file":
            (tmp_path / "gain.py").write_text(source)
            return [str(tmp_path / "gain.py")]
        if request.param == "registered":
            cell = f"<cell {next(cells)}>"  # as IPython keeps a cell's source
            monkeypatch.setitem(linecache.cache, cell, (len(source), None, source.splitlines(keepends=True), cell))
            exec(compile(source, cell, "exec"), notebook := {"__name__": "notebook"})
            augenc.register(notebook["Gain"])
            return []
        files = {
            "gains/__init__.py": "from .amount import GAIN" + GAIN.format(gain="GAIN"),
            "gains/amount.py": f"GAIN = {gain}",
            "gains-1.dist-info/METADATA": "Name: gains\nVersion: 1",
            "gains-1.dist-info/entry_points.txt": "[augenc]\ngain = gains",
        }
        for name, text in files.items():
            (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        for module in ("gains", "gains.amount"):
            sys.modules.pop(module, None)
        return []

    return install


@pytest.mark.slow
@pytest.mark.parametrize("install_gain", ["file"], indirect=True)
def test_an_ablation_trains_again_only_what_a_changed_plugin_touches(install_gain, sensor_files, tmp_path):
    def ablate(gain):
        config = small_sensor_config(sensor_files) | {"plugins": install_gain(gain)}
        variants = {"gain": {"augmentations.gain.name": "gain"}}
        rows = augenc.ablate(config, tmp_path / "out", variants=variants, seeds=1, protocols=["knn"])["rows"]
        runs = [tmp_path / "out" / row["runs"][0] for row in rows]
        return [(run / "metrics.jsonl").read_text() for run in runs], runs[1]

    first, run = ablate(1)
    before = losses(run)
    assert ablate(1)[0] == first
    assert ablate(30)[0][0] == first[0] and losses(run) != before
    assert losses(run.parent / "outdated" / "seed0-1") == before


def test_a_plugins_hash_follows_its_source(install_gain):
    def hash_with(gain):
        return code_hashes(Registry(install_gain(gain)), [("augmentations", "gain")])

    assert hash_with(1) == hash_with(1) != hash_with(2)


def test_a_registered_class_with_a_closure_keeps_a_hash_of_its_own():
    def scale_by(factor):
        @augenc.register
        class Scale(augenc.Augmentation):
            name = "scale"

            def apply(self, x, params):
                return x * factor

        return source_hash(Scale), source_hash(cloudpickle.loads(cloudpickle.dumps(Scale)))

    first, second = scale_by(0.5), scale_by(0.6)
    assert len(set(first)) == 1 and first != second


def test_a_stored_runs_plugins_do_not_seem_edited(config, tmp_path, caplog):
    old = paused(config, tmp_path / "old")
    edit_record(old, lambda table: table.update(format_version=2, plugin_code={"backbones.tiny3d": "5a19f982afb7bea7"}))
    augenc.pretrain(config, old, resume=True)
    assert "has changed" not in caplog.text
    edit_record(old, lambda table: table["plugin_code"].update({"backbones.tiny3d": "edited"}))
    augenc.pretrain(config, old, resume=True)
    assert "The code of tiny3d has changed" in caplog.text


def test_a_run_that_knows_folders_of_frames_by_their_first_frame_recognises_them(tmp_path):
    for name in ("a/frame2.png", "a/frame10.png", "b/frame2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(name.encode())
    former, paths = digest(b"a/frame2.png12"), [tmp_path / "a", tmp_path / "b", tmp_path / "gone.mp4"]
    assert migrations.digests_as_stored(torch.arange(3), paths, torch.tensor([former])).tolist() == [former, 1, 2]


def test_a_figure_that_cannot_be_saved_costs_no_score(run, tmp_path, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = augenc.evaluate(run, ["knn", "confusion"], figures=tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", refuse)
    del expected["confusion"]["figure"]
    assert augenc.evaluate(run, ["knn", "confusion"], figures=tmp_path) == expected
    assert "Read-only file system" in caplog.text and "--figures" in caplog.text


def test_export_warns_of_an_unfinished_run_and_overwrites_none_of_it(config, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("augenc.inference.export._as_onnx", lambda encoder: b"")
    augenc.export(run := paused(config, tmp_path / "run"), tmp_path / "encoder.onnx")
    assert "at step 2 of 4" in caplog.text
    with pytest.raises(augenc.AugencError, match="part of the run"):
        augenc.export(run, run / "objective.safetensors")
