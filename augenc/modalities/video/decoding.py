"""Video files to upright RGB frames, by index. Header counts are never trusted: a file is as long as it decodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import av
import numpy as np

from augenc.modalities.media.frames import MAX_PIXELS, Scan, Unreadable, require_within_limits, unreadable_on_error
from augenc.modalities.video.clock import frame_seconds
from augenc.modalities.video.picture import Pictures, shown_size
from augenc.modalities.video.playback import Playback


@contextmanager
def open_video(path: Path) -> Iterator[Playback]:
    # The prefix and the whitelist keep a name, or a playlist inside the file, from being taken for a URL.
    options = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}  # opening already decodes a frame
    with (
        unreadable_on_error("it is damaged, cut off or not a video"),
        av.open(f"file:{path}", options=options, metadata_errors="ignore") as container,
    ):
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
            raise Unreadable("it has no video stream")
        if stream.codec_context is None:
            raise Unreadable("FFmpeg has no decoder for its codec")
        require_within_limits(stream.width, stream.height, stream.frames)
        yield Playback(container, stream)


def start(video: Playback) -> tuple[tuple[int, int], Iterator[av.VideoFrame]]:
    """The size at which the first frame is shown, and all frames."""
    frames = video.frames()
    if (first := next(frames, None)) is None:
        raise Unreadable("it is damaged or cut off: no frame decodes" if video.is_damaged else "it has no frames")
    return shown_size(first, video.stream), chain([first], frames)


def displayed_size(path: Path) -> tuple[int, int]:
    with open_video(path) as video:
        return start(video)[0]


def scan(path: Path, short_side: int, keep_bytes: int) -> Scan:
    """Decode the whole file, and keep its frames if they fit in `keep_bytes`."""
    with open_video(path) as video:
        shown, frames = start(video)
        pictures = Pictures(shown, short_side)
        stamps: list[int | None] = []
        kept: list[np.ndarray] | None = []
        for frame in frames:
            stamps.append(frame.pts)
            require_within_limits(frame.width, frame.height, len(stamps))
            if kept is not None:
                kept.append(pictures.convert(frame))
                kept = kept if len(kept) * kept[0].nbytes <= keep_bytes else None
        seconds = frame_seconds(stamps, float(video.stream.time_base or 0), float(video.stream.guessed_rate or 25))
        warning = video.losses(path, seconds)
        known = [stamp for stamp in stamps if stamp is not None]
        # A decoder fills in what is lost from the frames before, so after a seek it would give other pixels.
        seekable = len(known) == len(stamps) and (np.diff(known) > 0).all() and not video.is_damaged
        return Scan(*shown, seconds, known if seekable else [], kept, warning)


def read(
    path: Path, short_side: int, indices: Sequence[int], stamps: Sequence[int], shown: tuple[int, int]
) -> dict[int, np.ndarray]:
    """The frames at `indices`. With the file's `stamps`, decoding starts at the key frame before the first."""
    wanted, pictures = set(indices), Pictures(shown, short_side)
    # Seeking is not exact in every container; reading in order always is.
    found = _read_after_seek(path, pictures, wanted, stamps) if stamps and min(wanted) else {}
    if len(found) < len(wanted):
        with open_video(path) as video:
            frames = zip(range(max(wanted) + 1), video.frames(), strict=False)
            found = {index: pictures.convert(frame) for index, frame in frames if index in wanted}
    if len(found) < len(wanted):
        raise Unreadable("it has fewer frames than when it was first read")
    return found


def _read_after_seek(path: Path, pictures: Pictures, wanted: set[int], stamps: Sequence[int]) -> dict[int, np.ndarray]:
    index_of = {stamps[index]: index for index in wanted}
    first, last = min(index_of), max(index_of)
    found: dict[int, np.ndarray] = {}
    try:
        with open_video(path) as video:
            video.container.seek(first, stream=video.stream)
            after_key_frame = False
            for frame in video.frames():
                after_key_frame |= frame.key_frame
                if frame.pts is None or frame.pts > last:
                    break
                if frame.pts in index_of and after_key_frame:
                    found[index_of[frame.pts]] = pictures.convert(frame)
            return {} if video.is_damaged else found
    except Unreadable:
        return {}
