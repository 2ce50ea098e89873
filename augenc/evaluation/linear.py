from collections.abc import Callable, Sequence
from typing import Any

from pydantic import Field, PositiveFloat
from torch import Tensor

from augenc.data.corpus import Samples
from augenc.evaluation.metrics import classification_scores
from augenc.evaluation.probes import DECAYS, fit_tuned
from augenc.evaluation.protocol import Protocol, Task
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl


class LinearOptions(Options):
    weight_decay: tuple[PositiveFloat, ...] = Field(DECAYS, min_length=1, description="Candidates; validation picks one.")


def linear_logits(
    task: Task, decays: Sequence[float], features: Callable[[Samples], Tensor] | None = None
) -> tuple[Tensor, float]:
    """A tuned probe's logits for the test samples, [N, K], and the decay that it chose."""
    features = features or task.features
    train = features(task.train), task.train.labels
    folds = [((features(fit), fit.labels), (features(held), held.labels)) for fit, held in task.folds()]
    probe = fit_tuned(train, folds, len(task.corpus.classes), decays)
    return probe(features(task.test)), probe.decay


class Linear(Protocol):
    """Logistic regression on frozen features."""

    name = "linear"
    Options = LinearOptions

    def run(self, task: Task) -> dict[str, Any]:
        logits, decay = linear_logits(task, self.options.weight_decay)
        return {**classification_scores(logits, task.test.labels), "weight_decay": decay}


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Linear]
