"""The fused renderer's inner loops for the CPU. Numba compiles them on first use and keeps the result on disk.

Clips are contiguous [T, C, H, W]. LLVM vectorises the colours' loops, which run over one-dimensional slices from 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from augenc.views.lanes import LANES, add_product, load, spread, store, zeros

Array = np.ndarray
MATRIX, CONTRAST, HUE = 0, 1, 2
NEGLIGIBLE_WEIGHT = 1e-6

f32 = np.float32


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
        x = min(block * LANES, size - LANES)  # the last block overlaps the one before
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
def resample(clips: Array, boxes: Array, mirrored: Array, gain: float, out: Array) -> None:
    """Cut, resize, mirror and scale in one pass: [B, T, C, H, W], [B, 4], [B] -> out [B, T, C, h, w].

    It works on four rows at a time. W and w must be at least LANES, and h at least four.
    """
    planes, (source_height, source_width), (height, width) = out.shape[1] * out.shape[2], clips.shape[3:], out.shape[3:]
    for b in range(len(clips)):
        left, top, box_width, box_height = boxes[b]
        rows, row_weights = _taps(box_height, height, False)
        rows, row_weights = (top + rows) * source_width, row_weights * f32(gain)
        firsts, bands = _bands(*_taps(box_width, width, mirrored[b]))
        start, span = min(left, source_width - LANES), bands.shape[1]
        extent = max(box_width, LANES)
        pitch = extent + span
        lines = np.zeros(4 * pitch, f32)
        for plane in range(b * planes, (b + 1) * planes):
            for four in range(-(-height // 4)):
                y = min(4 * four, height - 4)
                for block in range(-(-extent // LANES)):
                    x = min(block * LANES, extent - LANES)
                    at, p, q, r, s = (
                        plane * source_height * source_width + start + x,
                        zeros(),
                        zeros(),
                        zeros(),
                        zeros(),
                    )
                    for k in range(len(rows)):
                        tap = k * height + y
                        p = add_product(p, spread(row_weights, tap), load(clips, at + rows[k, np.uint64(y)]))
                        q = add_product(q, spread(row_weights, tap + 1), load(clips, at + rows[k, np.uint64(y + 1)]))
                        r = add_product(r, spread(row_weights, tap + 2), load(clips, at + rows[k, np.uint64(y + 2)]))
                        s = add_product(s, spread(row_weights, tap + 3), load(clips, at + rows[k, np.uint64(y + 3)]))
                    _store_four(lines, x, pitch, p, q, r, s)
                for block in range(len(firsts)):
                    at, p, q, r, s = firsts[block] + left - start, zeros(), zeros(), zeros(), zeros()
                    for k in range(span):
                        weights = load(bands, (block * span + k) * LANES)
                        p = add_product(p, weights, spread(lines, at + k))
                        q = add_product(q, weights, spread(lines, at + k + pitch))
                        r = add_product(r, weights, spread(lines, at + k + 2 * pitch))
                        s = add_product(s, weights, spread(lines, at + k + 3 * pitch))
                    _store_four(
                        out, (plane * height + y) * width + min(block * LANES, width - LANES), width, p, q, r, s
                    )


@kernel
def _store_four(array: Array, at: int, pitch: int, p: Any, q: Any, r: Any, s: Any) -> None:
    store(array, at, p)
    store(array, at + pitch, q)
    store(array, at + 2 * pitch, r)
    store(array, at + 3 * pitch, s)


@kernel
def _unit(value: np.float32) -> np.float32:
    return min(max(value, f32(0)), f32(1))


@kernel
def _matrix(red: Array, green: Array, blue: Array, m: Array) -> None:
    rr, rg, rb, r0, gr, gg, gb, g0, br, bg, bb, b0 = m
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        red[i] = _unit(rr * r + rg * g + rb * b + r0)
        green[i] = _unit(gr * r + gg * g + gb * b + g0)
        blue[i] = _unit(br * r + bg * g + bb * b + b0)


@kernel
def _hue_share(sextant: np.float32) -> np.float32:
    """How far below the brightest channel a channel lies, as a share of the chroma."""
    k = sextant - f32(6) * np.floor(sextant * f32(1 / 6))
    return _unit(min(k, f32(4) - k))


@kernel
def _hue(red: Array, green: Array, blue: Array, turns: np.float32) -> None:
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        top = max(r, max(g, b))
        chroma = top - min(r, min(g, b))
        lead = g - b if r == top else b - r + f32(2) * chroma if g == top else r - g + f32(4) * chroma
        sextant = lead / max(chroma, f32(1e-12)) + f32(6) * turns
        red[i] = top - chroma * _hue_share(sextant + f32(5))
        green[i] = top - chroma * _hue_share(sextant + f32(3))
        blue[i] = top - chroma * _hue_share(sextant + f32(1))


@kernel
def _mean_luma(clip: Array, luma: Array) -> float:
    total = 0.0
    for t in range(len(clip)):
        for c in range(3):
            plane, subtotal = clip[t, c], f32(0)
            for i in range(len(plane)):
                subtotal += plane[i]
            total += luma[c] * subtotal
    return total / (clip.shape[0] * clip.shape[2])


@kernel
def color(clips: Array, kinds: Array, values: Array, active: Array, luma: Array) -> None:
    """Run K colour operations in place: clips [B, T, 3, H * W], kinds [K], values [B, K, 12], active [B, K]."""
    for b in range(len(clips)):
        start = 0
        while start < len(kinds):
            # A contrast needs the mean of the whole clip, so it opens a pass; the rest run while a frame is in cache.
            if kinds[start] == CONTRAST and active[b, start]:
                offset = (1 - values[b, start, 0]) * _mean_luma(clips[b], luma)
                for channel in range(3):
                    values[b, start, 4 * channel + 3] = offset
            stop = start + 1
            while stop < len(kinds) and kinds[stop] != CONTRAST:
                stop += 1
            for t in range(clips.shape[1]):
                for k in range(start, stop):
                    if active[b, k] and kinds[k] == HUE:
                        _hue(clips[b, t, 0], clips[b, t, 1], clips[b, t, 2], values[b, k, 0])
                    elif active[b, k]:
                        _matrix(clips[b, t, 0], clips[b, t, 1], clips[b, t, 2], values[b, k])
            start = stop


@kernel
def _correlate(source: Array, pitch: int, step: int, weights: Array, out: Array) -> None:
    """out[y, x] = the sum over k of weights[k] * source[y * pitch + x + k * step], with `source` counted flat."""
    height, width = out.shape
    for four in range(-(-height // 4)):
        y = min(4 * four, height - 4)
        for block in range(-(-width // LANES)):
            x = min(block * LANES, width - LANES)
            p, q, r, s = zeros(), zeros(), zeros(), zeros()
            for k in range(len(weights)):
                at, weight = y * pitch + x + k * step, spread(weights, k)
                p = add_product(p, weight, load(source, at))
                q = add_product(q, weight, load(source, at + pitch))
                r = add_product(r, weight, load(source, at + 2 * pitch))
                s = add_product(s, weight, load(source, at + 3 * pitch))
            _store_four(out, y * width + x, width, p, q, r, s)


@kernel
def separable(clips: Array, kernels: Array) -> None:
    """Filter rows and columns in place, reflecting at the border: clips [B, planes, H, W], kernels [B, K]."""
    height, width = clips.shape[2:]
    for b in range(len(clips)):
        weights = kernels[b]
        while len(weights) > 1 and max(abs(weights[0]), abs(weights[-1])) < NEGLIGIBLE_WEIGHT:
            weights = weights[1:-1]
        if len(weights) == 1 and weights[0] == 1:
            continue
        radius = len(weights) // 2
        pitch = width + 2 * radius
        wide, tall = np.empty((height, pitch), f32), np.empty((height + 2 * radius, width), f32)
        for number in range(clips.shape[1]):
            plane = clips[b, number]
            for y in range(height):
                for block in range(-(-width // LANES)):
                    x = min(block * LANES, width - LANES)
                    store(wide, y * pitch + radius + x, load(plane, y * width + x))
                for x in range(radius):
                    wide[y, x], wide[y, radius + width + x] = plane[y, radius - x], plane[y, width - 2 - x]
            _correlate(wide, pitch, 1, weights, tall[radius : radius + height])
            for y in range(radius):
                for block in range(-(-width // LANES)):
                    x = min(block * LANES, width - LANES)
                    store(tall, y * width + x, load(tall, (2 * radius - y) * width + x))
                    store(tall, (radius + height + y) * width + x, load(tall, (radius + height - 2 - y) * width + x))
            _correlate(tall, width, width, weights, plane)
