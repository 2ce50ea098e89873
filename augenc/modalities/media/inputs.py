"""Loose files, read the way that a trained encoder expects them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from augenc.config.validation import validate
from augenc.data.corpus import Samples
from augenc.errors import AugencError
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.dataset import Item, samples_of
from augenc.modalities.media.folder import SUFFIXES, expand
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.sensor import table
from augenc.modalities.sensor.dataset import Windows, usable_segments
from augenc.plugin.component import InputSpec


def open_media(inputs: Sequence[Path], spec: InputSpec) -> Samples:
    files = expand(inputs, SUFFIXES[spec.modality], spec.modality)
    other = "image" if spec.modality == "video" else "video"
    if wrong := [file for file in files if file.suffix.lower() in SUFFIXES[other] - {".gif"}]:
        raise AugencError(f"{wrong[0]} is {other} data, but the encoder was trained on {spec.modality} data.")
    # Each file is read once, so caching its frames would only push others out.
    reader = MediaReader([file.absolute() for file in files], FrameCache(None, 0, spec))
    return samples_of(reader, [Item(file) for file in files], [])


def open_sensor_files(inputs: Sequence[Path], spec: InputSpec, data: Mapping[str, Any]) -> Windows:
    """Tables with the encoder's channels by name, read with the clock settings in the `[data]` table `data`."""
    clock = {key: data[key] for key in ("source_rate", "time_unit", "max_gap") if key in data}
    options = validate(table.TableOptions, {"path": inputs[0], **clock})
    rate, unit = options.source_rate, options.time_unit
    recordings = (
        recording
        for file in expand(inputs, table.SUFFIXES, "CSV")
        for recording in table.read_recordings(
            table.read_columns(file, spec.channel_names), spec.channel_names, rate, unit
        )
    )
    segments, _ = usable_segments(recordings, spec, options.max_gap)
    return Windows([replace(segment, split=None) for segment in segments], spec)
