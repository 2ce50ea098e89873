from typing import Any

from pydantic import Field, PositiveFloat

from augenc.data.corpus import Samples
from augenc.evaluation.end_to_end import EndToEndOptions, train_and_predict
from augenc.evaluation.metrics import classification_scores
from augenc.evaluation.protocol import Protocol, Task
from augenc.plugin.component import ANY
from augenc.plugin.hooks import hookimpl


class FinetuneOptions(EndToEndOptions):
    epochs: int | None = Field(None, gt=0, description="Passes over the data, in place of `steps`.")
    lr: tuple[PositiveFloat, ...] = Field((2e-3,), min_length=1, description="Candidates; validation picks one.")


class Finetune(Protocol):
    """Trains the whole encoder with labels. Its `random_init` is training from scratch, on the same budget."""

    name = "finetune"
    cached_by = ("augmentations",)
    modalities = ANY
    Options = FinetuneOptions

    def run(self, task: Task) -> dict[str, Any]:
        rate = best_rate(task, self.options)
        return {**_scores(task, self.options, task.train, task.test, rate), "lr": rate}


def best_rate(task: Task, options: FinetuneOptions) -> float:
    if len(options.lr) == 1:
        return options.lr[0]
    return max(options.lr, key=lambda lr: _scores(task, options, *task.folds()[0], lr)["top1"])


def _scores(task: Task, options: FinetuneOptions, train: Samples, test: Samples, lr: float) -> dict[str, float]:
    logits = train_and_predict(task, task.encoder, train, test, options, lr, options.epochs)
    return classification_scores(logits, test.labels)


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Finetune]
