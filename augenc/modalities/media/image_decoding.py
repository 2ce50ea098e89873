"""Image files, and folders of them that are the frames of a video, to upright frames of 8 bits."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from augenc.modalities.media.bands import Band, ImageFile, open_image, upright
from augenc.modalities.media.frames import (
    IMAGE_SUFFIXES,
    Decoder,
    Framing,
    Index,
    Size,
    TimedFrame,
    Unreadable,
    require_within_limits,
    resized,
    unreadable_on_error,
)
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import quantised
from augenc.setup.contents import BandLayout
from augenc.setup.names import natural_key
from augenc.setup.pictures import spread

FOLDER_RATE = 12  # frames per second; folders record none, and this is Something-Something's
GREY = 128  # behind transparent parts, so that both black and white drawings stay visible


class ImageDecoder(Decoder):
    """Decodes an image as a video of one frame, or a folder of frames in the order of their numbers."""

    has_clock = False

    def _scan(self, keep_bytes: int) -> tuple[Index, list[np.ndarray]]:
        files = frame_files(self.path)
        with self._open(files[0]) as image:
            first = _load(image, self.spec)
        require_within_limits(*(shown := _size(first)), len(files))
        is_partial = image.layout.is_layered and not self.spec.bands
        warning = f"it has {image.layout}, and only the first picture is read; see data.bands" if is_partial else ""
        size = Framing(shown, self.spec).decoded_size
        keep = len(files) * self.spec.channels * size[0] * size[1] <= keep_bytes
        frames = [_pixels(first, size)] if keep else []
        for file in files[1:]:
            with self._open(file) as image:
                picture = _load(image, self.spec)
            if keep:
                frames.append(_pixels(picture, size))
        return Index(*shown, np.arange(len(files)) / FOLDER_RATE, warning), frames

    def _read(self, index: Index, numbers: Sequence[int], framing: Framing) -> dict[int, np.ndarray]:
        files = frame_files(self.path)
        return {number: self._frame(files[number], framing) for number in numbers if number < len(files)}

    def stream(self) -> Iterator[TimedFrame]:
        if not self.path.is_dir():
            raise Unreadable("it is a single picture")
        files, framing = frame_files(self.path), Framing(self.displayed_size(), self.spec)
        for number, file in enumerate(files):
            yield TimedFrame(number / FOLDER_RATE, number / len(files), partial(self._frame, file, framing))

    def stated_length(self) -> tuple[int, float]:
        files = frame_files(self.path)
        with self._open(files[0]):
            require_within_limits(frames=len(files))
        return len(files), len(files) / FOLDER_RATE

    def displayed_size(self) -> Size:
        with self._open(frame_files(self.path)[0]) as image:
            return _size(upright(image.viewed) if image.viewed else image.pages[0].values())

    def band_layout(self) -> BandLayout:
        with self._open(frame_files(self.path)[0]) as image:
            return image.layout

    def deep_frames(self, count: int, bands: Any, channels: int) -> Iterator[list[np.ndarray]]:
        for file in spread(frame_files(self.path), count):
            with self._open(file) as image:
                if image.layout.is_deep:
                    yield [band.values for band in image.bands(bands, channels)]

    def _frame(self, file: Path, framing: Framing) -> np.ndarray:
        with self._open(file) as image:
            return framing.cut(_pixels(_load(image, self.spec), framing.decoded_size))

    @contextmanager
    def _open(self, file: Path) -> Iterator[ImageFile]:
        with naming_frame(file, self.path), open_image(file) as image:
            yield image


def frame_names(folder: Path) -> list[str]:
    """The names of a folder's pictures, in no order."""
    with unreadable_on_error("it cannot be opened"):
        names = os.listdir(folder)
    return [name for name in names if name[0] != "." and os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES]


def frame_files(path: Path) -> list[Path]:
    """The pictures in a folder in order, or else the file itself."""
    if not path.is_dir():
        return [path]
    if not (names := frame_names(path)):
        raise Unreadable("it is a folder without frames")
    return [path / name for name in sorted(names, key=natural_key)]


@contextmanager
def naming_frame(file: Path, path: Path) -> Iterator[None]:
    """If `path` is a folder, say which of its frames is at fault."""
    try:
        yield
    except Unreadable as error:
        if file == path:
            raise
        raise Unreadable(f"its frame {file.name} cannot be read: {error}") from None


def _load(image: ImageFile, spec: InputSpec) -> Image.Image | np.ndarray:
    """Decode at full size, to a picture in RGB or to uint8 [C, H, W]."""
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


def _size(picture: Image.Image | np.ndarray) -> Size:
    return picture.size if isinstance(picture, Image.Image) else (picture.shape[2], picture.shape[1])


def _pixels(picture: Image.Image | np.ndarray, size: Size) -> np.ndarray:
    if isinstance(picture, Image.Image):
        return np.asarray(picture.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    return resized(picture, size).repeat(3 if len(picture) == 1 else 1, axis=0)
