# SHIM
import logging
from collections.abc import Callable
from pathlib import Path

from augenc.data.listing import Item
from augenc.data.listing import ListOptions
from augenc.data.listing import _form
from augenc.data.listing import _rows
from augenc.data.listing import _segment
from augenc.setup.lists import is_manifest
from augenc.data.listing import settle_segments
from augenc.data.samples import Skipped
from augenc.table_files import TEXT_SUFFIXES
from augenc.errors import AugencError
from augenc.setup.lists import listed_path as resolve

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


def failure(path: Path, error: Exception) -> Skipped:
    reason = str(getattr(error, "strerror", None) or error).rstrip(".")
    if reason.startswith(f"{path} "):
        reason = f"it{reason.removeprefix(str(path))}"
    return Skipped(str(path), reason.removeprefix(f"{path}, ").removeprefix(f"{path}: "))
