"""The contract of an evaluation protocol, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from augenc.config.models import Config, EncoderOptions, EvaluateOptions
from augenc.data.corpus import Corpus, Samples
from augenc.data.splits import fold_numbers
from augenc.evaluation.cache import Cache
from augenc.evaluation.cache_keys import features_key
from augenc.evaluation.probes import DECAYS, MANY, Labelled, LinearProbe
from augenc.evaluation.readout import ReadOut, right_with, to_extract
from augenc.evaluation.speed import encode_inputs, typical_window
from augenc.modalities.inputs import Inputs
from augenc.models.building import make_encoder
from augenc.models.encoder import Encoder
from augenc.models.window import Window
from augenc.plugin.component import Component
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.seeds import generator
from augenc.training.assembly import make_objective
from augenc.views.views import Views

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WHOLE_ABOVE = 0.1  # the share of a split for whose sake all of it is extracted
FOLDS = 4
ONE_FOLD_ABOVE = 3000  # samples; beyond this, one held-out quarter is steady enough
STEADY_VAL = 200  # samples without subjects that are enough to choose on
MOST_TO_TUNE_ON = 8000
SAMPLES_PER_ENTRY = 16384  # of the cache, which holds an entry in memory several times over


def held_out_folds(samples: Samples, every: bool = False) -> list[tuple[Samples, Samples]]:
    """Pairs of (fit, held out), by subject where subjects are known. Many samples give one, unless `every` is set."""
    numbers = torch.from_numpy(fold_numbers(samples.groups, samples.labels.numpy(), FOLDS))
    folds = numbers.unique()[: 1 if len(samples) > ONE_FOLD_ABOVE and not every else FOLDS]
    return [(samples.subset(numbers != fold), samples.subset(numbers == fold)) for fold in folds]


def decay_folds(of: Callable[[Samples], Tensor], train: Samples, val: Samples) -> list[tuple[Labelled, Labelled]]:
    """Features to (fit, score) on. Two or three subjects choose a decay badly, so all take turns."""
    if len(train) > MANY:
        train, val = _some(train), _some(val)
    parts = [part for part in (train, val) if len(part)]
    groups, labels = np.concatenate([part.groups for part in parts]), torch.cat([part.labels for part in parts])
    is_grouped = len(set(groups)) > 1 and all(groups)
    if not is_grouped and not 0 < len(val) < STEADY_VAL:
        pairs = [(train, val)] if len(val) else held_out_folds(train)
        return [((of(fit), fit.labels), (of(held), held.labels)) for fit, held in pairs]
    return cross_validation(torch.cat([of(part) for part in parts]), labels, groups)


def _some(samples: Samples) -> Samples:
    return samples.subset(torch.randperm(len(samples), generator=generator("decay")) < 2 * MOST_TO_TUNE_ON)


def cross_validation(features: Tensor, labels: Tensor, groups: np.ndarray) -> list[tuple[Labelled, Labelled]]:
    numbers = torch.from_numpy(fold_numbers(groups, labels.numpy(), FOLDS))
    is_used = torch.randperm(len(labels), generator=generator("decay")) < MOST_TO_TUNE_ON
    masks = [(is_used & (numbers != fold), is_used & (numbers == fold)) for fold in numbers.unique()]
    return [((features[fit], labels[fit]), (features[held], labels[held])) for fit, held in masks if fit.any()]


def trained_classifier(run: Run, encoder: Encoder) -> torch.nn.Module | None:
    """What `augenc train` learned on top of the encoder: features [N, D] -> logits, on the CPU."""
    config = run.record.config
    run.require_trusted("objectives", config.objective.name)
    if not run.registry.find("objectives", config.objective.name).needs_labels:
        return None
    views = Views.from_choices((), encoder.spec, run.registry, config.train.seed)
    objective = make_objective(run.registry, config, encoder, views, len(run.record.classes)).eval()
    run.load_objective(objective)
    classifier = getattr(objective.requires_grad_(False), "classifier", None)
    return classifier if isinstance(classifier, torch.nn.Module) else None


@dataclass(frozen=True)
class Task:
    """One encoder on one division of labelled data.

    Attributes:
        encoder: The trained encoder, or a baseline. Copy it before you train it.
        is_baseline: True for the starting weights and for random ones.
        corpus: The data; `corpus.classes` names the labels.
        train: The samples to fit on.
        val: Samples for choosing hyperparameters. May be empty; `folds` covers both cases.
        test: The samples to score.
        config: The run's config.
        weights: Which they are: `trained`, `start` or `random_init`.
        with_rivals: False if the user asked for no baselines.
        may_choose: False if `auto` must not pick the read-out by the labels of `train` and `val`.
    """

    encoder: Encoder
    is_baseline: bool
    corpus: Corpus
    train: Samples
    val: Samples
    test: Samples
    config: Config
    registry: Registry
    run: Run
    extracted: dict[int | str, Tensor] = field(default_factory=dict, repr=False)
    weights: str = "trained"
    with_rivals: bool = True
    cache: Cache = field(default_factory=Cache, repr=False)
    may_choose: bool = True
    readouts: dict[tuple[int, int], ReadOut] = field(default_factory=dict, repr=False)

    @property
    def device(self) -> torch.device:
        return self.encoder.mean.device

    @property
    def class_count(self) -> int:
        return len(self.corpus.classes)

    @cached_property
    def window(self) -> Window | None:
        """How long the labelled training samples last. Samples far outside that are read at their speed."""
        train = self.corpus.splits["train"]
        known = train.labelled() if self.corpus.has_labels else train
        return typical_window(known, self.corpus.spec, self.config.evaluate.windows)

    def encode(self, encoder: Encoder, samples: Samples, settings: EvaluateOptions) -> Tensor:
        """One feature per sample by any encoder, [N, terms * D], with the samples read as `predict` reads them."""
        return encode_inputs(encoder, Inputs(samples), settings, self.window, self.config.train.workers)

    def extract(self, samples: Samples) -> Tensor:
        """Frozen features [N, D] of the encoder as it is now, pooled over the windows of each sample."""
        return self.readout()(self._encoded(samples)).to(self.device)

    def features(self, samples: Samples) -> Tensor:
        """As `extract`, but each sample is extracted once for all protocols, and cached for later evaluations."""
        return self.readout()(self._stored(samples))

    def readout(self) -> ReadOut:
        """The stages and the pooling of the features. With `auto`, they are chosen as a probe's decay is."""
        settings = self.config.evaluate
        candidates = ReadOut.candidates(self.encoder, settings)
        if len(candidates) == 1:
            return candidates[0]
        if not (self.may_choose and self.corpus.has_labels and len(self.train.labelled()) > 1):
            return ReadOut(self.encoder, settings, settings.without_labels())
        if (key := (hash(tuple(self.train.ids)), hash(tuple(self.val.ids)))) not in self.readouts:
            folds = decay_folds(self._stored, self.train.labelled(), self.val.labelled())
            self.readouts[key] = max(candidates, key=lambda each: right_with(each, folds, self.class_count))
        return self.readouts[key]

    def _stored(self, samples: Samples) -> Tensor:
        names = samples.ids
        missing = set(names) - self.extracted.keys()
        for split in self.corpus.splits.values() if missing else ():
            # A whole split is found in the cache again, whichever part of it the next protocol begins with.
            whole = split.labelled() if self.corpus.has_labels else split
            if whole.reader is samples.reader and len(missing.intersection(whole.ids)) > WHOLE_ABOVE * len(whole):
                self._add_features(whole)
        if rows := [row for row, name in enumerate(names) if name not in self.extracted]:
            self._add_features(samples.subset(torch.tensor(rows)))
        return torch.stack([self.extracted[name] for name in names]).to(self.device)

    def _add_features(self, samples: Samples) -> None:
        """Backbone by backbone, so that a frozen one's are found in the cache, whichever run it is part of."""
        if len(samples) > SAMPLES_PER_ENTRY:
            for rows in torch.arange(len(samples)).split(SAMPLES_PER_ENTRY):
                self._add_features(samples.subset(rows))
            return
        terms = []
        for part, choice in zip(self.encoder.parts(), self.config.backbones, strict=True):
            config = self.config.model_copy(update={"backbone": choice, "encoder": EncoderOptions()})
            terms.append(replace(self, encoder=part, config=config)._cached(samples).unflatten(1, (-1, part.features)))
        self.extracted.update(zip(samples.ids, torch.cat(terms, dim=2).flatten(1), strict=True))

    def _cached(self, samples: Samples) -> Tensor:
        found = self.cache.tensors(lambda: features_key(self, samples), lambda: {"features": self._encoded(samples)})
        return found["features"]

    def _encoded(self, samples: Samples) -> Tensor:
        return self.encode(self.encoder, samples, to_extract(self.config.evaluate))

    def linear_probe(
        self, features: Callable[[Samples], Tensor] | None = None, decays: Sequence[float] = DECAYS
    ) -> LinearProbe:
        """A map from features to logits, fitted on the train samples, with its decay chosen by cross-validation."""
        of = features or self.features
        folds, loss = decay_folds(of, self.train, self.val), self.config.evaluate.probe_loss
        return self.cache.probe((of(self.train), self.train.labels), folds, self.class_count, decays, loss)

    def own_classifier(self) -> Callable[[Tensor], Tensor] | None:
        """The classifier that `augenc train` learned, if this is its encoder and these are its classes."""
        if self.is_baseline or self.run.record.classes != self.corpus.classes:
            return None
        if (classifier := trained_classifier(self.run, self.encoder)) is None:
            return None
        readout = self.readout()  # now, since a protocol may go on to perturb the encoder
        return lambda features: classifier(readout.plain(features.cpu()))

    def random_encoder(self) -> Encoder:
        """A new encoder of the run's architecture and seed, with random weights."""
        config, normalization = self.config, (self.encoder.mean, self.encoder.std)
        encoder = make_encoder(self.registry, config, self.encoder.spec, config.train.seed, normalization)
        return encoder.eval().with_stages(config.evaluate.stages).to(self.device)

    def baseline(self, weights: str, encoder: Encoder) -> Self:
        """The same task for the weights of that name, which `encoder` holds."""
        encoder = encoder.with_stages(self.config.evaluate.stages).to(self.device)
        encoder.spec = self.encoder.spec
        return replace(self, encoder=encoder, is_baseline=True, weights=weights, extracted={}, readouts={})

    def folds(self) -> list[tuple[Samples, Samples]]:
        """Pairs of (fit, held out) for choosing hyperparameters. The test samples are in none of them."""
        return [(self.train, self.val)] if len(self.val) else held_out_folds(self.train)


