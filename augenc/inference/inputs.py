"""Whatever a user hands to a trained encoder, as samples."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augenc.data.memory import Data, from_arrays, from_dataset
from augenc.data.whole import WholeSamples
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.modalities.contract import Inputs
from augenc.plugin.component import InputSpec

InputsLike = PathLike | Sequence[Any] | np.ndarray | torch.Tensor | torch.utils.data.Dataset[Any] | Data


def open_inputs(inputs: InputsLike, spec: InputSpec, data: Mapping[str, Any], rate: float | None = None) -> Inputs:
    """For an encoder of `spec`, whose run has the `[data]` table `data`. Bare arrays are at `rate`, or else its own."""
    found = paths_or_arrays(inputs, spec, rate)
    return spec.handler.open_inputs(found, spec, data) if isinstance(found, list) else Inputs(found.samples(spec))


def paths_or_arrays(inputs: InputsLike, spec: InputSpec, rate: float | None) -> list[Path] | WholeSamples:
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if isinstance(listed, Sequence) and all(isinstance(path, str | os.PathLike) for path in listed):
        if not listed:
            raise AugencError("There is no input. Name at least one file or folder, or pass an array.")
        return [Path(path) for path in listed]
    if not isinstance(inputs, Data):
        wrap = from_dataset if isinstance(inputs, torch.utils.data.Dataset) else from_arrays
        inputs = wrap(inputs, modality=spec.modality, rate=rate)
    if (modality := inputs.samples.modality.name) != spec.modality:
        raise AugencError(f"The input is {modality} data, but the encoder was trained on {spec.modality} data.")
    return inputs.samples


def clock_keys(source_rate: float | None, time_unit: str | None) -> dict[str, Any]:
    return {key: value for key, value in (("source_rate", source_rate), ("time_unit", time_unit)) if value}


def mean_per_input(rows: Tensor, inputs: Inputs) -> tuple[Tensor, np.ndarray]:
    """A row per sample [M, ...] -> a row per input [N, ...], and the inputs' names [N]."""
    names = inputs.samples.paths.astype(str)
    if not inputs.windowed:
        return rows, names
    firsts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]])
    return torch.stack([part.mean(dim=0) for part in rows.tensor_split(firsts[1:].tolist())]), names[firsts]
