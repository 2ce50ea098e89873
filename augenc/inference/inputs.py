"""Whatever a user hands to a trained encoder, as samples."""

import os
import threading
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augenc.data.memory import Data, from_arrays, from_dataset
from augenc.data.segments import WHOLE
from augenc.data.whole import WholeSamples
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.modalities.contract import Modality
from augenc.modalities.inputs import Inputs, joined, open_in_batches
from augenc.plugin.component import InputSpec

InputsLike = PathLike | Sequence[Any] | np.ndarray | torch.Tensor | torch.utils.data.Dataset[Any] | Data


def named_paths(inputs: InputsLike) -> list[Path] | None:
    """None for samples."""
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if isinstance(listed, np.ndarray) and listed.ndim == 1:  # such as the `paths` of `embed`
        listed = listed.tolist()
    if not (isinstance(listed, Sequence) and all(isinstance(path, str | os.PathLike) for path in listed)):
        return None
    if not listed:
        raise AugencError("There is no input. Name at least one file or folder, or pass an array.")
    return [Path(path) for path in listed]


def paths_or_arrays(inputs: InputsLike, spec: InputSpec, rate: float | None = None) -> list[Path] | WholeSamples:
    if paths := named_paths(inputs):
        return paths
    if not isinstance(inputs, Data):
        wrap = from_dataset if isinstance(inputs, torch.utils.data.Dataset) else from_arrays
        inputs = wrap(inputs, modality=spec.modality, rate=rate)
    if (modality := inputs.samples.modality.name) != spec.modality:
        raise AugencError(f"The input is {modality} data, but the encoder was trained on {spec.modality} data.")
    return inputs.samples


def input_batches(
    inputs: InputsLike, spec: InputSpec, data: Mapping[str, Any], rate: float | None = None, strict: bool = False
) -> Generator[Inputs, None, None]:
    """As `open_inputs`, a few files at a time; their `owners` give the order. If `strict`, a bad file is an error."""
    given = paths_or_arrays(inputs, spec, rate)
    if not isinstance(given, list):
        yield _open_samples(given, spec)
    elif type(spec.handler).open_inputs is Modality.open_inputs:
        yield from open_in_batches(given, spec, data, strict)
    else:
        opened = spec.handler.open_inputs(given, spec, data)
        if strict and len(opened.firsts) < len(given):
            raise AugencError(
                f"Only {len(opened.firsts)} of the {len(given)} inputs can be read. Leave out the others."
            )
        yield opened


def open_inputs(inputs: InputsLike, spec: InputSpec, data: Mapping[str, Any], rate: float | None = None) -> Inputs:
    """For an encoder of `spec`, whose run has the `[data]` table `data`. Bare arrays are at `rate`, or else its own."""
    given = paths_or_arrays(inputs, spec, rate)
    return spec.handler.open_inputs(given, spec, data) if isinstance(given, list) else _open_samples(given, spec)


def _open_samples(samples: WholeSamples, spec: InputSpec) -> Inputs:
    """Pixels of each size apart, since a reader cuts its samples to the part that all of them have."""
    if not spec.handler.has_pixels:
        return Inputs(samples.samples(spec))
    by_size: dict[tuple[int, ...], list[int]] = {}
    for number, shape in enumerate(samples.shapes):
        by_size.setdefault(shape[-2:], []).append(number)

    def part(numbers: list[int]) -> Inputs:
        keys = "names", "rates", "shapes", "digests"
        own: dict[str, Any] = {key: [getattr(samples, key)[n] for n in numbers] for key in keys}
        chosen = replace(samples, fetch=lambda number: fetch(numbers[number]), **own)
        return Inputs(chosen.samples(spec), places=np.array(numbers))

    def fetch(number: int) -> Tensor:
        with lock:  # batches are read in threads, and a user's data set need not allow that
            return samples.fetch(number)

    lock = threading.Lock()
    return joined([part(numbers) for numbers in by_size.values()], spec)


def segment_arrays(inputs: Inputs) -> dict[str, np.ndarray]:
    """The `start` and `end` of each input, [N], if any is a part of a file. A whole file ends at infinity."""
    if inputs.samples.segments is None or (inputs.samples.segments == WHOLE).all():
        return {}
    return dict(zip(("start", "end"), inputs.samples.segments[inputs.firsts].T, strict=True))


def segment_keys(inputs: Inputs) -> list[dict[str, float]]:
    """For each input, its `start` and `end` if it is a part of a file."""
    if inputs.samples.segments is None:
        return [{} for _ in inputs.firsts]
    times = inputs.samples.segments[inputs.firsts].tolist()
    return [{} if (start, end) == WHOLE else {"start": start, "end": end} for start, end in times]


def clock_keys(source_rate: float | None, time_unit: str | None) -> dict[str, Any]:
    """What the caller says of the inputs' clock. It goes under `given`, apart from how training files were read."""
    keys = {"source_rate": source_rate, "time_unit": time_unit}
    return {"given": {key: value for key, value in keys.items() if value}}
