"""Guess which column of a table is the clock, and the unit or the format of its times."""

import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from augenc.errors import AugencError
from augenc.setup.sensor_keys import RATE_TOLERANCE
from augenc.table_columns import AFTER_SECONDS, SECONDS_PER, as_numbers, as_seconds, is_filled, is_numeric, tidy_dates

USUAL_RATES = (4, 900)  # Hz; narrower than the factor between two units, so at most one fits
SECONDS_RATES = (1.5, 30_000)  # Hz at which a clock is believed to count seconds
SERIAL_PACE = 21_000  # rows per tick from which numbers of the size of serial dates are taken as days
FEWEST_TICKS = 0.02  # per row, of a clock that is not named as one
CLOCK_NAMES = ("time", "timestamp")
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


@dataclass(frozen=True)
class Unit:
    """The unit of a clock of numbers."""

    name: str
    reason: str  # how it is known; "" if it cannot be told
    is_stated: bool = False  # by the file itself: in its header, or as dates or epoch times


UNKNOWN = Unit("s", "")


def unit_in_name(name: str) -> str | None:
    """The unit that a header such as `time_s`, `timems` or `time_(min)` names."""
    name = re.sub(r"(?<=time)(?!s$|stamp)|(?<=stamp)(?!s$)", "_", name)
    return next(
        (unit for unit, words in UNIT_WORDS.items() if re.search(rf"(?<![a-z/])({words})(?![a-z])", name)), None
    )


def find_clock(cells: pd.DataFrame, channels: Collection[str]) -> str:
    """The column that most looks like a clock, or ""."""
    if named := next((name for name in CLOCK_NAMES if name in cells), ""):
        return named
    ranks = {}
    for name in (name for name in cells if name not in channels):
        if not is_numeric(cells[name]):
            if cells[name].str.contains(r"\d:\d\d").mean() > 0.5 and cells[name].nunique() > 1:
                ranks[name] = (True, cells[name].nunique())
            continue
        values, is_named = as_numbers(cells[name]).dropna().to_numpy(), is_named_as_clock(name)
        steps = np.diff(values)
        rises = len(steps) > 0 and (steps > 0).sum() > 3 * (steps < 0).sum()
        # Ids of subjects rise too, but only now and then.
        ticks = rises and (values[0] > 1e9 or (usual_step(values) != 1 and (steps > 0).mean() > FEWEST_TICKS))
        if rises and (is_named or (ticks and is_counter(values))):
            ranks[name] = (is_named, cells[name].nunique())
    return max(ranks, key=ranks.__getitem__, default="")


def is_named_as_clock(name: str) -> bool:
    return bool(re.search("time|stamp", name) or unit_in_name(name))


def is_counter(values: np.ndarray) -> bool:
    """True if values [T] advance steadily, as those of a clock or a row counter do, even one that starts again."""
    steps = np.diff(values)
    if np.count_nonzero(steps) < 15:
        return False
    by_one = steps == 1
    if by_one.all() or (by_one.mean() > 0.45 and (values[1:][~by_one] == values.min()).mean() > 0.8):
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


def usual_step(ticks: np.ndarray) -> float:
    """The median of the forward steps of a clock [T], or 0."""
    steps = np.diff(ticks)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def rows_per_tick(ticks: np.ndarray) -> float:
    """Rows per unit of a clock [T] whose rows may share stamps, and which may jump. 0 if it stands still."""
    steps = np.diff(ticks[np.isfinite(ticks)])
    forward = steps[steps > 0]
    if not len(forward):
        return 0.0
    usual = steps[np.abs(steps) <= 2 * np.quantile(forward, 0.9, method="lower")]
    return float(len(usual) / usual.sum()) if usual.sum() > 0 else 0.0


def _divides(step: float, whole: int) -> bool:
    return step > 0.99 and abs(step / round(step) - 1) < 1e-3 and whole % round(step) == 0


def guess_unit(name: str, ticks: np.ndarray, rate: float, source_rate: float | None) -> Unit:
    """The unit of the clock `name` with the values `ticks` [T], for data that is to be resampled to `rate`."""
    if unit := unit_in_name(name):
        return Unit(unit, "as the header says", is_stated=True)
    size, pace = np.median(np.r_[0, np.abs(ticks[np.isfinite(ticks)])]), rows_per_tick(ticks)
    rates, step = {unit: pace / SECONDS_PER[unit] for unit in ("s", "ms", "us", "ns")}, usual_step(ticks)
    epoch = next((unit for unit in rates if 6e8 < size * SECONDS_PER[unit] < 4e9), None)
    for unit, own in rates.items():
        if source_rate and abs(own / source_rate - 1) <= RATE_TOLERANCE:
            return Unit(unit, "which agrees with source_rate", is_stated=unit == epoch)
    usual = next((unit for unit, own in rates.items() if USUAL_RATES[0] <= own < USUAL_RATES[1]), None)
    # Steps such as 15, 60 or 3600 go evenly into a day and not into a second, so they may well be a slow logger's.
    if usual and _divides(step, 86_400) and not _divides(step, 10**9):
        usual = None
    # A clock since boot passes through the sizes of epoch times in coarser units, but is then absurdly slow.
    if epoch and (rates[epoch] > 0.1 or not usual or 4 * rates[epoch] >= rate):
        return Unit(epoch, "by the size of these epoch times", is_stated=True)
    if epoch and rates[epoch] * 3600 > 0.99:
        is_round = _divides(step * SECONDS_PER[epoch] / 60, 60)
        return Unit(epoch, "by the size of these epoch times", is_stated=True) if is_round else UNKNOWN
    if 2e4 < size < 8e4 and (pace > SERIAL_PACE or (step and _divides(step * SECONDS_PER["days"], 3600))):
        # A row an hour in serial dates looks like 24 Hz in seconds since midnight.
        is_clear = pace > SERIAL_PACE or 4 * pace / SECONDS_PER["days"] >= rate
        return Unit("days", "a spreadsheet's serial dates") if is_clear else UNKNOWN
    if SECONDS_RATES[0] <= pace <= SECONDS_RATES[1] or rate <= 4 * pace <= 4 * max(SECONDS_RATES[1], 4 * rate):
        return Unit("s", f"which gives {pace:.3g} Hz")
    return Unit(usual, f"which gives {rates[usual]:.3g} Hz; no other unit gives a usual rate") if usual else UNKNOWN


def parts_per_second(cells: pd.Series) -> int:
    """What the digits after the seconds count: 1000 if `10:00:00:20` is 20 ms, 25 for frames, 0 for decimals."""
    found = cells.str.extract(AFTER_SECONDS).dropna()
    if found.empty:
        return 0
    digits, after_colon = found[2], (found[1] == ":").all()
    count, widths = digits.astype(float), digits.str.len()
    within_second = (found[0] == found[0].shift()).to_numpy(bool, na_value=False)
    if widths.nunique() == 1:
        wraps = ((count == 0) & (count.shift() == count.max())).sum()
        return int(count.max()) + 1 if after_colon and widths.max() == 2 and wraps > 1 and count.max() < 60 else 0
    as_count, as_decimals = ((part.diff() < 0)[within_second].sum() for part in (count, count / 10.0**widths))
    is_count = as_count < as_decimals or (as_count == as_decimals and after_colon and widths.max() % 3 == 0)
    return 1000 ** -(-int(widths.max()) // 3) if is_count else 0


def time_format(file: Path, cells: pd.Series) -> str:
    """Guess the format of dates: of those that read most cells, the one in which the clock jumps least."""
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
    """Every format that reads one date or time of day."""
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
