"""Clean a stream's clock: drop unusable rows, give each other row a time of its own, and find the unbroken runs.

A stamp may say only when a packet of rows arrived, or in which second. Such rows are spread evenly.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from augenc.data.accounts import REPEATED
from augenc.data.samples import digest_of_parts

CHUNK = 1 << 18  # rows that are worked on at once, so that a long recording is never copied whole
GAP_PERIODS = 2.5  # a slow sensor's ordinary step is no gap
SPARSE = 0.7  # of the clock's rate; a channel below it has readings in only some rows
SAMPLED_BLOCKS, SAMPLED_ROWS = 16, 1 << 16  # enough to judge a long clock by
SHARED_SHARE, BURST_SHARE = 0.05, 0.45  # of the steps; from here on the stamps are those of packets
BURST_STEP, BURST_PAUSE = 2.5e-3, 1.5  # seconds at most; anything slower is a recording with gaps
BURST_ROWS = 256  # at most
SMOOTHED_PACKETS = 31


def _whole(values: np.ndarray) -> np.ndarray:
    """[T, C] -> whether each row has all of its values, [T]."""
    finite = np.isfinite(values)
    return np.ones(len(values), bool) if finite.all() else finite.all(axis=1)  # the first is far quicker


class Track:
    """The usable rows of one stream. A *place* indexes those N, and a *row* all T of the stream.

    Attributes:
        times: In seconds, [N].
        rate: Readings per second, 0 if it cannot be told.
        sparse: Whether only some of the stream's rows were meant to have a reading.
        left_out: Rows by reason.
        runs: After `cut`, the first place of each unbroken run and the place after its last, [R, 2].
    """

    def __init__(self, values: np.ndarray, stamps: np.ndarray, labels: np.ndarray) -> None:
        self.values, self.stamps = values, stamps
        self._labels = labels if len(labels) == len(values) else None
        self.times = np.asarray(stamps, dtype=float)
        self.left_out: Counter[str] = Counter()
        self._rows: np.ndarray | None = None  # [N], unless all rows are usable
        self._drop(~np.isfinite(self.times), "missing times")
        self._drop(self._repeats(), REPEATED)
        self.times = _spread(self.times)
        self.rate, self.sparse = measured_rate(self.times), False
        if self._drop(self._missing(), "missing values"):
            own = measured_rate(self.times)
            self.sparse = own < SPARSE * self.rate
            self.rate = own if self.sparse else self.rate

    def rows(self, first: int, last: int) -> slice | np.ndarray:
        """The rows at the places from `first` up to `last`."""
        return slice(first, last) if self._rows is None else self._rows[first:last]

    def share_of_file(self, run: np.ndarray, moment: float) -> float:
        """How far into the stream, from 0 to 1, the `run` reaches the time `moment`."""
        place = min(run[0] + self.times[run[0] : run[1]].searchsorted(moment), run[1] - 1)
        return self._row(place) / len(self.values)

    def cut(self, max_gap: float, bridge_all: bool = False) -> None:
        """Find the runs in which the clock only moves forward, by at most `max_gap` or, with `bridge_all`, any step."""
        limit = max(max_gap, GAP_PERIODS / self.rate) if self.rate else max_gap
        jumps = self._steps_outside(-max_gap, np.inf) if bridge_all else self._steps_outside(-limit, limit)
        bounds = np.r_[0, jumps, len(self.times)]
        behind = np.zeros(len(self.times), bool)
        back = np.setdiff1d(np.flatnonzero(self.times[1:] <= self.times[:-1]) + 1, jumps)
        for run in np.unique(bounds.searchsorted(back, side="right") - 1):
            times = self.times[bounds[run] : bounds[run + 1]]
            behind[bounds[run] + 1 : bounds[run + 1]] = times[1:] <= np.maximum.accumulate(times)[:-1]
        bounds -= np.flatnonzero(behind).searchsorted(bounds)
        self._drop(behind, "backward steps")
        self.runs = np.stack([bounds[:-1], bounds[1:]], axis=1)[np.diff(bounds) > 0]
        self.starts, self.stops = self.times[self.runs[:, 0]], self.times[self.runs[:, 1] - 1]

    def at(self, run: np.ndarray, origin: float, seconds: np.ndarray) -> list[np.ndarray]:
        """Each channel [G] at rising `seconds` [G] after `origin`. Beyond the run, its nearest reading holds."""
        first, last = run[0] + self.times[run[0] : run[1]].searchsorted(origin + seconds[[0, -1]])
        first, last = max(run[0], first - 2), min(run[1], last + 2)
        clock = self.times[first:last] - origin
        return [np.interp(seconds, clock, channel) for channel in self.values[self.rows(first, last)].T]

    def digest(self, run: np.ndarray) -> int:
        """Hash the run's complete rows whose stamp is later than any before. Stored runs know recordings by this."""
        first, last = (self._row(place) if place < len(self.times) else len(self.values) for place in run)

        def parts() -> Iterator[bytes]:
            latest = -np.inf
            for start in range(first, last, CHUNK):
                values, stamps = (rows[start : min(start + CHUNK, last)] for rows in (self.values, self.stamps))
                stamps = np.where(_whole(values) & np.isfinite(stamps), stamps, -np.inf)
                before = np.maximum.accumulate(np.r_[latest, stamps])
                new, latest = stamps > before[:-1], before[-1]
                yield (values if new.all() else values[new]).tobytes()

        return digest_of_parts(parts())

    def _row(self, place: int) -> int:
        return int(place if self._rows is None else self._rows[place])

    def _drop(self, unusable: np.ndarray, reason: str) -> int:
        if count := int(np.count_nonzero(unusable)):
            self.left_out[reason] += count
            rows = np.arange(len(unusable), dtype=np.uint32) if self._rows is None else self._rows
            self._rows, self.times = rows[~unusable], self.times[~unusable]
        return count

    def _steps_outside(self, lowest: float, highest: float) -> np.ndarray:
        """The places at which the clock has stepped by less than `lowest` or more than `highest`."""
        found = [np.empty(0, int)]
        for first in range(0, len(self.times), CHUNK):
            steps = np.diff(self.times[first : first + CHUNK + 1])
            found.append(first + 1 + np.flatnonzero((steps < lowest) | (steps > highest)))
        return np.concatenate(found)

    def _missing(self) -> np.ndarray:
        missing = np.zeros(len(self.times), bool)
        for first in range(0, len(missing), CHUNK):
            missing[first : first + CHUNK] = ~_whole(self.values[self.rows(first, first + CHUNK)])
        return missing

    def _same(self, places: np.ndarray, back: int) -> np.ndarray:
        """Whether each row is a copy of the one `back` places earlier."""
        same = self.times[places] == self.times[places - back]
        for first in range(0, len(places), CHUNK):
            part = places[first : first + CHUNK]
            here, there = (part, part - back) if self._rows is None else (self._rows[part], self._rows[part - back])
            a, b = self.values[here], self.values[there]
            same[first : first + CHUNK] &= ((a == b) | ((a != a) & (b != b))).all(axis=1)
            if self._labels is not None:
                same[first : first + CHUNK] &= self._labels[here] == self._labels[there]
        return same

    def _repeats(self) -> np.ndarray:
        """Rows that were written twice: one by one, as a packet, or where two exports overlap."""
        repeats = np.zeros(len(self.times), bool)
        is_shared = self.times[1:] == self.times[:-1]
        if (count := np.count_nonzero(is_shared)) and count < len(is_shared):
            firsts = np.r_[0, np.flatnonzero(~is_shared) + 1]
            sizes = np.diff(firsts, append=len(repeats))
            size = int(np.median(sizes))
            if size <= 3:  # in a larger packet, equal neighbours are a sensor at rest
                shared = np.flatnonzero(is_shared) + 1
                same = self._same(shared, 1)
                repeats[shared] = same & (count < 0.05 * len(repeats) or same.mean() > 0.9)
            if size > 1:
                halves = firsts[sizes == 2 * size, None] + np.arange(size, 2 * size)
                repeats[halves[self._same(halves.ravel(), size).reshape(-1, size).all(axis=1)]] = True
        for before, place in pairwise([0, *self._steps_outside(0, np.inf)]):
            again = place - before - int(self.times[before:place].searchsorted(self.times[place]))
            if self.times[place - again] == self.times[place]:
                places = np.arange(place, min(place + again, len(repeats)))
                repeats[places] |= self._same(places, again).all()
        return repeats


