"""Samples that are whole series, clips or images, as a corpus. Each is scored once, and padded if it is short."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from statistics import median_low
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from augenc.data.conversion import as_viewed
from augenc.data.corpus import UNLABELLED, Corpus, DataOptions, Samples, class_names, digest
from augenc.data.readers import PixelReader, SeriesReader, channel_statistics
from augenc.data.splits import SPLITS, copy_names
from augenc.errors import AugencError
from augenc.plugin.component import InputSpec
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
    side_of,
    view_keys,
)
from augenc.setup.pictures import NARROW, range_keys, some_values, spread

if TYPE_CHECKING:
    from augenc.modalities.contract import Modality

SOURCE_MARGIN = 1.5  # pixels are kept at this multiple of a view's side, so that a crop stays sharp
MEASURED, MEASURED_FRAMES = 200, 4  # samples whose values give the range, and frames of each


class WholeOptions(DataOptions):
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


@dataclass(frozen=True)
class WholeSamples:
    """`fetch` gives a sample by its number: [T, C], or [T, C, H, W]. Without time, T is 1."""

    modality: "Modality"
    fetch: Callable[[int], Tensor]
    names: Sequence[str]
    rates: Sequence[float | None]
    shapes: Sequence[tuple[int, ...]]
    digests: Sequence[int]
    needs_range: bool = False  # True if some pixels are neither integers up to 255 nor floats in [0, 1]

    @classmethod
    def of(
        cls, modality: "Modality", fetch: Callable[[int], Tensor], names: Sequence[str], rates: Sequence[float | None]
    ) -> Self:
        """Looks at each sample once."""
        shapes, digests, needs_range = [], [], False
        for number, name in enumerate(names):
            sample = fetch(number)
            if modality.has_pixels:
                needs_range |= (viewed := as_viewed(sample)) is None
                sample = sample if viewed is None else viewed
            shapes.append(tuple(sample.shape))
            digests.append(digest(sample.contiguous().numpy().tobytes()))
            if sample.shape[1] != shapes[0][1]:
                raise AugencError(
                    f"{name} has {sample.shape[1]} channels, but {names[0]} has {shapes[0][1]}. "
                    f"Give all the same channels, in the order [{', '.join(modality.axes)}]."
                )
        return cls(modality, fetch, names, rates, shapes, digests, needs_range)

    @property
    def channels(self) -> int:
        return self.shapes[0][1]

    def defaults(self, options: WholeOptions) -> dict[str, Any]:
        """`options`' keys that shape the input, with what the samples suggest for those that are not set."""
        modality = self.modality
        if not modality.has_pixels:
            if given := [key for key, value in preparation_of(options).items() if value]:
                raise AugencError(f"data.{given[0]} prepares pixels, and {modality.name} data has none. Remove it.")
            rate = options.rate or max(filter(None, self.rates), default=None)
            lengths = [
                round(s[0] * (rate / r if r and rate else 1)) for s, r in zip(self.shapes, self.rates, strict=True)
            ]
            return (
                {"window": options.window or options.frames or median_low(lengths), "rate": rate}
                if modality.has_time
                else {}
            )
        keys = {"size": options.size or median_low(min(shape[-2:]) for shape in self._shapes_of(options.region))}
        keys |= {} if options.value_range else self._range_keys
        if modality.has_time:
            length = median_low(len(chosen) for chosen in self._chosen_frames(options.resample, options.fps))
            keys["frames"] = options.frames or options.window or (length - 1) // options.stride + 1
        return keys

    def spec(self, options: WholeOptions) -> InputSpec:
        keys = self.defaults(options)
        if "window" in keys:
            keys |= {"frames": (window := keys.pop("window")), "hop": options.hop or max(1, window // 2)}
        elif "frames" in keys:
            keys |= {"stride": options.stride, "resample": options.resample, "rate": options.fps}
        if "size" in keys:
            largest = max(side_of(w, h, options.center_crop) for *_, h, w in self._shapes_of(options.region))
            keys["source_size"] = min(largest, round(SOURCE_MARGIN * keys["size"]))
            keys |= view_keys(options.center_crop) | ({"value_range": None} if options.value_range == "full" else {})
        return InputSpec(modality=self.modality.name, channels=self.channels, **preparation_of(options) | keys)

    def samples(self, spec: InputSpec) -> Samples:
        """All of them, without labels, as an encoder of `spec` reads them."""
        if self.channels != spec.channels:
            raise AugencError(
                f"The samples have {self.channels} channels, but the encoder takes {spec.channels}. "
                f"Give them as {self.modality.layout.replace('B', 'N')}, also if N is 1."
            )
        count, has_time = len(self.names), self.modality.has_time
        reader: PixelReader | SeriesReader
        if self.modality.has_pixels:
            chosen = self._chosen_frames(spec.resample, spec.rate)
            fetch, shapes = partial(self._fetch_prepared, spec), self._shapes_of(spec.region)
            side = spec.source_size or spec.size or 1
            reader = PixelReader(fetch, shapes, chosen, side, has_time, self.rates, spec.stretch)
            if spec.value_range:
                self._require_within_range(spec)
            lengths, keys = torch.tensor([len(each) for each in chosen]), torch.arange(count)
        else:
            series = [_resampled(self.fetch(number), rate, spec.rate) for number, rate in enumerate(self.rates)]
            reader, lengths = SeriesReader(torch.cat(series), has_time), torch.tensor([len(each) for each in series])
            keys = lengths.cumsum(dim=0) - lengths
        names, nobody = np.array(self.names, dtype=object), np.full(count, "", dtype=object)
        return Samples(
            reader, keys, lengths, torch.full((count,), UNLABELLED), names, nobody, torch.tensor(self.digests)
        )

    def corpus(self, spec: InputSpec, columns: Mapping[str, Sequence[str]], test: bool) -> Corpus:
        """`columns` has each sample's `label`, `subject` and `split`."""
        classes, splits = class_names(columns["label"]), np.array(columns["split"])
        index = {name: number for number, name in enumerate(classes)}
        labels = torch.tensor([index.get(label, UNLABELLED) for label in columns["label"]])
        samples = replace(self.samples(spec), labels=labels, subjects=np.array(columns["subject"], dtype=object))
        samples = replace(samples, copies=np.array(copy_names(self.digests), dtype=object))
        parts = {name: samples.subset(torch.from_numpy((splits == name) & (test or name != "test"))) for name in SPLITS}
        items = [{"path": name, "frames": shape[0]} for name, shape in zip(self.names, self.shapes, strict=True)]
        train = parts["train"]
        if not isinstance(samples.reader, SeriesReader):
            return Corpus(spec, classes, parts, train, items=items)
        rows = samples.reader.signal[torch.from_numpy(splits == "train").repeat_interleave(samples.lengths)]
        return Corpus(spec, classes, parts, _windows(train, spec), items=items, normalization=channel_statistics(rows))

    def _shapes_of(self, region: Edges | None) -> list[tuple[int, ...]]:
        return [(*rest, *region_size(width, height, region)[::-1]) for *rest, height, width in self.shapes]

    def _measured(self, count: int) -> list[list[np.ndarray]]:
        """`some_values` of each channel, in a few frames of up to `count` samples that are not uint8."""
        clips = (self.fetch(number).numpy() for number in spread(range(len(self.names)), count))
        frames = (frame for clip in clips if clip.dtype != np.uint8 for frame in spread(list(clip), MEASURED_FRAMES))
        return [[some_values(band) for band in frame] for frame in frames]

    @cached_property
    def _range_keys(self) -> dict[str, Any]:
        """Empty for ordinary pixels. Floats in [0, 1] need a range too, if they use little of that one."""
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
        clip = self.fetch(number)
        if spec.value_range:
            ranged = partial(quantised, value_range=spec.value_range, detail_gain=spec.detail_gain)
            frames = [[ranged(values, band) for band, values in enumerate(frame)] for frame in clip.numpy()]
            clip = torch.from_numpy(np.array(frames))
        elif (viewed := as_viewed(clip)) is None:
            raise AugencError(
                f"Sample {number} has pixels from {clip.min():g} to {clip.max():g}, and the encoder has no "
                "data.value_range. Give uint8, or floats in [0, 1], before any normalisation."
            )
        else:
            clip = viewed
        return clip[..., *region_slices(clip.shape[-1], clip.shape[-2], spec.region)]

    def _chosen_frames(self, count: int | None, fps: float | None) -> list[Tensor]:
        chosen = []
        for (length, *_), rate in zip(self.shapes, self.rates, strict=True):
            if count:
                chosen.append(torch.linspace(0, length - 1, count).round().long())
            else:
                chosen.append(torch.arange(0, length - 0.999, rate / fps if rate and fps else 1).round().long())
        return chosen


def _resampled(series: Tensor, rate: float | None, wanted: float | None) -> Tensor:
    if not rate or not wanted or rate == wanted:
        return series
    from scipy.signal import resample_poly  # slow to import

    ratio, mean = Fraction(wanted / rate).limit_denominator(1000), series.mean(dim=0)
    centred = resample_poly((series - mean).numpy(), ratio.numerator, ratio.denominator, padtype="edge")
    return torch.from_numpy(centred).float() + mean


def _windows(series: Samples, spec: InputSpec) -> Samples:
    """A long series counts as many samples in pre-training, each with a window's room to move."""
    room, hop = 2 * spec.span, spec.hop or 1
    counts = ((series.lengths - room).clamp(min=0) + hop - 1) // hop + 1
    windows = series.subset(torch.arange(len(series)).repeat_interleave(counts))
    offsets = (torch.arange(len(windows)) - (counts.cumsum(dim=0) - counts).repeat_interleave(counts)) * hop
    return replace(windows, keys=windows.keys + offsets, lengths=(windows.lengths - offsets).clamp(max=room))
