"""MLflow Tracking, through a client of its own, so that a script's active MLflow run is left alone."""

import re
import time
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from augenc.config.resolve import flatten
from augenc.plugin import component
from augenc.plugin.hooks import hookimpl
from augenc.training.metrics_log import Logger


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


@hookimpl
def augenc_loggers() -> list[type[Logger]]:
    return [MLflow]
