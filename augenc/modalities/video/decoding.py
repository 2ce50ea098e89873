"""Video files to upright RGB frames, by index. Header counts are never trusted: a file is as long as it decodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from augenc.modalities.media.frames import MAX_PIXELS, Scan, Unreadable, require_within_limits, scaled_size


@dataclass
class _Video:
    container: InputContainer
    stream: av.VideoStream
    reformatter: VideoReformatter
    shown: tuple[int, int] | None = None

    def frames(self) -> Iterator[av.VideoFrame]:
        return self.container.decode(self.stream)

    def is_cut_off(self, path: Path) -> bool:
        """Whether its index points past the end of the file, as in a download that broke off."""
        entries = self.stream.index_entries
        return len(entries) > 0 and entries[-1].pos + entries[-1].size > path.stat().st_size

    def convert(self, frame: av.VideoFrame, short_side: int) -> np.ndarray:
        """-> uint8 [3, H, W], scaled in the decoder and turned as a player shows it."""
        turns = round(frame.rotation / 90) % 4
        stretch = self.stream.sample_aspect_ratio or 1
        stored = round(frame.width * stretch), frame.height
        self.shown = self.shown or (stored[::-1] if turns % 2 else stored)  # a stream may change its size midway
        require_within_limits(*self.shown)
        size = scaled_size(*self.shown, short_side)
        width, height = size[::-1] if turns % 2 else size
        pixels = self.reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()
        return np.ascontiguousarray(np.rot90(pixels, turns).transpose(2, 0, 1))


@contextmanager
def _open(path: Path) -> Iterator[_Video]:
    try:
        # The prefix and the whitelist keep a name, or a playlist inside the file, from being taken for a URL.
        options = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}  # opening already decodes a frame
        with av.open(f"file:{path}", options=options, metadata_errors="ignore") as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
                raise Unreadable("it has no video stream")
            if stream.codec_context is None:
                raise Unreadable("FFmpeg has no decoder for its codec")
            require_within_limits(stream.width, stream.height, stream.frames)
            yield _Video(container, stream, VideoReformatter())
    except av.FFmpegError as error:
        raise Unreadable(f"it is damaged, cut off or not a video ({error.strerror})") from None


def displayed_size(path: Path) -> tuple[int, int]:
    with _open(path) as video:
        for frame in video.frames():
            video.convert(frame, 8)
            assert video.shown
            return video.shown
    raise Unreadable("it has no frames")


def scan(path: Path, short_side: int, keep_bytes: int) -> Scan:
    """Decode the whole file, and keep its frames if they fit in `keep_bytes`."""
    with _open(path) as video:
        stamps: list[int | None] = []
        kept: list[np.ndarray] | None = []
        for frame in video.frames():
            stamps.append(frame.pts)
            require_within_limits(frame.width, frame.height, len(stamps))
            if kept is not None:
                kept.append(video.convert(frame, short_side))
                kept = kept if len(kept) * kept[0].nbytes <= keep_bytes else None
        if video.shown is None:
            raise Unreadable("it has no frames")
        if video.is_cut_off(path):
            raise Unreadable(f"it is cut off after {len(stamps)} frames")
        known = [stamp for stamp in stamps if stamp is not None]
        if len(known) == len(stamps) and (np.diff(known) > 0).all() and video.stream.time_base:
            seconds = (np.array(known) - known[0]) * float(video.stream.time_base)
        else:
            known, seconds = [], np.arange(len(stamps)) / float(video.stream.guessed_rate or 25)
        return Scan(*video.shown, seconds, known, kept)


def read(path: Path, short_side: int, indices: Sequence[int], stamps: Sequence[int]) -> dict[int, np.ndarray]:
    """The frames at `indices`. With the file's `stamps`, decoding starts at the key frame before the first."""
    wanted = set(indices)
    # Seeking is not exact in every container; reading in order always is.
    found = _read_after_seek(path, short_side, wanted, stamps) if stamps and min(wanted) else {}
    if len(found) < len(wanted):
        with _open(path) as video:
            frames = zip(range(max(wanted) + 1), video.frames(), strict=False)
            found = {index: video.convert(frame, short_side) for index, frame in frames if index in wanted}
    if len(found) < len(wanted):
        raise Unreadable("it has fewer frames than when it was first read")
    return found


def _read_after_seek(path: Path, short_side: int, wanted: set[int], stamps: Sequence[int]) -> dict[int, np.ndarray]:
    index_of = {stamps[index]: index for index in wanted}
    first, last = min(index_of), max(index_of)
    found: dict[int, np.ndarray] = {}
    try:
        with _open(path) as video:
            video.container.seek(first, stream=video.stream)
            after_key_frame = False
            for frame in video.frames():
                after_key_frame |= frame.key_frame
                if frame.pts is None or frame.pts > last:
                    break
                if frame.pts in index_of and after_key_frame:
                    found[index_of[frame.pts]] = video.convert(frame, short_side)
    except Unreadable:
        return {}
    return found
