"""A decoded frame as a player shows it: stretched, turned, mirrored and in 8-bit RGB.

That includes YCgCo and high dynamic range (HDR). Other frames above 8 bits can give their values as stored.
"""

from fractions import Fraction
from functools import cache

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from augenc.modalities.media.frames import Size, Unreadable, require_within_limits, resized
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import quantised

TURNS = [(False, 1, 1), (True, 1, -1), (False, -1, -1), (True, -1, 1)]  # by quarter turns anticlockwise

# Code points of ITU-T H.273.
PQ, HLG = 16, 18
RESERVED, YCGCO, BT2020_CONSTANT = 3, 8, 10
NARROW_PRIMARIES = {1, 5, 6, 7}  # BT.709 and its forerunners

NEAREST_MATRIX = {RESERVED: Colorspace.ITU601, BT2020_CONSTANT: Colorspace["BT2020"]}  # the scaler refuses these
FROM_YCGCO = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
WHITE_NITS, PEAK_NITS = 203, 1000  # ITU-R BT.2408: a white sheet of paper, and the usual brightest highlight
KNEE = 0.5  # of white; brighter light is compressed
GAMMA = 2.2
FULL = 65535
STORED_LAYOUTS = ("gray", "ya", "gbr", "rgb24", "rgb48", "rgba")


class FrameConverter:
    """Converts the frames of one stream, all to one size, since a stream may change its own midway."""

    def __init__(self, size: Size, spec: InputSpec) -> None:
        self._size, self._spec = size, spec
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
            pixels = _to_rgb(self._scaler, frame, width, height)
        upright = (pixels.swapaxes(0, 1) if swapped else pixels)[::down, ::across]
        return np.ascontiguousarray(upright.transpose(2, 0, 1))

    def _within_range(self, frame: av.VideoFrame, size: Size) -> np.ndarray:
        """-> uint8 [3, H, W]. Scaled last, since a pixel without a reading would spoil the values around it."""
        bands = enumerate(without_alpha(stored_values(frame, size)))
        greys = [quantised(band, number, self._spec.value_range, self._spec.detail_gain) for number, band in bands]
        return resized(np.stack(greys), size).repeat(3 // len(greys), axis=0)

    def _woven(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Unmark a frame as interlaced. The scaler would shrink each field alone, and so keep the stripes."""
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


def shown_size(frame: av.VideoFrame, stream: av.VideoStream) -> Size:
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


def _to_rgb(scaler: VideoReformatter, frame: av.VideoFrame, width: int, height: int) -> np.ndarray:
    """-> uint8 [height, width, 3]."""

    def scaled(layout: str, matrix: int | None, levels: int | None = None) -> np.ndarray:
        # One thread: the picture is small, and the other cores are decoding.
        small = scaler.reformat(frame, width, height, layout, matrix, matrix, "AREA", None, levels, threads=1)
        return small.to_ndarray()

    if frame.colorspace > BT2020_CONSTANT:
        raise Unreadable(f"its colours use matrix {frame.colorspace} of H.273, which is not read; convert it to BT.709")
    is_hdr, matrix = frame.color_trc in (PQ, HLG), NEAREST_MATRIX.get(frame.colorspace)
    if frame.colorspace == YCGCO:  # the same matrix on both sides leaves the planes as they are
        planes = scaled("yuv444p16le", Colorspace.ITU601, ColorRange.JPEG).astype(np.float32)
        signal = (planes - np.array([0, 32768, 32768], np.float32)) @ FROM_YCGCO.T
        signal = signal.clip(0, FULL).astype(np.uint16)
    elif is_hdr:
        signal = scaled("rgb48le", matrix)
    else:
        return scaled("rgb24", matrix)
    shown = _tone_mapped(signal, frame.color_trc, frame.color_primaries) if is_hdr else signal / FULL
    return (shown * 255 + 0.5).astype(np.uint8)


def has_more_bits(frame: av.VideoFrame) -> bool:
    """True if a frame's values have more than 8 bits, and no curve such as HDR's says how to show them."""
    is_shown = frame.color_trc in (PQ, HLG) or frame.colorspace == YCGCO or frame.colorspace > BT2020_CONSTANT
    return frame.format.components[0].bits > 8 and not is_shown


def stored_values(frame: av.VideoFrame, size: Size | None = None) -> np.ndarray:
    """[C, H, W] in the frame's own units: grey or RGB, and any alpha. YUV becomes RGB of 16 bits, at `size`."""
    if not frame.format.name.startswith(STORED_LAYOUTS):
        matrix = NEAREST_MATRIX.get(frame.colorspace)
        frame = frame.reformat(*(size or (frame.width, frame.height)), "rgb48le", matrix, matrix, "AREA", threads=1)
    layout, bands = frame.format, []
    kind = "f" if "f16" in layout.name or "f32" in layout.name else "u"
    dtype = np.dtype(f"{'>' if layout.is_big_endian else '<'}{kind}{-(-layout.components[0].bits // 8)}")
    for index, component in enumerate(layout.components):  # PyAV's `to_ndarray` knows only some of these layouts
        plane = frame.planes[component.plane]
        rows = np.frombuffer(memoryview(plane), dtype)[: frame.height * plane.line_size // dtype.itemsize]
        first, step = (0, 1) if layout.is_planar else (index, len(layout.components))
        bands.append(rows.reshape(frame.height, -1)[:, first::step][:, : frame.width])
    return np.stack(bands).astype(dtype.newbyteorder("="))


def _tone_mapped(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """uint16 [H, W, 3] -> 0 to 1. One fixed curve, so that a frame does not depend on those before it."""
    light = _light_of(transfer)[signal]
    if transfer == HLG:  # holds the scene's light, to which a screen adds contrast
        light *= (light @ BT2020_LUMINANCE)[..., None] ** 0.2 * PEAK_NITS
    light /= WHITE_NITS
    if primaries not in NARROW_PRIMARIES:
        light = (light @ BT2020_TO_BT709.T).clip(0)
    # Reinhard's curve above the knee, reaching 1 at the peak. On each channel, so that highlights fade to white.
    excess, peak = (light - KNEE).clip(0) / (1 - KNEE), (PEAK_NITS / WHITE_NITS - KNEE) / (1 - KNEE)
    compressed = (excess * (1 + excess / peak**2) / (1 + excess)).clip(max=1)
    return (light.clip(max=KNEE) + (1 - KNEE) * compressed) ** (1 / GAMMA)


@cache
def _light_of(transfer: int) -> np.ndarray:
    """ITU-R BT.2100's light for each 16-bit signal: nits for PQ, 0 to 1 for HLG."""
    signal = np.linspace(0, 1, FULL + 1)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        light = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light.astype(np.float32)
