"""Labels that come from lists of their own, as with `--labels`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from augenc.data.dataset import Corpus
from augenc.data.listing import ListOptions, list_items, list_keys
from augenc.data.segments import WHOLE, Segment
from augenc.data.target import UNLABELLED, Classes
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.setup.names import Spellings

Key = tuple[str, Segment]  # a file's real path, and the part of it


def read_labels(lists: Iterable[PathLike]) -> dict[Key, str]:
    """The labels in lists with a `path` and a `label`. An empty label says nothing, and a later list wins."""
    found: dict[Key, str] = {}
    for file in map(Path, lists):
        if not file.is_file():
            raise AugencError(f"--labels: there is no file {file}. Name a CSV with the columns path and label.")
        options = ListOptions(find_groups=False, sibling_lists=False)
        guessed = list_keys(file, options, lambda path: None, for_init=True)
        items = list_items(file, options.model_copy(update={key: value for key, (value, _) in guessed.items()}))
        if not any(item.label for item in items):
            raise AugencError(f"--labels: {file} has no label. Fill in a column `label`.")
        found |= {(os.path.realpath(item.path), item.segment): item.label for item in items if item.label}
    return found


def relabelled(corpus: Corpus, labels: Mapping[Key, str]) -> Corpus:
    """The corpus with these labels in place of its own. A whole file's label holds for all its parts and windows."""
    real, used, texts = cache(os.path.realpath), set[Key](), []
    for samples in corpus.splits.values():
        segments = [WHOLE] * len(samples) if samples.segments is None else map(tuple, samples.segments.tolist())
        for path, segment, own in zip(samples.paths, segments, samples.labels.tolist(), strict=True):
            keys = [key for key in ((real(path), segment), (real(path), WHOLE)) if key in labels]
            used.update(keys)
            texts.append(labels[keys[0]] if keys else corpus.classes[own] if own != UNLABELLED else "")
    unreadable = {real(skipped.path) for skipped in corpus.skipped}
    if unknown := [key for key in labels if key not in used and key[0] not in unreadable]:
        path, (start, end) = unknown[0]
        part = "" if (start, end) == WHOLE else f" from {start:g} to {end:g} s"
        raise AugencError(
            f"--labels: {len(unknown):,} of the labelled rows are not samples of the data, such as {path}{part}. Paths "
            "start from the list's own folder. To label parts of files, give that list as the data."
        )
    texts = Spellings().unify(texts, None)
    target = Classes.of(texts)
    parts = target.encode(texts).split([len(samples) for samples in corpus.splits.values()])
    splits = {
        name: replace(samples, labels=own, target=target)
        for (name, samples), own in zip(corpus.splits.items(), parts, strict=True)
    }
    return replace(corpus, target=target, splits=splits)
