"""A file's region at the size that it is read at, with all the detail that this size can hold."""

import math

import numpy as np
from PIL import Image

from augenc.modalities.media.frames import scaled_size
from augenc.plugin.preparation import Edges, region_size, region_slices


class Framing:
    """Decode whole frames at the short side `decoded_side`, and `cut` gives their region at `size`.

    With `stretch`, that is a square.
    """

    def __init__(self, shown: tuple[int, int], short_side: int, region: Edges | None, stretch: bool = False) -> None:
        part = region_size(*shown, region)
        self.region, self._unstretched = region, scaled_size(*part, short_side)
        self.size = (short_side, short_side) if stretch else self._unstretched
        # A region with too few pixels is enlarged alone, since the whole frame could become huge.
        self._enlarges = region is not None and min(part) < short_side
        self.decoded_side = min(shown) if self._enlarges else math.ceil(short_side * min(shown) / min(part))
        self.decoded_pixels = math.prod(scaled_size(*shown, self.decoded_side))

    def cut(self, frame: np.ndarray) -> np.ndarray:
        """uint8 [C, H, W] -> [C, height, width]"""
        if self.region is not None:
            (_, frame_height, frame_width), (width, height) = frame.shape, self._unstretched
            rows, columns = region_slices(frame_width, frame_height, self.region)
            if not self._enlarges:
                top, left = min(rows.start, frame_height - height), min(columns.start, frame_width - width)
                rows, columns = slice(top, top + height), slice(left, left + width)
            frame = frame[:, rows, columns].copy()  # a copy, so that the rest is freed
        return resized(frame, self.size)


def resized(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """uint8 [C, H, W] at another width and height."""
    if frame.shape[:0:-1] == size:
        return frame
    return np.stack([np.asarray(Image.fromarray(band).resize(size, Image.Resampling.BILINEAR)) for band in frame])
