"""What the values and the shape of pictures say about how to read and prepare them."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import Any, TypeVar

import numpy as np

from augenc.plugin.preparation import with_detail_gain, without_extremes

NARROW = 8  # values that span less than this part of a range would get too few of its 256 greys
APART = 4  # a band, a placeholder or the files' levels stand apart if they span this many times the rest
TAILS = (0.001, 0.01, 0.05, 0.2)  # shares of the values at each end that may be outliers
MARGIN = 1 / 16  # of the range, on each side: room for files that were not looked at
VALUES_PER_BAND = 4096

OUTLIERS = 0.005  # the share of a file's values at each end that does not count, such as a lamp at night
DARK = 0.35  # a typical file's highlights stay below this; a bright figure on black does not
BLACK = 0.1  # shadows above this are haze, which a gamma would turn white
FLAT = 0.4  # nearly all files stay within a range this wide
BLANK = 0.01  # and within this, there is no picture to bring out
WANTED_MEAN, WANTED_HIGHLIGHTS, LARGEST_GAMMA = 0.4, 0.75, 4.0
TONE_REASONS = {
    "gamma": "the footage is very dark, and this brightens it; check with `augenc preview`",
    "levels": "the footage is flat, so these become black and white; check with `augenc preview`",
}
UNCHANGED, STILL_SHARE = 12, 0.75  # a fixed camera keeps this share of the pixels within so many of 255 greys

Value = TypeVar("Value")


def spread(values: Sequence[Value], count: int) -> list[Value]:
    """Up to `count` of the values, evenly spaced."""
    return [values[row] for row in np.unique(np.linspace(0, len(values) - 1, min(count, len(values))).astype(int))]


def some_values(band: np.ndarray) -> np.ndarray:
    """A fixed random choice of a band's finite values, with its lowest and its highest, as a flat float64 array."""
    values = band[np.isfinite(band)]
    if len(values) > VALUES_PER_BAND:
        chosen = values[np.random.default_rng(0).integers(len(values), size=VALUES_PER_BAND)]
        values = np.append(chosen, [values.min(), values.max()])
    return values.astype(np.float64)


def range_keys(pictures: Sequence[Sequence[np.ndarray]]) -> dict[str, Any]:
    """The `value_range` and `detail_gain` that keep the contrast of pictures, each given as `some_values` per band."""
    count = max(map(len, pictures))
    bands = [_without_placeholders([each[band] for each in pictures if band < len(each)]) for band in range(count)]
    gain = None
    if (ratio := np.median([_levels_over_contrast(band) for band in bands])) > APART:
        gain = float(f"{ratio:.2g}")
        bands = [[with_detail_gain(without_extremes(values), gain) for values in band] for band in bands]
    pooled = [np.concatenate(band) for band in bands]
    own, shared = [_knots(values) for values in pooled], _knots(np.concatenate(pooled))
    # One range keeps the colours, unless the bands are in different units.
    differ = len(shared) > max(map(len, own)) or any(APART * np.ptp(knots) < np.ptp(shared) for knots in own)
    return {"value_range": tuple(own) if differ else shared, "detail_gain": gain}


def span_of(value_range: Any) -> float:
    """The width of a plain range from low to high; 0 for one that has more values, or one per band."""
    return 0 if len(value_range) > 2 or np.ndim(value_range[0]) else value_range[1] - value_range[0]


