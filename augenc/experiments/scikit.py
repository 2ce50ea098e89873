"""`Classifier`, `Regressor` and `Features`: augenc as scikit-learn estimators, over arrays or paths."""

import csv
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from augenc.data.arrays import Arrays
from augenc.data.inputs import named_paths
from augenc.data.memory import as_texts, from_arrays, label_texts
from augenc.data.source import Source
from augenc.errors import AugencError, require_positive
from augenc.experiments.fit import fit
from augenc.experiments.short_run import short_run
from augenc.files import PathLike, new_folder
from augenc.fitting.model import Model
from augenc.inference.model_folder import open_model
from augenc.plugin.component import find_modality, modality_names
from augenc.setup.names import printable

AXES = {1: "TC", 2: "TC", 3: "CHW", 4: "TCHW"}  # by the dimensions of one sample


class _Training(NamedTuple):
    """What `fit` is given: the data, its overrides, and any lists of labels."""

    source: Path | Arrays
    overrides: dict[str, Any]
    labels: Sequence[Path] = ()


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        modality: str | None = None,
        *,
        rate: float | None = None,
        minutes: float = 1,
        offline: bool = False,
        overrides: Mapping[str, Any] | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.modality, self.rate, self.minutes, self.offline = modality, rate, minutes, offline
        self.overrides, self.device, self.random_state = overrides, device, random_state

    def save(self, out: PathLike) -> Path:
        """Write the folder that `augenc predict`, `embed` and `export` take, and return it."""
        check_is_fitted(self)
        with new_folder(Path(out), last=min(self._files, key=lambda name: not name.endswith(".json"))) as staging:
            self._write(staging)
        return Path(out)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = tags.input_tags.three_d_array = True  # it works until its time is up
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "model_"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_files" in state:
            self._load()

    def _keep(self, folder: Path) -> None:
        """Hold a model or a run as the content of its files, so that a pickle has no code of a plugin's."""
        kept = (file for file in folder.iterdir() if file.is_file() and not file.name.startswith((".", "checkpoint")))
        self._files = {file.name: file.read_bytes() for file in kept}
        self._load()

    def _write(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / name).write_bytes(content)

    def _load(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self._write(Path(folder))
            self.model_: Model = open_model(folder, self.device, (), None)

    def _samples(self, X: Any, reset: bool) -> Any:
        """A list of paths, or a sequence of arrays."""
        if isinstance(X, pd.DataFrame) and X.size and not pd.api.types.is_number(first := X.iat[0, 0]):
            is_path = isinstance(first, str | Path) and X.shape[1] == 1
            X = X.iloc[:, 0] if is_path else [np.stack(row, axis=1) for row in X.to_numpy()]  # or a series in each cell
        X = X.tolist() if isinstance(X, pd.Series) else X
        if isinstance(X, list | tuple | np.ndarray) and len(X) and (paths := named_paths(X)):
            return paths
        if isinstance(X, torch.Tensor):
            return X
        if isinstance(X, list | tuple) and len({np.shape(sample) for sample in X}) > 1:
            return X
        if getattr(X, "ndim", 2) > 2 or (isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) > 1):
            return X
        return validate_data(self, X, reset=reset, ensure_min_features=2 if reset else 1, ensure_min_samples=1 + reset)

    def _source(self, X: Any) -> Source:
        check_is_fitted(self)
        samples = self._samples(X, reset=False)
        source = self.model_.source(samples, self.rate if self.model_.spec.rate else None)
        if unlisted := getattr(source, "unlisted", ()):
            raise AugencError(f"Cannot use {unlisted[0].path}: {unlisted[0].reason}.")
        if len(source) != len(samples):
            raise AugencError(f"The {len(samples)} paths hold {len(source)} samples. Give a file for each.")
        return source

    @contextmanager
    def _training(self, X: Any, y: Any, groups: Any, target: str | None) -> Iterator[tuple[_Training, Path]]:
        """The data as `fit` takes it, with all samples in the train split, and a folder that lasts as long."""
        require_positive("--minutes", self.minutes)
        samples = self._samples(X, reset=True)
        check_consistent_length(samples, y, groups)
        keys = {"train.seed": self.random_state or 0} | ({"data.target": target} if target else {})
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(samples[0], Path):
                rows = label_texts(y, len(samples), target)[0], as_texts(groups, len(samples), "groups")
                training = self._listed([path.resolve() for path in samples], *rows, Path(scratch))
            else:
                modality, splits = (
                    self.modality or _built_in(AXES.get(np.ndim(samples[0]))),
                    ["train"] * len(samples),
                )
                arrays = from_arrays(
                    samples, y, groups, modality=modality, rate=self.rate, splits=splits, target=target
                )
                training = _Training(arrays, {})
            yield training._replace(overrides=training.overrides | keys | dict(self.overrides or {})), Path(scratch)

    def _listed(self, paths: Sequence[Path], labels: Sequence[str], groups: Sequence[str], scratch: Path) -> _Training:
        if missing := next((path for path in paths if not path.exists()), None):
            raise AugencError(f"{missing} does not exist. Check the paths.")
        known = map(find_modality, [self.modality] if self.modality else modality_names())
        modality, file = max(known, key=lambda each: sum(map(each.claims, paths))), scratch / "samples.csv"
        keys: dict[str, Any] = {"data.subject_from_path": "", "data.label_from_path": ""}
        if modality.manifest_kind:
            training = _Training(file, keys | {"data.kind": modality.manifest_kind, "data.modality": modality.name})
        else:  # recordings are read from a folder, in which each group gets its own
            numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
            for row, (path, group) in enumerate(zip(paths, groups, strict=True)):
                (link := scratch / "train" / str(numbers[group]) / f"{row}_{path.name}").parent.mkdir(
                    exist_ok=True, parents=True
                )
                link.symlink_to(path)
            keys |= {"data.kind": modality.folder_kind, "data.label_column": "", "data.subject_column": ""}
            keys |= {"data.subject_from_path": "^([^/]+)/"} if any(groups) else {}
            keys |= {"data.source_rate": self.rate} if self.rate else {}
            training = _Training(scratch / "train", keys, [file] * any(labels))
        with file.open("w", newline="", encoding="utf-8") as text:
            rows = zip(paths, labels, groups, ["train"] * len(paths), strict=True)
            csv.writer(text).writerows([("path", "label", "subject", "split"), *rows])
        return training

    def _fit(self, X: Any, y: Any, groups: Any, target: str) -> Self:
        with self._training(X, y, groups, target) as ((source, overrides, labels), scratch):
            keys: dict[str, Any] = {"minutes": self.minutes, "offline": self.offline, "device": self.device}
            self._keep(fit(source, scratch / "model", overrides, labels=labels, **keys))
        return self

    def _labels(self, y: Any) -> np.ndarray:
        """[N], or [N, K] for several tags or numbers."""
        if y is None:
            raise AugencError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)

    @staticmethod
    def _is_labelled(labels: np.ndarray) -> np.ndarray:
        return np.asarray(~pd.isna(labels).reshape(len(labels), -1).all(axis=1))


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`augenc.fit` for classes or tags. `X` is a path for each sample, or arrays as for `from_arrays`.

    A table [N, T] holds series of one channel. A label that is None or NaN marks a sample as unlabelled data.

    Args:
        modality: `sensor`, `image`, `video`, or one from a plugin. Default: by the paths' suffixes; for arrays,
            `sensor` up to [N, T, C], `image` with four axes, and `video` with five.
        rate: Samples or frames per second, of arrays and of tables without a clock.
        minutes: About how long each `fit` takes.
        offline: Try no pretrained model, so that nothing is downloaded.
        overrides: Keys of the config, as in `{"data.window": 128}`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        random_state: The seed. How far a fit gets in its time still varies.

    Attributes:
        classes_: In the order of the columns of `predict_proba`.
        model_: The `augenc.Model`.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`y` is a class per sample, or a table of 1 and 0 for tags. A group, such as a subject, stays in one fold."""
        labels = self._labels(y)
        self.has_tags_ = labels.ndim == 2 and labels.shape[1] > 1
        if self.has_tags_:
            self.classes_ = np.asarray(getattr(y, "columns", np.arange(labels.shape[1])))
            return self._fit(X, pd.DataFrame(labels, columns=list(map(str, self.classes_))), groups, "tags")
        labels = column_or_1d(labels, warn=True)
        check_classification_targets(known := np.array(labels[self._is_labelled(labels)].tolist()))
        self.classes_ = np.unique(known)
        return self._fit(X, labels, groups, "classes")

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class or tag, [N, K]."""
        source = self._source(X)
        return self._in_order(self.model_.predict_proba(source).astype(float))

    def predict(self, X: Any) -> np.ndarray:
        """The class of each sample, [N]; or 1 and 0 for its tags, [N, K]."""
        check_is_fitted(self)
        if self.has_tags_:
            return self._in_order(self.model_.predict(self._source(X)))
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the samples that have a label."""
        labels, answers = self._labels(y), self.predict(X)
        rows, labels = self._is_labelled(labels), labels.reshape(answers.shape)
        labels = np.array(np.where(pd.isna(labels), answers, labels.astype(object)).tolist())
        return float(accuracy_score(labels[rows], answers[rows], sample_weight=_weights(sample_weight, rows)))

    def _in_order(self, columns: np.ndarray) -> np.ndarray:
        """The model's columns [N, K'] as those of `classes_`. A tag that no sample had is 0."""
        names = [printable(text) for text in as_texts(self.classes_, len(self.classes_), "classes")]
        return np.asarray(pd.DataFrame(columns, columns=self.model_.target.names).reindex(columns=names, fill_value=0))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`augenc.fit` for one or several numbers. Its input and its arguments are those of `Classifier`."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`y` is [N], or [N, K] for several numbers. NaN is a missing value, and a sample without any is unlabelled."""
        labels = self._labels(y)
        labels = np.where(pd.isna(labels), np.nan, labels).astype(float)
        self.label_shape_ = labels.shape[1:]
        return self._fit(X, pd.DataFrame(labels, columns=getattr(y, "columns", None)), groups, "number")

    def predict(self, X: Any) -> np.ndarray:
        """Shaped as `y` was."""
        source = self._source(X)
        return self.model_.predict(source).reshape(-1, *self.label_shape_)

    def predict_interval(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high ends of the 90% intervals, each shaped as `y` was."""
        source = self._source(X)
        low, high = (each.reshape(-1, *self.label_shape_) for each in self.model_.predict_interval(source))
        return low, high

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the values that are known, averaged over the numbers."""
        answers, labels = (each.reshape(len(each), -1).T for each in (self.predict(X), self._labels(y)))
        columns = zip(labels, answers, ~pd.isna(labels), strict=True)
        scores = [r2_score(a[rows], b[rows], sample_weight=_weights(sample_weight, rows)) for a, b, rows in columns]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Features(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """Pre-trains on `X` without labels, and gives the encoder's features. Its arguments are those of `Classifier`."""

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """`y` is not used."""
        with self._training(X, None, groups, None) as ((source, overrides, _), scratch):
            overrides = {"evaluate.stages": "all"} | overrides
            self._keep(short_run(source, scratch, overrides, None, self.minutes, self.offline, self.device).path)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """float32 [N, D]"""
        source = self._source(X)
        with closing(source.batches(self.model_.spec, strict=True)) as batches:
            return np.concatenate([self.model_.readouts(samples)[0].numpy() for samples in batches])

    @property
    def _n_features_out(self) -> int:
        model = self.model_
        clips = model.windows if model.spec.handler.has_time else 1
        return model.pooled(torch.zeros(1, clips, model.members[0].encoder.features))[0].shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _built_in(axes: str | None) -> str:
    """The name of augenc's own modality with these axes."""
    own = (each for each in map(find_modality, modality_names()) if type(each).__module__.startswith("augenc."))
    if not (name := next((each.name for each in own if each.axes == axes), None)):
        raise AugencError("The shape of X does not tell its kind of data. Name that as `modality`.")
    return name


def _weights(given: Any, rows: np.ndarray) -> np.ndarray | None:
    return None if given is None else np.asarray(given)[rows]
