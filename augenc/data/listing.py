"""Which files a data set has, with their labels and splits: from folders, or from a list.

`folder_keys` and `list_keys` ask `augenc.setup` for the options that a config leaves open. `folder_items` and
`list_items` follow the options.
"""

import logging
import math
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import Field, field_validator

from augenc.data.samples import Skipped
from augenc.data.segments import NOT_SEGMENTS, WHOLE, Segment
from augenc.data.splits import SplitOptions, SplitRows
from augenc.data.target import kind_of
from augenc.errors import NAMED, AugencError
from augenc.setup.file_search import FileFinder
from augenc.setup.grouping import FEWEST_FILES, subject_keys
from augenc.setup.layouts import Folders, class_level_keys, find_class_level, splits_and_classes
from augenc.setup.lists import (
    LOOKED_AT,
    ROLES,
    FileList,
    ListFormat,
    already_cut,
    column_keys,
    list_format,
    named_columns,
    read_cells,
    sibling_lists,
)
from augenc.setup.lists import is_manifest as is_manifest
from augenc.setup.names import (
    SPLIT_NAMES,
    Guesses,
    LabelColumn,
    PathPattern,
    Spellings,
    TargetKind,
    label_columns,
    label_pattern_keys,
    near_misses,
    parse_split,
    split_of,
)
from augenc.setup.targets import columns_target_keys, target_keys
from augenc.table_files import column_name

log = logging.getLogger("augenc")

# Whoever wants one format of a family would miss the others.
FAMILIES = [
    {f".{name}" for name in family.split()}
    for family in (
        "jpg heic heif jxl dng cr2 cr3 nef arw orf raf rw2 exr hdr dcm svg",
        "mp4 mxf vob rm rmvb asf dv divx f4v m2v mod 3g2 qt h264 h265 hevc mjpeg mjpg y4m insv braw r3d",
        "wav mp3 flac ogg oga opus m4a aac aif aiff wma amr au caf sph",
    )
]
PROBED_FILES = 7

Duration = Callable[[Path], float | None]  # of a file in seconds, if it can be read
Keys = TypeVar("Keys", bound=SplitOptions)


@dataclass(frozen=True)
class Item:
    """One file of a data set, or a part of one.

    Attributes:
        path: A file, or a folder of frames.
        label: Its class, number or tags as text, if known.
        split: `train`, `val` or `test`, if given.
        subject: Items of one subject stay in one split.
        segment: Its start and end within the file, in seconds. Items of one file stay in one split.
        origin: Where it is listed, for messages.
    """

    path: Path
    label: str | None = None
    split: str | None = None
    subject: str = ""
    segment: Segment = WHOLE
    origin: str = field(default="", compare=False)


class NameOptions(SplitOptions):
    subject_from_path: PathPattern = Field(
        None,
        description='A regular expression that finds the subject in a file\'s path; "" for none. Default: looked for.',
    )
    label_from_path: PathPattern = Field(
        None, description="The same for the label, in place of a folder or a column. `init` looks for it in the names."
    )
    target: TargetKind = None


class LayoutOptions(NameOptions):
    label_level: int | None = Field(
        None, ge=0, description="Folders: the level of the classes, from 1, not counting split folders. 0: no labels."
    )


class ListOptions(NameOptions):
    encoding: str = Field("utf-8", description="Lists: their text encoding, such as `cp1252` or `utf-16`.")
    root: Path | None = Field(None, description="Lists: the folder that their paths start from. Default: their own.")
    path_column: str | None = Field(None, description="Default: `path`, else the column that names files.")
    find_files: bool | None = Field(
        None, description="Lists: look below `root` for the files whose paths end as the cells do. Default: if needed."
    )
    label_column: LabelColumn = Field(
        None, description="Default: `label`. Or a list of columns: one for each number, or of 1 and 0 for each name."
    )
    split_column: str | None = Field(None, description="Default: `split`, else a column of the splits' names.")
    subject_column: str | None = Field(
        None, description='Default: `subject`, else the column that groups the rows. "" for none.'
    )
    unlabelled: str | None = Field(None, description="Lists: a label that means no label, such as `-1`.")
    start_column: str | None = Field(None, description="Default: `start`, `time_start` or the like.")
    end_column: str | None = Field(None, description="Default: `end`, `time_end` or the like.")
    segments: bool | None = Field(
        None, description="Whether a row is the part from its start to its end. Default: unless files are already cut."
    )
    sibling_lists: bool | None = Field(
        None, description="Read `val.csv` and `test.csv` with `train.csv`, as splits. Default: if it has no header."
    )

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _as_text(cls, label: object) -> object:
        return str(label) if isinstance(label, int | float) else label


