"""Sensor data sets: recordings become segments, which are cached and split, and segments become windows."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from augenc.data.accounts import Account
from augenc.data.cache import DEFAULT_GB, Cache, CacheError, cache_key, file_versions
from augenc.data.dataset import Corpus, DataOptions, Dataset
from augenc.data.readers import SeriesReader, channel_statistics
from augenc.data.samples import NO_TARGET, Samples, Skipped
from augenc.data.splits import (
    EACH_SUBJECT,
    SPLIT_KEYS,
    SplitOptions,
    SplitRows,
    assign_splits,
    copy_names,
    split_options,
)
from augenc.data.target import Target, kind_of
from augenc.errors import noting_warnings
from augenc.modalities.sensor.recording import Recording, Stretch
from augenc.modalities.sensor.resampling import Resampled, resample_all
from augenc.plugin.component import InputSpec
from augenc.setup.names import SPLITS
from augenc.setup.sensor_keys import GAP_SECONDS, MOTION_RATE

log = logging.getLogger("augenc")

INERTIAL = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")
# These keys play no part until the recordings are resampled.
AFTER_READING = {"hop", "context", "max_skipped", "cache_dir", "cache_gb", *SPLIT_KEYS}
FEWEST_BRIDGED = 20  # samples
CACHE_LAYOUT = 4


class SensorOptions(DataOptions):
    path: Path = Field(description="The data. For a public set: the folder that its download unpacks to, or one above.")
    rate: float | None = Field(
        MOTION_RATE, gt=0, le=100_000, description="Samples per second that everything is resampled to."
    )
    window: int = Field(50, ge=2, le=100_000, description="Samples in a window.")
    hop: int | None = Field(None, ge=1, description="Samples between windows. Default: half a window.")
    context: int | None = Field(
        None, ge=0, description="Further samples within which a window may move in pre-training. Default: a window."
    )
    max_gap: float | None = Field(
        GAP_SECONDS, gt=0, description="Seconds. A longer gap cuts the recording; a shorter one is bridged."
    )
    cache_dir: Path | None = Field(None, description="Default: `$AUGENC_CACHE`, else the user's cache folder.")
    cache_gb: float = Field(DEFAULT_GB, ge=0, description="The cache's limit. What does not fit is held in memory.")

    @property
    def target_rate(self) -> float:
        """Samples per second after resampling."""
        return self.rate or MOTION_RATE

    @property
    def longest_gap(self) -> float:
        """Seconds without readings that are still bridged."""
        return self.max_gap or min(GAP_SECONDS, max(self.window / 2, FEWEST_BRIDGED) / self.target_rate)


class SensorDataset(Dataset):
    """A data set of sensor recordings. A subclass only reads them, in `recordings`."""

    modalities = {"sensor"}
    Options: ClassVar[Any] = SensorOptions

    def recordings(self) -> Iterable[Recording | Skipped]:
        """Every recording under `self.path`, in m/s² and rad/s."""
        raise NotImplementedError

    def source_files(self) -> Sequence[Path] | None:
        """Every file that `recordings` reads. While their sizes and times stay the same, the cache stands in for them.

        Default: None, which turns the cache off.
        """
        return None

    def channel_names(self) -> tuple[str, ...]:
        """Default: three axes of acceleration, then three of rotation."""
        return INERTIAL

    def spec(self) -> InputSpec:
        options, names = self.options, self.channel_names()
        timing = {"rate": options.target_rate, "frames": options.window, "hop": options.hop or options.window // 2}
        return InputSpec(modality="sensor", channels=len(names), channel_names=names, **timing)

    def open(self, test: bool = True) -> Corpus:
        segments, spec = self.resampled.segments, self.spec()
        target = kind_of(self.options).of(label for segment in segments for *_, label in segment.stretches)
        windows = Windows(segments, spec, target)
        context = self.options.window if self.options.context is None else self.options.context
        splits = {name: windows.labelled(name, context) for name in SPLITS}
        if not test:
            splits["test"] = splits["test"].subset(torch.arange(0))
        train = [s.signal for s in segments if s.split == "train"] or [segments[0].signal[:0]]
        scaling = channel_statistics(*map(torch.from_numpy, train))
        lengths = Counter[str]()
        for segment in segments:
            lengths[str(segment.path)] += len(segment.signal)
        items = [{"path": path, "frames": length} for path, length in lengths.items()]
        pretraining = windows.unlabelled("train", context)
        corpus = Corpus(spec, target, splits, pretraining, self.resampled.skipped, items, scaling)
        files = corpus.file_account(self.source_files() or ())
        return replace(corpus, accounts={"files": files, **self.resampled.accounts})

    def split_rows(self) -> SplitRows:
        return rows_of(self.resampled.segments, self.options, by_file=True)

    def assigned_splits(self) -> list[str]:
        return assign_splits(self.split_rows(), split_options(self.options))

    def has_automatic_split(self) -> bool:
        return self.resampled.automatic_split

    @cached_property
    def resampled(self) -> Resampled:
        """The segments that hold at least one window, each with its split."""
        resampled, options = self._read(), split_options(self.options)
        rows = rows_of(resampled.segments, self.options, by_file=options.replaces_split)
        automatic = not (any(rows.given) or options.replaces_split)
        if len(set(rows.subjects) - {""}) == 1 and any(rows.labels) and automatic:
            log.warning(
                f"{self.path} has one subject, so recordings are held out. Scores will not carry over to other people."
            )
        return replace(resampled, segments=with_splits(resampled.segments, rows, options), automatic_split=automatic)

    def _read(self) -> Resampled:
        """Resample the recordings, or map an earlier result from the cache and repeat its warnings."""
        options, files = self.options, self.source_files()
        if files is None:
            return resample_all(self.recordings(), self.spec(), options.longest_gap)
        cache, key = Cache(options.cache_dir, options.cache_gb), self._cache_key(files)
        if (index := cache.read_index(key)) and (stored := _from_cache(cache, key, index)):
            for warning in index["warnings"]:
                log.warning(warning)
            return stored
        with noting_warnings(this_thread_only=True) as warnings:
            resampled = resample_all(self.recordings(), self.spec(), options.longest_gap)
        index = _cache_index(resampled) | {"warnings": warnings}
        try:
            is_unchanged = key == self._cache_key(files)  # else a file is still being written
            if is_unchanged and cache.write(key, *(segment.signal for segment in resampled.segments)):
                cache.write_index(key, index)
                return _from_cache(cache, key, index) or resampled  # mapped, so that the memory is free again
        except CacheError as error:
            log.warning(f"{error} Until then the recordings are kept in memory, and read again by each command.")
        return resampled

    def _cache_key(self, files: Sequence[Path]) -> str:
        reader = f"{type(self).__module__}.{type(self).__qualname__}", version("augenc")
        keys = self.channel_names(), self.options.model_dump_json(exclude=AFTER_READING)
        # An entry that was made while warnings were turned off has none to repeat.
        return cache_key("signal", CACHE_LAYOUT, reader, keys, log.isEnabledFor(logging.WARNING), file_versions(files))


def _cache_index(resampled: Resampled) -> dict[str, Any]:
    """All but the signals, which are the entry's data, end to end."""
    segments = resampled.segments
    return {
        "channels": segments[0].signal.shape[1],
        "lengths": [len(segment.signal) for segment in segments],
        "segments": [[s.stretches, str(s.path), s.subject, s.split, s.began, s.digest, s.start] for s in segments],
        "skipped": [asdict(skipped) for skipped in resampled.skipped],
        "accounts": {unit: asdict(account) for unit, account in resampled.accounts.items()},
    }


