"""From files to the optimiser's step, on clips of 8 × 112², against a hand-made stack. On a CPU.

python benchmarks/pipeline.py [--backbone tiny3d] [--precisions fp32] [--batch 8] [--rounds 5]

Neither side reads ahead: the model keeps every core busy, so reading costs the same wherever it runs.
"""

import argparse
import random
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
import torch.nn.functional as F
from shared import FRAMES, SIZE, STRIDE, Step, augenc_step, config_for, in_turns, write_videos
from torch import Tensor, nn
from torchvision.transforms import v2

import augenc
from augenc.models.slow import SlowR18
from augenc.models.tiny3d import Tiny3d

BACKBONES = {each.name: each for each in (SlowR18, Tiny3d)}
TRANSFORM = v2.Compose(
    [
        v2.RandomResizedCrop(SIZE, (0.16, 0.81), antialias=True),
        v2.Lambda(Tensor.contiguous),
        v2.ToDtype(torch.float32, scale=True),
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
        v2.RandomApply([v2.GaussianBlur(SIZE // 10 | 1, (0.1, 2.0))], p=0.5),
        v2.Normalize([0.45] * 3, [0.225] * 3, inplace=True),
    ]
)


def read_clip(path: Path) -> Tensor:
    """Seeks to a random clip, and converts only its frames, scaled in the decoder."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        ticks = round(1 / (stream.average_rate * stream.time_base))
        first = ticks * random.randrange(stream.frames - FRAMES * STRIDE)
        container.seek(first, stream=stream)
        frames = []
        for frame in container.decode(stream):
            if frame.pts >= first and (frame.pts - first) // ticks % STRIDE == 0:
                frames.append(frame.to_ndarray(width=223, height=168, format="rgb24"))
                if len(frames) == FRAMES:
                    break
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


def hand_made(backbone: str, paths: list[Path], batch: int, layout: torch.memory_format, bf16: bool) -> Step:
    # Only its plain layers are used.
    network = BACKBONES[backbone](BACKBONES[backbone].Options(), augenc.InputSpec(modality="video"))
    head = [nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(network.features, 512), nn.ReLU(), nn.Linear(512, 128)]
    model = nn.Sequential(*network.children(), *head).to(memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        clips = torch.stack([TRANSFORM(read_clip(path)) for path in 2 * random.sample(paths, batch)])
        with torch.autocast("cpu", enabled=bf16):
            embeddings = model(clips.transpose(1, 2).contiguous(memory_format=layout))
        first, second = F.normalize(embeddings.float()).chunk(2)
        optimizer.zero_grad()
        F.cross_entropy(first @ second.T / 0.1, torch.arange(batch)).backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", choices=BACKBONES, default="slow_r18")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    layouts = {"channels first": torch.contiguous_format, "channels last": torch.channels_last_3d}
    with tempfile.TemporaryDirectory() as folder:
        paths = write_videos(Path(folder, "videos"), 2 * args.batch)
        config, steps = config_for(paths[0].parent, args.backbone, args.batch), {}
        for precision in args.precisions:
            for name, layout in layouts.items():
                steps[f"hand-made, {precision}, {name}"] = hand_made(
                    args.backbone, paths, args.batch, layout, precision == "bf16"
                )
            encoded = {"augmentations.time_shift.encode": True, "objective.twin": 0, "train.precision": precision}
            steps[f"augenc, {precision}"] = augenc_step(config, encoded)
        streaming = {"data.cache_gb": 0, "data.cache_dir": Path(folder, "empty")}
        steps[f"augenc, {precision}, no cache"] = augenc_step(config, encoded | streaming)
        seconds = in_turns(steps, args.rounds)
    best = {p: min(s for name, s in seconds.items() if name.startswith(f"hand-made, {p}")) for p in args.precisions}
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}")
    for name, each in seconds.items():
        equal = best[name.split(", ")[1]] / each
        print(f"{name:34}{each:7.3f} s {best['fp32'] / each:6.2f}× hand-made fp32 {equal:6.2f}× at equal precision")


if __name__ == "__main__":
    main()
