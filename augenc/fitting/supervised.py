"""Training with labels: the config of `augenc train`, and fine-tuning in memory for `fit` and the protocols.

Both run the objective `supervised` on the one loop. `augenc train` takes its budget from `[train]` and keeps a run
folder; fine-tuning takes it from a protocol's options and returns the model.
"""

import copy
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from augenc import ranks
from augenc.config.models import OBJECTIVE_WITH_LABELS, AugmentationChoice, Config, TrainOptions
from augenc.config.resolve import resolve
from augenc.data.samples import Samples
from augenc.data.speed import Window
from augenc.data.target import Target
from augenc.fitting.model import Member, Model
from augenc.models.encoder import Encoder
from augenc.plugin.component import Options
from augenc.plugin.registry import Registry
from augenc.seeds import seeded_globals
from augenc.training.loop import Trainer
from augenc.views.views import Views

KEPT_FROM_TRAIN = {"seed", "device", "precision", "micro_batch", "recompute", "workers"}
RATE, PRETRAINED_RATE = 6e-3, 5e-4  # a high rate would wipe out what published weights know
MOST_CROPPED, MOST_CHANGED = 0.85, 0.5  # the shares of views
WARMUP, SMOOTHING, DECAY, SGD_DECAY = 0.1, 0.1, 0.05, 1e-4


def with_labels(config: Config, registry: Registry, begun: Config | None = None) -> Config:
    """The config for `augenc train`, in which `classifier` is scored first.

    A self-supervised objective gives way to `supervised`, and defaults that suit it to those of fine-tuning. A run
    that was `begun` without these carries on without them.
    """
    changes: dict[str, object] = {"evaluate.protocols": list(dict.fromkeys(["classifier", *config.evaluate.protocols]))}
    if not registry.find("objectives", config.objective.name).needs_labels:
        changes["objective.name"] = OBJECTIVE_WITH_LABELS
        if begun is None or begun.objective.options.get("label_smoothing"):
            recipe = {"warmup": WARMUP} | ({"weight_decay": DECAY} if config.train.optimizer == "adamw" else {})
            open_keys = (key for key in recipe if getattr(config.train, key) == TrainOptions.model_fields[key].default)
            changes |= {f"train.{key}": recipe[key] for key in open_keys} | {"objective.label_smoothing": SMOOTHING}
    return resolve(config, changes, registry)[0]


class FinetuningOptions(Options):
    steps: int = Field(500, gt=0, description="Optimiser steps of each training.")
    batch_size: int = Field(64, ge=2, description="Samples per step.")
    weight_decay: float = Field(DECAY, ge=0, description="For `adamw`. Not applied to biases and normalisation.")
    label_smoothing: float = Field(
        SMOOTHING, ge=0, lt=1, description="The share of the target spread over all classes."
    )
    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="`adamw` or `sgd`.")
    augmentations: tuple[AugmentationChoice, ...] | None = Field(
        None,
        description="A list of tables. Default: the run's, applied less often. Leave out any that change the class.",
    )


@dataclass(frozen=True)
class Finetuning:
    """Trains whole encoders with a new head. The run's `config` gives the seed, the hardware and the augmentations."""

    config: Config
    registry: Registry
    target: Target
    window: Window | None
    options: FinetuningOptions

    def train(
        self, start: Encoder, samples: Samples, lr: float, epochs: int | None = None, seconds: float = math.inf
    ) -> Model:
        """Train a copy of `start`, for `epochs` or else for the options' `steps`, but at most for `seconds`."""
        config, options, encoder = self.config, self.options, copy.deepcopy(start.with_stages("last"))
        choices = config.augmentations if options.augmentations is None else options.augmentations
        views = Views.from_choices(choices, encoder.spec, self.registry, config.train.seed)
        # The run's are as strong as pre-training needs, but a classifier must also know the plain input that it gets.
        for step in views.stage("input") if options.augmentations is None else ():
            step.limit(MOST_CROPPED if step.plugin.resizes else MOST_CHANGED)
        with seeded_globals(config.train.seed, "classifier"):
            component = self.registry.find("objectives", OBJECTIVE_WITH_LABELS)
            smoothed = component.Options(label_smoothing=options.label_smoothing)
            objective = component.for_target(smoothed, encoder, views, self.target)
        training = TrainOptions(
            steps=None if epochs else options.steps,
            epochs=epochs,
            batch_size=min(options.batch_size, len(samples)),
            optimizer=options.optimizer,
            lr=lr,
            warmup=WARMUP,
            weight_decay=options.weight_decay if options.optimizer == "adamw" else SGD_DECAY,
            **config.train.model_dump(include=KEPT_FROM_TRAIN),
        )
        with ranks.alone() if training.batch_size < ranks.count() else nullcontext():
            steps = Trainer(encoder, objective, views, training).fit(samples, "Training with labels", seconds=seconds)
        model = Model.of(config, [Member.of(config, encoder, objective.classifier)], self.target, self.window)
        return replace(model, facts={"steps": steps})

    def best_rate(
        self, start: Encoder, rates: Sequence[float], fold: tuple[Samples, Samples], epochs: int | None = None
    ) -> float:
        """The learning rate that does best on the second part of `fold`, after training on the first."""
        fit, held = fold

        def merit(lr: float) -> float:
            return float(self.target.merit(self.train(start, fit, lr, epochs).outputs(held), held.labels).sum())

        return max(rates, key=merit) if len(rates) > 1 else rates[0]
