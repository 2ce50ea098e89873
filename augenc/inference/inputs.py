# SHIM
from typing import Any

import numpy as np

from augenc.data.inputs import InputsLike as InputsLike
from augenc.data.inputs import named_paths as named_paths
from augenc.data.inputs import open_source
from augenc.data.segments import WHOLE
from augenc.modalities.inputs import Inputs, as_inputs


def paths_or_arrays(inputs, spec, rate=None):
    return named_paths(inputs) or open_source(inputs, spec, {}, rate)


def input_batches(inputs, spec, data, rate=None, strict=False):
    for samples in open_source(inputs, spec, data, rate).batches(spec, strict):
        yield as_inputs(samples, spec)


def open_inputs(inputs, spec, data, rate=None):
    return as_inputs(open_source(inputs, spec, data, rate).read(spec), spec)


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
