"""The features of MiniRocket (Dempster, Schmidt and Webb, 2021), which suit series of any kind."""

import math
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from augenc.devices import without_autocast
from augenc.models.backbone import Backbone
from augenc.plugin.component import InputSpec, ModalitiesWithAxes, Options
from augenc.plugin.hooks import hookimpl
from augenc.seeds import generator

LENGTH = 9
KERNELS = torch.tensor([[2.0 if n in high else -1.0 for n in range(LENGTH)] for high in combinations(range(LENGTH), 3)])
MOST_DILATIONS = 32
MOST_CHANNELS = 9  # that one kernel adds up
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples spread evenly over (0, 1)
STEPS_AT_ONCE = 1 << 14
WORTH_COMPILING = 1 << 24  # comparisons in a batch


def dilations(steps: int, per_kernel: int) -> dict[int, int]:
    """How many of a kernel's features each dilation gets. They grow exponentially until a kernel spans the window."""
    grid = np.geomspace(1, max(1, (steps - 1) / (LENGTH - 1)), min(per_kernel, MOST_DILATIONS))
    each = (grid + 1e-9).astype(int)[np.arange(per_kernel) * len(grid) // per_kernel]
    return {int(dilation): int(count) for dilation, count in zip(*np.unique(each, return_counts=True), strict=True)}


class Bank(nn.Module):
    """The 84 kernels at one dilation, each on a random few of the channels, with `count` thresholds each."""

    weight: Tensor  # [84, C, 9]
    biases: Tensor  # [84, count]
    margins: Tensor  # [84]: every other kernel ignores the steps at which it reaches past the window

    def __init__(self, spec: InputSpec, dilation: int, count: int, number: int, differences: bool) -> None:
        super().__init__()
        self.dilation, self.differences, self.number = dilation, differences, number
        rng, kernels = np.random.default_rng(number), len(KERNELS)
        used = 2 ** rng.uniform(0, math.log2(min(spec.channels, MOST_CHANNELS) + 1), (kernels, 1))
        mask = rng.random((kernels, spec.channels)).argsort(axis=1) < used.astype(int)
        margin = LENGTH // 2 * dilation if spec.sample_shape[0] >= LENGTH else 0
        self.register_buffer("weight", KERNELS[:, None] * torch.from_numpy(mask)[..., None])
        self.register_buffer("biases", torch.linspace(-1, 1, count).repeat(kernels, 1))
        self.register_buffer("margins", (torch.arange(kernels) + number) % 2 * margin)

    def convolve(self, x: Tensor, kernels: slice = slice(None)) -> Tensor:
        """[B, C, T] -> [B, 84, T]."""
        x = x - torch.cat([x[..., :1], x[..., :-1]], dim=2) if self.differences else x
        return F.conv1d(x, self.weight[kernels], padding=LENGTH // 2 * self.dilation, dilation=self.dilation)

    def measure(self, x: Tensor) -> None:
        """Set each kernel's thresholds to quantiles of its output on one of the series [N, C, T]."""
        places = self.number * self.biases.numel() + 1 + torch.arange(self.biases.numel(), dtype=torch.float64)
        levels = (places * GOLDEN_RATIO % 1).view_as(self.biases).to(x)
        rows = torch.randint(len(x), (len(levels),), generator=generator("kernels", self.number)).tolist()
        for kernel, row in enumerate(rows):
            self.biases[kernel] = self.convolve(x[row, None], slice(kernel, kernel + 1)).quantile(levels[kernel])

    def forward(self, x: Tensor, compiled: bool) -> Tensor:
        """[B, C, T] -> the share of steps above each threshold, [B, 84 * count]."""
        outputs = self.convolve(x)
        if compiled:
            from augenc.models.counting import shares_above

            arrays = (each.detach().contiguous().numpy() for each in (outputs, self.biases, self.margins))
            return torch.from_numpy(shares_above(*arrays)).flatten(1)
        steps = torch.arange(x.shape[2], device=x.device)
        counted = ((steps >= self.margins[:, None]) & (steps < len(steps) - self.margins[:, None])).to(x)
        is_above = (outputs[:, :, None] > self.biases[..., None]).to(x)
        return ((is_above * counted[:, None]).sum(dim=3) / counted.sum(dim=1, keepdim=True)).flatten(1)


class RandomKernelsOptions(Options):
    features: int = Field(5040, ge=len(KERNELS), le=20_000, description="Rounded down to a multiple of 84.")
    differences: bool = Field(False, description="Adds as many features of the changes from step to step.")


class RandomKernels(Backbone):
    """MiniRocket's features, for `encoder.frozen`: how often fixed, dilated kernels exceed thresholds."""

    name = "random_kernels"
    modalities = ModalitiesWithAxes("TC")
    Options = RandomKernelsOptions
    banks: Sequence[Bank]

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        counts = dilations(spec.sample_shape[0], options.features // len(KERNELS)).items()
        plans = enumerate(product(range(1 + options.differences), counts))
        banks = [Bank(spec, *each, number, bool(changes)) for number, (changes, each) in plans]
        self.banks, self.features = cast(Sequence[Bank], nn.ModuleList(banks)), sum(b.biases.numel() for b in banks)

    def measure_data(self, inputs: Tensor, mean: Tensor, std: Tensor) -> None:
        for bank in self.banks:
            bank.measure(inputs.mT)

    def forward(self, x: Tensor) -> Tensor:
        series, is_exported = x.mT.to(self.banks[0].weight.dtype), torch.compiler.is_exporting()
        compiled = not is_exported and x.is_cpu and len(x) * x.shape[1] * self.features > WORTH_COMPILING
        parts = [series] if is_exported else series.split(max(1, STEPS_AT_ONCE // x.shape[1]))
        with without_autocast(x.device):
            return torch.cat([torch.cat([bank(part, compiled) for bank in self.banks], dim=1) for part in parts])


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [RandomKernels]
