"""Whether input is like the training data: by its levels, and by the distance of its features."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from augenc.data.samples import Samples
from augenc.fitting.features import Extractor, encode_windows
from augenc.models.encoder import Encoder
from augenc.plugin.component import InputSpec, Options

log = logging.getLogger("augenc")

SURVEYED_SERIES, SURVEYED_PICTURES = 2048, 256
QUANTILES = (0.005, 0.5, 0.995)
ODD_SHARE = 1 / 3  # of an input's windows
STEADY_SPREAD = 6  # a level whose range in training is narrower than this factor is a constant, as gravity is
GRAVITY = 9.81
TINY = 1e-12
NAMED = 10


class TrainingSummary(Options):
    """What a model remembers of its training inputs. It holds no sample."""

    levels: dict[str, tuple[float, float, float]] = {}  # a low, the median and a high value of each level
    feature_mean: list[float] = []
    feature_std: list[float] = []


class Familiarity:
    """Feed it the windows of one input in batches, and then ask for the `reason`. Its memory is constant."""

    def __init__(self, summary: TrainingSummary | None, spec: InputSpec) -> None:
        self.summary, self.spec = summary or TrainingSummary(), spec
        self._windows = 0
        self._odd: dict[_Limit, tuple[int, float]] = dict.fromkeys(_limits(self.summary, spec), (0, 0.0))

    def add(self, inputs: Tensor, features: Tensor) -> None:
        """What the encoder took, [B, *spec.sample_shape], and what it gave, [B, D]."""
        self.add_levels(torch.stack(list(_levels(inputs, self.spec).values()), dim=1).cpu(), features.cpu())

    def add_levels(self, levels: Tensor, features: Tensor) -> None:
        """As `add`, with levels [B, L] from `encode_with_levels`."""
        named = dict(zip(_level_names(self.spec), levels.T, strict=True))
        if self.summary.feature_mean:
            named["distance"] = _distance(features, self.summary)
        self._windows += len(levels)
        for limit, (count, log_sum) in self._odd.items():
            values = named[limit.level]
            odd = values[~((limit.low <= values) & (values <= limit.high))]
            self._odd[limit] = count + len(odd), log_sum + float(odd.clamp(min=TINY).log().sum())

    def reason(self) -> str | None:
        """The likeliest cause, or None if the input is like the training data."""
        for limit, (count, log_sum) in self._odd.items():
            if count > ODD_SHARE * self._windows:
                factor = math.exp(log_sum / count) / max(limit.usual, TINY)
                return limit.cause.replace("<factor>", f"{float(f'{max(factor, 1 / factor):.2g}'):g}")
        return None


def warn_of_unfamiliar(reasons: Mapping[str, str]) -> None:
    """`reasons` holds each flagged input's, by its name."""
    for name, reason in list(reasons.items())[:NAMED]:
        log.warning(f"{name} is unlike the training data, so its label may be wrong: {reason}.")
    if len(reasons) > NAMED:
        log.warning(f"{len(reasons):,} inputs in all are unlike the training data. `unfamiliar` marks their rows.")


