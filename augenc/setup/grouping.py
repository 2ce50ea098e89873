"""Find the column, or the part of the file names, that says who or what each file shows.

Candidates are judged by their values, not by a header.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from augenc.errors import AugencError
from augenc.setup.names import Guesses, split_of
from augenc.setup.targets import are_counts

FEWEST_FILES = 10
ENOUGH_GROUPS = 6  # fewer may as well be conditions, such as the weather, so the user is asked
LARGEST_TRAIT = 200  # ages, heights and weights lie below it
MOST_COMPARED, MOST_NAMED = 12, 5
SAMPLED_NAMES, MOST_FIELDS, MOST_FOLDERS = 400, 8, 3
GAP, FIELD = r"[-_. ()]+", r"[^-_. ()/]+"
DATE = r"(?<![0-9A-Za-z])((?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]\d[-_.][0-3]\d[-_.](?:19|20)\d\d)"
FLAGS = frozenset({"0", "1", "true", "false", "yes", "no"})
_MEASURE = re.compile(
    r"[-+$€£]?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)? ?[a-z%]{0,3}|-\d+|\d+ ?%|\d+ [a-z]{1,3}|\d+ ?x ?\d+|\d+(:\d\d)+(\.\d+)?",
    re.I,
)
_WRITTEN_DATE = re.compile(
    r"\d\d?([/.-])\d\d?\1\d\d(\d\d)?\b|(\d\d?[ -][^\W\d]{3,9}\.?[ -]|[^\W\d]{3,9}\.? \d\d?,? )(19|20)\d\d\b"
)
# The pieces of these recur by chance: a date with its time, a UUID, the size of a picture.
_UNBROKEN = re.compile(
    DATE + r"(?:\D{0,4}[0-2]\d(?:\D?[0-5]\d){1,2}\d*)?|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-\w{12}|\d\d+x\d\d+"
)

Kind = Literal["date", "source", "folder", "field", "device", "counter", "stem"]


@dataclass(frozen=True)
class Grouping:
    """A key of `[data]`, `subject_column` or `subject_from_path`, with its value and a few words on what it finds."""

    key: str
    value: str
    found: str


def subject_keys(
    paths: Sequence[str],
    labels: Sequence[str | None],
    columns: Mapping[str, Sequence[str]],
    splits: Sequence[str | None],
) -> Guesses:
    """`find_grouping` as a key of `[data]`. `splits` are those that the data gives, or empty if they are replaced."""
    is_split = len({split or "train" for split, label in zip(splits, labels, strict=False) if label}) > 1
    if found := find_grouping(paths, labels, columns, splits if is_split else ()):
        return {found.key: (found.value, f'files that share it stay in one split: {found.found}; "" means none')}
    return {"subject_from_path": ("", "")}


def find_grouping(
    paths: Sequence[str],
    labels: Sequence[str | None],
    columns: Mapping[str, Sequence[str]],
    splits: Sequence[str | None] = (),
) -> Grouping | None:
    """Find what groups the labelled files, if anything does. Raises a question where only the user can know.

    Args:
        paths: Each row's file, with slashes, from the data's folder.
        labels: Each row's class.
        columns: The cells of the columns that have no other role.
        splits: Each row's split, if the user gave one that is kept. Nothing is asked then.
    """
    rows = list({path: row for row, path in reversed(list(enumerate(paths))) if labels[row]}.values())[::-1]
    if len(rows) < FEWEST_FILES:
        return None
    files = _Files([paths[row] for row in rows], [str(labels[row]) for row in rows])
    found = files.candidates({name: [cells[row] for row in rows] for name, cells in columns.items()})
    found = [each for each in found if not all(map(split_of, each.distinct))]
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
    """A column or a part of the names that may group the files.

    Attributes:
        kind: `column`, or the kind of a `_NamePart`.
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
        """The number of files with each of the `distinct` values."""
        return np.bincount(_codes([text for text in self.texts if text]))

    @cached_property
    def recurring(self) -> float:
        """The share of the files with a value that share it with another."""
        return float(self.sizes[self.sizes > 1].sum() / self.sizes.sum())

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The number in each `distinct` value, if the values differ in nothing else, as `s1` and `s2` do."""
        matches = [match for text in self.distinct if (match := re.fullmatch(r"(\D*)(\d{1,15})(?:\.0+)?", text))]
        is_numbered = len(matches) == len(self.distinct) and len({match[1] for match in matches}) == 1
        return np.array([int(match[2]) for match in matches]) if is_numbered else None

    @property
    def is_bare(self) -> bool:
        """Whether the values are whole numbers without a prefix."""
        return self.numbers is not None and self.distinct[0][0].isdigit()

    @cached_property
    def is_numbering(self) -> bool:
        """Whether the numbers look like ids: they have leading zeros, or run from 0, 1, 101 and the like."""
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
        """Whether the groups give a sound split: enough of them, none dominant, and several in most classes."""
        per_class = np.bincount(self.labels[np.unique(_pairs(self.labels, self.codes), return_index=True)[1]])
        is_spread = self.sizes.max() < 0.7 * len(self.texts) and (per_class > 1).mean() >= 0.75
        return len(self.distinct) >= ENOUGH_GROUPS and is_spread and not self.is_doubtful

    def runs_within(self, other: "_Candidate") -> np.ndarray | None:
        """The highest count within each class and group of `other`; None unless all count up without a gap."""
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
        """The columns and parts of names that may group the files. Of equivalent ones, the first is kept."""
        every = [
            _Candidate("date column" if _are_dates(cells) else "column", name, cells, self.labels, number - 1e9)
            for number, (name, cells) in enumerate(columns.items())
        ]
        for part in sorted(_name_parts(self.paths, self.names), key=lambda part: part.kind != "source"):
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
        """Whether the candidate is a function of the label, such as a code for it, or a second annotation."""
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
    """Drop a candidate that is a measurement, such as a length. Whole numbers count as ids only on evidence."""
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
    """Whether `each` numbers the takes or frames of `other`. Where either may count the other, neither does."""
    if other.place > each.place or other.kind in ("counter", "stem") or (runs := each.runs_within(other)) is None:
        return False
    is_one_way = other.runs_within(each) is None
    if each.kind == "column":  # everyone may have done everything, so only uneven runs show a counter
        return is_one_way and runs.min() < runs.max()
    return is_one_way or other.kind == "column"


def _is_a_trait(each: _Candidate, other: _Candidate) -> bool:
    """Whether `each` describes the groups of `other`, as a side, an age or a prefix does."""
    if not other.is_sure or other.kind == "stem" or len(each.distinct) >= len(other.distinct):
        return False
    if each.numbers is None and not each.is_sure:
        is_a_side = len(each.distinct) == 2 and (other.kind != "column" or other.runs_within(each) is None)
        return is_a_side or other.kind == "source"
    is_small = each.numbers is not None and each.is_bare and each.numbers.max() < LARGEST_TRAIT
    return is_small and not each.is_numbering and _lies_within(other, each)


def _lies_within(each: _Candidate, other: _Candidate) -> bool:
    """Whether each group of `each` lies in one group of `other`, as visits do in patients."""
    return other.is_sure and len(other.distinct) < len(each.distinct) and _together(each.codes, other.codes) > 0.98


def _varies_within(each: _Candidate, other: _Candidate) -> bool:
    """Whether `each` tells apart the versions of one source, as `flip` does in `img7_flip`."""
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


@dataclass(frozen=True)
class _NamePart:
    """A part that most file names have.

    Attributes:
        pattern: Finds it in a path, as its only group.
        kind: A `source` is all that stands before a closing hash, and a `stem` all before another last field. A
            `device` is a camera's prefix, as in `IMG_0001`. A `counter` is a bare number at the end.
        place: Where it usually ends, counted back from the end of the path: higher is later.
    """

    pattern: str
    kind: Kind
    place: float


def _name_parts(paths: Sequence[str], labels: Sequence[str]) -> Iterator[_NamePart]:
    """The parts that vary among `paths`, which have slashes. Of two equivalent parts, the better comes first."""
    step = -(-len(paths) // SAMPLED_NAMES)
    paths, labels = paths[::step], labels[::step]
    unbroken = [[match.span() for match in _UNBROKEN.finditer(path)] for path in paths]
    label_words = [{word for word in re.findall(FIELD, label.lower()) if not word.isdigit()} for label in labels]
    starts = [path.rfind("/") + 1 for path in paths]

    def is_even(spans: Iterable[tuple[int, int, int | None]]) -> bool:
        """Whether these stretches of paths, as (row, start, end), have equally many fields beside the label's words."""
        counts = Counter(
            sum(field not in label_words[row] for field in re.findall(FIELD, paths[row][start:end].lower()))
            for row, start, end in spans
        )
        return max(counts.values()) >= 0.85 * counts.total()

    has_one_form = is_even((row, start, None) for row, start in enumerate(starts))
    for pattern, kind in _patterns(paths):
        found = [(row, match) for row, path in enumerate(paths) if (match := re.search(pattern, path))]
        if len(found) < 0.9 * len(paths) or len({match[1] for _, match in found}) < 2:
            continue
        texts, rests = [m[1] for _, m in found], [m.string[m.end(1) :] for _, m in found]
        cuts = sum(any(a < m.end(1) and (m.start(1) < b) for a, b in unbroken[row]) for row, m in found)
        if kind == "stem" and _share(r".(?=\d*[a-f])[0-9a-f]{8,}\.\w+", rests) > 0.9:
            kind = "source"
        elif (kind != "date" and cuts > 0.3 * len(found)) or (kind == "stem" and _share(r".*\d.*", texts) < 0.9):
            continue
        elif kind == "field" and not (
            is_even((row, starts[row], m.start(1)) for row, m in found)
            or is_even((row, m.end(1), None) for row, m in found)
        ):
            continue  # another field in each class, since their names differ in length
        elif kind == "field" and _share(r"\d+", texts) > 0.9 and _share(r"\)?(\.\w+)?", rests) > 0.9:
            kind = "counter"
        elif kind == "field" and _share(r"\D+", texts) > 0.1:
            if not has_one_form or sum(m[1].lower() in label_words[row] for row, m in found) > 0.1 * len(found):
                continue  # free text, or a piece of the label
            kind = "device" if _share("[A-Z]{2,}", texts) > 0.3 and _share(r"[-_ ]?\d{4}.*", rests) > 0.7 else kind
        yield _NamePart(pattern, kind, sum(m.end(1) - len(m.string) for _, m in found) / len(found))


