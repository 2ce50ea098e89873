"""Long jobs report here. Nothing is shown unless a display is installed, as the command line does."""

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
    return display.get()(title, total)


@contextmanager
def hidden() -> Iterator[None]:
    """Show none of the tasks in the block, which is a small part of a task that is already shown."""
    token = display.set(_silent)
    try:
        yield
    finally:
        display.reset(token)
