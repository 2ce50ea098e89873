"""The fused renderer's inner loops for the CPU. Numba compiles them on first use and keeps the result on disk.

Clips are contiguous [T, C, H, W]. Inner loops run over one-dimensional slices from 0, which LLVM vectorises.
"""

import numpy as np
from numba import njit

Array = np.ndarray
MATRIX, CONTRAST, HUE = 0, 1, 2
NEGLIGIBLE_WEIGHT = 1e-6

kernel = njit(nogil=True, fastmath=True, cache=True, error_model="numpy")
f32 = np.float32


@kernel
def _taps(extent: int, size: int, mirrored: bool) -> tuple[Array, Array]:
    """Antialiased bilinear resampling of `extent` pixels to `size`: source indices and weights, each [K, size]."""
    scale = extent / size
    support = max(scale, 1.0)
    count = 1 if extent == size else int(np.ceil(2 * support))
    indices = np.empty((count, size), np.uint32)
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
def resample(clips: Array, boxes: Array, mirrored: Array, gain: float, out: Array) -> None:
    """Cut, resize, mirror and scale in one pass: [B, T, C, H, W], [B, 4], [B] -> out [B, T, C, h, w]."""
    height, width = out.shape[3:]
    for b in range(len(clips)):
        left, top, box_width, box_height = boxes[b]
        rows, row_weights = _taps(box_height, height, False)
        columns, column_weights = _taps(box_width, width, mirrored[b])
        line = np.empty(box_width, f32)
        for t in range(clips.shape[1]):
            for c in range(clips.shape[2]):
                for y in range(height):
                    for x in range(box_width):
                        line[x] = 0
                    for k in range(len(rows)):
                        weight = f32(row_weights[k, y] * gain)
                        if weight != 0:
                            source = clips[b, t, c, top + rows[k, y], left : left + box_width]
                            for x in range(box_width):
                                line[x] += weight * f32(source[x])
                    target = out[b, t, c, y]
                    for x in range(width):
                        target[x] = column_weights[0, x] * line[columns[0, x]]
                    for k in range(1, len(columns)):
                        for x in range(width):
                            target[x] += column_weights[k, x] * line[columns[k, x]]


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
            plane, subtotal = clip[t, c], 0.0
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
def _correlate(source: Array, weights: Array, step: int, out: Array) -> None:
    """out[i] = sum over k of weights[k] * source[i + k * step], for an odd number of weights."""
    size = len(out)
    weight = weights[0]
    for i in range(size):
        out[i] = weight * source[i]
    for k in range(1, len(weights), 2):
        near, far, near_weight, far_weight = source[k * step :], source[(k + 1) * step :], weights[k], weights[k + 1]
        for i in range(size):
            out[i] += near_weight * near[i] + far_weight * far[i]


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
        line = np.empty(width + 2 * radius, f32)
        inner = line[radius:]
        tall = np.empty((height + 2 * radius) * width, f32)
        for p in range(clips.shape[1]):
            for padded_y in range(height + 2 * radius):
                row = clips[b, p, height - 1 - abs(height - 1 - abs(padded_y - radius))]
                for x in range(width):
                    inner[x] = row[x]
                for x in range(radius):
                    line[x] = row[radius - x]
                    inner[width + x] = row[width - 2 - x]
                _correlate(line, weights, 1, tall[padded_y * width : (padded_y + 1) * width])
            for y in range(height):
                _correlate(tall[y * width :], weights, width, clips[b, p, y])
