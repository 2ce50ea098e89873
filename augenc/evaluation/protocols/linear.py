from typing import Any

from pydantic import Field, PositiveFloat

from augenc.errors import AugencError
from augenc.evaluation.protocol import Protocol, Task
from augenc.fitting.estimators import DECAYS
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl


class LinearOptions(Options):
    weight_decay: tuple[PositiveFloat, ...] = Field(
        DECAYS, min_length=1, description="Candidates; validation picks one."
    )


class Linear(Protocol):
    """A linear classifier on frozen features: logistic regression, unless `evaluate.probe_loss` says otherwise."""

    name = "linear"
    modalities = ANY
    Options = LinearOptions

    def run(self, task: Task) -> dict[str, Any]:
        probe = task.linear_probe(decays=self.options.weight_decay)
        scores = task.result(probe(task.features(task.test)))
        return {**scores, "weight_decay": probe.decay, **task.readout().choices()}


class Classifier(Protocol):
    """The classifier that `augenc train` learned. Random weights get a linear probe instead."""

    name = "classifier"
    modalities = ANY

    def run(self, task: Task) -> dict[str, Any]:
        classifier = task.linear_probe() if task.is_baseline else task.own_classifier()
        if classifier is None:
            raise AugencError("The run has no classifier for these classes. Use --protocol linear, or `augenc train`.")
        return task.result(classifier(task.features(task.test)))


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Linear, Classifier]
