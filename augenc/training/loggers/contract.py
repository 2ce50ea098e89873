"""The contract of a logger."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from augenc.plugin.component import ANY, Component


class Logger(Component):
    """Receives the config and every line of `metrics.jsonl`, on the first rank. If it raises, it is dropped.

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
        """Training begins after `step`, which is above 0 when it resumes. After a crash, later steps come again."""

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        """The numbers of one step, such as `loss` and `lr`."""
        raise NotImplementedError

    def finish(self, completed: bool) -> None:
        """Training has ended; `completed` is false after an error or Ctrl-C."""
