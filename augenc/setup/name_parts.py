"""Regular expressions for the parts of file names that may say who or what a file shows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

LOOKED_AT, MOST_FIELDS, MOST_FOLDERS = 400, 8, 3
GAP, FIELD = r"[-_. ()]+", r"[^-_. ()/]+"
DATE = r"(?<![0-9A-Za-z])((?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]\d[-_.][0-3]\d[-_.](?:19|20)\d\d)"
# The pieces of these recur by chance: a date with its time, a UUID, the size of a picture.
_UNBROKEN = re.compile(
    DATE + r"(?:\D{0,4}[0-2]\d(?:\D?[0-5]\d){1,2}\d*)?|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-\w{12}|\d\d+x\d\d+"
)

Kind = Literal["date", "source", "folder", "field", "device", "counter", "stem"]


@dataclass(frozen=True)
class Part:
    """One part of most names.

    Attributes:
        pattern: Finds it in a path, as its only group.
        kind: A `source` is all that stands before a closing hash, and a `stem` all before another last field. A
            `device` is a camera's prefix, as in `IMG_0001`. A `counter` is a bare number at the end.
        place: Where it usually ends, counted back from the end of the path: higher is later.
    """

    pattern: str
    kind: Kind
    place: float


def name_parts(paths: Sequence[str], labels: Sequence[str]) -> Iterator[Part]:
    """The parts that vary among these paths, which have slashes. Of two that say the same, the better comes first."""
    step = -(-len(paths) // LOOKED_AT)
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
        yield Part(pattern, kind, sum(m.end(1) - len(m.string) for _, m in found) / len(found))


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
