"""Which files a data set has, with their labels and splits: from folders, or from a list.

`folder_keys` and `list_keys` ask `augenc.setup` for the options that a config leaves open. `folder_items` and
`list_items` follow the options.
"""

import logging
import math
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import Field, field_validator

from augenc.data.samples import Skipped
from augenc.data.segments import NOT_SEGMENTS, WHOLE, Segment
from augenc.data.splits import SplitOptions, SplitRows
from augenc.errors import AugencError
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
    listed_path,
    named_columns,
    read_cells,
    sibling_lists,
)
from augenc.setup.lists import is_manifest as is_manifest
from augenc.setup.names import SPLIT_NAMES, Guesses, PathPattern, Spellings, near_misses, parse_split, split_of
from augenc.table_files import column_name

log = logging.getLogger("augenc")

# Whoever wants one format of a family would miss the others.
FAMILIES = [
    {f".{name}" for name in family.split()}
    for family in (
        "jpg heic heif avif jxl jp2 jfif jpe dng cr2 cr3 nef arw orf raf rw2 psd exr hdr tga pbm pnm dcm svg",
        "mp4 mxf vob rm rmvb asf dv divx f4v m2v mod 3g2 qt h264 h265 hevc mjpeg mjpg y4m insv braw r3d",
        "wav mp3 flac ogg oga opus m4a aac aif aiff wma amr au caf sph",
    )
]
PROBED_FILES, NAMED = 7, 5

Duration = Callable[[Path], float | None]  # of a file in seconds, if it can be read


@dataclass(frozen=True)
class Item:
    """One file of a data set, or a part of one.

    Attributes:
        path: A file, or a folder of frames.
        label: Its class, if known.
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


class LayoutOptions(NameOptions):
    label_level: int | None = Field(
        None, ge=0, description="Folders: the level of the classes, from 1, not counting split folders. 0: no labels."
    )


class ListOptions(NameOptions):
    encoding: str = Field("utf-8", description="Lists: their text encoding, such as `cp1252` or `utf-16`.")
    root: Path | None = Field(None, description="Lists: the folder that their paths start from. Default: their own.")
    path_column: str | None = Field(None, description="Default: `path`, else the column that names files.")
    label_column: str | None = Field(None, description="Default: `label`.")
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


def folder_keys(root: Path, files: Sequence[Path], options: LayoutOptions) -> Guesses:
    """Guess the level of the class folders and the subjects, where the options leave them open."""
    folders = _folders(root, files)
    keys = class_level_keys(root, folders) if options.label_level is None else {}
    level = keys["label_level"][0] if keys else options.label_level
    if level and options.find_groups and options.subject_from_path is None:
        found = splits_and_classes(root, folders, level, warn=False)
        splits = [] if options.replaces_split else [split for split, _ in found]
        keys |= subject_keys(_names(files, root), [label for _, label in found], {}, splits)
    return keys


def folder_items(
    root: Path, files: Sequence[Path], level: int | None = None, subject_from_path: str | None = None
) -> list[Item]:
    """The files below `root`, with the splits and classes of their folders. Without a `level`, it is guessed."""
    folders = _folders(root, files)
    found = splits_and_classes(root, folders, find_class_level(root, set(folders)).number if level is None else level)
    items = [Item(file, label, split) for file, (split, label) in zip(files, found, strict=True)]
    return _with_subjects_from_paths(items, subject_from_path, root, root)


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
    keys = column_keys(first, _unused(first, options) if options.find_groups else {}, for_init)
    keys |= {} if duration else {"segments": (False, "")}
    keys = {key: guess for key, guess in keys.items() if dict(options)[key] is None}
    options = options.model_copy(update={key: value for key, (value, _) in keys.items()})

    may_be_cut = options.segments is None and "start" in _roles(first, options)
    may_be_grouped = options.find_groups and options.subject_from_path is None and options.subject_column is None
    if not (may_be_cut or may_be_grouped):
        return keys
    lists = _read_lists(file, options) if options.sibling_lists else lists
    items = _items(file, lists, options, warn=False)
    if may_be_cut and duration and _are_already_cut(items, duration):
        keys["segments"] = False, ""
    if may_be_grouped and any(item.label for item in items) and not any(item.subject for item in items):
        rows = item_rows(items, file, options.root)
        splits = () if options.replaces_split else rows.given
        keys |= subject_keys(rows.names, rows.labels, _unused_in_all(lists, options), splits)
    return keys


def list_items(file: Path, options: ListOptions) -> list[Item]:
    """The rows of a list and, with `sibling_lists`, of the other splits' lists beside it."""
    if options.subject_from_path and options.subject_column:
        raise AugencError("data: give `subject_column` or `subject_from_path`, not both.")
    lists = _read_lists(file, options)
    for each in lists:
        _warn_of_unused_columns(each, options)
    items = _items(file, lists, options, warn=True)
    _require_one_label(items)
    return _with_subjects_from_paths(items, options.subject_from_path, options.root or file.parent, file)


