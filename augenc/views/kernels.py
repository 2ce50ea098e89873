"""Run a pass of the fused renderer on a CPU. Numba compiles the inner loops on first use and keeps them on disk.

Frames are contiguous [C, H, W], with sides of at least a tile. Where a side is no whole number of tiles, the last one
overlaps the one before. LLVM vectorises the colours' loops, which run over one-dimensional slices from 0.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from augenc.errors import PluginError
from augenc.plugin.fusion import LUMA, ColorMatrix, Contrast
from augenc.threads import on_torch_threads
from augenc.views import fused
from augenc.views.fused import Pass
from augenc.views.tiles import LANES, ROWS, add_product, capped, gather, load, spread, store, zeros

VALUES_PER_TASK = 1 << 19  # about an L2 cache of floats; below this, a thread costs more than it saves
LARGEST_SPARE = 1 << 27  # bytes

Array = np.ndarray
MATRIX, GAIN, CONTRAST, HUE = range(4)
NEGLIGIBLE_WEIGHT = 1e-5
PIXELS_AT_ONCE = 2048  # their three channels fit in an L1 cache

f32 = np.float32
_spare: deque[Array] = deque(maxlen=2)  # a step has two views


def run_pass(clips: Tensor, job: Pass) -> Tensor:
    """uint8 or float32 [B, T, C, H, W] -> float32 [B, T, C, height, width]"""
    if min(clips.shape[-1], job.height, job.width) < max(ROWS, LANES):
        return fused.run_pass(clips, job)
    source = clips.contiguous().numpy()
    batch, frames, channels = source.shape[:3]
    out = _output((batch, frames, channels, job.height, job.width))
    boxes, mirrored = job.boxes.contiguous().numpy(), job.mirrored.contiguous().numpy()
    kinds, values, active = _color_program(job, batch)
    tones = _tones(source.dtype == np.uint8, kinds, values, active)
    filters = np.ones((batch, 1), np.float32) if job.kernels is None else job.kernels.contiguous().numpy()
    # The kernels check no index.
    is_inside = (boxes[:, :2] >= 0).all() and (boxes[:, :2] + boxes[:, 2:] <= source.shape[:2:-1]).all()
    if not is_inside or filters.shape[1] // 2 >= min(job.height, job.width):
        raise PluginError(
            f"A plugin's `describe` does not fit frames of {source.shape[3]} × {source.shape[4]} pixels. One that "
            "returns a Box needs `resizes = True`, and a kernel must be narrower than twice the view."
        )
    chunk = max(1, VALUES_PER_TASK // out[0].size)

    def render_chunk(start: int) -> None:
        rows = slice(start, start + chunk)
        colors = kinds, values[rows], active[rows], np.array(LUMA, np.float32)
        _render(source[rows], boxes[rows], mirrored[rows], tones[rows], colors, filters[rows], out[rows])

    starts, threads = range(0, batch, chunk), torch.get_num_threads()
    if len(starts) < 4 or threads == 1:
        for start in starts:
            render_chunk(start)
    else:
        # Tasks that run together lie far apart, or two threads would have the same fresh page cleared.
        gap = math.ceil(len(starts) / threads)
        on_torch_threads(render_chunk, [start for first in range(gap) for start in starts[first::gap]])
    return torch.from_numpy(out)


def _output(shape: tuple[int, ...]) -> Array:
    """Room for a pass's result. Clearing fresh pages takes a fifth of the time, so that of a dead one is used again."""
    room = None
    with suppress(IndexError):
        room = _spare.pop()
    if room is None or room.size != math.prod(shape):
        room = np.empty(math.prod(shape), np.float32)  # NumPy asks for huge pages, which spares most page faults
    out = room.reshape(shape)
    if room.nbytes <= LARGEST_SPARE:
        weakref.finalize(out, _spare.append, room)
    return out


