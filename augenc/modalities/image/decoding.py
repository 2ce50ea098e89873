"""Image files, and folders of them that are the frames of a video, to upright RGB."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from augenc.data.corpus import natural_key
from augenc.modalities.media.frames import MAX_PIXELS, Scan, Unreadable, require_within_limits, scaled_size

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp"})
FOLDER_RATE = 12  # frames per second; folders record none, and this is Something-Something's


def frame_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")]
    if not files:
        raise Unreadable("it is a folder without frames")
    return sorted(files, key=lambda file: natural_key(file.name))


def _load(file: Path) -> Image.Image:
    try:
        with Image.open(file) as stored:
            require_within_limits(*stored.size)
            image = ImageOps.exif_transpose(stored)
            if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
                raise Unreadable("its pixels have 32 bits, and so no known range; save it with 8 or 16")
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
                image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
            if image.has_transparency_data:  # on grey, both black and white drawings stay visible
                image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
            return image.convert("RGB")
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise Unreadable(f"it is damaged, cut off or not an image ({error})") from None


def _pixels(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def displayed_size(path: Path) -> tuple[int, int]:
    return _load(frame_files(path)[0]).size


def scan(path: Path, short_side: int, keep_bytes: int) -> Scan:
    files = frame_files(path)
    first = _load(files[0])
    require_within_limits(*first.size, len(files))
    size = scaled_size(*first.size, short_side)
    keep = len(files) * 3 * size[0] * size[1] <= keep_bytes
    frames = [_pixels(first, size)]
    for file in files[1:]:
        image = _load(file)
        if keep:
            frames.append(_pixels(image, size))
    return Scan(*first.size, np.arange(len(files)) / FOLDER_RATE, [], frames if keep else None)


def read(path: Path, short_side: int, indices: Sequence[int], stamps: Sequence[int]) -> dict[int, np.ndarray]:
    files = frame_files(path)
    loaded = {index: _load(files[index]) for index in set(indices)}
    size = scaled_size(*(loaded[0] if 0 in loaded else _load(files[0])).size, short_side)
    return {index: _pixels(image, size) for index, image in loaded.items()}
