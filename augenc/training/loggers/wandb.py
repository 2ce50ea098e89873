"""Weights & Biases."""

import uuid
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from augenc.plugin import component
from augenc.plugin.hooks import hookimpl
from augenc.training.metrics_log import Logger


class WeightsAndBiases(Logger):
    """A run in Weights & Biases, with its files in `RUN/wandb`. Needs the `wandb` extra, and `wandb login`."""

    name = "wandb"
    packages = ("wandb",)

    class Options(component.Options):
        project: str = Field("augenc", min_length=1, description="It is created if it is new.")
        entity: str | None = Field(None, description="The user or team. Default: that of the login.")
        group: str | None = Field(None, description="Shows runs together, such as those of an ablation.")
        mode: Literal["online", "offline"] | None = Field(
            None, description="`offline` only writes files, for `wandb sync`. Default: `WANDB_MODE`, or else `online`."
        )

    def start(self, config: dict[str, Any], step: int) -> None:
        import wandb

        id_file = self.folder / "run_id"
        if not id_file.exists():
            id_file.write_text(uuid.uuid4().hex)
        self.tracked = wandb.init(
            **self.options.model_dump(),
            id=id_file.read_text(),
            resume="allow",
            name=self.run.resolve().name,
            dir=self.run,  # it adds /wandb
            config=config,
            reinit="create_new",  # a script's own run goes on
            settings=wandb.Settings(console="off", quiet=True),  # capturing the console would garble the progress bar
        )

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        self.tracked.log(dict(scalars), step=step, commit=True)

    def finish(self, completed: bool) -> None:
        self.tracked.finish(exit_code=0 if completed else 1)


@hookimpl
def augenc_loggers() -> list[type[Logger]]:
    return [WeightsAndBiases]
