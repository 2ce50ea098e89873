"""Hashes of what an evaluation depends on. When in doubt they differ, which costs only time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from augenc.data.corpus import Reader, Samples, digest_of_parts
from augenc.data.readers import SeriesReader
from augenc.files import file_version
from augenc.models.encoder import Encoder
from augenc.runs.code import fingerprint

LIBRARIES = ("torch", "torchvision", "timm", "transformers", "numpy", "numba", "scipy", "scikit-learn", "av", "pillow")
NO_SETTINGS = ("_modules", "_parameters", "_buffers", "training")  # among a layer's attributes
# Read on import: a later edit does not change the code that runs.
SOURCE = digest_of_parts(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("[!.]*.py")))

# A reader's content is fixed, and may be large.
_contents: WeakKeyDictionary[Reader, dict[str, str]] = WeakKeyDictionary()


@cache
def of_augenc() -> str:
    """Its source, and the releases of what it computes with."""
    return fingerprint(SOURCE, *map(_release, LIBRARIES))


def _release(package: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(package)
    return None


def of_encoder(encoder: Encoder) -> str:
    """Its weights and normalisation, and each layer's settings and code, which a user's own module may change."""
    tensors = chain(encoder.named_parameters(), encoder.named_buffers())
    layers = [
        (name, type(layer), {key: value for key, value in vars(layer).items() if key not in NO_SETTINGS})
        for name, layer in encoder.named_modules()
    ]
    return fingerprint([(name, tuple(tensor.shape), tensor) for name, tensor in tensors], layers)


def of_inputs(samples: Samples) -> str:
    """What the samples show, in their order. Their labels and subjects play no part."""
    reader, known = samples.reader, _contents.setdefault(samples.reader, {})
    if isinstance(reader, SeriesReader):
        known[""] = known.get("") or fingerprint(*reader.signal.split(1 << 20))
        content: Any = known[""], samples.keys
    else:
        # A file's digest covers only its beginning.
        paths = dict.fromkeys(map(str, samples.paths))
        known |= {path: repr(sorted(_versions(path))) for path in paths if path not in known}
        content = "".join(known[path] for path in paths)
    extent = samples.lengths, samples.reach, tuple(reader.frame_shape)
    return fingerprint(content, repr(samples.ids), samples.digests, extent)


def _versions(path: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    with suppress(OSError, ValueError):  # samples in memory have names, but no files
        for file in Path(path).iterdir() if os.path.isdir(path) else [Path(path)]:
            yield file.name, file_version(file.stat())


def of_samples(samples: Samples) -> str:
    return fingerprint(of_inputs(samples), samples.labels, samples.subjects, samples.groups)


def of_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
