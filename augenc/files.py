"""Reading and writing the user's files."""

import csv
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from augenc.errors import AugencError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with naming(path, scratch):
            yield scratch
            if durable:
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def naming(path: Path, stand_in: Path | None = None) -> Iterator[None]:
    """Make an `OSError` name `path`: a full disk names no file, and a scratch file means nothing to the user."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(stand_in)):
            error.filename = str(path)
        raise


def file_version(status: os.stat_result) -> tuple[int, ...]:
    """What every cache compares to tell whether a file has changed.

    Size and modification time are not enough: unzipped files may share both, and then swap places. A move sets the
    change time, which no program can set back, and brings another inode.
    """
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
            for row in rows
        )


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AugencError(f"{path} is not UTF-8 text (byte {error.start}). Save it again as UTF-8.") from None
    except OSError as error:
        raise AugencError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def require_empty_folder(folder: Path) -> None:
    """Refuse a folder with content that could be overwritten. Hidden entries, such as .git, are no obstacle."""
    if folder.exists() and (not folder.is_dir() or any(not file.name.startswith(".") for file in folder.iterdir())):
        raise AugencError(f"{folder} is not an empty folder. Choose another --out.")
