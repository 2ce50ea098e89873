"""Decoding that goes on past damage, and can then say what was lost."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

MAX_READ_ERRORS = 100
MATROSKA = "matroska,webm"
STATE_THEIR_LENGTH = {MATROSKA, "flv", "asf"}  # for other formats FFmpeg may give an estimate
MATROSKA_OVERHEAD = 128  # bytes between two packets, at most
LEEWAY = 0.05  # seconds


class Playback:
    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream = container, stream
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
        """How long it should last, also if it is cut off."""
        return self._seconds_in_header() if self.container.format.name == "avi" else self.stated_length()[1]

    def frames(self, packets: Iterator[av.Packet] | None = None) -> Iterator[av.VideoFrame]:
        """From `packets`, or else from all that are left."""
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

    def losses(self, path: Path, seconds: np.ndarray) -> str:
        """What is missing, once all frames are decoded and known to be shown at `seconds`; "" if nothing."""
        found = []
        steps = np.diff(seconds) if len(seconds) > 1 else np.zeros(1)
        stated, read = self._seconds_in_header(), self._seconds_read()
        if self._index_passes_the_end(path) or stated - read > 1.5 * steps.max() + LEEWAY:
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

    def _index_passes_the_end(self, path: Path) -> bool:
        entries = self.stream.index_entries
        return len(entries) > 0 and entries[-1].pos + entries[-1].size > path.stat().st_size

    def _seconds_in_header(self) -> float:
        if self.container.format.name == "avi":  # FFmpeg shortens the duration of a cut file, but not this count
            return float(self.stream.frames * (self.stream.time_base or 0))
        return (self.container.duration or 0) / av.time_base if self.container.format.name in STATE_THEIR_LENGTH else 0

    def _seconds_read(self) -> float:
        streams = self.container.streams
        return max(float(end * (streams[number].time_base or 0)) for number, end in self._ends.items())
