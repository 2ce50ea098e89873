"""Windows through a video that is decoded once, in order, and of which little is ever in memory."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import torch

from augenc.data.readers import in_grey
from augenc.data.segments import TOLERANCE, WHOLE, Segment
from augenc.data.sweep import BATCH_BYTES, BATCH_WINDOWS, Sweep, WindowBatch
from augenc.errors import AugencError
from augenc.modalities.media.files import open_decoder
from augenc.modalities.media.frames import TimedFrame, Unreadable
from augenc.plugin.component import InputSpec

ROUNDING, LONGEST_PAUSE = 1e-6, 24 * 3600  # seconds


def sweep_video(path: Path, spec: InputSpec, sweep: Sweep) -> Iterator[WindowBatch]:
    """Stream the windows of each of the sweep's spans, from a video file or a folder of frames."""
    if sweep.in_steps:
        raise AugencError("the encoder was trained on arrays without a frame rate; give theirs with --source-rate")
    playhead = _Playhead(open_decoder(path, spec).stream())
    for number, span in enumerate(sweep.spans):
        for batch in _batches(str(path), playhead, sweep) if playhead.enter(span) else ():
            yield replace(batch, source=in_grey(batch.source) if spec.channels == 1 else batch.source, owner=number)


class _Playhead:
    """The frame that is nearest to a time that only moves forward, among the frames of a span."""

    def __init__(self, frames: Iterator[TimedFrame]) -> None:
        self._frames, self.number, self.frame = frames, 0, next(frames)
        self._next = next(frames, None)
        self._picture: np.ndarray | None = None
        self.span: Segment = WHOLE

    @property
    def end(self) -> float:
        """The second up to which the video is read. The last frame is taken to last as long as the average one."""
        return self._next.seconds if self._next else self.frame.seconds * (1 + 1 / max(1, self.number))

    def enter(self, span: Segment) -> bool:
        """Go to the first frame that begins in the span, or else to the one on show. False if the video is over."""
        self.span = span
        while self._has_next() and self.frame.seconds < span[0] - TOLERANCE:
            self._advance()
        return not span[0] or self._next is not None or span[0] < self.end - TOLERANCE

    def move_to(self, seconds: float) -> bool:
        """Go to the frame that is nearest to `seconds`. False if the span or the video is over by then."""
        while self._has_next() and (self.frame.seconds + self.end) / 2 < seconds - ROUNDING:
            self._advance()
        return seconds < self.span[1] - ROUNDING and (self._next is not None or seconds < self.end - ROUNDING)

    def _has_next(self) -> bool:
        return self._next is not None and self._next.seconds < self.span[1] - TOLERANCE

    def _advance(self) -> None:
        assert self._next
        if self._next.seconds - self.frame.seconds > LONGEST_PAUSE:
            raise Unreadable(f"its clock jumps by more than a day after {self.frame.seconds:.1f} s")
        self.frame, self._next = self._next, next(self._frames, None)
        self.number, self._picture = self.number + 1, None

    def picture(self) -> np.ndarray:
        if self._picture is None:
            self._picture = self.frame.picture()
        return self._picture


def _windows(playhead: _Playhead, offsets: list[float], hop: float) -> Iterator[list[tuple[int, np.ndarray]]]:
    """The number and picture of the frame at each offset, window by window. The first is padded if need be."""

    def moments(offset: float) -> Iterator[tuple[float, int]]:
        return ((playhead.span[0] + window * hop + offset, window) for window in count())

    unfinished: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)
    for seconds, window in heapq.merge(*map(moments, offsets)):
        if not playhead.move_to(seconds) and window:
            if 0 in unfinished:
                continue
            return
        unfinished[window].append((playhead.number, playhead.picture()))
        if len(unfinished[window]) == len(offsets):
            yield unfinished.pop(window)


def _batches(path: str, playhead: _Playhead, sweep: Sweep) -> Iterator[WindowBatch]:
    offsets, places = np.unique(sweep.offsets, return_inverse=True)
    first = 0
    numbers: list[list[int]] = []  # [N, offsets]
    pictures: dict[int, np.ndarray] = {}

    def batch() -> WindowBatch:
        used, rows = np.unique(numbers, return_inverse=True)
        source = torch.from_numpy(np.stack([pictures[number] for number in used]))
        clips = torch.from_numpy(rows.reshape(len(numbers), -1)[:, places.reshape(sweep.offsets.shape)])
        stretch = playhead.span[0], min(playhead.end or sweep.seconds, playhead.span[1])
        starts = stretch[0] + (first + np.arange(len(numbers))) * sweep.hop
        return WindowBatch(path, starts, sweep.ends(starts, stretch), source, clips, stretch, playhead.frame.share)

    for window in _windows(playhead, offsets.tolist(), sweep.hop):
        if len(numbers) == BATCH_WINDOWS or len(pictures) * window[0][1].nbytes > BATCH_BYTES:
            yield batch()
            first, numbers, pictures = first + len(numbers), [], {}
        numbers.append([number for number, _ in window])
        pictures.update(window)
    yield batch()
