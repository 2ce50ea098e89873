"""The best matches among more features than memory may hold."""

import heapq
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.inference.search.query import Query
from augenc.inference.search.sources import Block

Hit = dict[str, Any]

SHRINKAGE = 5  # as if the gallery held this many more features at the origin
DIGITS = 6
TOUCHING = 1e-6  # seconds


def best_hits(query: Query, blocks: Iterable[Block], top: int) -> list[Hit]:
    """By cosine after centring, as in kNN. The centre is known only at the end, so the features wait on disk."""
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
        own = os.path.abspath(query.path)  # comes before its copies
        return heapq.nlargest(top, hits, key=lambda hit: (hit["similarity"], os.path.abspath(hit["path"]) == own))


def _hits(query: Query, block: Block, centre: Tensor, top: int) -> Iterator[Hit]:
    wanted, features = (F.normalize(each.double() - centre, dim=1) for each in (query.features, block.features))
    if not block.are_moments:
        similarity = (features @ wanted.mean(dim=0)).numpy().round(DIGITS)
        yield from map(hit_of, block.paths, similarity, block.times)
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
        yield hit_of(block.paths[0], similarity[best], times[best])
        similarity[(times[:, 0] < times[best, 1] - TOUCHING) & (times[:, 1] > times[best, 0] + TOUCHING)] = -np.inf


def _sliding(short: Tensor, long: Tensor) -> np.ndarray:
    """Unit vectors [K, D] and [N, D] -> their mean cosine, moment by moment, at each offset, [N - K + 1]."""
    count = len(long) - len(short) + 1
    total = torch.zeros(count, dtype=long.dtype)
    for first, moment in enumerate(short):
        total.addmv_(long[first : first + count], moment)
    return (total / len(short)).numpy().round(DIGITS)


def hit_of(path: str, similarity: float, times: np.ndarray) -> Hit:
    hit = {"path": path, "similarity": float(similarity)}
    return hit if np.isnan(times[0]) else hit | {"start": round(float(times[0]), 3), "end": round(float(times[1]), 3)}
