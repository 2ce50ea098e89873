"""What the benchmarks of whole steps share: videos to read, a config, and a fair clock."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np
import torch
import torch.nn.functional as F

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble
from augenc.training.batches import Feed
from augenc.training.loop import Trainer

FRAMES, STRIDE, SIZE = 8, 2, 112
AUGMENTATIONS = ("time_shift", "crop", "flip", "color_jitter", "blur")

Step = Callable[[], object]
Returned = TypeVar("Returned")


def write_videos(folder: Path, number: int, frames: int = 100, height: int = 256, width: int = 340) -> list[Path]:
    """H.264 at a usual bit rate: a texture that drifts, with a key frame every 50 frames."""
    folder.mkdir(parents=True)
    for video in range(number):
        coarse = torch.rand(1, 3, 40, 60, generator=torch.Generator().manual_seed(video))
        texture = (255 * F.interpolate(coarse, (height + frames, width + frames), mode="bilinear"))[0].byte()
        with av.open(folder / f"{video}.mp4", "w") as container:
            stream = container.add_stream("libx264", rate=25, options={"g": "50", "preset": "veryfast"})
            stream.height, stream.width = height, width
            for n in range(frames):
                pixels = np.ascontiguousarray(texture[:, n : n + height, n : n + width].permute(1, 2, 0))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    return sorted(folder.iterdir())


def config_for(videos: Path, backbone: str, batch_size: int) -> dict[str, Any]:
    data = {"kind": "folder", "path": videos, "cache_dir": videos.parent / "cache"}
    return {
        "data": data | {"frames": FRAMES, "stride": STRIDE, "size": SIZE},
        "augmentations": [{"name": name} for name in AUGMENTATIONS],
        "backbone": {"name": backbone},
        "objective": {"name": "cate"},
        "train": {"batch_size": batch_size},
    }


def augenc_step(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> Step:
    """One step of the training loop, from drawing its batch to the optimiser."""
    resolved = augenc.load_config(config, overrides)
    parts, options = assemble(resolved, Registry()), resolved.train
    trainer = Trainer(parts.encoder, parts.objective, parts.views, options)
    feed = Feed(parts.samples, parts.views, options.batch_size, view_count=2)
    batches = enumerate(feed.batches(range(10**9), 0))  # no threads: they would run during a rival's turn
    keep_freed_memory()

    def step() -> object:
        number, batch = next(batches)
        return trainer.step(batch, number, 1e-3)

    return step


def timed(job: Callable[[], Returned]) -> tuple[Returned, float]:
    began = time.perf_counter()
    return job(), time.perf_counter() - began


def in_turns(steps: Mapping[str, Step], rounds: int) -> dict[str, float]:
    """The median seconds of each, after one round to warm up. Taking turns spreads the machine's noise over all."""
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + rounds):
        for name, step in steps.items():
            seconds[name].append(timed(step)[1])
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}
