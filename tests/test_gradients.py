import json
from functools import partial

import pytest
import torch

import augenc
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble
from augenc.training.batches import Feed
from augenc.training.gradients import Gradients
from helpers import built_ins, cli, losses, random_clips, small_sensor_config, write_toml


def after_one_step(config, overrides, fixed_statistics=False):
    """The loss, every gradient, the buffers, and the most bytes that were held for the backward pass."""
    config = augenc.load_config(config, overrides)
    parts = assemble(config := augenc.load_config(config, {"objective.twin": 0}), Registry())
    for module in parts.encoder.modules():
        if fixed_statistics and isinstance(module, torch.nn.BatchNorm3d):
            module.eval()
    batch, held = next(Feed(parts.samples, parts.views, config.train.batch_size, 2).batches(range(1), 0)), [0]

    def pack(tensor):
        held[-1] += tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: held.append(0) or tensor):
        loss = Gradients(parts.encoder, parts.objective, parts.views, config.train)(batch, 1)["loss"]
    gradients = [p.grad for model in (parts.encoder, parts.objective) for p in model.parameters()]
    return loss, gradients, {k: v for k, v in parts.encoder.named_buffers() if "running" in k}, max(held)


RMS = {"augmentations.rms.name": "rms", "augmentations.rms.encode": True, "data.size": 32}


@pytest.mark.parametrize("size", [2, 4])
def test_gradient_caching_gives_the_whole_batchs_gradients_in_less_memory(size, config):
    changes = RMS | {"train.batch_size": 13}
    whole, cached = (after_one_step(config, changes | more, True) for more in ({}, {"train.micro_batch": size}))
    torch.testing.assert_close(cached[:2], whole[:2], atol=5e-5, rtol=1e-3)  # sums in another order
    assert cached[3] < 0.5 * whole[3]


@pytest.mark.slow
def test_one_micro_batch_replays_dropout_and_counts_its_statistics_once(sensor_files):
    config = small_sensor_config(sensor_files)
    for backbone in (config["backbone"], {"name": "conv_gru", "width": 4, "hidden": 8, "dropout": 0.5}):
        config["backbone"] = backbone
        torch.testing.assert_close(after_one_step(config, ["train.micro_batch=16"])[:3], after_one_step(config, [])[:3])


@pytest.mark.parametrize("position", ["branch", "output"])
@pytest.mark.parametrize("backbone", ["tiny3d", "slow_r18"])
def test_recomputing_changes_nothing_but_the_memory(backbone, position, config):
    config["backbone"] = {"name": backbone, "width": 4}
    changes = RMS | {"augmentations.rms.position": position}
    kept, recomputed = (after_one_step(config, changes | {"train.recompute": on}) for on in (False, True))
    torch.testing.assert_close(recomputed[:3], kept[:3])
    assert recomputed[3] < kept[3]


def test_a_compiled_encoder_is_traced_once_for_each_backbone_and_saved_plain(config, run, tmp_path, monkeypatch):
    graphs = []
    tracing = partial(torch.compile, backend=lambda graph, inputs: graphs.append(graph) or graph)  # needs no g++
    monkeypatch.setattr(torch, "compile", tracing)
    assert losses(augenc.pretrain(config, tmp_path, ["train.compile=true"])) == pytest.approx(losses(run), abs=1e-4)
    assert len(graphs) == 2 and augenc.load(tmp_path).state_dict().keys() == augenc.load(run).state_dict().keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["train.compile=true", "augmentations.rms.name=rms"], "'rms' acts inside the backbone"),
        (["objective.name=cpc", "backbone.name=conv_gru", "train.micro_batch=4"], "cannot be divided"),
        (["train.compile=true", "train.recompute=true"], "do not work together"),
    ],
)
def test_what_cannot_be_combined_is_refused(changes, message, sensor_files, tmp_path):
    with pytest.raises(augenc.AugencError, match=message):
        augenc.pretrain(small_sensor_config(sensor_files), tmp_path / "run", changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("modality", ["video", "image", "sensor"])
def test_views_and_loss_never_read_a_value_from_the_device(modality):
    """The meta device holds no values, so whatever would make a GPU wait, or mixes devices, fails on it."""
    names = [name for stage in ("time", "input") for name in built_ins(modality, stage)]
    layout = {"video": {"size": 16, "frames": 4}, "image": {"size": 16}, "sensor": {"frames": 20}}[modality]
    views = augenc.Views([{"name": name, "encode": True} for name in names], modality, **layout)
    batch = {"video": random_clips(6, 12, 3, 24, 32), "image": random_clips(6, 3, 24, 32)}.get(modality)
    first, second = views((torch.randn(6, 60, 6) if batch is None else batch).to("meta"))
    head = augenc.Head(8, views.encoded).to("meta")
    features = (view.data.flatten(1)[:, :8] for view in (first, second))
    augenc.cate_loss(head, *features, first.params, second.params).backward()
    assert first.data.is_meta and all(parameter.grad.is_meta for parameter in head.parameters())


def test_bench_accounts_for_a_step_and_points_at_a_cache_that_is_too_small(config, tmp_path):
    file = write_toml(tmp_path / "config.toml", config)
    small = "--set", "data.cache_gb=0", "--set", f"data.cache_dir={tmp_path / 'cache'}"
    report = json.loads(cli("bench", file, "--steps", 2, "--json", *small).stdout)
    assert list(report["seconds"]) == ["data", "views", "forward", "backward", "optimizer"]
    assert all(report["seconds"].values()) and report["cached"] == 0 and "data.cache_gb" in report["advice"][0]
    assert "spares that for 100% of the files" in cli("bench", file, "--steps", 1).stdout
