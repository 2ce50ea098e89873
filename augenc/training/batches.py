"""The batch of each step: which samples, which draws, read ahead in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar

import torch
from torch import Tensor

from augenc import ranks
from augenc.data.corpus import Samples
from augenc.seeds import generator
from augenc.views.views import Draw, Views

Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch:
    sources: Tensor  # [views, b, ...]: this rank's share, picked in time but not yet rendered
    draws: list[Draw]  # of the whole batch
    labels: Tensor  # [B]


def read_ahead(jobs: Iterable[Callable[[], Result]], workers: int) -> Generator[Result, None, None]:
    """The results of `jobs` in order. Threads suffice: decoding and copying release the interpreter's lock."""
    if not workers:
        yield from (job() for job in jobs)
        return
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Result]] = deque()
        for job in jobs:
            waiting.append(pool.submit(job))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, count: int) -> Tensor:
    return torch.randperm(count, generator=generator(seed, epoch, "order"))


def batch_job(samples: Samples, views: Views, step: int, batch_size: int, view_count: int) -> Callable[[], Batch]:
    """Draw now, in the calling thread, and return the reading for later. An epoch drops its incomplete batch."""
    epoch, position = divmod(step, len(samples) // batch_size)
    rows = _order(views.seed, epoch, len(samples))[position * batch_size : (position + 1) * batch_size]
    draws = views.draw(samples.lengths[rows], samples.reader.frame_shape, step, view_count)
    return partial(_read, samples, rows, draws, ranks.own(batch_size))


def _read(samples: Samples, rows: Tensor, draws: list[Draw], own: slice) -> Batch:
    return Batch(samples.read(rows[own], torch.stack([draw.times[own] for draw in draws])), draws, samples.labels[rows])
