"""An open video stream: decoding that goes on past damage, seeking by frame number, and the time of each frame."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, pairwise
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from augenc.modalities.media.frames import MAX_PIXELS, Index, Unreadable, require_within_limits, unreadable_on_error

MAX_READ_ERRORS = 100
MATROSKA = "matroska,webm"
STATE_THEIR_LENGTH = {MATROSKA, "flv", "asf"}  # for other formats FFmpeg may give an estimate
MATROSKA_OVERHEAD = 128  # bytes between two packets, at most
LEEWAY = 0.05  # seconds
RUN_UPS = (0, 1, 4)  # key frames to aim short by; in MPEG-TS, a seek lands after its target
STRAY_FRAMES = 4  # if this many frames on both sides of a step back overlap in time, the clock was set back
SHUFFLED_SHARE = 0.25  # with more steps back, stamps count the order of decoding, as in AVI files
BEHIND, AHEAD = 64, 2 * STRAY_FRAMES  # how many frames around it tell a frame's time in a stream

Numbered = Iterator[tuple[int, av.VideoFrame]]


class Playback:
    """The packets and frames of a file's video stream, with a count of what is lost on the way."""

    def __init__(self, path: Path, container: InputContainer, stream: av.VideoStream) -> None:
        self.path, self.container, self.stream = path, container, stream
        self.bad_packets = self.flawed_frames = 0
        self._lost_bytes = False
        self._ends: dict[int, int] = {}  # the latest stamp of each stream
        # Transparency is stored beside the packets, and would look like bytes that were passed over.
        self._is_dense = container.format.name == MATROSKA and "alpha_mode" not in map(str.lower, stream.metadata)

    @property
    def is_damaged(self) -> bool:
        return bool(self.bad_packets or self.flawed_frames or self._lost_bytes)

    @property
    def clock(self) -> tuple[float, float]:
        """The seconds that stamps count in, and the frame rate for where they tell nothing."""
        return float(self.stream.time_base or 0), float(self.stream.guessed_rate or 25)

    def stated_length(self) -> tuple[int, float]:
        """Frames and seconds by the header, which may be wrong; 0 if it does not say."""
        tick, rate = self.clock
        seconds = (self.stream.duration or 0) * tick or (self.container.duration or 0) / av.time_base
        return self.stream.frames or round(seconds * rate), seconds

    def stated_seconds(self) -> float:
        """How long the video should last, also if it is cut off."""
        return self._seconds_in_header() if self.container.format.name == "avi" else self.stated_length()[1]

    def frames(self, packets: Iterator[av.Packet] | None = None) -> Iterator[av.VideoFrame]:
        """Decode `packets`, or else all that are left."""
        for packet in chain(packets or self.packets(), [None]):  # None drains the decoder
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self.bad_packets += 1
                continue
            for frame in frames:
                self.flawed_frames += frame.is_corrupt
                yield frame

    def packets(self) -> Iterator[av.Packet]:
        position, wanted = None, self.stream.index
        for _ in range(MAX_READ_ERRORS):
            try:
                for packet in self.container.demux():  # the stated length may be that of the sound
                    if not packet.size and packet.pts is None and packet.dts is None:
                        continue
                    number, stamp = packet.stream_index, packet.dts if packet.pts is None else packet.pts
                    self._ends[number] = max(self._ends.get(number, 0), (stamp or 0) + (packet.duration or 0))
                    if self._is_dense and packet.pos is not None:
                        self._lost_bytes |= packet.pos - (position or packet.pos) > MATROSKA_OVERHEAD
                        position = max(position or 0, packet.pos) + packet.size
                    if number == wanted and packet.size:
                        self._lost_bytes |= packet.is_corrupt
                        yield packet
                break
            except av.FFmpegError:
                self.bad_packets += 1

    def losses(self, seconds: np.ndarray) -> str:
        """What is missing, once all frames are decoded and known to be shown at `seconds`; "" if nothing."""
        found = []
        steps = np.diff(seconds) if len(seconds) > 1 else np.zeros(1)
        stated, read = self._seconds_in_header(), self._seconds_read()
        if self._index_passes_the_end() or stated - read > 1.5 * steps.max() + LEEWAY:
            stated = stated or (self.container.duration or 0) / av.time_base
            of_stated = f" of the {stated:.1f} s that it states" if stated > read else ""
            found.append(f"it is cut off after {len(seconds)} frames, at {read:.1f} s{of_stated}")
        if self.bad_packets:
            found.append(f"{self.bad_packets} of its packets cannot be decoded, and {len(seconds)} frames are left")
        if self.flawed_frames:
            found.append(f"parts of the picture are lost in {self.flawed_frames} of its {len(seconds)} frames")
        # A pause alone is no damage: many cameras and screen recorders make them.
        if self.is_damaged and steps.max() > 1.5 * np.median(steps):
            gap = steps.argmax()
            found.append(f"it has no frames between {seconds[gap]:.2f} s and {seconds[gap + 1]:.2f} s")
        return "; ".join(found)

    def _index_passes_the_end(self) -> bool:
        entries = self.stream.index_entries
        return len(entries) > 0 and entries[-1].pos + entries[-1].size > self.path.stat().st_size

    def _seconds_in_header(self) -> float:
        if self.container.format.name == "avi":  # FFmpeg shortens the duration of a cut file, but not this count
            return float(self.stream.frames * (self.stream.time_base or 0))
        return (self.container.duration or 0) / av.time_base if self.container.format.name in STATE_THEIR_LENGTH else 0

    def _seconds_read(self) -> float:
        streams = self.container.streams
        return max(float(end * (streams[number].time_base or 0)) for number, end in self._ends.items())


