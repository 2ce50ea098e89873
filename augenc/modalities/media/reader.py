"""Batches of frames from many files or parts of files."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from augenc import progress, ranks
from augenc.data.cache import Cache, cache_key
from augenc.data.listing import Item, warn_of
from augenc.data.readers import SOURCE_MARGIN, common_size, fitted
from augenc.data.samples import NO_TARGET, Extent, Samples, Skipped
from augenc.data.segments import WHOLE, Segment, frames_within, require_inside, segment_digest
from augenc.data.target import Target
from augenc.errors import AugencError
from augenc.modalities.media.files import (
    CachedFile,
    Header,
    MediaFile,
    content_digest,
    decoding_key,
    frame_shape,
    open_decoder,
    without_resampling,
)
from augenc.modalities.media.frames import Unreadable, chosen_frames
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import region_size, side_of
from augenc.plugin.windows import nearest_frames
from augenc.threads import in_threads

log = logging.getLogger("augenc")

NAMED_IN_WARNINGS = 10
PROBED_FILES, MEASURED_FILES = 8, 15  # whose sizes give the `source_size`, and a lazy reader's aspect
FILES_PER_TASK = 16
HEADERS_PER_FILE = 8  # beyond this, the cached headers of earlier versions and of other splits are dropped
VERSION, FRAMES, MICROSECONDS, DIGEST = range(COLUMNS := 4)  # of a table of headers


class Clip(NamedTuple):
    """One sample: a file as its spec resamples it, or else chosen `frames` of a file that is not resampled."""

    file: MediaFile
    segment: Segment = WHOLE
    frames: np.ndarray | None = None  # their numbers, [T]


def cut_clip(file: MediaFile, seconds: np.ndarray, segment: Segment, count: int | None, rate: float | None) -> Clip:
    """Resample a segment of a file, whose frames are shown at `seconds`, to `count` frames or to `rate`."""
    inside = frames_within(seconds, segment)
    return Clip(file, segment, inside[chosen_frames(seconds[inside] - seconds[inside[0]], count, rate)])


class MediaReader:
    """Reads clips by their keys, each fitted to the usual aspect. `skipped` names those that could not be opened."""

    def __init__(
        self, clips: Mapping[int, Clip], skipped: Sequence[Skipped] = (), shapes: Sequence[Sequence[int]] = ()
    ) -> None:
        """`shapes` are the (C, H, W) of some files' frames. Default: of all."""
        self.clips, self.skipped = clips, list(skipped)
        self.files = list(dict.fromkeys(clip.file for clip in clips.values()))
        shapes = shapes or [file.shape[1:] for file in self.files]
        self.frame_shape: tuple[int, ...] = (shapes[0][0], *common_size(shape[1:] for shape in shapes))

    def samples(self, items: Sequence[Item], target: Target = NO_TARGET) -> Samples:
        """Describe the clips, whose keys are their places in `items`."""
        usable = [items[key] for key in self.clips]
        return Samples(
            self,
            keys=torch.tensor(list(self.clips)),
            lengths=torch.tensor([self.length(key) for key in self.clips]),
            labels=target.encode([item.label for item in usable]),
            paths=np.array([str(item.path) for item in usable], dtype=object),
            subjects=np.array([item.subject for item in usable], dtype=object),
            digests=torch.tensor([segment_digest(c.file.header.digest, c.segment) for c in self.clips.values()]),
            segments=np.array([item.segment for item in usable]) if has_segments(items) else None,
            target=target,
        )

    def length(self, key: int) -> int:
        file, _, frames = self.clips[key]
        return file.shape[0] if frames is None else len(frames)

    def read(self, keys: Tensor, times: Tensor) -> Tensor:
        """Keys [B] and positions [V, B, T] -> uint8 [V, B, T, C, H, W]; for images, without T."""
        return self._read(keys, times, lambda file, positions: file.read(positions))

    def read_uncached(self, keys: Tensor, times: Tensor) -> Tensor:
        return self._read(keys, times, MediaFile.decode)

    def _read(self, keys: Tensor, times: Tensor, fetch: Callable[[MediaFile, np.ndarray], np.ndarray]) -> Tensor:
        positions = nearest_frames(times).numpy()
        batch = np.empty((*positions.shape, *self.frame_shape), np.uint8)
        for row, key in enumerate(keys.tolist()):
            (file, _, numbers), own = self.clips[key], positions[:, row]
            file.require_unchanged()
            try:
                frames = fetch(file, own.ravel() if numbers is None else numbers[own.ravel()])
            except Unreadable as error:
                raise file.changed(str(error)) from None
            batch[:, row] = fitted(frames.reshape(*own.shape, *frames.shape[1:]), self.frame_shape[1:])
        return torch.from_numpy(batch[:, :, 0] if self.files[0].spec.modality == "image" else batch)

    def cached_share(self) -> float:
        """The share of the files that are in the cache, among those that have been scanned."""
        return float(np.mean([file.is_cached() for file in self.files if file.shape]))

    def source_frames(self, key: int) -> np.ndarray:
        file, _, frames = self.clips[key]
        return file.chosen(file.index()) if frames is None else frames

    def extent(self, key: int) -> Extent:
        file, (start, end), frames = self.clips[key]
        count, duration, _ = file.header
        seconds = max(0, min(end, duration) - start - duration / count)
        return Extent(seconds, count - 1 if frames is None else int(frames[-1] - frames[0]), file.decoder.has_clock)

    def resampled(self, key: int, count: int) -> "MediaReader":
        file = self.clips[key].file.with_all_frames()
        return MediaReader({0: cut_clip(file, file.index().seconds, self.clips[key].segment, count, None)})

    def reopened(self, keys: Sequence[int], spec: InputSpec) -> "MediaReader":
        items = [Item(self.clips[key].file.path, segment=self.clips[key].segment) for key in keys]
        spec = with_source_size(spec, [file.path for file in self.files])
        files, reader = open_readers(items, spec, self.files[0].cache)
        if lost := files.skipped + reader.skipped:
            raise AugencError(f"{lost[0].path} changed while in use: {lost[0].reason}. Restore it, or start again.")
        return reader


