"""A decoded frame as a player shows it: stretched, turned, mirrored and in RGB."""

from fractions import Fraction

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from augenc.modalities.media.frames import AS_VIEWED, decoded_size, require_within_limits
from augenc.modalities.media.framing import resized
from augenc.modalities.video.colour import has_more_bits, stored_values, to_rgb
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import quantised

TURNS = [(False, 1, 1), (True, 1, -1), (False, -1, -1), (True, -1, 1)]  # by quarter turns anticlockwise


class Pictures:
    """Converts the frames of one stream, all to one size, since a stream may change its own midway."""

    def __init__(self, shown: tuple[int, int], short_side: int, spec: InputSpec = AS_VIEWED) -> None:
        self._size, self._spec = decoded_size(shown, short_side, spec), spec
        self._scaler = VideoReformatter()
        self._weavers: dict[tuple[int, int, str], Graph] = {}

    def convert(self, frame: av.VideoFrame) -> np.ndarray:
        """-> uint8 [3, H, W]."""
        swapped, across, down = _orientation(frame)
        width, height = self._size[::-1] if swapped else self._size
        frame = self._woven(frame) if frame.interlaced_frame else frame
        if self._spec.value_range and has_more_bits(frame):
            pixels = self._within_range(frame, (width, height)).transpose(1, 2, 0)
        else:
            pixels = to_rgb(self._scaler, frame, width, height)
        upright = (pixels.swapaxes(0, 1) if swapped else pixels)[::down, ::across]
        return np.ascontiguousarray(upright.transpose(2, 0, 1))

    def _within_range(self, frame: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
        """-> uint8 [3, H, W]. Scaled last, since a pixel without a reading would spoil the values around it."""
        bands = enumerate(without_alpha(stored_values(frame, size)))
        greys = [quantised(band, number, self._spec.value_range, self._spec.detail_gain) for number, band in bands]
        return resized(np.stack(greys), size).repeat(3 // len(greys), axis=0)

    def _woven(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Without its mark as interlaced. The scaler would shrink each field alone, and so keep the stripes."""
        layout = frame.width, frame.height, frame.format.name
        if layout not in self._weavers:
            graph = self._weavers[layout] = Graph()
            graph.threads = 1
            source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=Fraction(1))
            graph.link_nodes(source, graph.add("setfield", "prog"), graph.add("buffersink")).configure()
        self._weavers[layout].vpush(frame)
        return self._weavers[layout].vpull()


def without_alpha(values: np.ndarray) -> np.ndarray:
    """[C, H, W] -> [1 or 3, H, W]"""
    return values[: 3 if len(values) >= 3 else 1]


def shown_size(frame: av.VideoFrame, stream: av.VideoStream) -> tuple[int, int]:
    width, height = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
    shown = (height, width) if _orientation(frame)[0] else (width, height)
    require_within_limits(*shown)
    return shown


def _orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether rows and columns swap, and then the direction (1 or -1) across and down."""
    try:
        matrix = frame.side_data.get("DISPLAYMATRIX")
    except ValueError:  # PyAV lists no side data if one kind is new to it, as EXIF is; it still tells the angle
        return TURNS[round(frame.rotation / 90) % 4]
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # shows (x, y) at (ax + cy, bx + dy)
    swapped = abs(b) + abs(c) > abs(a) + abs(d)
    across, down = (c, b) if swapped else (a, d)
    return swapped, -1 if across < 0 else 1, -1 if down < 0 else 1
