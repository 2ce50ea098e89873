"""Guess the keys that a config leaves out for a folder of sensor tables, from samples of a few of them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from augenc.errors import AugencError
from augenc.setup.names import Guesses
from augenc.setup.sensor_columns import (
    FEWEST_ROWS,
    columns_of_readings,
    guess_channels,
    guess_roles,
    guess_sensors,
    guess_target,
)
from augenc.setup.sensor_groups import guess_class_folders, guess_subject
from augenc.setup.sensor_keys import NO_CLOCK, TableKeys, WrongOption
from augenc.setup.sensor_samples import Sample, Sampler
from augenc.setup.targets import AS_NUMBER, AS_TAGS
from augenc.table_files import COLUMNAR_SUFFIXES, UNREAD_SUFFIXES

PLAIN_SUFFIXES = (".csv", ".tsv")
MOST_SENSOR_FILES = 24  # of one recording


@dataclass(frozen=True)
class Findings:
    """What a survey of some tables found.

    Attributes:
        sampler: With the completed `keys`.
        samples: Of the files that were looked at.
        file_count: Of the files that are recordings.
        subjects: A few words on the subjects, if they were guessed.
        left_out: The columns that are no channels, with their reasons.
    """

    sampler: Sampler
    samples: list[Sample]
    file_count: int
    subjects: str
    left_out: str


def guess_keys(files: Sequence[Path], sampler: Sampler, find_groups: bool, replaces_split: bool) -> Guesses:
    """Guess each key that `sampler.keys` leaves open, or ask the user. The two flags are those of the split."""
    found = survey(files, sampler, find_groups, replaces_split)
    keys, first = found.sampler.keys, found.samples[0].layout
    has_subject = "subject" in first.roles or keys.subject_from_path or keys.subject_column == ""
    if found.file_count == 1 and first.has_labels and not (has_subject or "split" in first.roles):
        raise WrongOption(
            f"{first.path} has labels but no 'subject' column, so train and test cannot be kept apart. Set "
            'data.subject_column. With data.subject_column = "", whole recordings are held out.'
        )
    for sample in found.samples if sampler.for_init else ():
        if sample.ticks is not None and not sample.unit.reason and sample.rate_in("s"):
            raise sample.unknown_unit()
    # `init` shows its guesses. Unseen, the format of a few files must not be forced on all the others.
    is_format_known = sampler.for_init or len(found.samples) == found.file_count
    guesses = (_format_keys(found.samples) if is_format_known else {}) | _content_keys(found)
    given = sampler.keys.model_dump(include=set(TableKeys.model_fields), exclude_defaults=True)
    return {key: guess for key, guess in guesses.items() if key not in given}


def survey(files: Sequence[Path], sampler: Sampler, find_groups: bool = True, replaces_split: bool = False) -> Findings:
    """Complete the keys that hold for all the files: roles, sensors, classes, subjects and channels, in this order."""
    given = sampler.keys
    sampler = sampler.with_keys(**guess_sensor_files(files, sampler))
    beside = files_beside(files, sampler)
    if not (files := [file for file in files if file not in beside]):
        raise AugencError(f"data.sensor_from_path finds no sensor of data.channels in {given.path}. Mend it.")
    sampler = sampler.with_keys(**guess_roles(sampler.spread(files)[0], sampler.keys, sampler.for_init))
    sampler = sampler.with_keys(**guess_target(sampler, files))
    sampler = sampler.with_keys(**guess_sensors(sampler.spread(files)[0], sampler, find_groups))
    subject, grouping, left_out = None, set[str](), ""
    if find_groups and not sampler.trained:
        firsts = [file for file, *_ in sampler.keys.recorded_together(files)]
        sampler = sampler.with_keys(
            **guess_class_folders(sampler.spread(files), firsts, sampler.keys, sampler.for_init)
        )
        sampler = sampler.with_keys(**guess_target(sampler, files))
        subject, grouping = guess_subject(sampler.spread(files), firsts, sampler, replaces_split)
        sampler = sampler.with_keys(**{subject.key: subject.value} if subject else {})
    is_label_guessed = sampler.keys.label_column != given.label_column
    if is_label_guessed and len(files) == 1 and sampler.lacks_subject(sampler.spread(files)[0]):
        sampler = sampler.with_keys(subject_column="")
    samples = sampler.spread(files)
    if not given.channels:
        channels, left_out = guess_channels(samples, sampler, grouping)
        sampler = sampler.with_keys(channels=channels)
    if not any(sample.has_times for sample in samples):
        raise WrongOption(f"{samples[0].layout.path} {NO_CLOCK}")
    return Findings(sampler, samples, len(files), subject.found if subject else "", left_out)


def files_beside(files: Sequence[Path], sampler: Sampler) -> dict[Path, str]:
    """The files that are no recordings, such as an export's notes and copies, each with the reason."""
    keys, reasons = sampler.keys, {}
    plain = {file.with_suffix("") for file in files if file.suffix.lower() in PLAIN_SUFFIXES}
    for file in files if plain and keys.path.is_dir() else ():
        suffix = file.suffix.lower()
        if suffix in UNREAD_SUFFIXES:
            reasons[file] = f"{suffix} files are not read"
        elif suffix not in PLAIN_SUFFIXES and plain & {file.with_suffix(""), file.with_suffix("").with_suffix("")}:
            reasons[file] = "a CSV of the same name is read instead"
        elif suffix in (".txt", ".npy", ".xlsx", ".mat") and not sampler.recording(file):
            reasons[file] = "it is no table of readings with a clock"
    wanted = {re.split("[:/]", name)[0] for name in keys.channel_names}
    for file in files if keys.sensor_from_path else ():
        if not (sensor := keys.sensor_of(file)) or (wanted and sensor not in wanted):
            reasons[file] = "it is of none of the sensors in data.sensor_from_path and data.channels"
    return {file: f"it lies beside the recordings: {reason}" for file, reason in reasons.items()}


