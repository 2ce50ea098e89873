"""Progress of long jobs. Nothing is shown unless a display is installed, as the command line does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Update = Callable[[int, str], None]  # (units done, a short status)
Display = Callable[[str, int], AbstractContextManager[Update]]  # (title, units in all)


@contextmanager
def _silent(title: str, total: int) -> Iterator[Update]:
    yield lambda done, status: None


display: ContextVar[Display] = ContextVar("display", default=_silent)


def task(title: str, total: int) -> AbstractContextManager[Update]:
    """Show a task of `total` units during the block, which gets a function to report the units done and a status."""
    return display.get()(title, total)


@contextmanager
def hidden() -> Iterator[None]:
    """Hide the tasks that start in the block, since it is a small part of a task that is already shown."""
    token = display.set(_silent)
    try:
        yield
    finally:
        display.reset(token)
