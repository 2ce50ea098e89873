"""`augenc search`: the files, or the moments in long files, that are most like a query."""

import heapq
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice, takewhile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from augenc.data.inputs import InputsLike
from augenc.data.samples import Samples
from augenc.data.segments import WHOLE
from augenc.data.source import FileSource, Source
from augenc.data.speed import seconds_spanned
from augenc.data.sweep import Sweep
from augenc.errors import AugencError
from augenc.evaluation.figures import require_picture_name
from augenc.files import PathLike
from augenc.fitting.model import Model
from augenc.fitting.sweep import Moments
from augenc.inference.model_folder import claim_beside, open_model
from augenc.inference.search_sheet import MOST_HITS, Hit, draw_sheet

LONG = 2  # times the duration of a training sample
SHRINKAGE = 5  # as if the gallery held this many more features at the origin
DIGITS = 6
TOUCHING = 1e-6  # seconds


def search(
    run: PathLike,
    query: InputsLike,
    data: InputsLike,
    top: int = 10,
    *,
    start: float | None = None,
    end: float | None = None,
    hop: float | None = None,
    sheet: PathLike | None = None,
    force: bool = False,
    source_rate: float | None = None,
    time_unit: str | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> list[Hit]:
    """Return the `path` and `similarity` of the best matches, with `start` and `end` in seconds inside long files.

    Args:
        run: A run folder, or a model from `augenc.fit`.
        query: One file, or one sample as an array.
        data: Where to look: the inputs of `embed`.
        top: The most hits to return.
        start: Use only the part of the query from this second on.
        end: And only up to this second.
        hop: Seconds between the moments of a long file. Default: a quarter of a training sample.
        sheet: A picture to write, with the query and the hits.
        force: Replace `sheet` even if augenc did not write it, or it has changed since.
        source_rate: As for `embed`.
        time_unit: As for `embed`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute, if the backbone or the modality comes from one.
        backbone: A module like the one that was trained, if that was your own.
    """
    if top < 1:
        raise AugencError(f"--top is {top}. Give 1 or more.")
    if sheet is not None:
        require_picture_name(Path(sheet))
    model = open_model(run, device, plugins, backbone, with_window=True)
    output = None if sheet is None else claim_beside(run, sheet, force, query, data)
    sweep = model.plan_sweep(hop, source_rate) if model.spec.handler.has_time or hop is not None else None
    is_bare = isinstance(query, np.ndarray | Tensor) and query.ndim == len(model.spec.handler.axes)
    asked = model.source([query] if is_bare else query, source_rate, time_unit)
    wanted = _query(model, asked, sweep, start, end, query if isinstance(query, str | os.PathLike) else "The query")
    gallery = model.source(data, source_rate, time_unit)
    hits = best_hits(wanted, _gallery(model, gallery, sweep), top)
    if output:
        own = _hit(wanted.paths[0], 1, np.array([wanted.times[0, 0], wanted.times[-1, 1]]))
        with output.writing() as scratch:
            draw_sheet(model, sweep, [(asked, [own]), (gallery, hits[:MOST_HITS])], scratch)
    return hits


# Features to search by: one for a short file, and one per moment for a long file or a recording


@dataclass(frozen=True)
class Searched:
    """The features of either N short inputs, or the N moments of one long input."""

    paths: list[str]
    features: Tensor  # [N, D]
    times: np.ndarray  # starts and ends in seconds, or NaN for whole files, [N, 2]
    are_moments: bool = True


def _gallery(model: Model, source: Source, sweep: Sweep | None) -> Iterator[Searched]:
    if sweep and isinstance(source, FileSource) and not source.modality.one_sample_per_file:
        yield from _by_input(model, model.moments(source, sweep))
        return
    long: list[int] = []
    for samples in source.batches(model.spec):
        assert samples.owners is not None
        is_long = _are_long(samples, model, sweep)
        long += samples.owners[is_long].tolist()
        if len(short := samples.subset(~is_long)):
            features = torch.cat(model.readouts(short), dim=1)
            yield Searched(list(map(str, short.paths)), features, _times(short), are_moments=False)
    if long and sweep:
        yield from _by_input(model, model.moments(source.subset(long), sweep))


def _are_long(samples: Samples, model: Model, sweep: Sweep | None) -> np.ndarray:
    if not (model.window and sweep):
        return np.zeros(len(samples), bool)
    if model.spec.resample:
        is_long = seconds_spanned(samples) > LONG * sweep.seconds
    else:
        is_long = samples.lengths.numpy() > LONG * model.window.steps
    return is_long & np.isnan(_times(samples)[:, 0])  # a manifest's segments stay as listed


def _times(samples: Samples) -> np.ndarray:
    if samples.segments is None:
        return np.full((len(samples), 2), np.nan)
    return np.where((samples.segments == WHOLE).all(axis=1, keepdims=True), np.nan, samples.segments)


def _by_input(model: Model, moments: Iterable[Moments]) -> Iterator[Searched]:
    for (path, _), own in groupby(moments, key=lambda each: (each.batch.path, each.batch.owner)):
        parts = [
            (torch.cat(model.pooled(features), dim=1), np.c_[batch.starts, batch.ends]) for batch, features, *_ in own
        ]
        features, times = zip(*parts, strict=True)
        yield Searched([path], torch.cat(features), np.concatenate(times))


def _query(
    model: Model, source: Source, sweep: Sweep | None, start: float | None, end: float | None, name: PathLike
) -> Searched:
    if start is None and end is None:
        blocks = list(islice(_gallery(model, source, sweep), 2))
    elif sweep is None:
        raise AugencError(
            f"The encoder was trained on {model.spec.modality} data, which has no time. Leave out --start and --end."
        )
    else:
        blocks = _part(model, source, sweep, start or 0, math.inf if end is None else end)
    if len(blocks) > 1 or len(blocks[0].paths) > 1:
        raise AugencError(f"{name} holds several samples. Search with one, and give the others with --in.")
    return blocks[0]


def _part(model: Model, source: Source, sweep: Sweep, start: float, end: float) -> list[Searched]:
    """The moments from `start` to `end`, or else the one that is nearest to their middle."""
    if not 0 <= start < end:
        raise AugencError(f"The query runs from {start:g} s to {end:g} s. Give a --start of 0 or more, before --end.")
    moments = takewhile(lambda each: each.batch.starts[0] <= end, model.moments(source, sweep))
    blocks = list(islice(_by_input(model, moments), 2))
    if len(blocks) > 1:
        return blocks
    starts, ends = blocks[0].times.T if blocks else np.empty((2, 0))
    slack = sweep.hop / 2
    if not ((starts < end) & (ends + 2 * slack > start)).any():
        reason = f"ends at {ends[-1]:.1f} s" if blocks and ends[-1] <= start else "has a gap there"
        raise AugencError(f"The query has nothing at {start:g} s: it {reason}. Choose another --start.")
    rows = np.flatnonzero((starts >= start - slack) & (ends < end + slack))
    if not len(rows):
        rows = np.abs(starts + ends - start - min(end, ends[-1])).argmin(axis=0, keepdims=True)
    return [Searched(blocks[0].paths, blocks[0].features[rows], blocks[0].times[rows])]


# Ranking more features than memory may hold


def best_hits(query: Searched, blocks: Iterable[Searched], top: int) -> list[Hit]:
    """Rank by cosine after centring, as in kNN. The centre is known only at the end, so the features wait on disk."""
    total, count, waiting = torch.zeros(query.features.shape[1], dtype=torch.double), 0, []
    with tempfile.TemporaryFile() as spill:
        for block in blocks:
            total, count = total + block.features.double().sum(dim=0), count + len(block.features)
            np.save(spill, block.features.numpy(), allow_pickle=False)
            waiting.append(replace(block, features=torch.empty(0)))
        spill.seek(0)
        # On their own mean, one file would be nothing, and two would be opposites however alike they are.
        centre = total / (count + SHRINKAGE)
        loaded = (replace(block, features=torch.from_numpy(np.load(spill))) for block in waiting)
        hits = (hit for block in loaded for hit in _hits(query, block, centre, top))
        own = os.path.abspath(query.paths[0])  # comes before its copies
        return heapq.nlargest(top, hits, key=lambda hit: (hit["similarity"], os.path.abspath(hit["path"]) == own))


def _hits(query: Searched, block: Searched, centre: Tensor, top: int) -> Iterator[Hit]:
    wanted, features = (F.normalize(each.double() - centre, dim=1) for each in (query.features, block.features))
    if not block.are_moments:
        similarity = (features @ wanted.mean(dim=0)).numpy().round(DIGITS)
        yield from map(_hit, block.paths, similarity, block.times)
        return
    if len(features) < len(wanted):
        similarity = _sliding(features, wanted).max(keepdims=True)
        times = np.array([[block.times[0, 0], block.times[-1, 1]]])
    else:
        similarity = _sliding(wanted, features)
        times = np.stack([block.times[: len(similarity), 0], block.times[len(wanted) - 1 :, 1]], axis=1)
    for _ in range(top):
        best = similarity.argmax()
        if similarity[best] == -np.inf:
            return
        yield _hit(block.paths[0], similarity[best], times[best])
        similarity[(times[:, 0] < times[best, 1] - TOUCHING) & (times[:, 1] > times[best, 0] + TOUCHING)] = -np.inf


def _sliding(short: Tensor, long: Tensor) -> np.ndarray:
    """Unit vectors [K, D] and [N, D] -> their mean cosine, moment by moment, at each offset, [N - K + 1]."""
    count = len(long) - len(short) + 1
    total = torch.zeros(count, dtype=long.dtype)
    for first, moment in enumerate(short):
        total.addmv_(long[first : first + count], moment)
    return (total / len(short)).numpy().round(DIGITS)


def _hit(path: str, similarity: float, times: np.ndarray) -> Hit:
    hit = {"path": path, "similarity": float(similarity)}
    return hit if np.isnan(times[0]) else hit | {"start": round(float(times[0]), 3), "end": round(float(times[1]), 3)}
