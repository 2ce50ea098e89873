"""Where the numbers of a step go."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from augenc.runs.run import Run
from augenc.training.watch import READINGS, alarms


@contextmanager
def metrics_log(
    folder: Run | None, tensorboard: bool, start: int
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    with ExitStack() as stack:
        board = None
        if folder:
            folder.drop_metrics_after(start)
        if folder and tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(SummaryWriter(folder.path / "tensorboard", purge_step=start + 1))

        recent: deque[Mapping[str, float]] = deque(folder.metrics() if folder else (), READINGS)
        raised: set[str] = set()

        def log(step: int, scalars: Mapping[str, float]) -> None:
            if folder:
                folder.log({"step": step, **scalars})
                recent.append(scalars)
                for name, message in alarms(list(recent)).items():
                    if name not in raised:
                        raised.add(name)
                        logging.getLogger("augenc").warning(f"{folder.path}, step {step}: {message}")
            if board:
                for name, value in scalars.items():
                    board.add_scalar(name, value, step)

        yield log


def training_seconds(rows: Sequence[Mapping[str, float]], batch_size: int) -> float:
    """The time that the logged steps took, over however many sittings."""
    before = [0, *(row["step"] for row in rows)]
    return sum(
        (row["step"] - done) * batch_size / row["samples_per_second"] for done, row in zip(before, rows, strict=False)
    )
