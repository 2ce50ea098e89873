"""The demo's videos: a figure goes once round a circle. Classes that turn the same way differ only in order."""

from itertools import product
from pathlib import Path

import numpy as np

from augenc import progress
from augenc.modalities.generated import follow, write_video
from augenc.seeds import derive_seed

FRAMES = 16
STARTS = ("right", "bottom", "left", "top")  # a quarter of a turn apart
LAPS = {
    f"{name}_from_{start}": (turn, quarters * np.pi / 2)
    for name, turn in (("clockwise", 1), ("anticlockwise", -1))
    for quarters, start in enumerate(STARTS)
}


def paint_lap(lap: str, rng: np.random.Generator) -> np.ndarray:
    """uint8 [T, H, W, 3]. Looks, place and pace are random, and the figure is light on dark or dark on light."""
    turn, start = LAPS[lap]
    from_halfway = (np.arange(FRAMES) - (FRAMES - 1) / 2) / FRAMES * rng.uniform(0.9, 1.1)
    angle = start + turn * 2 * np.pi * (0.5 + from_halfway) + rng.uniform(-0.3, 0.3)
    frames = follow(np.stack([np.cos(angle), np.sin(angle)], axis=1), rng)
    return 255 - frames if rng.random() < 0.5 else frames


def write_laps(folder: Path, per_class: int, labelled: bool = True) -> None:
    """Write `folder/LAP/N.mp4`, or without labels `folder/N.mp4`."""
    videos = list(product(range(per_class), LAPS))
    with progress.task("Generating videos", len(videos)) as update:
        for number, (_, lap) in enumerate(videos):
            rng = np.random.default_rng(derive_seed(folder.name, labelled, number))
            write_video((folder / lap if labelled else folder) / f"{number:03}.mp4", paint_lap(lap, rng))
            update(number + 1, "")
