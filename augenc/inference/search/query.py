"""What to look for."""

import math
import os
from dataclasses import dataclass
from itertools import islice, takewhile

import numpy as np
import torch
from torch import Tensor

from augenc.errors import AugencError
from augenc.data.inputs import InputsLike
from augenc.inference.search.sources import Block, Searcher, by_input


@dataclass(frozen=True)
class Query:
    inputs: InputsLike
    path: str
    times: np.ndarray  # its start and end in seconds, or NaN
    features: Tensor  # one, or those of its K moments, [K, D]


def open_query(searcher: Searcher, query: InputsLike, start: float | None, end: float | None) -> Query:
    handler = searcher.encoder.spec.handler
    is_bare = isinstance(query, np.ndarray | torch.Tensor) and query.ndim == len(handler.axes)
    inputs = [query] if is_bare else query
    if start is None and end is None:
        blocks = list(islice(searcher.blocks(inputs), 2))
    elif searcher.sweep is None:
        raise AugencError(
            f"The encoder was trained on {handler.name} data, which has no time. Leave out --start and --end."
        )
    else:
        blocks = _part(searcher, inputs, start or 0, math.inf if end is None else end)
    block = blocks[0]
    if len(blocks) > 1 or len(block.paths) > 1:
        what = query if isinstance(query, str | os.PathLike) else "The query"
        raise AugencError(f"{what} holds several samples. Search with one, and give the others with --in.")
    times = np.array([block.times[0, 0], block.times[-1, 1]])
    return Query(inputs, block.paths[0], times, block.features)


def _part(searcher: Searcher, inputs: InputsLike, start: float, end: float) -> list[Block]:
    """The moments that lie within it, or else the one that is nearest to its middle."""
    assert searcher.sweep
    if not 0 <= start < end:
        raise AugencError(f"The query runs from {start:g} s to {end:g} s. Give a --start of 0 or more, before --end.")
    blocks = list(islice(by_input(takewhile(lambda batch: batch.starts[0] <= end, searcher.moments(inputs))), 2))
    if len(blocks) > 1:
        return blocks
    starts, ends = blocks[0].times.T if blocks else np.empty((2, 0))
    slack = searcher.sweep.hop / 2
    if not ((starts < end) & (ends + 2 * slack > start)).any():
        reason = f"ends at {ends[-1]:.1f} s" if blocks and ends[-1] <= start else "has a gap there"
        raise AugencError(f"The query has nothing at {start:g} s: it {reason}. Choose another --start.")
    rows = np.flatnonzero((starts >= start - slack) & (ends < end + slack))
    if not len(rows):
        rows = np.abs(starts + ends - start - min(end, ends[-1])).argmin(axis=0, keepdims=True)
    return [Block(blocks[0].paths, blocks[0].features[rows], blocks[0].times[rows])]
