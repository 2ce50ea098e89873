"""Whether labels name classes, or are numbers, tags or a mark for "no label"; and how people write each."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from augenc.errors import AugencError
from augenc.setup.names import Guesses

MOST_GRADES = 10  # so many numbers may be a scale, such as half stars
CLASSES_PER_SAMPLE = 0.7
FEW_SAMPLES = 20  # a trial with so few may well have one of each class
MOST_COUNTS = 200  # an unbroken run of more whole numbers is a list of ids
MISSING = frozenset({"nan", "null", "n/a", "#n/a", "<na>", "?"})
EMPTY = MISSING | {"", "na", "none", "-"}  # where a number or a mark is expected
MARKS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "0,0", "false", "no"), False
)
CLEAR_SEPARATORS, OTHER_SEPARATORS = ";|,", "+/ "  # between tags
AS_NUMBER = {"target": ("number", 'the labels are measurements; "classes" makes each value a class')}
AS_TAGS = {"target": ("tags", "a sample may have several labels")}

Where = Callable[[int], str]  # a row -> its place, for an error


def target_keys(sizes: Mapping[str, int], are_folders: bool = False) -> Guesses:
    """`target`, where the labels are clearly no classes. `sizes` has the number of samples with each label."""
    labels = [label for label in sizes if label.lower() not in EMPTY]
    if labels and all(re.fullmatch(r"[^=;]+=[^=;a-df-z?]*(;[^=;]+=[^=;a-df-z?]*)+", label) for label in labels):
        return dict(AS_NUMBER)
    if (separator := _tag_separator(labels)) and separator in CLEAR_SEPARATORS:
        return dict(AS_TAGS)
    numbers = {label: number for label in labels if (number := _number(label)) is not None}
    has_fractions = len(numbers) > 0.9 * len(labels) and any(number % 1 for number in numbers.values())
    if not has_fractions or len(numbers) <= (MOST_GRADES if are_folders else 2) or _are_codes(numbers):
        return {}
    return {} if sizes.get(mark_of_no_label(labels) or "", 0) > 1 else dict(AS_NUMBER)


def columns_target_keys(columns: Mapping[str, Sequence[str]]) -> Guesses:
    """`target` for labels in several columns. With a single 1 in each row, they are classes."""
    if not all(map(are_marks, columns.values())):
        return dict(AS_NUMBER)
    rows = ([MARKS.get(cell.lower()) for cell in row] for row in zip(*columns.values(), strict=True))
    return {} if all(row.count(True) == 1 or set(row) == {None} for row in rows) else dict(AS_TAGS)


def are_marks(cells: Sequence[str]) -> bool:
    """Whether a column says only yes or no, as 1 and 0 do."""
    return bool(filled := {cell.lower() for cell in set(cells)} - EMPTY) and filled <= MARKS.keys()


def refuse_other_targets(sizes: Mapping[str, int]) -> None:
    """Ask the user about labels that may not be classes. `sizes` has the number of samples with each label."""
    settle = 'If each label is a class, set data.target = "classes"; else "number" or "tags".'
    doubt, mark = doubt_of_classes(sizes), mark_of_no_label(sizes)
    if mark and (not doubt or (sizes[mark] > 1 and mark.lower() not in MISSING)):
        raise AugencError(
            f"Cannot tell whether the label {mark}, which {sizes[mark]:,} samples have, means that they have none. If "
            f'so, leave it empty, or in a list or table set data.unlabelled = "{mark}". {settle}'
        )
    if doubt:
        raise AugencError(f"The labels look like {doubt}. {settle} If these are not the labels, set data.label_column.")


def numbers_in(cells: Sequence[str], where: Where) -> np.ndarray:
    """A column as numbers [N], with NaN for what is missing. Commas are decimal only if no cell has a point."""
    cells = list(map(_ungrouped, cells))
    values, has_points = np.full(len(cells), math.nan), any("." in cell for cell in cells)
    with_comma = [cell for cell in cells if "," in cell]
    # As in `1,024` beside `998`.
    is_grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma)
    for row, cell in enumerate(cells):
        if (text := cell.strip().lower().removeprefix("'").replace("−", "-")) in EMPTY:
            continue
        if (number := _number(text)) is None or abs(number) > 1e30:
            raise AugencError(
                f"{where(row)}: the label {cell!r:.60} is not a number, and data.target says that it is. Correct it, "
                "without a unit, or leave it empty."
            )
        if "," in text and (has_points or is_grouped):
            raise AugencError(
                f"{where(row)}: the comma in {cell!r:.60} may part thousands. Save the numbers without that, and with "
                "a decimal point."
            )
        values[row] = number
    return values


def named_numbers(cells: Sequence[str], where: Where) -> dict[str, list[str]]:
    """Cells such as `pulse=72;oxygen=97`, as a column for each name."""
    columns: dict[str, list[str]] = {}
    for row, cell in enumerate(cells):
        for name, mark, value in (part.partition("=") for part in cell.split(";") if part.strip()):
            if not mark:
                raise AugencError(
                    f"{where(row)}: the label is {cell!r:.60}. Name each number, as in pulse=72;oxygen=97."
                )
            columns.setdefault(name.strip(), [""] * len(cells))[row] = value
    return columns


def marks_in(columns: Mapping[str, Sequence[str]], where: Where) -> Iterator[dict[str, bool | None]]:
    """Each row of columns of 1 and 0, with None for what is missing."""
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        for name, cell in zip(columns, cells, strict=True):
            if cell.lower() not in MARKS and cell.lower() not in EMPTY:
                raise AugencError(
                    f"{where(row)}: '{name}' is {cell!r:.60}. Write 1 or 0, or leave it empty. For several numbers, "
                    'set data.target = "number".'
                )
        yield {name: MARKS.get(cell.lower()) for name, cell in zip(columns, cells, strict=True)}


def tags_in(cells: Sequence[str]) -> list[list[str] | None]:
    """The tags in each cell of a column, or None for an unlabelled sample."""
    labels = set(cells) - {""}
    used = (mark for mark in CLEAR_SEPARATORS if any(mark in label for label in labels))
    separator = next(used, None) or _tag_separator(labels) or ";"
    return [_parts(cell, separator) if cell and cell.lower() not in MISSING else None for cell in cells]


def _parts(label: str, separator: str) -> list[str]:
    """The tags in `a;b`, `['a', 'b']`, or `{"choices": ["a", "b"]}` as labelling tools write it."""
    listed = re.fullmatch(r"(?:\{[^\[]*)?[\[({](.*?)[\])}]\}?", label)
    return [tag for part in (listed[1] if listed else label).split(separator) if (tag := part.strip("'\" "))]


def mark_of_no_label(labels: Collection[str]) -> str | None:
    """A label that may stand for none: a lone negative number beside class numbers, or a table's `NaN`."""
    numbers = {label: number for label in labels if (number := _number(label)) is not None}
    negative = [label for label, number in numbers.items() if number < 0]
    if len(negative) == 1 and len(labels) > 2 and numbers[negative[0]].is_integer():
        return negative[0]
    return next((label for label in labels if label.lower() in MISSING), None)


