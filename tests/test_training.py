import json
import os
import signal

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import augenc
from augenc import tensor_files
from augenc.config.models import TrainOptions
from augenc.files import locked
from augenc.runs.run import Run
from augenc.training.cpu_convolution import ByProducts
from augenc.training.loop import Trainer
from augenc.training.optimizers import learning_rate, make_optimizer
from augenc.training.patches import cpu_convolutions
from helpers import built_ins, losses


def checkpoint(run):
    return (run / "checkpoint.safetensors").read_bytes()


def before_step(monkeypatch, number, action):
    step = Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda self, batch, n, *rest: (n == number and action(), step(self, batch, n, *rest))[1]
    )


@pytest.mark.slow
def test_a_seed_repeats_a_run_with_any_number_of_workers(config, tmp_path):
    config["augmentations"] = [{"name": name, "encode": True} for name in built_ins("video")]
    settings = {"a": ["train.workers=0"], "b": ["train.workers=3"], "c": ["train.seed=1"]}
    a, b, c = (augenc.pretrain(config, tmp_path / name, [*extra, "train.steps=7"]) for name, extra in settings.items())
    assert checkpoint(a) == checkpoint(b) != checkpoint(c)
    assert losses(a) == losses(b) != losses(c)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [["train.precision=bf16"], ["train.optimizer=sgd", "train.lr=0.03"], ["train.optimizer=lars", "train.lr=0.2"]],
)
def test_the_loss_falls(config, tmp_path, overrides):
    history = losses(augenc.pretrain(config, tmp_path, ["train.steps=50", "train.batch_size=18", *overrides]))
    assert sum(history[-10:]) / 10 < history[0] - 0.3


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "lars"])
def test_a_stopped_run_resumes_to_the_same_weights(config, tmp_path, monkeypatch, optimizer):
    overrides = ["train.epochs=3", "train.warmup=0.3", f"train.optimizer={optimizer}"]
    whole = augenc.pretrain(config, tmp_path / "whole", overrides)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="step 4 of 9"):
        before_step(patch, 4, lambda: os.kill(os.getpid(), signal.SIGTERM))
        augenc.pretrain(config, tmp_path / "parts", overrides)
    parts = augenc.pretrain(config, tmp_path / "parts", overrides, resume=True)
    assert checkpoint(parts) == checkpoint(whole) and losses(parts) == losses(whole)


