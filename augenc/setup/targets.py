"""Whether labels name classes, or are counts, measurements, tags or a mark for "no label"."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from augenc.errors import AugencError

MOST_GRADES = 10  # so many numbers may be a scale, such as half stars
CLASSES_PER_SAMPLE = 0.7
FEW_SAMPLES = 20  # a trial with so few may well have one of each class
MOST_COUNTS = 200  # an unbroken run of more whole numbers is a list of ids
MISSING = frozenset({"nan", "null", "n/a", "#n/a", "<na>", "?"})


def refuse_other_targets(sizes: Mapping[str, int]) -> None:
    """Ask the user about labels that may not be classes. `sizes` has the number of samples with each label."""
    settle = 'set data.target = "classes"'
    if doubt := doubt_of_classes(sizes):
        raise AugencError(
            f"The labels look like {doubt}. augenc predicts one class per sample. If each value is a class of its own, "
            f"{settle}. Otherwise check data.label_column, or group the values into classes; for numbers or tags, fit "
            "your own model on the features from `augenc embed`."
        )
    if mark := mark_of_no_label(sizes):
        raise AugencError(
            f"Cannot tell whether the label {mark}, which {sizes[mark]:,} samples have, means that they have none. If "
            f'so, leave it empty, or in a list or table set data.unlabelled = "{mark}". If it is a class, {settle}.'
        )


def mark_of_no_label(labels: Collection[str]) -> str | None:
    """A label that may stand for none: a lone negative number beside class numbers, or a table's `NaN`."""
    numbers = {label: number for label in labels if (number := _number(label)) is not None}
    negative = [label for label, number in numbers.items() if number < 0]
    if len(negative) == 1 and len(labels) > 2 and numbers[negative[0]].is_integer():
        return negative[0]
    return next((label for label in labels if label.lower() in MISSING), None)


def doubt_of_classes(sizes: Mapping[str, int]) -> str | None:
    """What the labels look like if not like classes. `sizes` has the number of samples with each label."""
    if tags := _tags(sizes):
        return f"several tags each, as in {tags!r:.60}"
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


def _number(label: str) -> float | None:
    return (
        float(label.replace(",", ".")) if re.fullmatch(r"[-+]?(\d{1,15}([.,]\d*)?|\.\d+)(e-?\d\d?)?", label) else None
    )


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


def _tags(labels: Collection[str]) -> str | None:
    """A label that lists several. Names of classes hold commas and spaces too, so those count only if parts recur."""
    for separator in ";|,+/ ":
        parts = {
            label: {part.strip("[](){}'\" ") for part in label.split(separator)} - {""}
            for label in labels
            if _number(label) is None
        }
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
            return (combined or several)[0]
    return None
