"""Which samples a protocol fits on, tunes on and scores."""

import logging
from typing import NamedTuple

import torch
from torch import Tensor

from augenc.data.corpus import Corpus, Samples
from augenc.data.splits import SPLITS
from augenc.errors import AugencError
from augenc.evaluation.protocol import held_out_folds
from augenc.runs.run import Run

log = logging.getLogger("augenc")

VAL_AND_SUBJECT_FOLDS = "val+folds"  # a steadier `val`: known subjects of the train split take turns to be scored too


class Division(NamedTuple):
    train: Samples
    val: Samples
    test: Samples

    @property
    def of_unknown_class(self) -> Tensor:
        """Which of the samples to score no classifier can get right, [N]."""
        return ~torch.isin(self.test.labels, self.train.labels)


def divide(run: Run, corpus: Corpus, split: str, needs_labels: bool) -> tuple[list[Division], str]:
    """The divisions to average over, and the name of the split that they score."""
    parts = [corpus.splits[name] for name in SPLITS]
    train, val, test = (part.labelled() if needs_labels or corpus.has_labels else part for part in parts)
    nothing = train.subset(torch.arange(0))
    if needs_labels:
        require_labels(corpus)
    scored = "test" if split == "test" and len(test) else "val"
    if split == "test" and scored != split:
        log.warning("The data has no labelled test split, so these scores are on validation data.")
    # Without subjects, near copies of a scored sample may be among those fitted on, so `val` alone is the truer score.
    in_turns = split == VAL_AND_SUBJECT_FOLDS and len(set(train.subjects)) > 1 and all(train.subjects)
    divisions = []
    if scored == "test" or len(val):
        divisions = [Division(train, val, test) if scored == "test" else Division(train, nothing, val)]
        _warn_of_unknown_classes(divisions[0], corpus, scored)
        warn_if_trained_on(run, corpus.splits[scored], scored)
    if in_turns or not divisions:
        divisions += [Division(fit, nothing, held) for fit, held in held_out_folds(train, every=in_turns)]
    return _without_learned_labels(run, divisions, scored) if needs_labels else divisions, scored


def require_labels(corpus: Corpus) -> None:
    if not corpus.has_labels:
        raise AugencError(
            "A classifier needs labels of at least two classes in the train split. Add class folders or a `label` "
            "column, or point at labelled data with --set data.path=... Arrays take `labels=`."
        )


def _warn_of_unknown_classes(division: Division, corpus: Corpus, scored: str) -> None:
    unknown = division.of_unknown_class
    if corpus.has_labels and unknown.any():
        names = ", ".join(corpus.classes[k] for k in division.test.labels[unknown].unique()[:8].tolist())
        log.warning(
            f"No class of the {scored} split ({names}) is in the train split, so every score is 0. Check the labels."
            if unknown.all()
            else f"The {scored} split has classes that the train split lacks, which score 0: {names}."
        )


def warn_if_trained_on(run: Run, samples: Samples, scored: str) -> bool:
    """Without their labels; those whose labels it trained on are not scored at all."""
    if (seen := run.trained_on(samples)) is None or not run.saved_step():
        return False
    learned = run.saw_labels_of(samples)
    if count := int((seen if learned is None else seen & ~learned).sum()):
        log.warning(
            f"The run trained on {count} of the {len(seen)} {scored} samples, so scores are too high. "
            "The split has changed since, or the data holds duplicates."
        )
    return count > 0


def unseen(run: Run, samples: Samples) -> Samples:
    """Those whose labels the run has not trained on."""
    learned = run.saw_labels_of(samples)
    return samples if learned is None else samples.subset(~learned)


def _without_learned_labels(run: Run, divisions: list[Division], scored: str) -> list[Division]:
    """An encoder can remember the labels that it trained on, so it would score well on them even if they were noise."""
    kept, left_out = [], 0
    for train, val, listed in divisions:
        test = unseen(run, listed)
        left_out += len(listed) - len(test)
        if len(test):
            kept.append(Division(train, val, test))
    if not kept:
        raise AugencError(
            f"{run.path} trained on the labels of all {left_out} samples that would be scored as the {scored} split, "
            "so the score would mean nothing. Score a split that it has not seen, or train again with "
            "--set data.val_share=0.2 to hold one out."
        )
    if left_out:
        log.warning(f"{left_out} {scored} samples are not scored, since the run trained on their labels.")
    return kept
