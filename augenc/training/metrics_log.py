"""Where the numbers of a step go."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from augenc.training.run_folder import RunFolder


@contextmanager
def metrics_log(
    folder: RunFolder | None, tensorboard: bool, start: int
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    with ExitStack() as stack:
        board = None
        if folder and tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(SummaryWriter(folder.path / "tensorboard", purge_step=start + 1))

        def log(step: int, scalars: Mapping[str, float]) -> None:
            if folder:
                folder.log({"step": step, **scalars})
            if board:
                for name, value in scalars.items():
                    board.add_scalar(name, value, step)

        yield log
