"""Samples in memory, each a whole series, clip or image: their `Source`, and the data set `memory`."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from statistics import median_low
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from augenc.config.models import validate
from augenc.config.tables import INPUT_KEYS
from augenc.data.dataset import Corpus, DataOptions, Dataset
from augenc.data.listing import Item
from augenc.data.readers import PixelReader, SeriesReader, channel_statistics, frames_to_keep, source_side
from augenc.data.samples import Samples, digest
from augenc.data.segments import WHOLE
from augenc.data.source import Source
from augenc.data.splits import SplitRows, copy_names, split_options
from augenc.data.sweep import Sweep, WindowBatch, sweep_steps
from augenc.data.target import Classes, Target, kind_of
from augenc.errors import AugencError
from augenc.plugin.component import InputSpec, Modality
from augenc.plugin.preparation import (
    CenterCrop,
    DetailGain,
    Edges,
    Gamma,
    Levels,
    Region,
    ValueRange,
    lies_outside,
    preparation_of,
    quantised,
    region_size,
    region_slices,
    view_keys,
)
from augenc.plugin.registry import Registry
from augenc.setup.names import SPLITS, Guesses
from augenc.setup.pictures import NARROW, range_keys, some_values, spread
from augenc.setup.targets import target_keys

MEASURED, MEASURED_FRAMES = 200, 4  # samples whose values give the range, and frames of each


class ArrayOptions(DataOptions):
    modality: str | None = Field(None, description="A name from `augenc list-plugins --kind modalities`.")
    window: int | None = Field(None, ge=1, description="Series: steps in a view. Default: the median length.")
    rate: float | None = Field(None, gt=0, description="Series: steps per second to resample to. Default: their own.")
    hop: int | None = Field(
        None, ge=1, description="Series: steps between pre-training's windows in a long one. Default: half a window."
    )
    size: int | None = Field(None, ge=1, description="Pixels: the side of a view. Default: the median short side.")
    center_crop: CenterCrop = None
    frames: int | None = Field(None, ge=1, description="Clips: frames in a view. Default: the median length.")
    stride: int = Field(1, ge=1, description="Clips: the distance between a view's frames.")
    resample: int | None = Field(None, ge=1, description="Clips: first resample each to this many frames.")
    fps: float | None = Field(None, gt=0, description="Clips: first resample each to this frame rate.")
    gamma: Gamma = None
    levels: Levels = None
    region: Region = None
    value_range: ValueRange = None
    detail_gain: DetailGain = None


@dataclass(frozen=True, repr=False, eq=False)
class Arrays(Source):
    """Samples with their labels, for the `data=` of a call. Make one with `from_arrays` or `from_dataset`.

    Attributes:
        fetch: Gives a sample by its row: [T, C], or [T, C, H, W]. Without time, T is 1.
        rates: The steps per second of each sample, if they are known.
        shapes: The shape of each.
        digests: A hash of each one's values.
        needs_range: True if some pixels are neither integers up to 255 nor floats in [0, 1].
        has_whole_number_labels: True if the labels were given as whole numbers, so that a model answers with such.
        target: The kind of target, if the form of the labels tells it.
    """

    modality: Modality
    items: Sequence[Item]
    fetch: Callable[[int], Tensor]
    rates: Sequence[float | None]
    shapes: Sequence[tuple[int, ...]]
    digests: Sequence[int]
    needs_range: bool = False
    has_whole_number_labels: bool = False
    target: str | None = None

    @classmethod
    def of(
        cls, modality: Modality, items: Sequence[Item], fetch: Callable[[int], Tensor], rates: Sequence[float | None]
    ) -> Self:
        """Fetch each sample once, to check, measure and hash it."""
        shapes, digests, needs_range = [], [], False
        for row, item in enumerate(items):
            sample = fetch(row)
            if modality.has_pixels:
                needs_range |= (viewed := _as_viewed(sample)) is None
                sample = sample if viewed is None else viewed
            shapes.append(tuple(sample.shape))
            digests.append(digest(sample.contiguous().numpy().tobytes()))
            if sample.shape[1] != shapes[0][1]:
                raise AugencError(
                    f"{item.path} has {sample.shape[1]} channels, but {items[0].path} has {shapes[0][1]}. "
                    f"Give all the same channels, in the order [{', '.join(modality.axes)}]."
                )
        return cls(modality, items, fetch, rates, shapes, digests, needs_range)

    def __repr__(self) -> str:
        return f"<{len(self)} {self.modality.name} samples of {kind_of(self).of(item.label for item in self.items)}>"

    @property
    def channels(self) -> int:
        return self.shapes[0][1]

    def subset(self, rows: Sequence[int]) -> Self:
        columns = {"items": self.items, "rates": self.rates, "shapes": self.shapes, "digests": self.digests}
        chosen: dict[str, Any] = {name: [column[row] for row in rows] for name, column in columns.items()}
        return replace(self, fetch=lambda row: self.fetch(rows[row]), **chosen)

    def with_splits(self, splits: Sequence[str]) -> Self:
        """The same samples, each in the given split."""
        return replace(self, items=[replace(item, split=s) for item, s in zip(self.items, splits, strict=True)])

    def with_target(self, kind: type[Target]) -> Self:
        """The same samples, with their labels read as that kind."""
        if kind is kind_of(self):
            return self
        texts = kind.tidied([item.label or "" for item in self.items], lambda row: str(self.items[row].path))
        items = [replace(item, label=text or None) for item, text in zip(self.items, texts, strict=True)]
        return replace(self, items=items, target=kind.kind, has_whole_number_labels=False)

    def batches(self, spec: InputSpec, strict: bool = False) -> Generator[Samples, None, None]:
        yield self.read(spec)

    def read(self, spec: InputSpec) -> Samples:
        samples = self._samples(spec, independent=True)
        return replace(samples, owners=np.arange(len(self)), used=np.ones(len(self)))

    def sweep(self, spec: InputSpec, sweep: Sweep) -> Iterator[WindowBatch]:
        has_pixels = self.modality.has_pixels
        samples = self._samples(spec.model_copy(update={"resample": None, "rate": None}) if has_pixels else spec)
        for row, (name, own_rate) in enumerate(zip(samples.paths, self.rates, strict=True)):
            rate = 1 if sweep.in_steps else (own_rate or spec.rate) if has_pixels else (spec.rate or own_rate)
            if not rate:
                raise AugencError(f"{name} has no rate, so seconds mean nothing in it. Give its rate as source_rate.")
            for batch in sweep_steps(name, partial(_read_steps, samples, row), int(samples.lengths[row]), rate, sweep):
                yield replace(batch, owner=row * len(sweep.spans) + batch.owner, share=(row + batch.share) / len(self))

    def _samples(self, spec: InputSpec, independent: bool = False) -> Samples:
        """All the samples, without labels, as an encoder of `spec` reads them."""
        if self.channels != spec.channels:
            raise AugencError(
                f"The samples have {self.channels} channels, but the encoder takes {spec.channels}. "
                f"Give them as {self.modality.layout.replace('B', 'N')}, also if N is 1."
            )
        names, digests = [str(item.path) for item in self.items], torch.tensor(self.digests)
        if self.modality.has_pixels:
            if spec.value_range:
                self._require_within_range(spec)
            fetch = partial(self._fetch_prepared, spec)
            pixels = PixelReader.of(fetch, self._shapes_of(spec.region), self.rates, spec, independent)
            lengths = torch.tensor([len(frames) for frames in pixels.chosen])
            return Samples.unlabelled(pixels, torch.arange(len(self)), lengths, names, digests)
        series = [_resampled(self.fetch(row), rate, spec.rate) for row, rate in enumerate(self.rates)]
        reader, lengths = SeriesReader(torch.cat(series), self.modality.has_time), torch.tensor(list(map(len, series)))
        return Samples.unlabelled(reader, lengths.cumsum(dim=0) - lengths, lengths, names, digests)

    def corpus(self, spec: InputSpec, test: bool) -> Corpus:
        """The samples with their labels, each in its split. Each is scored once, and padded if it is short."""
        texts, sides = [item.label for item in self.items], np.array([item.split for item in self.items])
        target = kind_of(self).of(texts)
        target = Classes(target.names, are_numbers=True) if self.has_whole_number_labels else target
        segments = np.array([item.segment for item in self.items])
        samples = replace(
            self._samples(spec),
            target=target,
            labels=target.encode(texts),
            subjects=np.array([item.subject for item in self.items], dtype=object),
            segments=segments if (segments != WHOLE).any() else None,
            copies=np.array(copy_names(self.digests), dtype=object),
        )
        parts = {name: samples.subset((sides == name) & (test or name != "test")) for name in SPLITS}
        frames = Counter[str]()
        for path, shape in zip(samples.paths, self.shapes, strict=True):
            frames[path] += shape[0]
        files = [{"path": path, "frames": count} for path, count in frames.items()]
        if not isinstance(samples.reader, SeriesReader):
            return Corpus(spec, target, parts, parts["train"], items=files)
        readings = samples.reader.signal[torch.from_numpy(sides == "train").repeat_interleave(samples.lengths)]
        windows = _pretraining_windows(parts["train"], spec)
        return Corpus(spec, target, parts, windows, items=files, normalization=channel_statistics(readings))

    def table(self, base: Mapping[str, Any]) -> dict[str, Any]:
        """The `[data]` table that stands for these samples in a config or run whose own table is `base`."""
        own = ArrayOptions.model_fields
        # Keys about files do not apply. Any other that is unknown is a slip, unless it belongs to another kind.
        kept = {k: v for k, v in base.items() if k in own or not (k in INPUT_KEYS or k == "context" or "kind" in base)}
        kept["modality"] = self.modality.name
        kept |= {"target": self.target} if self.target and not kept.get("target") else {}
        return {"kind": Memory.name, **kept, **self._shape_keys(validate(ArrayOptions, kept, "data"))}

    def dataset_class(self) -> type[Dataset]:
        """The data set `memory`, holding these samples."""
        return type(Memory.__name__, (Memory,), {"arrays": self})

    def spec(self, options: ArrayOptions) -> InputSpec:
        """What an encoder that is trained on these samples with `options` is fed."""
        keys = self._shape_keys(options)
        if "window" in keys:
            keys |= {"frames": (window := keys.pop("window")), "hop": options.hop or max(1, window // 2)}
        elif "frames" in keys:
            keys |= {"stride": options.stride, "resample": options.resample, "rate": options.fps}
        if "size" in keys:
            keys["source_size"] = source_side(self._shapes_of(options.region), keys["size"], options.center_crop)
            keys |= view_keys(options.center_crop) | ({"value_range": None} if options.value_range == "full" else {})
        return InputSpec(modality=self.modality.name, channels=self.channels, **preparation_of(options) | keys)

    def _shape_keys(self, options: ArrayOptions) -> dict[str, Any]:
        """The keys of `options` that shape the input, with what the samples suggest for those that are not set."""
        modality, clocks = self.modality, list(zip((shape[0] for shape in self.shapes), self.rates, strict=True))
        if not modality.has_pixels:
            if given := [key for key, value in preparation_of(options).items() if value]:
                raise AugencError(f"data.{given[0]} prepares pixels, and {modality.name} data has none. Remove it.")
            rate = options.rate or max(filter(None, self.rates), default=None)
            length = median_low(round(steps * (rate / own if own and rate else 1)) for steps, own in clocks)
            return {"window": options.window or options.frames or length, "rate": rate} if modality.has_time else {}
        keys = {"size": options.size or median_low(min(shape[-2:]) for shape in self._shapes_of(options.region))}
        keys |= {} if options.value_range else self._range_keys
        if modality.has_time:
            length = median_low(len(frames_to_keep(*clock, options.resample, options.fps)) for clock in clocks)
            keys["frames"] = options.frames or options.window or (length - 1) // options.stride + 1
        return keys

    def _shapes_of(self, region: Edges | None) -> list[tuple[int, ...]]:
        return [(*rest, *region_size(width, height, region)[::-1]) for *rest, height, width in self.shapes]

    def _measured(self, count: int) -> list[list[np.ndarray]]:
        """`some_values` of each channel, in a few frames of up to `count` samples that are not uint8."""
        clips = (self.fetch(number).numpy() for number in spread(range(len(self)), count))
        frames = (frame for clip in clips if clip.dtype != np.uint8 for frame in spread(list(clip), MEASURED_FRAMES))
        return [[some_values(band) for band in frame] for frame in frames]

    @cached_property
    def _range_keys(self) -> dict[str, Any]:
        """Guess `value_range` for pixels above 8 bits, and for floats that use little of [0, 1]."""
        if not (self.needs_range or self.fetch(0).is_floating_point()):
            return {}
        frames = self._measured(MEASURED)
        spans = [np.ptp(np.concatenate(frame)) for frame in frames]
        return range_keys(frames) if frames and (self.needs_range or 0 < NARROW**2 * np.median(spans) < 1) else {}

    def _require_within_range(self, spec: InputSpec) -> None:
        frames = self._measured(NARROW)
        if sum(lies_outside(frame, spec.value_range, spec.detail_gain) for frame in frames) > len(frames) / 2:
            raise AugencError(
                f"The pixels lie outside data.value_range, {list(spec.value_range or ())}, so they would be blank. "
                "Give them in the units of the training data."
            )

    def _fetch_prepared(self, spec: InputSpec, number: int) -> Tensor:
        """One clip's region, in 8 bits or in [0, 1]."""
        clip = self.fetch(number)
        if spec.value_range:
            ranged = partial(quantised, value_range=spec.value_range, detail_gain=spec.detail_gain)
            frames = [[ranged(values, band) for band, values in enumerate(frame)] for frame in clip.numpy()]
            clip = torch.from_numpy(np.array(frames))
        elif (viewed := _as_viewed(clip)) is None:
            raise AugencError(
                f"Sample {number} has pixels from {clip.min():g} to {clip.max():g}, and the encoder has no "
                "data.value_range. Give uint8, or floats in [0, 1], before any normalisation."
            )
        else:
            clip = viewed
        return clip[..., *region_slices(clip.shape[-1], clip.shape[-2], spec.region)]


