"""Whatever a user hands to a trained encoder, as a `Source`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from augenc.data.listing import Item
from augenc.data.memory import from_arrays, from_dataset
from augenc.data.samples import Skipped
from augenc.data.source import FileSource, Source
from augenc.data.whole_files import WholeFileOpener
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.plugin.component import InputSpec

InputsLike = PathLike | Sequence[Any] | np.ndarray | torch.Tensor | torch.utils.data.Dataset[Any] | Source


def open_source(
    inputs: InputsLike,
    spec: InputSpec,
    reading: Mapping[str, Any] = {},
    source_rate: float | None = None,
    time_unit: str | None = None,
) -> Source:
    """List files, folders and manifests, or wrap arrays, for an encoder of `spec`. No file is decoded yet.

    Args:
        inputs: Paths, or samples.
        spec: What the encoder is fed.
        reading: The keys of `[data]` with which its training files were read.
        source_rate: Steps per second of tables without a clock, and of bare arrays.
        time_unit: Of a clock that does not show its unit.
    """
    if paths := named_paths(inputs):
        clock = {"source_rate": source_rate, "time_unit": time_unit}
        reading = {"given": {key: value for key, value in clock.items() if value}, **reading}
        opener = spec.handler.opener or WholeFileOpener
        listed = opener(spec, reading).items(paths)
        items, unlisted = [i for i in listed if isinstance(i, Item)], [i for i in listed if isinstance(i, Skipped)]
        return FileSource(spec.handler, items, opener, reading, unlisted)
    if not isinstance(inputs, Source):
        wrap = from_dataset if isinstance(inputs, torch.utils.data.Dataset) else from_arrays
        inputs = wrap(inputs, modality=spec.modality, rate=source_rate)
    if inputs.modality.name != spec.modality:
        raise AugencError(
            f"The input is {inputs.modality.name} data, but the encoder was trained on {spec.modality} data."
        )
    return inputs


def named_paths(inputs: InputsLike) -> list[Path] | None:
    """The paths that `inputs` names, or None if it holds samples."""
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if isinstance(listed, np.ndarray) and listed.ndim == 1:  # such as the `paths` of `embed`
        listed = listed.tolist()
    if not (isinstance(listed, Sequence) and all(isinstance(path, str | os.PathLike) for path in listed)):
        return None
    if not listed:
        raise AugencError("There is no input. Name at least one file or folder, or pass an array.")
    return [Path(path) for path in listed]