def summarize(
    extractor: Extractor, train: Samples, windows: int, batch_size: int, most: int = SURVEYED_SERIES
) -> TrainingSummary:
    """Measure the levels and the features of some training samples, and at `most` so many."""
    count = min(len(train), most, SURVEYED_PICTURES if extractor.spec.handler.has_pixels else SURVEYED_SERIES)
    surveyed = train.subset(torch.arange(count) * len(train) // count)
    features, levels = (part.flatten(0, 1) for part in encode_with_levels(extractor, surveyed, windows, batch_size))
    std = features.std(dim=0, correction=0)
    std = std + 0.1 * std.mean() + TINY  # a feature that was nearly silent in training would otherwise decide alone
    summary = TrainingSummary(feature_mean=_rounded(features.mean(dim=0)), feature_std=_rounded(std))
    named = dict(zip(_level_names(extractor.spec), levels.T, strict=True)) | {"distance": _distance(features, summary)}
    ranges = {name: tuple(_rounded(values.quantile(torch.tensor(QUANTILES)))) for name, values in named.items()}
    return summary.model_copy(update={"levels": ranges})


def summary_of_normalization(encoder: Encoder) -> TrainingSummary:
    """For a run, which knows only each channel's mean and deviation, and of pixels nothing. The ranges are wide."""
    spec = encoder.spec
    if spec.handler.has_pixels:
        extremes = {"brightness": (0.015, 0.5, 1), "darkness": (0.015, 0.5, 1), "contrast": (0.015, 0.2, 1)}
        return TrainingSummary(levels=extremes | {"roughness": (0, 0.2, 0.8)})
    mean, std = encoder.mean.cpu(), encoder.std.cpu()
    ranges = {}
    for name, deviation in zip(_channel_names(spec), std.tolist(), strict=True):
        if spec.span > 1 and deviation != 1:  # 1 stands in for the deviation of a constant channel
            ranges[f"movement of {name}"] = deviation / 1000, deviation, deviation
    for name, channels in _sensors(spec).items():
        size = float(torch.hypot(mean[channels], std[channels]).norm())
        is_steady = len(channels) == 3 and mean[channels].norm() > size / 4
        ranges[f"size of {name}"] = size / 2 * is_steady, size, 2.5 * size
        if is_steady:
            ranges[f"offset of {name}"] = size / 2, size, 2.5 * size
    return TrainingSummary(levels=ranges)


def encode_with_levels(extractor: Extractor, samples: Samples, windows: int, batch_size: int) -> tuple[Tensor, Tensor]:
    """The features [N, V, D] and the levels [N, V, L] of the windows that cover each sample, from one reading."""
    encode, spec, count = extractor.encode, extractor.spec, len(_level_names(extractor.spec))
    with_levels = extractor._replace(encode=lambda x: torch.column_stack([encode(x), *_levels(x, spec).values()]))
    both = encode_windows(with_levels, samples, windows, batch_size)
    return both[..., :-count], both[..., -count:]


def _levels(x: Tensor, spec: InputSpec) -> dict[str, Tensor]:
    """Encoder inputs [B, ...] -> figures [B], none negative. A sensor's do not depend on how it is turned."""
    if spec.handler.has_pixels:
        x = x / 255 if x.dtype == torch.uint8 else x
        mean, contrast = x.flatten(1).mean(dim=1), x.flatten(-2).var(dim=-1, correction=0).reshape(len(x), -1)
        contrast = contrast.mean(dim=1).sqrt()
        steps = (x - x.roll(1, dims=-1)).square().flatten(1).mean(dim=1).sqrt()
        roughness = steps / (contrast + 1e-3)
        return {"brightness": mean, "darkness": (1 - mean).abs(), "contrast": contrast, "roughness": roughness}
    movement, mean = torch.std_mean(x.reshape(len(x), -1, spec.channels), dim=1, correction=0)
    levels = {f"movement of {name}": each for name, each in zip(_channel_names(spec), movement.T, strict=True)}
    (first, reference), *_ = (sensors := _sensors(spec)).items()
    for name, channels in sensors.items():
        levels[f"size of {name}"] = torch.hypot(mean, movement)[:, channels].norm(dim=1)
        levels[f"offset of {name}"] = mean[:, channels].norm(dim=1)
        if name != first and len(channels) == len(reference) == 3:
            # At rest, deg/s are as small as rad/s in motion; but the other sensor shows that there is no motion.
            own, other = (movement[:, each].norm(dim=1) + TINY for each in (channels, reference))
            levels[f"balance of {name}"] = own / other
    return levels


def _level_names(spec: InputSpec) -> list[str]:
    return list(_levels(torch.zeros(1, *(1 if a != "C" else spec.channels for a in spec.handler.axes)), spec))


def _channel_names(spec: InputSpec) -> list[str]:
    return list(spec.channel_names) or [f"channel {number}" for number in range(spec.channels)]


def _sensors(spec: InputSpec) -> dict[str, list[int]]:
    """The channels that share a unit: those whose names differ only in x, y and z, or without names each three."""
    if not spec.channel_names:
        if spec.channels % 3 or not spec.handler.has_time:
            return {"the signal": list(range(spec.channels))}
        return {f"channels {first}-{first + 2}": [first, first + 1, first + 2] for first in range(0, spec.channels, 3)}
    sensors: dict[str, list[int]] = {}
    for number, name in enumerate(spec.channel_names):
        stem = re.sub(r"[_.:-]?[xyz](?![a-z])|^[xyz](?=[a-z]{3})", "", name).strip("_.:-")
        sensors.setdefault(stem or "the signal", []).append(number)
    return sensors


def _distance(features: Tensor, summary: TrainingSummary) -> Tensor:
    """[B, D] -> how many deviations a typical feature is from its mean in training, [B]."""
    return ((features - torch.tensor(summary.feature_mean)) / torch.tensor(summary.feature_std)).square().mean(1).sqrt()


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.5g}") for value in values.nan_to_num().tolist()]