class ArrayDataset(Dataset):
    """A data set whose samples are all held as `arrays`."""

    arrays: Arrays

    @cached_property
    def _labelled(self) -> Arrays:
        return self.arrays.with_target(kind_of(self.options if self.options.target else self.arrays))

    def suggested_keys(self) -> Guesses:
        keys = self.guessed_keys()
        if self.options.target or "target" in keys:
            return keys
        arrays = self.with_keys({key: value for key, (value, _) in keys.items()}).arrays
        if arrays.target:
            return keys | {"target": (arrays.target, "as the labels were given")}
        return keys | target_keys(Counter(item.label for item in arrays.items if item.label))

    def spec(self) -> InputSpec:
        return self.arrays.spec(self.options)

    def split_rows(self) -> SplitRows:
        cells = [(item.split, item.subject, item.label, item.path.name) for item in self._labelled.items]
        given, subjects, labels, names = zip(*cells, strict=True)
        rows = SplitRows(given, subjects, labels, names)
        return rows.completed(split_options(self.options), lambda: copy_names(self.arrays.digests))

    def source(self) -> Arrays:
        return self._labelled.with_splits(self.assigned_splits())

    def open(self, test: bool = True) -> Corpus:
        return self.source().corpus(self.spec(), test)


class Memory(ArrayDataset):
    """Arrays or a torch data set, given in Python as `data=`."""

    name = "memory"
    Options = ArrayOptions

    def __init__(self, options: Any, registry: Registry) -> None:
        if not hasattr(self, "arrays"):
            raise AugencError(
                "The data was given in Python, and a run keeps no copy of it. Pass it again as "
                "data=augenc.from_arrays(...), or name files with --set data.kind=... --set data.path=..."
            )
        self.options, self.registry = options, registry


