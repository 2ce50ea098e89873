"""Choose, feed, fit and score rivals. Like a probe, a rival is fixed features and an estimator on them."""

import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import ConfigDict, Field, PositiveFloat, model_validator
from torch import Tensor

from augenc import progress, ranks
from augenc.config.models import Config, validate
from augenc.config.resolve import require_modality
from augenc.data.dataset import Corpus
from augenc.data.samples import Samples, digest
from augenc.data.splits import make_folds
from augenc.errors import AugencError, PluginError, suggest, without_warnings
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import Result, result_of
from augenc.evaluation.rivals.contract import Rival
from augenc.evaluation.rivals.networks import NetworkRival
from augenc.fitting.cache import Features, device_key, labelled_key
from augenc.fitting.features import measure_data
from augenc.fitting.model import Model, resized
from augenc.fitting.networks import most_steps
from augenc.fitting.supervised import Finetuning, FinetuningOptions
from augenc.models.encoder import make_encoder
from augenc.plugin.component import Options
from augenc.plugin.preparation import side_of
from augenc.plugin.registry import blaming
from augenc.plugin.windows import covering_windows, inside
from augenc.runs.run import Run
from augenc.seeds import generator, seeded_globals
from augenc.training.metrics_log import training_seconds
from augenc.views.render import render

log = logging.getLogger("augenc")

TABLE = "evaluate.rivals"
FEATURE_BYTES = 1 << 30  # the most that one rival is fitted on, and the most that is kept in memory for it
MOST_SAMPLES = 100_000
WITHOUT_A_RUN, WORTH_SAYING = 60, 10  # seconds: for a rival if the run has no steps; and of a cost
FEWEST_FITTED, NETWORK_BATCH = 200, 32
BATCH_VALUES, LARGEST_BATCH = 1 << 21, 512


class RivalsOptions(Options):
    model_config = ConfigDict(extra="allow")

    names: tuple[str, ...] | None = Field(
        None,
        description="The rivals to score, also in `label_fractions`. Default: all that suit the data. "
        "A rival's own keys go in `[evaluate.rivals.NAME]`.",
    )

    skip: tuple[str, ...] = Field((), description="Without `names`: the rivals to leave out.")

    minutes: PositiveFloat | None = Field(
        None, description="For each rival that trains a network or runs a large one. Default: what the run took."
    )

    @model_validator(mode="after")
    def _others_are_tables(self) -> Self:
        for key, value in (self.model_extra or {}).items():
            if not isinstance(value, dict):
                raise ValueError(
                    f"'{key}' is an unknown key. Write `names`, `skip`, `minutes`, or a table of one rival's options"
                )
        return self


