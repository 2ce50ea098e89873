from typing import Any

from pydantic import Field, PositiveFloat

from augenc.evaluation.protocol import Protocol, Task
from augenc.fitting.supervised import FinetuningOptions
from augenc.plugin.component import ANY
from augenc.plugin.hooks import hookimpl


class FinetuneOptions(FinetuningOptions):
    epochs: int | None = Field(None, gt=0, description="Passes over the data, in place of `steps`.")
    lr: tuple[PositiveFloat, ...] = Field((2e-3,), min_length=1, description="Candidates; validation picks one.")


class Finetune(Protocol):
    """Trains the whole encoder with labels. Its `random_init` is training from scratch, on the same budget."""

    name = "finetune"
    modalities = ANY
    Options = FinetuneOptions

    def run(self, task: Task) -> dict[str, Any]:
        options, finetuning = self.options, task.finetuning(self.options)
        rate = finetuning.best_rate(task.encoder, options.lr, task.folds()[0], options.epochs)
        model = finetuning.train(task.encoder, task.train, rate, options.epochs)
        return task.result(model.outputs(task.test)) | {"lr": rate}


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Finetune]
