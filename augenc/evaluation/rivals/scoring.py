"""Fit and score rivals. Each one's features are computed once for a corpus, as far as they fit in memory."""

import json
import logging
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from augenc import progress
from augenc.data.corpus import Samples
from augenc.data.splits import fold_numbers
from augenc.errors import AugencError, PluginError
from augenc.evaluation.metrics import classification_scores
from augenc.evaluation.protocol import Task
from augenc.evaluation.rivals.choice import Chosen, chosen_rivals
from augenc.evaluation.rivals.contract import Folds, Rival
from augenc.evaluation.rivals.inputs import RivalInputs
from augenc.plugin.faults import blaming
from augenc.seeds import generator, seeded_globals

log = logging.getLogger("augenc")

FEATURE_BYTES = 1 << 30  # the most that one rival is fitted on, and the most that is kept for it
MOST_SAMPLES = 100_000
FOLDS = 4

# By the id of a corpus that is still in use: each rival, or why it is left out.
_started: dict[int, dict[str, "_Contestant | str"]] = {}


def score_rivals(task: Task, train: Samples) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """Each rival's scores on `task.test` once it is fitted on `train`; and for those that failed, the reason."""
    if id(task.corpus) not in _started:
        weakref.finalize(task.corpus, _started.pop, id(task.corpus))
    started, scores, left_out = _started.setdefault(id(task.corpus), {}), {}, {}
    for name, chosen in chosen_rivals(task).items():
        key = f"{name} {chosen.options!r}"
        try:
            if key not in started:
                started[key] = _Contestant(name, chosen, task)
            if isinstance(contestant := started[key], _Contestant):
                scores[name] = contestant.score(train, task.test, task.class_count)
        except (AugencError, torch.OutOfMemoryError) as error:
            started[key] = str(error)
            log.warning(f"The rival {name} is left out. {error}")
        if isinstance(reason := started[key], str):
            left_out[name] = reason
    return scores, left_out


class _Contestant:
    def __init__(self, name: str, chosen: Chosen, task: Task) -> None:
        if chosen.error:
            raise PluginError(chosen.error)
        self.name, self.device, self.kept = name, task.device, dict[int | str, np.ndarray]()
        with self._calling("__init__"):
            self.rival: Rival = chosen.component(chosen.options, task.corpus.spec, task.device)
        self.inputs = RivalInputs(task, self.rival.size, self.rival.frames)
        _, batch = next(self.inputs.batches(_some(task.corpus.splits["train"], self.inputs.batch_size).ids))
        with self._calling("prepare"):
            self.rival.prepare(batch[len(batch) // 2])
        self.one = self._features_of(batch[:, :1])[0]
        self.limit = max(2, min(MOST_SAMPLES, FEATURE_BYTES // max(1, self.one.nbytes)))

    def score(self, train: Samples, test: Samples, class_count: int) -> dict[str, Any]:
        notes = {}
        if len(train) > self.limit:
            log.warning(f"The rival {self.name} learns from {self.limit:,} of {len(train):,} samples, to save memory.")
            train, notes = _some(train, self.limit), {"fitted_on": self.limit}
        present, labels = train.labels.unique(return_inverse=True)
        features = self._features(train)
        with self._calling("fit"), progress.task(f"Fitting {self.name}", 1):
            chosen = self.rival.fit(features, labels.numpy(), _folds(train))
            notes |= json.loads(json.dumps(chosen, default=_plain, allow_nan=False)) if isinstance(chosen, dict) else {}
        scores = torch.full((len(test), class_count), torch.finfo(torch.float64).min, dtype=torch.float64)
        for rows in torch.arange(len(test)).split(self.limit):
            scores[rows[:, None], present] = self._predict(self._features(test.subset(rows)), len(present))
        result = classification_scores(scores, test.labels)
        return result | {key: value for key, value in notes.items() if key not in result}

    def _predict(self, features: np.ndarray, classes: int) -> torch.Tensor:
        with self._calling("predict"):
            scores = np.array(self.rival.predict(features), dtype=np.float64)
            if classes == 2 and scores.shape == (len(features),):  # as scikit-learn's `decision_function` gives them
                scores = np.stack([-scores, scores], axis=1)
            if scores.shape != (len(features), classes):
                raise AugencError(f"`predict` gave {list(scores.shape)}. Return [{len(features)}, {classes}] scores.")
            if np.isnan(scores).any():
                raise AugencError("`predict` gave NaN. Check its features for NaN or infinity.")
        return torch.from_numpy(scores)

    def _features(self, samples: Samples) -> np.ndarray:
        ids = samples.ids
        missing = [name for name in dict.fromkeys(ids) if name not in self.kept]
        fresh: dict[int | str, np.ndarray] = {}
        with progress.task(f"Features of {self.name}", len(missing)) as update:
            for names, batch in self.inputs.batches(missing):
                fresh.update(zip(names, self._features_of(batch, self.one.shape), strict=True))
                update(len(fresh), "")
        if len(self.kept) + len(fresh) <= self.limit:
            self.kept |= fresh
        return np.stack([fresh[name] if name in fresh else self.kept[name] for name in ids])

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


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _some(samples: Samples, count: int) -> Samples:
    return samples.subset(torch.randperm(len(samples), generator=generator("rival"))[:count])


def _folds(samples: Samples) -> Folds:
    numbers = fold_numbers(samples.groups, samples.labels.numpy(), FOLDS)
    folds = [(np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)) for fold in np.unique(numbers)]
    return [fold for fold in folds if len(fold[0])]
