"""The train, validation and test splits, and the folds of cross-validation."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, compress
from statistics import multimode
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, field_validator, model_validator

from augenc.errors import AugencError, suggest
from augenc.plugin.component import Options
from augenc.seeds import derive_seed
from augenc.setup.names import SPLITS as SPLITS

log = logging.getLogger("augenc")

TEST_SHARE, VAL_SHARE = 0.2, 0.1
FOLDS = 4
FEWEST_IN_BLOCK, UNEVEN_BLOCKS = 5, 5  # rows of a stratum, and how many times fewer than its fair share
EACH_SUBJECT = "subjects"

Fold = tuple[np.ndarray, np.ndarray]  # the indices of the rows to fit on, and of those held out


class SplitOptions(Options):
    """The keys that decide the split, for every kind of data."""

    split_seed: int = Field(0, description="Decides the folds, and the split where none is given.")
    folds: int | Literal["subjects"] | None = Field(
        None, description='Cross-validation by subject, in place of any given split. `"subjects"`: one fold for each.'
    )
    fold: int | None = Field(None, ge=0, description="Which of the `folds` is the test split. Default: 0, the first.")
    test_subjects: tuple[str, ...] = Field((), description="The test split's subjects, in place of any given split.")
    val_share: float | None = Field(
        None, gt=0, lt=1, description="Where the data has no validation split, hold this share of train out as one."
    )
    find_groups: bool = Field(
        True,
        description="Keep copies in one split, and look for the column or the part of the names that groups files.",
    )

    @model_validator(mode="before")
    @classmethod
    def _first_fold(cls, keys: Any) -> Any:
        return {**keys, "fold": keys.get("fold") or 0} if isinstance(keys, Mapping) and keys.get("folds") else keys

    @field_validator("folds", mode="before")
    @classmethod
    def _two_or_more(cls, folds: Any) -> Any:
        if folds not in (None, EACH_SUBJECT) and not (isinstance(folds, int) and folds >= 2):
            raise ValueError(f'give a whole number from 2, or "{EACH_SUBJECT}" to leave one subject out at a time')
        return folds

    @field_validator("test_subjects", mode="before")
    @classmethod
    def _as_names(cls, subjects: Any) -> Any:
        listed = [subjects] if isinstance(subjects, str | int | float) else subjects
        return [str(subject) for subject in listed] if isinstance(listed, list | tuple) else listed

    @model_validator(mode="after")
    def _one_test_split(self) -> Self:
        if self.folds and self.test_subjects:
            raise ValueError("give `folds` or `test_subjects`, not both")
        if self.fold is not None and not self.folds:
            raise ValueError("`fold` needs `folds`, the number of folds. Add it, or remove `fold`")
        if isinstance(self.folds, int) and (self.fold or 0) >= self.folds:
            raise ValueError(f"`fold` is {self.fold}, but there are {self.folds} folds. Give 0 to {self.folds - 1}")
        return self

    @property
    def replaces_split(self) -> bool:
        return bool(self.folds or self.test_subjects)


SPLIT_KEYS = frozenset(SplitOptions.model_fields)


def split_options(options: BaseModel) -> SplitOptions:
    """The split keys among a data set's options. A plugin's own options may lack some."""
    return SplitOptions(**options.model_dump(include=set(SPLIT_KEYS)))


def shuffled(names: Sequence[str], seed: int) -> list[str]:
    """The distinct names in an order that depends on the seed alone, not on how they were listed."""
    return sorted(set(names), key=lambda name: derive_seed("split", seed, name))


def make_folds(
    groups: np.ndarray, strata: np.ndarray, count: int = FOLDS, *, seed: int = 0, stratify_groups: bool = False
) -> list[Fold]:
    """Up to `count` folds, as `fold_numbers` assigns them. A fold that would leave nothing to fit on is left out."""
    numbers = fold_numbers(groups, strata, count, seed=seed, stratify_groups=stratify_groups)
    masks = (numbers == number for number in np.unique(numbers[numbers >= 0]))
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks if not held.all()]


def fold_numbers(
    groups: np.ndarray, strata: np.ndarray, count: int = FOLDS, *, seed: int = 0, stratify_groups: bool = False
) -> np.ndarray:
    """The fold of each row, [N]: whole groups are dealt out in turn, and the other rows are cut into blocks.

    Args:
        groups: The name of what must stay in one fold, or "", [N]. A single group of all rows counts as none.
        strata: An integer per row, as `Target.strata` gives, [N].
        count: The number of folds.
        seed: Decides the order of the groups.
        stratify_groups: Deal the groups by their commonest stratum, so that a rare one is not held out all at once.
            Rows without a group then get -1, and are never held out.
    """
    order = [group for group in shuffled(groups.tolist(), seed) if group]
    if stratify_groups:
        strata_of = defaultdict(list)
        for group, stratum in zip(groups.tolist(), strata.tolist(), strict=True):
            strata_of[group].append(stratum)
        order.sort(key=lambda group: min(multimode(strata_of[group])))
    elif len(order) == 1 and all(groups):
        order = []
    fold_of = {group: place % count for place, group in enumerate(order)}
    numbers = np.array([fold_of.get(group, -1) for group in groups], int)
    if not stratify_groups:
        numbers[numbers < 0] = _block_numbers(strata[numbers < 0], count)
    return numbers


def _block_numbers(strata: np.ndarray, count: int) -> np.ndarray:
    """Cut the rows [N] into unbroken blocks, since neighbours are often near copies, such as overlapping windows.

    Strata that occur all along the rows share their cuts. Otherwise a fold would hold out one class of a scene and
    teach the others, and a model would learn that this scene never shows that class. The rest are each cut by itself.
    """
    numbers = np.arange(len(strata)) * count // max(1, len(strata))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        if np.bincount(numbers[rows], minlength=count).min() < max(FEWEST_IN_BLOCK, len(rows) / count / UNEVEN_BLOCKS):
            numbers[rows] = (np.arange(len(rows)) * count // len(rows) + stratum) % count
    return numbers


@dataclass(frozen=True)
class SplitRows:
    """What decides a split, with an entry per sample or recording.

    Attributes:
        given: The split that the data gives each row, or None.
        subjects: Who or what each row shows, or "".
        labels: The class of each row, or None.
        names: The file of each row. The rows of a file stay together.
        are_segments: Whether the rows are parts of files.
        copies: A name that a row shares with its exact copies, or "". Empty if copies were not looked for.
        by_class: Whether subjects that each show one class are divided within their classes.
    """

    given: Sequence[str | None]
    subjects: Sequence[str]
    labels: Sequence[str | None]
    names: Sequence[str]
    are_segments: bool = False
    copies: Sequence[str] = ()
    by_class: bool = False

    def completed(self, options: SplitOptions, find_copies: Callable[[], Sequence[str]]) -> "SplitRows":
        """Add the copies among whole samples. `find_copies` is called only if a split has to be made."""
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
        """The unit that each row moves with (its subject, or else its file), and the pools of units to divide.

        A pool holds the units of one class, or of all. Only units with a row to score, `among` those given, are in one.
        """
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
        """The number of folds that leave one subject out at a time."""
        units, pools = self.units()
        if units is not self.groups:
            raise AugencError(
                f'data.folds: "{EACH_SUBJECT}" needs two or more subjects, and the data has fewer. Name the subjects, '
                "or give a number of folds."
            )
        return sum(map(len, pools))


def assign_splits(rows: SplitRows, options: SplitOptions) -> list[str]:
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


def _in_fold(rows: SplitRows, options: SplitOptions) -> list[bool]:
    (units, pools), fold = rows.units(), options.fold or 0
    folds = options.folds if isinstance(options.folds, int) else rows.subject_count()
    pool_of = {unit: number for number, pool in enumerate(pools) for unit in pool}
    if folds > len(pool_of):
        what = "subjects" if units is rows.groups else "files"
        raise AugencError(
            f"data.folds: {folds} folds need as many {what}, and the data has {len(pool_of)}. Give fewer."
        )
    if fold >= folds:
        raise AugencError(f"data.fold: it is {fold}, but there are {folds} subjects. Give 0 to {folds - 1}.")
    if nameless := sum(not unit for unit in compress(units, rows.labels)):
        log.warning(f"{nameless} labelled samples have no subject, so they train in every fold. Name their subjects.")
    groups = np.array([unit if unit in pool_of else "" for unit in units], object)
    strata = np.array([pool_of.get(unit, 0) for unit in units])
    return (fold_numbers(groups, strata, folds, seed=options.split_seed, stratify_groups=True) == fold).tolist()


def _of_subjects(rows: SplitRows, wanted: Collection[str]) -> list[bool]:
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


def _with_validation(rows: SplitRows, splits: Sequence[str], seed: int, share: float | None) -> list[str]:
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


def _divide(names: Sequence[str], seed: int) -> dict[str, str]:
    order = shuffled(names, seed)
    test = max(1, round(TEST_SHARE * len(order))) if len(order) > 1 else 0
    val = round(VAL_SHARE * len(order))
    return {name: "test" if i < test else "val" if i < test + val else "train" for i, name in enumerate(order)}


def _automatic(rows: SplitRows, seed: int) -> list[str]:
    """Split 70/10/20 by subject, or else by file within each class. Rows without a label train."""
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
