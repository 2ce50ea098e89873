"""Reading and writing the user's files."""

import csv
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from augenc.errors import AugencError

PathLike = str | os.PathLike[str]

LOCK, STAGING, MOVES = ".lock", ".partial-folder", ".partial-moves.json"


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several, as a list."""
    return list(map(Path, [given] if isinstance(given, str | os.PathLike) else given))


def user_cache() -> Path:
    return Path(os.environ.get("AUGENC_CACHE") or platformdirs.user_cache_dir("augenc"))


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with naming(path, scratch):
            yield scratch
            if durable:
                sync(scratch)
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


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


def require_writable(out: Path) -> None:
    folder = next(parent for parent in out.absolute().parents if os.path.exists(parent))
    is_kept = os.path.isdir(out) or (os.path.exists(out) and not os.access(out, os.W_OK))
    if is_kept or not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise AugencError(
            f"Cannot write {out}: {out if is_kept else folder} is in the way or read-only. Choose another place."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only process that writes in `folder`, and clear away what a killed one has left half done."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise AugencError(f"Another process is writing in {folder}. Wait for it, or choose another --out.") from None
    with lock:
        _clear_leftovers(folder)
        yield


@contextmanager
def new_folder(folder: Path, last: str = "") -> Iterator[Path]:
    """Hold a new or empty `folder`, and yield a hidden one whose entries move into it once the block has succeeded.

    The entry named `last` moves last, so a folder that has it is whole. `folder` itself is never renamed, since it may
    be the working directory, a mount point or a repository.
    """
    if not (folder / MOVES).exists():
        require_empty_folder(folder)
    require_writable(folder / LOCK)
    is_new, staging = not folder.exists(), folder / STAGING
    with locked(folder):
        try:
            require_empty_folder(folder)
            staging.mkdir()
            yield staging
            entries = sorted(staging.iterdir(), key=lambda entry: entry.name == last)
            write_json(folder / MOVES, {entry.name: _stamp(entry) for entry in entries})
            for entry in entries:
                if os.path.lexists(target := folder / entry.name):
                    raise AugencError(f"{target} appeared while the command ran, and is kept. Choose another --out.")
                entry.rename(target)
        finally:
            _clear_leftovers(folder)
            with suppress(OSError):
                (folder / LOCK).unlink(missing_ok=True)
                if is_new:
                    folder.rmdir()  # fails unless it is empty


def _clear_leftovers(folder: Path) -> None:
    """Take back the moves of an unfinished `new_folder`, and remove all scratch files."""
    staging = folder / STAGING
    if (folder / MOVES).exists() and staging.is_dir() and any(staging.iterdir()):
        for name, stamp in json.loads((folder / MOVES).read_bytes()).items():
            if (moved := folder / Path(name).name).exists() and _stamp(moved) == stamp:
                moved.rename(staging / moved.name)
    shutil.rmtree(staging, ignore_errors=True)
    for leftover in folder.glob(".partial-*"):
        leftover.unlink()


def _stamp(path: Path) -> list[int]:
    """What a move keeps and an edit changes."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