def test_a_failed_checkpoint_leaves_the_one_before(config, run, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        before_step(patch, 3, lambda: patch.setattr(tensor_files, "save", fail))
        augenc.pretrain(config, tmp_path, ["train.checkpoint_every=2"])
    assert Run(tmp_path).saved_step() == 2
    assert checkpoint(augenc.pretrain(config, tmp_path, resume=True)) == checkpoint(run)
    assert losses(tmp_path) == losses(run)


def test_nothing_is_overwritten(config, run, tmp_path):
    with pytest.raises(augenc.AugencError, match="already holds a run"):
        augenc.pretrain(config, run)
    with pytest.raises(augenc.AugencError, match=r"augmentations\.flip\.p \(was 0.5, now 1.0\)"):
        augenc.pretrain(config, run, ["augmentations.flip.p=1"], resume=True)
    with locked(run), pytest.raises(augenc.AugencError, match="Another process"):
        augenc.pretrain(config, run, resume=True)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(augenc.AugencError, match="not an empty folder"):
        augenc.pretrain(config, tmp_path, resume=True)


def test_nan_never_reaches_the_weights(config, tmp_path, monkeypatch):
    poison = []

    @augenc.register
    class Poison(augenc.Augmentation):
        name = "poison"

        def sample(self, shape, rng):
            return {}

        def apply(self, x, params):
            return x + sum(poison)

    before_step(monkeypatch, 3, lambda: poison.append(torch.nan))
    with pytest.raises(augenc.AugencError, match="not finite at step 3"):
        augenc.pretrain(config, tmp_path, ["augmentations.poison.name=poison", "train.checkpoint_every=1"])
    assert all(value.isfinite().all() for value in augenc.load(tmp_path).state_dict().values())


def test_too_little_data_is_refused(config, tmp_path):
    with pytest.raises(augenc.AugencError, match="Lower it to 18"):
        augenc.pretrain(config, tmp_path / "run", ["train.batch_size=19"])
    assert not (tmp_path / "run").exists()


def test_the_run_folder_describes_itself(run):
    stored = json.loads((run / "config.json").read_text())
    assert stored["format_version"] == 3
    assert stored["plugin_versions"]["crop"] == {"package": "augenc", "version": augenc.__version__}
    assert len(losses(run)) == 4
    encoder = augenc.load(run)
    assert not encoder.training and encoder(torch.rand(2, 4, 3, 16, 16)).shape == (2, 64)


def test_warm_up_then_cosine():
    options = TrainOptions(lr=2, warmup=0.2)
    assert [learning_rate(step, 10, options) for step in (0, 1, 2, 6)] == pytest.approx([1, 2, 2, 1])


@pytest.mark.parametrize("decay", [0, 1e-4])
def test_lars_scales_the_step_of_weights_but_not_of_biases(decay):
    layer = torch.nn.Linear(1, 1)
    for parameter in layer.parameters():
        parameter.data.fill_(2)
        parameter.grad = torch.full_like(parameter, 50)
    make_optimizer(layer, TrainOptions(optimizer="lars", lr=1, weight_decay=decay), {}).step()
    assert (layer.weight.item(), layer.bias.item()) == pytest.approx((2 - 0.001 * 2, -48))


@pytest.mark.parametrize(("shape", "stride"), [((2, 3, 3), 1), ((4, 1, 1), 2), ((4, 5, 5), 1)])
def test_bf16_gradients_are_right_on_maps_smaller_than_the_kernel(shape, stride):
    convolution = torch.nn.Conv3d(32, 64, 3, stride, padding=1)
    x = torch.randn(8, 32, *shape).contiguous(memory_format=torch.channels_last_3d)
    gradients = []
    for bf16 in (False, True):
        with cpu_convolutions(convolution), torch.autocast("cpu", enabled=bf16):
            gradients += torch.autograd.grad(convolution(x).square().sum(), convolution.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()


@pytest.mark.parametrize(
    ("layer", "shape", "layout"),
    [
        (torch.nn.Conv2d(4, 8, 1, (1, 2)), (8, 4, 1, 1601), torch.channels_last),
        (torch.nn.Conv2d(4, 8, 1, 2, padding=1), (2, 4, 5, 5), torch.contiguous_format),
        (torch.nn.Conv3d(6, 4, 1, (1, 2, 2), groups=2), (2, 6, 3, 40, 41), torch.channels_last_3d),
    ],
)
def test_a_strided_pointwise_convolution_of_few_channels_has_the_right_gradients(layer, shape, layout):
    """On channels-last input, torch's own backward pass would crash the process."""
    x, found = torch.randn(shape, requires_grad=True), []
    for models, maps in (((), x), ((layer,), x.contiguous(memory_format=layout))):
        with cpu_convolutions(*models):
            output = layer(maps)
        found.append([output, *torch.autograd.grad(output.square().mean(), [x, layer.weight, layer.bias])])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


AXIS = st.tuples(st.integers(3, 7), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(AXIS, min_size=2, max_size=3), st.sampled_from([1, 5, 300]))
def test_the_backward_pass_by_products_gives_torchs_gradients(axes, batch):
    (sides, kernel, stride, padding), rng = zip(*axes, strict=True), torch.Generator().manual_seed(0)
    x, weight = (
        torch.randn(shape, generator=rng, requires_grad=True) for shape in ((batch, 17, *sides), (6, 17, *kernel))
    )
    convolve = torch.nn.functional.conv2d if len(axes) == 2 else torch.nn.functional.conv3d
    outputs = (
        ByProducts.apply(x, weight, stride, padding),
        convolve(x.double(), weight.double(), None, stride, padding).float(),
    )
    slope = torch.randn(outputs[0].shape, generator=rng)
    found, expected = ([each, *torch.autograd.grad(each, [x, weight], slope)] for each in outputs)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-4)
