"""What folders mean: a split, a class, a public data set, or nothing."""

import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from augenc.errors import AugencError
from augenc.setup.names import SPLIT_NAMES, Guesses, Spellings, split_of

log = logging.getLogger("augenc")

SEARCHED_DEPTH = 3  # levels below the folder that the user named, for a public data set
_NEVER_A_CLASS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_PORTION = (
    r"(fold|split|part|batch|shard|chunk|set|session|subject|participant|user|day|cam|camera)\W?_?\d+|\d{4}-\d\d-\d\d"
)

Folders = tuple[str, ...]  # the chain from the data's path down to a file


@dataclass(frozen=True)
class ClassLevel:
    """The level of the class folders.

    Attributes:
        number: From 1, not counting a split folder; 0 if there are no classes.
        doubt: Why it may be another level, or "".
        is_ambiguous: Whether the next level is as likely.
    """

    number: int
    doubt: str = ""
    is_ambiguous: bool = False


def class_level_keys(root: Path, folders: Sequence[Folders]) -> Guesses:
    """`find_class_level` as a key of `[data]`. Without classes there is no key, so that any added later are found."""
    distinct = list(dict.fromkeys(folders))
    level = find_class_level(root, distinct)
    found = splits_and_classes(root, distinct, level.number, warn=False)
    classes = {chain: name for chain, (_, name) in zip(distinct, found, strict=True) if name}
    if not classes:
        return {}
    is_nested = any(name.lower() != chain[-1].lower() for chain, name in classes.items())
    comment = f"the classes are folders such as {next(iter(classes.values()))!r}; 0 means no labels"
    return {"label_level": (level.number, comment if level.doubt or level.number > 1 or is_nested else "")}


def has_class_folders(root: Path, files: Sequence[Path]) -> bool:
    """Whether the files lie in several folders that are no splits."""
    chains = without_splits(root, {file.parts[len(root.parts) : -1] for file in files}, at_any_level=True)
    return len({chain for _, chain in chains.values() if chain}) > 1


def find_class_level(root: Path, folders: Collection[Folders]) -> ClassLevel:
    """Guess the level of the class folders. Warns of a doubt, and asks where two levels are as likely."""
    chains = without_splits(root, folders, at_any_level=False).values()
    level = _likeliest_level({chain for _, chain in chains})
    if not _beside_splits(root, chains):
        if level.is_ambiguous:
            raise AugencError(
                f"Cannot tell the classes in {root}: {level.doubt}. Choose with --set data.label_level="
                f"{level.number} for the outer folders or {level.number + 1} for the inner ones."
            )
        if level.doubt:
            log.warning(
                f"{root}: taking the folders at level {level.number} for the classes, though {level.doubt}. "
                "Set data.label_level to choose; 0 means no labels."
            )
    return level


def splits_and_classes(
    root: Path, folders: Sequence[Folders], level: int, warn: bool = True
) -> list[tuple[str | None, str | None]]:
    """The split and the class of each file, from its chain of folders and the level of the classes."""
    chains = without_splits(root, set(folders), at_any_level=True)
    if (beside := _beside_splits(root, chains.values())) and warn:
        log.warning(f"{root}: {', '.join(beside[:5])} lie beside the split folders, so they count as training classes.")
    if level > max((len(chain) for _, chain in chains.values()), default=level):
        raise AugencError(f"data.label_level: no file in {root} is {level} folders deep. Lower it; 0 means no labels.")
    found = [(s, chain[level - 1] if 0 < level <= len(chain) else "") for s, chain in map(chains.__getitem__, folders)]
    classes = _class_spellings(found, root if warn else None)
    return [(split, classes[name] or None) for split, name in found]


def without_splits(
    root: Path, folders: Collection[Folders], at_any_level: bool
) -> dict[Folders, tuple[str | None, Folders]]:
    """For each chain of folders: its split, and the chain without the split folder."""
    tops = {chain[0]: split_of(chain[0]) for chain in folders if chain}
    tops |= dict.fromkeys(_classes_named_like_splits(tops, folders))
    if None in tops.values() and "train" not in tops.values():  # `evaluation` beside `lecture` is a class
        tops = {top: split if top.lower() in _NEVER_A_CLASS else None for top, split in tops.items()}
    if {"train", "val"} == set(tops.values()) and sum(split == "val" for split in tops.values()) > 1:
        tops |= {top: "test" for top in tops if "eval" in top.lower()}  # as in train, dev and eval
    if any(tops.values()):
        return {c: (tops[c[0]], c[1:]) if c and tops[c[0]] else (None, c) for c in folders}
    deeper = {c: next((n for n, name in enumerate(c) if n and split_of(name)), 0) for c in sorted(folders)}
    examples = {split_of(chain[place]): chain for chain, place in deeper.items() if place}
    if "train" not in examples or len(examples) < 2:
        return {chain: (None, chain) for chain in folders}
    if not at_any_level:
        raise AugencError(
            f"data.path: the split folders are deeper down, as in {root.joinpath(*examples['train'])}. Name the folder "
            "that holds train and test, or give the level of the class folders, as in --set data.label_level=1."
        )
    return {c: (split_of(c[n]), c[:n] + c[n + 1 :]) if n else (None, c) for c, n in deeper.items()}


