"""What a classifier answered, sample by sample. It travels inside `top1`, so any protocol gets intervals for free."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from augenc.data.corpus import Samples
from augenc.data.splits import fold_numbers

STRETCHES = 10  # into which the windows of a single subject are cut


@dataclass(frozen=True)
class Answers:
    """M answers. A sample has several if there were several draws of labels.

    Attributes:
        labels: The true classes, [M].
        predicted: The classes that were answered, [M].
        samples: Which sample each is about: at first its row, and after `about` its id, [M].
        groups: Answers of one group are not independent, [M].
        subjects: Their names, or "", [M].
    """

    labels: np.ndarray
    predicted: np.ndarray
    samples: np.ndarray
    groups: np.ndarray
    subjects: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, predicted: np.ndarray) -> Self:
        rows = np.arange(len(labels))
        return cls(labels, predicted, rows, rows, np.full(len(labels), ""))

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def about(self, samples: Samples) -> Self:
        """With the names of `samples`, if the rows are theirs: in their order, and equally many for each."""
        if self.samples.dtype.kind == "U":
            return self
        each, rest = divmod(int(self.samples.max(initial=-1)) + 1, max(1, len(samples)))
        if rest or not each:
            return self
        rows, ids = self.samples // each, np.array(samples.ids).astype(str)
        groups, subjects = _independent_groups(samples, ids), samples.subjects.astype(str)
        return replace(self, samples=ids[rows], groups=groups[rows], subjects=subjects[rows])

    def subset(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def pairs_with(self, other: "Answers") -> bool:
        return np.array_equal(self.samples, other.samples) and np.array_equal(self.labels, other.labels)

    @property
    def sample_count(self) -> int:
        return len(np.unique(self.samples))


def _independent_groups(samples: Samples, ids: np.ndarray) -> np.ndarray:
    groups = samples.groups.astype(str)
    if len(set(groups) - {""}) > 1:
        return np.where(groups == "", ids, groups)
    if samples.reach is None:
        return ids
    # Neighbouring windows overlap.
    return np.char.add(groups, fold_numbers(groups, samples.labels.numpy(), STRETCHES).astype(str))


class Top1(float):
    """A share of right answers that remembers them."""

    answers: Answers

    def __new__(cls, value: float, answers: Answers) -> Self:
        self = super().__new__(cls, value)
        self.answers = answers
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Top1, (float(self), self.answers)


def answers_in(result: dict[str, Any]) -> Answers | None:
    return top1.answers if isinstance(top1 := result.get("top1"), Top1) else None
