"""Which column, or which part of the names, says who or what each file shows. Told by the values, not by a header."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from augenc.errors import AugencError
from augenc.setup.name_parts import DATE, name_parts
from augenc.setup.targets import are_counts

FEWEST_FILES = 10
ENOUGH_GROUPS = 6  # fewer may as well be conditions, such as the weather, so the user is asked
LARGEST_TRAIT = 200  # ages, heights and weights lie below it
MOST_COMPARED, MOST_NAMED = 12, 5
FLAGS = frozenset({"0", "1", "true", "false", "yes", "no"})
_MEASURE = re.compile(
    r"[-+$€£]?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)? ?[a-z%]{0,3}|-\d+|\d+ ?%|\d+ [a-z]{1,3}|\d+ ?x ?\d+|\d+(:\d\d)+(\.\d+)?",
    re.I,
)
_WRITTEN_DATE = re.compile(
    r"\d\d?([/.-])\d\d?\1\d\d(\d\d)?\b|(\d\d?[ -][^\W\d]{3,9}\.?[ -]|[^\W\d]{3,9}\.? \d\d?,? )(19|20)\d\d\b"
)


@dataclass(frozen=True)
class Grouping:
    """A key of `[data]`, `subject_column` or `subject_from_path`, with its value and a few words on what it finds."""

    key: str
    value: str
    found: str


def find_grouping(
    paths: Sequence[str],
    labels: Sequence[str | None],
    columns: Mapping[str, Sequence[str]],
    splits: Sequence[str | None] = (),
    is_split: Callable[[str], object] = lambda text: False,
) -> Grouping | None:
    """What groups the labelled files, if anything does. Raises a question where only the user can know.

    Args:
        paths: Each row's file, with slashes, from the data's folder.
        labels: Each row's class.
        columns: The cells of the columns that have no other role.
        splits: Each row's split, if the user gave one that is kept. Nothing is asked then.
        is_split: Whether a text names a split.
    """
    rows = list({path: row for row, path in reversed(list(enumerate(paths))) if labels[row]}.values())[::-1]
    if len(rows) < FEWEST_FILES:
        return None
    files = _Files([paths[row] for row in rows], [str(labels[row]) for row in rows])
    found = files.candidates({name: [cells[row] for row in rows] for name, cells in columns.items()})
    found = [each for each in found if not all(map(is_split, each.distinct))]
    if splits:
        sides = _codes([splits[row] or "train" for row in rows])
        # A grouping that the split respects is the one that it was made by.
        respected = _likeliest([each for each in found if _together(each.codes, sides) == 1])
        chosen = respected or [each for each in _likeliest(found) if each.is_sure and each.kind == "column"]
        return chosen[0].grouping() if len(chosen) == 1 else None
    chosen = _likeliest(found)
    if len(chosen) == 1 and chosen[0].is_sure:
        return chosen[0].grouping()
    if not chosen:
        return None
    others = [each for each in found if each not in chosen and each.kind in ("column", "field", "folder", "counter")]
    raise AugencError(_question([each.grouping() for each in [*chosen, *others][:MOST_NAMED]], bool(columns)))


def _question(choices: Sequence[Grouping], is_list: bool) -> str:
    lines = [f"\n  data.{each.key} = '{each.value}'   ({each.found})" for each in choices]
    none = "subject_column" if is_list else "subject_from_path"
    return (
        "Cannot tell whether several files show the same person, scene or source. Such files must stay in one split, "
        f"or scores are too high. Set the key that says who or what a file shows:{''.join(lines)}\n"
        f'If none does, set data.{none} = "".'
    )


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A column or a part of the names.

    Attributes:
        kind: `column`, or that of a `Part`.
        source: The column's name, or the part's pattern.
        texts: Its value for each file, or "", [N].
        labels: Each file's class as a number, [N].
        place: Its order among the others: columns from the left, then the parts of names.
        is_doubtful: It may be a measurement.
    """

    kind: str
    source: str
    texts: Sequence[str]
    labels: np.ndarray
    place: float
    is_doubtful: bool = False

    @cached_property
    def distinct(self) -> list[str]:
        return [text for text in dict.fromkeys(self.texts) if text]

    @cached_property
    def codes(self) -> np.ndarray:
        """A number for each file's value, [N]. Each file without a value has a number of its own."""
        return _codes([text or row for row, text in enumerate(self.texts)])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The files with each of `distinct`."""
        return np.bincount(_codes([text for text in self.texts if text]))

    @cached_property
    def recurring(self) -> float:
        """The share of the files with a value that share it with another."""
        return float(self.sizes[self.sizes > 1].sum() / self.sizes.sum())

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The number in each of `distinct`, if they differ in nothing else, as `s1` and `s2` do."""
        matches = [match for text in self.distinct if (match := re.fullmatch(r"(\D*)(\d{1,15})(?:\.0+)?", text))]
        is_numbered = len(matches) == len(self.distinct) and len({match[1] for match in matches}) == 1
        return np.array([int(match[2]) for match in matches]) if is_numbered else None

    @property
    def is_bare(self) -> bool:
        return self.numbers is not None and self.distinct[0][0].isdigit()

    @cached_property
    def is_numbering(self) -> bool:
        """Whether its numbers look handed out: they have leading zeros, or run from 0, 1, 101 and the like."""
        if self.numbers is None:
            return False
        is_dense = len(self.numbers) > 0.6 * (np.ptp(self.numbers) + 1)
        return any(re.match(r"\D*0\d", text) for text in self.distinct) or (is_dense and self.numbers.min() % 100 <= 1)

    @cached_property
    def is_within_classes(self) -> bool:
        """Whether files that share a value share their class, far beyond chance."""
        chance = _together(np.zeros_like(self.labels), self.labels)
        return _together(self.codes, self.labels) > chance + 0.8 * (1 - chance)

    @cached_property
    def is_sure(self) -> bool:
        """Whether it gives a sound split: enough groups, none of them most of the data, and several in most classes."""
        per_class = np.bincount(self.labels[np.unique(_pairs(self.labels, self.codes), return_index=True)[1]])
        is_spread = self.sizes.max() < 0.7 * len(self.texts) and (per_class > 1).mean() >= 0.75
        return len(self.distinct) >= ENOUGH_GROUPS and is_spread and not self.is_doubtful

    def runs_within(self, other: "_Candidate") -> np.ndarray | None:
        """How far it counts in each class and value of `other`; None unless it counts from its start, without a gap."""
        if self.numbers is None or not all(self.texts) or len(set(np.diff(np.sort(self.numbers)))) > 1:
            return None
        ranks, cells = self.numbers.argsort().argsort()[self.codes], _pairs(self.labels, other.codes)
        highest = np.zeros(cells.max() + 1, int)
        np.maximum.at(highest, cells, ranks + 1)
        return highest if highest.sum() == _pairs(cells, ranks).max() + 1 else None

    def grouping(self) -> Grouping:
        examples = ", ".join(repr(text[:30]) for text in self.distinct[:3])
        key = "subject_column" if self.kind in ("column", "date column") else "subject_from_path"
        return Grouping(key, self.source, f"{len(self.distinct):,} values, such as {examples}")


