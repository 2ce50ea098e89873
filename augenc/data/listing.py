"""Which files a data set has, with their labels and splits: from folders, or from a manifest."""

import logging
import math
import os
import posixpath
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import Field, field_validator

from augenc.data.corpus import Skipped
from augenc.data.layouts import Level, check_beside_splits, class_level, class_spellings, without_splits
from augenc.data.list_files import LOOKED_AT, Form, bare_rows, form_of, resolve, sibling_lists
from augenc.data.segments import NOT_SEGMENTS, WHOLE, Segment, already_cut, parse_seconds, time_columns
from augenc.data.split_options import PathPattern
from augenc.data.splits import SPLIT_NAMES, SPLITS, Rows, parse_split, split_of
from augenc.data.tables import Spellings, Table, column_name, open_table
from augenc.errors import AugencError
from augenc.plugin.component import Options
from augenc.setup.grouping import FEWEST_FILES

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
ROLES = ("path", "label", "split", "subject", "start", "end")
UNUSED = "unused "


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


class NameOptions(Options):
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
    """Of the files without one of `suffixes`, those that would be missed: kindred formats, and links to nowhere."""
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
    return f" Not used: {skipped[0].path}: {skipped[0].reason}." if skipped else ""


def warn_of(skipped: Sequence[Skipped]) -> None:
    for each in skipped[:NAMED]:
        log.warning(f"Skipping {each.path}: {each.reason}.")
    if len(skipped) > NAMED:
        log.warning(f"{len(skipped) - NAMED} more are skipped. `augenc inspect --json` lists them.")


def label_level(root: Path, files: Sequence[Path]) -> Level:
    chains = without_splits(root, {file.relative_to(root).parts[:-1] for file in files}, at_any_level=False)
    return class_level({chain for _, chain in chains.values()})


def folder_items(root: Path, files: Sequence[Path], level: int | None = None) -> list[Item]:
    """Files below `root`: in class folders at `level` or not, under `train/`, `val/` and `test/` or not."""
    depth = len(root.parts)  # `relative_to` takes many seconds on a large data set
    folders = [file.parts[depth:-1] for file in files]
    chains = without_splits(root, set(folders), at_any_level=level is not None)
    if beside := check_beside_splits(root, chains.values()):
        log.warning(f"{root}: {', '.join(beside[:5])} lie beside the split folders, so they count as training classes.")
    if level is None:
        guess = class_level({chain for _, chain in chains.values()})
        if guess.is_ambiguous and not beside:
            raise AugencError(
                f"Cannot tell the classes in {root}: {guess.doubt}. Choose with --set data.label_level="
                f"{guess.number} for the outer folders or {guess.number + 1} for the inner ones."
            )
        if guess.doubt and not beside:
            log.warning(
                f"{root}: taking the folders at level {guess.number} for the classes, though {guess.doubt}. "
                "Set data.label_level to choose; 0 means no labels."
            )
        level = guess.number
    elif level > max((len(chain) for _, chain in chains.values()), default=level):
        raise AugencError(f"data.label_level: no file in {root} is {level} folders deep. Lower it; 0 means no labels.")
    found = [(s, chain[level - 1] if 0 < level <= len(chain) else "") for s, chain in map(chains.__getitem__, folders)]
    classes = class_spellings(found, root)
    return [Item(file, classes[name] or None, split) for file, (split, name) in zip(files, found, strict=True)]


def is_manifest(file: Path, encoding: str = "utf-8") -> bool:
    """Whether it is a list of files, rather than data."""
    with suppress(AugencError):
        return form_of(file, file.parent, encoding) is not None
    return False


def manifest_items(file: Path, options: ListOptions | None = None, warn: bool = True) -> list[Item]:
    """The rows of a list, and of the lists of other splits beside it."""
    options = options or ListOptions()
    form, rows = _form(file, options), _rows_of_all(file, options, warn=warn)
    labels, subjects = (Spellings().unify([row.get(key, "") for _, row in rows], file) for key in ("label", "subject"))
    items = []
    for (where, row), label, subject in zip(rows, labels, subjects, strict=True):
        if not row["path"]:
            raise AugencError(f"{where}: the path is empty. Fill it in, or remove the row.")
        if form.path_column and row.get("split") == "" and {label.lower(), subject.lower()} & SPLIT_NAMES.keys():
            raise AugencError(f"{where}: the split is in another column, so a cell is missing. Add it, if empty.")
        path, split = resolve(options.root or file.parent, row["path"]), parse_split(row.get("split", ""), where)
        is_labelled = label and options.unlabelled not in (label, row["label"])
        items.append(Item(path, label if is_labelled else None, split, subject, _segment(row, where), where))
    return items


