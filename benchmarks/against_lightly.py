"""SimCLR in augenc and in lightly, with the same backbone, batch, augmentations and optimiser, and MLP heads, in fp32.

pip install "lightly>=1.6"
python benchmarks/against_lightly.py FOLDER [--size 32]    # seconds from files to the optimiser's step
python benchmarks/against_lightly.py FOLDER --score 400    # linear top-1 after so many steps, over three seeds
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch
from lightly.data import LightlyDataset
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from safetensors.torch import save_file

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble
from augenc.training.loop import Trainer
from augenc.training.optimizers import learning_rate

ROUNDS = 3
BATCH, WIDTH, TEMPERATURE, SMALLEST_CROP, JITTER = 96, 128, 0.1, 0.3, 0.5


def config_for(folder: Path, backbone: str, size: int, **train: Any) -> Any:
    jitter = dict.fromkeys(("brightness", "contrast", "saturation"), 0.8 * JITTER) | {"hue": 0.2 * JITTER}
    crop = {"name": "crop", "area": [SMALLEST_CROP, 1]}
    return augenc.load_config(
        {
            "data": {"kind": "folder", "path": str(folder), "size": size, "center_crop": 1.0},
            "augmentations": [crop, {"name": "flip"}, {"name": "color_jitter", **jitter}, {"name": "grayscale"}],
            "backbone": {"name": backbone},
            "objective": {"name": "cate", "temperature": TEMPERATURE, "head": {"kind": "mlp", "width": WIDTH}},
            "train": {"batch_size": BATCH, "precision": "fp32", "device": "cpu", **train},
            "evaluate": {"batch_size": 256},
        }
    )


def augenc_steps(config: Any) -> Iterator[object]:
    parts = assemble(config, Registry(), to_train=True)
    trainer = Trainer(parts.encoder, parts.objective, parts.views, config.train)
    samples = parts.samples.opened()  # as from the second epoch on
    return (trainer.step(batch, n, 1e-3) for n, batch in enumerate(trainer.batches(samples, range(10**9))))


def lightly_steps(config: Any, encoder: torch.nn.Module, workers: int) -> Iterator[object]:
    options = config.train
    torch.manual_seed(options.seed)
    size = encoder.spec.size
    transform = SimCLRTransform(size, cj_strength=JITTER, min_scale=SMALLEST_CROP, gaussian_blur=0, normalize=None)
    files = LightlyDataset(str(Path(config.data.path, "train")), transform=transform)
    keys = {"num_workers": workers, "persistent_workers": workers > 0}
    loader = torch.utils.data.DataLoader(files, BATCH, shuffle=True, drop_last=True, **keys)
    model = torch.nn.Sequential(encoder.train(), SimCLRProjectionHead(encoder.features, 4 * WIDTH, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=options.weight_decay, fused=True)
    for step, (views, *_) in enumerate(chain.from_iterable(repeat(loader))):
        optimizer.param_groups[0]["lr"] = learning_rate(step, options.steps or 10**6, options)
        optimizer.zero_grad()
        NTXentLoss(TEMPERATURE)(*model(torch.cat(views)).chunk(2)).backward()
        yield optimizer.step()


def backbone_steps(encoder: torch.nn.Module) -> Iterator[object]:
    """What both must do, whatever else they save."""
    views = torch.rand(2 * BATCH, *encoder.spec.sample_shape)
    return (encoder.train()(views).square().mean().backward() for _ in repeat(None))


def seconds_per_step(steps: Iterator[object], count: int) -> float:
    """After enough steps to use up what a loader has read ahead."""
    sum(1 for _ in islice(steps, 6))
    began = time.perf_counter()
    sum(1 for _ in islice(steps, count))
    return (time.perf_counter() - began) / count


def compare_speed(folder: Path, backbone: str, size: int, count: int) -> None:
    """Medians over rounds, in which each side starts anew, so that no loader works during another's turn."""
    threads, config = torch.get_num_threads(), config_for(folder, backbone, size)
    encoder = assemble(config, Registry(), to_train=True).encoder
    sides = {
        f"lightly, {own} threads and {workers} workers": (own, partial(lightly_steps, config, encoder, workers))
        for own, workers in ((threads, 0), (threads, threads), (max(1, threads - 1), 1), (1, threads))
    }
    sides["augenc"] = threads, partial(augenc_steps, config)
    sides["the backbone alone"] = threads, partial(backbone_steps, encoder)
    rounds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, (own, steps) in sides.items():
            torch.set_num_threads(own)
            rounds[name].append(seconds_per_step(steps(), count))
    seconds = {name: statistics.median(each) for name, each in rounds.items()}
    peer = min(each for name, each in seconds.items() if name.startswith("lightly"))
    for name, each in seconds.items():
        print(f"{name}: {1000 * each:.1f} ms a step, {peer / each:.2f}× lightly's best")


def compare_scores(folder: Path, size: int, steps: int) -> None:
    """Both start from the same weights, and augenc's probe scores both."""
    scores: dict[str, list[float]] = {"random weights": [], "augenc": [], "lightly": []}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(3):
            config = config_for(folder, "tiny2d", size, steps=steps, seed=seed)
            score = partial(augenc.evaluate, protocols=["linear"])
            ours = score(augenc.pretrain(config, Path(scratch, f"ours{seed}")))["linear"]
            run = augenc.pretrain(config, Path(scratch, f"theirs{seed}"), {"train.steps": 0})
            encoder = augenc.load(run)
            sum(1 for _ in islice(lightly_steps(config, encoder, workers=0), steps))
            save_file({k: v.contiguous().clone() for k, v in encoder.state_dict().items()}, run / "encoder.safetensors")
            found = ours["random_init"], ours, score(run, baseline=False)["linear"]
            for values, result in zip(scores.values(), found, strict=True):
                values.append(result["top1"])
    for name, values in scores.items():
        print(f"{name}: {statistics.fmean(values):.3f} ± {statistics.stdev(values):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=30, help="to time")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--backbone", default="tiny2d", help="to time")
    parser.add_argument("--score", type=int, metavar="STEPS")
    args = parser.parse_args()
    keep_freed_memory()  # for both
    if args.score:
        compare_scores(args.folder, args.size, args.score)
    else:
        compare_speed(args.folder, args.backbone, args.size, args.steps)


if __name__ == "__main__":
    main()
