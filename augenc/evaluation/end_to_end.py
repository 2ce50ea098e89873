"""Train a whole encoder with labels, on the one loop, as part of a protocol."""

import copy
from contextlib import nullcontext
from typing import Literal

from pydantic import Field
from torch import Tensor

from augenc import ranks
from augenc.config.models import OBJECTIVE_WITH_LABELS, AugmentationChoice, TrainOptions
from augenc.data.corpus import Samples
from augenc.evaluation.protocol import Task
from augenc.models.encoder import Encoder
from augenc.models.predictor import Predictor
from augenc.plugin.component import Options
from augenc.seeds import seeded_globals
from augenc.training.loop import Trainer
from augenc.views.views import Views


class EndToEndOptions(Options):
    steps: int = Field(500, gt=0, description="Optimiser steps of each training.")
    batch_size: int = Field(64, ge=2, description="Samples per step.")
    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="`adamw` or `sgd`.")
    augmentations: tuple[AugmentationChoice, ...] | None = Field(
        None, description="A list of tables. Default: the run's; leave out any that change the class, such as a flip."
    )


def train_and_predict(
    task: Task,
    start: Encoder,
    train: Samples,
    test: Samples,
    options: EndToEndOptions,
    lr: float,
    epochs: int | None = None,
) -> Tensor:
    """As `train_end_to_end`, and then the logits for `test`, [N, K]."""
    predictor = train_end_to_end(task, start, train, options, lr, epochs)
    return predictor.head.cpu()(task.encode(predictor.encoder, test, predictor.settings))


def train_end_to_end(
    task: Task, start: Encoder, train: Samples, options: EndToEndOptions, lr: float, epochs: int | None = None
) -> Predictor:
    """Train a copy of `start` with a new classifier."""
    run, settings = task.config.train, task.config.evaluate
    if options.augmentations is None:
        for choice in task.config.augmentations:
            task.run.require_trusted("augmentations", choice.name)
    choices = task.config.augmentations if options.augmentations is None else options.augmentations
    encoder = copy.deepcopy(start.with_stages("last"))
    views = Views.from_choices(choices, task.corpus.spec, task.registry, run.seed)
    with seeded_globals(run.seed, "classifier"):
        component = task.registry.find("objectives", OBJECTIVE_WITH_LABELS)
        objective = component(component.Options(), encoder, views, task.class_count)
    training = TrainOptions(
        steps=None if epochs else options.steps,
        epochs=epochs,
        batch_size=min(options.batch_size, len(train)),
        optimizer=options.optimizer,
        lr=lr,
        seed=run.seed,
        device=run.device,
        precision=run.precision,
        micro_batch=run.micro_batch,
        recompute=run.recompute,
        workers=run.workers,
    )
    with ranks.alone() if training.batch_size < ranks.count() else nullcontext():
        Trainer(encoder, objective, views, training).fit(train, "Training with labels")
    by_mean = settings.model_copy(update={"pooling": "mean", "stages": "last"})
    return Predictor(encoder, objective.classifier, task.corpus.classes, by_mean)