class Rivals:
    """The rivals that a config asks for, on one corpus. Each is started when it is first needed, and only once."""

    def __init__(self, corpus: Corpus, config: Config, run: Run, device: torch.device) -> None:
        self.corpus, self.config, self.run, self.registry, self.device = corpus, config, run, run.registry, device
        self._started: dict[str, _StartedRival | _StartedNetwork] = {}
        self._left_out: dict[str, str] = {}

    @cached_property
    def settings(self) -> RivalsOptions:
        return validate(RivalsOptions, self.config.evaluate.options.get("rivals", {}), TABLE)

    @cached_property
    def seconds(self) -> float:
        """The time that a costly rival gets."""
        trained = training_seconds(self.run.metrics(), self.config.train.batch_size)
        return 60 * self.settings.minutes if self.settings.minutes else trained or WITHOUT_A_RUN

    @cached_property
    def train_key(self) -> str:
        """Stands for the whole train split, which sets a network's normalisation in every fold."""
        return labelled_key(self.corpus.splits["train"])

    def score(self, train: Samples, test: Samples, networks: bool = True) -> tuple[dict[str, Result], dict[str, str]]:
        """Each rival's result on `test` once it is fitted on `train`; and for those that failed, the reason."""
        scores, costs = {}, {}
        for name, options in self._chosen().items():
            with self._trying(name):
                is_network = issubclass(self.registry.find("rivals", name), NetworkRival)
                if name not in self._started | self._left_out and (networks or not is_network):
                    self._started[name] = (_StartedNetwork if is_network else _StartedRival)(name, options, self)
                    costs[name] = self._started[name].cost(len(train), len(test))
        if said := [f"{name} {timedelta(seconds=round(cost))}" for name, cost in costs.items() if cost > WORTH_SAYING]:
            log.info(f"Unless cached, these rivals take about: {', '.join(said)}. `{TABLE}.names` chooses fewer.")
        for name, started in list(self._started.items()):
            with self._trying(name):
                if networks or isinstance(started, _StartedRival):
                    scores[name] = started.score(train, test)
        return scores, dict(self._left_out)

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            with ranks.alone():  # a rival knows nothing of ranks
                yield
        except (AugencError, torch.OutOfMemoryError) as error:
            self._started.pop(name, None)
            if name not in self._left_out:
                self._left_out[name] = str(error)
                log.warning(f"The rival {name} is left out. {error}")

    def _chosen(self) -> dict[str, Options | None]:
        """The options of each rival by its name; None if its plugin does not load."""
        registry, modality = self.registry, self.corpus.spec.modality
        settings = self.settings
        tables, entries = settings.model_extra or {}, registry.entries("rivals")
        known = [entry.name for entry in entries]
        if unknown := {*tables, *settings.skip} - {*known, *(entry.qualified_name for entry in entries)}:
            key = name if (name := min(unknown)) in tables else "skip"
            raise AugencError(f"{TABLE}.{key}: there is no rival '{name}'. {suggest(name, known)}")
        entries = [entry for entry in entries if not {entry.name, entry.qualified_name} & {*settings.skip}]
        # A plugin that cannot be imported is listed under every kind that it might hold.
        installed = (entry.name for entry in entries if entry not in registry.entries("modalities"))
        chosen: dict[str, Options | None] = {}
        for name in installed if settings.names is None else settings.names:
            try:
                component = registry.find("rivals", name)
            except PluginError:
                chosen[name] = None
                continue
            except AugencError as error:
                raise AugencError(f"{TABLE}.names: {error}") from None
            if settings.names:
                require_modality(registry, "rivals", name, modality, f"{TABLE}.names")
            if self.corpus.target.kind not in component.targets:
                if settings.names:
                    raise AugencError(f"{TABLE}.names: the rival {name} cannot learn {self.corpus.target}. Remove it.")
            elif modality in component.modalities:
                chosen[name] = validate(component.Options, tables.get(name, {}), f"{TABLE}.{name}")
        return chosen


