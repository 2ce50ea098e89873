"""A finely resolved spectrum of each channel, from which a rate or a pitch can be read."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from augenc.devices import without_autocast
from augenc.models.backbone import Backbone
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl

FINEST = 0.25  # cycles per window, between two frequencies
KEPT = 0.98  # of the power, which the frequencies reach up to
MOST_FEATURES, FEWEST_BINS = 2048, 16
HIDDEN, REACH = 16, 5  # of a peak picker: its units, and the bins that each sees
SHARPNESS, NEVER = 2, -30  # of its choice, and the score of a bin that is ruled out


class SpectrumOptions(Options):
    bins: int = Field(128, ge=4, le=2048, description="Frequencies for each channel; fewer if the channels are many.")
    peaks: int = Field(0, ge=0, le=64, description="Give only the places of so many peaks. `fit` trains them on rates.")


class PeakPicker(nn.Module):
    """Scores each frequency by all channels' spectra around it, and at its double and its half."""

    is_possible: Tensor  # [B]

    def __init__(self, channels: int, bins: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(3 * channels, HIDDEN, REACH, padding=REACH // 2), nn.GELU(), nn.Conv1d(HIDDEN, 1, 1)
        )
        self.register_buffer("is_possible", torch.ones(bins))

    def scores(self, shapes: Tensor) -> Tensor:
        """Spectra whose highest peak is 1, [N, C, B] -> logits [N, B]."""
        doubles = F.pad(shapes, (0, shapes.shape[2]))[..., 1::2]
        halves = shapes[..., torch.arange(shapes.shape[2]) // 2]
        return self.layers(torch.cat([shapes, doubles, halves], dim=1))[:, 0] + NEVER * (1 - self.is_possible)

    def forward(self, shapes: Tensor) -> Tensor:
        """[N, C, B] -> the place of the peak, up to 1, [N]."""
        bins = shapes.shape[2]
        return (SHARPNESS * self.scores(shapes)).softmax(dim=1) @ (torch.arange(1, bins + 1).to(shapes) / bins)


class Spectrum(Backbone):
    """The shape of each channel's spectrum, whatever its level, for `encoder.frozen`."""

    name = "spectrum"
    modalities = {"sensor"}
    Options = SpectrumOptions
    cycles: Tensor  # per window, at each bin

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        bins = min(options.bins, max(FEWEST_BINS, MOST_FEATURES // spec.channels), max(2, 2 * spec.span))
        self.register_buffer("cycles", torch.linspace(1 / bins, 1, bins) * spec.span / 2)
        self.pickers = nn.ModuleList(PeakPicker(spec.channels, bins) for _ in range(options.peaks))
        self.features = options.peaks or bins * spec.channels

    def measure_data(self, inputs: Tensor, mean: Tensor, std: Tensor) -> None:
        """Spend the bins where the signal is."""
        power = torch.fft.rfft(_tapered(inputs)).abs().square()
        below = (power / power.sum(dim=2, keepdim=True).clamp(min=1e-12)).mean(dim=(0, 1)).cumsum(dim=0)
        bins, highest = len(self.cycles), int((below < KEPT * below[-1]).sum()) + 1
        self.cycles.copy_(torch.linspace(1 / bins, 1, bins) * min(inputs.shape[1] / 2, max(highest, FINEST * bins)))

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x.device):
            series, steps = _tapered(x.to(self.cycles.dtype)), x.shape[1]
            angles = torch.arange(steps, device=x.device)[:, None] / steps * self.cycles % 1 * (2 * torch.pi)
            sizes = ((series @ angles.cos()).square() + (series @ angles.sin()).square() + 1e-12).sqrt()
            if self.pickers:
                return torch.stack([picker(sizes / sizes.amax(dim=2, keepdim=True)) for picker in self.pickers], dim=1)
            return (sizes / sizes.mean(dim=2, keepdim=True)).flatten(1)


def _tapered(x: Tensor) -> Tensor:
    """[B, T, C] -> [B, C, T], without the mean and under a sine window."""
    taper = ((torch.arange(x.shape[1], device=x.device) + 0.5) * (torch.pi / x.shape[1])).sin()
    return (x - x.mean(dim=1, keepdim=True)).transpose(1, 2) * taper


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [Spectrum]
