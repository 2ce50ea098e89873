"""What a column is, by what it holds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from augenc.modalities.sensor.columns import MISSING, as_numbers, is_filled

MOST_SENSORS = 32
VOTERS = 200  # cells that decide whether a column is numeric
NUMBER = re.compile(r"\s*[-+−(]?[\d.,' ]*\d\.?([eE][-+]?\d+|\s*[^\s:/-]{1,5})?\s*")


def is_numeric(cells: pd.Series) -> bool:
    """Also if the numbers are written so that the reader will refuse them."""
    filled = [cell for cell in cells.tolist() if isinstance(cell, str) and cell.strip().lower() not in MISSING]
    voters = filled[:: 1 + len(filled) // VOTERS]
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in voters) > len(voters)


def counts(values: np.ndarray) -> bool:
    """Whether values [T] advance steadily, as a clock or a counter does, even one that starts again."""
    steps = np.diff(values)
    if np.count_nonzero(steps) < 15:
        return False
    if (
        (steps == 1).mean() > 0.45 and (values[1:][steps != 1] == values.min()).mean() > 0.8
        if (steps != 1).any()
        else 1
    ):
        return True
    for rising in (values, -values):
        falls = np.diff(rising) < 0
        if falls.sum() < 0.15 * np.count_nonzero(steps):
            run = max(np.split(rising, np.flatnonzero(falls) + 1), key=len)
            rises = np.diff(run)[np.diff(run) > 0]
            if len(rises) > 5 and (_is_line(run[:1000]) or np.isclose(rises, np.median(rises), 0.1, 0).mean() > 0.8):
                return True
    return _is_line(values[:1000])


def _is_line(values: np.ndarray) -> bool:
    return bool(np.ptp(values) > 0 and abs(np.corrcoef(values - values[0], np.arange(len(values)))[0, 1]) > 0.999)


def is_code(values: pd.Series, keys: Sequence[pd.Series]) -> bool:
    """Whether it varies, but never among the many rows that agree in `keys`."""
    groups = values.groupby(list(keys))
    return bool(values.nunique() > 1 and values.count() >= 10 * groups.ngroups and groups.nunique().max() == 1)


def find_sensor_column(cells: pd.DataFrame, ticks: pd.Series, candidates: Sequence[str]) -> str:
    """The column whose few values take turns over the same time, each with a signal of its own."""
    numbers = pd.DataFrame({name: as_numbers(cells[name]) for name in candidates if is_numeric(cells[name])})
    for name in candidates:
        kinds = cells[name]
        if not 1 < kinds.nunique() <= min(MOST_SENSORS, len(kinds) / 10) or not is_filled(kinds).all():
            continue
        if name in numbers and not (kinds.str.fullmatch(r"\d+").all() and kinds.nunique() < 10):
            continue
        spans = ticks.groupby(kinds).agg(["min", "max"])
        if not spans["min"].max() < spans["max"].min():
            continue
        if re.search("(sensor|device)(_?(id|type|name))?$", name):
            return name
        if (kinds != kinds.shift()).sum() < 3 * kinds.nunique():
            continue
        others = numbers.drop(columns=name, errors="ignore")
        roughness = others.groupby(kinds).diff().abs().mean() / others.diff().abs().mean()
        stalls = (ticks.diff() <= 0).sum() > 4 * (ticks.groupby(kinds).diff() <= 0).sum() + 2 * kinds.nunique()
        if roughness.median() < 0.5 or (stalls and name not in numbers):
            return name
    return ""
