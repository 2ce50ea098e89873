"""Guess what the columns of a sensor table hold: channels, the label or subject, or the names of sensors."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from augenc.errors import AugencError
from augenc.setup.clocks import is_counter
from augenc.setup.names import near_misses
from augenc.setup.sensor_keys import TableKeys, WrongOption, sensor_name
from augenc.setup.sensor_samples import Sample, Sampler
from augenc.setup.targets import columns_target_keys, doubt_of_classes, refuse_other_targets, target_keys
from augenc.table_columns import as_numbers, is_filled, is_numeric, is_sparse

log = logging.getLogger("augenc")

FEWEST_ROWS = 8  # of a sensor, as against a few rows of metadata
MOST_SENSORS = 32
MOST_CANDIDATES, MOST_COMPARED = 8, 16  # columns that may name sensors, and columns of readings that they are tried on
SENSOR_NAME = re.compile("(sensor|device)(_?(id|type|name))?$")
FLEETING = 0.02  # of the rows; a label that changes more often is shorter than a window
NEARLY_ALL = 0.98  # of a column's cells; one that is mistyped does not change what the column is


def guess_roles(sample: Sample, keys: TableKeys, for_init: bool) -> dict[str, str]:
    """Find `label_column` and `subject_column` under names such as `activity` and `user`.

    Only `init` takes a label so, since it shows the user its choice.
    """
    cells, found = sample.cells, {}
    has_label = sample.layout.has_labels or keys.label_from_path
    is_open = {
        "label": keys.label_column is None and not keys.label_from_path,
        "subject": keys.subject_column is None and not keys.subject_from_path,
    }
    for column, role in sorted(near_misses(list(cells), *is_open, "split"), key=lambda p: is_numeric(cells[p[0]])):
        key = f"{role}_column"
        if not is_open.get(role) or key in found or column not in sample.others or column in (keys.channels or ()):
            continue
        is_steady = (cells[column] != cells[column].shift()).mean() < 0.2 or not is_numeric(cells[column])
        if is_steady and (for_init or (role == "subject" and has_label)):
            found[key] = column
        elif is_numeric(cells[column]) and not keys.channels:
            raise AugencError(
                f"{sample.layout.path}: the column '{column}' would become a channel. If it is the {role}, set "
                f'data.{key} = "{column}". Otherwise list the channels in data.channels.'
            )
    return found


def guess_target(sampler: Sampler, files: Sequence[Path]) -> dict[str, str]:
    """Find `target`. Whole numbers that keep changing would leave no window of one class, so it asks."""
    keys, samples = sampler.keys, [sample for sample in sampler.spread(files) if sample.layout.has_labels]
    if keys.target or not (samples or keys.label_from_path):
        return {}
    if not samples:
        sizes = Counter(filter(None, (keys.in_path(file, keys.label_from_path) for file in files)))
        guessed = target_keys(sizes, are_folders=True) if sampler.for_init else {}
    elif names := samples[0].layout.label_columns:
        guessed = columns_target_keys({name: [cell for s in samples for cell in s.cells[name]] for name in names})
    else:
        cells = pd.concat([sample.cells[sample.layout.roles["label"]] for sample in samples]).str.strip()
        cells = cells[is_filled(cells) & (cells != (keys.unlabelled or ""))]
        sizes, is_fleeting = Counter(cells), (cells != cells.shift()).sum() > FLEETING * len(cells)
        guessed = target_keys(sizes) if sampler.for_init or (is_fleeting and doubt_of_classes(sizes)) else {}
        if not guessed and is_fleeting and is_numeric(cells) and doubt_of_classes(sizes):
            refuse_other_targets(sizes)
    return {key: value for key, (value, _) in guessed.items()}


def guess_channels(
    samples: Sequence[Sample], sampler: Sampler, grouping: Collection[str]
) -> tuple[tuple[str, ...], str]:
    """Find `channels`, for each sensor, and list the columns that are left out with their reasons.

    Args:
        samples: Of some files, with every sensor among them.
        sampler: That made them.
        grouping: Columns that were found to group the rows.
    """
    by_sensor: dict[str, list[Sample]] = {}
    for sample in samples:
        columns, own = list(sample.layout.sensor_columns), sampler.keys.sensor_of(sample.layout.path)
        for words, cells in sample.cells.groupby(columns, sort=False) if columns else [((), sample.cells)]:
            if not columns or len(cells) >= FEWEST_ROWS:
                by_sensor.setdefault(sensor_name([own, *words]), []).append(replace(sample, cells=cells))
    channels, left_out, file = [], dict[str, str](), samples[0].layout.path
    for sensor, own_samples in by_sensor.items():
        names, reasons = columns_of_readings(own_samples, grouping, slow_last=sampler.for_init)
        channels += [f"{sensor}:{name}" if sensor else name for name in names]
        left_out |= reasons
    if not channels:
        raise AugencError(f"{file} has no column of numbers to use as a channel. Check its rows and header.")
    if listed := ", ".join(f"{name} ({reason})" for name, reason in left_out.items()):
        log.warning(f"{file}: not used: {listed}. data.channels chooses the columns.")
    return tuple(channels), listed


def columns_of_readings(
    samples: Sequence[Sample], grouping: Collection[str] = (), slow_last: bool = False
) -> tuple[list[str], dict[str, str]]:
    """The channels among the columns that most samples of one sensor have, and why each other column is none."""
    first = max(samples, key=lambda one: sum(one.layout.columns == other.layout.columns for other in samples))
    samples = [sample for sample in samples if set(first.cells) <= set(sample.cells)]
    cells = pd.concat([sample.cells for sample in samples], ignore_index=True)
    lengths = [len(sample.cells) for sample in samples]
    files = pd.Series(np.repeat(np.arange(len(samples)), lengths))
    keys = {role: [cells[name]] for role, name in first.layout.roles.items() if role in ("label", "subject")}
    keys["recording"] = [files, *(cells[name] for name in first.layout.text_columns)]
    reasons, slow, ends = {}, set(), np.cumsum(lengths[:-1], dtype=int)
    for name in first.others:
        if not is_numeric(cells[name]):
            reasons[name] = "not numeric" if is_filled(cells[name]).any() else "empty"
            continue
        values = as_numbers(cells[name])
        if is_sparse(numbers := values.to_numpy()):
            slow.add(name)
        elif 2 * sum(is_counter(part[~np.isnan(part)]) for part in np.split(numbers, ends)) > len(samples):
            reasons[name] = "a counter or a clock"
        has_few_values = 1 < values.nunique() <= values.count() / 10
        if has_few_values and (role := next((role for role in keys if _is_function_of(values, keys[role])), None)):
            reasons[name] = f"follows from the {role}"
        elif name in grouping:
            reasons[name] = "it groups the rows"
    names = [name for name in first.others if name not in reasons]
    # With nothing else in the table, these are what was measured.
    names = names or [name for name in reasons if is_numeric(cells[name])]
    names = sorted(names, key=slow.__contains__) if slow_last else names
    return names, {name: reason for name, reason in reasons.items() if name not in names}


def _is_function_of(values: pd.Series, keys: list[pd.Series]) -> bool:
    """True if the many rows that agree in `keys` have one value, as with a code for the label."""
    groups = values.groupby(keys)
    return bool(values.count() >= 10 * groups.ngroups and groups.nunique().max() == 1)


def is_whole(cells: pd.Series) -> bool:
    """True if the cells are written as ids are: without a sign or a fraction."""
    return bool(len(cells) and cells.str.fullmatch(r"\s*\d+(\.0)?\s*").mean() > NEARLY_ALL)


def guess_sensors(sample: Sample, sampler: Sampler, find_groups: bool) -> dict[str, Any]:
    """Find `sensor_column`, so that rows of several sensors or devices are never read as one signal.

    Rows that take turns may also be of several people. That column becomes `subject_column`.
    """
    keys, file = sampler.keys, sample.layout.path
    is_settled = keys.sensor_column or not all(":" in name for name in keys.channel_names)
    if keys.sensor_column == "" or sample.ticks is None or (is_settled and not find_groups):
        return {}
    rows = sample.cells.loc[sample.longest_stream]
    channels = {name.rpartition(":")[2] for name in keys.channel_names}
    candidates = [name for name in (*sample.others, "id") if name in rows]
    found, unclear = _columns_of_sensors(rows, sample.ticks[rows.index], candidates, channels)
    if (label := sample.layout.roles.get("label")) and sampler.lacks_subject(sample):
        # The sensors of one wearer share their labels. People who were recorded at the same time do not.
        for name in (name for name in (*found, unclear) if name and _has_own_labels(rows[name], rows[label])):
            sampler = sampler.with_keys(subject_column=name)
            return {"subject_column": name} | guess_sensors(sampler.sample(file), sampler, find_groups)
    columns = [name for name in rows if name in {*sample.layout.sensor_columns, *found, unclear}]
    if unclear or (found and is_settled):
        raise WrongOption(
            f"{file}: the values of '{unclear or found[0]}' take turns, as those of several sensors or devices do. "
            f"To give each its own channels, set data.sensor_column = {json.dumps(columns, ensure_ascii=False)} "
            'and leave out data.channels. If all rows are one signal, set data.sensor_column = "".'
        )
    return {"sensor_column": columns[0] if len(columns) == 1 else tuple(columns)} if columns else {}


def _columns_of_sensors(
    cells: pd.DataFrame, ticks: pd.Series, candidates: Sequence[str], channels: Collection[str]
) -> tuple[list[str], str]:
    """The `candidates` whose few values take turns over the same time, each with a signal of its own.

    Also returns one candidate that may or may not be such a column, or "". The user's `channels` are never either.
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


def _has_own_labels(kinds: pd.Series, labels: pd.Series) -> bool:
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