@contextmanager
def open_video(path: Path, extra_options: Mapping[str, str] | None = None) -> Iterator[Playback]:
    # The prefix and the whitelist keep a name, or a playlist inside the file, from being taken for a URL.
    options = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}  # opening already decodes a frame
    with (
        unreadable_on_error("it is damaged, cut off or not a video"),
        av.open(f"file:{path}", options={**options, **(extra_options or {})}, metadata_errors="ignore") as container,
    ):
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
            raise Unreadable("it has no video stream")
        if stream.codec_context is None:
            raise Unreadable("FFmpeg has no decoder for its codec")
        require_within_limits(stream.width, stream.height, stream.frames)
        yield Playback(path, container, stream)


def seek_points(stamps: Sequence[int | None], are_keys: Sequence[bool]) -> tuple[np.ndarray, np.ndarray]:
    """The `stamps` and `key_frames` of an `Index`; both are empty unless the key frames' stamps rise and are unique.

    Those of other frames need not: in AVI, they count the order of decoding.
    """
    if None not in stamps:
        known, key_frames = np.array(stamps, np.int64), np.flatnonzero(are_keys)
        keys = known[key_frames]
        if (np.diff(keys) > 0).all() and np.isin(known, keys).sum() == len(keys):
            return known, key_frames
    return np.empty(0, np.int64), np.empty(0, np.int64)


def seek_frames(video: Playback, wanted: Sequence[int], index: Index) -> Iterator[tuple[int, av.VideoFrame, bool]]:
    """Yield each of the rising numbers with its frame, and False if that is only a neighbour. Stop if a seek fails."""
    frames, position, frame = _numbered(video.frames(), index.stamps), -1, None
    for number in wanted:
        place = int(np.searchsorted(index.key_frames, number, "right")) - 1
        if place >= 0 and index.key_frames[place] > position + 1:
            frames, frame = _from_key_frame(video, index, place), None
        while position < number and (following := next(frames, None)):
            position, frame = following
        if frame is None:
            return
        yield number, frame, position == number


def _from_key_frame(video: Playback, index: Index, place: int) -> Numbered:
    """Decode from key frame number `place`, or from an earlier one if nothing decodes from there on."""
    keys = index.stamps[index.key_frames[: place + 1]].tolist()
    while keys and (packets := _packets_from(video, keys)):
        frames = _numbered(video.frames(packets), index.stamps)
        if first := next(frames, None):
            return chain([first], frames)
        keys.pop()
    return iter(())


def _packets_from(video: Playback, keys: list[int]) -> Iterator[av.Packet] | None:
    """Seek to the last of these key frames' stamps. Packets before it are passed over without decoding."""
    for run_up in RUN_UPS:
        with suppress(av.FFmpegError):
            video.container.seek(keys[max(0, len(keys) - 1 - run_up)], stream=video.stream)
            for packet in (packets := video.packets()):
                if packet.pts == keys[-1]:
                    return chain([packet], packets)
                if packet.is_keyframe and (packet.pts or 0) > keys[-1]:
                    break
    return None


def _numbered(frames: Iterator[av.VideoFrame], stamps: np.ndarray) -> Numbered:
    number = -1
    for frame in frames:
        is_next = number + 1 < len(stamps) and stamps[number + 1] == frame.pts
        found = [number + 1] if is_next else np.flatnonzero(stamps == frame.pts).tolist()
        if len(found) == 1:
            yield (number := found[0]), frame


def frame_seconds(stamps: Sequence[int | None], tick: float, rate: float) -> np.ndarray:
    """When each frame is shown, [T] rising seconds from 0, though stamps be missing, repeated or out of order.

    Stamps count in `tick` seconds; `rate` serves where they tell nothing.
    """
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
