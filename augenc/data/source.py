"""`Source`, the one way to open input: a table of samples, which can be decoded for any `InputSpec`.

`Arrays` is the source of samples in memory, and `FileSource` that of files. A modality reads files by its `Opener`.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from augenc import progress, ranks
from augenc.data.listing import Item, expand, loose_items
from augenc.data.readers import join
from augenc.data.samples import Samples, Skipped
from augenc.data.segments import WHOLE, why_outside
from augenc.data.sweep import Sweep, WindowBatch
from augenc.errors import AugencError, noting_warnings
from augenc.plugin.component import InputSpec, Modality
from augenc.setup.lists import is_list
from augenc.threads import in_threads, prefetch

log = logging.getLogger("augenc")

FILES_AT_ONCE, STEPS_AT_ONCE = 64, 1 << 21
NAMED = 100  # skipped inputs

Found = TypeVar("Found")


class NothingRead(AugencError):
    """None of the inputs can be read."""


class Source(ABC):
    """A table of samples that are not decoded yet.

    Attributes:
        modality: The kind of data.
        items: A row per input: its path, its segment, and its label, split and subject where they are known.
    """

    modality: Modality
    items: Sequence[Item]

    def __len__(self) -> int:
        return len(self.items)

    @abstractmethod
    def subset(self, rows: Sequence[int]) -> Self:
        """The inputs at `rows`."""

    @abstractmethod
    def batches(self, spec: InputSpec, strict: bool = False) -> Generator[Samples, None, None]:
        """Decode as many inputs at a time as suit the memory. Their `owners` give the order.

        An input that cannot be read is an error if `strict`. Otherwise it is named in a warning at the end.
        """

    def in_shares(self, work: Callable[[Self], list[Found]]) -> list[Found]:
        """Let each rank `work` on its own inputs. All get the joined results, and the first all the warnings."""
        if ranks.count() == 1:
            return work(self)
        own, outcome = self._share(), cast(list[Found] | AugencError, [])
        with ranks.alone(), noting_warnings() as warnings:
            try:
                outcome = work(own) if own is not None else []
            except AugencError as error:
                outcome = error
        outcomes, noted = zip(*ranks.of_all((outcome, warnings)), strict=True)
        found = [each for part in outcomes if isinstance(part, list) for each in part]
        errors = [each for each in outcomes if isinstance(each, AugencError)]
        if fatal := [each for each in errors if not (found and isinstance(each, NothingRead))]:
            raise fatal[0]
        for warning in (*chain(*noted[1:]), *map(str, errors)) if ranks.rank() == 0 else ():
            log.warning(warning)
        return found

    def _share(self) -> Self | None:
        return self.subset(rows) if (rows := range(len(self))[ranks.own(len(self))]) else None

    def read(self, spec: InputSpec) -> Samples:
        """Decode all the inputs that can be read, in their order."""
        return join(list(self.batches(spec)), spec)

    def windows(self, spec: InputSpec, sweep: Sweep) -> Generator[WindowBatch, None, None]:
        """Stream windows through each input in turn. Inputs that give none are named in a warning at the end."""
        skipped, owners = list[Skipped](), set[int]()
        with closing(prefetch(self.sweep(spec, sweep))) as batches, progress.task("Percent done", 100) as update:
            for batch in batches:
                if isinstance(batch, Skipped):
                    skipped.append(batch)
                    continue
                owners.add(batch.owner)
                yield batch
                update(int(100 * batch.share), "")
        _report_skipped(skipped, len(skipped) + len(owners))

    @abstractmethod
    def sweep(self, spec: InputSpec, sweep: Sweep) -> Iterator[WindowBatch | Skipped]:
        """Make the batches of `windows`, and a `Skipped` for each input that gives none. It reports nothing."""


class Opener(ABC):
    """How a modality lists and decodes files for a trained encoder. Raise `AugencError` to have a file skipped.

    Attributes:
        spec: What the encoder is fed.
        reading: The `reading_keys` of the training data and, under `given`, what the caller says of the files' clock.
        in_threads: True if several files may be read at once.
    """

    in_threads: ClassVar[bool] = False

    def __init__(self, spec: InputSpec, reading: Mapping[str, Any]) -> None:
        self.spec, self.reading, self.modality = spec, reading, spec.handler

    def items(self, paths: Sequence[Path]) -> list[Item | Skipped]:
        """List each input that the files, folders and manifests stand for."""
        modality, listed = self.modality, list[Item | Skipped]()
        for path in paths:
            try:
                if modality.manifest_kind and path.suffix.lower() not in modality.suffixes and is_list(path):
                    listed += loose_items(path, self.duration if modality.has_time else None)
                else:
                    listed += map(Item, self.files(path))
            except (AugencError, OSError) as error:
                listed.append(failure(path, error))
        return listed

    def files(self, path: Path) -> list[Path]:
        """The file itself, or the modality's files in a folder."""
        return expand([path], self.modality.suffixes, self.modality.name)

    def duration(self, file: Path) -> float | None:
        """The seconds that a file lasts, if they are known."""
        return None

    @abstractmethod
    def read(self, items: Sequence[Item]) -> tuple[Samples, list[Skipped]]:
        """Decode one whole item, or all that are segments of one file. The samples' `owners` are rows of `items`."""

    def windows(self, item: Item, sweep: Sweep) -> Iterator[WindowBatch]:
        """Stream windows through the sweep's spans of one file. Only a modality with time needs it."""
        raise NotImplementedError


