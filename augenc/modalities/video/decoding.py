"""Video files to upright RGB frames, by index. A file is as long as it decodes, whatever its header says."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from augenc.modalities.media.frames import (
    AS_VIEWED,
    MAX_FRAMES,
    MAX_PIXELS,
    Landmarks,
    Scan,
    Unreadable,
    require_within_limits,
    unreadable_on_error,
)
from augenc.modalities.video.clock import frame_seconds
from augenc.modalities.video.colour import has_more_bits, stored_values
from augenc.modalities.video.picture import Pictures, shown_size, without_alpha
from augenc.modalities.video.playback import Playback
from augenc.modalities.video.seeking import landmarks_of, sought
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")

GLANCE = {"probesize": "32", "skip_frame": "all"}  # opens a file without decoding, if its header tells all
COUNTED_BYTES = 4 << 20  # in a smaller file, packets are counted if the header has no count
LONG, CHECKED_FRAMES = 5000, 50  # frames

proved_damaged: set[Path] = set()  # long videos, whose packets had seemed sound


@contextmanager
def open_video(path: Path, more: Mapping[str, str] | None = None) -> Iterator[Playback]:
    # The prefix and the whitelist keep a name, or a playlist inside the file, from being taken for a URL.
    options = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}  # opening already decodes a frame
    with (
        unreadable_on_error("it is damaged, cut off or not a video"),
        av.open(f"file:{path}", options={**options, **(more or {})}, metadata_errors="ignore") as container,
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


def is_deep(path: Path) -> bool:
    with open_video(path) as video:
        return has_more_bits(next(start(video)[1]))


def deep_frames(path: Path, count: int, bands: object, channels: int) -> Iterator[list[np.ndarray]]:
    """The bands, as stored, of about `count` frames from all over the video. Nothing if it has 8 bits."""
    with open_video(path) as video:
        frames, (length, seconds) = start(video)[1], video.stated_length()
        if not has_more_bits(frame := next(frames)):
            return
        began = video.container.start_time or 0
        for number in range(1, count + 1):
            yield list(without_alpha(stored_values(frame)))
            skipped = max(0, length // count - 1)
            if skipped > CHECKED_FRAMES:
                with suppress(av.FFmpegError):  # not every container can seek
                    video.container.seek(began + int(av.time_base * seconds * number / count))
                frames, skipped = video.frames(), 0
            if number == count or (later := next(islice(frames, skipped, None), None)) is None:
                return
            frame = later


def stated_length(path: Path) -> tuple[int, float]:
    """Frames and seconds, without decoding. Both may prove wrong."""
    with suppress(Unreadable), open_video(path, GLANCE) as video:
        if video.stream.frames and video.stream.duration:
            return video.stated_length()
    with open_video(path) as video:
        frames, seconds = video.stated_length()
        if not (frames and (video.stream.frames or path.stat().st_size > COUNTED_BYTES)):
            frames = sum(1 for _ in video.packets())
        if not frames:
            raise Unreadable("it has no frames")
        return frames, seconds or frames / video.clock[1]


def scan(path: Path, short_side: int, keep_bytes: int, spec: InputSpec = AS_VIEWED) -> Scan:
    """Decode the whole file, and keep its frames if they fit in `keep_bytes`. A long one's packets may do instead."""
    with open_video(path) as video:
        if video.stated_length()[0] > LONG and (outline := _outline(path)):
            return outline
        shown, frames = start(video)
        pictures = Pictures(shown, short_side, spec)
        stamps: list[int | None] = []
        are_keys: list[bool] = []
        kept: list[np.ndarray] | None = []
        for frame in frames:
            stamps.append(frame.pts)
            are_keys.append(frame.key_frame)
            require_within_limits(frame.width, frame.height, len(stamps))
            if kept is not None:
                kept.append(pictures.convert(frame))
                kept = kept if len(kept) * kept[0].nbytes <= keep_bytes else None
        seconds = frame_seconds(stamps, *video.clock)
        # A decoder fills in what is lost from the frames before, so after a seek it would give other pixels.
        landmarks = Landmarks() if video.is_damaged else landmarks_of(stamps, are_keys)
        return Scan(*shown, seconds, landmarks, kept, video.losses(path, seconds))


def _outline(path: Path) -> Scan | None:
    """From the packets alone, if they are sound and the first frames decode as they say."""
    with open_video(path) as video:
        shown, frames = start(video)
        decoded = [frame.pts for frame in islice(frames, CHECKED_FRAMES)]
    with open_video(path) as video:
        packets = [(p.pts, p.is_keyframe) for p in islice(video.packets(), MAX_FRAMES + 1) if not p.is_discard]
        require_within_limits(*shown, len(packets))
        known = [(stamp, is_key) for stamp, is_key in packets if stamp is not None]
        keys = [stamp for stamp, is_key in known if is_key]
        if len(dict(known)) < len(packets) or video.is_damaged or not keys or keys != sorted(keys):
            return None
        stamps, are_keys = zip(*sorted(known), strict=True)
        landmarks, seconds = landmarks_of(stamps, are_keys), frame_seconds(stamps, *video.clock)
        if landmarks.stamps[:CHECKED_FRAMES].tolist() != decoded or not are_keys[0] or video.losses(path, seconds):
            return None
        return Scan(*shown, seconds, replace(landmarks, are_proven=False), None)


def read(
    path: Path,
    short_side: int,
    indices: Sequence[int],
    landmarks: Landmarks,
    shown: tuple[int, int],
    spec: InputSpec = AS_VIEWED,
) -> dict[int, np.ndarray]:
    """The frames at `indices`, each decoded from the key frame before it if `landmarks` tell where that is."""
    wanted, pictures = set(indices), Pictures(shown, short_side, spec)
    found: dict[int, np.ndarray] = {}
    if len(landmarks.key_frames):
        with suppress(Unreadable), open_video(path) as video:
            for index, frame, is_exact in sought(video, sorted(wanted), landmarks):
                if not is_exact and landmarks.are_proven:
                    break
                if not landmarks.are_proven and (video.is_damaged or not is_exact) and path not in proved_damaged:
                    proved_damaged.add(path)
                    log.warning(f"Using only part of {path}: it is damaged near frame {index}.")
                found[index] = pictures.convert(frame)
    if len(found) < len(wanted):  # not every container can seek
        with open_video(path) as video:
            frames = zip(range(max(wanted) + 1), video.frames(), strict=False)
            found = {index: pictures.convert(frame) for index, frame in frames if index in wanted}
    if len(found) < len(wanted):
        raise Unreadable("it has fewer frames than when it was first read")
    return found
