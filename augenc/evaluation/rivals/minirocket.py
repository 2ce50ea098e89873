import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc.data.readers import channel_statistics
from augenc.evaluation.rivals.contract import RidgeRival, Rival
from augenc.plugin.component import ModalitiesWithAxes, Options
from augenc.plugin.hooks import hookimpl

LENGTH = 9
KERNELS = torch.tensor([[2.0 if n in high else -1.0 for n in range(LENGTH)] for high in combinations(range(LENGTH), 3)])
MOST_DILATIONS = 32
MOST_CHANNELS = 9  # that one kernel adds up
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples spread evenly over (0, 1)
STEPS_AT_ONCE = 1 << 14


def dilations(steps: int, per_kernel: int) -> dict[int, int]:
    """How many of a kernel's features each dilation gets. They grow exponentially until a kernel spans the window."""
    grid = np.geomspace(1, max(1, (steps - 1) / (LENGTH - 1)), min(per_kernel, MOST_DILATIONS))
    each = (grid + 1e-9).astype(int)[np.arange(per_kernel) * len(grid) // per_kernel]
    return {int(dilation): int(count) for dilation, count in zip(*np.unique(each, return_counts=True), strict=True)}


@dataclass(frozen=True)
class Bank:
    """The 84 kernels at one dilation."""

    dilation: int
    weight: Tensor  # [84, C, 9]
    biases: np.ndarray  # [84, F]
    margins: np.ndarray  # [84]: every other kernel ignores the steps at which it reaches past the window


def convolve(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """[B, C, T] -> [B, 84, T]."""
    return F.conv1d(x, weight, padding=LENGTH // 2 * dilation, dilation=dilation)


class MiniRocketOptions(Options):
    features: int = Field(5040, ge=len(KERNELS), le=20_000, description="Rounded down to a multiple of 84.")


class MiniRocket(RidgeRival):
    """MiniRocket (Dempster et al., 2021): how often fixed, dilated kernels exceed thresholds; then ridge regression."""

    name = "minirocket"
    modalities = ModalitiesWithAxes("TC")
    Options = MiniRocketOptions

    def prepare(self, inputs: np.ndarray) -> None:
        # Kernels add channels up, so the one with the largest unit would drown the others.
        self.mean, self.std = (value.float() for value in channel_statistics(torch.from_numpy(inputs).flatten(0, 1)))
        x, rng, kernels = self._scaled(inputs), np.random.default_rng(0), len(KERNELS)
        _, channels, steps = x.shape
        self.banks: list[Bank] = []
        for dilation, count in dilations(steps, self.options.features // kernels).items():
            used = 2 ** rng.uniform(0, math.log2(min(channels, MOST_CHANNELS) + 1), (kernels, 1))
            mask = rng.random((kernels, channels)).argsort(axis=1) < used.astype(int)
            weight = KERNELS[:, None] * torch.from_numpy(mask)[..., None]
            before = sum(bank.biases.size for bank in self.banks)
            levels = ((before + 1 + np.arange(kernels * count)) * GOLDEN_RATIO % 1).reshape(kernels, count)
            biases = [
                np.quantile(convolve(x[row, None], weight[kernel, None], dilation).numpy(), levels[kernel])
                for kernel, row in enumerate(rng.integers(len(x), size=kernels).tolist())
            ]
            margin = LENGTH // 2 * dilation if steps >= LENGTH else 0
            margins = (np.arange(kernels) + len(self.banks)) % 2 * margin
            self.banks.append(Bank(dilation, weight, np.array(biases, np.float32), margins))

    def features(self, inputs: np.ndarray) -> np.ndarray:
        from augenc.evaluation.rivals.counting import shares_above

        rows = []
        for x in self._scaled(inputs).split(max(1, STEPS_AT_ONCE // inputs.shape[1])):
            outputs = ((convolve(x, bank.weight, bank.dilation).contiguous().numpy(), bank) for bank in self.banks)
            rows.append(np.dstack([shares_above(output, bank.biases, bank.margins) for output, bank in outputs]))
        return np.concatenate(rows).reshape(len(inputs), -1)

    def _scaled(self, inputs: np.ndarray) -> Tensor:
        """[B, T, C] -> [B, C, T]."""
        return ((torch.from_numpy(inputs) - self.mean) / self.std).mT.contiguous()


@hookimpl
def augenc_rivals() -> list[type[Rival]]:
    return [MiniRocket]
