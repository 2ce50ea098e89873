"""Who trains and who tests."""

import logging
import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from augenc.errors import AugencError
from augenc.seeds import derive_seed

log = logging.getLogger("augenc")

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
# What may stand beside a split's name: `train_images` and `val2017` are splits, `train_station` and `test1` are not.
_FILLER = r"(?:(?:data|sub)?set|data|split|list|(?:file|image|img|video|clip|frame|sample|label)s?|\d{3,4}){0,3}"
TEST_SHARE, VAL_SHARE = 0.2, 0.1


def split_of(name: str) -> str | None:
    """`train`, `val` or `test` for a folder called `Train_set`, `validate`, `testing-data` and the like."""
    match = re.fullmatch(f"{_FILLER}({'|'.join(SPLIT_NAMES)}){_FILLER}", re.sub(r"[-_. ]", "", name.lower()))
    return SPLIT_NAMES[match[1]] if match else None


def parse_split(text: str, where: str) -> str | None:
    if text and not split_of(text):
        raise AugencError(f"{where}: the split is {text!r:.60}. Write train, val or test.")
    return split_of(text)


def shuffled(names: Sequence[str], seed: int) -> list[str]:
    """The distinct names in an order that depends on the seed alone, not on how they were listed."""
    return sorted(set(names), key=lambda name: derive_seed("split", seed, name))


def _divide(names: Sequence[str], seed: int) -> dict[str, str]:
    order = shuffled(names, seed)
    test = max(1, round(TEST_SHARE * len(order))) if len(order) > 1 else 0
    val = round(VAL_SHARE * len(order))
    return {name: "test" if i < test else "val" if i < test + val else "train" for i, name in enumerate(order)}


def assign_splits(
    given: Sequence[str | None], subjects: Sequence[str], labels: Sequence[str | None], names: Sequence[str], seed: int
) -> list[str]:
    """The given splits, or else 70/10/20 by subject, or else within each class. Without labels, all is for training."""
    if any(given):
        splits = [split or "train" for split in given]
        _warn_of_leaks("subjects", subjects, splits)
        _warn_of_leaks("files", names, splits)
        return splits
    known = [subject for subject, label in zip(subjects, labels, strict=True) if subject and label is not None]
    by_subject = _divide(known, seed) if len(set(known)) > 1 else {}
    members: dict[str, list[str]] = {}
    for subject, label, name in zip(subjects, labels, names, strict=True):
        if label is not None and subject not in by_subject:
            members.setdefault(label, []).append(name)
    by_name = {name: split for group in members.values() for name, split in _divide(group, seed).items()}
    return [
        by_subject.get(subject) or by_name.get(name, "train") for subject, name in zip(subjects, names, strict=True)
    ]


def linked_groups(subjects: Sequence[str], files: Sequence[str]) -> list[str]:
    """For each row, one name for all subjects that share a file with its own, directly or not; "" if there is none."""
    parents: dict[str, str] = {}

    def head(subject: str) -> str:
        while parents.get(subject, subject) != subject:
            subject = parents[subject]
        return subject

    first: dict[str, str] = {}
    for subject, file in zip(subjects, files, strict=True):
        if subject:
            low, high = sorted((head(subject), head(first.setdefault(file, subject))))
            parents[high] = low
    return [head(first.get(file, "")) for file in files]


def _warn_of_leaks(what: str, groups: Sequence[str], splits: Sequence[str]) -> None:
    sides = {side: {g for g, s in zip(groups, splits, strict=True) if g and s == side} for side in SPLITS}
    # Official lists often share subjects between train and val; none shares files.
    for one, other in combinations(SPLITS, 2) if what == "files" else [("train", "test")]:
        if shared := sorted(sides[one] & sides[other]):
            log.warning(
                f"{len(shared)} {what} are in both the {one} and the {other} split ({', '.join(shared[:5])}), "
                "so scores will be too high. Keep each on one side."
            )


def fold_numbers(subjects: np.ndarray, labels: np.ndarray, folds: int) -> np.ndarray:
    """A fold for each sample, [N]: whole subjects where they are known, else a part of each class."""
    order = shuffled(subjects.tolist(), 0)
    if len(order) > 1 and all(order):
        rank = {subject: number for number, subject in enumerate(order)}
        return np.array([rank[subject] % folds for subject in subjects])
    # Neighbours are often near copies, such as overlapping windows, so each class is cut into unbroken blocks.
    numbers = np.empty(len(labels), int)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        numbers[rows] = (np.arange(len(rows)) * folds // len(rows) + label) % folds
    return numbers