@dataclass(frozen=True)
class FileSource(Source):
    """Files, and parts of files. Each is opened alone, so that none can change or spoil the answer for another.

    Attributes:
        opener: The modality's way to read them.
        reading: For the opener.
        unlisted: The paths that gave no items, and why.
    """

    modality: Modality
    items: Sequence[Item]
    opener: type[Opener]
    reading: Mapping[str, Any]
    unlisted: Sequence[Skipped] = ()

    def subset(self, rows: Sequence[int]) -> Self:
        return replace(self, items=[self.items[row] for row in rows], unlisted=())

    def _share(self) -> Self | None:
        own = super()._share()
        return replace(own or self.subset([]), unlisted=self.unlisted) if ranks.rank() == 0 and self.unlisted else own

    def batches(self, spec: InputSpec, strict: bool = False) -> Generator[Samples, None, None]:
        opener, skipped, total = self.opener(spec, self.reading), list(self.unlisted), len(self) + len(self.unlisted)
        by_file: dict[Path | int, list[int]] = {}
        for row, item in enumerate(self.items):
            by_file.setdefault(row if item.segment == WHOLE else item.path, []).append(row)
        files, batch = list(by_file.values()), list[Samples]()
        each: Any = in_threads if opener.in_threads else map
        with progress.task("Files", len(files)) as update:
            for first in range(0, len(files), FILES_AT_ONCE):
                some = files[first : first + FILES_AT_ONCE]
                for done, (samples, lost) in enumerate(each(partial(self._read_file, opener), some), first + 1):
                    skipped += lost
                    if strict and skipped and total > 1:
                        raise AugencError(
                            f"Cannot use {skipped[0].path}: {skipped[0].reason}. Leave it out, or call augenc.predict, "
                            "which skips bad files and gives each row its path."
                        )
                    batch += [samples] if samples else []
                    is_full = sum(int(part.lengths.sum()) for part in batch) >= STEPS_AT_ONCE
                    if batch and (is_full or done == first + len(some)):
                        with progress.hidden():
                            yield join(batch, spec)
                        batch = []
                    update(done, "")
        _report_skipped(skipped, total, "files" if len(files) == len(self) else "segments")

    def _read_file(self, opener: Opener, rows: list[int]) -> tuple[Samples | None, list[Skipped]]:
        items = [self.items[row] for row in rows]
        try:
            with progress.hidden():
                samples, skipped = opener.read(items)
        except (AugencError, OSError) as error:
            return None, [failure(items[0].path, error)] * len(items)
        owners = np.arange(len(samples)) if samples.owners is None else samples.owners
        used = np.ones(len(samples)) if samples.used is None else samples.used
        segments = np.array([item.segment for item in items])[owners]
        return replace(samples, owners=np.array(rows)[owners], segments=segments, used=used), skipped

    def sweep(self, spec: InputSpec, sweep: Sweep) -> Iterator[WindowBatch | Skipped]:
        yield from self.unlisted
        opener, passes = self.opener(spec, self.reading), self._passes()
        for number, rows in enumerate(passes):
            item, spans = self.items[rows[0]], [self.items[row].segment for row in rows]
            batch, reached, reason = None, set(), ""
            try:
                for batch in opener.windows(item, replace(sweep, spans=spans)):
                    reached.add(batch.owner)
                    yield replace(batch, owner=rows[batch.owner], share=(number + batch.share) / len(passes))
            except (AugencError, OSError) as error:
                reason = failure(item.path, error).reason
                if batch is not None:
                    log.warning(f"Using only the first {batch.stretch[1]:.1f} s of {item.path}: {reason}.")
            for start, _ in (span for place, span in enumerate(spans) if place not in reached):
                yield Skipped(str(item.path), reason or f"it ends before its part from {start:g} s")

    def _passes(self) -> list[list[int]]:
        """Group the rows of segments that follow one another in a file, since one pass through it serves them all."""
        passes: list[list[int]] = []
        for row, item in enumerate(self.items):
            before = self.items[row - 1]
            if row and before.path == item.path and before.segment[1] <= item.segment[0]:
                passes[-1].append(row)
            else:
                passes.append([row])
        return passes


def within_file(items: Sequence[Item], seconds: float) -> tuple[list[int], list[Skipped]]:
    """The rows of the items that lie within their file of `seconds`, and why the others do not. Fails if none does."""
    reasons = [why_outside(item.segment, seconds, item.origin) for item in items]
    skipped = [Skipped(str(item.path), reason) for item, reason in zip(items, reasons, strict=True) if reason]
    if len(skipped) == len(items):
        raise AugencError(skipped[0].reason)
    return [row for row, reason in enumerate(reasons) if not reason], skipped


def failure(path: Path, error: Exception) -> Skipped:
    """Word an error as the reason to skip a file, without repeating the file's name."""
    reason = str(getattr(error, "strerror", None) or error).rstrip(".")
    if reason.startswith(f"{path} "):
        reason = f"it{reason.removeprefix(str(path))}"
    return Skipped(str(path), reason.removeprefix(f"{path}, ").removeprefix(f"{path}: "))


def _report_skipped(skipped: Sequence[Skipped], total: int, what: str = "files") -> None:
    """Warn which of `total` inputs were skipped; fail if none is left."""
    if len(skipped) == total == 1:
        raise NothingRead(f"Cannot use {skipped[0].path}: {skipped[0].reason}.")
    if skipped and len(skipped) == total:
        raise NothingRead(
            f"None of the {total:,} {what} can be read. The first is {skipped[0].path}: {skipped[0].reason}."
        )
    for each in skipped[:NAMED]:
        log.warning(f"Skipping {each.path}: {each.reason}.")
    if skipped:
        named = f" The first {NAMED} are named above." if len(skipped) > NAMED else ""
        log.warning(f"{len(skipped):,} of {total:,} {what} could not be read.{named}")
