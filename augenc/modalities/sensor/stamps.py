"""When each row was measured, where its stamp says only when it arrived or in which second."""

from itertools import pairwise

import numpy as np

SAMPLED_BLOCKS, SAMPLED_ROWS = 16, 1 << 16  # enough to judge a long clock by
SHARED_SHARE, BURST_SHARE = 0.05, 0.45  # of the steps; from here on the stamps are those of packets
BURST_STEP, BURST_PAUSE = 2.5e-3, 1.5  # seconds at most; anything slower is a recording with gaps
BURST_ROWS = 256  # at most
SMOOTHED_PACKETS = 31


def measured_rate(times: np.ndarray) -> float:
    """Samples per second, 0 if the clock stands still. Gaps and backward steps do not count."""
    blocks = _blocks(times)
    if (within := packet_step(times)) is not None:
        blocks = [_spread_packets(block[np.isfinite(block)], within) for block in blocks]
    steps = np.concatenate([np.diff(block) for block in blocks])
    forward = steps[steps > 0]
    if len(forward) < 0.05 * len(steps) or not len(forward):
        return 0.0
    usual = forward[forward <= 2 * np.quantile(forward, 0.95, method="lower")]
    return float((1 + (steps == 0).sum() / len(forward)) / usual.mean())


def packet_step(times: np.ndarray) -> float | None:
    """If rows come several at a time: the longest step between two rows of one packet."""
    blocks = [block[np.isfinite(block)] for block in _blocks(times)]
    steps = np.concatenate([np.diff(block) for block in blocks])
    if (steps > 0).sum() <= (steps < 0).sum():
        return None
    apart = max(1, min(BURST_ROWS, len(blocks[0]) // 2))
    spans = np.concatenate([block[apart:] - block[:-apart] for block in blocks])
    within = min(BURST_STEP, float(np.median(spans)) / apart / 3)
    close, pauses = np.abs(steps) <= within, steps[steps > within]
    if close.mean() >= BURST_SHARE and steps[close].any() and len(pauses) > 2 and np.median(pauses) <= BURST_PAUSE:
        return within
    return 0.0 if (steps == 0).mean() >= SHARED_SHARE else None


def spread(times: np.ndarray) -> np.ndarray:
    """Finite stamps [T] -> a time of its own for each row [T]. A clock that needs no change is returned itself."""
    if (within := packet_step(times)) is not None:
        return _spread_packets(times, within)
    shared = np.flatnonzero(times[1:] == times[:-1]) + 1
    if not len(shared) or not (rate := measured_rate(times)):
        return times
    # Only a few rows share a stamp: they fill the time until the next one.
    firsts = np.r_[0, np.flatnonzero(np.diff(shared) > 1) + 1]
    counts = np.diff(firsts, append=len(shared))
    after = shared[firsts] + counts
    room = (times[after.clip(max=len(times) - 1)] - times[after - 1]) / (counts + 1)
    step = np.where(room > 0, room.clip(max=1 / rate), 1 / rate)
    times = times.copy()
    times[shared] += (np.arange(len(shared)) - np.repeat(firsts, counts) + 1) * np.repeat(step, counts)
    return times


def _blocks(times: np.ndarray) -> list[np.ndarray]:
    if len(times) <= SAMPLED_BLOCKS * SAMPLED_ROWS:
        return [times]
    starts = np.linspace(0, len(times) - SAMPLED_ROWS, SAMPLED_BLOCKS).astype(int)
    return [times[start : start + SAMPLED_ROWS] for start in starts]


def _spread_packets(times: np.ndarray, within: float) -> np.ndarray:
    from scipy.ndimage import median_filter  # slow to import, and video never needs it

    firsts = np.r_[0, np.flatnonzero(np.abs(np.diff(times)) > within) + 1]
    steps, counts = np.diff(times[firsts]), np.diff(firsts)
    if not (steps > 0).any():
        return times
    usual = np.median(steps[steps > 0])
    ordinary = (steps > 0) & (steps < 1.9 * usual)
    ordinary[0] &= ordinary.sum() == 1  # the first second may be a partial one
    period = steps[ordinary].sum() / counts[ordinary].sum()
    # A late packet is followed by an early one. After a lost one, all stay late, which a median does not smooth away.
    surplus = steps - counts * period
    lasting = np.diff(median_filter(np.r_[0, surplus.cumsum()], 9, mode="nearest"))
    lost = lasting > max(1.5 * period, 3 * np.median(np.abs(surplus)))
    lost[0] &= steps[0] > 1.5 * usual
    cuts = np.flatnonzero(lost | (steps < 0) | (surplus > 4 * usual)) + 1
    even, ends = np.empty(len(times)), np.r_[firsts, len(times)]
    for first, last in pairwise([0, *cuts, len(firsts)]):
        rows = firsts[first:last]
        _fill(even[ends[first] : ends[last]], rows - rows[0], times[rows], period)
    return even


def _fill(times: np.ndarray, firsts: np.ndarray, stamps: np.ndarray, period: float) -> None:
    """Set `times` [T] to a smooth line through the `stamps` [P] of packets that begin at the rows `firsts` [P]."""
    from scipy.ndimage import uniform_filter1d

    if len(firsts) > 1:  # the first second may be a partial one
        firsts, stamps = firsts[1:], stamps[1:]
    elapsed = stamps - stamps[0]
    if len(firsts) > 2:
        centred = firsts - firsts.mean()
        period = (centred * elapsed).sum() / np.square(centred).sum()
    drift = uniform_filter1d(elapsed - firsts * period, SMOOTHED_PACKETS, mode="reflect")
    for start in range(0, len(times), SAMPLED_ROWS):
        rows = np.arange(start, min(start + SAMPLED_ROWS, len(times)))
        near = slice(max(0, firsts.searchsorted(rows[0]) - 1), firsts.searchsorted(rows[-1]) + 1)
        times[start : start + len(rows)] = stamps[0] + (rows * period + np.interp(rows, firsts[near], drift[near]))
