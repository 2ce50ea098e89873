"""The subjects of listed files: from a pattern in their paths, or from whatever is found to group them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from augenc.data.listing import Item, item_rows, unused_columns
from augenc.data.split_options import split_options
from augenc.data.splits import split_of
from augenc.data.tables import Spellings
from augenc.errors import AugencError
from augenc.setup.grouping import Grouping, find_grouping


def with_subjects(items: list[Item], source: Path, options: Any) -> list[Item]:
    """The items of the folder or list `source`. `options` are those of its data set."""
    pattern, subjects = options.subject_from_path, None
    if pattern and getattr(options, "subject_column", None):
        raise AugencError("data: give `subject_column` or `subject_from_path`, not both.")
    if _is_open(items, options):
        columns = _columns(source, options)
        if (found := _grouping(items, source, options, columns)) and found.key == "subject_column":
            subjects = columns[found.value]
        elif found:
            pattern = found.value
    if pattern and items:
        names = item_rows(items, source, getattr(options, "root", None)).names
        subjects = [(match[1] or "") if (match := re.search(pattern, name)) else "" for name in names]
        if not any(subjects):
            raise AugencError(f"data.subject_from_path finds nothing in paths such as {names[0]}. Mend it.")
    if subjects is None:
        return items
    return [replace(item, subject=name) for item, name in zip(items, Spellings().unify(subjects, source), strict=True)]


def subject_keys(items: list[Item], source: Path, options: Any) -> dict[str, tuple[str, str]]:
    """For `augenc init`: the key that `with_subjects` would act on, with its value and a comment."""
    if _is_open(items, options) and (found := _grouping(items, source, options, _columns(source, options))):
        return {found.key: (found.value, f'files that share it stay in one split: {found.found}; "" means none')}
    return {}


def _is_open(items: Sequence[Item], options: Any) -> bool:
    """Whether neither the data nor the config says what the subjects are."""
    is_set = options.subject_from_path is not None or getattr(options, "subject_column", None) is not None
    return options.find_groups and not is_set and any(i.label for i in items) and not any(i.subject for i in items)


def _columns(source: Path, options: Any) -> dict[str, list[str]]:
    return {} if source.is_dir() else unused_columns(source, options)


def _grouping(items: Sequence[Item], source: Path, options: Any, columns: Mapping[str, list[str]]) -> Grouping | None:
    rows = item_rows(items, source, getattr(options, "root", None))
    scored = {split or "train" for split, label in zip(rows.given, rows.labels, strict=True) if label}
    is_given = len(scored) > 1 and not split_options(options).replaces_split
    return find_grouping(rows.names, rows.labels, columns, rows.given if is_given else (), split_of)