def _classes_named_like_splits(tops: dict[str, str | None], folders: Collection[Folders]) -> list[str]:
    """The top folders with a split's name that are laid out like the classes beside them, as `train` beside `bus`."""
    depths = dict.fromkeys(tops, 0)
    for chain in filter(None, folders):
        depths[chain[0]] = max(depths[chain[0]], len(chain))
    others = [depths[top] for top, split in tops.items() if not split]
    alike = [top for top, split in tops.items() if split and depths[top] in others]
    if len(alike) == 1 and len(others) > 1 and len(others) == len(tops) - 1:
        return alike
    flat = [top for top in alike if depths[top] == 1]
    # `train` and `test` beside one more folder of files, such as `unlabelled`, are splits without labels.
    return [] if len(others) == 1 and {"train"} < {tops[top] for top in flat} else flat


def _class_spellings(folders: Sequence[tuple[str | None, str]], source: Path | None) -> dict[str, str]:
    """The class of each folder name, given each file's split and class folder. `Cat` and `cat` are one class."""
    spellings, usual = Spellings(), dict[str, str]()
    for is_held_out in (False, True):  # the spelling of the train split wins
        names = [name for split, name in folders if (split in ("val", "test")) == is_held_out]
        usual |= zip(names, spellings.unify(names, source), strict=True)
    # Single letters keep their case, unless no split has both.
    present = {(split, usual[name]) for split, name in set(folders)}
    if len({(split, name.lower()) for split, name in present}) == len(present):
        first = {name.lower(): name for _, name in sorted(present, key=lambda pair: (pair[0] == "train", pair[1]))}
        return {name: first[spelled.lower()] for name, spelled in usual.items()}
    return usual


def _beside_splits(root: Path, chains: Collection[tuple[str | None, Folders]]) -> list[str]:
    """The folders that lie beside split folders. One that is laid out like a split is refused."""
    if not any(split for split, _ in chains):
        return []
    classes = {chain[0] for split, chain in chains if split and chain}
    beside = sorted(chain for split, chain in chains if chain and not split)
    if alike := [chain for chain in beside if classes.intersection(chain[1:2])]:
        raise AugencError(
            f"data.path: {root / alike[0][0]} holds class folders, like the splits beside it, but its name is no "
            "split's. Rename it to train, val or test, or move it away."
        )
    return sorted({chain[0] for chain in beside})


def shared_levels(chains: Collection[Folders]) -> int:
    """How many levels at the top hold a single folder, with more folders in it."""
    level = 0
    while len({c[level] for c in chains if len(c) > level}) == 1 and any(len(c) > level + 1 for c in chains):
        level += 1
    return level


def _likeliest_level(chains: Collection[Folders]) -> ClassLevel:
    """The first level at which the folders differ, unless they number something and the classes recur in each."""
    level = shared_levels(chains)
    upper = sorted({chain[level] for chain in chains if len(chain) > level})
    pairs = {chain[level : level + 2] for chain in chains if len(chain) > level + 1}
    lower = sorted({name for _, name in pairs})
    if len(lower) > 1 and len(pairs) >= 1.5 * len(lower) and not (_are_numbered(lower) and not _are_numbered(upper)):
        recur = f"the folders {_some(lower)} recur within {_some(upper)}"
        if all(map(_may_be_portion, upper)) or (
            _are_numbered(upper) and not _are_numbered(lower) and not upper[0].isdigit()
        ):
            return ClassLevel(level + 2, recur)
        return ClassLevel(level + 1, f"{recur}, so either may be the classes", is_ambiguous=True)
    if odd := [name for name in upper if _may_be_portion(name)]:
        return ClassLevel(level + 1, f"{_some(odd)} may be splits or batches rather than classes")
    if level and len(upper) > 1:
        return ClassLevel(level + 1, "the folder above them holds all classes")
    return ClassLevel(level + 1 if len(upper) > 1 else len(upper))


def _are_numbered(names: Collection[str]) -> bool:
    return len({re.sub(r"\d+", "0", name) for name in names}) == 1


def _may_be_portion(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(SPLIT_NAMES.keys() & words or re.fullmatch(_PORTION, name.lower()))


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")


class NotFound(AugencError):
    """No folder holds the public data set that was looked for."""


def locate(root: Path, patterns: str | Sequence[str], title: str, prefer: str = "*") -> Path:
    """Find a public data set: the shallowest folder in which a pattern matches; of several, the one like `prefer`."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    level = [root] if root.is_dir() else []
    for _ in range(SEARCHED_DEPTH + 1):
        if found := [folder for folder in level if any(any(folder.glob(pattern)) for pattern in patterns)]:
            found = [folder for folder in found if folder.match(prefer)] or found
            if len(found) > 1:
                raise AugencError(
                    f"data.path: both {found[0]} and {found[1]} look like {title}. Name a folder with one."
                )
            return found[0]
        level = sorted(child for folder in level for child in _subfolders(folder))
    raise NotFound(
        f"data.path: cannot find {title} in {root}: nothing matches {patterns[0]} within {SEARCHED_DEPTH} levels. "
        "Name the folder that its download unpacks to, with --set data.path=..."
    )


def _subfolders(folder: Path) -> list[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        return []
    with os.scandir(folder) as entries:
        return [Path(e.path) for e in entries if e.is_dir() and not e.name.startswith((".", "__MACOSX"))]