def walk(root: Path) -> tuple[list[Path], list[Skipped]]:
    """The files below `root` in a fixed order, through links, without hidden ones; and what could not be entered."""
    found, skipped = list[Path](), list[Skipped]()

    def note(error: OSError) -> None:
        skipped.append(Skipped(str(error.filename), f"it is a folder that cannot be read ({error.strerror})"))

    for folder, folders, names in os.walk(root, onerror=note, followlinks=True):
        here = Path(folder).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and name != "__MACOSX" and not here.is_relative_to((here / name).resolve())
        ]
        found += map(Path(folder).joinpath, (name for name in names if name[0] != "."))
    # By their parts. Paths themselves compare slowly, and without case on Windows.
    return sorted(found, key=lambda file: str(file).replace(os.sep, "\0")), skipped


def passed_over(files: Sequence[Path], suffixes: Collection[str]) -> list[Skipped]:
    """The unread files that a user would miss: formats related to `suffixes`, and dangling links."""
    kindred = {suffix for family in FAMILIES if family.intersection(suffixes) for suffix in family}
    others = [file for file in files if file.suffix.lower() not in suffixes]
    read = {os.path.splitext(file)[0] for file in files if file.suffix.lower() in suffixes} if others else set()
    skipped = []
    for file in others:
        if file.suffix.lower() in kindred and os.path.splitext(file)[0] not in read:  # else a copy of it is read
            skipped.append(Skipped(str(file), f"{file.suffix.lower()} files are not read; convert it"))
        elif not os.path.exists(file):
            skipped.append(Skipped(str(file), "it is a link to something that does not exist"))
    return skipped


def find_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    return [file for file in walk(root)[0] if file.suffix.lower() in suffixes]


def expand(inputs: Sequence[Path], suffixes: frozenset[str], what: str) -> list[Path]:
    """The files among `inputs`, and the files with one of `suffixes` in its folders. `what` names their kind."""
    files = []
    for path in inputs:
        found, skipped = [path], list[Skipped]()
        if path.is_dir():
            below, closed = walk(path)
            found, skipped = [f for f in below if f.suffix.lower() in suffixes], closed + passed_over(below, suffixes)
        if not path.exists() or not found:
            raise AugencError(
                f"There is no {what} file at {path}. Name files, or folders that hold them.{example(skipped)}"
            )
        warn_of(skipped)
        files += found
    return files


def example(skipped: Sequence[Skipped]) -> str:
    """A sentence on the first skipped file, to end an error with."""
    return f" Not used: {skipped[0].path}: {skipped[0].reason}." if skipped else ""


def warn_of(skipped: Sequence[Skipped]) -> None:
    for each in skipped[:NAMED]:
        log.warning(f"Skipping {each.path}: {each.reason}.")
    if len(skipped) > NAMED:
        log.warning(f"{len(skipped) - NAMED} more are skipped. `augenc inspect --json` lists them.")


def folder_keys(root: Path, files: Sequence[Path], options: LayoutOptions, for_init: bool = False) -> Guesses:
    """Guess the level of the class folders and the subjects, where the options leave them open.

    `for_init` also takes labels from the files' names, and tells numbers and tags from classes.
    """
    folders, names = _folders(root, files), _names(files, root)
    keys = class_level_keys(root, folders) if options.label_level is None and not options.label_from_path else {}
    found = splits_and_classes(root, folders, _with(options, keys).label_level or 0, warn=False)
    if for_init and not keys and options.label_level is None and options.label_from_path is None:
        keys = label_pattern_keys([name for name, (split, _) in zip(names, found, strict=True) if split != "test"])
    pattern = _with(options, keys).label_from_path
    labels = _found_in(names, pattern) if pattern else [label or "" for _, label in found]
    if for_init and not options.target:
        keys |= target_keys(Counter(filter(None, labels)), are_folders=not pattern)
    if any(labels) and options.find_groups and options.subject_from_path is None:
        kind, splits = kind_of(_with(options, keys)), [] if options.replaces_split else [split for split, _ in found]
        keys |= subject_keys(
            names, kind.stratum_names([t or None for t in kind.tidied(labels, names.__getitem__)]), {}, splits
        )
    return keys


