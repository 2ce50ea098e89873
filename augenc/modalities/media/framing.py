"""A file's region at the size that it is read at, with all the detail that this size can hold."""

import math

import numpy as np
from PIL import Image

from augenc.modalities.media.frames import scaled_size
from augenc.plugin.preparation import Edges, region_size, region_slices


class Framing:
    """Decode whole frames at the short side `decoded_side`, and `cut` gives their region at `size`."""

    def __init__(self, shown: tuple[int, int], short_side: int, region: Edges | None) -> None:
        part = region_size(*shown, region)
        self.region, self.size = region, scaled_size(*part, short_side)
        # A region with too few pixels is enlarged alone, since the whole frame could become huge.
        self._enlarges = region is not None and min(part) < short_side
        self.decoded_side = min(shown) if self._enlarges else math.ceil(short_side * min(shown) / min(part))
        self.decoded_bytes = 3 * math.prod(scaled_size(*shown, self.decoded_side))

    def cut(self, frame: np.ndarray) -> np.ndarray:
        """uint8 [3, H, W] -> [3, height, width]"""
        if self.region is None:
            return frame
        (_, frame_height, frame_width), (width, height) = frame.shape, self.size
        rows, columns = region_slices(frame_width, frame_height, self.region)
        if self._enlarges:
            part = Image.fromarray(frame[:, rows, columns].transpose(1, 2, 0))
            return np.asarray(part.resize(self.size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)
        top, left = min(rows.start, frame_height - height), min(columns.start, frame_width - width)
        return frame[:, top : top + height, left : left + width].copy()  # a copy, so that the rest is freed
