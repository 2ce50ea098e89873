"""Image files, and folders of them that are the frames of a video, to upright RGB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from augenc.data.corpus import natural_key
from augenc.modalities.media.frames import (
    MAX_PIXELS,
    Landmarks,
    Scan,
    Unreadable,
    require_within_limits,
    scaled_size,
    unreadable_on_error,
)

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp"})
FOLDER_RATE = 12  # frames per second; folders record none, and this is Something-Something's
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def frame_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    with unreadable_on_error("it cannot be opened"):
        files = [file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")]
    if not files:
        raise Unreadable("it is a folder without frames")
    return sorted(files, key=lambda file: natural_key(file.name))


@contextmanager
def naming_frame(file: Path, path: Path) -> Iterator[None]:
    """If `path` is a folder, say which of its frames is at fault."""
    try:
        yield
    except Unreadable as error:
        if file == path:
            raise
        raise Unreadable(f"its frame {file.name} cannot be read: {error}") from None


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the tags back, and fails if any has the wrong type."""
    image.load()  # turns a TIFF, and drops its tag
    turn = None
    with suppress(Exception):  # tags that cannot be read do not spoil the pixels
        tag = image.getexif()[ExifTags.Base.Orientation]
        turn = TURNS[tag[0] if isinstance(tag, bytes) else int(tag)]
    return image if turn is None else image.transpose(turn)


@contextmanager
def _opened(file: Path, path: Path) -> Iterator[Image.Image]:
    with naming_frame(file, path), unreadable_on_error("it is damaged, cut off or not an image"):
        try:
            stored = Image.open(file)
        except Image.DecompressionBombError:
            raise Unreadable(f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
        with stored:
            require_within_limits(*stored.size)
            if stored.mode == "F" or (stored.mode == "I" and stored.format == "TIFF"):
                raise Unreadable("its pixels have 32 bits, and so no known range; save it with 8 or 16")
            yield stored


def _load(file: Path, path: Path) -> Image.Image:
    with _opened(file, path) as stored:
        image = _upright(stored)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        if image.has_transparency_data:  # on grey, both black and white drawings stay visible
            image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
        return image.convert("RGB")


def _pixels(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def stated_length(path: Path) -> tuple[int, float]:
    """Frames and seconds, without decoding."""
    files = frame_files(path)
    with _opened(files[0], path) as first:
        require_within_limits(*first.size, len(files))
    return len(files), len(files) / FOLDER_RATE


def displayed_size(path: Path) -> tuple[int, int]:
    return _load(frame_files(path)[0], path).size


def scan(path: Path, short_side: int, keep_bytes: int) -> Scan:
    files = frame_files(path)
    first = _load(files[0], path)
    require_within_limits(*first.size, len(files))
    size = scaled_size(*first.size, short_side)
    keep = len(files) * 3 * size[0] * size[1] <= keep_bytes
    frames = [_pixels(first, size)]
    for file in files[1:]:
        image = _load(file, path)
        if keep:
            frames.append(_pixels(image, size))
    return Scan(*first.size, np.arange(len(files)) / FOLDER_RATE, Landmarks(), frames if keep else None)


def read(
    path: Path, short_side: int, indices: Sequence[int], landmarks: Landmarks, shown: tuple[int, int]
) -> dict[int, np.ndarray]:
    files = frame_files(path)
    if max(indices) >= len(files):
        raise Unreadable("it has fewer frames than when it was first read")
    return {index: read_frame(files[index], path, short_side, shown) for index in set(indices)}


def read_frame(file: Path, path: Path, short_side: int, shown: tuple[int, int]) -> np.ndarray:
    return _pixels(_load(file, path), scaled_size(*shown, short_side))
