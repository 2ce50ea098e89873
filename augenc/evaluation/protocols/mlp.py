from typing import Any

from augenc.evaluation.protocol import Protocol, Task
from augenc.fitting.estimators import MlpOptions, fit_mlp
from augenc.plugin.component import ANY
from augenc.plugin.hooks import hookimpl


class Mlp(Protocol):
    """The MLP of CPC for activity recognition, 256 and 128 units, on frozen features. Validation picks the epoch."""

    name = "mlp"
    modalities = ANY
    Options = MlpOptions

    def run(self, task: Task) -> dict[str, Any]:
        train, val = ((task.features(samples), samples.labels) for samples in task.folds()[0])
        predict = fit_mlp(train, val, task.target, self.options, task.config.train.seed)
        return task.result(predict(task.features(task.test)))


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Mlp]
