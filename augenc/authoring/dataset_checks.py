"""The conformance checks of a data set."""

from functools import cached_property
from itertools import combinations

import torch
from torch import Tensor

from augenc.authoring.checks import Case, Checks, NotApplicable, options_survive_json, require, some
from augenc.data.arrays import Memory
from augenc.data.dataset import Corpus, Dataset
from augenc.data.opening import with_guesses
from augenc.data.samples import Samples
from augenc.data.target import UNLABELLED, Classes
from augenc.plugin.component import InputSpec
from augenc.plugin.windows import covering_windows, inside
from augenc.seeds import seeded_globals
from augenc.setup.names import SPLITS

READ_PER_SPLIT = 8

CHECKS = Checks()
check = CHECKS.add


class DataCase(Case):
    def dataset(self) -> Dataset:
        if self.component is Memory:
            raise NotApplicable("it stands for data that is passed in Python")
        return with_guesses(self.component(self.options, self.registry))

    @cached_property
    def corpus(self) -> Corpus:
        return self.dataset().open()


def _parts(corpus: Corpus) -> dict[str, Samples]:
    return {**corpus.splits, "pretraining": corpus.pretraining}


def _read_some(samples: Samples, spec: InputSpec) -> Tensor:
    rows = torch.linspace(0, len(samples) - 1, min(len(samples), READ_PER_SPLIT)).long()
    lengths = samples.lengths[rows]
    return samples.read(rows, inside(covering_windows(lengths, spec, 1), lengths))[0]


def _summary(samples: Samples, spec: InputSpec) -> tuple[object, ...]:
    values = _read_some(samples, spec).numpy().tobytes() if len(samples) else b""
    return samples.ids, samples.labels.tolist(), samples.subjects.tolist(), samples.digests.tolist(), values


@check
def opens(case: DataCase) -> None:
    """It opens with three splits and something to train on, and has one of everything per sample."""
    corpus = case.corpus
    require(set(corpus.splits) == set(SPLITS), f"Its splits are {some(corpus.splits)}. Give {some(SPLITS)}, if empty.")
    require(len(corpus.pretraining), "It has no samples to pre-train on. Check the path and the splits.")
    for split, samples in _parts(corpus).items():
        for name in ("lengths", "labels", "paths", "subjects", "digests"):
            count = len(getattr(samples, name))
            require(count == len(samples), f"{split} has {len(samples)} samples but {count} {name}. Give one for each.")


@check
def labels(case: DataCase) -> None:
    """Labels are indices into distinct classes, or -1."""
    if not isinstance(target := case.corpus.target, Classes):
        raise NotApplicable("its target is not classes")
    classes = target.names
    require(len(set(classes)) == len(classes), f"A class is listed twice in: {some(classes)}. List each once.")
    for split, samples in _parts(case.corpus).items():
        require(samples.labels.dtype == torch.long, f"The labels are {samples.labels.dtype}. Give them as torch.long.")
        wrong = sorted(set(samples.labels.tolist()) - {UNLABELLED, *range(len(classes))})
        require(
            not wrong,
            f"{split} has the labels {some(wrong)}, but there are {len(classes)} classes. Count from 0, and give "
            f"{UNLABELLED} to a sample without one.",
        )


@check
def shapes(case: DataCase) -> None:
    """Samples are finite, and shaped as its `spec` says."""
    spec, early = case.corpus.spec, case.dataset().spec()
    require(
        (early.modality, early.sample_shape) == (spec.modality, spec.sample_shape),
        f"`spec` gives {early.modality} {list(early.sample_shape)}, but `open` gives {spec.modality} "
        f"{list(spec.sample_shape)}. Return the same from both.",
    )
    modality = spec.handler
    fixed = len(modality.axes) - 2 * modality.has_pixels  # frames are read at any size, and cut to `spec.size` later
    for split, samples in _parts(case.corpus).items():
        if len(samples):
            x = _read_some(samples, spec)
            require(
                x.dim() == 1 + len(modality.axes) and x.shape[1 : 1 + fixed] == spec.sample_shape[:fixed],
                f"A batch of {split} is {list(x.shape)}, but its spec has samples of {list(spec.sample_shape)}. "
                f"Read them as {modality.layout}, or correct the spec.",
            )
            require(x.isfinite().all(), f"Samples of {split} hold NaN or infinity. Fill the gaps, or leave those out.")


@check
def opens_alike(case: DataCase) -> None:
    """Opened again, it has the same classes, and the same samples in the same order."""
    with seeded_globals("again"):
        first, second = case.corpus, case.dataset().open()
    advice = "so a run cannot be repeated or resumed. Sort what you list, and draw from options.split_seed alone."
    require(first.target == second.target, f"Opened again, it has other classes, {advice}")
    for (split, samples), again in zip(_parts(first).items(), _parts(second).values(), strict=True):
        require(
            _summary(samples, first.spec) == _summary(again, second.spec), f"Opened again, {split} differs, {advice}"
        )


@check
def splits_are_apart(case: DataCase) -> None:
    """No sample or subject is in two splits, and none of the test split is pre-trained on."""
    parts = _parts(case.corpus)
    for one, other in (*combinations(SPLITS, 2), ("pretraining", "test")):
        subjects = set(parts[one].subjects.tolist()) & set(parts[other].subjects.tolist()) - {""}
        for what, shared in (("subjects", subjects), ("samples", set(parts[one].ids) & set(parts[other].ids))):
            require(
                not shared,
                f"The {what} {some(sorted(shared))} are in both {one} and {other}, so scores will be too high. "
                "Keep each in one split.",
            )


@check
def test_is_withheld(case: DataCase) -> None:
    """`open(test=False)` leaves the test split empty, and the others as they are."""
    corpus = case.dataset().open(test=False)
    require(not len(corpus.splits["test"]), "open(test=False) returned test samples. Leave that split empty.")
    for split in ("train", "val"):
        require(
            corpus.splits[split].digests.equal(case.corpus.splits[split].digests),
            f"open(test=False) changes the {split} split. Assign the splits first, then drop the test samples.",
        )


check(options_survive_json)
