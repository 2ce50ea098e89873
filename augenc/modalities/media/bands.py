"""The pages and bands of one image file, with their values as stored. Pillow reads most, and tifffile the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import ExifTags, Image

from augenc.modalities.media.frames import MAX_PIXELS, Unreadable, require_within_limits, unreadable_on_error
from augenc.modalities.media.video_pixels import stored_values
from augenc.plugin.preparation import MAX_BANDS
from augenc.setup.contents import BandLayout

NO_IMAGE = "it is damaged, cut off or not an image"
MAX_PAGES = 1024  # that are looked at
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Code points of TIFF.
GREYS, RGB, ALPHAS = (0, 1), 2, (1, 2)


@dataclass(frozen=True)
class Page:
    size: tuple[int, int]  # width and height, before any turn
    bands: int  # without alpha
    has_alpha: bool
    bits: int
    is_picture: bool  # False if a viewer would not show all its bands
    values: Callable[[], np.ndarray]  # upright, [bands and alpha, H, W]


class Band(NamedTuple):
    values: np.ndarray  # [H, W]
    alpha: np.ndarray | None


class ImageFile:
    """An open image file.

    Attributes:
        pages: Without thumbnails, the smaller levels of a pyramid and a JPEG's further pictures.
        viewed: None unless Pillow opens the file, and its first page has 8 bits.
    """

    def __init__(self, file: Path, pages: Sequence[Page], viewed: Image.Image | None) -> None:
        self.pages, self.viewed = pages, viewed
        self.layout = BandLayout(
            file,
            page_sizes=[page.size for page in pages],
            bands=sum(page.bands for page in pages),
            alphas=sum(page.has_alpha for page in pages),
            is_deep=any(page.bits > 8 for page in pages),
            is_layered=len(pages) > 1 or not pages[0].is_picture,
            with_alpha=partial(_page_with_alpha, file),
        )

    def bands(self, chosen: str | Sequence[int] | None, channels: int) -> list[Band]:
        """The bands that an `InputSpec` with these `bands` and `channels` takes."""
        if chosen is None:
            bands = list(_bands_of(self.pages[:1], alpha_is_band=False))
            return bands[:3] if len(bands) >= 3 else bands[:1]
        if chosen == "all":
            if channels not in (self.layout.channels(), self.layout.channels(with_alpha=True)):
                raise Unreadable(
                    f"it has {self.layout}, but the encoder takes {channels} bands; "
                    "before training, data.bands can choose the same ones from every file"
                )
            bands = list(_bands_of(self.pages, alpha_is_band=channels != self.layout.channels()))
        else:
            last = max(map(int, chosen))
            bands = list(islice(_bands_of(self.pages, alpha_is_band=True), last + 1))
            if len(bands) <= last and self.layout.channels() <= last:
                raise Unreadable(f"it has {self.layout}, but data.bands names band {last}, counting from 0")
            bands = [bands[number if last < len(bands) else 0] for number in map(int, chosen)]  # grey for a colour
        if len({band.values.shape for band in bands}) > 1:
            raise Unreadable("its pages differ in size; choose bands of one size with data.bands, as in [0]")
        return bands


def _page_with_alpha(file: Path) -> np.ndarray:
    with open_image(file) as image:
        return next(page for page in image.pages if page.has_alpha).values()


def _bands_of(pages: Sequence[Page], alpha_is_band: bool) -> Iterator[Band]:
    for page in pages:
        require_within_limits(*page.size)
        values = page.values()
        alpha = values[-1] if page.has_alpha and not alpha_is_band else None
        yield from (Band(band, alpha) for band in (values if alpha is None else values[:-1]))


@contextmanager
def open_image(file: Path) -> Iterator[ImageFile]:
    """Read only the header. Within the block, any failure to decode is `Unreadable`."""
    with unreadable_on_error(NO_IMAGE), ExitStack() as stack:
        viewed, pages = None, []
        try:
            # Given a path, Pillow maps the file, and then scrambles a grey TIFF that lies on its side.
            viewed = stack.enter_context(Image.open(stack.enter_context(file.open("rb"))))
        except Image.DecompressionBombError:
            raise Unreadable(f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
        except Image.UnidentifiedImageError:
            if not (pages := _tiff_pages(file, None, stack)):
                raise Unreadable(NO_IMAGE) from None
        if viewed:
            pages = _tiff_pages(file, viewed, stack) if viewed.format == "TIFF" else []
            pages = pages or _pillow_pages(file, viewed)
        require_within_limits(*pages[0].size)
        yield ImageFile(file, pages, viewed if pages[0].bits == 8 else None)


def upright(image: Image.Image) -> Image.Image:
    """Turn a picture by its EXIF tag. Pillow's `exif_transpose` writes the tags back, and fails on a mistyped one."""
    image.load()  # turns a TIFF, and drops its tag
    turn = TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # tags that cannot be read do not spoil the pixels
        tag = image.getexif()[ExifTags.Base.Orientation]
        return tag[0] if isinstance(tag, bytes) else int(tag)
    return 1


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """Turn values [C, H, W] as `upright` turns a picture."""
    values = values.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else values
    return values[:, :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _pillow_pages(file: Path, image: Image.Image) -> list[Page]:
    """The frames of an animation, or else the one picture."""
    # Pillow opens colours of 16 bits as 8, and only the layout that it would decode tells them apart.
    tiles = getattr(image, "tile", ()) if image.format in ("PNG", "PPM") else ()
    layout = tiles[0][3] if tiles else ""
    is_cut = ";16" in layout if isinstance(layout, str) else isinstance(layout[-1], int) and layout[-1] > 255
    is_wide = image.mode[0] in "IF"
    is_grey = Image.getmodebase(image.mode) == "L" or layout == "LA;16B"
    has_alpha = image.has_transparency_data and not is_wide and (image.mode == "RGBA" or not is_cut)
    bits = 32 if image.mode == "F" else 16 if is_wide or is_cut else 8
    page = partial(Page, image.size, 1 if is_grey else 3, has_alpha, bits, True)
    if is_cut and not is_wide:
        return [page(lambda: _turned(_by_ffmpeg(file, str(image.format)), _orientation(image)))]
    count = 1 if image.format == "MPO" else min(getattr(image, "n_frames", 1), MAX_PAGES)
    mode = None if is_wide else ("L" if is_grey else "RGB") + "A" * has_alpha
    return [page(partial(_by_pillow, image, number, mode)) for number in range(count)]


def _by_pillow(image: Image.Image, number: int, mode: str | None) -> np.ndarray:
    image.seek(number)
    turned = upright(image)
    values = np.asarray(turned.convert(mode) if mode else turned)
    if turned.mode == "I" and image.format != "TIFF":  # Pillow widens the 16 bits of a PGM
        values = values.astype(np.uint16)
    return values.transpose(2, 0, 1) if values.ndim == 3 else values[None]


def _by_ffmpeg(file: Path, kind: str) -> np.ndarray:
    decoder = av.CodecContext.create(kind.lower(), "r")
    assert isinstance(decoder, av.VideoCodecContext)
    return stored_values((decoder.decode(av.Packet(file.read_bytes())) or decoder.decode(None))[0])


def _tiff_pages(file: Path, viewed: Image.Image | None, stack: ExitStack) -> list[Page]:
    """The pages of a TIFF; none if tifffile cannot open it."""
    import tifffile  # slow to import

    with suppress(Exception):
        tiff = stack.enter_context(tifffile.TiffFile(file))
        shape = tiff.series[0].shape if tiff.is_shaped else ()
        # Given an array [H, W, C] with more bands than colours, tifffile writes a page for each row.
        if len(shape) == 3 and shape[1:] == tiff.pages.first.shape and shape[2] < min(*shape[:2], MAX_BANDS + 1):
            bits = _bits(tiff.series[0].dtype)
            return [Page(shape[1::-1], shape[2], False, bits, False, lambda: tiff.asarray().transpose(2, 0, 1))]
        listed: list[Any] = list(islice(tiff.pages, MAX_PAGES))
        pages = [_tiff_page(file, page, viewed) for page in listed]
        whole = [page for page, tags in zip(pages, listed, strict=True) if not (tags.is_reduced or tags.is_mask)]
        largest = max(whole or pages, key=lambda page: page.size)
        # Not every program marks its thumbnails.
        return [page for page in whole or pages if 1.5 * page.size[0] > largest.size[0] or page.bits > largest.bits]
    return []


def _bits(dtype: np.dtype) -> int:
    """Signed bytes count as 16, since they too need a range."""
    return max(8 * dtype.itemsize, 8 if dtype.kind in "ub" else 16)


def _tiff_page(file: Path, tags: Any, viewed: Image.Image | None) -> Page:
    size, bits, extras = (tags.imagewidth, tags.imagelength), _bits(tags.dtype), tags.extrasamples
    has_alpha = bool(extras) and extras[-1] in ALPHAS
    bands = tags.samplesperpixel * tags.imagedepth - has_alpha
    is_plain = bands == (1 if tags.photometric in GREYS else 3)

    def values() -> np.ndarray:
        orientation = tags.tags.valueof("Orientation", 1)
        try:
            planes = np.moveaxis(tags.asarray().reshape(tags.shaped), -1, 2)
            return _turned(planes.reshape(-1, *size[::-1]), orientation)
        except (ValueError, NotImplementedError, ImportError) as error:  # alone, it lacks LZW and JPEG
            if viewed and tags.samplesperpixel == 1:
                return _by_pillow(viewed, tags.index, None)
            if viewed and tags.photometric == RGB and tags.samplesperpixel <= 4 and not tags.index:
                return _turned(_by_ffmpeg(file, "TIFF"), orientation)
            raise Unreadable(f"its bands cannot be decoded ({error}); `pip install imagecodecs` may help") from None

    is_converted = tags.photometric not in (*GREYS, RGB)  # such as a palette or CMYK
    if viewed and (is_converted or (is_plain and bits == 8)):
        mode = ("L" if tags.photometric in GREYS else "RGB") + "A" * has_alpha
        return Page(size, len(mode) - has_alpha, has_alpha, 8, True, partial(_by_pillow, viewed, tags.index, mode))
    return Page(size, bands, has_alpha, bits, is_plain, values)