class _Files:
    """The labelled files, each once."""

    def __init__(self, paths: Sequence[str], labels: Sequence[str]) -> None:
        self.paths, self.names, self.labels = paths, labels, _codes(labels)
        self.places = _pairs(self.labels, _codes([path.rpartition("/")[0] for path in paths]))

    def candidates(self, columns: Mapping[str, Sequence[str]]) -> list[_Candidate]:
        """The columns and parts of names that may group the files. Of those that group them alike, the first."""
        every = [
            _Candidate("date column" if _are_dates(cells) else "column", name, cells, self.labels, number - 1e9)
            for number, (name, cells) in enumerate(columns.items())
        ]
        for part in sorted(name_parts(self.paths, self.names), key=lambda part: part.kind != "source"):
            search = re.compile(part.pattern).search
            texts = [match[1] if (match := search(path)) else "" for path in self.paths]
            every.append(_Candidate(part.kind, part.pattern, texts, self.labels, part.place))
        every = [each for each in every if sum(map(bool, each.texts)) >= len(self.paths) / 2 and len(each.distinct) > 1]
        codes_of_label = [each for each in every if self._follows_label(each)]
        # In `a1_s1`, where `a1` is the class, `s1` is no serial number even if each class has it once.
        is_coded = any(map(_is_a_code, codes_of_label))
        alike: dict[bytes, _Candidate] = {}
        for each in every:
            is_serial = self._is_serial(each) and not (is_coded and _is_a_code(each))
            if each in codes_of_label or is_serial or not _recurs(each):
                continue
            if (first := alike.get(key := each.codes.tobytes())) and first.kind == "column":
                alike[key] = replace(first, place=each.place, is_doubtful=first.is_doubtful and each.is_bare)
            elif not first and (judged := _unless_measured(each)):
                alike[key] = judged
        return list(alike.values())

    def _follows_label(self, each: _Candidate) -> bool:
        """Whether it is a function of the label, such as its code, or a second opinion on it."""
        agreement = np.mean([text == name for text, name in zip(each.texts, self.names, strict=True)])
        return bool(agreement > 0.6 or _together(self.labels, each.codes) > 0.9)

    def _is_serial(self, each: _Candidate) -> bool:
        """Whether a number in the names only tells apart the files of a folder and class."""
        if each.kind not in ("field", "counter", "stem", "source") or not all(
            re.search(r"\d", text) for text in each.distinct[:9]
        ):
            return False
        return bool(_pairs(self.places, each.codes).max() + 1 > 0.9 * len(self.paths))


