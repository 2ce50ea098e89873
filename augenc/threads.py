"""Work in threads, which suffice where it decodes or copies: both release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Work = TypeVar("Work")
Result = TypeVar("Result")


def in_threads(function: Callable[[Work], Result], work: Iterable[Work], threads: int = 0) -> Iterator[Result]:
    """As `map`, with all the work begun at once. By default, in as many threads as torch has."""
    pool = ThreadPoolExecutor(threads or torch.get_num_threads())
    try:
        yield from pool.map(function, work)
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(jobs: Iterable[Callable[[], Result]], workers: int) -> Generator[Result, None, None]:
    """The results of `jobs` in order, with no more than `workers` of them begun before they are asked for."""
    if not workers:
        yield from (job() for job in jobs)
        return
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Result]] = deque()
        for number, job in enumerate(jobs):
            waiting.append(pool.submit(job))
            if len(waiting) > workers or not number:  # the first result does not wait for later jobs to be made
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
