"""What the decoders of videos and of images share: their interface, their limits, and the size of a frame."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from augenc.errors import AugencError
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import region_size, region_slices
from augenc.setup.contents import BandLayout

IMAGE_SUFFIXES = frozenset(  # the formats of pictures that Pillow decodes by itself
    {".apng", ".avif", ".bmp", ".dds", ".dib", ".j2c", ".j2k", ".jfif", ".jp2", ".jpc", ".jpe", ".jpeg", ".jpf", ".jpg"}
    | {".jpx", ".mpo", ".pbm", ".pcx", ".pgm", ".png", ".pnm", ".ppm", ".psd", ".qoi", ".ras", ".sgi", ".tga", ".tif"}
    | {".tiff", ".webp"}
)
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
SUFFIXES = {"video": VIDEO_SUFFIXES, "image": IMAGE_SUFFIXES}

MAX_PIXELS = 80_000_000  # per frame: more than twice 8K video, and more than a 64-megapixel photo
MAX_FRAMES = 1_000_000  # per video: over 9 hours at 30 frames per second
MAX_ASPECT = 50

Size = tuple[int, int]  # width, height


class Unreadable(AugencError):
    """A file cannot be used. The message is the reason alone, as in "it is empty"."""


@contextmanager
def unreadable_on_error(reason: str) -> Iterator[None]:
    """Turn any error in the block into `Unreadable`, since libraries raise every type on odd files."""
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"{reason} ({getattr(error, 'strerror', None) or error})") from error


def require_within_limits(width: int = 1, height: int = 1, frames: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"it has {width} × {height} pixels, and the limit is {MAX_PIXELS:,}; scale it down")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise Unreadable(f"it has {width} × {height} pixels, and the limit is {MAX_ASPECT} to 1; cut it into parts")
    if frames > MAX_FRAMES:
        raise Unreadable(f"it has more than the limit of {MAX_FRAMES:,} frames; cut it into parts")


@dataclass(frozen=True)
class Index:
    """What a scan of a whole file found.

    Attributes:
        width: Of a frame as it is displayed; likewise `height`.
        seconds: When each frame is shown, from 0 and never falling, [T].
        warning: What is missing from a partly damaged file, or "".
        stamps: Each frame's time stamp in its container, [T]. Empty if the file can be read only from its start.
        key_frames: The numbers of the frames that a seek can reach.
        is_decoded: False if all this comes from the packets, some of which may not decode.
    """

    width: int
    height: int
    seconds: np.ndarray
    warning: str = ""
    stamps: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    key_frames: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    is_decoded: bool = True

    @property
    def duration(self) -> float:
        """In seconds; the last frame is taken to last as long as the average one."""
        return float(self.seconds[-1]) * len(self.seconds) / max(1, len(self.seconds) - 1)


def chosen_frames(seconds: np.ndarray, count: int | None, rate: float | None) -> np.ndarray:
    """Resample frames shown at `seconds`: those on show at `count` even moments or at `rate` per second, or all."""
    if count:
        moments = np.linspace(0, seconds[-1], count)
    elif rate:
        require_within_limits(frames=(count := int(seconds[-1] * rate + 1e-3) + 1))
        moments = np.arange(count) / rate
    else:
        return np.arange(len(seconds))
    return np.searchsorted((seconds[:-1] + seconds[1:]) / 2, moments)


class Framing:
    """The region of a file that a spec reads, with all the detail that its `source_size` can hold.

    Decode whole frames at `decoded_size`, and `cut` gives their region at `size`.
    """

    def __init__(self, shown: Size, spec: InputSpec) -> None:
        part, side = region_size(*shown, spec.region), spec.source_size or min(shown)
        self._region, self._unstretched = spec.region, _scaled(part, side)
        self.size = (side, side) if spec.stretch else self._unstretched
        # A region with too few pixels is enlarged alone, since the whole frame could become huge.
        self._enlarges = spec.region is not None and min(part) < side
        decoded_side = min(shown) if self._enlarges else math.ceil(side * min(shown) / min(part))
        # A small frame that will be stretched is not enlarged first, since scaling twice would blur it.
        self.decoded_size = shown if spec.stretch and min(shown) < decoded_side else _scaled(shown, decoded_side)

    def cut(self, frame: np.ndarray) -> np.ndarray:
        """uint8 [C, H, W] -> [C, height, width]"""
        if self._region is not None:
            (_, frame_height, frame_width), (width, height) = frame.shape, self._unstretched
            rows, columns = region_slices(frame_width, frame_height, self._region)
            if not self._enlarges:
                top, left = min(rows.start, frame_height - height), min(columns.start, frame_width - width)
                rows, columns = slice(top, top + height), slice(left, left + width)
            frame = frame[:, rows, columns].copy()  # a copy, so that the rest is freed
        return resized(frame, self.size)


def _scaled(size: Size, short_side: int) -> Size:
    scale = short_side / min(size)
    return round(size[0] * scale), round(size[1] * scale)


def resized(frame: np.ndarray, size: Size) -> np.ndarray:
    """Scale uint8 [C, H, W] to another width and height."""
    if frame.shape[:0:-1] == size:
        return frame
    return np.stack([np.asarray(Image.fromarray(band).resize(size, Image.Resampling.BILINEAR)) for band in frame])


class TimedFrame(NamedTuple):
    seconds: float
    share: float  # of the file that lies before the frame
    picture: Callable[[], np.ndarray]  # uint8 [C, H, W]; most frames are never converted


class Decoder:
    """Turns one file into upright uint8 frames [C, H, W], as `spec` reads them. Any method may raise `Unreadable`."""

    has_clock: ClassVar[bool]  # True for a video file, False for an image or a folder of frames

    def __init__(self, path: Path, spec: InputSpec) -> None:
        self.path, self.spec = path, spec
        self.met_damage = False  # set by a read that finds damage which the index did not show

    def scan(self, keep_bytes: int = 0) -> tuple[Index, np.ndarray | None]:
        """Go through the whole file. Also give its resampled frames [T, C, H, W], if all fit in `keep_bytes`."""
        index, frames = self._scan(keep_bytes)
        chosen = chosen_frames(index.seconds, self.spec.resample, self.spec.rate)
        framing = Framing((index.width, index.height), self.spec)
        return index, np.stack([framing.cut(frames[number]) for number in chosen]) if frames else None

    def read(self, index: Index, numbers: Sequence[int]) -> np.ndarray:
        """The frames of these numbers, [N, C, H, W]. Each is decoded once, however often it is named."""
        wanted = sorted(set(numbers))
        found = self._read(index, wanted, Framing((index.width, index.height), self.spec))
        if len(found) < len(wanted):
            raise Unreadable("it has fewer frames than when it was first read")
        return np.stack([found[number] for number in numbers])

    def _scan(self, keep_bytes: int) -> tuple[Index, list[np.ndarray]]:
        """The index, and every frame at its `Framing.decoded_size` or else none."""
        raise NotImplementedError

    def _read(self, index: Index, numbers: Sequence[int], framing: Framing) -> dict[int, np.ndarray]:
        """The cut frames of rising `numbers`, as far as the file has them."""
        raise NotImplementedError

    def stream(self) -> Iterator[TimedFrame]:
        """Every frame in order, with no scan before and few in memory."""
        raise NotImplementedError

    def stated_length(self) -> tuple[int, float]:
        """Frames and seconds, without decoding. Both may prove wrong."""
        raise NotImplementedError

    def displayed_size(self) -> Size:
        raise NotImplementedError

    def band_layout(self) -> BandLayout | None:
        """The pages and bands of the first picture. A video file has none."""
        return None

    def deep_frames(self, count: int, bands: Any, channels: int) -> Iterator[list[np.ndarray]]:
        """The bands [H, W], as stored, of about `count` frames from all over the file. Nothing if it has 8 bits."""
        raise NotImplementedError