def _color_program(job: Pass, batch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The colour operations as kinds [K], values [B, K, 12], and whether each changes a sample, [B, K]."""
    identity = np.eye(3, 4, dtype=np.float32)
    kinds = np.empty(len(job.colors), np.int64)
    values = np.zeros((batch, len(kinds), 3, 4), np.float32)
    active = np.empty((batch, len(kinds)), np.bool_)
    for k, operation in enumerate(job.colors):
        if isinstance(operation, ColorMatrix):
            values[:, k, :, : operation.matrix.shape[2]] = operation.matrix.numpy()
            kinds[k] = MATRIX if values[:, k, :, :3][:, ~np.eye(3, dtype=bool)].any() else GAIN
        elif isinstance(operation, Contrast):
            kinds[k], values[:, k] = CONTRAST, operation.factor.numpy()[:, None, None] * identity
        else:
            kinds[k], values[:, k, 0, 0] = HUE, operation.turns.numpy()
        active[:, k] = (values[:, k] != (0 if kinds[k] == HUE else identity)).any(axis=(1, 2))
    return kinds, values.reshape(batch, len(kinds), 12), active


def _tones(is_bytes: bool, kinds: Array, values: Array, active: Array) -> Array:
    """What resampling multiplies by and is capped at, [B, 2]. It takes over a leading brightness from `active`."""
    tones = np.tile(np.array([1 / 255, 1] if is_bytes else [1, np.finfo(f32).max], f32), (len(values), 1))
    if is_bytes and len(kinds) and kinds[0] == GAIN:
        factors = values[:, 0, :1]
        is_plain = (values[:, 0] == factors * np.eye(3, 4).ravel()).all(axis=1) & (factors[:, 0] > 0)
        tones[is_plain, :1] *= factors[is_plain]
        active[is_plain, 0] = False
    return tones


def kernel(function: Callable[..., Any]) -> Any:
    compiled = partial(njit, function, nogil=True, fastmath=True, error_model="numpy")
    try:
        return compiled(cache=True)
    except RuntimeError:  # there is nowhere to write, as in a read-only install without a home
        return compiled(cache=False)


@kernel
def _taps(extent: int, size: int, mirrored: bool) -> tuple[Array, Array]:
    """Antialiased bilinear resampling of `extent` pixels to `size`: source indices and weights, each [K, size]."""
    scale = extent / size
    support = max(scale, 1.0)
    count = 1 if extent == size else int(np.ceil(2 * support))
    indices = np.empty((count, size), np.int64)
    weights = np.empty((count, size), f32)
    for i in range(size):
        center = ((size - 1 - i if mirrored else i) + 0.5) * scale - 0.5
        first = int(np.floor(center - support + 1e-6)) + 1
        total = 0.0
        for k in range(count):
            weight = max(0.0, 1 - abs(first + k - center) / support) if 0 <= first + k < extent else 0.0
            indices[k, i] = min(max(first + k, 0), extent - 1)
            weights[k, i] = weight
            total += weight
        for k in range(count):
            weights[k, i] /= total
    return indices, weights


@kernel
def _bands(columns: Array, weights: Array) -> tuple[Array, Array]:
    """Taps [K, size] -> for each block of LANES outputs, its first source, and dense weights [block, source, LANES]."""
    size = columns.shape[1]
    firsts, span = np.empty(-(-size // LANES), np.int64), 1
    for block in range(len(firsts)):
        x = min(block * LANES, size - LANES)
        firsts[block] = min(columns[0, x], columns[0, x + LANES - 1])
        span = max(span, max(columns[-1, x], columns[-1, x + LANES - 1]) + 1 - firsts[block])
    bands = np.zeros((len(firsts), span, LANES), f32)
    for block in range(len(firsts)):
        x = min(block * LANES, size - LANES)
        for k in range(len(columns)):
            for lane in range(LANES):
                bands[block, columns[k, x + lane] - firsts[block], lane] += weights[k, x + lane]
    return firsts, bands


@kernel
def _resampling(box: Array, mirrored: bool, tone: Array, source_width: int, height: int, width: int) -> Any:
    """What `_resample` needs for every frame of a clip."""
    left, top, box_width, box_height = box
    rows, row_weights = _taps(box_height, height, False)
    firsts, bands = _bands(*_taps(box_width, width, mirrored))
    start, extent = min(left, source_width - LANES), max(box_width, LANES)
    lines = np.zeros((ROWS, extent + bands.shape[1]), f32)
    return (top + rows) * source_width + start, row_weights * tone[0], firsts + left - start, bands, lines, tone[1]


@kernel
def _resample(frame: Array, plan: Any, out: Array) -> None:
    """Cut, resize, mirror and scale, a few lines at a time: [C, H, W] -> out [C, h, w]."""
    rows, row_weights, firsts, bands, lines, cap = plan
    (channels, height, width), span, pitch = out.shape, bands.shape[1], lines.shape[1]
    extent = pitch - span
    for channel in range(channels):
        for top in range(0, height, ROWS):
            y = min(top, height - ROWS)
            for left in range(0, extent, LANES):
                x, total = min(left, extent - LANES), zeros()
                at = channel * frame.shape[1] * frame.shape[2] + x
                for k in range(len(rows)):
                    tap = k * height + y
                    total = add_product(total, spread(row_weights, tap, 1), gather(frame, at, rows, tap))
                store(lines, x, pitch, total)
            for block in range(len(firsts)):
                at, total = firsts[block], zeros()
                for k in range(span):
                    total = add_product(total, load(bands, (block * span + k) * LANES, 0), spread(lines, at + k, pitch))
                store(
                    out, (channel * height + y) * width + min(block * LANES, width - LANES), width, capped(total, cap)
                )


@kernel
def _unit(value: np.float32) -> np.float32:
    return min(max(value, f32(0)), f32(1))


@kernel
def _gain(channel: Array, factor: np.float32, offset: np.float32) -> None:
    for i in range(len(channel)):
        channel[i] = _unit(factor * channel[i] + offset)


@kernel
def _matrix(red: Array, green: Array, blue: Array, m: Array, contrast: Array, is_contrast_first: bool) -> None:
    (rr, rg, rb, r0, gr, gg, gb, g0, br, bg, bb, b0), factor, offset = m, contrast[0], contrast[3]
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        if is_contrast_first:
            r, g, b = _unit(factor * r + offset), _unit(factor * g + offset), _unit(factor * b + offset)
        red[i] = _unit(rr * r + rg * g + rb * b + r0)
        green[i] = _unit(gr * r + gg * g + gb * b + g0)
        blue[i] = _unit(br * r + bg * g + bb * b + b0)


@kernel
def _hue(red: Array, green: Array, blue: Array, turns: np.float32) -> None:
    """Angles are in sextants times the chroma, which spares a division."""
    sextants = f32(1 + (6 * turns - 1) % 6)  # from 1 to 7, so that an angle is never negative
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        top, low = max(r, max(g, b)), min(r, min(g, b))
        chroma = top - low
        angle = g - b if r == top else b - r + f32(2) * chroma if g == top else r - g + f32(4) * chroma
        angle += sextants * chroma
        angle -= f32(6) * chroma if angle >= f32(6) * chroma else f32(0)
        red[i] = min(max(low - chroma + abs(angle - f32(3) * chroma), low), top)
        green[i] = min(max(top + chroma - abs(angle - f32(2) * chroma), low), top)
        blue[i] = min(max(top + chroma - abs(angle - f32(4) * chroma), low), top)


@kernel
def _luma(red: Array, green: Array, blue: Array, weights: Array) -> np.float32:
    (r, g, b), total = weights, f32(0)
    for i in range(len(red)):
        total += r * red[i] + g * green[i] + b * blue[i]
    return total


@kernel
def _color(pixels: Array, kinds: Array, values: Array, luma: Array, is_summed: bool) -> float:
    """Run K operations in place: pixels [3, N], kinds [K], values [K, 12]. If asked, return the sum of the luma."""
    total, is_joined = 0.0, len(kinds) > 1 and kinds[0] == CONTRAST and kinds[1] == MATRIX
    for first in range(0, pixels.shape[1], PIXELS_AT_ONCE):
        last = first + PIXELS_AT_ONCE
        red, green, blue = pixels[0][first:last], pixels[1][first:last], pixels[2][first:last]
        for k in range(len(kinds)):
            if kinds[k] == HUE:
                _hue(red, green, blue, values[k, 0])
            elif kinds[k] == MATRIX:
                _matrix(red, green, blue, values[k], values[0], is_joined and k == 1)
            elif k or not is_joined:
                _gain(red, values[k, 0], values[k, 3])
                _gain(green, values[k, 5], values[k, 7])
                _gain(blue, values[k, 10], values[k, 11])
        if is_summed:
            total += _luma(red, green, blue, luma)
    return total


@kernel
def _correlate(source: Array, pitch: int, step: int, weights: Array, out: Array) -> None:
    """out[y, x] = the sum over k of weights[k] * source[y * pitch + x + k * step], with `source` counted flat."""
    height, width = out.shape
    for top in range(0, height, ROWS):
        y = min(top, height - ROWS)
        for left in range(0, width, LANES):
            x, total = min(left, width - LANES), zeros()
            for k in range(len(weights)):
                total = add_product(total, spread(weights, k, 0), load(source, y * pitch + x + k * step, pitch))
            store(out, y * width + x, width, total)


@kernel
def _copy(source: Array, out: Array) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@kernel
def _filter(plane: Array, weights: Array, wide: Array, tall: Array) -> None:
    """Filter the rows and columns of [H, W] in place. `wide` and `tall` have room for its reflected borders."""
    (height, width), radius, pitch = plane.shape, len(weights) // 2, wide.shape[1]
    for top in range(0, height, ROWS):
        y = min(top, height - ROWS)
        for left in range(0, width, LANES):
            x = min(left, width - LANES)
            store(wide, radius + x, pitch, load(plane, y * width + x, width))
        for row in range(ROWS):
            for x in range(radius):
                wide[row, x], wide[row, radius + width + x] = plane[y + row, radius - x], plane[y + row, width - 2 - x]
        _correlate(wide, pitch, 1, weights, tall[radius + y : radius + y + ROWS])
    for y in range(radius):
        _copy(tall[2 * radius - y], tall[y])
        _copy(tall[radius + height - 2 - y], tall[radius + height + y])
    _correlate(tall, width, width, weights, plane)


@kernel
def _render_clip(clip: Array, plan: Any, kinds: Array, values: Array, luma: Array, weights: Array, out: Array) -> None:
    """All is done to a frame while it is in the cache.

    Only a contrast needs the mean of the whole clip, so each ends one sweep over the frames and opens the next.
    """
    frames, channels, height, width = out.shape
    is_filtered = len(weights) > 1 or weights[0] != 1
    wide, tall = np.empty((ROWS, width + len(weights)), f32), np.empty((height + len(weights), width), f32)
    stops = np.append(np.flatnonzero(kinds == CONTRAST), len(kinds))
    for sweep, stop in enumerate(stops):
        start, is_last, total = stops[sweep - 1] if sweep else 0, stop == len(kinds), 0.0
        for t in range(frames):
            if sweep == 0:
                _resample(clip[t], plan, out[t])
            if len(kinds):
                total += _color(out[t].reshape(3, -1), kinds[start:stop], values[start:stop], luma, not is_last)
            if is_last and is_filtered:
                for channel in range(channels):
                    _filter(out[t, channel], weights, wide, tall)
        if not is_last:  # the contrast's offsets
            values[stop, 3::4] = (1 - values[stop, 0]) * total / (frames * height * width)


@kernel
def _render(clips: Array, boxes: Array, mirrored: Array, tones: Array, colors: Any, filters: Array, out: Array) -> None:
    """Clips [B, T, C, H, W], boxes [B, 4], mirrored [B], tones [B, 2], filters [B, F] -> out [B, T, C, h, w].

    `colors` holds kinds [K], values [B, K, 12], active [B, K] and the luma's weights. Twelve values are the rows of a
    3 × 4 matrix whose last column is the offsets. A gain or a contrast has no more than its diagonal and offsets.
    """
    kinds, values, active, luma = colors
    for b in range(len(clips)):
        plan = _resampling(boxes[b], mirrored[b], tones[b], clips.shape[4], out.shape[3], out.shape[4])
        weights = filters[b]
        while len(weights) > 1 and max(abs(weights[0]), abs(weights[-1])) < NEGLIGIBLE_WEIGHT:
            weights = weights[1:-1]
        _render_clip(clips[b], plan, kinds[active[b]], values[b][active[b]], luma, weights, out[b])
