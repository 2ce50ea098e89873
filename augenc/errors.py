"""Errors that a user can fix. The command line prints them without a traceback."""

import logging
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec

NAMED = 5  # names in a message


class AugencError(ValueError):
    """A mistake in a config, a file or a call. The message gives the cause and the fix."""


class PluginError(AugencError):
    """A plugin broke its contract. The message names the plugin."""


class HubError(AugencError):
    """A file cannot be fetched from Hugging Face.

    Attributes:
        reason: What went wrong and how to mend it, without a full stop.
        otherwise: How to do without the file.
    """

    def __init__(self, reason: str, otherwise: str) -> None:
        super().__init__(reason, otherwise)
        self.reason, self.otherwise = reason, otherwise

    def __str__(self) -> str:
        return f"{self.reason}, or {self.otherwise}."


def suggest(word: str, known: Iterable[str]) -> str:
    """Suggest the nearest valid name, or list all of them when none is near."""
    names = sorted(set(known))
    nearest = get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def require_packages(purpose: str, *packages: str) -> None:
    """Raise an error with the `pip install` command if any of the packages is missing. `purpose` opens the message."""
    if missing := [package for package in packages if find_spec(package) is None]:
        raise AugencError(f"{purpose} needs a package that is not installed. Run: pip install {' '.join(missing)}")


@contextmanager
def noting_warnings(this_thread_only: bool = False) -> Iterator[list[str]]:
    """Collect the warnings that augenc logs within the block. They are still shown."""
    log, thread = logging.getLogger("augenc"), threading.get_ident()
    noted: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and (record.thread == thread or not this_thread_only):
            noted.append(record.getMessage())
        return True

    log.addFilter(note)  # a handler would keep Python from printing them
    try:
        yield noted
    finally:
        log.removeFilter(note)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Drop the warnings that augenc logs within the block."""
    log = logging.getLogger("augenc")

    def is_other(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING

    log.addFilter(is_other)
    try:
        yield
    finally:
        log.removeFilter(is_other)


def some_of(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")


def require_positive(flag: str, number: float) -> None:
    if not 0 < number < math.inf:
        raise AugencError(f"{flag} is {number:g}. Give more than 0{', and a finite number' * (number > 0)}.")