def _from_cache(cache: Cache, key: str, index: dict[str, Any]) -> Resampled | None:
    """None unless the entry's data is whole."""
    ends = np.cumsum(index["lengths"])
    if (mapped := cache.read(key, size=4 * int(ends[-1]) * index["channels"])) is None:
        return None
    signals = np.split(np.ndarray((ends[-1], index["channels"]), np.float32, mapped), ends[:-1])
    segments = [
        Stretch(signal, list(map(tuple, stretches)), Path(path), *rest)
        for signal, (stretches, path, *rest) in zip(signals, index["segments"], strict=True)
    ]
    accounts = {unit: Account(**account) for unit, account in index["accounts"].items()}
    return Resampled(segments, [Skipped(**skipped) for skipped in index["skipped"]], accounts)


def rows_of(segments: Sequence[Stretch], keys: Any, by_file: bool) -> SplitRows:
    """What a split is made from, with a row per segment. With `by_file`, a lone subject's files stay whole."""
    firsts = [next((label for *_, label in s.stretches if label), None) for s in segments]
    labels, options = kind_of(keys).stratum_names(firsts), split_options(keys)
    given, files = [s.split for s in segments], {s.path: str(number) for number, s in enumerate(segments)}
    wants_subjects = options.folds == EACH_SUBJECT or options.test_subjects
    if options.find_groups and len(files) > 1 and not (wants_subjects or any(s.subject for s in segments)):
        copies = copy_names([s.digest for s in segments])
        return SplitRows(given, [""] * len(segments), labels, [files[s.path] for s in segments], True, copies)
    subjects = [s.subject or str(s.path) for s in segments]
    by_file = by_file and len(set(subjects)) == 1 and len(files) > 1
    names = [files[s.path] if by_file else str(number) for number, s in enumerate(segments)]
    return SplitRows(given, subjects, labels, names)


