# SHIM
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from augenc.data.readers import in_grey as in_grey
from augenc.data.samples import Samples, Skipped
from augenc.plugin.component import InputSpec


@dataclass(frozen=True)
class Inputs:
    """Loose files, read as a trained encoder expects them.

    Attributes:
        samples: One per file or, if `windowed`, many in a row.
        starts: Positions in the samples, [N, V] -> where they are in the files, in the modality's unit.
        windowed: True if the samples are windows, whose features are averaged to give their file's.
        places: The number of each sample's input among those that were asked for, [N]. Default: by its path.
        skipped: The inputs that were asked for and have no sample.
        used: For each sample, the share of its input that all the samples of that input cover, from 0 to 1, [N]; or
            one share for all. The rest of the input was missing or damaged.
    """

    samples: Samples
    starts: Callable[[np.ndarray], np.ndarray] = np.asarray
    windowed: bool = False
    places: np.ndarray | None = None
    skipped: Sequence[Skipped] = ()
    used: np.ndarray | float = 1.0

    @property
    def owners(self) -> np.ndarray:
        """`places`, or its default."""
        if self.places is not None:
            return self.places
        paths = self.samples.paths
        return np.r_[0, np.cumsum(paths[1:] != paths[:-1])] if self.windowed else np.arange(len(paths))

    @property
    def firsts(self) -> np.ndarray:
        """The first sample of each input."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def per_input(self, rows: Tensor) -> tuple[Tensor, ...]:
        """A row per sample -> the rows of each input."""
        return rows.tensor_split(self.firsts[1:].tolist())

    def subset(self, mask: np.ndarray) -> "Inputs":
        """The samples that `mask` [N] selects."""

        def starts(positions: np.ndarray) -> np.ndarray:
            of_all = np.zeros((len(mask), positions.shape[1]), positions.dtype)
            of_all[mask] = positions
            return self.starts(of_all)[mask]

        samples, used = self.samples.subset(torch.from_numpy(mask)), np.broadcast_to(self.used, len(mask))[mask]
        return replace(self, samples=samples, starts=starts, places=self.owners[mask], used=used)


def as_inputs(samples: Samples, spec: InputSpec) -> Inputs:
    used = 1.0 if samples.used is None else samples.used
    return Inputs(
        samples, lambda at: samples.locate(at, spec), len(samples.firsts) < len(samples), samples.owners, used=used
    )
