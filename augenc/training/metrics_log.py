"""Where the numbers of a step go."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from augenc.runs.run import Run
from augenc.training.loggers.dispatch import Log, started_loggers
from augenc.training.watch import READINGS, alarms, idle_encodings


@contextmanager
def metrics_log(folder: Run | None, start: int, total: int) -> Iterator[Log]:
    if folder is None:
        yield lambda step, scalars: None
        return
    folder.drop_metrics_after(start)
    recent: deque[Mapping[str, float]] = deque(folder.metrics(), READINGS)
    raised: set[str] = set()
    with started_loggers(folder, start) as loggers:

        def log(step: int, scalars: Mapping[str, float]) -> None:
            folder.log({"step": step, **scalars})
            recent.append(scalars)
            for name, message in alarms(list(recent)).items():
                if name not in raised:
                    raised.add(name)
                    logging.getLogger("augenc").warning(f"{folder.path}, step {step}: {message}")
            for message in idle_encodings(folder.metrics(), folder.record.config) if step == total else ():
                logging.getLogger("augenc").warning(f"{folder.path}: {message}")
            if step == total and (best := folder.best()) and best[0] < total:
                logging.getLogger("augenc").warning(
                    f"{folder.path} keeps the weights of step {best[0]} of {total}: their kNN score, {best[1]:.3f}, "
                    "was the best. If that is early, lower train.backbone_lr or backbone.unfreeze."
                )
            for logger in loggers:
                logger(step, scalars)

        yield log


def training_seconds(rows: Sequence[Mapping[str, float]], batch_size: int) -> float:
    """The time that the logged steps took, over however many sittings."""
    before = [0, *(row["step"] for row in rows)]
    return sum(
        (row["step"] - done) * batch_size / row["samples_per_second"] for done, row in zip(before, rows, strict=False)
    )
