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
from augenc.data.splits import SPLITS, assign_splits
from augenc.errors import AugencError
from augenc.modalities.sensor.recording import Recording, Segment, segments_of
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")

INERTIAL = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")

Segmented = tuple[list[Segment], list[Skipped]]


class SensorOptions(DataOptions):
    path: Path = Field(description="The data. For a public set: the folder that its download unpacks to, or one above.")
    rate: float = Field(50, gt=0, le=100_000, description="Samples per second that everything is resampled to.")
    window: int = Field(50, ge=2, le=100_000, description="Samples in a window.")
    hop: int | None = Field(None, ge=1, description="Samples between windows. Default: half a window.")
    context: int | None = Field(
        None, ge=0, description="Further samples within which a window may move in pre-training. Default: a window."
    )
    max_gap: float = Field(0.2, gt=0, description="Seconds. A longer gap cuts the recording; a shorter one is bridged.")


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
        timing = {"rate": options.rate, "frames": options.window, "hop": options.hop or options.window // 2}
        return InputSpec(modality="sensor", channels=len(names), channel_names=names, **timing)

    def segments(self) -> Segmented:
        """The stretches that hold at least one window, each with its split, and the recordings that gave none."""
        return remembered(self, self._read_segments)

    def _read_segments(self) -> Segmented:
        segments, skipped = usable_segments(self.recordings(), self.spec(), self.options.max_gap)
        labels = [next((label for *_, label in s.stretches if label), None) for s in segments]
        given, subjects = [s.split for s in segments], [s.subject for s in segments]
        if len(set(subjects)) == 1 and any(labels) and not any(given):
            log.warning(
                f"{self.path} has one subject, so recordings are held out. Scores will not carry over to other people."
            )
        names = [str(number) for number in range(len(segments))]
        splits = assign_splits(given, subjects, labels, names, self.options.split_seed)
        return [replace(segment, split=split) for segment, split in zip(segments, splits, strict=True)], skipped

    def open(self, test: bool = True) -> Corpus:
        (segments, skipped), spec = self.segments(), self.spec()
        classes = class_names(label for s in segments for *_, label in s.stretches)
        windows = Windows(segments, spec)
        context = self.options.window if self.options.context is None else self.options.context
        splits = {name: windows.labelled(name, classes, context) for name in SPLITS}
        if not test:
            splits["test"] = splits["test"].subset(torch.arange(0))
        train = torch.from_numpy(
            np.concatenate([s.signal for s in segments if s.split == "train"] or [segments[0].signal[:0]])
        )
        lengths: dict[str, int] = {}
        for segment in segments:
            lengths[str(segment.path)] = lengths.get(str(segment.path), 0) + len(segment.signal)
        items = [{"path": path, "frames": length} for path, length in lengths.items()]
        return Corpus(
            spec, classes, splits, windows.unlabelled("train", context), skipped, items, channel_statistics(train)
        )


def usable_segments(recordings: Iterable[Recording | Skipped], spec: InputSpec, max_gap: float) -> Segmented:
    assert spec.rate
    segments, skipped = [], []
    for recording in recordings:
        if isinstance(recording, Skipped):
            skipped.append(recording)
        elif found := [s for s in segments_of(recording, spec.rate, max_gap) if len(s.signal) >= spec.span]:
            segments += found
        else:
            reason = f"a recording has no unbroken {spec.span / spec.rate:g} s in which the time increases"
            skipped.append(Skipped(str(recording.path), reason))
    if not segments:
        first = f" {skipped[0].path}: {skipped[0].reason}." if skipped else ""
        raise AugencError(
            f"No recording holds a window of {spec.span} samples.{first} Check data.window and data.rate, and that "
            "the rows run from old to new, each with a time of its own."
        )
    if skipped:
        log.warning(f"Skipping {len(skipped)} recordings, such as {skipped[0].path}: {skipped[0].reason}.")
    return segments, skipped


class Windows:
    """Windows into segments. A window's key is the place of its first sample."""

    def __init__(self, segments: Sequence[Segment], spec: InputSpec) -> None:
        self.segments, self.spec = segments, spec
        self.offsets = np.cumsum([0] + [len(segment.signal) for segment in segments])
        self.digests = np.array([segment.digest for segment in segments])
        self.reader = SeriesReader(torch.from_numpy(np.concatenate([s.signal for s in segments])))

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
        rows = [
            (number, start, min(span + context, stop - start), label)
            for number, first, stop, label in parts
            for start in range(first, stop - span + 1, hop)
        ]
        owners, starts, lengths, labels = np.array(rows, dtype=np.int64).reshape(-1, 4).T
        paths = np.array([str(segment.path) for segment in self.segments], dtype=object)
        subjects = np.array([segment.subject for segment in self.segments], dtype=object)
        keys = torch.tensor(self.offsets[owners] + starts)
        per_window = keys, torch.tensor(lengths), torch.tensor(labels), paths[owners], subjects[owners]
        return Samples(self.reader, *per_window, torch.tensor(self.digests[owners]))
