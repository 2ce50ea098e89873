"""Files for a trained encoder. Each is opened alone, so that none can change or spoil the answer for another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augenc import progress
from augenc.data.corpus import UNLABELLED, Samples, Skipped
from augenc.data.listing import Item
from augenc.data.loose import failure, report_skipped
from augenc.data.segments import WHOLE
from augenc.errors import AugencError
from augenc.plugin.component import InputSpec
from augenc.threads import in_threads

FILES_AT_ONCE, STEPS_AT_ONCE = 64, 1 << 21
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Inputs:
    """Loose files, read as a trained encoder expects them.

    Attributes:
        samples: One per file or, if `windowed`, many in a row.
        starts: Positions in the samples, [N, V] -> where they are in the files, in the modality's unit.
        windowed: True if the samples are windows, whose features are averaged to give their file's.
        places: The number of each sample's input among those that were asked for, [N]. Default: by its path.
        skipped: The inputs that were asked for and have no sample.
        used: For each sample, the share of its input that all the samples of that input cover, from 0 to 1, [N]; or
            one share for all. The rest of the input was missing or damaged.
    """

    samples: Samples
    starts: Callable[[np.ndarray], np.ndarray] = np.asarray
    windowed: bool = False
    places: np.ndarray | None = None
    skipped: Sequence[Skipped] = ()
    used: np.ndarray | float = 1.0

    @property
    def owners(self) -> np.ndarray:
        """`places`, or its default."""
        if self.places is not None:
            return self.places
        paths = self.samples.paths
        return np.r_[0, np.cumsum(paths[1:] != paths[:-1])] if self.windowed else np.arange(len(paths))

    @property
    def firsts(self) -> np.ndarray:
        """The first sample of each input."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def per_input(self, rows: Tensor) -> tuple[Tensor, ...]:
        """A row per sample -> the rows of each input."""
        return rows.tensor_split(self.firsts[1:].tolist())

    def subset(self, mask: np.ndarray) -> "Inputs":
        """The samples that `mask` [N] selects."""

        def starts(positions: np.ndarray) -> np.ndarray:
            of_all = np.zeros((len(mask), positions.shape[1]), positions.dtype)
            of_all[mask] = positions
            return self.starts(of_all)[mask]

        samples, used = self.samples.subset(torch.from_numpy(mask)), np.broadcast_to(self.used, len(mask))[mask]
        return replace(self, samples=samples, starts=starts, places=self.owners[mask], used=used)


def open_in_batches(paths: Sequence[Path], spec: InputSpec, data: Mapping[str, Any], strict: bool) -> Iterator[Inputs]:
    """A few files at a time, with progress. A bad one is an error if `strict`, and else is named at the end."""
    handler = spec.handler
    listed = handler.list_inputs(paths, spec, data)
    items = [item for item in listed if isinstance(item, Item)]
    skipped = [item for item in listed if isinstance(item, Skipped)]
    by_file: dict[Path | int, list[int]] = {}
    for place, item in enumerate(items):
        by_file.setdefault(place if item.segment == WHOLE else item.path, []).append(place)

    def open_file(places: list[int]) -> Inputs | list[Skipped]:
        own = [items[place] for place in places]
        try:
            with progress.hidden():
                part = handler.open_items(own, spec, data)
        except (AugencError, OSError) as error:
            return [failure(own[0].path, error)] * len(own)
        segments = np.array([item.segment for item in own])[part.owners]
        return replace(part, samples=replace(part.samples, segments=segments), places=np.array(places)[part.owners])

    files, batch = list(by_file.values()), list[Inputs]()
    with progress.task("Files", len(files)) as update:
        for first in range(0, len(files), FILES_AT_ONCE):
            some = files[first : first + FILES_AT_ONCE]
            for done, part in enumerate((in_threads if handler.opens_in_threads else map)(open_file, some), first + 1):
                skipped += part.skipped if isinstance(part, Inputs) else part
                if strict and skipped and len(listed) > 1:
                    raise AugencError(
                        f"Cannot use {skipped[0].path}: {skipped[0].reason}. Leave it out, or call augenc.predict, "
                        "which skips bad files and gives each row its path."
                    )
                batch += [part] if isinstance(part, Inputs) else []
                is_full = sum(int(each.samples.lengths.sum()) for each in batch) >= STEPS_AT_ONCE
                if batch and (is_full or done == first + len(some)):
                    with progress.hidden():
                        yield joined(batch, spec)
                    batch = []
                update(done, "")
    report_skipped(skipped, len(listed), "files" if len(files) == len(items) else "segments")


def joined(parts: Sequence[Inputs], spec: InputSpec) -> Inputs:
    """As one, in the order of their `owners`."""
    counts = [len(part.samples) for part in parts]
    places = np.concatenate([part.owners for part in parts])
    order = places.argsort(kind="stable")

    def column(name: str) -> np.ndarray:
        return np.concatenate([np.asarray(getattr(part.samples, name)) for part in parts])[order]

    def starts(positions: np.ndarray) -> np.ndarray:
        own = np.split(positions[order.argsort()], np.cumsum(counts)[:-1])
        return np.concatenate([part.starts(rows) for part, rows in zip(parts, own, strict=True)])[order]

    reader = JoinedReader([part.samples for part in parts], spec)
    keys, lengths, digests = map(torch.from_numpy, (order, column("lengths"), column("digests")))
    segments = None if parts[0].samples.segments is None else column("segments")
    described = torch.full_like(keys, UNLABELLED), column("paths"), column("subjects"), digests
    used = np.concatenate([np.broadcast_to(part.used, len(part.samples)) for part in parts])[order]
    samples = Samples(reader, keys, lengths, *described, segments=segments)
    return Inputs(samples, starts, any(part.windowed for part in parts), places[order], used=used)


class JoinedReader:
    """Keys count through the samples of all `parts`."""

    def __init__(self, parts: Sequence[Samples], spec: InputSpec) -> None:
        self.parts, self.spec = parts, spec
        self.offsets = np.cumsum([0, *map(len, parts)])
        shape = parts[0].reader.frame_shape
        self.frame_shape = (spec.channels, *[min(shape[1:])] * 2) if spec.handler.has_pixels else shape

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        numbers, batches = np.searchsorted(self.offsets, keys.numpy(), side="right") - 1, []
        for number, group in groupby(range(len(keys)), key=numbers.__getitem__):
            rows = list(group)
            batch = self.parts[number].read(keys[rows] - int(self.offsets[number]), times[:, rows])
            batches.append(self._fitted(batch) if self.spec.handler.has_pixels else batch)
        if len({batch.dtype for batch in batches}) > 1:
            batches = [batch / 255 if batch.dtype == torch.uint8 else batch for batch in batches]
        return torch.cat(batches, dim=1)

    def _fitted(self, pixels: Tensor) -> Tensor:
        """The square whose centre view is that of the whole frame; in grey for an encoder of one channel."""
        side = self.frame_shape[-1]
        seen = max(1, round(side * self.spec.center_crop))
        top, left = ((length - seen) // 2 - (side - seen) // 2 for length in pixels.shape[-2:])
        pixels = pixels[..., top : top + side, left : left + side]
        return in_grey(pixels) if pixels.shape[-3] > self.spec.channels else pixels


def in_grey(pixels: Tensor) -> Tensor:
    """[..., 3, H, W] -> [..., 1, H, W]"""
    grey = (pixels * torch.tensor(LUMA)[:, None, None]).sum(dim=-3, keepdim=True)
    return grey.round().byte() if pixels.dtype == torch.uint8 else grey
