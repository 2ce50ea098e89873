"""Files that are handed to a trained encoder: what a list names, and what to say of those that cannot be read."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from augenc.data.corpus import Skipped
from augenc.data.list_files import resolve
from augenc.data.listing import Item, ListOptions, _form, _rows, _segment, is_manifest, settle_segments
from augenc.data.segments import WHOLE, require_inside
from augenc.data.tables import TEXT_SUFFIXES
from augenc.errors import AugencError

log = logging.getLogger("augenc")

NAMED = 100


def is_list(path: Path) -> bool:
    """Of a path whose suffix is not the modality's."""
    return path.is_file() and (path.suffix.lower() in TEXT_SUFFIXES or is_manifest(path))


def unlabelled_items(file: Path, duration: Callable[[Path], float | None] | None) -> list[Item]:
    """The rows of a list, whatever its labels and splits. With `duration`, a row may be a part of its file."""
    options, items = ListOptions(segments=None if duration else False), []
    for line, row in _rows(file, _form(file, options), options, warn=False):
        where = f"{file}, line {line}"
        if not row["path"]:
            raise AugencError(f"{where}: the path is empty. Fill it in, or remove the row.")
        items.append(Item(resolve(file.parent, row["path"]), segment=_segment(row, where), origin=where))
    if not items:
        raise AugencError(f"{file} lists no files. Give it a row for each.")
    return settle_segments(items, None, duration) if duration else items


def within_file(items: Sequence[Item], seconds: float) -> tuple[list[int], list[Skipped]]:
    """The places of the items that lie within their file of `seconds`, and why each other one does not."""
    places, skipped = [], []
    for place, item in enumerate(items):
        try:
            if item.segment != WHOLE:
                require_inside(item.segment, seconds, item.origin)
            places.append(place)
        except AugencError as error:
            skipped.append(Skipped(str(item.path), str(error).partition(" If the files")[0].rstrip(".")))
    if not places:
        raise AugencError(skipped[0].reason)
    return places, skipped


def failure(path: Path, error: Exception) -> Skipped:
    reason = str(getattr(error, "strerror", None) or error).rstrip(".")
    if reason.startswith(f"{path} "):
        reason = f"it{reason.removeprefix(str(path))}"
    return Skipped(str(path), reason.removeprefix(f"{path}, ").removeprefix(f"{path}: "))


def report_skipped(skipped: Sequence[Skipped], total: int, what: str = "files") -> None:
    """The closing word on `total` inputs. It is an error only if none is left."""
    if len(skipped) == total == 1:
        raise AugencError(f"Cannot use {skipped[0].path}: {skipped[0].reason}.")
    if len(skipped) == total:
        raise AugencError(
            f"None of the {total:,} {what} can be read. The first is {skipped[0].path}: {skipped[0].reason}."
        )
    for each in skipped[:NAMED]:
        log.warning(f"Skipping {each.path}: {each.reason}.")
    if skipped:
        named = f" The first {NAMED} are named above." if len(skipped) > NAMED else ""
        log.warning(f"{len(skipped):,} of {total:,} {what} could not be read.{named}")