def _without_placeholders(pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Drop the lowest and the highest value if it lies far from all others, as 0 for "no reading" does."""
    distinct = np.unique(np.concatenate(pictures))
    if len(distinct) < 4:
        return [values for values in pictures if len(values)] or [np.zeros(1)]
    reach = (APART - 1) * (distinct[-2] - distinct[1])
    kept = (values[(values >= distinct[1] - reach) & (values <= distinct[-2] + reach)] for values in pictures)
    return [values for values in kept if len(values)]


def _levels_over_contrast(pictures: Sequence[np.ndarray]) -> float:
    """How many times more the pictures differ in level than the values within a typical one do."""
    lows, levels, highs = np.array([np.quantile(without_extremes(each), [0.02, 0.5, 0.98]) for each in pictures]).T
    within = np.median(highs - lows)
    return float(np.ptp(np.quantile(levels, [0.1, 0.9])) / within) if within else 1.0


def _knots(values: np.ndarray) -> tuple[float, ...]:
    """Rising values that become evenly spaced greys: the two ends, and those of any narrow part that holds most."""
    knots = [*_widened(values.min(), values.max())]
    outer = knots[:]
    for tail in TAILS:
        low, high = np.quantile(values, [tail, 1 - tail])
        if 0 < NARROW * (high - low) < outer[1] - outer[0]:
            inner = _widened(low, high)
            # An outer end within reach of the narrow part gets no greys of its own.
            beyond = values[(values >= 2 * inner[0] - inner[1]) & (values <= 2 * inner[1] - inner[0])]
            near = _widened(beyond.min(), beyond.max())
            below = [knot for knot in knots if values.min() < beyond.min() and knot <= outer[0] < near[0]]
            above = [knot for knot in knots if values.max() > beyond.max() and knot >= outer[1] > near[1]]
            knots, outer = [*below, *near, *above], [*near]
    return tuple(knots)


def _widened(low: float, high: float) -> tuple[float, float]:
    """With a margin, and rounded outwards to three digits of the span. Values that are not negative stay so."""
    span = float(high - low) or max(abs(float(high)), 1.0)
    digits = 2 - math.floor(math.log10(span))
    start = max(low - MARGIN * span, 0) if low >= 0 else low - MARGIN * span
    return round(float(start), digits), round(float(high + MARGIN * span), digits)


def is_a_band(colours: np.ndarray, alpha: np.ndarray) -> bool:
    """True if what a file calls alpha, [H, W], holds a measurement such as infrared. `colours` is [C, H, W].

    Most programs label any fourth band as alpha. Real alpha is opaque on the subject, or shapes a plain colour.
    """
    full = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1
    opaque, partial = (alpha == full).sum(), ((alpha != 0) & (alpha != full)).sum()
    if APART * opaque > partial or alpha.min() == alpha.max() > full / 2:
        return False
    return bool(np.ptp(colours[:, alpha != full], axis=1).any())


def suggested_tone(clips: np.ndarray) -> dict[str, Any]:
    """The `gamma` that very dark footage needs, or the `levels` for flat footage. `clips` is [N, ...] in [0, 1]."""
    values = clips.reshape(len(clips), -1)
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


def is_grey(clips: np.ndarray) -> bool:
    """True if clips [N, T, C, H, W] of values up to 255 have no colour."""
    return bool(np.ptp(clips, axis=2).mean() < 1)


def has_fixed_camera(clips: np.ndarray) -> bool:
    """True if most of the picture stands still in a typical one of the clips [N, T, C, H, W] of values up to 255."""
    still = (np.ptp(clips, axis=1) <= UNCHANGED).all(axis=1).mean(axis=(1, 2))
    return bool(median_low(still) > STILL_SHARE)


def describe_view(sizes: Sequence[tuple[int, int]], size: int, center_crop: float | None) -> str:
    """Sentences on how far pictures of these widths and heights shrink, and what share of them is not seen."""
    width, height = sorted(sizes, key=math.prod)[len(sizes) // 2]
    factor = (min(width, height) * center_crop if center_crop else max(width, height)) / size
    if center_crop:
        dropped = 1 - center_crop**2 * np.mean([min(each) / max(each) for each in sizes])
        seen = f"Evaluation sees the centre square, and drops {dropped:.0%} of the picture; without center_crop, 0%."
    else:
        stretched = ", stretched to a square" if any(across != down for across, down in sizes) else ""
        seen = f"Evaluation sees the whole picture{stretched}: 0% is dropped."
    if round(factor, 1) <= 1:
        return f"{seen}\nPictures of {width} × {height} pixels become {size} × {size}, and do not shrink."
    lost = f": details under {factor:.0f} pixels fade. To keep them, raise data.size or set data.region" * (factor >= 2)
    return f"{seen}\nPictures of {width} × {height} pixels shrink {round(factor, 1):g} times, to {size} × {size}{lost}."
