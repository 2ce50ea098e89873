"""A read decodes only from the key frame before each view."""

import numpy as np
import pytest
import torch

import augenc
from augenc.modalities.media import video_decoding as video
from augenc.modalities.media.playback import Playback
from helpers import frame_numbers, numbered_frames, open_data, write_video

FORMATS = {"a.mp4": "libx264", "a.ts": "libx264", "a.avi": "libx264", "a.webm": "libvpx", "b.avi": "mpeg4"}


@pytest.fixture
def decoded(monkeypatch):
    frames, real = [], Playback.frames
    monkeypatch.setattr(Playback, "frames", lambda *given: (frames.append(1) or frame for frame in real(*given)))
    return frames


def read(samples, positions):
    return frame_numbers(samples.read(torch.tensor([0]), torch.tensor([[positions]]).float())[0, 0]).tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_what_lies_between_two_views_is_not_decoded(name, tmp_path, decoded):
    write_video(tmp_path / name, numbered_frames(240), FORMATS[name], keyframes=10)
    samples = open_data(kind="folder", path=tmp_path, size=64, cache_gb=0).pretraining
    for wanted in ([72, 74, 221, 223], [0, 239], [10, 19, 20, 130]):
        decoded.clear()
        assert read(samples, wanted) == wanted and len(decoded) <= 20


@pytest.mark.parametrize("name", FORMATS)
def test_a_long_video_is_indexed_by_its_packets_and_cached_once_that_pays(name, tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(video, "LONG", 100)
    write_video(tmp_path / "data" / name, numbered_frames(240), FORMATS[name], keyframes=10)
    samples = open_data(kind="folder", path=tmp_path / "data", size=64, cache_dir=tmp_path / "cache").pretraining
    is_outlined = name != "a.avi"  # there, the stamps of H.264 do not tell the order of the frames
    assert samples.lengths.tolist() == [240] and (len(decoded) < 60) == is_outlined
    cached = []
    for wanted in ([5, 239], [100], [57, 200], [0, 239]):
        assert read(samples, wanted) == wanted
        cached.append(samples.reader.cached_share())
    assert cached == ([0, 0, 1, 1] if is_outlined else [1] * 4)


def test_a_frame_of_a_long_video_that_does_not_decode_gets_a_neighbour(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(video, "LONG", 100)
    path = write_video(tmp_path / "a.mp4", numbered_frames(240), keyframes=10)
    with video.open_video(path) as file:
        places = [(packet.pos, packet.size) for packet in file.packets()]
    content = bytearray(path.read_bytes())
    for first, size in places[150:160] + places[230:]:
        content[first : first + size] = b"\xff" * size
    path.write_bytes(content)
    samples = open_data(kind="folder", path=tmp_path, size=64, cache_gb=0).pretraining
    assert read(samples, [149, 155, 170, 235]) == [149, 160, 170, 229]
    assert "a.mp4: it is damaged near frame 1" in caplog.text


def test_a_damaged_long_video_is_not_cached_since_its_pixels_would_change(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "LONG", 100)
    noise = np.random.default_rng(0).integers(0, 256, (240, 64, 64, 3), np.uint8)
    with video.open_video(path := write_video(tmp_path / "data" / "a.mp4", noise, keyframes=10)) as file:
        first, size = [(packet.pos, packet.size) for packet in file.packets() if packet.is_keyframe][15]
    content = bytearray(path.read_bytes())
    content[first + size // 2 : first + size] = bytes(size - size // 2)
    path.write_bytes(content)
    samples = open_data(kind="folder", path=path.parent, size=64, cache_dir=tmp_path / "cache").pretraining
    reads = [samples.read(torch.tensor([0]), torch.tensor([[[150.0, 153]]])) for _ in range(4)]
    assert samples.reader.cached_share() == 0 and reads[0].equal(reads[-1])


def test_init_bounds_the_shift_only_on_long_videos(videos, tmp_path):
    for number in range(4):
        write_video(tmp_path / "long" / f"{number}.mp4", np.zeros((700, 16, 16, 3), np.uint8))
    shifts = [
        augenc.load_config(augenc.init(data, tmp_path / name, minutes=0.01, offline=True)).augmentations[0].max_shift
        for data, name in ((videos, "short.toml"), (tmp_path / "long", "long.toml"))
    ]
    assert shifts == [None, 32]  # four seconds
