"""What a step asks of a GPU, on torch's meta device; precisions; and the choice of a device."""

import logging
from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import augenc
from augenc import devices
from augenc.devices import sent
from augenc.experiments import runs
from augenc.runs.run import Run
from augenc.tensor_files import read_tensors
from augenc.training import batches, loop
from helpers import encoder_of, losses, trainer_for

META = torch.device("meta")
ALL_ENCODED = [{"name": name, "encode": True} for name in ("time_shift", "crop", "flip", "color_jitter", "blur")]


class Traffic(TorchDispatchMode):
    """Counts copies to and from the meta device. It holds no values, so a read gives ones."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, aten = kwargs or {}, torch.ops.aten
        if func is aten._local_scalar_dense.default and args[0].is_meta:
            self.counts["reads"] += 1
            return 1
        if func is aten._to_copy.default and (target := kwargs.get("device", args[0].device)) != args[0].device:
            if target != META:
                self.counts["reads"] += 1
                return torch.ones(args[0].shape, dtype=args[0].dtype)
            self.counts["copies" if kwargs.get("non_blocking") else "blocking copies"] += 1
        if func is aten.copy_.default and args[0].device != args[1].device:
            self.counts["blocking copies"] += 1
        return func(*args, **kwargs)


@pytest.mark.parametrize(
    ("changes", "copies"),
    [
        ({"augmentations": [{"name": each["name"]} for each in ALL_ENCODED]}, 2),  # the pixels, and all parameters
        ({"augmentations": [*ALL_ENCODED, {"name": "gamma"}]}, 5),  # and the tokens, and the twin's two
        ({"augmentations": ALL_ENCODED, "objective.name": "byol"}, 5),
    ],
)
def test_a_step_has_a_few_copies_that_do_not_block_and_one_read(changes, copies, config, monkeypatch):
    monkeypatch.setattr(loop, "choose_device", lambda name: META)
    trainer, samples = trainer_for(config, changes | {"train.optimizer": "sgd"})
    batch = next(trainer.batches(samples, range(1)))
    with Traffic() as traffic:
        trainer.step(batch, 1, 0.01)
    assert traffic.counts == {"copies": copies, "reads": 1}


def test_tensors_of_any_type_and_shape_travel_together(monkeypatch):
    monkeypatch.setattr("augenc.devices.uploaded", lambda staged, device: staged.clone())
    tree = {"a": [torch.tensor([True, False, True]), torch.rand(2, 3).T], "b": (torch.tensor(7), torch.empty(0), "c")}
    moved = sent(tree, META)
    torch.testing.assert_close([*moved["a"], *moved["b"][:2]], [*tree["a"], *tree["b"][:2]])
    assert moved["a"][0].untyped_storage().data_ptr() == moved["b"][0].untyped_storage().data_ptr()


def test_large_batches_are_read_by_all_workers_but_not_far_ahead(config, run, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BYTES_AHEAD", 1)
    drawn, real = [], augenc.Views.draw
    monkeypatch.setattr(augenc.Views, "draw", lambda *given, **keys: drawn.append(1) or real(*given, **keys))
    trainer, samples = trainer_for(config, {"train.workers": 4, "objective.twin": 0})
    drawn.clear()
    assert [len(drawn) for _ in trainer.batches(samples, range(5))] == [1, 3, 4, 5, 5]
    assert losses(augenc.pretrain(config, tmp_path, {"train.workers": 4})) == losses(run)


@pytest.mark.parametrize("micro_batch", [None, 3])
def test_fp16_scales_its_loss_and_resumes_exactly(micro_batch, config, run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "augenc")
    config = augenc.load_config(config, {"train.precision": "fp16", "train.micro_batch": micro_batch, "train.steps": 8})
    whole = augenc.pretrain(config, tmp_path / "whole")
    runs.advance(Run(tmp_path / "paused"), config, "", until=3)
    assert losses(augenc.pretrain(config, tmp_path / "paused", resume=True)) == losses(whole)
    state = read_tensors(whole / "checkpoint.safetensors")
    assert 1 < state["scaler.scale"] < 2**16  # the first steps overflow, and are skipped
    assert 0 < state["optimizer.objective.head.out.weight.step"] < 8
    assert micro_batch or losses(whole)[0] == pytest.approx(losses(run)[0], rel=0.01)
    assert "Training on cpu" in caplog.text and "in fp16." in caplog.text


def test_the_gru_is_outside_autocast():
    encoder = encoder_of({"name": "conv_gru", "width": 2, "hidden": 4}, augenc.InputSpec(modality="sensor", frames=8))
    with torch.autocast("cpu", torch.bfloat16):
        assert encoder(torch.randn(2, 8, encoder.spec.channels)).dtype == torch.float32


def test_a_gpu_that_torch_cannot_run_is_not_picked(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_startup_error", lambda device: "no kernel image is available")
    assert devices.choose_device("auto").type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(augenc.AugencError, match=r"no kernel image .* Install a build"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(("capability", "precision"), [((6, 1), "fp32"), ((7, 5), "fp16"), ((8, 0), "bf16")])
def test_the_precision_follows_the_gpu(capability, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert devices.choose_precision("auto", torch.device("cuda")) == precision


def test_mps_is_accepted_where_there_is_one(config, monkeypatch):
    name = augenc.load_config(config, {"train.device": "mps"}).train.device
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(augenc.AugencError, match="no Apple GPU"):
        devices.choose_device(name)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.choose_device(name).type == "mps"
