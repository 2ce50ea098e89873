"""Sensor data sets: recordings become segments, and segments become windows."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from augenc.data.corpus import UNLABELLED, Corpus, DataOptions, Dataset, Samples, Skipped, class_names, remembered
from augenc.data.readers import SeriesReader, channel_statistics
from augenc.data.split_options import EACH_SUBJECT, SPLIT_KEYS, SplitOptions, split_options
from augenc.data.splits import SPLITS, Rows, assign_splits, copy_names
from augenc.modalities.sensor.cache import SignalCache
from augenc.modalities.sensor.reading import Reading, read_segments
from augenc.modalities.sensor.recording import Recording, Segment
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")

INERTIAL = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")
# These keys play no part until the recordings are resampled.
AFTER_READING = {"hop", "context", "max_skipped", "cache_dir", "cache_gb", "target", *SPLIT_KEYS} - {"find_groups"}

MOTION_RATE, GAP_SECONDS = 50, 0.2
FEWEST_BRIDGED = 20  # samples

Segmented = tuple[list[Segment], list[Skipped]]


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
    cache_gb: float = Field(20, ge=0, description="The cache's limit. What does not fit is held in memory.")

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
    _reading = Reading()  # behind the last call of `segments`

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

    def segments(self) -> Segmented:
        """The stretches that hold at least one window, each with its split, and the recordings that gave none."""
        self._reading = remembered(self, self._read_and_split)
        return self._reading.segments, self._reading.skipped

    def has_automatic_split(self) -> bool:
        return self._reading.automatic_split

    def _read(self) -> Reading:
        options, spec, files = self.options, self.spec(), self.source_files()

        def read() -> Reading:
            return read_segments(self.recordings(), spec, options.longest_gap)

        if files is None:
            return read()
        reader = f"{type(self).__module__}.{type(self).__qualname__}"
        identity = f"{reader} {spec.channel_names} {options.model_dump_json(exclude=AFTER_READING)}"
        return SignalCache(options.cache_dir, int(options.cache_gb * 1e9)).through(files, identity, read)

    def split_rows(self) -> Rows:
        return rows_of(self.segments()[0], split_options(self.options), by_file=True)

    def _read_and_split(self) -> Reading:
        reading, options = remembered(self, self._read, for_any_split=True), split_options(self.options)
        rows = rows_of(reading.segments, options, by_file=options.replaces_split)
        automatic = not (any(rows.given) or options.replaces_split)
        if len(set(rows.subjects) - {""}) == 1 and any(rows.labels) and automatic:
            log.warning(
                f"{self.path} has one subject, so recordings are held out. Scores will not carry over to other people."
            )
        segments = with_splits(reading.segments, assign_splits(rows, options))
        return replace(reading, segments=segments, automatic_split=automatic)

    def open(self, test: bool = True) -> Corpus:
        (segments, skipped), spec = self.segments(), self.spec()
        classes = class_names(label for s in segments for *_, label in s.stretches)
        windows = Windows(segments, spec)
        context = self.options.window if self.options.context is None else self.options.context
        splits = {name: windows.labelled(name, classes, context) for name in SPLITS}
        if not test:
            splits["test"] = splits["test"].subset(torch.arange(0))
        train = [s.signal for s in segments if s.split == "train"] or [segments[0].signal[:0]]
        scaling = channel_statistics(*map(torch.from_numpy, train))
        lengths: dict[str, int] = {}
        for segment in segments:
            lengths[str(segment.path)] = lengths.get(str(segment.path), 0) + len(segment.signal)
        items = [{"path": path, "frames": length} for path, length in lengths.items()]
        corpus = Corpus(spec, classes, splits, windows.unlabelled("train", context), skipped, items, scaling)
        files = corpus.file_account(self.source_files() or ())
        return replace(corpus, accounts={"files": files, **self._reading.accounts})


def rows_of(segments: Sequence[Segment], options: SplitOptions, by_file: bool) -> Rows:
    """With `by_file`, a lone subject's segments stay with their files. A table of many subjects is never one unit."""
    labels = [next((label for *_, label in s.stretches if label), None) for s in segments]
    given, files = [s.split for s in segments], {s.path: str(number) for number, s in enumerate(segments)}
    wants_subjects = options.folds == EACH_SUBJECT or options.test_subjects
    if options.find_groups and len(files) > 1 and not (wants_subjects or any(s.subject for s in segments)):
        copies = copy_names([s.digest for s in segments])
        return Rows(given, [""] * len(segments), labels, [files[s.path] for s in segments], True, copies)
    subjects = [s.subject or str(s.path) for s in segments]
    by_file = by_file and len(set(subjects)) == 1 and len(files) > 1
    names = [files[s.path] if by_file else str(number) for number, s in enumerate(segments)]
    return Rows(given, subjects, labels, names)


def with_splits(segments: Sequence[Segment], splits: Sequence[str]) -> list[Segment]:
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

    def __init__(self, segments: Sequence[Segment], spec: InputSpec) -> None:
        self.segments, self.spec = segments, spec
        self.offsets = np.cumsum([0] + [len(segment.signal) for segment in segments])
        self.digests = np.array([segment.digest for segment in segments])
        self.reader = SeriesReader(torch.from_numpy(_end_to_end([s.signal for s in segments])))

    def labelled(self, split: str, classes: Sequence[str], context: int) -> Samples:
        """The windows that lie within one label. Data without any label gives all its windows."""
        index = {name: number for number, name in enumerate(classes)}
        parts = [(n, *stretch) for n, s in enumerate(self.segments) if s.split == split for stretch in s.stretches]
        stretches = [(n, start, stop, index[label]) for n, start, stop, label in parts if label]
        roomy = self._tile(stretches, context) if classes else self.unlabelled(split, context)
        return replace(roomy, lengths=roomy.lengths.clamp(max=self.spec.span), reach=roomy.lengths)

    def unlabelled(self, split: str | None, context: int) -> Samples:
        """Windows over everything, placed without a look at the labels."""
        return self._tile(
            [(n, 0, len(s.signal), UNLABELLED) for n, s in enumerate(self.segments) if s.split == split], context
        )

    def seconds(self, samples: Samples) -> np.ndarray:
        """When each window starts, on its recording's clock."""
        owners = np.searchsorted(self.offsets, samples.keys.numpy(), side="right") - 1
        began = np.array([segment.began for segment in self.segments])
        return began[owners] + (samples.keys.numpy() - self.offsets[owners]) / self.spec.rate

    def _tile(self, parts: list[tuple[int, int, int, int]], context: int) -> Samples:
        span, hop = self.spec.span, self.spec.hop or 1
        numbers, firsts, stops, classes = np.array(parts, dtype=np.int64).reshape(-1, 4).T
        counts = ((stops - firsts - span) // hop + 1).clip(min=0)
        part = np.repeat(np.arange(len(counts)), counts)
        starts = firsts[part] + hop * (np.arange(len(part)) - (counts.cumsum() - counts)[part])
        owners, lengths, labels = numbers[part], (stops[part] - starts).clip(max=span + context), classes[part]
        paths = np.array([str(segment.path) for segment in self.segments], dtype=object)
        subjects = np.array([segment.subject for segment in self.segments], dtype=object)
        keys = torch.tensor(self.offsets[owners] + starts)
        per_window = keys, torch.tensor(lengths), torch.tensor(labels), paths[owners], subjects[owners]
        return Samples(self.reader, *per_window, torch.tensor(self.digests[owners]))
