"""Video files to upright RGB frames, by number. A file is as long as it decodes, whatever its header says."""

import logging
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import av
import numpy as np
import torch

from augenc.modalities.media.frames import (
    MAX_FRAMES,
    Decoder,
    Framing,
    Index,
    Size,
    TimedFrame,
    Unreadable,
    require_within_limits,
    unreadable_on_error,
)
from augenc.modalities.media.playback import Playback, frame_seconds, open_video, seek_frames, seek_points, timed
from augenc.modalities.media.video_pixels import FrameConverter, has_more_bits, shown_size, stored_values, without_alpha

log = logging.getLogger("augenc")

HEADER_ONLY = {"probesize": "32", "skip_frame": "all"}  # opens a file without decoding, if its header tells all
COUNTED_BYTES = 4 << 20  # in a smaller file, packets are counted if the header has no count
LONG, CHECKED_FRAMES = 5000, 50  # frames; a longer video is indexed from its packets


class VideoDecoder(Decoder):
    """Decodes any file that FFmpeg does."""

    has_clock = True

    def _scan(self, keep_bytes: int) -> tuple[Index, list[np.ndarray]]:
        with open_video(self.path) as video:
            if video.stated_length()[0] > LONG and (index := self._index_from_packets()):
                return index, []
            shown, frames = _start(video)
            converter = FrameConverter(Framing(shown, self.spec).decoded_size, self.spec)
            stamps, are_keys = list[int | None](), list[bool]()
            kept: list[np.ndarray] | None = []
            for frame in frames:
                stamps.append(frame.pts)
                are_keys.append(frame.key_frame)
                require_within_limits(frame.width, frame.height, len(stamps))
                if kept is not None:
                    kept.append(converter.convert(frame))
                    kept = kept if len(kept) * kept[0].nbytes <= keep_bytes else None
            seconds = frame_seconds(stamps, *video.clock)
            # A decoder fills in what is lost from the frames before, so after a seek it would give other pixels.
            points = () if video.is_damaged else seek_points(stamps, are_keys)
            return Index(*shown, seconds, video.losses(seconds), *points), kept or []

    def _index_from_packets(self) -> Index | None:
        """None unless the packets are sound and the first frames decode as they say."""
        with open_video(self.path) as video:
            shown, frames = _start(video)
            decoded = [frame.pts for frame in islice(frames, CHECKED_FRAMES)]
        with open_video(self.path) as video:
            packets = [(p.pts, p.is_keyframe) for p in islice(video.packets(), MAX_FRAMES + 1) if not p.is_discard]
            require_within_limits(*shown, len(packets))
            known = [(stamp, is_key) for stamp, is_key in packets if stamp is not None]
            keys = [stamp for stamp, is_key in known if is_key]
            if len(dict(known)) < len(packets) or video.is_damaged or not keys or keys != sorted(keys):
                return None
            stamps, are_keys = zip(*sorted(known), strict=True)
            seconds = frame_seconds(stamps, *video.clock)
            index = Index(*shown, seconds, video.losses(seconds), *seek_points(stamps, are_keys), is_decoded=False)
        return (
            index if index.stamps[:CHECKED_FRAMES].tolist() == decoded and are_keys[0] and not index.warning else None
        )

    def _read(self, index: Index, numbers: Sequence[int], framing: Framing) -> dict[int, np.ndarray]:
        """Decode each frame from the key frame before it, or else all from the start: not every container can seek."""
        converter, found = FrameConverter(framing.decoded_size, self.spec), {}
        if len(index.key_frames):
            with suppress(Unreadable), open_video(self.path) as video:
                for number, frame, is_exact in seek_frames(video, numbers, index):
                    if not is_exact and index.is_decoded:
                        break
                    if not index.is_decoded and (video.is_damaged or not is_exact) and not self.met_damage:
                        self.met_damage = True
                        log.warning(f"Using only part of {self.path}: it is damaged near frame {number}.")
                    found[number] = framing.cut(converter.convert(frame))
        if len(found) == len(wanted := set(numbers)):
            return found
        with open_video(self.path) as video:
            frames = enumerate(islice(video.frames(), numbers[-1] + 1))
            return {number: framing.cut(converter.convert(frame)) for number, frame in frames if number in wanted}

    def stream(self) -> Iterator[TimedFrame]:
        """Decode with threads up to any damage, where they would lose good frames along with a bad one."""
        with open_video(self.path.absolute()) as video:
            # With two cores, the encoder has the second, and decoding several frames at once only adds work.
            video.stream.thread_type = "AUTO" if torch.get_num_threads() > 2 else "SLICE"
            done = 0
            for frame in self._timed_frames(video):
                if video.is_damaged:
                    break
                done += 1
                yield frame
            else:
                return
        with open_video(video.path) as video:
            yield from islice(self._timed_frames(video), done, None)

    def _timed_frames(self, video: Playback) -> Iterator[TimedFrame]:
        shown, frames = _start(video)
        framing = Framing(shown, self.spec)
        converter, seconds = FrameConverter(framing.decoded_size, self.spec), array("d")
        stated = (video.container.duration or 0) / av.time_base or np.inf

        def picture(frame: av.VideoFrame) -> np.ndarray:
            with unreadable_on_error("it is damaged"):
                return framing.cut(converter.convert(frame))

        for now, frame in timed(frames, *video.clock):
            require_within_limits(frame.width, frame.height)
            seconds.append(now)
            yield TimedFrame(now, min(now / stated, 1), partial(picture, frame))
        if losses := video.losses(np.asarray(seconds)):
            log.warning(f"Using only part of {self.path}: {losses}.")

    def stated_length(self) -> tuple[int, float]:
        with suppress(Unreadable), open_video(self.path, HEADER_ONLY) as video:
            if video.stream.frames and video.stream.duration:
                return video.stated_length()
        with open_video(self.path) as video:
            frames, seconds = video.stated_length()
            if not (frames and (video.stream.frames or self.path.stat().st_size > COUNTED_BYTES)):
                frames = sum(1 for _ in video.packets())
            if not frames:
                raise Unreadable("it has no frames")
            return frames, seconds or frames / video.clock[1]

    def displayed_size(self) -> Size:
        with open_video(self.path) as video:
            return _start(video)[0]

    def deep_frames(self, count: int, bands: Any, channels: int) -> Iterator[list[np.ndarray]]:
        with open_video(self.path) as video:
            frames, (length, seconds) = _start(video)[1], video.stated_length()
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


def _start(video: Playback) -> tuple[Size, Iterator[av.VideoFrame]]:
    """The size at which the first frame is shown, and all frames."""
    frames = video.frames()
    if (first := next(frames, None)) is None:
        raise Unreadable("it is damaged or cut off: no frame decodes" if video.is_damaged else "it has no frames")
    return shown_size(first, video.stream), chain([first], frames)
