"""Data whose two classes differ only in how fast something repeats: `slow` at 1 Hz, `fast` at 2 Hz."""

import numpy as np
import pandas as pd

from helpers import write_video

SPEEDS = {"slow": 1, "fast": 2}
FPS = 25


def blinking_frames(hertz, seconds, rng):
    """uint8 [T, 16, 16, 3]"""
    light = 120 + 90 * np.sin(2 * np.pi * (hertz * np.arange(round(seconds * FPS)) / FPS + rng.random()))
    return (light[:, None, None, None] + rng.uniform(-20, 20, (16, 16, 1))).repeat(3, axis=3).astype(np.uint8)


def write_blinking(folder, seconds, count, rng):
    for label, hertz in SPEEDS.items():
        for number in range(count):
            write_video(folder / label / f"{number}.mp4", blinking_frames(hertz, seconds, rng))
    return folder


def swinging_table(hertz, seconds, rate, rng):
    """Two channels, without a clock."""
    angles = 2 * np.pi * (hertz * np.arange(round(seconds * rate)) / rate + rng.random())
    values = np.c_[np.sin(angles), np.cos(angles)] + rng.normal(0, 0.05, (len(angles), 2))
    return pd.DataFrame(values.round(2), columns=["front", "side"])
