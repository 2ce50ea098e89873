"""Guess the classes and subjects of sensor tables that name none: from folders, file names and steady columns."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from augenc.errors import AugencError
from augenc.setup.clocks import usual_step
from augenc.setup.grouping import DATE, ENOUGH_GROUPS, Grouping, find_grouping
from augenc.setup.names import SYNONYMS, label_pattern_keys, near_misses, split_of
from augenc.setup.sensor_columns import NEARLY_ALL, is_whole
from augenc.setup.sensor_keys import TableKeys
from augenc.setup.sensor_samples import Sample, Sampler
from augenc.table_columns import Layout, is_filled, is_numeric, read_columns

MOST_CHANGES = 0.05  # of the rows; a column that changes more often is a signal
LONG_RUN = 100  # rows
GAP_STEPS = 5
MOST_ROWS, MOST_FILES, MOST_COLUMNS = 3_000_000, 500, 32  # that are read to find the groups
MOST_LONE_CLASSES = 20  # folders of one recording each; more are sessions


def _names_a_subject(name: str) -> bool:
    """True for `s01`, `subj_1`, `p3` or `user12`: a number after the start of a word for the subject."""
    match = re.fullmatch(r"([a-z]+)[-_ ]?\d+", name.lower())
    return bool(match and any(word.startswith(match[1]) for word in ("subject", *SYNONYMS["subject"])))


def _named_like_labels(sample: Sample) -> list[str]:
    return [name for name, _ in near_misses(list(sample.cells), "label")]


def guess_class_folders(
    samples: Sequence[Sample], files: Sequence[Path], keys: TableKeys, for_init: bool
) -> dict[str, str]:
    """Find `label_from_path` for tables without labels: in folders or, `for_init`, in the files' names.

    `files` has one file of each recording.
    """
    if keys.label_column is not None or keys.label_from_path is not None:
        return {}
    if any(s.layout.has_labels or (s.cells[_named_like_labels(s)].nunique() > 1).any() for s in samples):
        return {}
    subjects = {file: [keys.in_path(file, keys.subject_from_path)] for file in files if keys.subject_from_path}
    for sample in samples:
        if column := sample.layout.roles.get("subject"):
            subjects[sample.layout.path] = list(sample.cells[column].unique())
    known = {keys.relative(file): names for file, names in subjects.items()}
    if pattern := _class_pattern(paths := [keys.relative(file) for file in files], known):
        return {"label_from_path": pattern}
    return {key: value for key, (value, _) in label_pattern_keys(paths).items() if for_init and not known}


def _class_pattern(paths: Sequence[str], known: Mapping[str, Sequence[str]]) -> str | None:
    """A pattern for the first level of folders that are no splits, subjects or sessions.

    `known` has the subjects in some of the `paths`.
    """
    folders = {path: path.split("/")[:-1] for path in paths}
    for depth in range(max(map(len, folders.values()))):
        names = {path: parts[depth] for path, parts in folders.items() if len(parts) > depth}
        sizes = Counter(names.values())
        parents = {name for path, name in names.items() if len(folders[path]) > depth + 1}
        splits = {name for name in sizes if split_of(name)}
        if (
            len(sizes) < 2
            or 2 * len(names) < len(paths)
            or 2 * len(splits) > len(sizes)
            or (parents and parents <= splits)
        ):
            continue
        pairs = {(names[path], subject) for path, subjects in known.items() if path in names for subject in subjects}
        are_subjects = len(pairs) > 1 and all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
        are_subjects &= len(known) > len(pairs) or all(subject in name for name, subject in pairs)
        if are_subjects or all(_names_a_subject(name) or re.search(DATE, name) for name in sizes):
            continue
        are_numbered = len({re.sub(r"\d+", "0", name) for name in sizes}) == 1
        is_one_each = max(sizes.values()) == 1 and all(len(subjects) < 2 for subjects in known.values())
        if is_one_each and (are_numbered or len(sizes) > MOST_LONE_CLASSES):
            continue
        pattern = "^" + "[^/]+/" * depth + "([^/]+)/"
        below = Counter(path.split("/")[depth + 1].partition(".")[0] for path in names)
        if are_numbered and 1 < len(below) < len(names) and not any(re.search(r"\d", name) for name in below):
            raise AugencError(
                f"Cannot tell which part of a path such as {next(iter(names))} is the class. Set data.label_from_path "
                f"to '{pattern}' for the folder, to '/([^/.]+)[^/]*$' for the file's name, or to \"\" for no labels."
            )
        return pattern
    return None


@dataclass(frozen=True)
class _SteadyColumn:
    """A column of names or whole numbers that stay the same over whole stretches of rows.

    Attributes:
        codes: Its value as a number, for each stretch that was read.
        examples: Its distinct values.
        is_per_file: Whether no file has two values.
        is_clear: Whether it changes only where the clock breaks or another column does. Else it may be a slow reading.
    """

    name: str
    codes: tuple[int, ...]
    examples: tuple[str, ...]
    is_per_file: bool
    is_clear: bool


def guess_subject(
    samples: Sequence[Sample], files: Sequence[Path], sampler: Sampler, replaces_split: bool
) -> tuple[Grouping | None, set[str]]:
    """Find the subject of labelled rows that have none, and the columns that group rows and so are no channels.

    Args:
        samples: Of some of the files.
        files: One file of each recording.
        sampler: That made the samples.
        replaces_split: Whether folds or test subjects replace any split that the data gives.
    """
    keys, first = sampler.keys, samples[0]
    lacks_subject = sampler.lacks_subject(first)
    is_open = lacks_subject and (first.layout.has_labels or keys.label_from_path)
    if keys.channels and not is_open:
        return None, set()
    chosen = [name.rpartition(":")[2] for name in keys.channel_names]
    names = _steady_candidates(samples, [*chosen, *_named_like_labels(first)])
    steady = _steady_columns(samples, names) if names else []
    grouping = {each.name for each in steady if each.is_clear or lacks_subject}
    try:
        return _find_subject(samples, files, keys, names, steady) if is_open else None, grouping
    except AugencError:
        has_split = "split" in first.layout.roles or any(map(keys.folder_split, files))
        if has_split and not replaces_split:  # a given split is kept whatever the answer, so nothing is asked
            return None, grouping
        raise


def _steady_candidates(samples: Sequence[Sample], skip: Sequence[str]) -> list[str]:
    """The columns without a role that seldom change in the sampled rows."""

    def is_steady(cells: pd.Series) -> bool:
        if cells.empty or (cells != cells.shift()).iloc[1:].sum() > MOST_CHANGES * len(cells):
            return False
        return bool(is_filled(cells).mean() > NEARLY_ALL) and (not is_numeric(cells) or is_whole(cells))

    names = [name for name in ("id", *samples[0].others) if name not in skip and name in samples[0].cells]
    steady = [name for name in names if all(is_steady(s.cells[name]) for s in samples if name in s.cells)]
    return steady[:MOST_COLUMNS]


def _steady_columns(samples: Sequence[Sample], names: Sequence[str]) -> list[_SteadyColumn]:
    """The columns among `names` that group the rows. A file in which one varies is read, to see where it changes."""
    stretches = [_stretches(sample, names) for sample in samples if set(names) <= set(sample.cells)]
    if not stretches:
        return []
    table = pd.concat(stretches, keys=range(len(stretches)), names=["_file", "_row"]).reset_index()
    found = []
    for name in names:
        values, by_file = table[name], table[name].groupby(table["_file"])
        changes = (values != by_file.shift()).fillna(True) & (table["_row"] > 0)
        if values.nunique() < 2:
            continue
        is_clear = table["_is_break"][changes].sum() >= 0.9 * changes.sum()
        # Without a break to show it, an id is told from a state in that none of its values comes back.
        runs = (changes | (table["_row"] == 0) | (table["_label"] != table["_label"].shift())).sum()
        is_in_blocks = not table[changes | (table["_row"] == 0)].duplicated(["_file", "_label", name]).any()
        if is_clear or (is_in_blocks and table["_rows"].sum() >= LONG_RUN * runs):
            codes, distinct = pd.factorize(values)
            is_clear = bool(is_clear or not is_numeric(values.astype("string")))
            found.append(_SteadyColumn(name, tuple(codes), tuple(distinct), not changes.any(), is_clear))
    return found


def _stretches(sample: Sample, names: Sequence[str]) -> pd.DataFrame:
    """A row for each stretch in which the label and the columns `names` stay the same."""
    cells, label = sample.cells, sample.layout.roles.get("label")
    if (cells[list(names)].nunique() > 1).any():
        with suppress(AugencError):  # the reader will name the fault
            columns, roles = read_columns(sample.layout, [], names, MOST_ROWS), sample.layout.roles.values()
            changes = {name: np.r_[True, np.diff(text.codes) != 0] for name, text in columns.texts.items()}
            breaks = np.zeros(len(columns.values), bool)
            if columns.times is not None:
                breaks = np.abs(np.diff(columns.times, prepend=np.nan)) > GAP_STEPS * usual_step(columns.times)
            breaks = np.any([breaks, *(changes[name] for name in roles)], axis=0)
            starts = np.flatnonzero(np.any([changes[name] for name in (*roles, *names)], axis=0))
            found = {name: np.asarray(columns.texts[name][starts]) for name in names}
            found["_label"] = np.asarray(columns.texts[label][starts]) if label else np.full(len(starts), "")
            return pd.DataFrame(found).assign(_is_break=breaks[starts], _rows=np.diff(starts, append=len(breaks)))
    rows = cells.drop_duplicates(label) if label else cells.iloc[:1]
    found = rows[list(names)].astype(object).assign(_label=rows[label] if label else "")
    return found.assign(_is_break=True, _rows=len(cells) // len(rows)).reset_index(drop=True)


def _find_subject(
    samples: Sequence[Sample],
    files: Sequence[Path],
    keys: TableKeys,
    names: Sequence[str],
    steady: Sequence[_SteadyColumn],
) -> Grouping | None:
    """Choose among the paths, the candidates `names` and the `steady` ones of those. Ask where only the user knows."""
    label, in_paths = samples[0].layout.roles.get("label"), keys.subject_from_path is None
    paths = {file: keys.relative(file) for file in files}
    has_one_label = all(sample.cells[label].nunique() == 1 for sample in samples if label in sample.cells)
    within = [each for each in steady if not each.is_per_file]
    within = [each for each in within if not (label and _follows(samples, each.name, label))]
    per_file = [name for name in names if all(s.cells[name].nunique() == 1 for s in samples if name in s.cells)]
    file_label = label if label and has_one_label else ""
    heads = _first_rows(samples[0].layout, files, [*per_file, file_label] if file_label else per_file)
    classes = [
        head.get(file_label) or keys.in_path(file, keys.label_from_path) or "several" for file, head in heads.items()
    ]
    cells = {name: [head[name] for head in heads.values()] for name in per_file}
    if in_paths and not within and (found := find_grouping([paths[file] for file in heads], classes, cells)):
        return found
    choices = {each.codes: (each.name, each.examples) for each in reversed(within)}
    for name, values in reversed(cells.items()):
        if len(set(zip(classes, values, strict=True))) > len(set(classes)) and len(set(values)) > 1:
            choices[(-1, *pd.factorize(np.array(values, object))[0])] = name, tuple(dict.fromkeys(values))
    options = [
        Grouping("subject_column", name, f"{len(values):,} values, such as {', '.join(map(repr, values[:3])):.100}")
        for name, values in reversed(choices.values())
    ]
    if not options:
        return _subject_in_paths(list(paths.values())) if in_paths else None
    # A column that varies within files may count the takes of each file's subject, unless a file is a whole class.
    is_alone = len(paths) == 1 or (bool(label) and has_one_label and len(set(classes)) == len(paths))
    is_clear = all(each.is_clear and is_alone for each in within)
    if len(options) == 1 and is_clear and len(next(iter(choices.values()))[1]) >= ENOUGH_GROUPS:
        return options[0]
    lines = "".join(f"\n  data.{each.key} = '{each.value}'   ({each.found})" for each in options)
    raise AugencError(
        "Cannot tell which rows are from the same person, machine or source. Such rows must stay in one split, or "
        f'scores are too high. Set the column that says so:{lines}\nIf none does, set data.subject_column = "".'
    )


def _follows(samples: Sequence[Sample], name: str, label: str) -> bool:
    """True if the column `name` is a function of the label, such as its code."""
    pairs = pd.concat([sample.cells[[label, name]] for sample in samples if {label, name} <= set(sample.cells)])
    return bool(pairs.groupby(label)[name].nunique().max() == 1)


def _first_rows(layout: Layout, files: Sequence[Path], names: Sequence[str]) -> dict[Path, dict[str, str]]:
    """The cells of the columns `names` in each file's first row. Files that do not fit `layout` are left out."""
    if not names:
        return {file: {} for file in files}
    found = {}
    layout = replace(layout, roles={}, label_columns=(), time_column="", time_format="", sensor_columns=())
    for file in sorted(random.Random(0).sample(files, min(len(files), MOST_FILES))):
        with suppress(AugencError):
            texts = read_columns(replace(layout, path=file), [], names, most_rows=1).texts
            if row := {name: text[0] for name, text in texts.items() if len(text)}:
                found[file] = row
    return found


def _subject_in_paths(paths: Sequence[str]) -> Grouping | None:
    """Find a part such as the `s01` of `walk/s01.csv`. A bare number could as well count the files of a class."""
    parts = defaultdict(list)
    for path in paths:
        for letters in {match[1] for match in re.finditer(r"(?<![A-Za-z])([A-Za-z]+[-_ ]?)\d+", path)}:
            parts[letters].append(path)
    for letters in (letters for letters, own in parts.items() if len(own) == len(paths)):
        pattern = rf"(?<![A-Za-z])({letters}\d+)"
        values = list(dict.fromkeys(re.findall(pattern, path)[0] for path in paths))
        if _names_a_subject(values[0]) and 1 < len(values) < len(paths):
            return Grouping("subject_from_path", pattern, f"{len(values):,} values, such as {values[0]!r}")
    return None
