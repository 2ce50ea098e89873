"""Generated videos whose classes differ only in motion. Colour, shape, size, place and phase are random."""

from collections.abc import Callable
from pathlib import Path

import av
import numpy as np

from augenc import progress
from augenc.seeds import derive_seed

FRAMES, SIDE = 24, 48

# Phase [T] in radians -> x and y in [-1, 1].
MOTIONS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "clockwise": lambda t: (np.cos(t), np.sin(t)),
    "anticlockwise": lambda t: (np.cos(t), -np.sin(t)),
    "sideways": lambda t: (np.cos(t), 0 * t),
    "up_and_down": lambda t: (0 * t, np.cos(t)),
    "rising_diagonal": lambda t: (np.cos(t), -np.cos(t)),
    "falling_diagonal": lambda t: (np.cos(t), np.cos(t)),
    "arch": lambda t: (np.cos(t), np.cos(2 * t)),
    "bowl": lambda t: (np.cos(t), -np.cos(2 * t)),
}


def paint(motion: str, rng: np.random.Generator) -> np.ndarray:
    """One figure that moves among still ones: uint8 [T, H, W, 3]."""
    phase = rng.uniform(0, 2 * np.pi) + np.arange(FRAMES) * 2 * np.pi / rng.uniform(16, 24)
    path = np.stack(MOTIONS[motion](phase), axis=1) * rng.uniform(0.14, 0.22) + rng.uniform(0.4, 0.6, 2)
    still = [np.tile(rng.uniform(0.1, 0.9, 2), (FRAMES, 1)) for _ in range(STILL_FIGURES)]
    grid = (np.arange(SIDE) + 0.5) / SIDE
    frames = np.full((FRAMES, SIDE, SIDE, 3), rng.uniform(0.05, 0.2))
    for centers in (*still, path):
        across, down = np.abs(grid - centers[:, 0, None, None]), np.abs(grid[:, None] - centers[:, 1, None, None])
        roundness = rng.uniform(1, 4)
        distance = (across**roundness + down**roundness) ** (1 / roundness)
        cover = ((rng.uniform(0.07, 0.11) - distance) * SIDE + 0.5).clip(0, 1)[..., None]
        frames += cover * (rng.uniform(0.5, 1, 3) - frames)
    return (frames * 255).astype(np.uint8)


STILL_FIGURES = 0


def write_video(path: Path, frames: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", rate=12, options={"crf": "15", "preset": "ultrafast", "threads": "1"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def generate(folder: Path, per_class: dict[str, int]) -> None:
    """Write `folder/SPLIT/MOTION/N.mp4`, with `per_class[SPLIT]` videos of each motion."""
    videos = [(split, motion, n) for split, count in per_class.items() for motion in MOTIONS for n in range(count)]
    with progress.task("Generating videos", len(videos)) as update:
        for done, (split, motion, number) in enumerate(videos, start=1):
            rng = np.random.default_rng(derive_seed(split, motion, number))
            write_video(folder / split / motion / f"{number:03}.mp4", paint(motion, rng))
            update(done, "")
