"""SimCLR in augenc and in lightly, with the same backbone, batch, augmentations and optimiser, and MLP heads, in fp32.

pip install "lightly>=1.6"
python benchmarks/against_lightly.py CIFAR_FOLDER                # seconds from files to the optimiser's step
python benchmarks/against_lightly.py CIFAR_FOLDER --score 400    # linear top-1 after so many steps, over three seeds
"""

import argparse
import copy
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

BATCH, WIDTH, TEMPERATURE, SMALLEST_CROP, JITTER = 96, 128, 0.1, 0.3, 0.5


def config_for(folder: Path, backbone: str, **train: Any) -> Any:
    jitter = dict.fromkeys(("brightness", "contrast", "saturation"), 0.8 * JITTER) | {"hue": 0.2 * JITTER}
    crop = {"name": "crop", "area": [SMALLEST_CROP, 1]}
    return augenc.load_config(
        {
            "data": {"kind": "folder", "path": str(folder), "size": 32, "center_crop": 1.0},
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
    transform = SimCLRTransform(32, cj_strength=JITTER, min_scale=SMALLEST_CROP, gaussian_blur=0, normalize=None)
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
    views = torch.rand(2 * BATCH, 3, 32, 32)
    return (encoder.train()(views).square().mean().backward() for _ in repeat(None))


def seconds_per_step(steps: Iterator[object], count: int) -> float:
    """After enough steps to use up what a loader has read ahead."""
    sum(1 for _ in islice(steps, 6))
    began = time.perf_counter()
    sum(1 for _ in islice(steps, count))
    return (time.perf_counter() - began) / count


def compare_speed(folder: Path, count: int) -> None:
    threads = torch.get_num_threads()
    for backbone in ("tiny2d", "timm/resnet10t"):
        config, theirs = config_for(folder, backbone), {}
        encoder = assemble(config, Registry(), to_train=True).encoder
        for own, workers in ((threads, 0), (threads, threads), (max(1, threads - 1), 1), (1, threads)):
            torch.set_num_threads(own)
            theirs[own, workers] = seconds_per_step(lightly_steps(config, copy.deepcopy(encoder), workers), count)
        torch.set_num_threads(threads)
        ours = seconds_per_step(augenc_steps(config), count)
        print(f"{backbone}: lightly by threads and workers", {key: round(value, 4) for key, value in theirs.items()})
        for name, seconds in (("augenc", ours), ("alone", seconds_per_step(backbone_steps(encoder), count))):
            print(
                f"{backbone}: {name} {seconds:.4f} s, {min(theirs.values()) / seconds:.2f}x lightly's best", flush=True
            )


def compare_scores(folder: Path, steps: int) -> None:
    """Both start from the same weights, and augenc's probe scores both."""
    scores: dict[str, list[float]] = {"random weights": [], "augenc": [], "lightly": []}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(3):
            config = config_for(folder, "tiny2d", steps=steps, seed=seed)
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
    parser.add_argument("--score", type=int, metavar="STEPS")
    args = parser.parse_args()
    keep_freed_memory()  # for both
    if args.score:
        compare_scores(args.folder, args.score)
    else:
        compare_speed(args.folder, args.steps)


if __name__ == "__main__":
    main()