def _is_a_code(each: _Candidate) -> bool:
    return each.kind == "field" and all(re.fullmatch(r"[A-Za-z]\d+", text) for text in each.distinct)


def _are_dates(cells: Collection[str]) -> bool:
    return all(re.match(DATE, cell.replace("/", "-")) or _WRITTEN_DATE.match(cell) for cell in cells if cell)


def _recurs(each: _Candidate) -> bool:
    if each.kind == "column":
        is_flag = len(each.distinct) == 2 and all(
            t.lower() in FLAGS or (len(t) == 1 and t.isalpha()) for t in each.distinct
        )
        return each.recurring > 0.1 and not is_flag
    is_word = each.kind == "field" and not re.search(r"\d", each.distinct[0])
    return each.recurring > (0.9 if is_word else 0.1)


def _unless_measured(each: _Candidate) -> _Candidate | None:
    """None for a measurement, such as a length. Whole numbers are ids only if something shows it."""
    if each.kind == "column" and sum(bool(_MEASURE.fullmatch(text)) for text in each.distinct) > len(each.distinct) / 3:
        return None
    if each.numbers is None or not each.is_bare or each.kind not in ("column", "field"):
        return each
    order = each.numbers.argsort()
    numbers, sizes = each.numbers[order], each.sizes[order]
    if not each.is_numbering and ((numbers % 5 == 0) | (numbers % 8 == 0)).mean() > 0.7:  # widths, rates
        return None
    chance = _together(np.zeros_like(each.codes), each.codes)
    is_in_runs = (np.diff(each.codes) == 0).mean() > 0.3 + 0.7 * chance
    # A label that is a range of the values changes only a few times along them.
    first_rows = np.unique(each.codes, return_index=True)[1]
    labels = each.labels[[row for row in first_rows if each.texts[row]]][order]
    decides_label = each.is_within_classes and np.count_nonzero(np.diff(labels)) > each.labels.max() + 1
    # A measurement is as often one more than another as it is equal. Ids are equal far more often.
    capped = np.minimum(sizes, np.sort(sizes)[-2])
    is_sparse = (capped * (capped - 1)).sum() > 10 + 2 * (capped[1:] * capped[:-1])[np.diff(numbers) == 1].sum()
    if is_in_runs or decides_label or is_sparse:
        return each
    is_flat = sizes.var() < 2 * sizes.mean()
    if each.is_numbering:
        return each if is_flat or not are_counts(dict(zip(numbers.tolist(), sizes.tolist(), strict=True))) else None
    is_even = sizes.min() > 1 and sizes.var() < 0.3 * sizes.mean()
    is_a_block = is_flat and numbers[0] > LARGEST_TRAIT and len(numbers) > 0.9 * (np.ptp(numbers) + 1)
    return replace(each, is_doubtful=True) if is_even or is_a_block else None


