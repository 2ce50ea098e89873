"""Image files, and folders of them that are the frames of a video, to upright frames of 8 bits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from augenc.data.corpus import natural_key
from augenc.modalities.image.bands import Band, ImageFile, open_image, upright
from augenc.modalities.media.frames import (
    AS_VIEWED,
    Landmarks,
    Scan,
    Unreadable,
    decoded_size,
    require_within_limits,
    unreadable_on_error,
)
from augenc.modalities.media.framing import resized
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import quantised
from augenc.setup.pictures import spread

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp"})
FOLDER_RATE = 12  # frames per second; folders record none, and this is Something-Something's
GREY = 128  # behind transparent parts, so that both black and white drawings stay visible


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


@contextmanager
def _opened(file: Path, path: Path) -> Iterator[ImageFile]:
    with naming_frame(file, path), open_image(file) as image:
        yield image


def _load(image: ImageFile, spec: InputSpec) -> Image.Image | np.ndarray:
    """At full size: a picture in RGB, or uint8 [C, H, W]."""
    if image.viewed and not spec.bands:
        picture = upright(image.viewed)
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, (GREY,) * 3), picture.convert("RGBA"))
        return picture.convert("RGB")
    bands = [_as_bytes(band, number, spec) for number, band in enumerate(image.bands(spec.bands, spec.channels))]
    return np.stack(bands)


def _as_bytes(band: Band, number: int, spec: InputSpec) -> np.ndarray:
    values, alpha = band
    if spec.value_range or values.dtype == np.uint8:
        greys = quantised(values, number, spec.value_range, spec.detail_gain)
    elif values.dtype.kind == "u" and values.dtype.itemsize == 2:
        greys = (values >> 8).astype(np.uint8)
    else:
        raise Unreadable(
            f"its pixels have {8 * values.itemsize} bits ({values.dtype.name}), and the training files gave no range "
            "for those; set data.value_range before training, or save it with 8 or 16 unsigned bits"
        )
    if alpha is None:
        return greys
    opacity = (alpha / (np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1)).clip(0, 1)
    return (opacity * greys + (1 - opacity) * GREY).round().astype(np.uint8)


def _size(picture: Image.Image | np.ndarray) -> tuple[int, int]:
    return picture.size if isinstance(picture, Image.Image) else (picture.shape[2], picture.shape[1])


def _pixels(picture: Image.Image | np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if isinstance(picture, Image.Image):
        return np.asarray(picture.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    return resized(picture, size).repeat(3 if len(picture) == 1 else 1, axis=0)


def stated_length(path: Path) -> tuple[int, float]:
    """Frames and seconds, without decoding."""
    files = frame_files(path)
    with _opened(files[0], path) as first:
        require_within_limits(*first.pages[0].size, len(files))
    return len(files), len(files) / FOLDER_RATE


def displayed_size(path: Path) -> tuple[int, int]:
    with _opened(frame_files(path)[0], path) as image:
        return _size(upright(image.viewed) if image.viewed else image.pages[0].values())


def deep_frames(path: Path, count: int, bands: Any, channels: int) -> Iterator[list[np.ndarray]]:
    """The bands, as stored, of those among `count` frames that have more than 8 bits."""
    for file in spread(frame_files(path), count):
        with _opened(file, path) as image:
            if image.is_deep:
                yield [band.values for band in image.bands(bands, channels)]


def scan(path: Path, short_side: int, keep_bytes: int, spec: InputSpec = AS_VIEWED) -> Scan:
    files = frame_files(path)
    with _opened(files[0], path) as image:
        first = _load(image, spec)
    require_within_limits(*(shown := _size(first)), len(files))
    is_partial = image.is_layered and not spec.bands
    warning = f"it has {image.contents}, and only the first picture is read; see data.bands" if is_partial else ""
    frames = [_pixels(first, size := decoded_size(shown, short_side, spec))]
    keep = len(files) * frames[0].nbytes <= keep_bytes
    for file in files[1:]:
        with _opened(file, path) as image:
            picture = _load(image, spec)
        if keep:
            frames.append(_pixels(picture, size))
    return Scan(*shown, np.arange(len(files)) / FOLDER_RATE, Landmarks(), frames if keep else None, warning)


def read(
    path: Path,
    short_side: int,
    indices: Sequence[int],
    landmarks: Landmarks,
    shown: tuple[int, int],
    spec: InputSpec = AS_VIEWED,
) -> dict[int, np.ndarray]:
    files = frame_files(path)
    if max(indices) >= len(files):
        raise Unreadable("it has fewer frames than when it was first read")
    return {index: read_frame(files[index], path, short_side, shown, spec) for index in set(indices)}


def read_frame(
    file: Path, path: Path, short_side: int, shown: tuple[int, int], spec: InputSpec = AS_VIEWED
) -> np.ndarray:
    with _opened(file, path) as image:
        return _pixels(_load(image, spec), decoded_size(shown, short_side, spec))