def has_segments(items: Iterable[Item]) -> bool:
    return any(item.segment != WHOLE for item in items)


def with_source_size(spec: InputSpec, paths: Sequence[Path]) -> InputSpec:
    """Fill in the side to decode at, if it is open: a margin above the view's, but no more than the files have."""
    if spec.source_size:
        return spec
    sides, wanted = [], round(SOURCE_MARGIN * spec.sample_shape[-1])
    for path in paths[:: max(1, len(paths) // PROBED_FILES)]:
        with suppress(Unreadable):
            size = region_size(*open_decoder(path).displayed_size(), spec.region)
            sides.append(side_of(*size, None if spec.stretch else spec.center_crop))
    return spec.model_copy(update={"source_size": min(wanted, max(sides, default=wanted))})


def open_readers(items: Sequence[Item], spec: InputSpec, cache: Cache | None) -> tuple[MediaReader, MediaReader]:
    """Decode every file once. Give a reader of the files and one of the items, which differ only for segments."""
    paths = [item.path for item in items]
    if not has_segments(items):
        return (reader := _open_files(paths, spec, cache)), reader
    files = _open_files(list(dict.fromkeys(paths)), without_resampling(spec), cache)
    return files, cut_segments(files.files, items, spec)


def cut_segments(files: Sequence[MediaFile], items: Sequence[Item], spec: InputSpec) -> MediaReader:
    """A reader of the items that lie in `files`, which are not resampled. Keys are places in `items`."""
    keys_of: dict[Path, list[int]] = {}
    for key, item in enumerate(items):
        keys_of.setdefault(item.path, []).append(key)
    clips, skipped = {}, []
    for file in files:
        seconds = file.index().seconds
        for key in keys_of[file.path]:
            segment = items[key].segment
            if not file.warning:
                require_inside(segment, file.header.duration, items[key].origin or str(file.path))
            elif segment[0] >= file.header.duration:
                skipped.append(Skipped(str(file.path), f"its part from {segment[0]:g} s is missing"))
                continue
            clips[key] = cut_clip(file, seconds, segment, spec.resample, spec.rate)
    if not clips:
        raise AugencError(f"None of the {len(items)} segments can be read. {skipped[0].path}: {skipped[0].reason}.")
    warn_of(skipped)
    return MediaReader(dict(sorted(clips.items())), skipped, [file.shape[1:] for file in files])


def _open_files(paths: Sequence[Path], spec: InputSpec, cache: Cache | None) -> MediaReader:
    files, failures = _find_files(paths, spec, cache)
    # Each rank starts at its own share, and then finds the others' shares in the cache.
    order = np.roll(list(files), -ranks.own(len(files)).start).tolist()
    with progress.task("Reading files", len(order)) as update:
        for done, _ in enumerate(in_threads(lambda key: _prepare(files, key, failures), order), 1):
            update(done, "")
    reader = MediaReader(*_sort_out(paths, files, failures))
    damaged = [file for file in reader.files if file.warning]
    for file in damaged[:NAMED_IN_WARNINGS]:
        log.warning(f"Using only part of {file.path}: {file.warning}.")
    if len(damaged) > NAMED_IN_WARNINGS:
        log.warning(f"{len(damaged)} files are used only in part.")
    return reader


def _find_files(
    paths: Sequence[Path], spec: InputSpec, cache: Cache | None
) -> tuple[dict[int, MediaFile], dict[int, str]]:
    """The files that exist and the reasons why others do not, each by its place. None is opened yet."""
    files, failures, decoding = dict[int, MediaFile](), dict[int, str](), decoding_key(spec)
    for key, path in enumerate(paths):
        try:
            files[key] = CachedFile(path, spec, cache, decoding) if cache else MediaFile(path, spec)
        except Unreadable as error:
            failures[key] = str(error)
    if cache:
        cache.protect(file.key for file in files.values() if isinstance(file, CachedFile))
    return files, failures


def _prepare(files: Mapping[int, MediaFile], key: int, failures: dict[int, str]) -> None:
    try:
        files[key].prepare()
    except Unreadable as error:
        failures[key] = str(error)


def _sort_out(
    paths: Sequence[Path], files: Mapping[int, MediaFile], failures: Mapping[int, str]
) -> tuple[dict[int, Clip], list[Skipped]]:
    """Warn of the files that are skipped, and fail if none is left."""
    clips = {key: Clip(file) for key, file in files.items() if key not in failures}
    skipped = [Skipped(str(paths[key]), reason) for key, reason in sorted(failures.items())]
    if not clips:
        raise AugencError(f"None of the {len(paths)} files can be read. The first is {paths[0]}: {skipped[0].reason}.")
    for each in skipped[:NAMED_IN_WARNINGS]:
        log.warning(f"Skipping {each.path}: {each.reason}.")
    if len(skipped) > NAMED_IN_WARNINGS:
        log.warning(f"{len(skipped)} files are skipped in all. `augenc inspect --json` lists them.")
    return clips, skipped


class LazyMediaReader(MediaReader):
    """The reader of training, which decodes each file when it is first drawn.

    All that it tells before comes from the files' headers, so a run is the same with a cold cache and a warm one.
    """

    def __init__(self, paths: Sequence[Path], spec: InputSpec, cache: Cache, source: Path, max_skipped: float) -> None:
        """`source` is the folder or list that names the files, and `max_skipped` the share that may prove bad."""
        self._paths, self._max_skipped, self._damaged = paths, max_skipped, set[int]()
        self._files, self._failures = _find_files(paths, spec, cache)
        rows = _read_headers(self._files, len(paths), cache, source).tolist()
        for key, file in self._files.items():
            file.header = Header(rows[key][FRAMES], rows[key][MICROSECONDS] / 1e6, rows[key][DIGEST])
            if not file.header.frames:
                self._failures[key] = _why_unreadable(file)
        shapes = self._some_shapes(spec)
        super().__init__(*_sort_out(paths, self._files, self._failures), shapes)

    def _some_shapes(self, spec: InputSpec) -> list[tuple[int, int, int]]:
        """Measure a few files: the same ones, in whatever order they are listed."""
        shapes, failures = [], {}
        for key in sorted(self._files.keys() - self._failures.keys(), key=lambda key: self._files[key].header.digest):
            try:
                shapes.append(frame_shape(self._files[key].decoder.displayed_size(), spec))
            except Unreadable as error:
                failures[key] = str(error)
            if len(shapes) == MEASURED_FILES:
                break
        self._failures |= {} if shapes else failures
        return shapes

    def length(self, key: int) -> int:
        """The length that a file's header implies."""
        (frames, seconds, _), spec = self._files[key].header, self._files[key].spec
        return spec.resample or (int(seconds * (1 - 1 / frames) * spec.rate + 1e-3) + 1 if spec.rate else frames)

    def true_lengths(self, keys: Tensor) -> Tensor:
        """Keys [B] -> lengths [B], 0 if unreadable."""
        wanted, files, total = keys.tolist(), self._files, len(self._paths)
        if new := [key for key in dict.fromkeys(wanted) if not files[key].shape and key not in self._failures]:
            list(in_threads(self._open, new))
        if len(self._failures) > min(self._max_skipped * total, total - 1):
            key, reason = next(reversed(dict(self._failures).items()))
            raise AugencError(
                f"{len(self._failures)} of the {total} files cannot be used, more than data.max_skipped = "
                f"{self._max_skipped:g} allows. One bad file is {self._paths[key]}: {reason}. `augenc inspect` lists "
                "all; mend them, or raise it."
            )
        return torch.tensor([0 if key in self._failures else files[key].shape[0] for key in wanted], dtype=torch.long)

    def _open(self, key: int) -> None:
        (file := self._files[key]).require_unchanged()
        _prepare(self._files, key, self._failures)
        if key not in self._failures and not file.warning:
            return
        self._damaged.add(key)
        if len(self._damaged) == NAMED_IN_WARNINGS + 1:
            log.warning("More files are damaged. `augenc inspect --json` lists them.")
        elif len(self._damaged) <= NAMED_IN_WARNINGS and key in self._failures:
            log.warning(f"Skipping {file.path}: {self._failures[key]}.")
        elif len(self._damaged) <= NAMED_IN_WARNINGS:
            log.warning(f"Using only part of {file.path}: {file.warning}.")


def read_header(file: MediaFile) -> list[int]:
    """A file's row in a table of headers."""
    frames, seconds = file.decoder.stated_length()
    return [file.version, frames, round(1e6 * seconds), content_digest(file.path)]


def _why_unreadable(file: MediaFile) -> str:
    try:
        read_header(file)
    except Unreadable as error:
        return str(error)
    return "another rank cannot read it"


def _read_headers(files: Mapping[int, MediaFile], count: int, cache: Cache, source: Path) -> np.ndarray:
    """A row for each of the `count` files that `source` lists, [count, COLUMNS]; of zeros if it cannot be read.

    The cache keeps one table per source, sorted by version. Each rank opens only its share of the new files.
    """
    if ranks.differ(count) or ranks.differ(len(files)):
        raise AugencError("The ranks find different numbers of samples. Give every node the same data.")
    name, rows = cache_key("headers", str(source)), np.zeros((count, COLUMNS), np.int64)
    stored = (cache.read_index(name) or {"rows": rows[:0]})["rows"]
    keys, versions = np.fromiter(files, np.int64), np.array([file.version for file in files.values()], np.int64)
    is_stored = np.isin(versions, stored[:, VERSION])
    rows[keys[is_stored]] = stored[np.searchsorted(stored[:, VERSION], versions[is_stored])]
    own = ranks.own(count)
    missing = [key for key in keys[~is_stored].tolist() if own.start <= key < own.stop]

    def read_some(first: int) -> int:
        for key in (some := missing[first : first + FILES_PER_TASK]):
            with suppress(Unreadable):
                rows[key] = read_header(files[key])
        return first + len(some)

    with progress.task("Indexing files", len(missing)) as update:
        for done in in_threads(read_some, range(0, len(missing), FILES_PER_TASK)):
            update(done, "")
    rows = ranks.gather(torch.from_numpy(rows[own]))[0].numpy()
    rows[keys, VERSION] = versions  # a copy on another node has another time
    if len(new := rows[keys[~is_stored & (rows[keys, FRAMES] > 0)]]):
        is_swollen = len(stored) > HEADERS_PER_FILE * count
        both = np.concatenate([stored[np.isin(stored[:, VERSION], versions)] if is_swollen else stored, new])
        cache.write_index(name, {"rows": both[both[:, VERSION].argsort()]})
    return rows