@dataclass(frozen=True)
class _Limit:
    """A window is odd if its `level` is not from `low` to `high`. `<factor>` in `cause` is how far from `usual`."""

    level: str
    cause: str
    usual: float = 1
    low: float = 0
    high: float = math.inf


def _limits(summary: TrainingSummary, spec: InputSpec) -> Iterator[_Limit]:
    """The most telling first."""
    ranges = summary.levels
    if ranges:
        yield from _pixel_limits(ranges) if spec.handler.has_pixels else _series_limits(ranges, spec)
    if "distance" in ranges:
        cause = "its features are far from those of any class; it may show something else, or be recorded another way"
        yield _Limit("distance", cause, high=1.5 * ranges["distance"][2])


def _pixel_limits(ranges: Mapping[str, tuple[float, float, float]]) -> Iterator[_Limit]:
    scale = "if it is an array, give uint8 from 0 to 255, or floats from 0 to 1"
    yield _Limit("brightness", f"it is far darker; {scale}", low=ranges["brightness"][0] / 2)
    yield _Limit("darkness", f"it is far brighter; {scale}", low=ranges["darkness"][0] / 2)
    yield _Limit("roughness", "it looks like noise", high=max(0.9, 1.15 * ranges["roughness"][2]))
    yield _Limit("contrast", "it is flat, with far less contrast", low=ranges["contrast"][0] / 2)


def _series_limits(ranges: Mapping[str, tuple[float, float, float]], spec: InputSpec) -> Iterator[_Limit]:
    for name in _channel_names(spec):
        if (level := f"movement of {name}") in ranges:
            yield _Limit(level, f"{name} does not change, as if it were dead", low=ranges[level][0] / 100)
    for name in (sensors := _sensors(spec)):
        size, offset = f"size of {name}", f"offset of {name}"
        low, usual, high = ranges.get(offset, (0, 0, 0))
        is_steady = len(sensors[name]) == 3 and high < STEADY_SPREAD * low
        unit = "m/s² in place of g" if is_steady else "deg/s in place of rad/s"
        example = f", such as {unit}" if len(sensors[name]) == 3 else ""
        cause = f"values of {name} are about <factor> times larger; they may be in another unit{example}"
        yield _Limit(size, cause, ranges[size][1], high=2.5 * ranges[size][2])
        if is_steady:
            cause = f"there is no steady part in {name}; gravity may have been removed"
            yield _Limit(offset, cause, low=min(low, usual / GRAVITY) / 2)
            cause = f"values of {name} are about <factor> times smaller; they may be in g in place of m/s²"
            yield _Limit(offset, cause, usual, low=low / 2)
    for name in sensors:
        if (level := f"balance of {name}") in ranges:
            low, usual, high = ranges[level]
            cause = f"against {next(iter(sensors))}, values of {name} vary about <factor> times"
            unit = "one may be in another unit, such as"
            yield _Limit(level, f"{cause} more; {unit} deg/s in place of rad/s", usual, high=2.5 * high)
            yield _Limit(level, f"{cause} less; {unit} rad/s in place of deg/s", usual, low=low / 2.5)
