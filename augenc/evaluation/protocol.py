"""The contract of an evaluation protocol, and what it is given."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from augenc.config.models import Config
from augenc.data.dataset import Corpus
from augenc.data.samples import Samples
from augenc.data.target import Target
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import Result, result_of
from augenc.evaluation.rivals.scoring import Rivals
from augenc.fitting.cache import EncoderFeatures
from augenc.fitting.estimators import DECAYS, LinearProbe, linear_estimator
from augenc.fitting.features import ReadOut, to_extract
from augenc.fitting.supervised import Finetuning, FinetuningOptions
from augenc.fitting.tuning import TuningSet, choose_readout, fit_probe, held_out_folds
from augenc.models.encoder import Encoder, make_encoder
from augenc.plugin.component import Component
from augenc.runs.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    run: Run
    stored: EncoderFeatures = field(repr=False)
    rivals: Rivals = field(repr=False)
    weights: str = "trained"
    with_rivals: bool = True
    may_choose: bool = True
    _probes: dict[tuple[float, ...], LinearProbe] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        run: Run,
        config: Config,
        corpus: Corpus,
        encoder: Encoder,
        train: Samples,
        val: Samples,
        test: Samples,
        with_rivals: bool = True,
    ) -> Self:
        """The task for a run's trained encoder, which from now on reads the input of `corpus`."""
        encoder.spec = corpus.spec
        stored = EncoderFeatures(encoder, corpus, config, run.registry)
        rivals = Rivals(corpus, config, run, encoder.mean.device)
        return cls(encoder, False, corpus, train, val, test, config, run, stored, rivals, with_rivals=with_rivals)

    @property
    def device(self) -> torch.device:
        return self.encoder.mean.device

    @property
    def target(self) -> Target:
        return self.corpus.target

    def extract(self, samples: Samples) -> Tensor:
        """Frozen features [N, D] of the encoder as it is now, pooled over the windows of each sample."""
        extracted = self.stored.encode(self.encoder, samples, to_extract(self.config.evaluate))
        return self.readout()(extracted).to(self.device)

    def features(self, samples: Samples) -> Tensor:
        """As `extract`, but each sample is extracted once for all protocols, and cached for later evaluations."""
        return self.readout()(self.stored(samples))

    def readout(self) -> ReadOut:
        """The stages and the pooling of the features. With `auto`, they are chosen as a probe's decay is."""
        return self._readout

    @cached_property
    def _readout(self) -> ReadOut:
        settings = self.config.evaluate
        candidates = ReadOut.candidates(self.encoder, settings)
        if len(candidates) == 1:
            return candidates[0]
        if not (self.may_choose and self.corpus.has_labels and len(self.train.labelled()) > 1):
            return ReadOut(self.encoder, settings, settings.without_labels())
        tuning = TuningSet.of(self.train.labelled(), self.val.labelled(), self.target)
        extracted = tuning.features(self.stored)
        return choose_readout(self.encoder, settings, extracted, tuning.labels, tuning.folds, self.target)[0]

    def linear_probe(
        self, features: Callable[[Samples], Tensor] | None = None, decays: Sequence[float] = DECAYS
    ) -> LinearProbe:
        """A map from features to logits, fitted on the train samples, with its decay chosen by cross-validation."""
        estimator = linear_estimator(self.target, self.config.evaluate.probe_loss, decays)
        if features is not None:
            return fit_probe(features, self.train, self.val, estimator)
        if (key := tuple(estimator.decays)) not in self._probes:  # several protocols ask for the same one
            self._probes[key] = fit_probe(self.features, self.train, self.val, estimator)
        return self._probes[key]

    def own_classifier(self) -> Callable[[Tensor], Tensor] | None:
        """The classifier that `augenc train` learned, if this is its encoder and these are its classes."""
        if self.is_baseline or self.run.record.target != self.target:
            return None
        if (classifier := self.run.classifier(self.encoder)) is None:
            return None
        readout = self.readout()  # now, since a protocol may go on to perturb the encoder
        return lambda features: self.target.rescaled(classifier(readout.plain(features.cpu())), self.run.record.target)

    def finetuning(self, options: FinetuningOptions) -> Finetuning:
        """Trains whole encoders on this task's data."""
        for choice in self.config.augmentations if options.augmentations is None else ():
            self.run.require_trusted("augmentations", choice.name)
        return Finetuning(self.config, self.run.registry, self.target, self.stored.window, options)

    def random_encoder(self) -> Encoder:
        """A new encoder of the run's architecture and seed, with random weights."""
        config, normalization = self.config, (self.encoder.mean, self.encoder.std)
        encoder = make_encoder(self.run.registry, config, self.encoder.spec, config.train.seed, normalization)
        return encoder.eval().with_stages(config.evaluate.stages).to(self.device)

    def baseline(self, weights: str, encoder: Encoder) -> Self:
        """The same task for the weights of that name, which `encoder` holds."""
        encoder = encoder.with_stages(self.config.evaluate.stages).to(self.device)
        encoder.spec = self.encoder.spec
        stored = EncoderFeatures(encoder, self.corpus, self.config, self.run.registry)
        return replace(self, encoder=encoder, is_baseline=True, weights=weights, stored=stored)

    def folds(self) -> list[tuple[Samples, Samples]]:
        """Pairs of (fit, held out) for choosing hyperparameters. The test samples are in none of them."""
        return [(self.train, self.val)] if len(self.val) else held_out_folds(self.train, self.target)

    def result(self, outputs: Tensor) -> Result:
        """The scores of outputs [N, K] for the test samples, with the predictions from which intervals are made."""
        return result_of(Predictions.of(self.target, outputs, self.test.labels, self.test))


class Protocol(Component):
    """A way to score an encoder. It runs on the trained weights, on any that the run began with, and on random ones.

    Attributes:
        needs_labels: False if it also works on data without labels.
        targets: With `needs_labels`: the values of `data.target` that it can score. `Task.result` scores any.
        uses_encoder: False if its result is the same for all weights. It then runs once.
        comparable_to_rivals: False if it has fewer labels or less input than they have, or another question.
        takes_folds: False keeps it to the test split where other scores are cross-validated, as a picture may need.
    """

    kind = "protocols"
    needs_labels: ClassVar[bool] = True
    targets: ClassVar[Container[str]] = frozenset({"classes"})
    uses_encoder: ClassVar[bool] = True
    comparable_to_rivals: ClassVar[bool] = True
    takes_folds: ClassVar[bool] = True

    def __init__(self, options: Any) -> None:
        self.options = options

    @classmethod
    def suits(cls, kind: str) -> bool:
        """Whether it works where `data.target` is `kind`."""
        return not cls.needs_labels or kind in cls.targets

    def run(self, task: Task) -> dict[str, Any]:
        """Return values that JSON can hold. One that classifies includes `augenc.classification_scores`."""
        raise NotImplementedError

    def draw(self, result: dict[str, Any], figure: "Figure") -> None:
        """Optionally, draw on a matplotlib figure once all weights are scored. `result` holds `random_init`."""