def guess_sensor_files(files: Sequence[Path], sampler: Sampler) -> dict[str, str]:
    """Find `sensor_from_path`: one word in which the paths of a recording's files differ."""
    keys = sampler.keys
    if keys.sensor_from_path is not None or keys.sensor_column or not all(":" in name for name in keys.channel_names):
        return {}
    hint = sampler.trained and sampler.trained.sensor_from_path
    if hint == "" or (hint and any(keys.in_path(file, hint) for file in files)):
        return {"sensor_from_path": hint}
    beside = files_beside(files, sampler)
    paths = {keys.relative(file): file for file in files if file not in beside}
    for path in list(paths)[:3]:
        words = [*re.findall(r"(?:^|/)([A-Za-z _]+)\.[^/]*$", path), *re.findall("[A-Za-z]+", path.split(".")[0])]
        for word in sorted(set(words), key=lambda word: (len(word), word)):
            start, *rest = map(re.escape, re.split(f"(?<![A-Za-z]){word}(?![A-Za-z])", path))
            pattern = re.compile(start + "([A-Za-z][A-Za-z _]*)" + r"\1".join(rest))
            siblings = {match[1]: file for other, file in paths.items() if (match := pattern.fullmatch(other))}
            if rest and 1 < len(siblings) <= MOST_SENSOR_FILES and (names := _sensors_among(siblings, sampler)):
                sensors = "|".join(sorted(names, key=len, reverse=True))
                return {"sensor_from_path": f"(?<![A-Za-z])({sensors})(?![A-Za-z])"}
    return {}


