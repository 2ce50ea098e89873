"""Which column is the clock, and how its times are written."""

import re
import warnings
from contextlib import suppress
from datetime import datetime
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from augenc.errors import AugencError
from augenc.modalities.sensor.columns import SECONDS_PER, as_numbers, as_seconds, is_filled, tidy_dates
from augenc.modalities.sensor.guessing.contents import counts, is_numeric
from augenc.modalities.sensor.table_options import TableOptions
from augenc.modalities.sensor.table_recordings import RATE_TOLERANCE

USUAL_RATES = (4, 900)  # Hz; narrower than the factor between two units, so at most one fits
SECONDS_RATES = (1.5, 20_000)  # Hz at which a clock is believed to count seconds
UNIT_WORDS = {
    "ms": "ms|msecs?|milli[a-z]*",
    "us": "[uµμ]s|usecs?|micro[a-z]*",
    "ns": "ns|nsecs?|nano[a-z]*",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hours?",
    "days": "days?",
}
TIMES_OF_DAY = ("%H:%M:%S.%f", "%I:%M:%S.%f %p", "%H:%M", "%M:%S.%f")


def unit_in_name(name: str) -> str | None:
    name = re.sub(r"(?<=time)(?!s$|stamp)|(?<=stamp)(?!s$)", "_", name)
    return next(
        (unit for unit, words in UNIT_WORDS.items() if re.search(rf"(?<![a-z/])({words})(?![a-z])", name)), None
    )


def find_clock(cells: pd.DataFrame, options: TableOptions) -> str:
    if named := next((name for name in ("time", "timestamp") if name in cells), ""):
        return named
    if options.source_rate:
        return ""
    ranks = {}
    for name in (name for name in cells if name not in (options.channels or ())):
        is_named = bool(re.search("time|stamp", name) or unit_in_name(name))
        if not is_numeric(cells[name]):
            if cells[name].str.contains(r"\d:\d\d").mean() > 0.5 and cells[name].nunique() > 1:
                ranks[name] = (True, cells[name].nunique())
            continue
        values = as_numbers(cells[name]).dropna().to_numpy()
        steps = np.diff(values)
        rises = len(steps) > 0 and (steps > 0).sum() > 3 * (steps < 0).sum()
        if rises and (is_named or (counts(values) and (np.median(steps[steps > 0]) != 1 or values[0] > 1e9))):
            ranks[name] = (is_named, cells[name].nunique())
    return max(ranks, key=ranks.__getitem__, default="")


def rows_per_tick(ticks: np.ndarray) -> float:
    """Of a clock [T] whose rows may share stamps, and which may jump. 0 if it stands still."""
    steps = np.diff(ticks[np.isfinite(ticks)])
    forward = steps[steps > 0]
    if not len(forward):
        return 0.0
    usual = steps[np.abs(steps) <= 2 * np.quantile(forward, 0.9, method="lower")]
    return float(len(usual) / usual.sum()) if usual.sum() > 0 else 0.0


def time_unit(name: str, ticks: np.ndarray, options: TableOptions) -> tuple[str, str]:
    """The unit and how it is known, or seconds and "" if it cannot be told."""
    size, pace = np.median(np.r_[0, np.abs(ticks[np.isfinite(ticks)])]), rows_per_tick(ticks)
    rates = {unit: pace / SECONDS_PER[unit] for unit in ("s", "ms", "us", "ns")}
    if unit := unit_in_name(name):
        return unit, "as the header says"
    for unit, rate in rates.items():
        if options.source_rate and abs(rate / options.source_rate - 1) <= RATE_TOLERANCE:
            return unit, "which agrees with source_rate"
    usual = next((unit for unit, rate in rates.items() if USUAL_RATES[0] <= rate < USUAL_RATES[1]), None)
    # A clock in ns since boot passes through the sizes of epoch times in other units, but is then absurdly slow.
    epoch = next((unit for unit in rates if 6e8 < size * SECONDS_PER[unit] < 4e9), None)
    if epoch and (rates[epoch] > 0.1 or not usual or 4 * rates[epoch] >= options.rate):
        return epoch, "by the size of these epoch times"
    if 2e4 < size < 8e4 and pace > SECONDS_RATES[1]:
        return "days", "a spreadsheet's serial dates"
    if SECONDS_RATES[0] <= pace <= SECONDS_RATES[1] or options.rate <= 4 * pace <= 4 * SECONDS_RATES[1]:
        return "s", f"which gives {pace:.3g} Hz"
    return (usual, f"which gives {rates[usual]:.3g} Hz; no other unit gives a usual rate") if usual else ("s", "")


def time_format(file: Path, cells: pd.Series) -> str:
    """Of the formats that read most cells, the one in which the clock jumps least."""
    cells = cells[is_filled(cells)]
    tidy = tidy_dates(cells.iloc[:: max(1, len(cells) // 3)]).tolist()
    if not tidy or as_seconds(pd.Series(tidy, dtype="string"), "ISO8601").notna().any():
        return "ISO8601"
    readings = {form: as_seconds(cells, form) for text in tidy for form in _formats(text)}
    if not readings:
        return "ISO8601"  # the reader names the first cell that is no time
    fewest = min(seconds.isna().sum() for seconds in readings.values())
    jumps = {form: s.dropna().diff().abs().max() for form, s in readings.items() if s.isna().sum() == fewest}
    best = min(jumps, key=jumps.__getitem__)
    if len(set(jumps.values())) > 1 and jumps[best] >= SECONDS_PER["days"]:
        raise AugencError(
            f"{file}: the dates in '{cells.name}' may have the day or the month first. "
            f"Set data.time_format to {' or '.join(map(repr, list(jumps)[:2]))}."
        )
    return best


def _formats(text: str) -> list[str]:
    mark = next(iter(re.findall(r"[-/.]", text)), "/")
    orders = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m/%d", "%d/%b/%Y", "%d/%b/%y")
    dates = ["", *(order.replace("/", mark) + between for order in orders for between in (" ", ", ", "T", "_"))]
    found = []
    for parts in product(dates, TIMES_OF_DAY, ("", "%z", " %z")):
        with suppress(ValueError):
            datetime.strptime(text, "".join(parts))
            found.append("".join(parts))
    with warnings.catch_warnings(action="ignore"):
        return found or [form for first in (True, False) if (form := guess_datetime_format(text, dayfirst=first))]
