"""`augenc audit`: the labels most likely wrong, with copies and outliers."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from augenc.config.resolve import ConfigLike
from augenc.config.tables import Overrides
from augenc.data.arrays import Arrays
from augenc.data.relabelling import read_labels, spans_of
from augenc.data.samples import Samples
from augenc.data.splits import Fold, make_folds
from augenc.data.target import Target
from augenc.errors import AugencError, require_positive
from augenc.evaluation.copies import CopyFinder
from augenc.files import PathLike, as_paths
from augenc.fitting.calibration import best_temperature
from augenc.fitting.candidates import PROBE_DECAYS
from augenc.fitting.estimators import Ridge
from augenc.fitting.novelty import Novelty
from augenc.inference.checking import Check
from augenc.labelling.pool import MINUTES, Origin, Pool, Row
from augenc.labelling.sheets import Sheets

FOLDS = 5
SUSPECT = 0.75  # a sample with a higher score teaches nothing in the second pass
FAR_OUT = 3  # an outlier lies so many interquartile ranges beyond the upper quartile
SHOWN_SUSPECTS, SHOWN_OTHERS = 150, 50


def audit(
    source: ConfigLike | Arrays,
    out: PathLike | None = None,
    overrides: Overrides = (),
    *,
    labels: PathLike | Iterable[PathLike] = (),
    page: PathLike | None = None,
    data: ConfigLike | Arrays | None = None,
    minutes: float = MINUTES,
    offline: bool = False,
    force: bool = False,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
) -> list[Row]:
    """Rank the labelled samples by how likely their label is wrong, worst first.

    Each row has the `path`, a `start` and an `end` for a part of a file, the `label`, and the `guess` of a model
    that has not seen it. The `score` is above 0.5 where the guess is the likelier, or a number lies outside its 90%
    interval. A `note` marks copies and outliers.

    Args:
        source: A run, or a model with `data`. Files, arrays or a config are first pre-trained on for `minutes`.
        out: A `.csv` file to write them to.
        overrides: As with `--set`.
        labels: Lists with a `path` and a `label`, which replace the data's own.
        page: An `.html` file to write, on which to correct the worst.
        data: With a run, a model or a config: the labelled files or arrays.
        minutes: Of pre-training, if the source is neither a run nor a model.
        offline: Then use no pretrained model, so that nothing is downloaded.
        force: Replace `out` and `page` even if augenc did not write them, or they have changed since.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that a run lists are not.
    """
    require_positive("--minutes", minutes)
    origin = Origin(source, data, overrides, minutes, offline, device, list(plugins))
    sheets = Sheets(out, page, force, origin, lists := as_paths(labels))
    with origin.opened(read_labels(lists), sheets.claim) as pool:
        samples = Samples.concat(list(pool.corpus.splits.values())).labelled()
        folds = audit_folds(samples)
        if not samples.target.can_be_learned(samples.labels) or not folds:
            raise AugencError(
                "An audit needs several labels, of at least two classes or values. Give a list of them as --labels."
            )
        if count := int(pool.remembered(samples).sum()):
            raise AugencError(
                f"The encoder has learned {count:,} of these labels, and would repeat their mistakes. Name the data "
                "alone, or a run of `augenc pretrain`."
            )
        features = pool.features(readouts := pool.readouts(samples))
        notes = _notes(pool, samples, features, folds)
        if pool.model and len(pool.model.learned) and not pool.model.has_learned(samples).any():
            target, labels = pool.model.target.adopted(samples.target, samples.labels)
            notes = list(compress(notes, target.is_labelled(labels).tolist()))
            check = Check.on(pool.model, samples, {}, readouts)
            samples, estimates = check.samples, check.estimates
        else:
            estimates, target = held_out_estimates(features, samples.labels, samples.target, folds)
        places, found = list(pool.rows(samples)), []
        for rows in _stretches(samples, pool):
            estimate, label, middle = (
                estimates[rows].mean(dim=0, keepdim=True),
                samples.labels[rows[:1]],
                rows[len(rows) // 2],
            )
            row = places[rows[0]] | {key: places[rows[-1]][key] for key in places[rows[-1]].keys() & {"end"}}
            row |= {"label": target.texts(label)[0], "guess": target.guesses(estimate)[0]}
            row |= {"score": round(float(target.suspicion(estimate, label)), 4), "note": notes[middle]}
            found.append((row, middle))
        found.sort(key=lambda each: -each[0]["score"])
        others = [each for each in found[SHOWN_SUSPECTS:] if each[0]["note"]][:SHOWN_OTHERS]
        shown, middles = zip(*found[:SHOWN_SUSPECTS], *others, strict=True)
        ranked = [row for row, _ in found]
        sheets.write(ranked, samples.subset(np.array(middles)), pool.corpus.spec, target, "Check the labels", shown)
    return ranked


def audit_folds(samples: Samples) -> list[Fold]:
    """Windows of one recording would share a mistake, so they stay together. Subjects need not."""
    groups = (
        np.full(len(samples), "", object) if samples.copies is None or samples.segments is not None else samples.copies
    )
    groups = groups if samples.starts is None else samples.digests.numpy().astype(str)
    return make_folds(groups, samples.target.strata(samples.labels), FOLDS)


def held_out_estimates(features: Tensor, labels: Tensor, target: Target, folds: list[Fold]) -> tuple[Tensor, Target]:
    """Estimates [N, K] by a ridge on the other folds, without their own suspects; and the calibrated target."""
    ridge, is_trusted = Ridge(target, PROBE_DECAYS, balance=target.balance), np.ones(len(labels), bool)
    for _ in range(2):
        outputs = torch.zeros(len(PROBE_DECAYS), len(labels), target.width)
        for fit, held in folds:
            fit = fit[is_trusted[fit]] if is_trusted[fit].any() else fit
            for probe in ridge.path(features[fit], labels[fit]):
                outputs[PROBE_DECAYS.index(probe.decay), held] = probe(features[held])
        tempered = torch.stack([each / best_temperature(each, labels, target) for each in outputs])
        best = tempered[target.errors(tempered, labels).mean(dim=1).argmin()]
        estimates, target = target.estimates(best), target.calibrated(best, labels)
        is_trusted = (target.suspicion(estimates, labels) < SUSPECT).numpy()
    return estimates, target


def _notes(pool: Pool, samples: Samples, features: Tensor, folds: list[Fold]) -> list[str]:
    notes, distances = np.full(len(samples), "", object), torch.full((len(samples),), torch.nan)
    strata = torch.from_numpy(samples.target.strata(samples.labels))
    for fit, held in folds:
        distances[held] = Novelty.held_out(*((features[rows], strata[rows]) for rows in (fit, held)))
    low, high = distances.nanquantile(torch.tensor([0.25, 0.75]))
    notes[(distances > (high + FAR_OUT * (high - low)).clamp(max=distances.nanquantile(0.99))).numpy()] = "outlier"
    if samples.starts is not None:  # neighbouring windows overlap
        return notes.tolist()
    finder, names, first = CopyFinder(pool.corpus, pool.config, pool.registry), samples.paths, dict[object, int]()
    for fit, held in make_folds(np.arange(len(samples)).astype(str), strata.numpy(), FOLDS):
        originals = finder.originals(samples.subset(held), samples.subset(fit)).numpy()
        notes[held[originals >= 0]] = [f"copy of {names[fit[row]]}" for row in originals[originals >= 0]]
    for row, name in enumerate(() if samples.copies is None or samples.segments is not None else samples.copies):
        if name and (other := first.setdefault(name, row)) != row:
            notes[[row, other]] = f"copy of {names[other]}", f"copy of {names[row]}"
    return notes.tolist()


def _stretches(samples: Samples, pool: Pool) -> Iterator[np.ndarray]:
    """The rows that one label was given for: a sample, or the windows of an unbroken stretch."""
    if samples.starts is None:
        return iter(np.arange(len(samples))[:, None])
    order = samples.keys.argsort().numpy()
    spans, labels, digests = (
        spans_of(samples, pool.corpus.spec)[order],
        samples.target.codes(samples.labels)[order],
        samples.digests[order],
    )
    breaks = (spans[1:, 0] > spans[:-1, 1] + 1e-6) | (np.diff(labels) != 0) | (digests[1:] != digests[:-1]).numpy()
    return iter(np.split(order, np.flatnonzero(breaks) + 1))