def _sensors_among(files: Mapping[str, Path], sampler: Sampler) -> list[str]:
    """The words of `files` that name sensors: their files hold different columns, or they name motion sensors."""

    def motions(names: Iterable[str]) -> set[str]:
        return {match[0].lower() for name in names if (match := re.search("(?i)acc|gyr|^mag", name))}

    names: list[str] = []
    columns: list[str] = []
    for name, file in files.items():
        if (sample := sampler.recording(file)) and len(sample.cells) >= FEWEST_ROWS:
            names, columns = [*names, name], columns + columns_of_readings([sample])[0]
        if len(set(columns)) < len(columns) and len(motions(files)) < 2:
            return []  # the usual case, so the other files are not read
    # `sit_acc`, `sit_gyro` and `walk_acc` are not three sensors.
    parts = [part for name in names for part in name.lower().split("_")]
    are_sensors = len(motions(names)) > 1 or len(set(columns)) == len(columns)
    return names if are_sensors and len(names) > 1 and len(parts) == len(set(parts)) else []


def _agreed(key: str, values: Iterable[Any], comment: str, usual: Any = "") -> Guesses:
    """The key with its value, if all files have the same and it does not go without saying."""
    value, *others = set(values) or [""]
    return {} if others or value in (usual, "", None) else {key: (value, comment)}


def _format_keys(samples: Sequence[Sample]) -> Guesses:
    """The keys of the text and the clock. One in which the files differ stays open, and is guessed for each file."""
    layouts = [sample.layout for sample in samples]
    texts = [each for each in layouts if each.path.suffix.lower() not in COLUMNAR_SUFFIXES]
    header = "the line that names the columns; with 0, they are called 1, 2, ..."
    firsts = [each.data_line if each.data_line > each.header_line + 1 else "" for each in texts]
    units = [s.unit.name if s.unit.reason and not s.layout.time_format else "" for s in samples]
    return {
        **_agreed("separator", (each.separator for each in texts), "between cells", ","),
        **_agreed("decimal", (each.decimal for each in texts), "the decimal mark", "."),
        **_agreed("comment", (each.comment for each in texts), "the rest of a line after this is not read"),
        **_agreed("header_line", (each.header_line for each in texts), header, 1),
        **_agreed("data_line", firsts, "the first line of readings"),
        **_agreed("time_column", (each.time_column for each in layouts), "the clock"),
        **_agreed("time_format", (each.time_format for each in layouts), "how its dates are written"),
        **_agreed("time_unit", units, samples[0].unit.reason),
    }


def _content_keys(found: Findings) -> Guesses:
    """The keys of the classes, subjects, sensors and channels."""
    keys, roles = found.sampler.keys, [sample.layout.roles for sample in found.samples]
    if len(roles) < found.file_count:
        roles = [{}]  # a file that was not sampled may lack `label` or `subject`
    subjects = "; ".join(filter(None, ["each stays in one split", found.subjects]))
    sensors = list(keys.sensor_column) if isinstance(keys.sensor_column, tuple) else keys.sensor_column
    channels = f"left out: {found.left_out}" if found.left_out else "the columns with readings, in order"
    guesses: Guesses = {
        **_agreed("label_column", (keys.label_column or each.get("label") for each in roles), "the labels"),
        **(AS_NUMBER if keys.target == "number" else AS_TAGS if keys.target == "tags" else {}),
        **_agreed("subject_column", (keys.subject_column or each.get("subject") for each in roles), subjects),
        # That the paths say nothing is a finding too. It has no comment, so it is stored but not written by `init`.
        "label_from_path": (keys.label_from_path, "the paths hold the labels") if keys.label_from_path else ("", ""),
        "subject_from_path": (keys.subject_from_path, subjects) if keys.subject_from_path else ("", ""),
    }
    if sensors:
        guesses["sensor_column"] = sensors, "each sensor gets its own channels"
    if keys.subject_column == "":
        guesses["subject_column"] = "", "none, so the split is by file; see subject_from_path"
    if keys.sensor_from_path:
        guesses["sensor_from_path"] = keys.sensor_from_path, "files that differ only in this are one recording"
    return guesses | {"channels": (list(keys.channel_names), channels)}
