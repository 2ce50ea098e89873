"""What is predicted. Code outside this module holds a `Target`, and does not ask which kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.data.uncertainty import Uncertainty
from augenc.setup.names import natural_key

UNLABELLED = -1
IDEAL_LOGIT = 10  # with this lead for the right class, least squares suits the temperatures of logistic regression


class Target(ABC):
    """A kind of label: how it is parsed, stratified, learned, scored and shown.

    `labels` are its encoded values, a row per sample. `outputs` [N, width] are what a head or an estimator gives.

    Attributes:
        kind: Its name in `data.target` and in `model.json`.
        main_metric: The one of `metrics` that is the mean `merit`.
        balanced_metric: The one of `metrics` in which rare labels count as much as common ones.
        meanings: A few words on each metric that has an interval.
    """

    kind: ClassVar[str]
    main_metric: ClassVar[str]
    balanced_metric: ClassVar[str]
    meanings: ClassVar[Mapping[str, str]]

    @staticmethod
    def from_table(table: Mapping[str, Any]) -> "Target":
        """Restore a target from its `table`."""
        return Classes(tuple(table["classes"]), table.get("whole_number_classes", False))

    @abstractmethod
    def table(self) -> dict[str, Any]:
        """The target as JSON, with its kind under `target`."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of outputs per sample."""

    @abstractmethod
    def encode(self, texts: Sequence[str | None]) -> Tensor:
        """Parse one cell per sample into labels. An empty cell is an unlabelled sample."""

    @abstractmethod
    def is_labelled(self, labels: Tensor) -> Tensor:
        """A mask of the samples that have a label, [N]."""

    @abstractmethod
    def strata(self, labels: Tensor) -> np.ndarray:
        """An integer per sample, [N]. Splits and folds keep the share of each."""

    @abstractmethod
    def ideal_outputs(self, labels: Tensor) -> Tensor:
        """What least squares regresses on, [N, width]."""

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The mean loss of a batch."""

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """The predicted labels."""

    @abstractmethod
    def merit(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """How good each answer is, [N]; higher is better. Its sum chooses hyperparameters."""

    @abstractmethod
    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """A smooth, bounded error of each answer, [..., N, width] -> [..., N]. It is steadier than `merit`."""

    @abstractmethod
    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """The scores that `evaluate` reports."""

    @abstractmethod
    def uncertainty(
        self, outputs: Tensor, labels: Tensor, ids: np.ndarray, groups: np.ndarray, sources: np.ndarray
    ) -> Uncertainty:
        """The intervals of the metrics. The last three arguments are the attributes of `Uncertainty`."""

    @abstractmethod
    def estimates(self, outputs: Tensor) -> Tensor:
        """Outputs in the form that is averaged over windows and members, [N, width]."""

    @abstractmethod
    def values(self, estimates: Tensor) -> np.ndarray:
        """The answers for estimates [N, width], in the form in which the user gave the labels."""

    @abstractmethod
    def answer(self, estimate: Tensor) -> dict[str, Any]:
        """The columns of `predict` for one sample's estimate, [width]."""


@dataclass(frozen=True)
class Classes(Target):
    """One class per sample. Labels are indices into `names`, or -1; outputs are logits; estimates are probabilities."""

    names: tuple[str, ...]
    are_numbers: bool = field(default=False, compare=False)  # the labels were given in Python, as whole numbers
    kind = "classes"
    main_metric, balanced_metric = "top1", "macro_f1"
    meanings = {"top1": "the share of right answers", "macro_f1": "the F1 score, averaged over the classes"}

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        """The classes that occur in `texts`, in natural order."""
        return cls(tuple(sorted({text for text in texts if text}, key=natural_key)))

    @classmethod
    def numbered(cls, count: int) -> Self:
        """Classes without names of their own."""
        return cls(tuple(map(str, range(count))))

    def table(self) -> dict[str, Any]:
        return {"target": self.kind, "classes": list(self.names), "whole_number_classes": self.are_numbers}

    @property
    def width(self) -> int:
        return len(self.names)

    def encode(self, texts: Sequence[str | None]) -> Tensor:
        index = {name: number for number, name in enumerate(self.names)}
        return torch.tensor([index.get(text or "", UNLABELLED) for text in texts], dtype=torch.long)

    def is_labelled(self, labels: Tensor) -> Tensor:
        return labels != UNLABELLED

    def strata(self, labels: Tensor) -> np.ndarray:
        return labels.cpu().numpy()

    def ideal_outputs(self, labels: Tensor) -> Tensor:
        return torch.zeros(len(labels), self.width, device=labels.device).scatter_(1, labels[:, None], IDEAL_LOGIT)

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        return F.cross_entropy(outputs, labels, label_smoothing=smoothing)

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=-1)

    def merit(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (self.decide(outputs) == labels).float()

    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The Brier score."""
        return (self.estimates(outputs) - F.one_hot(labels, self.width)).square().sum(dim=-1)

    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """`top1`, `top5`, and `macro_f1` over the classes that occur or are predicted."""
        predicted = self.decide(outputs)
        right = labels[predicted == labels].bincount(minlength=self.width).double()
        involved = labels.bincount(minlength=self.width) + predicted.bincount(minlength=self.width)
        best_five = outputs.argsort(dim=1, descending=True, stable=True)[:, :5]
        return {
            "top1": float(right.sum() / len(labels)),
            "top5": float((best_five == labels[:, None]).any(dim=1).double().mean()),
            "macro_f1": float((2 * right / involved)[involved > 0].mean()),
        }

    def uncertainty(
        self, outputs: Tensor, labels: Tensor, ids: np.ndarray, groups: np.ndarray, sources: np.ndarray
    ) -> Uncertainty:
        return Uncertainty(labels.numpy(), self.decide(outputs).numpy(), ids, groups, sources)

    def estimates(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def as_given(self) -> list[Any]:
        """The classes as the user gave them: text, or whole numbers."""
        return list(map(int if self.are_numbers else str, self.names))

    def values(self, estimates: Tensor) -> np.ndarray:
        return np.array(self.as_given())[self.decide(estimates).numpy()]

    def answer(self, estimate: Tensor) -> dict[str, Any]:
        return {"label": self.names[int(estimate.argmax())], "confidence": float(estimate.max())}
