"""Views per second: crop, flip, jitter and blur, with a separate draw per clip, against kornia and torchvision v2.

python benchmarks/views.py [--threads 1 2] [--seconds 0.5] [--device cpu]
"""

import argparse
import platform
import statistics
import time
from collections.abc import Callable
from unittest.mock import patch

import kornia
import kornia.augmentation as K
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor
from torchvision.transforms import v2

import augenc
from augenc.threads import in_threads

CASES = (((8, 16, 3, 256, 340), 224), ((32, 8, 3, 128, 170), 112))
AREA, ASPECT, JITTER, SIGMA = (0.16, 0.81), (3 / 4, 4 / 3), (0.8, 0.8, 0.8, 0.2), (0.1, 2.0)
ROUNDS = 6

Job = Callable[[], object]  # renders one view of every clip


def ours(clips: Tensor, size: int) -> Job:
    views = augenc.Views([{"name": name} for name in ("crop", "flip", "color_jitter", "blur")], size=size)
    lengths, steps = torch.full((len(clips),), clips.shape[1]), iter(range(10**9))
    return lambda: views.render(clips, views.draw(lengths, clips.shape[2:], next(steps), count=1)[0])


def on_a_pool(job: Job) -> Job:
    """With plain threads in place of torch's own."""

    def run() -> object:
        with patch("augenc.views.kernels.on_torch_threads", lambda *call: list(in_threads(*call))):
            return job()

    return run


def with_torchvision(clips: Tensor, size: int, convert_at: int, contiguous: bool) -> Job:
    steps = [
        v2.RandomResizedCrop(size, AREA, ASPECT, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.ColorJitter(*JITTER)], p=0.8),
        v2.RandomApply([v2.GaussianBlur(size // 10 | 1, SIGMA)], p=0.5),
    ]
    steps.insert(convert_at, v2.ToDtype(torch.float32, scale=True))
    if contiguous:
        steps.insert(1, v2.Lambda(torch.Tensor.contiguous))
    transform = v2.Compose(steps)
    return lambda: torch.stack([transform(clip) for clip in clips])


def with_kornia(clips: Tensor, size: int, per_clip: bool) -> Job:
    transform = K.VideoSequential(
        K.RandomResizedCrop((size, size), AREA, ASPECT),
        K.RandomHorizontalFlip(),
        K.ColorJitter(*JITTER, p=0.8),
        K.RandomGaussianBlur(size // 10 | 1, SIGMA, p=0.5),
        data_format="BTCHW",
        same_on_frame=True,
    )
    return lambda: torch.cat([transform(part / 255) for part in clips.split(1 if per_clip else len(clips))])


def contenders(clips: Tensor, size: int) -> dict[str, Job]:
    interleaved = clips.movedim(2, -1).contiguous().movedim(-1, 2)  # as decoders deliver it
    jobs = {"augenc, fused": ours(clips, size)}
    if torch.get_num_threads() > 1:
        jobs["augenc, fused, on a pool of threads"] = on_a_pool(ours(clips, size))
    for layout, batch, contiguous in (
        ("planar", clips, False),
        ("interleaved", interleaved, False),
        ("interleaved until the crop", interleaved, True),
    ):
        for dtype, convert_at in (("float after the crop", 1), ("uint8", 4)):
            jobs[f"torchvision, {layout}, {dtype}"] = with_torchvision(batch, size, convert_at, contiguous)
    jobs["kornia, batched"] = with_kornia(clips, size, per_clip=False)
    jobs["kornia, per clip"] = with_kornia(clips, size, per_clip=True)
    if clips.is_cpu:
        jobs["bare uint8 resize"] = lambda: F.interpolate(
            interleaved.flatten(0, 1), size, mode="bilinear", antialias=True
        )
    return jobs


def mean_seconds(job: Job, budget: float, device: str) -> float:
    """The mean, not the best: the work of a call depends on what was drawn."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < budget:
        start = time.perf_counter()
        job()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.fmean(times[1:])


def rates_of(jobs: dict[str, Job], clips: int, budget: float, device: str) -> dict[str, float]:
    """Clips a second. The two quickest peers of a first round then take turns with the rest, to share the noise."""
    peers = sorted(filter(is_peer, jobs), key=lambda name: mean_seconds(jobs[name], budget, device))
    kept = [name for name in jobs if name not in peers[2:]]
    rounds = [[mean_seconds(jobs[name], budget, device) for name in kept] for _ in range(ROUNDS)]
    return {name: clips / statistics.fmean(each) for name, *each in zip(kept, *rounds, strict=True)}


def is_peer(name: str) -> bool:
    return name.startswith(("torchvision", "kornia"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.5, help="per turn, after one call to warm up")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(
        platform.machine(), *(f"{package.__name__} {package.__version__}" for package in (torch, torchvision, kornia))
    )
    torch.manual_seed(0)
    for threads in args.threads:
        torch.set_num_threads(threads)
        for shape, size in CASES:
            clips = torch.randint(256, shape, dtype=torch.uint8, device=args.device)
            rates = rates_of(contenders(clips, size), len(clips), args.seconds, args.device)
            peer = max(rate for name, rate in rates.items() if is_peer(name))
            print(f"\n{list(shape)} -> {size}, {threads} thread(s), {args.device}")
            for name, rate in rates.items():
                print(f"  {name:64}{rate:9.1f} clips/s {rate / peer:7.2f}× the best peer", flush=True)


if __name__ == "__main__":
    main()
