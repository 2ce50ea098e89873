"""Fixed features of a series, shaped so that a linear classifier can use them as a forest would."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from augenc.devices import without_autocast
from augenc.errors import AugencError
from augenc.models.backbone import Backbone
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl

QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)
MOST_PAIRS = 150
LEVEL_RAMPS, SHAPE_RAMPS = 8, 3  # per statistic
FLOOR = 1e-4  # in deviations of the channel; anything quieter is silence
NARROWEST_RAMP = 1e-2  # or rounding errors would decide where a statistic is all but constant


class StatisticsOptions(Options):
    vectors: bool = Field(
        False,
        description="The channels are threes of x, y and z, acceleration first. Adds each one's length, and its "
        "parts along and across gravity.",
    )
    bands: int = Field(10, ge=1, le=256, description="Into how many bands, wider towards the top, a spectrum is cut.")
    envelope: bool = Field(
        False, description="Adds the envelope's spectrum, which shows the rhythm of knocks or bursts."
    )


class Statistics(Backbone):
    """Levels, spectra and relations between channels, for `encoder.frozen`. It has nothing to train."""

    name = "statistics"
    modalities = {"sensor"}
    Options = StatisticsOptions
    mean: Tensor
    std: Tensor
    level_edges: Tensor
    shape_edges: Tensor

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        if options.vectors and spec.channels % 3:
            raise AugencError(f"statistics: {spec.channels} channels are not threes of x, y, z. Set vectors = false.")
        self.register_buffer("mean", torch.zeros(spec.channels))
        self.register_buffer("std", torch.ones(spec.channels))
        levels, shapes = self._statistics(torch.zeros(1, *spec.sample_shape))
        self.register_buffer("level_edges", torch.linspace(-4, 4, LEVEL_RAMPS + 1)[:, None].repeat(1, levels.shape[1]))
        self.register_buffer("shape_edges", torch.linspace(-3, 3, SHAPE_RAMPS + 1)[:, None].repeat(1, shapes.shape[1]))
        self.features = LEVEL_RAMPS * levels.shape[1] + SHAPE_RAMPS * shapes.shape[1]

    def measure_data(self, inputs: Tensor, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean)
        self.std.copy_(std)
        for values, edges in zip(self._statistics(inputs), (self.level_edges, self.shape_edges), strict=True):
            edges.copy_(values.quantile(torch.linspace(0, 1, len(edges), device=values.device), dim=0))

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x.device):  # bf16 is too coarse for the ramps
            levels, shapes = self._statistics(x.to(self.mean.dtype))
            return torch.cat([_ramps(levels, self.level_edges), _ramps(shapes, self.shape_edges)], dim=1)

    def _statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return window_statistics(x, self.mean, self.std, self.options, _power_as_product)


def power_spectrum(series: Tensor) -> Tensor:
    """[..., T] -> [..., T // 2]: the power at 1, 2, ... cycles per window."""
    return torch.fft.rfft(series, norm="forward")[..., 1:].abs().square()


def _power_as_product(series: Tensor) -> Tensor:
    """As `power_spectrum`, for a model that may be exported: ONNX's FFT is imprecise. Its cost grows with T squared."""
    steps = series.shape[-1]
    cycles = torch.arange(1, steps // 2 + 1)
    angles = (torch.arange(steps)[:, None] * cycles % steps * (2 * torch.pi / steps)).to(series)
    return ((series @ angles.cos()).square() + (series @ angles.sin()).square()) / steps**2


def window_statistics(
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    options: StatisticsOptions,
    spectrum: Callable[[Tensor], Tensor] = power_spectrum,
) -> tuple[Tensor, Tensor]:
    """Describe windows [B, T, C] that were normalised by each channel's `mean` and `std`.

    Returns:
        The level and the log of the deviation of each series, [B, 2 * S]; and its shape apart from those, with the
        relations between series, [B, D]. The S series are the channels and, with `options.vectors`, those made of them.
    """
    series = (torch.cat([x, *_of_vectors(x, mean, std)], dim=2) if options.vectors else x).transpose(1, 2)
    level = series.mean(dim=2, keepdim=True)
    deviation = _size(series - level)
    unit = (series - level) / deviation
    quantiles = unit.sort(dim=2).values[..., [round(share * (x.shape[1] - 1)) for share in QUANTILES]]
    skew, peakedness = (unit.pow(power).mean(dim=2, keepdim=True) for power in (3, 4))
    signals = torch.stack([unit, _envelope(unit)] if options.envelope else [unit], dim=2)
    spectra = (_band_powers(spectrum(signals), options.bands) + FLOOR).log().flatten(2)
    each = torch.cat([quantiles, spectra, skew, (peakedness + 0.1).log()], dim=2)
    levels = torch.cat([level, deviation.log()], dim=2).flatten(1)
    return levels, torch.cat([each.flatten(1), _relations(unit)], dim=1)


def _of_vectors(x: Tensor, mean: Tensor, std: Tensor) -> list[Tensor]:
    """Each vector's length, and its parts along and across gravity, which no turn changes: [B, T, C / 3] each."""
    vectors = (x * std + mean).unflatten(2, (-1, 3))
    down = vectors[:, :, :1].mean(dim=1, keepdim=True)
    down = down / (_length(down)[..., None] + 1e-12)
    along = (vectors * down).sum(dim=3)
    scale = _length(std.view(-1, 3))
    return [part / scale for part in (_length(vectors), along, _length(vectors - along[..., None] * down))]


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=-1).sqrt()


def _size(series: Tensor) -> Tensor:
    return series.square().mean(dim=2, keepdim=True).sqrt() + FLOOR


def _change(series: Tensor) -> Tensor:
    """[B, C, T] -> the step from each sample's predecessor, scaled to a size of 1."""
    change = series - torch.cat([series[..., :1], series[..., :-1]], dim=2)
    return change / _size(change)


def _envelope(series: Tensor) -> Tensor:
    """[B, C, T] -> how far the power of its fast part is from the usual at each moment, scaled to a size of 1."""
    swing = _change(series).square() - 1
    return swing / _size(swing)


def _band_powers(power: Tensor, count: int) -> Tensor:
    """Add up a spectrum [..., F] in bands that widen geometrically -> [..., count]."""
    cycles = torch.arange(1, power.shape[-1] + 1)
    bands = (count * (cycles / 2 + 0.5).log() / torch.tensor(len(cycles) / 2 + 1.01).log()).floor()
    return power @ (bands[:, None] == torch.arange(count)).to(power)


def _relations(series: Tensor) -> Tensor:
    """[B, C, T] -> for pairs of series, nearest first: their correlation, and which leads the other."""
    count, steps = series.shape[1:]
    pairs = [count * first + first + gap for gap in range(1, count) for first in range(count - gap)][:MOST_PAIRS]
    products = [(each @ series.transpose(1, 2) / steps).flatten(1) for each in (series, _change(series))]
    return torch.cat([each[:, pairs or [0]] for each in products], dim=1)


def _ramps(values: Tensor, edges: Tensor) -> Tensor:
    """[B, S], [R + 1, S] -> [B, R * S]: each ramp rises from 0 to 1 between two edges."""
    widths = (edges[1:] - edges[:-1]).clamp(min=NARROWEST_RAMP)
    return ((values[:, None] - edges[:-1]) / widths).clamp(0, 1).flatten(1)


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [Statistics]
