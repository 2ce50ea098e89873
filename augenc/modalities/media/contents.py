"""A look at some training files, for the bands and the range of values that a config leaves open."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from augenc.data.corpus import digest
from augenc.errors import AugencError
from augenc.modalities.image import decoding as images
from augenc.modalities.image.bands import ImageFile, open_image
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.files import decoder_for, require_file, version_of
from augenc.modalities.media.frames import Unreadable
from augenc.modalities.video import decoding as video
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import MAX_BANDS, lies_outside
from augenc.setup.pictures import NARROW, is_a_band, range_keys, some_values, span_of, spread
from augenc.threads import in_threads

HEADERS, DECODED, MEASURED = 32, 8, 200  # files; videos count as decoded, since opening one decodes a frame
FRAMES = 6  # of each of the first `HEADERS` videos that are measured
STRAYS = 1 / 16  # up to this share of odd files does not decide how the others are read
SIXTEEN_BITS = 65535
KEYS = {"bands", "value_range", "detail_gain"}


def content_keys(paths: Sequence[Path], options: Any) -> dict[str, Any]:
    """The `channels`, `bands`, `value_range` and `detail_gain` of an `InputSpec`. What `options` gives, wins."""
    paths, given = sorted(set(paths), key=str), options.model_dump_json(include=KEYS)
    versions = []
    for path in (path for count in (DECODED, HEADERS, MEASURED) for path in spread(paths, count)):
        with suppress(Unreadable):
            versions.append(version_of(path))
    if not versions:
        return _found([], options)
    cache = FrameCache(options.cache_dir, 0, InputSpec(modality="image", source_size=1))
    name = f"contents-{cache.key(digest(f'{versions} {given}'.encode()))}.index"
    with suppress(OSError, ValueError):
        return json.loads((cache.folder / name).read_bytes())
    cache.write(name, json.dumps(found := _found(paths, options)).encode())
    return found


def _found(paths: Sequence[Path], options: Any) -> dict[str, Any]:
    headers = _headers(paths)
    keys = _band_keys(headers, options.bands)
    depths = [header.is_deep for header in headers.values()] + _video_depths(paths)
    given = {"value_range": options.value_range, "detail_gain": options.detail_gain}
    if options.value_range == "full" or not any(depths):
        return keys | given | ({"value_range": None} if options.value_range == "full" else {})
    pictures, are_words = _measured(spread(paths, DECODED if options.value_range else MEASURED), **keys)
    if options.value_range:
        if sum(lies_outside(picture, **given) for picture in pictures) > len(pictures) / 2:
            raise AugencError(
                f"data.value_range: most files have no value within {list(options.value_range)}, so they would be "
                "blank. Give their own range, or have it measured with --set data.value_range=auto."
            )
        return keys | given
    is_blank = len(np.unique(np.hstack([[], *chain(*pictures)]))) < 2
    found = {} if is_blank else range_keys(pictures)
    # Pictures that use their 16 bits, or a few of them among 8-bit ones, are best left as a viewer shows them.
    enough = SIXTEEN_BITS / (2 if sum(depths) > len(depths) / 2 else NARROW)
    if not found or (are_words and not found["detail_gain"] and span_of(found["value_range"]) > enough):
        return keys | given
    return keys | found


def _headers(paths: Sequence[Path]) -> dict[Path, ImageFile]:
    headers = {}
    for path in spread(paths, HEADERS):
        with suppress(Unreadable):
            require_file(path)
            if decoder_for(path) is images:
                with open_image(file := images.frame_files(path)[0]) as header:
                    headers[file] = header
    return headers


def _video_depths(paths: Sequence[Path]) -> list[bool]:
    depths = []
    for path in spread(paths, DECODED):
        with suppress(Unreadable):
            require_file(path)
            if decoder_for(path) is video:
                depths.append(video.is_deep(path))
    return depths


def _band_keys(headers: dict[Path, ImageFile], given: Any) -> dict[str, Any]:
    if given == "first" or not (given or headers):
        return {"bands": None, "channels": 3}
    if given not in (None, "all"):
        return {"bands": given, "channels": len(given) if len(given) > 1 else 3}
    with_alpha = _alpha_is_a_band(headers)
    if not (with_alpha or given) and sum(header.is_layered for header in headers.values()) <= STRAYS * len(headers):
        return {"bands": None, "channels": 3}
    counts = {file: header.channels(with_alpha) for file, header in headers.items()}
    channels = Counter(counts.values()).most_common(1)[0][0] if counts else 3
    usual, odd = ([file for file in counts if (counts[file] == channels) is wanted] for wanted in (True, False))
    choose = (
        "Choose the bands to read with data.bands, counting from 0 through all pages: [0, 1, 2] takes the first three. "
        "If the pages are moments in time, save each file as a video or a folder of frames."
    )
    if len(odd) > STRAYS * len(headers):
        one, other = (f"{file} has {headers[file].contents}" for file in (usual[0], odd[0]))
        raise AugencError(f"The images differ in their pages or bands: {one}, and {other}. {choose}")
    if channels > MAX_BANDS:
        raise AugencError(f"{usual[0]} has {headers[usual[0]].contents}, and the limit is {MAX_BANDS}. {choose}")
    if uneven := [file for file in usual if len({page.size for page in headers[file].pages}) > 1]:
        raise AugencError(f"The pages of {uneven[0]} differ in size. {choose}")
    return {"bands": "all", "channels": channels}


def _alpha_is_a_band(headers: dict[Path, ImageFile]) -> bool:
    files = [file for file, header in headers.items() if header.has_alpha]
    verdicts = []
    for file in spread(files, DECODED) if len(files) >= (1 - STRAYS) * len(headers) else ():
        with suppress(Unreadable), open_image(file) as image:
            values = next(page for page in image.pages if page.has_alpha).values()
            verdicts.append(is_a_band(values[:-1], values[-1]))
    return sum(verdicts) >= max(1, len(verdicts) / 4)  # it may look like alpha in some classes


def _measured(paths: Sequence[Path], bands: Any, channels: int) -> tuple[list[list[np.ndarray]], bool]:
    """`some_values` of each band of some frames above 8 bits, and whether all are unsigned 16-bit integers."""
    in_depth = set(spread(paths, HEADERS))
    kinds: set[tuple[str, int]] = set()

    def measure(path: Path) -> list[list[np.ndarray]]:
        pictures = []
        with suppress(Unreadable):
            require_file(path)
            for frame in decoder_for(path).deep_frames(path, FRAMES if path in in_depth else 1, bands, channels):
                kinds.update((band.dtype.kind, band.dtype.itemsize) for band in frame)
                pictures.append([some_values(band) for band in frame])
        return pictures

    return [picture for pictures in in_threads(measure, paths) for picture in pictures], kinds == {("u", 2)}
