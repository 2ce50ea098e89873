"""Which samples a protocol fits on, tunes on and scores, and what a reader of the score must know about that."""

import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from augenc.data.dataset import Corpus
from augenc.data.samples import Samples
from augenc.data.splits import linked_groups, make_folds
from augenc.errors import AugencError
from augenc.evaluation.copies import CopyFinder
from augenc.fitting.tuning import held_out_folds
from augenc.runs.run import Run
from augenc.setup.names import SPLITS

log = logging.getLogger("augenc")

VAL_AND_SUBJECT_FOLDS = "val+folds"  # a steadier `val`: known subjects of the train split take turns to be scored too
TEST_ALONE = "test alone"  # as `test`, but never cross-validated: for comparing with a run that cannot be
FEWEST_TEST_GROUPS = 3  # with two, Student's t is 12.7, and an interval spans most of the scale
MOST_FOLDS = 5


class NothingToScore(AugencError):
    """Every sample of a split is known from training."""


class Division(NamedTuple):
    """The samples to fit on, to tune on, and to score."""

    train: Samples
    val: Samples
    test: Samples


def reads_test(split: str) -> bool:
    return split in ("test", TEST_ALONE)


def divide(
    run: Run, corpus: Corpus, split: str, needs_labels: bool, finder: CopyFinder
) -> tuple[list[Division], dict[str, Any]]:
    """The divisions whose scores are pooled, and the facts that go with each result: its `split` and so on."""
    parts = [corpus.splits[name] for name in SPLITS]
    train, val, test = (part.labelled() if needs_labels or corpus.has_labels else part for part in parts)
    if needs_labels:
        require_labels(corpus)
    if needs_labels and corpus.is_all_train:
        divisions, found = fit_to_score(run, corpus, _validation(corpus, train, val, True), "held-out", finder)
        return divisions, {"split": "all", "cross_validated": len(divisions)} | found
    facts: dict[str, Any] = {"split": (scored := "test" if reads_test(split) and len(test) else "val")}
    if scored == "test":
        divisions = [Division(train, val, test)]
        if split == "test" and needs_labels and (folds := _cross_validation(run, corpus, divisions[0])):
            divisions, facts["cross_validated"] = folds, len(folds)
    else:
        if reads_test(split):
            log.warning("The data has no labelled test split, so these scores are on validation data.")
        # Without groups, a scored sample's neighbours may be among those fitted on, so `val` alone is the truer score.
        in_turns = split == VAL_AND_SUBJECT_FOLDS and len(set(train.groups)) > 1 and all(train.groups)
        divisions = _validation(corpus, train, val, in_turns)
    divisions, found = fit_to_score(run, corpus, divisions, scored, finder if needs_labels else None)
    return divisions, facts | found


def _validation(corpus: Corpus, train: Samples, val: Samples, in_turns: bool) -> list[Division]:
    """Score `val` if it has samples, or else a part of `train`; `in_turns` scores every part of it besides."""
    nothing = train.subset(torch.arange(0))
    divisions = [Division(train, nothing, val)] if len(val) else []
    if in_turns or not divisions:
        divisions += [Division(fit, nothing, held) for fit, held in held_out_folds(train, corpus.target, in_turns)]
    if not divisions:
        raise NothingToScore("The data has too few samples to hold any out for scoring. Add some.")
    return divisions


def fit_to_score(
    run: Run | None, corpus: Corpus, divisions: list[Division], scored: str, finder: CopyFinder | None
) -> tuple[list[Division], dict[str, Any]]:
    """Describe the divisions. With a `finder`, first leave out the scored samples that training already knows."""
    facts: dict[str, Any] = {}
    if finder:
        divisions, facts["copies"] = _without_copies(divisions, finder, scored)
        divisions = _without_learned_labels(run, divisions, scored) if run else divisions
    if corpus.has_labels:
        facts["unknown_class"] = _count_unknown_classes(divisions, corpus, scored)
    facts |= _overlap(run, divisions)
    return divisions, {key: value for key, value in facts.items() if value}


def require_labels(corpus: Corpus) -> None:
    if not corpus.has_labels:
        raise AugencError(
            "The train split needs labels of at least two classes, or different numbers or tags. Add class folders or "
            "a `label` column, name another column as data.label_column, give a list of labels as --labels, or name "
            "labelled files as --data. Arrays take `labels=`."
        )