def unused_columns(file: Path, options: ListOptions) -> dict[str, list[str]]:
    """The columns that have no role, each with a cell for each of `manifest_items`."""
    rows = [row for _, row in _rows_of_all(file, options, warn=False, with_unused=True)]
    names = dict.fromkeys(key for row in rows for key in row if key.startswith(UNUSED))
    return {name.removeprefix(UNUSED): [row.get(name, "") for row in rows] for name in names}


def _rows_of_all(file: Path, options: ListOptions, **how: bool) -> list[tuple[str, dict[str, str]]]:
    """The `_rows` of a list and of the other splits' lists, each with its place for messages."""
    form = _form(file, options)
    together = form.path_column is None if options.sibling_lists is None else options.sibling_lists
    return [
        (f"{each}, line {line}", row | {"split": row.get("split") or split} if split else row)
        for each, split in ((together and sibling_lists(file)) or {file: ""}).items()
        for line, row in _rows(each, form, options, **how)
    ]


def listed_paths(file: Path, options: ListOptions | None = None) -> list[Path]:
    """Only the files of a list, without a word on its other columns."""
    options = (options or ListOptions()).model_copy(update={"segments": False})
    rows = _rows(file, _form(file, options), options, warn=False)
    return [resolve(options.root or file.parent, row["path"]) for _, row in rows]


def list_keys(file: Path, options: ListOptions) -> dict[str, tuple[str | bool, str]]:
    """For `augenc init`: the options that a list seems to need, each with its reason."""
    keys: dict[str, tuple[str | bool, str]] = {}
    if column := _form(file, options).path_column:
        table = open_table(file, [column], options.encoding)
        if column != "path":
            keys["path_column"] = column, "its cells name the files"
        for column, role in reversed(list(table.near_misses("path", "label", "subject"))):
            keys[f"{role}_column"] = column, "by its name; check that it is right"
        if (column := _columns(table, options, warn=False).get("split", "split")) != "split":
            keys["split_column"] = column, "its cells name the splits"
    if lists := sibling_lists(file):
        keys["sibling_lists"] = True, f"the splits are {', '.join(each.name for each in lists)}"
    return {key: found for key, found in keys.items() if getattr(options, key) is None}


def _form(file: Path, options: ListOptions) -> Form:
    if options.path_column:
        return Form(column_name(options.path_column))
    return form_of(file, options.root or file.parent, options.encoding) or Form("path")


def _rows(
    file: Path, form: Form, options: ListOptions, warn: bool = True, with_unused: bool = False
) -> list[tuple[int, dict[str, str]]]:
    """Line numbers, and cells by role. A time comes with its heading, under `start_column` and so on."""
    if form.path_column is None:
        return list(bare_rows(file, options.root or file.parent, form.separator, options.encoding))
    table = open_table(file, [form.path_column], options.encoding)
    columns, rows = _columns(table, options, warn) | {"path": form.path_column}, list(table.rows())
    is_subject_settled = options.subject_column == "" or (_finds_groups(options) and len(rows) >= FEWEST_FILES)
    for column, role in table.near_misses("path", "label", "split", *([] if is_subject_settled else ["subject"])):
        is_plausible = role != "split" or any(
            split_of(cells[table.columns.index(column)]) for _, cells in rows[:LOOKED_AT]
        )
        if warn and is_plausible and role not in columns and column not in columns.values():
            log.warning(
                f"{file}: the column '{column}' is not used. If it is the {role}, set data.{role}_column to it."
            )
    places = {role: table.columns.index(column) for role, column in columns.items()}
    headings = {f"{role}_column": column for role, column in columns.items()}
    if with_unused:
        places |= {UNUSED + name: n for n, name in enumerate(table.columns) if name and name not in columns.values()}
    return [(line, headings | {role: cells[place] for role, place in places.items()}) for line, cells in rows]


def _finds_groups(options: ListOptions) -> bool:
    """Only a data set is split, so only its options have the key."""
    return getattr(options, "find_groups", False)


