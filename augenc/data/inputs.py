"""Loose files, read the way that a trained encoder expects them."""

from collections.abc import Sequence
from pathlib import Path

from augenc.data.cache import FrameCache
from augenc.data.corpus import Samples
from augenc.data.folder import SUFFIXES, expand
from augenc.data.media import Item, samples_of
from augenc.data.media_reader import MediaReader
from augenc.errors import AugencError
from augenc.plugin.component import InputSpec


def open_media(inputs: Sequence[Path], spec: InputSpec) -> Samples:
    files = expand(inputs, SUFFIXES[spec.modality], spec.modality)
    other = "image" if spec.modality == "video" else "video"
    if wrong := [file for file in files if file.suffix.lower() in SUFFIXES[other] - {".gif"}]:
        raise AugencError(f"{wrong[0]} is {other} data, but the encoder was trained on {spec.modality} data.")
    # Each file is read once, so caching its frames would only push others out.
    reader = MediaReader([file.absolute() for file in files], FrameCache(None, 0, spec))
    return samples_of(reader, [Item(file) for file in files], [])
