"""Several processes on one job, as torchrun starts them. Outside `joined`, each function acts as for one process."""

import atexit
import faulthandler
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from augenc.errors import AugencError

LAST_WAIT = 2  # seconds that a failed rank gives its group to close
PATIENCE = timedelta(hours=1)  # one node may fill its cache more slowly than another; a dead rank is noticed at once

Returned = TypeVar("Returned")
Outcome = tuple[Any, Exception | None]  # a result, or an error that the user should see

_device: ContextVar[torch.device | None] = ContextVar("device")  # unset outside `joined` and `alone`
_started: list[Any] = []  # the process group, if augenc started it
_failed = threading.Event()  # whether the last `joined` block ended in an exception


@contextmanager
def joined(device: torch.device, idle: float = 0) -> Iterator[None]:
    """Work together with the other ranks, if there are any, unless within `alone`. All of them must enter this block.

    `idle` is how many seconds some may have nothing to do.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _device.get(device) is None:
        with alone():
            yield
        return
    if not dist.is_initialized():
        # Any optimiser imports it. Done later, that would hold the group in default arguments, beyond `_leave`.
        import_module("torch._dynamo")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=PATIENCE + timedelta(seconds=idle))
        _started.append(dist.group.WORLD)
        atexit.register(_leave)
    _failed.clear()
    try:
        with _working_on(device):
            yield
    except BaseException:
        _failed.set()
        raise


def _leave() -> None:
    # NCCL closes only once the other ranks do, and they are waiting for this one until PATIENCE runs out.
    if _failed.is_set() or hasattr(sys, "last_value"):
        sys.stdout.flush()
        sys.stderr.flush()
        faulthandler.dump_traceback_later(LAST_WAIT, exit=True)
    # The group's threads end with its last reference. One that outlives the interpreter aborts the process.
    _started.clear()
    if dist.is_initialized():
        dist.destroy_process_group()
    faulthandler.cancel_dump_traceback_later()
    gc.collect()


def alone() -> AbstractContextManager[None]:
    """Let each rank do all the work of the block by itself, for a job that is too small to share."""
    return _working_on(None)


def in_foreign_group() -> AbstractContextManager[None]:
    """Join a process group that the user or Lightning started, unless the caller is within `joined` or `alone`."""
    if _device in copy_context() or not dist.is_initialized() or dist.group.WORLD in _started:
        return nullcontext()
    return _working_on(torch.device("cuda" if dist.get_backend() == "nccl" else "cpu"))


@contextmanager
def _working_on(device: torch.device | None) -> Iterator[None]:
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def count() -> int:
    """The number of ranks that work together."""
    return dist.get_world_size() if _device.get(None) else 1


def rank() -> int:
    """This process's rank, from 0."""
    return dist.get_rank() if _device.get(None) else 0


def own(total: int) -> slice:
    """The slice of `total` rows that is this rank's share. Shares differ by at most one row."""
    return slice(total * rank() // count(), total * (rank() + 1) // count())


def summed(tensor: Tensor) -> Tensor:
    """Sum a tensor over the ranks, without gradients."""
    if count() == 1:
        return tensor.detach()
    total = tensor.detach().to(_device.get(), copy=True, memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total.to(tensor.device)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return summed(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Not `summed`: a GPU's backward pass runs in another thread, which has not joined.
        dist.all_reduce(total := gradient.clone(memory_format=torch.contiguous_format))
        return total


def gather(rows: Tensor) -> tuple[Tensor, slice]:
    """Join all ranks' rows, [b, ...] -> [B, ...], with gradients. Also return the slice that holds this rank's."""
    if count() == 1:
        return rows, slice(0, len(rows))
    sizes = summed(len(rows) * (torch.arange(count()) == rank())).tolist()
    before, after = sum(sizes[: rank()]), sum(sizes[rank() + 1 :])
    # A sum of padded shares, because all_gather on gloo needs shares of equal size.
    padded = torch.cat([rows.new_zeros(before, *rows.shape[1:]), rows, rows.new_zeros(after, *rows.shape[1:])])
    return _Sum.apply(padded), slice(before, before + len(rows))


def differ(number: int) -> bool:
    """Whether any two ranks pass different numbers."""
    return len(gather(torch.tensor([number]))[0].unique()) > 1


def of_all(value: Returned) -> list[Returned]:
    """What each rank passes, in their order."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def on_first(work: Callable[[], Returned]) -> Returned:
    """Call `work` on rank 0 only. All ranks wait for it, and get its result or its error."""
    if count() == 1:
        return work()
    return _result(_from_first(None if rank() else _outcome(work)))


class Crew:
    """The `size` ranks as one that decides, and others that wait for its jobs. For a task that follows the clock."""

    def __init__(self) -> None:
        self.size, self._rank, self._device = count(), rank(), _device.get(None)

    def lead(self, task: Callable[[], None], work: Callable[..., Any] | None) -> None:
        """Run `task` alone on rank 0. The others do `work` for its `map` until it ends, and get its error, if any."""

        def run() -> None:
            try:
                with alone():
                    task()
            finally:
                _from_first(None)

        while self._rank and (jobs := _from_first(None)):
            assert work
            self._outcomes(work, jobs)
        on_first(run)

    def map(self, work: Callable[..., Returned], jobs: Sequence[tuple[Any, ...]]) -> list[Returned]:
        """Within the task: call `work` with up to `size` tuples of arguments, each on a rank of its own."""
        if len(jobs) < 2:
            return [work(*job) for job in jobs]
        with _working_on(self._device):
            return list(map(_result, self._outcomes(work, _from_first(jobs))))

    def _outcomes(self, work: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Outcome]:
        with alone():
            outcome = _outcome(lambda: work(*jobs[self._rank]) if self._rank < len(jobs) else None)
        return of_all(outcome)[: len(jobs)]


def _from_first(value: Any) -> Any:
    values = [value]
    if count() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def _outcome(work: Callable[[], Any]) -> Outcome:
    try:
        return work(), None
    except (AugencError, OSError) as error:
        return None, error


def _result(outcome: Outcome) -> Any:
    if outcome[1]:
        raise outcome[1]
    return outcome[0]
