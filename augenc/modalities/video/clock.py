"""When each frame is shown, from stamps that may be missing, repeated or out of order."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

import av
import numpy as np

STRAY_FRAMES = 4  # if this many frames on both sides of a step back overlap in time, the clock was set back
SHUFFLED_SHARE = 0.25  # with more steps back, stamps count the order of decoding, as in AVI files
BEHIND, AHEAD = 64, 2 * STRAY_FRAMES  # how many frames around it tell a frame's time in a stream


def frame_seconds(stamps: Sequence[int | None], tick: float, rate: float) -> np.ndarray:
    """-> [T] seconds from 0, rising. Stamps count in `tick` seconds; `rate` serves where they tell nothing."""
    even = np.arange(len(stamps)) / rate
    numbers = np.array([number for number, stamp in enumerate(stamps) if stamp is not None])
    if len(numbers) < 2 or not tick:
        return even
    known = np.array([stamps[number] for number in numbers])
    times = (known - known[0]) * tick
    steps = np.diff(times) / np.diff(numbers)
    if not (steps > 0).any() or (steps < 0).mean() > SHUFFLED_SHARE:
        return even
    usual = np.median(steps[steps > 0])
    for last in np.flatnonzero(steps < 0):
        before, after = times[max(last + 1 - STRAY_FRAMES, 0) : last + 1], times[last + 1 : last + 1 + STRAY_FRAMES]
        if len(before) == STRAY_FRAMES and before.min() >= after[0] and after.max() <= before[-1]:
            times[last + 1 :] += before[-1] + usual - after[0]
    trusted = _longest_rise(times.tolist())
    numbers, times = numbers[trusted], times[trusted]
    every = np.arange(len(stamps))
    past_the_ends = every - every.clip(numbers[0], numbers[-1])
    seconds = np.interp(every, numbers, times) + past_the_ends * usual
    return seconds - seconds[0]


def timed(frames: Iterable[av.VideoFrame], tick: float, rate: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """`frame_seconds` for a stream, of which only a few frames can be held back."""
    frames, now = iter(frames), 0.0
    past: list[int | None] = []
    waiting = list(islice(frames, 2 * AHEAD))
    while waiting:
        stamps = past + [frame.pts for frame in waiting]
        if tick and all(a is not None and b is not None and a < b for a, b in pairwise(stamps)) and len(stamps) > 1:
            seconds = np.array(stamps) * tick
        else:
            seconds = frame_seconds(stamps, tick, rate)
        shown = (now + seconds[len(past) :][:AHEAD] - seconds[max(len(past) - 1, 0)]).tolist()
        yield from zip(shown, waiting, strict=False)
        now, past = shown[-1], stamps[: len(past) + AHEAD][-BEHIND:]
        waiting = waiting[AHEAD:] + list(islice(frames, AHEAD))


def _longest_rise(times: list[float]) -> list[int]:
    """The positions of a longest strictly rising subsequence. Of equal times it takes the first."""
    ends: list[int] = []  # of the best subsequence of each length
    previous: dict[int, int] = {}
    for position, time in enumerate(times):
        length = bisect_left(ends, time, key=times.__getitem__)
        if length == len(ends) or time < times[ends[length]]:
            previous[position] = ends[length - 1] if length else -1
            ends[length : length + 1] = [position]
    rise = [ends[-1]]
    while previous[rise[-1]] >= 0:
        rise.append(previous[rise[-1]])
    return rise[::-1]
