"""Results go to standard output; progress and warnings to standard error. Users' text is never read as markup."""

import io
import json
import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from augenc import progress

SECONDS_BETWEEN_LOG_LINES = 20
PIPE_WIDTH = 160
COLUMN_MARGIN = 3  # characters

errors = Console(stderr=True, markup=False, highlight=False, emoji=False)


class _Messages(logging.Handler):
    """Prints each notice and warning once, though a command may open the same data many times."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := printable(record.getMessage())) not in self.shown:
            self.shown.add(message)
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            errors.print(Text.assemble((prefix, "yellow"), message), soft_wrap=True)


def printable(text: str) -> str:
    """Escape control codes, undecodable bytes of file names, and characters that the stream cannot encode."""
    text = re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def reporting() -> Iterator[None]:
    """Show augenc's messages and progress on standard error."""
    logger, handler = logging.getLogger("augenc"), _Messages()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    token = progress.display.set(_bar if errors.is_terminal else _log_lines)
    try:
        yield
    finally:
        progress.display.reset(token)
        logger.setLevel(level)
        logger.removeHandler(handler)


@contextmanager
def silenced() -> Iterator[None]:
    """Hide all output but errors, on the ranks other than 0."""
    logger, handler = logging.getLogger("augenc"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _bar(title: str, total: int) -> Iterator[progress.Update]:
    text = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[status]}", markup=False)
    columns = text[0], BarColumn(20), MofNCompleteColumn(), text[1], TimeRemainingColumn()
    with Progress(*columns, console=errors, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status)


@contextmanager
def _log_lines(title: str, total: int) -> Iterator[progress.Update]:
    """Show progress in logs and pipes: a line now and then, and the last one if it has a status."""
    first: tuple[int, float] | None = None
    printed = time.monotonic()

    def update(done: int, status: str) -> None:
        nonlocal first, printed
        now = time.monotonic()
        first = first or (done, now)
        if done > first[0] and (now - printed > SECONDS_BETWEEN_LOG_LINES or (done == total and status)):
            left = timedelta(seconds=round((total - done) * (now - first[1]) / (done - first[0])))
            errors.print(f"{title} {done}/{total}  {status}  {left} left", soft_wrap=True)
            printed = now

    yield update


def answer(work: Callable[[], Any], as_json: bool, show: Callable[[Any], None]) -> Any:
    """Do the work and print its result. Whatever a plugin prints meanwhile goes to standard error."""
    with redirect_stdout(sys.stderr):
        result = work()
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        show(result)
    return result


def output() -> Console:
    return Console(width=None if sys.stdout.isatty() else PIPE_WIDTH)


def print_text(text: str, style: str = "") -> None:
    """Print text, wrapped between words in a terminal and in whole lines in a pipe."""
    output().print(Text(printable(text), style), soft_wrap=not sys.stdout.isatty())


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    heading = Text(printable(title), "bold") if title else None
    table = Table(box=box.SIMPLE_HEAD, show_header=any(columns), title=heading, title_justify="left")
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(cell_text(cell)) for cell in row))
    output().print(table)


def print_split_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str) -> None:
    """Print a wide table in parts that each repeat the first column, so that no number is broken across lines."""
    cells, width = [[cell_text(cell) for cell in row] for row in rows], output().width
    needs = [
        COLUMN_MARGIN + max(map(len, [*heading.split(), *(row[n] for row in cells)]))
        for n, heading in enumerate(columns)
    ]
    room, parts = width - 1 - min(needs[0], width // 2), [[1]]
    for n in range(2, len(needs)):
        if sum(needs[column] for column in (*parts[-1], n)) > room:
            parts.append([])
        parts[-1].append(n)
    for number, part in enumerate(parts):
        headings, *body = ([row[n] for n in (0, *part)] for row in (columns, *cells))
        print_table(headings, body, None if number else title)


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.001 else f"{value:.1g}"
    if isinstance(value, list):
        return ", ".join(map(cell_text, value))
    return "" if value is None else printable(str(value))