def _with(options: Keys, guesses: Guesses) -> Keys:
    return options.model_copy(update={key: value for key, (value, _) in guesses.items()})


def folder_items(root: Path, files: Sequence[Path], options: LayoutOptions | None = None) -> list[Item]:
    """The files below `root`, with the splits and labels of their folders or names. An open level is guessed."""
    options, folders = options or LayoutOptions(), _folders(root, files)
    level = 0 if options.label_from_path else options.label_level
    found = splits_and_classes(root, folders, find_class_level(root, set(folders)).number if level is None else level)
    labels = [label or "" for _, label in found]
    if options.label_from_path:
        labels = _from_paths("label", options.label_from_path, files, root, root)
    labels = kind_of(options).tidied(labels, lambda row: str(files[row]))
    items = [Item(file, label or None, split) for file, label, (split, _) in zip(files, labels, found, strict=True)]
    return _with_subjects_from_paths(items, options.subject_from_path, root, root)


def _folders(root: Path, files: Sequence[Path]) -> list[Folders]:
    depth = len(root.parts)  # `relative_to` takes many seconds on a large data set
    return [file.parts[depth:-1] for file in files]


def list_keys(file: Path, options: ListOptions, duration: Duration | None, for_init: bool = False) -> Guesses:
    """Guess a list's columns, sibling lists, segments and subjects, where the options leave them open.

    Args:
        file: The list.
        options: Of its data set.
        duration: None if the files have no time, so that rows are never segments.
        for_init: Also take what a config by hand has to name: a column such as `class` for the label, and the siblings
            of a list with a header.
    """
    (first,) = lists = _read_lists(file, options.model_copy(update={"sibling_lists": False}))
    lacks_label = options.label_column is None and not options.label_from_path
    keys = column_keys(first, _unused(first, options), options.find_groups, for_init, lacks_label)
    keys |= {} if duration else {"segments": (False, "")}
    keys = {key: guess for key, guess in keys.items() if dict(options)[key] is None}
    options = _with(options, keys)
    lists = _read_lists(file, options) if options.sibling_lists else lists
    if "sibling_lists" in keys and [each.path for each in lists if "label" in _roles(each, options)] == [file]:
        del keys["sibling_lists"]  # as in a competition, whose test list has nothing to score
        options, lists = options.model_copy(update={"sibling_lists": None}), [first]

    may_be_cut = options.segments is None and "start" in _roles(first, options)
    may_be_grouped = options.find_groups and options.subject_from_path is None and options.subject_column is None
    has_columns = len(label_columns(options.label_column)) > 1
    is_target_open = not options.target and (for_init or has_columns)
    if not (may_be_cut or may_be_grouped or is_target_open):
        return keys
    if is_target_open:
        columns = _label_cells(file, lists, options)
        cells = filter(None, next(iter(columns.values())))
        keys |= columns_target_keys(columns) if has_columns else target_keys(Counter(cells))
        options = _with(options, keys)
    items = _items(file, lists, options, warn=False)
    if may_be_cut and duration and _are_already_cut(items, duration):
        keys["segments"] = False, ""
    if may_be_grouped and any(item.label for item in items) and not any(item.subject for item in items):
        rows = item_rows(items, file, list_root(file, options))
        splits, strata = () if options.replaces_split else rows.given, kind_of(options).stratum_names(rows.labels)
        keys |= subject_keys(rows.names, strata, _unused_in_all(lists, options), splits)
    return keys


def list_root(file: Path, options: ListOptions) -> Path:
    """The folder below which the files of a list and its siblings are named."""
    are_apart = options.sibling_lists and any(other.parent != file.parent for other in sibling_lists(file))
    return options.root or (file.parent.parent if are_apart else file.parent)