def _split_column(table: Table, taken: Collection[str]) -> dict[str, str]:
    """The first column that holds the names of two or three splits, and nothing else."""
    for name, cells in zip(table.columns, zip(*(cells for _, cells in table.rows()), strict=True), strict=False):
        if (
            name not in taken
            and len(found := set(cells) - {""}) < 10
            and {"train"} < {*map(split_of, found)} <= {*SPLITS}
        ):
            return {"split": name}
    return {}


def _columns(table: Table, options: ListOptions, warn: bool) -> dict[str, str]:
    columns = {role: role for role in ROLES if role in table.columns} | time_columns(table.columns)
    if options.subject_column == "":
        columns.pop("subject", None)
    for role in ROLES:
        if name := getattr(options, f"{role}_column"):
            if column_name(name) not in table.columns:
                raise AugencError(
                    f"data.{role}_column: {table.path} has no column '{name}'. Name one of {', '.join(table.columns)}."
                )
            columns[role] = column_name(name)
    if "split" not in columns and options.split_column is None and _finds_groups(options):
        columns |= _split_column(table, columns.values())
    has_times = "start" in columns and bool(columns.keys() & {"end", "duration"})
    if options.segments is not False and not has_times:
        if options.segments:
            raise AugencError(
                f"data.segments: {table.path} has no start and end. Set data.start_column and end_column."
            )
        if warn and (unused := [name for name in table.columns if {"start", "end", "stop"} & set(name.split("_"))]):
            log.warning(
                f"{table.path}: each row is a whole file, and '{unused[0]}' is not used. For segments, give both "
                "`start` and `end` in seconds; else set data.segments = false."
            )
    unwanted = () if has_times and options.segments is not False else ("start", "end", "duration")
    return {role: column for role, column in columns.items() if role not in unwanted}


def _segment(row: dict[str, str], where: str) -> Segment:
    def seconds(role: str, default: float) -> float:
        return parse_seconds(row[role], row[f"{role}_column"], where) if row.get(role) else default

    if bool(row.get("start")) != bool(row.get("end", row.get("duration"))):
        raise AugencError(f"{where}: only one of its times is given. Give both, or neither for the whole file.")
    start = seconds("start", 0)
    end = seconds("end", math.inf) if "end" in row else start + seconds("duration", math.inf)
    if end <= start:
        raise AugencError(f"{where}: the end, {end:g} s, is not after the start, {start:g} s. Mend it. {NOT_SEGMENTS}")
    return start, end


def settle_segments(items: list[Item], wanted: bool | None, duration: Callable[[Path], float | None]) -> list[Item]:
    """Drop the times if they refer to sources from which the files were cut, and refuse labels that contradict."""
    later = [item for item in items if item.segment[0]]
    if wanted is None and later and len({item.path for item in later}) > 0.9 * len(later):
        probed = [(item.segment, duration(item.path)) for item in later[:: math.ceil(len(later) / PROBED_FILES)]]
        if already_cut((segment, seconds) for segment, seconds in probed if seconds):
            log.warning(
                f"{later[0].origin}: the files seem to be cut to their start and end already, so each is read whole. "
                "Set data.segments = false to say so."
            )
            items = [replace(item, segment=WHOLE) for item in items]
    first: dict[tuple[str, Segment], Item] = {}
    for item in (item for item in items if item.label):
        if (other := first.setdefault((os.path.normpath(item.path), item.segment), item)).label != item.label:
            raise AugencError(
                f"{item.origin}: {item.path.name} is {item.label!r:.60} here, but {other.label!r:.60} "
                f"in {other.origin}. "
                "A sample has one label: remove a row, or give each a `start` and `end` of its own, in seconds."
            )
    return items


def item_rows(items: Sequence[Item], source: Path, root: Path | None = None) -> Rows:
    """What decides the split of the items that the folder or manifest `source` lists."""
    root = root or (source if source.is_dir() else source.parent)
    # Relative names with slashes, so that the split is the same wherever the data is.
    prefix = f"{root.as_posix().rstrip('/')}/"
    names = [posixpath.normpath(item.path.as_posix().removeprefix(prefix)) for item in items]
    given, subjects, labels = zip(*((item.split, item.subject, item.label) for item in items), strict=True)
    return Rows(given, subjects, labels, names, any(item.segment != WHOLE for item in items))
