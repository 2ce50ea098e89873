"""What a column is, by what it holds."""

import re
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from augenc.table_columns import MISSING, as_numbers, is_filled

MOST_SENSORS = 32
MOST_CANDIDATES, MOST_COMPARED = 8, 16  # columns that may name sensors, and columns of readings that they are tried on
SENSOR_NAME = re.compile("(sensor|device)(_?(id|type|name))?$")
NEARLY_ALL = 0.98  # of a column's cells; one that is mistyped does not change what the column is
VOTERS = 100  # cells that decide whether a column is numeric
NUMBER = re.compile(r"\s*[-+−(]?[\d.,' ]*\d\.?([eE][-+]?\d+|\s*[^\s:/-]{1,5})?\s*")


def is_numeric(cells: pd.Series) -> bool:
    """Also if the numbers are written so that the reader will refuse them."""
    for step in (1 + len(cells) // VOTERS, 1):  # a few cells decide, unless most are empty
        voters = [cell for cell in cells.array[::step].to_numpy() if cell.strip().lower() not in MISSING]
        if 4 * len(voters) >= VOTERS:
            break
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in voters) > len(voters)


def is_whole(cells: pd.Series) -> bool:
    """True if the cells are written as ids are: without a sign or a fraction."""
    return bool(len(cells) and cells.str.fullmatch(r"\s*\d+(\.0)?\s*").mean() > NEARLY_ALL)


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
    """True if the column varies, but is a function of `keys`, such as a code for the label."""
    if not 1 < values.nunique() <= values.count() / 10:
        return False
    groups = values.groupby(list(keys))
    return bool(values.count() >= 10 * groups.ngroups and groups.nunique().max() == 1)


def find_sensor_columns(
    cells: pd.DataFrame, ticks: pd.Series, candidates: Sequence[str], channels: Collection[str]
) -> tuple[list[str], str]:
    """The `candidates` whose few values take turns over the same time, each with a signal of its own.

    Also one of which that cannot be told, or "". None is among the `channels` that the user chose.
    """
    numeric = {name: is_numeric(cells[name]) for name in candidates if name not in channels}
    likeliest = sorted(numeric, key=lambda name: (not SENSOR_NAME.search(name), numeric[name]))
    turns = list(islice((name for name in likeliest if _takes_turns(cells[name], ticks)), MOST_CANDIDATES))
    if not turns:
        return [], ""
    compared = [name for name in candidates if numeric.get(name, True)]
    compared = [name for name in compared if name not in turns] or compared
    readings = pd.DataFrame({name: as_numbers(cells[name]) for name in compared[:MOST_COMPARED]}, cells.index)
    found: list[str] = []
    unclear = ""
    for name in turns:
        kinds, known = cells[name], [cells[other] for other in found]
        if known and kinds.groupby(known).nunique().max() == 1:
            continue  # another name for the same sensors
        # While the rows of devices are mixed, telling their sensors apart shows no gain, so each pair is tried too.
        tried = [known, *([*known, cells[other]] for other in turns if other not in (name, *found))]
        verdicts = [_separates(kinds, keys, ticks, readings.drop(columns=name, errors="ignore")) for keys in tried]
        if SENSOR_NAME.search(name) or any(verdicts):
            found.append(name)
        elif None in verdicts:
            unclear = unclear or name
    return found, unclear


def has_own_labels(kinds: pd.Series, labels: pd.Series) -> bool:
    """True if the label changes far more often from row to row than among the rows of one of the `kinds`."""
    mixed, parted = ((labels != before).sum() for before in (labels.shift(), labels.groupby(kinds).shift()))
    return bool(mixed > 10 * (parted + kinds.nunique()))


def _takes_turns(kinds: pd.Series, ticks: pd.Series) -> bool:
    """True if a column has a few names or whole numbers, which all occur during the same time."""
    if not 1 < kinds.nunique() <= min(MOST_SENSORS, len(kinds) / 10) or not is_filled(kinds).all():
        return False
    if is_numeric(kinds) and not is_whole(kinds):
        return False
    spans = ticks.groupby(kinds).agg(["min", "max"])
    alternates = SENSOR_NAME.search(str(kinds.name)) or (kinds != kinds.shift()).sum() >= 3 * kinds.nunique()
    return bool(alternates and spans["min"].max() < spans["max"].min())


def _separates(kinds: pd.Series, keys: list[pd.Series], ticks: pd.Series, readings: pd.DataFrame) -> bool | None:
    """Whether `kinds` parts the rows that agree in `keys` into signals of their own. None if it may."""
    keys = [pd.Series(0, kinds.index), *keys]
    mixed, parted = ticks.groupby(keys).diff(), ticks.groupby([*keys, kinds]).diff()
    changes = readings.groupby(keys).diff().abs()
    roughness = (readings.groupby([*keys, kinds]).diff().abs().mean() / changes.mean()).median()
    stalls = (mixed <= 0).sum() > 4 * (parted <= 0).sum() + 2 * kinds.nunique()
    step = parted[parted > 0].median()
    is_even = step > 1.5 * mixed.median() and (parted[parted != 0] / step).between(0.6, 1.4).mean() > 0.8
    if not is_numeric(kinds):
        return bool(roughness < 0.5 or stalls or is_even)
    if roughness < 0.5 and (kinds.nunique() < 10 or stalls or is_even):
        return True
    # The place of a row in its packet: one signal runs on smoothly through all rows, also from one packet to the next.
    is_first = kinds == kinds.iloc[as_numbers(kinds).argmin()]
    runs_on = roughness > 1.3 and 0.7 < (changes[is_first].mean() / changes[~is_first].mean()).median() < 1.4
    return None if is_even and not runs_on else False