def doubt_of_classes(sizes: Mapping[str, int]) -> str | None:
    """What the labels look like if not like classes. `sizes` has the number of samples with each label."""
    if separator := _tag_separator(sizes):
        return f"several tags each, as in {max(sizes, key=lambda label: label.count(separator))!r:.60}"
    numbers = {label: number for label in sizes if (number := _number(label)) is not None}
    samples = sum(sizes.values())
    if len(numbers) > 0.9 * len(sizes) and not _are_codes(numbers):
        found = f"{len(numbers):,} numbers from {min(numbers.values()):g} to {max(numbers.values()):g}"
        if any(number % 1 for number in numbers.values()):
            if len(numbers) > MOST_GRADES:
                return f"measurements: {found}"
        elif are_counts({numbers[label]: sizes[label] for label in numbers}):
            return f"counts or measurements: {found}"
    if samples > FEW_SAMPLES and len(sizes) > CLASSES_PER_SAMPLE * samples:
        return f"measurements or names of samples: {len(sizes):,} values for {samples:,} samples"
    return None


def _ungrouped(text: str) -> str:
    """`1,234.5`, `1.234,5` or `1 234` without the marks between thousands. `1,234` may be a fraction, and stays."""
    match = re.fullmatch(r"[-+−]?\d{1,3}([,. '\xa0\u202f])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?", text)
    return text.replace(match[1], "") if match and (match[2] or match[1] not in ",.") else text


