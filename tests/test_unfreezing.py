"""Carrying on from good weights: `unfreeze`, rates by block, the head's warm-up and `keep_best`."""

import pytest
import torch

import augenc
from augenc.experiments import runs
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.optimizers import freeze_below
from helpers import encoder_of, trainer_for


def changed_blocks(folder):
    run = Run.open(folder, Registry())
    before, after = (encoder.backbone.ordered_blocks() for encoder in (run.starting_encoder(), run.encoder()))
    return [not same(first, last) for first, last in zip(before, after, strict=True)]


def same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_only_the_last_blocks_change_and_their_batch_norms_too(count, config, tmp_path):
    changed = changed_blocks(augenc.pretrain(config, tmp_path, {"backbone.unfreeze": count}))
    assert changed == [False] * (len(changed) - count) + [True] * count
    assert all(weight.requires_grad for weight in Run.open(tmp_path, Registry()).encoder().parameters())


@pytest.mark.parametrize(
    ("name", "last_block"),
    [
        ("densenet121", "features.denseblock4"),
        ("dpn48b", "features.conv5_3"),
        ("regnetx_002", "s4"),
        ("dla46_c", "level5"),
        ("efficientvit_b0", "stages.3"),
        ("legacy_seresnet18", "layer4.1"),
        ("skresnet18", "layer4.1"),
        ("test_vit", "blocks.5"),
    ],
)
def test_the_last_block_of_a_timm_model_trains_with_what_follows_it(name, last_block):
    backbone = encoder_of({"name": f"timm/{name}"}, augenc.InputSpec(modality="image", size=32)).backbone
    freeze_below(backbone, 1)
    names, trains = zip(*((name, w.requires_grad) for name, w in backbone.model.named_parameters()), strict=True)
    first = next(number for number, name in enumerate(names) if name.startswith(f"{last_block}."))
    assert trains == (False,) * first + (True,) * (len(names) - first)


def test_a_run_is_fine_tuned_with_fewer_blocks_than_it_trained(config, run, tmp_path):
    changed = changed_blocks(augenc.train(config, tmp_path, {"backbone.unfreeze": 1}, start_from=run))
    assert changed == [False] * (len(changed) - 1) + [True]


@pytest.mark.parametrize(
    ("value", "message"), [(40, "blocks. Lower it"), (-1, "equal to 0"), ("all", "integer"), (True, "integer")]
)
def test_an_impossible_count_is_refused(value, message, config, tmp_path):
    with pytest.raises(augenc.AugencError, match=f"backbone.unfreeze: .*{message}"):
        augenc.pretrain(config, tmp_path, {"backbone.unfreeze": value})


def test_each_block_learns_at_a_share_of_the_next_ones_rate(config):
    trainer, _ = trainer_for(config, {"train.lr": 0.01, "train.backbone_lr": 0.001, "train.block_decay": 0.5})
    scales = {weight: group["lr_scale"] for group in trainer.optimizer.param_groups for weight in group["params"]}
    last_first = [{scales[w] for w in block.parameters()} for block in trainer.encoder.backbone.ordered_blocks()[::-1]]
    assert last_first[:3] == [{0.1}, {0.05}, {0.025}]
    assert {scales[weight] for weight in trainer.objective.parameters()} == {1}


def test_the_backbone_waits_for_the_head(config, tmp_path):
    config, moved = augenc.load_config(config, {"train.head_warmup": 0.5, "train.checkpoint_every": 1}), []
    for until in (2, 3):
        runs.advance(Run(tmp_path), config, "", until)
        run = Run.open(tmp_path, Registry())
        moved.append(not all(map(torch.equal, run.starting_encoder().parameters(), run.encoder().parameters())))
    assert moved == [False, True]


@pytest.mark.parametrize(("scores", "best"), [([0.5, 0.7, 0.6], 2), ([0.9, 0.7, 0.6], 0), ([0.5, 0.7, 0.7], 4)])
def test_the_best_weights_are_kept_across_a_pause(scores, best, config, tmp_path, monkeypatch, caplog):
    left = iter(scores)
    monkeypatch.setattr(runs, "knn_monitor", lambda *arguments: lambda encoder: next(left))
    config, at = augenc.load_config(config, {"train.keep_best": True, "train.knn_every": 2}), {}
    plain = augenc.load_config(config, {"train.keep_best": False, "train.knn_every": None})
    for until in (2, 4):
        for name, each in (("kept", config), ("plain", plain)):
            runs.advance(Run(tmp_path / name), each, "", until)
        at[until] = Run.open(tmp_path / "plain", Registry()).encoder()
    at[0] = Run.open(tmp_path / "plain", Registry()).starting_encoder()
    assert [step for step, encoder in at.items() if same(encoder, augenc.load(tmp_path / "kept"))] == [best]
    assert (f"keeps the weights of step {best} of 4" in caplog.text) == (best < 4)


def test_a_classifier_is_never_kept_from_before_its_first_step(config, tmp_path, monkeypatch):
    left = iter([0.9, 0.7, 0.6])
    monkeypatch.setattr(runs, "knn_monitor", lambda *arguments: lambda encoder: next(left))
    augenc.train(config, tmp_path, {"train.keep_best": True, "train.knn_every": 2})
    assert Run(tmp_path).best() == (2, 0.9)