def loose_items(file: Path, duration: Duration | None) -> list[Item]:
    """The rows of a list, whatever its labels and splits. With `duration`, a row may be a part of its file."""
    options = ListOptions(segments=None if duration else False)
    items = [item for item, _ in _rows_of(_read_lists(file, options)[0], options)]
    if not items:
        raise AugencError(f"{file} lists no files. Give it a row for each.")
    return [replace(item, segment=WHOLE) for item in items] if duration and _are_already_cut(items, duration) else items


def listed_paths(file: Path, options: ListOptions | None = None) -> list[Path]:
    """The files that a list names, without a check of its other columns."""
    lists = _read_lists(file, options or ListOptions())
    return [listed_path(each.root, cell) for each in lists for cell in each.cells[each.path_column or "path"] if cell]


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
    return [
        FileList(each, root, form.path_column, *read_cells(each, form, root, options.encoding), split, each != file)
        for each, split in files.items()
    ]


def _roles(listed: FileList, options: ListOptions) -> dict[str, str]:
    """The column of each role: the one that the options name, or else the one that the header does."""
    columns = named_columns(listed.cells)
    if listed.path_column is None:
        return columns
    columns["path"] = listed.path_column
    if options.subject_column == "":
        columns.pop("subject", None)
    for role, name in ((role, getattr(options, f"{role}_column")) for role in ROLES):
        if name and column_name(name) in listed.cells:
            columns[role] = column_name(name)
        elif name and not (listed.is_sibling and role in ("split", "subject")):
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
    used = _roles(listed, options).values()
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
        if is_plausible and role not in roles and column not in roles.values():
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
        yield Item(listed_path(listed.root, row["path"]), segment=segment, origin=where), row


def _items(file: Path, lists: Sequence[FileList], options: ListOptions, warn: bool) -> list[Item]:
    rows = [row for each in lists for row in _rows_of(each, options)]
    labels, subjects = (
        Spellings().unify([row.get(role, "") for _, row in rows], file if warn else None)
        for role in ("label", "subject")
    )
    items = []
    for (item, row), label, subject in zip(rows, labels, subjects, strict=True):
        if lists[0].path_column and row.get("split") == "" and {label.lower(), subject.lower()} & SPLIT_NAMES.keys():
            raise AugencError(f"{item.origin}: the split is in another column, so a cell is missing. Add it, if empty.")
        is_labelled = label and options.unlabelled not in (label, row["label"])
        split = parse_split(row.get("split", ""), item.origin)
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


def _require_one_label(items: Sequence[Item]) -> None:
    first: dict[tuple[str, Segment], Item] = {}
    for item in (item for item in items if item.label):
        if (other := first.setdefault((os.path.normpath(item.path), item.segment), item)).label != item.label:
            raise AugencError(
                f"{item.origin}: {item.path.name} is {item.label!r:.60} here, but {other.label!r:.60} "
                f"in {other.origin}. "
                "A sample has one label: remove a row, or give each a `start` and `end` of its own, in seconds."
            )


def _with_subjects_from_paths(items: list[Item], pattern: str | None, root: Path, source: Path) -> list[Item]:
    if not (pattern and items):
        return items
    names = _names((item.path for item in items), root)
    subjects = [(match[1] or "") if (match := re.search(pattern, name)) else "" for name in names]
    if not any(subjects):
        raise AugencError(f"data.subject_from_path finds nothing in paths such as {names[0]}. Mend it.")
    return [replace(item, subject=name) for item, name in zip(items, Spellings().unify(subjects, source), strict=True)]


def item_rows(items: Sequence[Item], source: Path, root: Path | None = None) -> SplitRows:
    """What decides the split of the items that the folder or manifest `source` lists."""
    names = _names((item.path for item in items), root or (source if source.is_dir() else source.parent))
    given, subjects, labels = zip(*((item.split, item.subject, item.label) for item in items), strict=True)
    return SplitRows(given, subjects, labels, names, any(item.segment != WHOLE for item in items))


def _names(paths: Iterable[Path], root: Path) -> list[str]:
    """Relative names with slashes, so that the split is the same wherever the data is."""
    prefix = f"{root.as_posix().rstrip('/')}/"
    return [posixpath.normpath(path.as_posix().removeprefix(prefix)) for path in paths]
