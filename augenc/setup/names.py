"""What people mean by the names of their splits, columns and labels."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from augenc.errors import AugencError
from augenc.table_files import column_name

log = logging.getLogger("augenc")

# Keys of `[data]`, each with its value and a comment. `augenc init` writes only those that have a comment.
Guesses = dict[str, tuple[Any, str]]

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
# What may stand beside a split's name: `train_images` and `val2017` are splits, `train_station` and `test1` are not.
_FILLER = r"(?:(?:data|sub)?set|data|split|list|(?:file|image|img|video|clip|frame|sample|label)s?|\d{3,4}){0,3}"
SYNONYMS = {
    "label": ("class", "category", "target", "activity"),
    "split": ("set", "subset"),
    "subject": ("person", "user", "participant"),
    "time": ("timestamp", "seconds", "seconds_elapsed"),
}
WORD_AND_NUMBER = r"(?:^|/)([^\W\d_][^/\d]*?)[-_. (]*\d+\)?\.[^./]+$"
# What cameras and programs call their files.
NO_CLASS_NAME = (
    r"(im(g|age)?|dsc[a-z]?|pic(ture)?|photo|vid(eo)?|mvi|mov|clip|frame|file|sample|scan|rec(ording)?|gopr|dji|pxl"
    r"|screenshot|subject|.)$"
)


def split_of(name: str) -> str | None:
    """`train`, `val` or `test` for a folder called `Train_set`, `validate`, `testing-data` and the like."""
    match = re.fullmatch(f"{_FILLER}({'|'.join(SPLIT_NAMES)}){_FILLER}", re.sub(r"[-_. ]", "", name.lower()))
    return SPLIT_NAMES[match[1]] if match else None


def parse_split(text: str, where: str) -> str | None:
    """The split that a cell names, or None if the cell is empty. `where` is its place, for the error."""
    if text and not split_of(text):
        raise AugencError(f"{where}: the split is {text!r:.60}. Write train, val or test.")
    return split_of(text)


def near_misses(columns: Collection[str], *roles: str) -> Iterator[tuple[str, str]]:
    """Pairs such as `("class", "label")`: a column, and the role without a column that it probably stands for."""
    for column in (column for column in columns if column not in roles):
        bare = re.sub(r"_(id|name|[mun]?s|sec|seconds)$|_?[(\[].*", "", column)
        for role in (role for role in roles if role in SYNONYMS and role not in columns):
            if get_close_matches(bare, [role, *SYNONYMS[role]], cutoff=0.8):
                yield column, role


class Spellings:
    """Reads `Walk` and `walk.`, or `1`, `01` and `1.0`, as one name, the most common. `A` and `a` stay two."""

    def __init__(self) -> None:
        self._usual: dict[str, str] = {}

    def unify(self, names: Sequence[str], source: Path | None = None) -> list[str]:
        """The usual spelling of each name. With the `source` of the names, each change is logged."""
        usual = {}
        for name, _ in Counter(names).most_common():
            shown = printable(name)
            visible = "".join(each for each in shown if unicodedata.category(each) != "Cf")
            key = re.sub(
                r"^(-?)0*(\d+)(\.0)?$", r"\1\2", " ".join(unicodedata.normalize("NFKC", visible).split()).rstrip(".")
            )
            usual[name] = self._usual.setdefault(key.casefold() if len(key) > 1 else key or shown, shown)
            if source and usual[name] != name:
                log.warning(
                    f"{source}: reading {name!r:.60} as {usual[name]!r:.60}. Rename it if they are meant to differ."
                )
        return [usual[name] for name in names]


def printable(name: str) -> str:
    """Remove a terminal's colour codes, and replace tabs and other control characters with a space."""
    if name.isprintable():
        return name
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", re.sub(r"(?:\x1b\[|\x9b)[0-?]*[@-~]|\x1b\(B", "", name)).strip()


def _with_one_group(pattern: str | None) -> str | None:
    try:
        if pattern and re.compile(pattern).groups != 1:
            raise ValueError("put one pair of brackets around the part to take, as in '([^/]+)/'")
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


PathPattern = Annotated[str | None, AfterValidator(_with_one_group)]  # finds a subject or label in a file's path
LabelColumn = str | tuple[str, ...] | None
TargetKind = Annotated[
    Literal["classes", "number", "tags"] | None,
    Field(description="What is predicted. Default: classes, with a question if the labels look like numbers or tags."),
]


def label_columns(key: LabelColumn) -> tuple[str, ...]:
    """The names that a `label_column` gives."""
    return tuple(map(column_name, [key] if isinstance(key, str) and key else key or ()))


def natural_key(name: str) -> list[int | str]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def label_pattern_keys(paths: Sequence[str]) -> Guesses:
    """`label_from_path`, if all these files are named by one of a few words and a number, as `cat.12.jpg` is."""
    words = Counter(match and match[1] for match in (re.search(WORD_AND_NUMBER, path) for path in paths))
    if None in words or len(words) < 2 or min(words.values()) < 2 or 3 * len(words) > len(paths):
        return {}
    if any(re.match(NO_CLASS_NAME, str(word), re.IGNORECASE) or split_of(str(word)) for word in words):
        return {}
    examples = " and ".join(map(repr, list(words)[:2]))
    return {
        "label_from_path": (WORD_AND_NUMBER, f'the names begin with classes such as {examples}; "" means no labels')
    }
