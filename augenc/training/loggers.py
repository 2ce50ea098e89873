"""The built-in loggers. Each imports its library only when a run uses it."""

import json
import re
import time
import uuid
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from augenc.config.resolve import flatten
from augenc.plugin import component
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


class MLflow(Logger):
    """A run in MLflow, with the config as its parameters. Needs the `mlflow` extra."""

    name = "mlflow"
    packages = ("mlflow",)

    class Options(component.Options):
        experiment: str = Field("augenc", min_length=1, description="It is created if it is new.")
        uri: str | None = Field(
            None, description="The server or database. Default: `MLFLOW_TRACKING_URI`, or else `sqlite:///mlflow.db`."
        )

        @model_validator(mode="after")
        def _no_secret(self) -> Self:
            if re.search(r"://[^/].*@|\?", self.uri or ""):
                raise ValueError(
                    "the config is stored in the run, so `uri` may hold no login or query. "
                    "Put that address in the environment variable MLFLOW_TRACKING_URI"
                )
            return self

    def start(self, config: dict[str, Any], step: int) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self.client = MlflowClient(self.options.uri)
        found = self.client.get_experiment_by_name(self.options.experiment)
        experiment = found.experiment_id if found else self.client.create_experiment(self.options.experiment)
        id_file = self.folder / "run_id"
        # Searched for, since a resumed run may have been given another server or experiment.
        if id_file.exists() and (
            earlier := self.client.search_runs([experiment], f"attributes.run_id = '{id_file.read_text()}'")
        ):
            self.id = earlier[0].info.run_id
            self.client.update_run(self.id, status="RUNNING")
            return
        self.id = self.client.create_run(experiment, run_name=self.run.resolve().name).info.run_id
        id_file.write_text(self.id)
        self.client.log_batch(self.id, params=[Param(_key(key), str(value)) for key, value in flatten(config)])

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self.client.log_batch(self.id, [Metric(_key(name), value, now, step) for name, value in scalars.items()])

    def finish(self, completed: bool) -> None:
        self.client.set_terminated(self.id, "FINISHED" if completed else "KILLED")


def _key(name: str) -> str:
    """MLflow refuses other characters."""
    return re.sub(r"[^\w./ -]", "_", name)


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
    return [TensorBoard, MLflow, WeightsAndBiases]
