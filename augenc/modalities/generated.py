"""Generated data for new plugins. Classes differ only in motion; looks, place and phase are random."""

import itertools
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from PIL import Image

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
    """One moving figure: uint8 [T, H, W, 3]."""
    phase = rng.uniform(0, 2 * np.pi) + np.arange(FRAMES) * 2 * np.pi / rng.uniform(16, 24)
    return follow(np.stack(MOTIONS[motion](phase), axis=1), rng)


def follow(trace: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """x and y in [-1, 1], [T, 2] -> a figure on that way, uint8 [T, H, W, 3]."""
    path = trace * rng.uniform(0.14, 0.22) + rng.uniform(0.4, 0.6, 2)
    grid = (np.arange(SIDE) + 0.5) / SIDE
    across, down = np.abs(grid - path[:, 0, None, None]), np.abs(grid[:, None] - path[:, 1, None, None])
    roundness = rng.uniform(1, 4)
    distance = (across**roundness + down**roundness) ** (1 / roundness)
    cover = ((rng.uniform(0.07, 0.11) - distance) * SIDE + 0.5).clip(0, 1)[..., None]
    frames = cover * rng.uniform(0.5, 1, 3) + (1 - cover) * rng.uniform(0.05, 0.2)
    return (frames * 255).astype(np.uint8)


def write_video(path: Path, frames: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", rate=12, options={"crf": "15", "preset": "ultrafast", "threads": "1"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def sensor_signal(motion: str, rng: np.random.Generator, seconds: int = 10, rate: int = 50) -> np.ndarray:
    """What a device on the figure might record: acceleration and rotation, [T, 6]."""
    phase = rng.uniform(0, 2 * np.pi) + np.arange(seconds * rate) * 2 * np.pi * rng.uniform(1.2, 2) / rate
    x, y = MOTIONS[motion](phase)
    signal = np.stack([3 * x, 3 * y, 9.81 + x * y, np.gradient(y) * 5, np.gradient(x) * 5, x * y / 2], axis=1)
    return signal + rng.normal(0, 0.05, signal.shape)


def write_sample_data(folder: Path, modality: str, per_class: int = 5) -> None:
    """A few labelled files of one modality: enough to run a config, not to learn from."""
    folder.mkdir(parents=True)
    for motion, number in itertools.product(MOTIONS, range(per_class)):
        rng, stem = np.random.default_rng(derive_seed(motion, number)), folder / motion / str(number)
        stem.parent.mkdir(exist_ok=True)
        if modality == "video":
            write_video(stem.with_suffix(".mp4"), paint(motion, rng))
        elif modality == "image":
            Image.fromarray(paint(motion, rng).max(axis=0)).save(stem.with_suffix(".png"))  # the figure's trail
        else:
            readings = (",".join(f"{value:.3f}" for value in row) for row in sensor_signal(motion, rng))
            rows = (f"s{number},{motion},{sample / 50:.2f},{text}\n" for sample, text in enumerate(readings))
            stem.with_suffix(".csv").write_text(
                "subject,label,time,acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z\n" + "".join(rows)
            )