def list_items(file: Path, options: ListOptions) -> list[Item]:
    """The rows of a list and, with `sibling_lists`, of the other splits' lists beside it."""
    if options.subject_from_path and options.subject_column:
        raise AugencError("data: give `subject_column` or `subject_from_path`, not both.")
    lists = _read_lists(file, options)
    for each in lists:
        _warn_of_unused_columns(each, options)
    items = _with_one_label(_items(file, lists, options, warn=True), options)
    return _with_subjects_from_paths(items, options.subject_from_path, list_root(file, options), file)


def loose_items(file: Path, duration: Duration | None) -> list[Item]:
    """The rows of a list, whatever its labels and splits. With `duration`, a row may be a part of its file."""
    options = ListOptions(segments=None if duration else False)
    items = [item for item, _ in _rows_of(_read_lists(file, options)[0], options)]
    if not items:
        raise AugencError(f"{file} lists no files. Give it a row for each.")
    return [replace(item, segment=WHOLE) for item in items] if duration and _are_already_cut(items, duration) else items


def listed_paths(file: Path, options: ListOptions | None = None) -> list[Path]:
    """The files that a list may name, without a check of its other columns."""
    lists = _read_lists(file, options or ListOptions())
    cells = ((each, cell) for each in lists for cell in each.cells[each.path_column or "path"] if cell)
    return [
        path for each, cell in cells for path in (each.finder and each.finder.matches(cell)) or [each.file_of(cell)]
    ]


def listed_files(file: Path, options: ListOptions | None) -> list[Path]:
    """Every file that a command may read through a list. With the `options` of a config, its siblings count too."""
    files = list(sibling_lists(file)) if options else []
    alone = options and options.model_copy(update={"sibling_lists": False})
    for each in dict.fromkeys([file, *files]):
        with suppress(AugencError):  # the command itself says what is wrong with a list
            files += listed_paths(each, alone)
    return files


def _read_lists(file: Path, options: ListOptions) -> list[FileList]:
    root, form = options.root or file.parent, ListFormat(column_name(options.path_column or "path"))
    if not options.path_column:
        form = list_format(file, root, options.encoding) or form
    files = (options.sibling_lists and sibling_lists(file)) or {file: ""}
    lists, finders = [], dict[Path, FileFinder]()
    for each, split in files.items():
        lines, cells = read_cells(each, form, root := options.root or each.parent, options.encoding)
        finder, paths = finders.setdefault(root, FileFinder(root)), cells[form.path_column or "path"]
        searches = finder.is_needed(paths[:LOOKED_AT]) if options.find_files is None else options.find_files
        lists.append(
            FileList(each, root, form.path_column, lines, cells, split, each != file, finder if searches else None)
        )
    return lists


def _roles(listed: FileList, options: ListOptions) -> dict[str, str]:
    """The column of each role: the one that the options name, or else the one that the header does."""
    columns = named_columns(listed.cells)
    if listed.path_column is None:
        return columns
    columns["path"] = listed.path_column
    if options.subject_column == "":
        columns.pop("subject", None)
    if options.label_column == "" or options.label_from_path:
        columns.pop("label", None)
    named = [(role, getattr(options, f"{role}_column")) for role in ROLES if role != "label"]
    for role, name in [*named, *(("label", name) for name in label_columns(options.label_column))]:
        if name and column_name(name) in listed.cells:
            columns[role] = column_name(name)
        elif name and not (listed.is_sibling and role in ("split", "subject", "label")):
            raise AugencError(
                f"data.{role}_column: {listed.path} has no column '{name}'. Name one of {', '.join(listed.cells)}."
            )
    has_times = "start" in columns and bool(columns.keys() & {"end", "duration"})
    if options.segments and not has_times:
        raise AugencError(f"data.segments: {listed.path} has no start and end. Set data.start_column and end_column.")
    unwanted = () if has_times and options.segments is not False else ("start", "end", "duration")
    return {role: column for role, column in columns.items() if role not in unwanted}


def _unused(listed: FileList, options: ListOptions) -> dict[str, Sequence[str]]:
    """The cells of the columns that have no role."""
    used = {*_roles(listed, options).values(), *label_columns(options.label_column)}
    return {column: cells for column, cells in listed.cells.items() if column not in used}


def _unused_in_all(lists: Sequence[FileList], options: ListOptions) -> dict[str, list[str]]:
    """The `_unused` columns of several lists, end to end. A list that lacks one has empty cells there."""
    unused = [_unused(each, options) for each in lists]
    columns: dict[str, list[str]] = {column: [] for own in unused for column in own}
    for each, own in zip(lists, unused, strict=True):
        for column, cells in columns.items():
            cells += own.get(column, [""] * len(each.lines))
    return columns


