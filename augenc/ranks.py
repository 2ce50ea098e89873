"""Several processes on one job, as torchrun starts them. Outside `joined`, each function acts as for one process."""

import atexit
import faulthandler
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from augenc.errors import AugencError

LAST_WAIT = 2  # seconds that a failed rank gives its group to close
PATIENCE = timedelta(hours=1)  # one node may fill its cache more slowly than another; a dead rank is noticed at once

Returned = TypeVar("Returned")

_device: ContextVar[torch.device | None] = ContextVar("device")  # unset outside `joined` and `alone`
_started: list[Any] = []  # the process group, if augenc started it
_failed = threading.Event()  # whether the last `joined` block ended in an exception


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Work together with the other ranks, if there are any. All of them must enter this block."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        with alone():
            yield
        return
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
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
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except (AugencError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1]:
        raise outcome[1]
    return outcome[0]