def _likeliest(found: Sequence[_Candidate]) -> list[_Candidate]:
    """The candidates that no other one explains."""
    if len(found) > MOST_COMPARED:
        return list(found)
    left = [each for each in found if not any(_counts_within(each, other) for other in found if other is not each)]
    dates = [each for each in left if each.kind.startswith("date")]
    left = [each for each in left if each not in dates and each.kind != "device"]
    left = [each for each in left if each.kind != "counter" or each.is_within_classes]
    for is_explained in (_is_a_trait, _lies_within, _varies_within):
        left = [each for each in left if not any(is_explained(each, other) for other in left if other is not each)]
    # Most dates say only when a file was made. They are sessions if they go with the class, or if all recur in a list.
    sessions = [d for d in dates if d.is_sure and (d.is_within_classes or (d.kind != "date" and d.recurring > 0.95))]
    return left or sessions[:1]


def _counts_within(each: _Candidate, other: _Candidate) -> bool:
    """Whether it numbers the takes or frames of `other`. Where either may count the other, neither does."""
    if other.place > each.place or other.kind in ("counter", "stem") or (runs := each.runs_within(other)) is None:
        return False
    is_one_way = other.runs_within(each) is None
    if each.kind == "column":  # everyone may have done everything, so only uneven runs show a counter
        return is_one_way and runs.min() < runs.max()
    return is_one_way or other.kind == "column"


def _is_a_trait(each: _Candidate, other: _Candidate) -> bool:
    """Whether it describes the groups of `other`, as a side, an age or a prefix does."""
    if not other.is_sure or other.kind == "stem" or len(each.distinct) >= len(other.distinct):
        return False
    if each.numbers is None and not each.is_sure:
        is_a_side = len(each.distinct) == 2 and (other.kind != "column" or other.runs_within(each) is None)
        return is_a_side or other.kind == "source"
    is_small = each.numbers is not None and each.is_bare and each.numbers.max() < LARGEST_TRAIT
    return is_small and not each.is_numbering and _lies_within(other, each)


def _lies_within(each: _Candidate, other: _Candidate) -> bool:
    """Whether `other` keeps its groups together anyway, as patients do their visits."""
    return other.is_sure and len(other.distinct) < len(each.distinct) and _together(each.codes, other.codes) > 0.98


def _varies_within(each: _Candidate, other: _Candidate) -> bool:
    """Whether it tells apart the versions of one source, as `flip` does in `img7_flip`."""
    is_a_source = other.is_sure and other.is_within_classes and other.kind != "stem" and not each.is_within_classes
    return is_a_source and _together(other.codes, each.codes) < 0.5


def _codes(values: Sequence[object]) -> np.ndarray:
    """Numbers from 0, in the order of first appearance."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], int)


def _pairs(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A number from 0 for each combination of two codes, [N]."""
    return np.unique(one * (other.max() + 1) + other, return_inverse=True)[1]


def _together(one: np.ndarray, other: np.ndarray) -> float:
    """Of the pairs of files that agree in `one`, the share that also agree in `other`."""
    both, all_pairs = (int((sizes * (sizes - 1)).sum()) for sizes in map(np.bincount, (_pairs(one, other), one)))
    return both / all_pairs if all_pairs else 1.0