def _number(label: str) -> float | None:
    label = _ungrouped(label)
    is_number = re.fullmatch(r"[-+]?(\d{1,15}([.,]\d*)?|\.\d+)([eE][-+]?\d{1,3})?", label)
    return float(label.replace(",", ".")) if is_number else None


def _are_codes(numbers: Mapping[str, float]) -> bool:
    """Whether the numbers are written as no measurement is: `007`, or `1.1` beside `1.10`."""
    if any(re.match(r"0\d", label) for label in numbers):
        return True
    return all(re.fullmatch(r"\d+\.[1-9]\d?", label) for label in numbers) and len(set(numbers.values())) < len(numbers)


def are_counts(sizes: Mapping[float, int]) -> bool:
    """Whether whole numbers, given with how often each occurs, are counts rather than ids.

    Ids run from 0 or 1, or each has its share of samples. Counts start anywhere, and get rarer towards their ends.
    """
    values = sorted(sizes)
    heights = np.array([sizes[value] for value in values])
    filled, peak = len(values) / (values[-1] - values[0] + 1), heights.max()
    is_from_start = 0 <= values[0] % 100 <= 1 or values[0] == -1
    if len(values) < 6 or (is_from_start and filled > 0.9 and len(values) > MOST_COUNTS):
        return False
    if len(values) > MOST_GRADES:
        if filled > 0.7 and not is_from_start:
            return True
        if peak > heights.min() + 1 and (np.median(heights) < 4 or (filled < 0.9 and (heights < 3).mean() > 0.15)):
            return True
    if filled == 1 and len(values) > 2 * MOST_GRADES and (np.diff(heights) <= 0).all():
        return False  # ids in the order of their frequency
    smoothed = np.convolve(heights, np.ones(width := 1 + len(values) // 8) / width)
    has_one_peak = np.abs(np.diff(smoothed, prepend=0, append=0)).sum() < 2.7 * smoothed.max()
    is_smooth = filled > 0.5 and has_one_peak and np.abs(np.diff(heights)).max() < 0.7 * peak
    has_a_tail = heights[-1] <= max(3, 0.005 * peak) and 5 * heights[-1] < peak
    is_a_bell = len(values) > 6 and heights[0] < 0.6 * peak and heights[-1] < 0.25 * peak
    return bool(is_smooth and (has_a_tail or is_a_bell))


def _tag_separator(labels: Collection[str]) -> str | None:
    """What parts the tags, if these are any. Names of classes hold commas and spaces too, so parts must recur."""
    for separator in CLEAR_SEPARATORS + OTHER_SEPARATORS:
        parts = {label: set(_parts(label, separator)) for label in labels if _number(label) is None}
        several = [label for label in parts if len(parts[label]) > 1]
        alone = {part for found in parts.values() if len(found) == 1 for part in found}
        uses = Counter(part for found in parts.values() for part in found)
        combined = [label for label in several if parts[label] <= alone]
        if separator in ";|":
            are_tags = len(several) > 1 or any(uses[part] > 1 for label in several for part in parts[label])
        else:
            is_varied = len({len(found) for found in parts.values()}) > 1 and len(parts) > 1.5 * len(uses)
            are_tags = is_varied or len(combined) >= max(1 + (separator == " "), len(several) / 2)
        if several and are_tags:
            return separator
    return None
