"""TensorBoard's event files."""

import json
from collections.abc import Mapping
from typing import Any

from augenc.plugin.hooks import hookimpl
from augenc.training.metrics_log import Logger


class TensorBoard(Logger):
    """Event files in `RUN/tensorboard`. Needs the `tensorboard` extra."""

    name = "tensorboard"
    packages = ("tensorboard",)

    def start(self, config: dict[str, Any], step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(self.folder, purge_step=step + 1)
        self.writer.add_text("config", f"```json\n{json.dumps(config, indent=2)}\n```", step + 1)

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        for name, value in scalars.items():
            self.writer.add_scalar(name, value, step)

    def finish(self, completed: bool) -> None:
        self.writer.close()


@hookimpl
def augenc_loggers() -> list[type[Logger]]:
    return [TensorBoard]
