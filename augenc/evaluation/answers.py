# SHIM
"""What a classifier answered, sample by sample. It travels inside `top1`, so any protocol gets intervals for free."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from augenc.data.samples import Samples
from augenc.data.splits import fold_numbers

STRETCHES = 10  # into which the windows of a single subject are cut
PART = "#t="  # between the name of a recording or a group and that of a part of it, as in the id of a segment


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
        whole = cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
        if whole.groups.dtype.kind != "U":
            return whole
        # A lone group was cut into parts. Beside other groups, it is one again.
        uncut = np.char.partition(whole.groups, PART)[:, 0]
        is_among_others = len(set(uncut.tolist()) - {""}) > 1
        return replace(whole, groups=np.where(uncut == "", whole.groups, uncut)) if is_among_others else whole

    def about(self, samples: Samples) -> Self:
        """With the names of `samples`, if the rows are theirs: in their order, and equally many for each."""
        if self.samples.dtype.kind == "U":
            return self
        each, rest = divmod(int(self.samples.max(initial=-1)) + 1, max(1, len(samples)))
        if rest or not each:
            return self
        rows, ids = self.samples // each, np.array(samples.ids).astype(str)
        if samples.reach is not None:
            ids = np.char.add(np.char.add(samples.digests.numpy().astype(str), PART), ids)
        groups, subjects = _independent_groups(samples, ids), samples.subjects.astype(str)
        return replace(self, samples=ids[rows], groups=groups[rows], subjects=subjects[rows])

    def subset(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def pairs_with(self, other: "Answers") -> bool:
        return np.array_equal(self.samples, other.samples) and np.array_equal(self.labels, other.labels)

    @cached_property
    def sample_count(self) -> int:
        return len(np.unique(self.samples))

    @property
    def sources(self) -> np.ndarray:
        """The recording that each sample is a part of, or else the sample itself, [M]."""
        if self.samples.dtype.kind != "U":
            return self.samples
        return np.char.add(self.groups.astype(str), np.char.partition(self.samples, PART)[:, 0])


def _independent_groups(samples: Samples, ids: np.ndarray) -> np.ndarray:
    """A name for each sample, [N]. Those of a lone subject or file begin with its name, and go on with a part of it."""
    groups, subjects = samples.groups.astype(str), samples.subjects.astype(str)
    if len(set(groups) - {""}) > 1:
        parts = np.where(groups == "", ids, groups)
        if len(set(subjects)) > 1 or not subjects[0]:
            return parts
    elif samples.reach is None:
        parts = ids if all(groups) else np.where(groups == "", ids, groups)
    else:  # neighbouring windows overlap
        parts = fold_numbers(groups, samples.labels.numpy(), STRETCHES).astype(str)
    return np.char.add(np.char.add(np.where(subjects == "", groups, subjects), PART), parts)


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
