"""What is predicted. Code outside this package holds a `Target`, and does not ask which kind it is."""

from collections.abc import Mapping
from typing import Any

from augenc.data.target.base import UNLABELLED, Target
from augenc.data.target.classes import Classes
from augenc.data.target.numbers import Numbers
from augenc.data.target.tags import Tags

__all__ = ["KINDS", "UNLABELLED", "Classes", "Numbers", "Tags", "Target", "kind_of", "target_from_table"]

KINDS: dict[str, type[Target]] = {each.kind: each for each in (Classes, Numbers, Tags)}


def kind_of(keys: Any) -> type[Target]:
    """The kind that the `target` of a table or of a data set's options names. Default: classes."""
    return KINDS[(keys.get("target") if isinstance(keys, Mapping) else getattr(keys, "target", None)) or Classes.kind]


def target_from_table(table: Mapping[str, Any]) -> Target:
    """Restore a target from its `table`."""
    return kind_of(table).from_table(table)
