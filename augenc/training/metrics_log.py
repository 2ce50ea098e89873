"""Where the numbers of a step go: to `metrics.jsonl`, and to logger plugins, none of which can stop the training."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, ClassVar

from augenc.config.models import Config, TrainOptions
from augenc.config.resolve import choose_loggers
from augenc.errors import require_packages
from augenc.files import naming, read_text, replacing
from augenc.plugin.component import ANY, Component
from augenc.plugin.registry import Registry
from augenc.training.diagnostics import alarms, idle_encodings

log = logging.getLogger("augenc")

Log = Callable[[int, Mapping[str, float]], None]


class Logger(Component):
    """A receiver of the config and every line of `metrics.jsonl`, on the first rank. If it raises, it is dropped.

    Its options are stored in the run, so read passwords and tokens from the environment.

    Attributes:
        packages: What it needs to import. If one is missing, training does not begin.
        run: The run folder.
        folder: `RUN/NAME`, for files of its own, such as the id of a tracked run. It exists from `start` on.
    """

    kind = "loggers"
    modalities = ANY
    packages: ClassVar[tuple[str, ...]] = ()

    def __init__(self, options: Any, run: Path) -> None:
        self.options, self.run, self.folder = options, run, run / self.name

    def start(self, config: dict[str, Any], step: int) -> None:
        """Called before training goes on from `step`, 0 in a new run. After a crash, later steps come again."""

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        """Record the numbers of one step, such as `loss` and `lr`."""
        raise NotImplementedError

    def finish(self, completed: bool) -> None:
        """Called when training has ended; `completed` is false after an error or Ctrl-C."""


def require_loggers(registry: Registry, options: TrainOptions) -> None:
    """Refuse to train if a logger lacks a package."""
    for component, _ in choose_loggers(registry, options):
        require_packages(f"The logger '{component.name}'", *component.packages)


def read_metrics(file: Path) -> list[dict[str, Any]]:
    """Read the rows of a `metrics.jsonl`, which may be missing."""
    text = read_text(file) if file.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]  # the last piece is empty, or was cut off


def training_seconds(rows: Sequence[Mapping[str, float]], batch_size: int) -> float:
    """The time that the logged steps took, also if the run was resumed."""
    before = [0, *(row["step"] for row in rows)]
    return sum(
        (row["step"] - done) * batch_size / row["samples_per_second"] for done, row in zip(before, rows, strict=False)
    )


@contextmanager
def metrics_log(file: Path, config: Config, registry: Registry, start: int, total: int) -> Iterator[Log]:
    """Yield a function that records the steps after `start`, and warns of shortcuts and collapse.

    `file` is the `metrics.jsonl` of a run folder. Rows that a crash left beyond `start` are dropped.
    """
    rows = [row for row in read_metrics(file) if row["step"] <= start]
    with replacing(file) as scratch:
        scratch.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    warned: set[str] = set()

    def record(step: int, scalars: Mapping[str, float]) -> None:
        rows.append({"step": step, **scalars})
        with naming(file), file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(rows[-1]) + "\n")
        for name, message in alarms(rows).items():
            if name not in warned:
                warned.add(name)
                log.warning(f"{file.parent}, step {step}: {message}")
        for message in idle_encodings(rows, config) if step == total else ():
            log.warning(f"{file.parent}: {message}")
        for logger in loggers:
            logger(step, scalars)

    with ExitStack() as stack:
        chosen = choose_loggers(registry, config.train)
        loggers = [stack.enter_context(_guarded(*each, file, config, start)) for each in chosen]
        yield record


@contextmanager
def _guarded(component: type[Logger], options: Any, file: Path, config: Config, start: int) -> Iterator[Log]:
    """Start a logger and finish it after the block. At its first error it is dropped, with a warning."""
    logger: Logger | None = None

    @contextmanager
    def dropped_on_error(when: str) -> Iterator[None]:
        nonlocal logger
        try:
            with redirect_stdout(sys.stderr):  # trackers print links, and stdout may be JSON
                yield
        except (Exception, SystemExit) as error:
            log.warning(
                f"The logger '{component.name}' failed {when} and is dropped; {file} keeps every step. "
                f"{type(error).__name__}: {error}"
            )
            failed, logger = logger, None
            if failed:
                with suppress(Exception, SystemExit), redirect_stdout(sys.stderr):
                    failed.finish(False)

    def forward(step: int, scalars: Mapping[str, float]) -> None:
        if logger:
            with dropped_on_error(f"at step {step}"):
                logger.log(step, dict(scalars))

    with dropped_on_error("to start"):
        starting = component(options, file.parent)
        starting.folder.mkdir(exist_ok=True)
        starting.start(config.model_dump(mode="json"), start)
        logger = starting
    completed = False
    try:
        yield forward
        completed = True
    finally:
        finishing, logger = logger, None
        if finishing:
            with dropped_on_error("to finish"):
                finishing.finish(completed)