class _Reader:
    """Reads a corpus's samples as a rival wants them, which may be larger than the run reads them."""

    def __init__(self, corpus: Corpus, rival: Rival, most_windows: int) -> None:
        spec, self.windows, self.decoding = corpus.spec, 1, None
        lengths = torch.cat([part.lengths for part in corpus.splits.values()])
        if spec.handler.has_pixels:
            frames = (rival.frames or spec.frames) if spec.handler.has_time else None
            spec = spec.model_copy(update={"size": rival.size or spec.size, "frames": frames, "stride": 1})
            lacks_frames = (spec.resample or spec.rate) and lengths.min() < (frames or 1)
            if lacks_frames or (spec.source_size or 0) < (spec.size or 0):
                self.decoding = spec.model_copy(update={"source_size": None, "resample": frames, "rate": None})
        else:
            self.windows = min(most_windows, math.ceil(int(lengths.max()) / spec.span))
        self.spec = spec
        self.batch_size = max(1, min(LARGEST_BATCH, BATCH_VALUES // (self.windows * math.prod(spec.sample_shape))))

    def batches(self, samples: Samples) -> Iterator[np.ndarray]:
        """Inputs [windows, B, *spec.sample_shape]."""
        spec, samples = self.spec, samples.reopened(self.decoding) if self.decoding else samples
        rendered = spec
        if spec.size:  # small files are enlarged afterwards, as in `fit`
            height, width = samples.reader.frame_shape[1:]
            side = side_of(width, height, None if spec.stretch else spec.center_crop)
            rendered = spec.model_copy(update={"size": min(spec.size, side)})
        for rows in torch.arange(len(samples)).split(self.batch_size):
            lengths = samples.lengths[rows]
            if spec.handler.has_pixels:
                shares = torch.linspace(0, 1, spec.span) if spec.span > 1 else torch.tensor([0.5])
                times = ((lengths[:, None] - 1) * shares)[None]
            else:
                times = inside(covering_windows(lengths, spec, self.windows), lengths)
            views = render(samples.read(rows, times).flatten(0, 1), [], {}, rendered, fused=False)
            yield resized(views, spec.size).unflatten(0, (len(times), -1)).numpy()


class _StartedRival:
    """A rival that has seen its first batch, with its cached features. Each call into it is checked."""

    def __init__(self, name: str, options: Options | None, rivals: Rivals) -> None:
        corpus, config, component = rivals.corpus, rivals.config, rivals.registry.find("rivals", name)
        self.name, self.device, self.target = name, rivals.device, corpus.target
        with self._calling("__init__"):
            self.rival: Rival = component(options, corpus.spec, self.device)
        self.reader = reader = _Reader(corpus, self.rival, config.evaluate.windows)
        batch = next(reader.batches(_some(corpus.splits["train"], reader.batch_size)))
        identity = name, repr(options), reader.spec.model_dump_json(), reader.windows, digest(batch.tobytes())
        with self._calling("prepare"):
            self.rival.prepare(batch[len(batch) // 2])
        self.one, began = self._features_of(batch[:, :1])[0], time.monotonic()
        self.limit, self.seconds = max(2, min(MOST_SAMPLES, FEATURE_BYTES // max(1, self.one.nbytes))), 0.0
        if self.rival.is_costly:
            self._features_of(some := batch[:, :4])
            self.seconds = (time.monotonic() - began) / some.shape[1]
            # Coarsely, so that the next evaluation finds the same samples in the cache.
            within_reach = 2 ** round(math.log2(max(1, rivals.seconds / self.seconds)))
            self.limit = min(self.limit, max(FEWEST_FITTED, within_reach))
        key, plugins = (identity, device_key(self.device)), [("rivals", name)]
        self.features = Features(corpus, config, rivals.registry, self._compute, lambda: key, plugins, self.limit)

    def cost(self, train: int, test: int) -> float:
        """The seconds that so many samples take, if they are worth knowing."""
        return (min(train, self.limit) + test) * self.seconds

    def score(self, train: Samples, test: Samples) -> Result:
        notes = {}
        if len(train) > self.limit:
            saved = "time" if self.rival.is_costly else "memory"
            log.warning(f"The rival {self.name} learns from {self.limit:,} of {len(train):,} samples, to save {saved}.")
            train, notes = _some(train, self.limit), {"fitted_on": self.limit}
        # The contract promises that each class from 0 to K - 1 occurs.
        self.rival.target, labels, present = self.target.compacted(train.labels)
        features, folds = self.features(train).numpy(), make_folds(train.groups, self.target.strata(train.labels))
        with self._calling("fit"), progress.task(f"Fitting {self.name}", 1):
            chosen = self.rival.fit(features, labels.numpy(), folds)
            notes |= json.loads(json.dumps(chosen, default=_plain, allow_nan=False)) if isinstance(chosen, dict) else {}
        scores = torch.full((len(test), self.target.width), torch.finfo(torch.float64).min, dtype=torch.float64)
        for rows in torch.arange(len(test)).split(self.limit):
            scores[rows[:, None], present] = self._predict(self.features(test.subset(rows)).numpy(), len(present))
        result = result_of(Predictions.of(self.target, scores, test.labels, test))
        return result | {key: value for key, value in notes.items() if key not in result}

    def _predict(self, features: np.ndarray, classes: int) -> Tensor:
        with self._calling("predict"):
            scores = np.array(self.rival.predict(features), dtype=np.float64)
            if classes == 2 and scores.shape == (len(features),):  # as scikit-learn's `decision_function` gives them
                scores = np.stack([-scores, scores], axis=1)
            if scores.shape != (len(features), classes):
                raise AugencError(f"`predict` gave {list(scores.shape)}. Return [{len(features)}, {classes}] scores.")
            if np.isnan(scores).any():
                raise AugencError("`predict` gave NaN. Check its features for NaN or infinity.")
        return torch.from_numpy(scores)

    def _compute(self, samples: Samples) -> Tensor:
        features, done = np.empty((len(samples), *self.one.shape), np.float32), 0
        with progress.task(f"Features of {self.name}", len(samples)) as update:
            for batch in self.reader.batches(samples):
                features[done : done + batch.shape[1]] = self._features_of(batch, self.one.shape)
                update(done := done + batch.shape[1], "")
        return torch.from_numpy(features)

    def _features_of(self, batch: np.ndarray, each: tuple[int, ...] | None = None) -> np.ndarray:
        """Inputs [windows, B, ...] -> features [B, *each]."""
        inputs = batch.reshape(-1, *batch.shape[2:])
        with self._calling("features"), torch.no_grad():
            features = np.asarray(self.rival.features(inputs), dtype=np.float32)
            if features.shape != (len(inputs), *(features.shape[1:] if each is None else each)):
                raise AugencError(
                    f"`features` gave {list(features.shape)} for {len(inputs)} inputs. Return a row for each, "
                    "always of the same size."
                )
        return features.reshape(*batch.shape[:2], *features.shape[1:]).mean(axis=0)

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        with blaming(self.name, method), seeded_globals("rival", method, device=self.device):
            yield


class _StartedNetwork:
    """A rival that trains a network, from the same starting weights in every fold."""

    def __init__(self, name: str, options: Options | None, rivals: Rivals) -> None:
        corpus, config, run = rivals.corpus, rivals.config, rivals.run
        self.rival: NetworkRival = run.registry.find("rivals", name)(options, corpus.spec, rivals.device)
        self.name, self.rivals, plan = name, rivals, self.rival.plan(config)
        for choice in config.augmentations:
            run.require_trusted("augmentations", choice.name)
        self.spec, self.needs_decoding = plan.spec_in(corpus.spec), (plan.size or 0) > (corpus.spec.source_size or 0)
        encoder = make_encoder(run.registry, plan, self.spec, config.train.seed, corpus.normalization)
        self.rival.start(encoder)
        measure_data(encoder, corpus.splits["train"])
        self.encoder, self.seconds = encoder.to(rivals.device), rivals.seconds
        # A pre-training step has two views of each sample.
        steps = 2 * run.saved_step() * config.train.batch_size // NETWORK_BATCH
        self.is_timed = self.rival.is_timed or bool(rivals.settings.minutes) or not run.saved_step()
        steps = max(steps, 1) if run.saved_step() and not rivals.settings.minutes else MOST_SAMPLES
        training = FinetuningOptions(steps=steps, batch_size=NETWORK_BATCH)
        self.finetuning = Finetuning(config, run.registry, corpus.target, None, training)

    def cost(self, train: int, test: int) -> float:
        return self.seconds

    def score(self, train: Samples, test: Samples) -> Result:
        """Its answers are cached like features, so that `report` after `evaluate` trains nothing again."""
        corpus, config, registry = self.rivals.corpus, self.rivals.config, self.rivals.registry
        larger, options = self.spec.model_copy(update={"source_size": None}), self.finetuning.options
        options = options.model_copy(update={"steps": min(options.steps, most_steps(len(train), NETWORK_BATCH))})
        seconds = self.seconds if self.is_timed else math.inf

        def read(samples: Samples) -> Samples:
            return samples.reopened(larger) if self.needs_decoding else samples

        @cache
        def trained() -> Model:
            with without_warnings():  # training the run gave those about its views
                finetuning = replace(self.finetuning, options=options)
                return finetuning.train(self.encoder, read(train), self.rival.lr, seconds=seconds)

        def answers(samples: Samples) -> Tensor:
            """The outputs, and last the steps that it was trained for: [N, width + 1]."""
            return F.pad(trained().outputs(read(samples)), (0, 1), value=trained().facts["steps"])

        settings = config.model_dump_json(exclude={"objective": True, "evaluate": {"protocols", "rivals"}})
        learned = labelled_key(train), self.rivals.train_key
        key = (
            self.name,
            repr(self.rival.options),
            settings,
            repr(options),
            seconds,
            learned,
            device_key(self.rivals.device),
        )
        plugins = [("rivals", self.name), ("backbones", config.backbone.name)]
        plugins += [("augmentations", choice.name) for choice in config.augmentations]
        found = Features(corpus, config, registry, answers, lambda: key, plugins, most_kept=0)(test)
        return result_of(Predictions.of(corpus.target, found[:, :-1], test.labels, test)) | {"steps": int(found[0, -1])}


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _some(samples: Samples, count: int) -> Samples:
    return samples.subset(torch.randperm(len(samples), generator=generator("rival"))[:count])
