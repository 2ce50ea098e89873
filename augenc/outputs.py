"""The one rule for the files that commands write for the user.

A file is replaced only if augenc wrote it and nobody has changed it since, or with `force`. An input is never replaced.
What augenc wrote is noted in the user's cache folder. Where that note is lost, a file counts as the user's own.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from augenc.config.models import Config
from augenc.config.tables import is_path
from augenc.data.listing import ListOptions, listed_files, walk
from augenc.errors import AugencError
from augenc.files import PathLike, file_version, replacing, require_writable, sync, user_cache
from augenc.runs.run import Run
from augenc.setup.lists import is_list


@dataclass(frozen=True)
class Output:
    """A file that a command may write. `found` is the version of what lay at `path` when the command began."""

    path: Path
    found: tuple[int, ...] | None

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a scratch path that then takes the file's place, unless someone has written to the file meanwhile."""
        with replacing(self.path, durable=False) as scratch:
            yield scratch
            sync(scratch)
            content = _content_hash(scratch)
            if _version(self.path) not in (None, self.found) and not _is_as_written(self.path):
                raise AugencError(
                    f"{self.path} was written to while the command ran, and is left as it is. Choose another name."
                )
        with suppress(OSError), replacing(_note(self.path), durable=False) as scratch:
            scratch.write_bytes(content)


def claim_output(
    out: PathLike, force: bool, inputs: Iterable[PathLike] = (), sources: Iterable[Config | Run] = ()
) -> Output:
    """Check, before the work, that a command may write `out`.

    Args:
        out: The file to write.
        force: Replace a file that augenc did not write, or that has changed since.
        inputs: The files, folders and lists that the command reads.
        sources: The configs and runs that it reads, with all the files that these name.
    """
    require_writable(path := Path(out))
    sources = list(sources)
    # A run may not have written this file yet, or may have lost it.
    if any(path.resolve() == file.resolve() for run in sources if isinstance(run, Run) for file in run.files):
        raise AugencError(f"{path} is part of the run. Choose another name.")
    if (found := _version(path)) is not None:
        if _is_input(path, inputs, sources):
            raise AugencError(
                f"{path} is one of the inputs, or lies among them, so it is never replaced. Choose another name."
            )
        if not (force or _is_as_written(path)):
            why = "has changed since augenc wrote it" if _was_written(path) else "exists, and may be your own"
            raise AugencError(f"{path} {why}. Choose another name, or replace it with --force (in Python, force=True).")
    return Output(path, found)


def _is_input(path: Path, inputs: Iterable[PathLike], sources: Iterable[Config | Run]) -> bool:
    named: list[tuple[Path, ListOptions | None]] = [(Path(each), None) for each in inputs]
    for source in sources:
        config = source.record.config if isinstance(source, Run) else source
        options = ListOptions()
        with suppress(ValidationError):  # another kind of data may use the same keys in another way
            keys = {key: value for key, value in config.data.options.items() if key in ListOptions.model_fields}
            options = ListOptions.model_validate(keys)
        named += [(each, options) for each in _paths_in(config.model_dump(mode="json"))]
        named += [(file, None) for file in source.files] if isinstance(source, Run) else []
    # An earlier output in an input folder is no input, or the same command could not be repeated.
    with_folders = not _was_written(path)
    return os.path.exists(path) and any(
        _is_same(path, file) for each, options in named for file in _files_of(each, options, with_folders)
    )


def _paths_in(value: Any, key: str = "") -> Iterator[Path]:
    """The values of a config's keys that hold paths."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else ((key, item) for item in value):
            yield from _paths_in(item, name)
    elif isinstance(value, str) and is_path(key):
        yield Path(value)


def _files_of(path: Path, options: ListOptions | None, with_folders: bool) -> Iterator[Path]:
    """The path itself, and the files in it or listed by it. `options` are those of a config that names it."""
    listed = [path]
    with suppress(AugencError, OSError):  # the command itself says what is wrong with an input
        listed += dict.fromkeys(listed_files(path, options)) if is_list(path) else ()
    yield from listed
    for folder in filter(os.path.isdir, listed) if with_folders else ():
        yield from walk(folder)[0]


def _is_same(first: Path, second: Path) -> bool:
    try:
        return os.path.samefile(first, second)
    except (OSError, ValueError):
        return False


def _version(path: Path) -> tuple[int, ...] | None:
    return file_version(path.lstat()) if os.path.lexists(path) else None


def _note(path: Path) -> Path:
    """Where the hash of what augenc last wrote to `path` is kept."""
    place = os.fsencode(path.parent.resolve() / path.name)
    return user_cache() / "outputs" / hashlib.sha256(place).hexdigest()


def _was_written(path: Path) -> bool:
    """Whether augenc has written to this place. It writes no links."""
    return os.path.exists(_note(path)) and not path.is_symlink()


def _is_as_written(path: Path) -> bool:
    try:
        return _was_written(path) and path.is_file() and _note(path).read_bytes() == _content_hash(path)
    except OSError:
        return False


def _content_hash(file: Path) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
