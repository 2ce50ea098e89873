"""Labels that come from lists of their own, as with `--labels`."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch

from augenc.data.dataset import Corpus, Dataset
from augenc.data.listing import ListOptions, list_items, list_keys
from augenc.data.samples import Samples
from augenc.data.segments import TOLERANCE, WHOLE, Segment
from augenc.data.target import Target, kind_of
from augenc.errors import AugencError
from augenc.files import PathLike, as_paths
from augenc.plugin.component import InputSpec
from augenc.setup.names import Spellings
from augenc.setup.targets import target_keys

Labels = Mapping[tuple[str, Segment], str]  # by a file's real path, and the part of it
NO_LABELS: Labels = {}

COVERED = 0.9  # a span labels a sample if it holds this share of it


def read_labels(lists: PathLike | Iterable[PathLike]) -> Labels:
    """The labels in lists with a `path` and a `label`. An empty label says nothing, and a later list wins."""
    found: dict[tuple[str, Segment], str] = {}
    for file in as_paths(lists):
        if not file.is_file():
            raise AugencError(f"--labels: there is no file {file}. Name a CSV with the columns path and label.")
        options = ListOptions(find_groups=False, sibling_lists=False)
        guessed = list_keys(file, options, lambda path: None, for_init=True)
        keys = {key: value for key, (value, _) in guessed.items()}
        if isinstance(keys.get("label_column", ""), str):  # the data says what a lone column's cells mean
            keys.pop("target", None)
        items = list_items(file, options.model_copy(update=keys))
        if not any(item.label for item in items):
            raise AugencError(f"--labels: {file} has no label. Fill in a column `label`.")
        for item in items:
            if item.label:
                found.pop(key := (os.path.realpath(item.path), item.segment), None)  # so that it comes last
                found[key] = re.sub(r"^'(?=[=+@-])", "", item.label)  # `write_csv` hides formulas so
    return found


def open_labelled(dataset: Dataset, labels: Labels, test: bool = True, in_spans: bool = False) -> Corpus:
    """Open a data set with these labels in place of its own.

    Long files are cut into spans if a label is for a part of one, or if `in_spans` asks for it.
    """
    automatic, parts = dataset.has_automatic_split(), defaultdict[str, list[Segment]](list)
    for path, segment in labels:
        parts[path] += [segment] * (segment != WHOLE)
    if in_spans or any(parts.values()):
        dataset = dataset.in_spans(parts)
    dataset.require_enough(corpus := dataset.open(test or bool(labels)))
    corpus = replace(corpus, automatic_split=automatic)
    if not (labels or in_spans):
        return corpus
    is_settled = corpus.target.width or getattr(dataset.options, "target", None)
    guessed = {key: value for key, (value, _) in target_keys(Counter(labels.values())).items()}
    kind = type(corpus.target) if is_settled else kind_of(guessed)
    corpus = _relabelled(replace(corpus, splits=_with_unlabelled_windows(corpus)), labels, kind)
    nothing = corpus.splits["test"].subset(torch.arange(0))
    return corpus if test else replace(corpus, splits=corpus.splits | {"test": nothing})


def spans_of(samples: Samples, spec: InputSpec) -> np.ndarray:
    """The start and the end of each sample in its file, in seconds, [N, 2]."""
    if samples.starts is not None:
        return samples.starts[:, None] + np.array([0, spec.span / (spec.rate or 1)])
    return np.tile(WHOLE, (len(samples), 1)) if samples.segments is None else samples.segments


def _with_unlabelled_windows(corpus: Corpus) -> dict[str, Samples]:
    """Of recordings that are labelled in part, the splits hold only those parts. Add the rest of the train split."""
    train, windows, span = corpus.splits["train"], corpus.pretraining, corpus.spec.span
    if train.starts is None or not len(train):
        return corpus.splits
    known = np.r_[-span, np.sort(train.keys.numpy()), np.inf]
    after = known.searchsorted(keys := windows.keys.numpy())
    rest = windows.subset(np.minimum(known[after] - keys, keys - known[after - 1]) >= span)
    rest = replace(rest, lengths=rest.lengths.clamp(max=span), reach=rest.lengths)
    return corpus.splits | {"train": Samples.concat([train, rest])}


def _relabelled(corpus: Corpus, labels: Labels, kind: type[Target]) -> Corpus:
    """A label holds for all the samples within its span. That of a part wins over that of the whole file."""
    samples, real, rows_of = (
        Samples.concat(list(corpus.splits.values())),
        os.path.realpath,
        defaultdict[str, list[int]](list),
    )
    for path, own in samples.rows_by_path().items():
        rows_of[real(path)] += own.tolist()
    texts, keys = np.array(corpus.target.texts(samples.labels), object), list(labels)
    labels = dict(zip(keys, kind.tidied(list(labels.values()), lambda row: f"--labels, {keys[row][0]}"), strict=True))
    spans, unknown = spans_of(samples, corpus.spec), []
    for path, (start, end) in sorted(labels, key=lambda key: key[1] != WHOLE):
        rows = np.array(rows_of.get(path, []), int)
        if (start, end) != WHOLE:
            first, last = spans[rows].T
            shared = np.minimum(last, end) - np.maximum(first, start)
            is_same = np.abs(spans[rows] - (start, end)).max(axis=1) < TOLERANCE
            # Listed segments may lie within one another, and each has a label of its own.
            rows = rows[is_same if is_same.any() else shared >= COVERED * (last - first)]
        texts[rows] = labels[path, (start, end)]
        unknown += [] if len(rows) else [(path, (start, end))]
    unreadable = {real(skipped.path) for skipped in corpus.skipped} - rows_of.keys()
    if unknown := [key for key in unknown if key[0] not in unreadable]:
        _refuse(unknown, unknown[0][0] in rows_of)
    target = kind.of(unified := kind.tidied(texts.tolist(), lambda row: "--labels", Spellings().unify))
    target = corpus.target if target == corpus.target else target
    parts = target.encode(unified).split([len(part) for part in corpus.splits.values()])
    splits = {
        name: replace(part, labels=own, target=target)
        for (name, part), own in zip(corpus.splits.items(), parts, strict=True)
    }
    return replace(corpus, target=target, splits=splits)


def _refuse(unknown: list[tuple[str, Segment]], is_file_known: bool) -> None:
    path, (start, end) = unknown[0]
    part = "" if (start, end) == WHOLE else f" from {start:g} to {end:g} s"
    fix = "Paths start from the list's own folder."
    if is_file_known:
        fix = "Give seconds from the start of the file, for a span that holds at least one window or listed segment."
    raise AugencError(
        f"--labels: {len(unknown):,} of the labelled rows are not samples of the data, such as {path}{part}. {fix}"
    )
