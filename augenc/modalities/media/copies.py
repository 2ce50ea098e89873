"""Which videos or images are exact copies of one another. The answer depends on their contents alone."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from augenc import progress
from augenc.data.cache import Cache, cache_key
from augenc.data.samples import digest, digest_of_parts
from augenc.data.splits import copy_names
from augenc.modalities.media.files import version_of
from augenc.modalities.media.image_decoding import frame_files
from augenc.threads import in_threads

PROBED_BYTES, BLOCK, FILES_PER_TASK = 4096, 1 << 20, 64
# Pixels are compared only in a data set that is decoded within seconds.
MOST_PICTURES, MOST_BYTES, MOST_PIXELS = 10_000, 32 << 20, 1 << 24
FORMATS = ("PNG", "JPEG", "BMP", "WEBP")


def find_copies(paths: Sequence[Path], cache_dir: Path | None) -> list[str]:
    """For each file or folder of frames: a name that it shares with its copies, or "" if it has none."""
    files = list(dict.fromkeys(paths))
    cache, key = Cache(cache_dir), cache_key("copies", [version_of(file) or str(file) for file in files])
    if (stored := cache.read_index(key)) is None:
        cache.write_index(key, stored := {"firsts": np.array(_first_copies(files), np.int64)})
    names = dict(zip(files, copy_names(stored["firsts"].tolist()), strict=True))
    return [names[path] for path in paths]


def _first_copies(files: Sequence[Path]) -> list[int]:
    """For each file, the place of the first with the same content. Each check reads only those that still match."""
    keys: list[Hashable] = _each(_size, files)
    is_small = len(files) <= MOST_PICTURES and sum(size for size in keys if isinstance(size, int)) <= MOST_BYTES
    for check in (_middle, _bytes):
        counts = Counter(keys)
        alike = [row for row, key in enumerate(keys) if counts[key] > 1]
        for row, found in zip(alike, _each(check, [files[row] for row in alike]), strict=True):
            keys[row] = keys[row], found
    if is_small:
        keys = [key if isinstance(new, Path) else (new,) for key, new in zip(keys, _each(_pixels, files), strict=True)]
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, row) for row, key in enumerate(keys)]


def _each(check: Callable[[Path], Hashable], files: Sequence[Path]) -> list[Hashable]:
    def check_some(first: int) -> list[Hashable]:
        return [_unless_unreadable(check, file) for file in files[first : first + FILES_PER_TASK]]

    found: list[Hashable] = []
    with progress.task("Looking for copies", len(files)) as update:
        for some in in_threads(check_some, range(0, len(files), FILES_PER_TASK)):
            found += some
            update(len(found), "")
    return found


def _unless_unreadable(check: Callable[[Path], Hashable], path: Path) -> Hashable:
    """The result of `check`; or the path of a file that cannot be read, so that it equals no other."""
    try:
        return check(path)
    except (OSError, ValueError):
        return path


def _size(path: Path) -> int | Path:
    return sum(file.stat().st_size for file in frame_files(path)) or path


def _middle(path: Path) -> int:
    files = frame_files(path)
    with files[len(files) // 2].open("rb", buffering=0) as content:
        content.seek(max(0, content.seek(0, os.SEEK_END) - PROBED_BYTES) // 2)
        return digest(content.read(PROBED_BYTES))


def _bytes(path: Path) -> tuple[int, ...]:
    parts = []
    for file in frame_files(path):
        with file.open("rb") as content:
            parts.append(digest_of_parts(iter(partial(content.read, BLOCK), b"")))
    return tuple(parts)


def _pixels(path: Path) -> int | Path:
    """A digest of a picture as it is stored; the path if Pillow would not show all that the file holds."""
    with suppress(Exception), Image.open(path, formats=FORMATS) as image:  # a bad file is reported when it is decoded
        is_plain = getattr(image, "n_frames", 1) == 1 and ";16" not in repr(image.tile)
        if is_plain and image.width * image.height <= MOST_PIXELS:
            return digest_of_parts([repr(image.size).encode(), image.convert("RGBA").tobytes()])
    return path