def _warn_of_unused_columns(listed: FileList, options: ListOptions) -> None:
    roles = _roles(listed, options)
    times = [column for column in listed.cells if {"start", "end", "stop"} & set(column.split("_"))]
    if times and "start" not in roles and options.segments is None:
        log.warning(
            f"{listed.path}: each row is a whole file, and '{times[0]}' is not used. For segments, give both "
            "`start` and `end` in seconds; else set data.segments = false."
        )
    is_subject_settled = options.subject_column == "" or (options.find_groups and len(listed.lines) >= FEWEST_FILES)
    for column, role in near_misses(listed.cells, "label", "split", *([] if is_subject_settled else ["subject"])):
        is_plausible = role != "split" or any(map(split_of, listed.cells[column][:LOOKED_AT]))
        if is_plausible and role not in roles and column in _unused(listed, options):
            log.warning(
                f"{listed.path}: the column '{column}' is not used. If it is the {role}, set data.{role}_column to it."
            )


def _rows_of(listed: FileList, options: ListOptions) -> Iterator[tuple[Item, dict[str, str]]]:
    """Each row as an item without label, split or subject, and its cells by role."""
    roles = _roles(listed, options)
    for line, *cells in zip(listed.lines, *(listed.cells[column] for column in roles.values()), strict=True):
        row, where = dict(zip(roles, cells, strict=True)), f"{listed.path}, line {line}"
        if not row["path"]:
            raise AugencError(f"{where}: the path is empty. Fill it in, or remove the row.")
        if listed.split and not row.get("split"):
            row["split"] = listed.split
        segment = _parse_segment(row, roles, where) if "start" in roles else WHOLE
        yield Item(listed.file_of(row["path"]), segment=segment, origin=where), row


def _label_cells(file: Path, lists: Sequence[FileList], options: ListOptions) -> dict[str, list[str]]:
    """The columns that hold the labels of several lists, end to end, without the mark for no label."""
    if options.label_from_path:
        paths = [each.file_of(cell) for each in lists for cell in each.cells[each.path_column or "path"]]
        return {"label": _from_paths("label", options.label_from_path, paths, list_root(file, options), file)}
    names = label_columns(options.label_column) if lists[0].path_column else ()
    columns = {name: list[str]() for name in names or ["" if options.label_column == "" else "label"]}
    for each in lists:
        for name, cells in columns.items():
            cells += each.cells.get(name, [""] * len(each.lines))
    marks = {options.unlabelled, f"{options.unlabelled}.0"} if options.unlabelled else set()
    return {name: ["" if cell in marks else cell for cell in cells] for name, cells in columns.items()}


def _items(file: Path, lists: Sequence[FileList], options: ListOptions, warn: bool) -> list[Item]:
    rows, source = [row for each in lists for row in _rows_of(each, options)], file if warn else None
    kind, columns, where = kind_of(options), _label_cells(file, lists, options), lambda row: rows[row][0].origin
    if len(columns) > 1:
        labels = kind.joined(columns, where)
    else:
        labels = kind.tidied(next(iter(columns.values())), where, partial(Spellings().unify, source=source))
    subjects, items = Spellings().unify([row.get("subject", "") for _, row in rows], source), []
    for (item, row), label, subject in zip(rows, labels, subjects, strict=True):
        if lists[0].path_column and row.get("split") == "" and {label.lower(), subject.lower()} & SPLIT_NAMES.keys():
            raise AugencError(f"{item.origin}: the split is in another column, so a cell is missing. Add it, if empty.")
        split, is_labelled = parse_split(row.get("split", ""), item.origin), label and label != options.unlabelled
        items.append(Item(item.path, label if is_labelled else None, split, subject, item.segment, item.origin))
    return items


def _parse_segment(row: Mapping[str, str], roles: Mapping[str, str], where: str) -> Segment:
    def seconds(role: str, default: float) -> float:
        return _parse_seconds(row[role], roles[role], where) if row.get(role) else default

    if bool(row.get("start")) != bool(row.get("end", row.get("duration"))):
        raise AugencError(f"{where}: only one of its times is given. Give both, or neither for the whole file.")
    start = seconds("start", 0)
    end = seconds("end", math.inf) if "end" in row else start + seconds("duration", math.inf)
    if end <= start:
        raise AugencError(f"{where}: the end, {end:g} s, is not after the start, {start:g} s. Mend it. {NOT_SEGMENTS}")
    return start, end


