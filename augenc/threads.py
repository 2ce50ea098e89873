"""The one home of thread pools. Threads suffice for decoding, copying and kernels, which all release the GIL."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile
from typing import TypeVar

import torch

Work = TypeVar("Work")
Returned = TypeVar("Returned")

_TORCH = ctypes.CDLL(torch._C.__file__)  # a name is also looked up in the libraries that it links to
_FIRST_PROCESS = os.getpid()
_Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def in_threads(function: Callable[[Work], Returned], work: Iterable[Work], threads: int = 0) -> Iterator[Returned]:
    """A parallel `map` that keeps the order and submits all work at once. Default: as many threads as torch has."""
    pool = ThreadPoolExecutor(threads or torch.get_num_threads())
    try:
        yield from pool.map(function, work)
    finally:
        pool.shutdown(cancel_futures=True)


def on_torch_threads(function: Callable[[Work], object], work: Sequence[Work]) -> None:
    """Run short tasks on torch's OpenMP threads, which spin after each torch operation and would hold up a pool."""
    run_team = getattr(_TORCH, "GOMP_parallel", None)
    if run_team is None or os.getpid() != _FIRST_PROCESS:  # a fork would wait for its parent's team
        list(in_threads(function, work))
        return
    waiting, errors = iter(work), list[BaseException]()

    def member(_: object) -> None:
        try:
            for each in takewhile(lambda _: not errors, waiting):
                function(each)
        except BaseException as error:  # also Ctrl-C: nothing is raised through C
            errors.append(error)

    run_team(_Member(member), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]


def read_ahead(jobs: Iterable[Callable[[], Returned]], workers: int) -> Generator[Returned, None, None]:
    """Yield the results of `jobs` in order, with at most `workers` of them begun before they are asked for."""
    if not workers:
        yield from (job() for job in jobs)
        return
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Returned]] = deque()
        for number, job in enumerate(jobs):
            waiting.append(pool.submit(job))
            if len(waiting) > workers or not number:  # the first result does not wait for later jobs to be made
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def prefetch(items: Iterator[Returned]) -> Generator[Returned, None, None]:
    """Yield the items of an iterator, each made in a thread while the one before is used. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, items, None)
        while (item := waiting.result()) is not None:
            waiting = pool.submit(next, items, None)
            yield item
