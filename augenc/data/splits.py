"""Who trains and who tests."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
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
    """What a split is made of, with an entry per sample or recording. Rows of one name stay together.

    Attributes:
        copies: A name that a row shares with its exact copies, or "". Empty if they were not looked for.
        by_class: Whether subjects that each show one class are divided within their classes.
    """

    given: Sequence[str | None]
    subjects: Sequence[str]
    labels: Sequence[str | None]
    names: Sequence[str]
    are_segments: bool = False
    copies: Sequence[str] = ()
    by_class: bool = False

    def completed(self, options: SplitOptions, find_copies: Callable[[], Sequence[str]]) -> "Rows":
        """Rows of whole samples, with their copies. Those are looked for only if a split has to be made."""
        is_made = options.replaces_split or options.val_share or (any(self.labels) and not any(self.given))
        return replace(self, copies=find_copies(), by_class=True) if options.find_groups and is_made else self

    @cached_property
    def files(self) -> Sequence[str]:
        """The names, with one name for a file and its copies."""
        return joined_by_copies(self.names, self.copies)

    @cached_property
    def groups(self) -> Sequence[str]:
        """The subjects, with one name for those that share a file or a copy."""
        return joined_by_copies(linked_groups(self.subjects, self.names), self.copies)

    @cached_property
    def strata(self) -> list[str | None]:
        """The class of each row's file: "" if it holds several, None if it holds none."""
        held: dict[str, set[str]] = {name: set() for name in self.files}
        for name, label in zip(self.files, self.labels, strict=True):
            held[name] |= {label} if label else set()
        return ["" if len(held[name]) > 1 else next(iter(held[name]), None) for name in self.files]

    def units(self, among: Sequence[bool] | None = None) -> tuple[Sequence[str], list[list[str]]]:
        """What moves as one: each row's subject, or else its file. And those that can be scored, in lists to divide."""
        has_labels = any(self.labels)
        scorable = [bool(label) or not has_labels for label in self.labels]
        chosen = scorable if among is None else [a and b for a, b in zip(scorable, among, strict=True)]
        if len(subjects := set(compress(self.groups, chosen)) - {""}) > 1:
            return self.groups, self.subject_pools(subjects)
        files: dict[str, set[str]] = {}
        for name, stratum in compress(zip(self.files, self.strata, strict=True), chosen):
            files.setdefault(stratum or "", set()).add(name)
        return self.files, [sorted(files[stratum]) for stratum in sorted(files)]

    def subject_pools(self, subjects: Collection[str]) -> list[list[str]]:
        """A list per class if each subject shows one class and each class has several subjects; else one list."""
        pools: dict[str, set[str]] = {}
        for subject, label in zip(self.groups, self.labels, strict=True) if self.by_class else ():
            if label and subject in subjects:
                pools.setdefault(label, set()).add(subject)
        sizes = [len(pool) for pool in pools.values()]
        if sum(sizes) == len(subjects) and min(sizes, default=0) > 1:
            return [sorted(pools[label]) for label in sorted(pools)]
        return [sorted(subjects)]

    def subject_count(self) -> int:
        """The folds that leave one subject out at a time."""
        units, pools = self.units()
        if units is not self.groups:
            raise AugencError(
                f'data.folds: "{EACH_SUBJECT}" needs two or more subjects, and the data has fewer. Name the subjects, '
                "or give a number of folds."
            )
        return sum(map(len, pools))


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
        _warn_of_shared("subjects", rows.subjects, splits)
        _warn_of_shared("files", rows.names, splits)
    else:
        splits = _automatic(rows, seed)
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
    if nameless := sum(not unit for unit in compress(units, rows.labels)):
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
    linked = linked_groups(rows.subjects, rows.names)
    groups = {group for group, subject in zip(linked, rows.subjects, strict=True) if subject in named}
    tested = [group in groups for group in linked]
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


def _automatic(rows: Rows, seed: int) -> list[str]:
    """Without labels, all is for training."""
    subjects = rows.groups if rows.are_segments or rows.by_class else rows.subjects
    labels = rows.strata if rows.are_segments else rows.labels
    known = {subject for subject, label in zip(subjects, labels, strict=True) if subject and label is not None}
    pools = rows.subject_pools(known) if len(known) > 1 else []
    by_subject = {subject: split for pool in pools for subject, split in _divide(pool, seed).items()}
    members: dict[str, list[str]] = {}
    for subject, label, name in zip(subjects, labels, rows.files, strict=True):
        if label is not None and subject not in by_subject:
            members.setdefault(label, []).append(name)
    by_name = {name: split for group in members.values() for name, split in _divide(group, seed).items()}
    pairs = zip(subjects, rows.files, strict=True)
    return [by_subject.get(subject) or by_name.get(name, "train") for subject, name in pairs]


def copy_names(contents: Sequence[Hashable]) -> list[str]:
    """For each of the `contents`, such as digests: a name that it shares with its equals, or "" if it has none."""
    counts = Counter(contents)
    return [f"copy {content}" if counts[content] > 1 else "" for content in contents]


def joined_by_copies(units: Sequence[str], copies: Sequence[str]) -> Sequence[str]:
    """For each row, one name for all units, such as subjects or files, that hold copies of one sample.

    A sample that nearly all units hold, such as a blank, would leave nothing to divide. The units then stay apart.
    """
    if not any(copies):
        return units
    links = [copy or f"row {row}" for row, copy in enumerate(copies)]
    joined = linked_groups(units, links)
    sizes = Counter(head for unit, head in dict(zip(units, joined, strict=True)).items() if unit)
    return joined if len(sizes) > 1 and max(sizes.values()) <= max(2, sizes.total() / 2) else units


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


def _warn_of_shared(what: str, groups: Sequence[str], splits: Sequence[str]) -> None:
    sides = {side: {g for g, s in zip(groups, splits, strict=True) if g and s == side} for side in SPLITS}
    for one, other in combinations(SPLITS, 2):
        if shared := sorted(sides[one] & sides[other]):
            log.warning(
                f"{len(shared)} {what} are in both the {one} and the {other} split ({', '.join(shared[:5])}). "
                "The split is kept as given; data.folds makes one that keeps each on one side."
            )


def fold_numbers(groups: np.ndarray, labels: np.ndarray, folds: int) -> np.ndarray:
    """A fold for each sample, [N]: whole groups where there are several, and a part of each class for the rest."""
    order = [group for group in shuffled(groups.tolist(), 0) if group]
    rank = {group: number for number, group in enumerate(order) if len(order) > 1 or not all(groups)}
    numbers = np.array([rank[group] % folds if group in rank else -1 for group in groups], int)
    # Neighbours are often near copies, such as overlapping windows, so each class is cut into unbroken blocks.
    for label in np.unique(labels[numbers < 0]):
        rows = np.flatnonzero((labels == label) & (numbers < 0))
        numbers[rows] = (np.arange(len(rows)) * folds // len(rows) + label) % folds
    return numbers
