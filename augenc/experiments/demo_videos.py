"""The demo's videos: a figure goes once round a circle. Every class shows the same places, in another order."""

from itertools import product
from pathlib import Path

import numpy as np

from augenc import progress
from augenc.modalities.generated import SIDE, follow, write_video
from augenc.seeds import derive_seed

FRAMES = 16
TILES = 6  # along a side of the floor
STARTS = ("right", "bottom_right", "bottom", "bottom_left", "left", "top_left", "top", "top_right")
LAPS = {f"from_{start}": 2 * np.pi * number / len(STARTS) for number, start in enumerate(STARTS)}


def paint_lap(lap: str, is_dark: bool, rng: np.random.Generator) -> np.ndarray:
    """uint8 [T, H, W, 3]. Floor, looks, place and pace are random."""
    halfway = (FRAMES - 1) / 2
    laps = (halfway + (np.arange(FRAMES) - halfway) * rng.uniform(0.9, 1.1)) / FRAMES
    angle = LAPS[lap] + 2 * np.pi * laps + rng.uniform(-0.1, 0.1)
    figure = follow(np.stack([np.cos(angle), np.sin(angle)], axis=1), rng)
    tiles = rng.uniform(0, 75, (TILES, TILES, 1)).repeat(SIDE // TILES, axis=0).repeat(SIDE // TILES, axis=1)
    frames = (0.7 * figure + tiles).astype(np.uint8)
    return 255 - frames if is_dark else frames


def write_laps(folder: Path, per_class: int, labelled: bool = True) -> None:
    """Write `folder/LAP/N.mp4`, or without labels `folder/N.mp4`. Every second figure of a class is dark on light."""
    videos = list(product(range(per_class), LAPS))
    with progress.task("Generating videos", len(videos)) as update:
        for number, (turn, lap) in enumerate(videos):
            rng = np.random.default_rng(derive_seed(folder.name, labelled, number))
            frames = paint_lap(lap, turn % 2 == 1, rng)
            write_video((folder / lap if labelled else folder) / f"{number:03}.mp4", frames)
            update(number + 1, "")
