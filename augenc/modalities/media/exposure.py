"""Whether footage is very dark or flat, and the preparation that makes up for it."""

import math
from typing import Any

import numpy as np
from torch import Tensor

OUTLIERS = 0.005  # the share of a file's values at each end that does not count, such as a lamp at night
DARK = 0.35  # a typical file's highlights stay below this; a bright figure on black does not
BLACK = 0.1  # shadows above this are haze, which a gamma would turn white
FLAT = 0.4  # nearly all files stay within a range this wide
BLANK = 0.01  # and within this, there is no picture to bring out
WANTED_MEAN, WANTED_HIGHLIGHTS, LARGEST_GAMMA = 0.4, 0.75, 4.0
REASONS = {
    "gamma": "the footage is very dark, and this brightens it; check with `augenc preview`",
    "levels": "the footage is flat, so these become black and white; check with `augenc preview`",
}


def suggested_tone(clips: Tensor) -> dict[str, Any]:
    """Pixels in [0, 1] of some files, [N, ...] -> the key of `[data]` that they need, or none."""
    values = clips.flatten(1).numpy()
    shadows, highlights = np.quantile(values, [OUTLIERS, 1 - OUTLIERS], axis=1)
    low, high = float(np.quantile(shadows, 0.1)), float(np.quantile(highlights, 0.9))
    if high - low < BLANK:
        return {}
    if low < BLACK and 0 < (typical := float(np.median(highlights))) < DARK:
        mean = float(np.median(values.mean(axis=1)))
        gamma = min(math.log(mean, WANTED_MEAN), math.log(typical, WANTED_HIGHLIGHTS), LARGEST_GAMMA)
        return {"gamma": round(gamma, 1)}
    if high - low < FLAT:
        return {"levels": [math.floor(100 * low) / 100, math.ceil(100 * high) / 100]}
    return {}