class Protocol(Component):
    """A way to score an encoder. It runs on the trained weights, on any that the run began with, and on random ones.

    Attributes:
        needs_labels: False if it also works on data without labels.
        uses_encoder: False if its result is the same for all weights. It then runs once.
        comparable_to_rivals: False if it has fewer labels or less input than they have, or another question.
        takes_folds: False keeps it to the test split where other scores are cross-validated, as a picture may need.
        cached_by: Set it to have results cached: `()` if they depend on no more than the encoder, the samples, the
            options and the seed, with `"augmentations"` or `"objective"` if also on the run's. `run` may then be
            skipped, so it must leave nothing behind for `draw`. A subclass does not inherit it.
    """

    kind = "protocols"
    needs_labels: ClassVar[bool] = True
    uses_encoder: ClassVar[bool] = True
    comparable_to_rivals: ClassVar[bool] = True
    takes_folds: ClassVar[bool] = True
    cached_by: ClassVar[tuple[str, ...] | None] = None

    def __init__(self, options: Any) -> None:
        self.options = options

    def run(self, task: Task) -> dict[str, Any]:
        """Return values that JSON can hold. One that classifies includes `augenc.classification_scores`."""
        raise NotImplementedError

    def cache_key(self, task: Task) -> Any:
        """With `cached_by`: whatever else the result depends on, as values that JSON can hold."""

    def draw(self, result: dict[str, Any], figure: "Figure") -> None:
        """Optionally, draw on a matplotlib figure once all weights are scored. `result` holds `random_init`."""
