"""The batch of each step: which samples, which draws, read ahead in threads."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor

from augenc import ranks
from augenc.data.readers import of_one_dtype
from augenc.data.samples import LazyReader, Samples
from augenc.devices import staging
from augenc.seeds import CPU, generator
from augenc.threads import in_threads, read_ahead
from augenc.views.views import Draw, Views

BYTES_AHEAD = 1 << 30  # of each rank; one batch is always read ahead, however large
VISITS = 40  # that a sample gets in its turn, if samples take turns at their names


@dataclass(frozen=True)
class Batch:
    """The input of one step."""

    sources: Tensor  # [views, b, ...]: this rank's share, picked in time but not yet rendered
    draws: list[Draw]  # of the whole batch
    labels: Tensor  # [B]: the classes, or the samples' names
    of_twins: Sequence["Batch"] = ()  # the share that trains the encoder's twin, if it has one


def within_bytes(workers: int, nbytes: int) -> int:
    """Limit the workers so that their results of `nbytes` each fit in `BYTES_AHEAD`."""
    return min(workers, max(1, BYTES_AHEAD // max(1, nbytes)))


def source_bytes(samples: Samples, frames: int) -> int:
    """Estimate the bytes of so many frames: one for a pixel, and four for a reading."""
    shape = samples.reader.frame_shape
    return frames * math.prod(shape) * (1 if len(shape) == 3 else 4)


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> Tensor:
    return torch.randperm(count, generator=generator(seed, epoch, "order"))


@dataclass(frozen=True)
class Feed:
    """A batch depends on its step alone: not on the workers, the ranks, the cache or the steps before."""

    samples: Samples
    views: Views
    batch_size: int
    view_count: int
    device: torch.device = CPU
    names: int = 0  # as `Objective.sample_names`

    def batches(self, steps: range, workers: int) -> Generator[Batch, None, None]:
        """Yield the batches of these steps, read ahead by `workers` threads."""
        own, is_lazy = ranks.own(self.batch_size), isinstance(self.samples.reader, LazyReader)
        workers = int(ranks.gather(torch.tensor([workers]))[0].min())  # the ranks exchange lengths in step
        frames = self.view_count * math.ceil(self.batch_size / ranks.count()) * (self.views.spec.frames or 1)
        ahead = within_bytes(workers, source_bytes(self.samples, frames))
        # A lazy reader's files are opened by the rank that reads them, which then tells the others their lengths.
        picks = (partial(self._readable, self._rows(step)[own if is_lazy else slice(None)]) for step in steps)

        def job(step: int, picked: Tensor) -> Callable[[], Batch]:
            rows, lengths = (ranks.gather(picked)[0] if is_lazy else picked).unbind(dim=1)
            if is_lazy and (is_replaced := rows != self._rows(step)).any():
                self.samples.true_lengths(self._rows(step)[is_replaced])  # so that every rank names and counts them
            # Drawn here, in the calling thread, since a draw seeds the global generators.
            draws = self.views.draw(lengths, self.samples.reader.frame_shape, step, self.view_count)
            labels = self._named(step)[1] if self.names else self.samples.labels[rows]
            return partial(self._read, rows, labels, draws, own, threads=max(1, workers // max(1, ahead)))

        with closing(read_ahead(picks, workers * is_lazy)) as picked:
            yield from read_ahead(map(job, steps, picked), ahead)

    def _rows(self, step: int) -> Tensor:
        return self._named(step)[0]

    def _named(self, step: int) -> tuple[Tensor, Tensor]:
        """The samples of a step and their names, [B] each. An epoch drops its incomplete batch.

        With more samples than names, they stand in a shuffled ring. An epoch covers a stretch of it, and the next
        begins a little further on.
        """
        seed, total = self.views.seed, len(self.samples)
        count = min(self.names or total, total)
        epoch, position = divmod(step, count // self.batch_size)
        places = _order(seed, epoch, count)[position * self.batch_size :][: self.batch_size]
        if count == total:
            return places, places
        places = places + epoch * count // VISITS
        return _order(seed, -1, total)[places % total], places % count

    def _readable(self, rows: Tensor) -> Tensor:
        """Rows [b] -> rows and lengths [b, 2]. A sample that proves unreadable always gets the same stand-in."""
        rows, lengths = rows.clone(), self.samples.true_lengths(rows)
        for place in (lengths == 0).nonzero()[:, 0].tolist():
            for row in torch.randperm(len(self.samples), generator=generator("stand-in", int(rows[place]))):
                rows[place], lengths[place] = row, self.samples.true_lengths(row[None])[0]
                if lengths[place]:
                    break
        return torch.stack([rows, lengths], dim=1)

    def _read(self, rows: Tensor, labels: Tensor, draws: list[Draw], own: slice, threads: int) -> Batch:
        times = torch.stack([draw.times[own] for draw in draws])
        if threads == 1 and self.device.type != "cuda":
            return Batch(self.samples.read(rows[own], times), draws, labels)
        shares = zip(rows[own].chunk(threads), times.chunk(threads, dim=1), strict=True)
        parts = of_one_dtype(list(in_threads(lambda share: self.samples.read(*share), shares, threads)))
        sources = staging((*times.shape[:2], *parts[0].shape[2:]), parts[0].dtype, self.device)
        return Batch(torch.cat(parts, dim=1, out=sources), draws, labels)