def _cross_validation(run: Run, corpus: Corpus, split: Division) -> list[Division]:
    """Folds that test every group once, if an automatic split tests too few of them; otherwise none."""
    if not corpus.automatic_split:
        return []
    samples = Samples.concat(split)
    names = samples.groups.tolist()
    groups = np.array(names if samples.segments is None else linked_groups(names, samples.paths.tolist()))
    tested, others = set(groups[-len(split.test) :]), set(groups[: -len(split.test)])
    is_by_group = "" not in tested and tested.isdisjoint(others) and (all(split.test.subjects) or "" not in others)
    if not is_by_group or len(tested) >= FEWEST_TEST_GROUPS or len(run.unseen(samples)) < len(samples):
        return []
    if len(set(groups) - {""}) < 2:
        return []
    folds = make_folds(groups, corpus.target.strata(samples.labels), MOST_FOLDS, stratify_groups=True)
    return [Division(samples.subset(fit), samples.subset(fit[:0]), samples.subset(held)) for fit, held in folds]


def _without_copies(divisions: Sequence[Division], finder: CopyFinder, scored: str) -> tuple[list[Division], int]:
    """The divisions without copies of their training samples, and how many samples are not scored for that."""
    kept, count, example = [], 0, ""
    for train, val, test in divisions:
        originals = finder.originals(test, train)
        if copies := (originals >= 0).nonzero()[:, 0].tolist():
            count += len(copies)
            example = example or f"{_name(test, copies[0])} and {_name(train, int(originals[copies[0]]))}"
        if len(copies) < len(test):
            kept.append(Division(train, finder.without_copies(val, train), test.subset(originals < 0)))
    if not kept:
        raise NothingToScore(
            f"All {count:,} {scored} samples are copies of training samples, such as {example}, so a score would mean "
            "nothing. Remove the copies, or choose other samples to score with data.test_subjects or data.folds."
        )
    if count:
        log.warning(f"{count:,} {scored} samples have a copy in train and are not scored, such as {example}.")
    return kept, count


def _name(samples: Samples, row: int) -> str:
    return str(samples.ids[row]) if samples.reach is None else f"a window of {samples.paths[row]}"


def _without_learned_labels(run: Run, divisions: list[Division], scored: str) -> list[Division]:
    """An encoder can remember the labels that it trained on, so it would score well on them even if they were noise."""
    kept, left_out = [], 0
    for train, val, listed in divisions:
        test = run.unseen(listed)
        left_out += len(listed) - len(test)
        if len(test):
            kept.append(Division(train, val, test))
    if not kept:
        raise NothingToScore(
            f"{run.path} trained on the labels of all {left_out} samples that would be scored as the {scored} split, "
            "so the score would mean nothing. Score a split that it has not seen, or train again with "
            "--set data.val_share=0.2 to hold one out."
        )
    if left_out:
        log.warning(f"{left_out} {scored} samples are not scored, since the run trained on their labels.")
    return kept


def _count_unknown_classes(divisions: Sequence[Division], corpus: Corpus, scored: str) -> int:
    """Count the scored samples of classes that their training samples lack, and name those classes."""
    target = corpus.target
    unknown = torch.cat([test.labels[~target.are_learnable(train.labels, test.labels)] for train, _, test in divisions])
    if len(unknown):
        names = ", ".join(target.texts(unknown.unique(dim=0)[:8]))
        log.warning(
            f"No class of the {scored} split ({names}) is in the train split, so every score is 0. Check the labels."
            if len(unknown) == sum(len(division.test) for division in divisions)
            else f"The {scored} split has classes that the train split lacks, which score 0: {names}."
        )
    return len(unknown)


def _overlap(run: Run | None, divisions: Sequence[Division]) -> dict[str, Any]:
    """What keeps the scored samples apart from the training samples, and what they have in common."""
    tested = Samples.concat([division.test for division in divisions])
    shared = {name for train, _, test in divisions for name in {*train.subjects} & {*test.subjects} if name}
    if all(tested.subjects) and not shared and all(any(division.train.subjects) for division in divisions):
        kind = "split by subject"
    elif not os.path.exists(tested.paths[0]):
        kind = "split by sample"  # of arrays
    elif any({*train.paths} & {*test.paths} for train, _, test in divisions):
        kind = "split within files"
    else:
        kind = "split by file"
    seen = run.trained_on(tested) if run and run.saved_step() else None
    return {
        "split_kind": kind,
        "subjects": len({*tested.subjects} - {""}),
        "shared_subjects": len(shared),
        "pretrained_on": 0 if seen is None else int(seen.sum()),
    }
