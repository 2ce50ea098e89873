"""A finely resolved spectrum of each channel, from which a rate or a pitch can be read."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from augenc.devices import without_autocast
from augenc.models.backbone import Backbone
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl

FINEST = 0.25  # cycles per window, between two frequencies
KEPT = 0.98  # of the power, which the frequencies reach up to
MOST_FEATURES, FEWEST_BINS = 2048, 16


class SpectrumOptions(Options):
    bins: int = Field(128, ge=4, le=2048, description="Frequencies for each channel; fewer if the channels are many.")


class Spectrum(Backbone):
    """The shape of each channel's spectrum, whatever its level, for `encoder.frozen`. It has nothing to train."""

    name = "spectrum"
    modalities = {"sensor"}
    Options = SpectrumOptions
    cycles: Tensor  # per window, at each bin

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        bins = min(options.bins, max(FEWEST_BINS, MOST_FEATURES // spec.channels), max(2, 2 * spec.span))
        self.register_buffer("cycles", torch.linspace(1 / bins, 1, bins) * spec.span / 2)
        self.features = bins * spec.channels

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
            return (sizes / sizes.mean(dim=2, keepdim=True)).flatten(1)


def _tapered(x: Tensor) -> Tensor:
    """[B, T, C] -> [B, C, T], without the mean and under a sine window."""
    taper = ((torch.arange(x.shape[1], device=x.device) + 0.5) * (torch.pi / x.shape[1])).sin()
    return (x - x.mean(dim=1, keepdim=True)).transpose(1, 2) * taper


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [Spectrum]