def _as_viewed(pixels: Tensor) -> Tensor | None:
    """Integers up to 255 as uint8, and floats in [0, 1] as they are. None for others, which need a range."""
    if pixels.dtype == torch.uint8:
        return pixels
    low, high = map(float, pixels.aminmax())
    if low < -0.01 or high > (1.01 if pixels.is_floating_point() else 255):
        return None
    return pixels.clamp(0, 1) if pixels.is_floating_point() else pixels.to(torch.uint8)


def _resampled(series: Tensor, rate: float | None, wanted: float | None) -> Tensor:
    if not rate or not wanted or rate == wanted:
        return series
    from scipy.signal import resample_poly  # slow to import

    ratio, mean = Fraction(wanted / rate).limit_denominator(1000), series.mean(dim=0)
    centred = resample_poly((series - mean).numpy(), ratio.numerator, ratio.denominator, padtype="edge")
    return torch.from_numpy(centred).float() + mean


def _pretraining_windows(series: Samples, spec: InputSpec) -> Samples:
    """Cut a long series into many samples for pre-training, each with a window's room to move."""
    room, hop = 2 * spec.span, spec.hop or 1
    counts = ((series.lengths - room).clamp(min=0) + hop - 1) // hop + 1
    windows = series.subset(torch.arange(len(series)).repeat_interleave(counts))
    offsets = (torch.arange(len(windows)) - (counts.cumsum(dim=0) - counts).repeat_interleave(counts)) * hop
    return replace(windows, keys=windows.keys + offsets, lengths=(windows.lengths - offsets).clamp(max=room))


def _read_steps(samples: Samples, row: int, steps: Tensor) -> Tensor:
    reader, key = samples.reader, samples.keys[row : row + 1]
    if isinstance(reader, SeriesReader):  # as floats, positions could not count the samples of a long sound
        return reader.signal[key + steps]
    return reader.read(key, steps[None, None])[0, 0]
