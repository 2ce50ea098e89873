"""`augenc suggest`: the samples most worth labelling next."""

import logging
from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from torch import Tensor

from augenc.config.resolve import ConfigLike
from augenc.config.tables import Overrides
from augenc.data.arrays import Arrays
from augenc.data.relabelling import read_labels, spans_of
from augenc.data.samples import Samples
from augenc.data.segments import TOLERANCE
from augenc.errors import AugencError, require_positive
from augenc.files import PathLike, as_paths
from augenc.labelling.choice import choose, outputs_from
from augenc.labelling.pool import MINUTES, Origin, Pool, Row
from augenc.labelling.sheets import MOST_ON_A_PAGE, Sheets

log = logging.getLogger("augenc")

MOST = 10_000


def suggest(
    source: ConfigLike | Arrays,
    count: int,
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
    """Choose the unlabelled samples most worth labelling: typical ones at first, and later uncertain ones.

    Each row has the `path`, a `start` and an `end` for a part of a file, an empty `label`, and a `guess`.

    Args:
        source: A run, or a model with `data`. Files, arrays or a config are first pre-trained on for `minutes`.
        count: How many samples.
        out: A `.csv` file to write them to. Fill in its labels, and give it to `fit` as `labels`.
        overrides: As with `--set`.
        labels: The lists of labels so far. No labelled sample is chosen again.
        page: An `.html` file to write, on which to label them.
        data: With a run, a model or a config: the files or arrays to choose from.
        minutes: Of pre-training, if the source is neither a run nor a model.
        offline: Then use no pretrained model, so that nothing is downloaded.
        force: Replace `out` and `page` even if augenc did not write them, or they have changed since.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that a run lists are not.
    """
    require_positive("--minutes", minutes)
    if not 0 < count <= (most := MOST_ON_A_PAGE if page else MOST):
        raise AugencError(f"--count is {count:,}. Give from 1 to {most:,}{' for a page' * bool(page)}.")
    origin = Origin(source, data, overrides, minutes, offline, device, list(plugins))
    sheets = Sheets(out, page, force, origin, lists := as_paths(labels))
    with origin.opened(read_labels(lists), sheets.claim) as pool:
        samples = Samples.concat([pool.corpus.splits[name] for name in ("train", "val")])
        is_known = samples.target.is_labelled(samples.labels)
        is_known |= pool.model.has_learned(samples) if pool.model and samples.starts is None else False
        if not (is_free := _apart_from(samples, is_known, pool)).any():
            raise AugencError(
                f"All {len(samples):,} samples have a label, so there is none to suggest. Add files without one. If "
                "their folders are not classes, set data.label_level = 0."
            )
        features, target = pool.features(readouts := pool.readouts(samples)), samples.target
        if pool.model and set(target.names) <= set(pool.model.target.names):
            outputs, target = cast(Tensor | None, pool.model.outputs_of(readouts).cpu()), pool.model.target
        else:
            outputs = outputs_from(features, samples.labels, target)
        doubt = None if outputs is None else target.doubt(outputs)
        chosen = choose(features, is_known, is_free, doubt, count, pool.config.train.seed)
        if len(chosen) < count:
            log.warning(f"There are only {len(chosen):,} different samples without a label.")
        guesses = [""] * len(chosen) if outputs is None else target.guesses(target.estimates(outputs[chosen]))
        samples = samples.subset(chosen)
        rows = [row | {"label": "", "guess": guess} for row, guess in zip(pool.rows(samples), guesses, strict=True)]
        sheets.write(rows, samples, pool.corpus.spec, target, "Label")
    return rows


def _apart_from(samples: Samples, is_known: Tensor, pool: Pool) -> Tensor:
    """Which samples neither overlap a known one in its file nor are a copy of one, [N]."""
    known, spans = is_known.numpy(), spans_of(samples, pool.corpus.spec)
    is_free = ~known
    if samples.starts is None:  # windows share the digest of their recording
        is_free &= ~np.isin(samples.digests.numpy(), samples.digests.numpy()[known])
    for rows in (rows for rows in samples.rows_by_path().values() if len(rows) > 1 and not known[rows].all()):
        for start, end in spans[rows[known[rows]]]:
            is_free[rows] &= np.minimum(spans[rows, 1], end) - np.maximum(spans[rows, 0], start) < TOLERANCE
    return torch.from_numpy(is_free)