def _share(regex: str, texts: Sequence[str]) -> float:
    return sum(bool(re.fullmatch(regex, text)) for text in texts) / len(texts)


def _patterns(paths: Sequence[str]) -> Iterator[tuple[str, Kind]]:
    yield DATE, "date"
    for depth in range(1, MOST_FOLDERS + 1):
        yield "([^/]+)" + "/[^/]+" * depth + "$", "folder"
    names = [path.rpartition("/")[2] for path in paths]
    counts = [len(re.findall(FIELD, name)) for name in names]
    letters = Counter(prefix for name in names for prefix in set(re.findall(r"(?<![A-Za-z])([A-Za-z]+)\d", name)))
    for prefix in sorted(prefix for prefix, count in letters.items() if count >= 0.98 * len(paths)):
        yield rf"(?<![A-Za-z])({prefix}\d+)[^/]*$", "field"
    for place in range(min(max(counts) - 1, MOST_FIELDS) or 1):
        yield "(?:^|/)" + (f"(?:{FIELD}{GAP}){{{place}}}" if place else "") + f"({FIELD})[^/]*$", "field"
    for place in range(1, min(max(counts), MOST_FIELDS)) if len(set(counts)) > 1 else ():
        yield f"({FIELD})(?:{GAP}{FIELD}){{{place}}}$", "field"
    yield r"(?:^|/)([A-Za-z]+)\d+\.\w+$", "field"
    yield rf"(?:^|/)([^/]+)[-_. (]{FIELD}\)?\.\w+$", "stem"
