"""Frames by number, each decoded from the key frame before it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

import av
import numpy as np

from augenc.modalities.media.frames import Landmarks
from augenc.modalities.video.playback import Playback

RUN_UPS = (0, 1, 4)  # key frames to aim short by; in MPEG-TS, a seek lands after its target

Numbered = Iterator[tuple[int, av.VideoFrame]]


def landmarks_of(stamps: Sequence[int | None], are_keys: Sequence[bool]) -> Landmarks:
    """Only the stamps of key frames need to rise and be unique: in AVI, the others count the order of decoding."""
    if None in stamps:
        return Landmarks()
    found = Landmarks(np.array(stamps, np.int64), np.flatnonzero(are_keys))
    keys = found.stamps[found.key_frames]
    return found if (np.diff(keys) > 0).all() and np.isin(found.stamps, keys).sum() == len(keys) else Landmarks()


def sought(video: Playback, wanted: Sequence[int], landmarks: Landmarks) -> Iterator[tuple[int, av.VideoFrame, bool]]:
    """For rising numbers: each with its frame, and False if that is only a neighbour. It ends if a seek fails."""
    frames, position, frame = _numbered(video.frames(), landmarks.stamps), -1, None
    for number in wanted:
        place = int(np.searchsorted(landmarks.key_frames, number, "right")) - 1
        if place >= 0 and landmarks.key_frames[place] > position + 1:
            frames, frame = _from_key_frame(video, landmarks, place), None
        while position < number and (following := next(frames, None)):
            position, frame = following
        if frame is None:
            return
        yield number, frame, position == number


def _from_key_frame(video: Playback, landmarks: Landmarks, place: int) -> Numbered:
    """From the one at `place`, or from an earlier one if nothing decodes from there on."""
    keys = landmarks.stamps[landmarks.key_frames[: place + 1]].tolist()
    while keys and (packets := _packets_from(video, keys)):
        frames = _numbered(video.frames(packets), landmarks.stamps)
        if first := next(frames, None):
            return chain([first], frames)
        keys.pop()
    return iter(())


def _packets_from(video: Playback, keys: list[int]) -> Iterator[av.Packet] | None:
    """From the last of these key frames' stamps. What lies before it is passed over without decoding."""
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
