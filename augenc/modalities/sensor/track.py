"""A stream's usable rows, each with a time of its own, in unbroken runs."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from augenc.data.accounts import REPEATED
from augenc.data.corpus import digest_of_parts
from augenc.modalities.sensor.stamps import measured_rate, spread

CHUNK = 1 << 18  # rows that are worked on at once, so that a long recording is never copied whole
GAP_PERIODS = 2.5  # a slow sensor's ordinary step is no gap
SPARSE = 0.7  # of the clock's rate; a channel below it has readings in only some rows


def _whole(values: np.ndarray) -> np.ndarray:
    """[T, C] -> whether each row has all of its values, [T]."""
    finite = np.isfinite(values)
    return np.ones(len(values), bool) if finite.all() else finite.all(axis=1)  # the first is far quicker


class Track:
    """Places count the N usable rows, and rows count all T of the stream.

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
        self.times = spread(self.times)
        self.rate, self.sparse = measured_rate(self.times), False
        if self._drop(self._missing(), "missing values"):
            own = measured_rate(self.times)
            self.sparse = own < SPARSE * self.rate
            self.rate = own if self.sparse else self.rate

    def rows(self, first: int, last: int) -> slice | np.ndarray:
        return slice(first, last) if self._rows is None else self._rows[first:last]

    def share_of_file(self, run: np.ndarray, moment: float) -> float:
        """How far into the stream the `run` reaches that `moment`, from 0 to 1."""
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
        """Of the whole rows whose stamp is later than any before. Stored runs know their recordings by it."""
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
        """The places that such a step leads to."""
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