def _parse_seconds(text: str, column: str, where: str) -> float:
    """Parse `75.5`, `75,5`, `1:15.5` or `0:01:15.5`; milliseconds if the column says so."""
    number = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?"
    plain = re.sub(r"\s*s$", "", text.lower().replace(",", "."))
    if re.fullmatch(number, plain):
        return float(plain) / (1000 if re.search(r"ms\W?$", column) else 1)
    if re.fullmatch(r"\d{1,6}(:[0-5]?\d){1,2}(\.\d*)?", plain):
        return sum(float(part) * 60**power for power, part in enumerate(reversed(plain.split(":"))))
    raise AugencError(f"{where}: {column} is {text!r:.60}. Write seconds, as in 75.5 or 1:15.5. {NOT_SEGMENTS}")


def _are_already_cut(items: Sequence[Item], duration: Duration) -> bool:
    """Whether the times refer to the sources from which the files were cut. Warns if so."""
    later = [item for item in items if item.segment[0]]
    if len({item.path for item in later}) <= 0.9 * len(later):
        return False
    probed = [(item.segment, duration(item.path)) for item in later[:: math.ceil(len(later) / PROBED_FILES)]]
    if are_cut := already_cut((segment, seconds) for segment, seconds in probed if seconds):
        log.warning(
            f"{later[0].origin}: the files seem to be cut to their start and end already, so each is read whole. "
            "Set data.segments = false to say so."
        )
    return are_cut


def _with_one_label(items: Sequence[Item], options: ListOptions) -> list[Item]:
    """Rows that give one sample different labels become one, if those are tags."""
    kept, first = list[Item](), dict[tuple[str, Segment], int]()
    for item in items:
        place = first.setdefault((os.path.normpath(item.path), item.segment), len(kept)) if item.label else len(kept)
        if place == len(kept) or (other := kept[place]).label == item.label:
            kept.append(item)
        elif label := kind_of(options).merged(str(other.label), str(item.label)):
            kept[place] = replace(other, label=label)
        else:
            raise AugencError(
                f"{item.origin}: {item.path.name} is {item.label!r:.60} here, but {other.label!r:.60} in "
                f"{other.origin}. A sample has one label: remove a row, or give each a `start` and `end` of its own, "
                'in seconds. If these are tags, set data.target = "tags".'
            )
    return kept


def _with_subjects_from_paths(items: list[Item], pattern: str | None, root: Path, source: Path) -> list[Item]:
    if not pattern:
        return items
    subjects = _from_paths("subject", pattern, [item.path for item in items], root, source)
    return [replace(item, subject=name) for item, name in zip(items, subjects, strict=True)]


def _from_paths(role: str, pattern: str, paths: Sequence[Path], root: Path, source: Path) -> list[str]:
    """What `subject_from_path` or `label_from_path` finds in each path, in its usual spelling."""
    if not any(found := _found_in(names := _names(paths, root), pattern)) and names:
        raise AugencError(f"data.{role}_from_path finds nothing in paths such as {names[0]}. Mend it.")
    return Spellings().unify(found, source)


def _found_in(names: Iterable[str], pattern: str) -> list[str]:
    return [(match[1] or "") if (match := re.search(pattern, name)) else "" for name in names]


def item_rows(items: Sequence[Item], source: Path, root: Path | None = None) -> SplitRows:
    """What decides the split of the items that the folder or manifest `source` lists."""
    names = _names((item.path for item in items), root or (source if source.is_dir() else source.parent))
    given, subjects, labels = zip(*((item.split, item.subject, item.label) for item in items), strict=True)
    return SplitRows(given, subjects, labels, names, any(item.segment != WHOLE for item in items))


def _names(paths: Iterable[Path], root: Path) -> list[str]:
    """Relative names with slashes, so that the split is the same wherever the data is."""
    prefix = f"{root.as_posix().rstrip('/')}/"
    return [posixpath.normpath(path.as_posix().removeprefix(prefix)) for path in paths]