def with_splits(segments: Sequence[Stretch], rows: SplitRows, options: SplitOptions) -> list[Stretch]:
    """Give each segment the split that is assigned to its row."""
    splits = assign_splits(rows, options)
    return [replace(segment, split=split) for segment, split in zip(segments, splits, strict=True)]


def _end_to_end(signals: Sequence[np.ndarray]) -> np.ndarray:
    """[T, C] each -> [N, C], without a copy if they already lie that way, as they do in the cache."""
    whole, starts = signals[0].base, np.cumsum([0] + [signal.nbytes for signal in signals])
    if isinstance(whole, np.ndarray) and whole.shape == (sum(map(len, signals)), signals[0].shape[1]):
        places = [signal.ctypes.data - whole.ctypes.data for signal in signals]
        if places == starts[:-1].tolist():
            return whole
    return np.concatenate(signals)


class Windows:
    """Windows into segments. A window's key is the place of its first sample."""

    def __init__(self, segments: Sequence[Stretch], spec: InputSpec, target: Target = NO_TARGET) -> None:
        self.segments, self.spec, self.target = segments, spec, target
        self.offsets = np.cumsum([0] + [len(segment.signal) for segment in segments])
        self.reader = SeriesReader(torch.from_numpy(_end_to_end([s.signal for s in segments])))

    def labelled(self, split: str, context: int) -> Samples:
        """The windows of a split that lie within one label, or hold a number. Data without labels gives all."""
        parts = [(n, *stretch) for n, s in enumerate(self.segments) for stretch in s.stretches if stretch[2]]
        own = [part for part in parts if self.segments[part[0]].split == split]
        if parts and self.target.varies:
            roomy = self._with_means(self.unlabelled(split, context), own).labelled()
        else:
            roomy = self._tile(own, context) if parts else self.unlabelled(split, context)
        return replace(roomy, lengths=roomy.lengths.clamp(max=self.spec.span), reach=roomy.lengths)

    def unlabelled(self, split: str | None, context: int) -> Samples:
        """The windows of a split, placed without a look at the labels."""
        return self._tile([(n, 0, len(s.signal), "") for n, s in enumerate(self.segments) if s.split == split], context)

    def _with_means(self, windows: Samples, parts: list[tuple[int, int, int, str]]) -> Samples:
        """Label each window with the mean of the parts, by how much of each lies within it."""
        if not parts:
            return windows
        ends = np.array([self.offsets[number] + np.array([start, stop]) for number, start, stop, _ in parts])
        values, keys = self.target.encode([part[3] for part in parts]).double().numpy(), windows.keys.numpy()

        def within(heights: np.ndarray) -> np.ndarray:
            areas = np.r_[0, np.cumsum(heights * np.diff(ends)[:, 0])].repeat(2)[1:-1]
            return np.interp(keys + self.spec.span, ends.ravel(), areas) - np.interp(keys, ends.ravel(), areas)

        sums, lengths = (np.stack(list(map(within, each.T)), 1) for each in (np.nan_to_num(values), ~np.isnan(values)))
        return replace(windows, labels=torch.from_numpy(sums / np.where(lengths > 0.5, lengths, np.nan)).float())

    def seconds(self, samples: Samples) -> np.ndarray:
        """When each window starts on its recording's clock, [N]."""
        owners = np.searchsorted(self.offsets, samples.keys.numpy(), side="right") - 1
        began = np.array([segment.began for segment in self.segments])
        return began[owners] + (samples.keys.numpy() - self.offsets[owners]) / self.spec.rate

    def _tile(self, parts: list[tuple[int, int, int, str]], context: int) -> Samples:
        """Lay windows a hop apart into each part, which is a segment's number, a start, a stop and a label."""
        span, hop = self.spec.span, self.spec.hop or 1
        numbers, firsts, stops = np.array([part[:3] for part in parts], dtype=np.int64).reshape(-1, 3).T
        counts = ((stops - firsts - span) // hop + 1).clip(min=0)
        part = np.repeat(np.arange(len(counts)), counts)
        starts = firsts[part] + hop * (np.arange(len(part)) - (counts.cumsum() - counts)[part])
        owners = numbers[part]
        return Samples(
            self.reader,
            keys=torch.tensor(self.offsets[owners] + starts),
            lengths=torch.tensor((stops[part] - starts).clip(max=span + context)),
            labels=self.target.encode([label for *_, label in parts])[torch.from_numpy(part)],
            paths=np.array([str(segment.path) for segment in self.segments], dtype=object)[owners],
            subjects=np.array([segment.subject for segment in self.segments], dtype=object)[owners],
            digests=torch.tensor([segment.digest for segment in self.segments])[torch.from_numpy(owners)],
            starts=np.array([segment.start for segment in self.segments])[owners] + starts / (self.spec.rate or 1),
            target=self.target,
        )