def measured_rate(times: np.ndarray) -> float:
    """Samples per second, 0 if the clock stands still. Gaps and backward steps do not count."""
    blocks = _blocks(times)
    if (within := _packet_step(times)) is not None:
        blocks = [_spread_packets(block[np.isfinite(block)], within) for block in blocks]
    steps = np.concatenate([np.diff(block) for block in blocks])
    forward = steps[steps > 0]
    if len(forward) < 0.05 * len(steps) or not len(forward):
        return 0.0
    usual = forward[forward <= 2 * np.quantile(forward, 0.95, method="lower")]
    return float((1 + (steps == 0).sum() / len(forward)) / usual.mean())


def _packet_step(times: np.ndarray) -> float | None:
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


def _spread(times: np.ndarray) -> np.ndarray:
    """Finite stamps [T] -> a time of its own for each row [T]. A clock that needs no change is returned itself."""
    if (within := _packet_step(times)) is not None:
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
    """All of a short clock, or blocks from all over a long one."""
    if len(times) <= SAMPLED_BLOCKS * SAMPLED_ROWS:
        return [times]
    starts = np.linspace(0, len(times) - SAMPLED_ROWS, SAMPLED_BLOCKS).astype(int)
    return [times[start : start + SAMPLED_ROWS] for start in starts]


def _spread_packets(times: np.ndarray, within: float) -> np.ndarray:
    """Spread the rows of packets, whose stamps are at most `within` apart, but not across a lost packet."""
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
