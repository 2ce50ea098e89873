"""The contract of a kind of target, and what the kinds with a column for each name share."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from augenc.data.target.spans import Tracker
from augenc.data.uncertainty import JackknifedScores, Uncertainty
from augenc.errors import AugencError

UNLABELLED = -1
SUREST = 0.7  # the share of its guesses that a model learns from

Row = dict[str, Any]
Unify = Callable[[Sequence[str]], list[str]]


class Target(ABC):
    """A kind of label: how it is parsed, stratified, learned, scored and shown.

    A label travels as text until `encode` makes `labels` of it, a row per sample. `outputs` [N, width] are what a head
    or an estimator gives, and `estimates` [N, width] what they mean: probabilities, or values.

    Attributes:
        kind: Its name in `data.target` and in `model.json`.
        names: Of the outputs.
        main_metric: The one of `metrics` that decides. Higher is better, and 1 is perfect.
        balanced_metric: The one of `metrics` in which rare labels count as much as common ones.
        shown_metrics: Those that have intervals.
        merit_name: What the mean `merit` is called in a training's log.
        estimates_name: What `estimates` are called in an export.
        entry: How a label is given on a page: `one` name is picked, or `several`, or it is `typed`.
        unlike: The reason for `unfamiliar`, where a sample is far from those of every stratum.
        has_confidence: Whether `estimates` are probabilities.
        varies: Whether it may change within a window, which then has its mean.
        balance: In a probe and in a choice, a sample counts by the size of its stratum to minus this power.
        scales: The factors that a probe's outputs are tried with.
        tolerated_harm: The share by which an augmentation may raise a probe's error before `fit` leaves it out.
    """

    kind: ClassVar[str]
    names: tuple[str, ...]
    main_metric: ClassVar[str]
    balanced_metric: ClassVar[str]
    shown_metrics: ClassVar[tuple[str, ...]]
    merit_name: ClassVar[str] = "merit"
    estimates_name: ClassVar[str] = "probabilities"
    entry: ClassVar[str]
    unlike: ClassVar[str] = "it is like none of the training samples"
    has_confidence: ClassVar[bool] = True
    varies: ClassVar[bool] = False
    balance: ClassVar[float] = 0
    scales: ClassVar[Tensor] = 2 ** torch.arange(-3, 3.5, 0.5)
    tolerated_harm: ClassVar[float | None] = 0.25

    # Labels as text. An empty text is no label.

    @classmethod
    @abstractmethod
    def tidied(cls, cells: Sequence[str], where: Callable[[int], str], unify: Unify = list) -> list[str]:
        """A user's column as texts. `where` places a row for an error, and `unify` gives names one spelling."""

    @classmethod
    @abstractmethod
    def joined(cls, columns: Mapping[str, Sequence[str]], where: Callable[[int], str]) -> list[str]:
        """One text for each row of several columns."""

    @classmethod
    def merged(cls, one: str, other: str) -> str | None:
        """The label of a sample that is listed with both; None if they contradict each other."""
        return one if one == other else None

    @classmethod
    def stratum_names(cls, texts: Sequence[str | None]) -> Sequence[str | None]:
        """`strata` as text, for making a split before any file is read."""
        target = cls.of(texts)
        strata = target.scaled_to(labels := target.encode(texts)).strata(labels)
        return [str(stratum) if text else None for text, stratum in zip(texts, strata, strict=True)]

    @classmethod
    @abstractmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        """The target with the names that occur in tidied `texts`."""

    @classmethod
    def of_listed(cls, texts: Iterable[str | None], classes: Callable[[], Sequence[str]]) -> Self:
        """As `of`, for a data set that can list its `classes` in an order of its own."""
        return cls.of(texts)

    @classmethod
    def within(cls, text: str, data_set: str) -> str:
        """A label of one of several data sets that are joined."""
        return text

    def scaled_to(self, labels: Tensor) -> Self:
        """The same, with whatever it has to measure taken from these training labels."""
        return self

    @classmethod
    @abstractmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Restore a target from its `table`."""

    @abstractmethod
    def table(self) -> dict[str, Any]:
        """The target as JSON, with its kind under `target`."""

    @classmethod
    @abstractmethod
    def counted(cls, width: int) -> str:
        """Such as "5 classes"; empty if so few names leave nothing to predict."""

    def __str__(self) -> str:
        return self.counted(self.width) or f"{self.width} {self.kind}"

    @property
    def width(self) -> int:
        """The number of outputs per sample."""
        return len(self.names)

    def as_given(self) -> list[Any]:
        """The names as the user gave them."""
        return list(self.names)

    @abstractmethod
    def encode(self, texts: Sequence[str | None]) -> Tensor:
        """One tidied text per sample -> labels."""

    @abstractmethod
    def texts(self, labels: Tensor) -> list[str]:
        """The reverse of `encode`."""

    def guesses(self, estimates: Tensor) -> list[str]:
        """The answers as texts that a user may take for labels."""
        return self.texts(self.likeliest(estimates))

    # Labels

    @abstractmethod
    def is_labelled(self, labels: Tensor) -> Tensor:
        """A mask of the samples that have a label, [N]."""

    @abstractmethod
    def codes(self, labels: Tensor) -> Tensor:
        """An integer per sample, [N], that is equal where the labels are; `UNLABELLED` for none."""

    def can_be_learned(self, labels: Tensor) -> bool:
        """Whether there are two different labels."""
        return len(self.codes(labels[self.is_labelled(labels)]).unique()) > 1

    @abstractmethod
    def strata(self, labels: Tensor) -> np.ndarray:
        """An integer per sample, [N]. Splits and folds keep the share of each."""

    @abstractmethod
    def counts(self, labels: Tensor) -> Tensor:
        """How many of the labelled samples show each name, [width]."""

    def are_learnable(self, known: Tensor, wanted: Tensor) -> Tensor:
        """Which of the `wanted` labels, [N], a model of the `known` ones could answer."""
        return torch.ones(len(wanted), dtype=torch.bool)

    def compacted(self, labels: Tensor) -> tuple["Target", Tensor, Tensor]:
        """For a rival: the target without the names that do not occur, its labels, and where its outputs belong."""
        return self, labels, torch.arange(self.width)

    @abstractmethod
    def adopted(self, given: "Target", labels: Tensor) -> tuple["Target", Tensor]:
        """A target whose first outputs are this one's, and in its terms the `labels` of other data's `given` target."""

    def rescaled(self, outputs: Tensor, source: Self) -> Tensor:
        """The outputs of a head that was trained for an equal target, which other labels may have scaled."""
        return outputs

    # Learning

    @abstractmethod
    def ideal_outputs(self, labels: Tensor) -> Tensor:
        """What least squares regresses on, [N, width]; NaN where a value is missing."""

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The mean loss of a batch."""

    @abstractmethod
    def estimates(self, outputs: Tensor) -> Tensor:
        """Outputs in the form that is averaged over windows, [..., width]."""

    def decide(self, outputs: Tensor) -> Tensor:
        """The predicted labels."""
        return self.likeliest(self.estimates(outputs))

    @abstractmethod
    def likeliest(self, estimates: Tensor) -> Tensor:
        """As `decide`, from estimates."""

    @abstractmethod
    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """A smooth error of each answer that no outlier dominates, [..., N, width] -> [..., N]."""

    def merit(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """How good each answer is, [N]; higher is better. Its sum chooses hyperparameters."""
        return 1 - self.errors(outputs, labels)

    def spread(self, outputs: Tensor) -> Tensor:
        """How far outputs [N, width] tell samples apart, as one number."""
        return outputs.std(dim=0, correction=0).mean().clamp(min=1e-12)

    def log_shares(self, labels: Tensor) -> Tensor:
        """What `balance` takes from each output of a probe, as a multiple of it, [width]."""
        return torch.zeros(self.width)

    def offset(self, outputs: Tensor, labels: Tensor, log_shares: Tensor) -> Tensor:
        """What to add to a probe's held-out outputs, [width]."""
        return torch.zeros(self.width)

    @abstractmethod
    def surest_guesses(self, outputs: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of the outputs that are worth learning from, and their labels. `known` are the true ones so far."""

    @abstractmethod
    def doubt(self, outputs: Tensor) -> Tensor:
        """How much a label would tell that the outputs do not, [N]. Only the order counts."""

    @abstractmethod
    def suspicion(self, estimates: Tensor, labels: Tensor) -> Tensor:
        """From 0 to 1, [N]. Above 0.5, held-out estimates contradict the label."""

    # How sure an answer is

    def calibrated(self, outputs: Tensor, labels: Tensor) -> Self:
        """The same, with the thresholds or intervals that held-out samples give."""
        return self

    def remarks(self) -> dict[str, str]:
        """For the card, by name: what `calibrated` found."""
        return {}

    def chances(self, labels: Tensor, doubt: float) -> Tensor:
        """With `has_confidence`: the estimates of a model that is right but for a `doubt`, [N, width]."""
        raise NotImplementedError

    def confidence(self, estimates: Tensor) -> Tensor:
        """With `has_confidence`: how likely each answer `is_right`, [N]."""
        raise NotImplementedError

    def intervals(self, estimates: Tensor) -> tuple[Tensor, Tensor]:
        """Without `has_confidence`: the low and the high ends, [..., width] each; NaN until it is calibrated."""
        raise AugencError(f"The model predicts {self}, which have no intervals. Call predict_proba.")

    @abstractmethod
    def is_right(self, estimates: Tensor, labels: Tensor) -> Tensor:
        """[N]"""

    @abstractmethod
    def reliability(self, estimates: Tensor, labels: Tensor) -> dict[str, float]:
        """Whether the answers are as sure as they should be: a `calibration_error`, or the intervals' `coverage`."""

    # Scores

    @classmethod
    def measure(cls, of_modality: str) -> str:
        """The metric that verdicts go by, given the modality's `measure`."""
        return cls.main_metric

    @abstractmethod
    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """The scores that `evaluate` reports."""

    @abstractmethod
    def uncertainty(
        self, outputs: Tensor, labels: Tensor, ids: np.ndarray, groups: np.ndarray, sources: np.ndarray
    ) -> Uncertainty | JackknifedScores:
        """The intervals of the metrics. The last three arguments are the attributes of `Uncertainty`."""

    @abstractmethod
    def details(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        """The scores of each name, under `per_class`, `per_tag` or `per_number`."""

    @staticmethod
    @abstractmethod
    def in_words(result: Mapping[str, Any], samples: str) -> Iterator[str]:
        """Sentences on a model's scores and `details`. `samples` says what they were measured on."""

    # Answers

    @abstractmethod
    def values(self, estimates: Tensor) -> np.ndarray:
        """The answers for estimates [N, width], in the form in which the user gave the labels."""

    @abstractmethod
    def answer(self, estimate: Tensor) -> Row:
        """The columns of `predict` for one sample's estimate, [width]."""

    @abstractmethod
    def tracker(self, start: float, hops_per_window: float) -> Tracker:
        """What turns the windows of an unbroken stretch into the spans of a timeline."""

    @classmethod
    @abstractmethod
    def summary(cls, spans: Sequence[tuple[Row, float]]) -> list[Row]:
        """What the rows of a timeline come to. Each is given with its seconds."""


class ColumnsTarget(Target):
    """A target whose labels have a column for each name, float32 [N, width], with NaN for what is missing."""

    def is_labelled(self, labels: Tensor) -> Tensor:
        return ~labels.isnan().all(dim=1)

    def codes(self, labels: Tensor) -> Tensor:
        hashes = torch.tensor([zlib.crc32(row.tobytes()) for row in labels.cpu().numpy()], dtype=torch.long)
        return hashes.where(self.is_labelled(labels.cpu()), UNLABELLED)

    def adopted(self, given: Target, labels: Tensor) -> tuple[Target, Tensor]:
        if given.width == self.width == 1 and not self.has_confidence:  # a lone number, whatever its column's name
            return self, labels
        if not set(given.names) & set(self.names):
            raise AugencError(
                f"The labels ({', '.join(given.names):.200}) are none of the model's ({', '.join(self.names):.200}). "
                "Rename them, or name their columns as data.label_column."
            )
        return self, self.encode(given.texts(labels))

    def uncertainty(
        self, outputs: Tensor, labels: Tensor, ids: np.ndarray, groups: np.ndarray, sources: np.ndarray
    ) -> JackknifedScores:
        return JackknifedScores(
            lambda rows: self.metrics(outputs[rows], labels[rows]), self._guessing(labels), ids, groups
        )

    @abstractmethod
    def _guessing(self, labels: Tensor) -> dict[str, float]:
        """The `shown_metrics` of answers that know only how the labels are distributed."""


def mean_of_known(values: Tensor, labels: Tensor) -> Tensor:
    """The mean of each row of values [..., N, width], over the columns in which `labels` [N, width] has a value."""
    is_known = ~labels.isnan()
    return (values * is_known).sum(dim=-1) / is_known.sum(dim=-1).clamp(min=1)


def plain_name(column: str) -> str:
    """A column's name without the marks that part a label's text."""
    return column.replace(";", ",").replace("=", "_")
