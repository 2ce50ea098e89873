"""From a config to the objects that it names."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from augenc.config.models import Config
from augenc.config.resolve import check_modality, choose
from augenc.data.dataset import Corpus, Dataset
from augenc.data.opening import open_dataset
from augenc.data.samples import Samples
from augenc.data.target import Target
from augenc.errors import AugencError
from augenc.models.encoder import Encoder, make_encoder
from augenc.objectives.objective import Objective
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import PREPARATION_KEYS
from augenc.plugin.registry import Registry
from augenc.seeds import seeded_globals
from augenc.training.gradients import require_supported
from augenc.training.optimizers import block_rates, freeze_below
from augenc.views.step import points_for
from augenc.views.views import Views

log = logging.getLogger("augenc")


@dataclass(frozen=True)
class Assembly:
    """Everything that one training needs."""

    dataset: Dataset
    corpus: Corpus
    views: Views
    encoder: Encoder
    objective: Objective

    @property
    def samples(self) -> Samples:
        """The samples that the objective trains on."""
        return self.corpus.splits["train"].labelled() if self.objective.needs_labels else self.corpus.pretraining


def assemble(
    config: Config, registry: Registry, to_train: bool = False, guessed: Mapping[str, Any] | None = None
) -> Assembly:
    """Open the data of a config, and build its views, encoder and objective.

    Args:
        config: A resolved config.
        registry: Its plugins.
        to_train: Leave out the test split, and decode files only when they are drawn.
        guessed: The keys of `[data]` that a run stored, as for `open_dataset`.
    """
    dataset = open_dataset(registry, config.data, guessed)
    check_modality(registry, config, dataset.modality)
    corpus = dataset.open_to_train() if to_train else dataset.open()
    models = make_models(config, registry, corpus.spec, corpus.target, corpus.normalization)
    return Assembly(dataset, corpus, *models)


def make_models(
    config: Config, registry: Registry, spec: InputSpec, target: Target, normalization: tuple[Tensor, Tensor] | None
) -> tuple[Views, Encoder, Objective]:
    """Build what a config trains, with its seed's random weights, and refuse parts that do not work together."""
    seed = config.train.seed
    encoder = make_encoder(registry, config, spec, seed, normalization)
    for part in (encoder, *encoder.twins):
        freeze_below(part.backbone, config.backbone.unfreeze)
    trained = choose(registry, "objectives", config.objective, "objective")[0].part_to_train(encoder)
    views = Views.from_choices(config.augmentations, trained.spec, registry, seed, config.train.fused)
    for step in views.stage("feature"):
        points_for(step, encoder)
    objective = make_objective(registry, config, encoder, views, target)
    require_supported(encoder, objective, views, config.train)
    block_rates(encoder.backbone, config.train)
    return views, encoder, objective


def make_objective(registry: Registry, config: Config, encoder: Encoder, views: Views, target: Target) -> Objective:
    component, options = choose(registry, "objectives", config.objective, "objective")
    with seeded_globals(config.train.seed, "objective"):
        return component.for_target(options, component.part_to_train(encoder), views, target)


def require_same_input(spec: InputSpec, trained: InputSpec) -> None:
    """Refuse data that a trained encoder cannot read, and point out what it would read differently."""
    if (spec.modality, spec.channels) != (trained.modality, trained.channels):
        raise AugencError(
            f"The data is {spec.modality} with {spec.channels} channels, but the run was trained on "
            f"{trained.modality} with {trained.channels}. Choose other data."
        )
    if spec.channel_names and trained.channel_names and spec.channel_names != trained.channel_names:
        if set(spec.channel_names) == set(trained.channel_names):
            raise AugencError(f"The channels are in another order. Set data.channels to {list(trained.channel_names)}.")
        log.warning(
            f"Reading the channels {', '.join(spec.channel_names)} as the run's {', '.join(trained.channel_names)}."
        )
    for key in PREPARATION_KEYS:
        now, then = (json.dumps(value) if (value := getattr(each, key)) else "not set" for each in (spec, trained))
        if now != then:
            log.warning(f"data.{key} is {now}, but was {then} in training, so the encoder gets other pictures.")
    if not spec.handler.has_pixels and spec.rate and trained.rate and spec.rate != trained.rate:
        log.warning(f"The data is resampled to {spec.rate:g} Hz, but the run was trained at {trained.rate:g} Hz.")
