"""Hand a run's numbers to its loggers, none of which can stop the training."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any

from augenc.config.models import TrainOptions
from augenc.config.resolve import choose_loggers
from augenc.errors import require_packages
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.loggers.contract import Logger

Log = Callable[[int, Mapping[str, float]], None]


def require_loggers(registry: Registry, options: TrainOptions) -> None:
    for component, _ in choose_loggers(registry, options):
        require_packages(f"The logger '{component.name}'", *component.packages)


@contextmanager
def started_loggers(run: Run, step: int) -> Iterator[list[Log]]:
    """The loggers of a run that is about to train on from `step`, whose record therefore holds today's config."""
    with ExitStack() as stack:
        chosen = choose_loggers(run.registry, run.record.config.train)
        yield [stack.enter_context(_guarded(component, options, run, step)) for component, options in chosen]


@contextmanager
def _guarded(component: type[Logger], options: Any, run: Run, start: int) -> Iterator[Log]:
    logger: Logger | None = None

    @contextmanager
    def dropping_it(when: str) -> Iterator[None]:
        nonlocal logger
        try:
            with redirect_stdout(sys.stderr):  # trackers print links, and stdout may be JSON
                yield
        except (Exception, SystemExit) as error:
            logging.getLogger("augenc").warning(
                f"The logger '{component.name}' failed {when} and is dropped; {run.metrics_file} keeps every step. "
                f"{type(error).__name__}: {error}"
            )
            failed, logger = logger, None
            if failed:
                with suppress(Exception, SystemExit), redirect_stdout(sys.stderr):
                    failed.finish(False)

    def log(step: int, scalars: Mapping[str, float]) -> None:
        if logger:
            with dropping_it(f"at step {step}"):
                logger.log(step, dict(scalars))

    with dropping_it("to start"):
        starting = component(options, run.path)
        starting.folder.mkdir(exist_ok=True)
        starting.start(run.record.config.model_dump(mode="json"), start)
        logger = starting
    completed = False
    try:
        yield log
        completed = True
    finally:
        finishing, logger = logger, None
        if finishing:
            with dropping_it("to finish"):
                finishing.finish(completed)
