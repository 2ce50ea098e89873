"""What `suggest` and `audit` work on: samples, with the features of a run, of a model, or of a short pre-training."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike
from augenc.config.tables import Overrides
from augenc.data.arrays import Arrays
from augenc.data.dataset import Corpus
from augenc.data.relabelling import Labels, spans_of
from augenc.data.samples import Samples
from augenc.data.segments import WHOLE
from augenc.devices import choose_device
from augenc.evaluation.run_data import evaluation_config, open_corpora
from augenc.experiments.short_run import short_run
from augenc.files import PathLike
from augenc.fitting.cache import EncoderFeatures
from augenc.fitting.features import ReadOut
from augenc.fitting.model import Model
from augenc.inference.checking import config_for, corpus_for
from augenc.inference.model_folder import is_model, load_model
from augenc.plugin.registry import Registry
from augenc.runs.run import Run

Row = dict[str, Any]
MINUTES = 1.0


@dataclass(frozen=True)
class Pool:
    """The samples of some data, and a way to their features.

    Attributes:
        readouts: Samples -> features [N, D]; of a model, those of each member.
        remembered: Samples -> whether the encoder has learned their labels, [N].
        model: If the features are a model's.
    """

    corpus: Corpus
    config: Config
    registry: Registry
    readouts: Callable[[Samples], list[Tensor]]
    remembered: Callable[[Samples], Tensor]
    model: Model | None = None

    def features(self, readouts: Sequence[Tensor]) -> Tensor:
        """The one of the `readouts` by which samples are compared."""
        return readouts[int(self.model.novelty_measure.member) if self.model and self.model.novelty_measure else 0]

    def rows(self, samples: Samples) -> Iterator[Row]:
        """Where each sample lies. Paths are absolute, so that a list works wherever it is saved."""
        for path, span in zip(samples.paths, spans_of(samples, self.corpus.spec).round(6).tolist(), strict=True):
            times = {} if tuple(span) == WHOLE else dict(zip(("start", "end"), span, strict=True))
            yield {"path": os.path.abspath(path) if os.path.exists(path) else str(path)} | times


@dataclass(frozen=True)
class Origin:
    """The arguments of `suggest` and `audit` that say where a pool comes from."""

    source: ConfigLike | Arrays
    data: ConfigLike | Arrays | None
    overrides: Overrides
    minutes: float
    offline: bool
    device: str
    plugins: Sequence[PathLike]

    @contextmanager
    def opened(self, labels: Labels, claim: Callable[[Config | Run], None]) -> Iterator[Pool]:
        """Open the pool. `claim` is called with what will be read, before any long work."""
        source = self.source
        if isinstance(source, str | os.PathLike) and is_model(source):
            yield self._of_model(load_model(source, device=self.device, plugins=self.plugins), labels, claim)
        elif isinstance(source, str | os.PathLike) and Run(source).has_begun:
            claim(run := Run.open(source, Registry(self.plugins)))
            config = evaluation_config(run, self.data, self.overrides, self.device)
            claim(config)
            yield pool_of_run(run, config, labels)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                how = self.minutes, self.offline, self.device, self.plugins
                run = short_run(source, Path(scratch), self.overrides, self.data, *how, claim)
                yield pool_of_run(run, run.config, labels)

    def _of_model(self, model: Model, labels: Labels, claim: Callable[[Config], None]) -> Pool:
        config, registry = config_for(model, self.data, self.overrides, self.plugins, self.device)
        claim(config)
        corpus, remembers = corpus_for(model, config, registry, labels, True), model.facts.get("learned_by_encoders")
        return Pool(
            corpus, config, registry, model.readouts, lambda some: model.has_learned(some) & bool(remembers), model
        )


def pool_of_run(run: Run, config: Config, labels: Labels) -> Pool:
    """The data of `config`, in spans, with the run's features."""
    _, corpus = next(open_corpora(run, config, True, labels, in_spans=True))
    # Few labels cannot choose a read-out, so it is the richest.
    config = config.model_copy(update={"evaluate": config.evaluate.model_copy(update={"stages": "all"})})
    encoder = run.encoder("all").to(choose_device(config.train.device))
    encoder.spec = corpus.spec
    stored, readout = (
        EncoderFeatures(encoder, corpus, config, run.registry),
        ReadOut.candidates(encoder, config.evaluate),
    )

    def remembered(samples: Samples) -> Tensor:
        return torch.zeros(len(samples), dtype=torch.bool) if (seen := run.saw_labels_of(samples)) is None else seen

    return Pool(corpus, config, run.registry, lambda samples: [readout[-1](stored(samples)).cpu()], remembered)
