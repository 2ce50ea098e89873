"""Who trains and who tests."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, compress

import numpy as np

from augenc.data.split_options import EACH_SUBJECT, SplitOptions
from augenc.errors import AugencError, suggest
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


@dataclass(frozen=True)
class Rows:
    """What a split is made of, with an entry per sample or recording. Rows of one name stay together."""

    given: Sequence[str | None]
    subjects: Sequence[str]
    labels: Sequence[str | None]
    names: Sequence[str]
    are_segments: bool = False

    @cached_property
    def groups(self) -> list[str]:
        return linked_groups(self.subjects, self.names)

    @cached_property
    def strata(self) -> list[str | None]:
        """The class of each row's file: "" if it holds several, None if it holds none."""
        held: dict[str, set[str]] = {name: set() for name in self.names}
        for name, label in zip(self.names, self.labels, strict=True):
            held[name] |= {label} if label else set()
        return ["" if len(held[name]) > 1 else next(iter(held[name]), None) for name in self.names]

    def units(self, among: Sequence[bool] | None = None) -> tuple[Sequence[str], list[list[str]]]:
        """What moves as one: each row's subject, or else its file. And those that can be scored, in lists to divide."""
        has_labels = any(self.labels)
        scorable = [bool(label) or not has_labels for label in self.labels]
        chosen = scorable if among is None else [a and b for a, b in zip(scorable, among, strict=True)]
        if len(subjects := set(compress(self.groups, chosen)) - {""}) > 1:
            return self.groups, [sorted(subjects)]
        files: dict[str, set[str]] = {}
        for name, stratum in compress(zip(self.names, self.strata, strict=True), chosen):
            files.setdefault(stratum or "", set()).add(name)
        return self.names, [sorted(files[stratum]) for stratum in sorted(files)]

    def subject_count(self) -> int:
        """The folds that leave one subject out at a time."""
        units, pools = self.units()
        if units is not self.groups:
            raise AugencError(
                f'data.folds: "{EACH_SUBJECT}" needs two or more subjects, and the data has fewer. Name the subjects, '
                "or give a number of folds."
            )
        return len(pools[0])


def assign_splits(rows: Rows, options: SplitOptions) -> list[str]:
    """A fold or chosen subjects; else the given splits; else 70/10/20, by subject or else within each class."""
    seed = options.split_seed
    if options.replaces_split:
        tested = _in_fold(rows, options) if options.folds else _of_subjects(rows, options.test_subjects)
        splits = ["test" if is_test else "train" for is_test in tested]
        # The validation subjects change with the fold, so that no one subject decides every fold's tuning.
        splits = _with_validation(rows, splits, derive_seed(seed, options.fold or 0), None)
    elif any(rows.given):
        splits = [split or "train" for split in rows.given]
        _warn_of_leaks("subjects", rows.subjects, splits)
        _warn_of_leaks("files", rows.names, splits)
    elif rows.are_segments:
        splits = _automatic(rows.groups, rows.strata, rows.names, seed)
    else:
        splits = _automatic(rows.subjects, rows.labels, rows.names, seed)
    if options.val_share and "val" not in compress(splits, rows.labels if any(rows.labels) else splits):
        return _with_validation(rows, splits, seed, options.val_share)
    return splits


def _in_fold(rows: Rows, options: SplitOptions) -> list[bool]:
    (units, pools), fold = rows.units(), options.fold or 0
    folds = options.folds if isinstance(options.folds, int) else rows.subject_count()
    order = [unit for pool in pools for unit in shuffled(pool, options.split_seed)]
    if folds > len(order):
        what = "subjects" if units is rows.groups else "files"
        raise AugencError(f"data.folds: {folds} folds need as many {what}, and the data has {len(order)}. Give fewer.")
    if fold >= folds:
        raise AugencError(f"data.fold: it is {fold}, but there are {folds} subjects. Give 0 to {folds - 1}.")
    if units is not rows.groups:
        log.warning(
            "The data has no subjects to tell apart, so the folds go by file, within each class. Scores are too high "
            "if several files show the same person or scene."
        )
    elif nameless := sum(not unit for unit in compress(units, rows.labels)):
        log.warning(f"{nameless} labelled samples have no subject, so they train in every fold. Name their subjects.")
    tested = set(order[fold::folds])
    return [unit in tested for unit in units]


def _of_subjects(rows: Rows, wanted: Collection[str]) -> list[bool]:
    known, named = set(rows.subjects) - {""}, set()
    if not known:
        raise AugencError("data.test_subjects: the data names no subjects. Name them in it, or use data.folds.")
    for name in wanted:
        if not (found := known & {name} or {subject for subject in known if _same_number(subject, name)}):
            raise AugencError(f"data.test_subjects: the data has no subject '{name}'. {suggest(name, known):.300}")
        named |= found
    groups = {group for group, subject in zip(rows.groups, rows.subjects, strict=True) if subject in named}
    tested = [group in groups for group in rows.groups]
    if all(compress(tested, rows.labels) if any(rows.labels) else tested):
        raise AugencError("data.test_subjects: no subject is left to train on. Name fewer.")
    if others := sorted(set(compress(rows.subjects, tested)) - named - {""}):
        log.warning(f"{', '.join(others[:5])} share files with the test subjects, so they are tested too.")
    return tested


def _same_number(one: str, other: str) -> bool:
    try:
        return float(one) == float(other)
    except ValueError:
        return False


def _with_validation(rows: Rows, splits: Sequence[str], seed: int, share: float | None) -> list[str]:
    """Move `share` of the train split to validation. None: the usual share of all, where three or more train."""
    units, pools = rows.units([split == "train" for split in splits])
    all_units, all_pools = rows.units()
    if share is None and units is not all_units:  # one subject is left, and none can be spared
        return list(splits)
    fewest = 2 if share else 3
    share = share or VAL_SHARE * sum(map(len, all_pools)) / max(1, sum(map(len, pools)))
    held = set(
        chain.from_iterable(
            shuffled(pool, seed)[: min(max(1, round(share * len(pool))), len(pool) - 1)]
            for pool in pools
            if len(pool) >= fewest
        )
    )
    return ["val" if split == "train" and unit in held else split for unit, split in zip(units, splits, strict=True)]


def _automatic(subjects: Sequence[str], labels: Sequence[str | None], names: Sequence[str], seed: int) -> list[str]:
    """Without labels, all is for training."""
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
    for one, other in combinations(SPLITS, 2):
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
