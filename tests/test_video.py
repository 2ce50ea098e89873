import os

import numpy as np
import pytest
import torch

import augenc
from augenc.modalities.media import video_decoding as video
from helpers import frame_numbers, numbered_frames, open_data, write_video

cached_or_not = pytest.mark.parametrize("cache_gb", [1, 0], ids=["cached", "streamed"])
UNEVEN = np.cumsum([0] + [20, 100] * 30).tolist()


def open_videos(folder, **options):
    return open_data(kind="folder", path=folder, size=64, **options).pretraining


def read(samples, positions, row=0):
    return samples.read(torch.tensor([row]), torch.tensor([[positions]]).float())[0, 0]


@cached_or_not
@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx"), ("a.mkv", "libx264")])
def test_length_without_a_count_in_the_header(tmp_path, name, codec, cache_gb):
    write_video(tmp_path / name, numbered_frames(30), codec)
    samples = open_videos(tmp_path, cache_gb=cache_gb)
    assert samples.lengths.tolist() == [30]
    assert frame_numbers(read(samples, [29])).tolist() == [29]


@cached_or_not
@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx"), ("a.mp4", "libx264"), ("a.ts", "libx264")])
def test_exact_frames_between_key_frames(tmp_path, name, codec, cache_gb):
    write_video(tmp_path / name, numbered_frames(120), codec, keyframes=50)
    samples = open_videos(tmp_path, cache_gb=cache_gb)
    for wanted in ([110, 3, 75], [110], [75, 49, 50], [119, 119]):
        assert frame_numbers(read(samples, wanted)).tolist() == wanted


@cached_or_not
def test_uneven_frame_times(tmp_path, cache_gb):
    write_video(tmp_path / "a.mkv", numbered_frames(60), keyframes=10, milliseconds=UNEVEN)
    samples = open_videos(tmp_path, cache_gb=cache_gb)
    assert [frame_numbers(read(samples, [n])).item() for n in range(60)] == list(range(60))
    rows = torch.zeros(8, dtype=torch.long)
    draws = augenc.Views([{"name": "time_shift"}], frames=4).draw(samples.lengths[rows], (3, 64, 64), step=0)
    first, second = frame_numbers(samples.read(rows, torch.stack([draw.times for draw in draws])))[..., 0]
    assert (second - first).equal(draws[1].params["time_shift"]["shift"] - draws[0].params["time_shift"]["shift"])


def test_resampling_follows_the_clock(tmp_path):
    write_video(tmp_path / "a.mkv", numbered_frames(61), milliseconds=UNEVEN)
    assert frame_numbers(read(open_videos(tmp_path, resample=4, frames=2), [0, 1, 2, 3])).tolist() == [0, 20, 40, 60]
    by_rate = open_videos(tmp_path, fps=1 / 0.12)
    assert frame_numbers(read(by_rate, list(range(by_rate.lengths[0])))).tolist() == list(range(0, 61, 2))


@pytest.mark.parametrize(("rotation", "corner"), [(-90, (0, -1)), (90, (-1, 0))])
def test_rotation_is_applied(tmp_path, rotation, corner):
    frames = np.zeros((3, 32, 64, 3), np.uint8)
    frames[:, :8, :8] = 255  # top left; the tag counts anticlockwise
    write_video(tmp_path / "a.mp4", frames, rotation=rotation)
    corpus = open_data(kind="folder", path=tmp_path, size=32, center_crop=1)
    frame = read(corpus.pretraining, [0])[0, 0]
    assert frame.shape == (64, 32) == (corpus.items[0]["height"], corpus.items[0]["width"])
    assert [(y, x) for y in (0, -1) for x in (0, -1) if frame[y, x] > 128] == [corner]


def test_short_videos_repeat_their_last_frame_and_are_counted(tmp_path, caplog):
    for count in (1, 5):
        write_video(tmp_path / f"{count}.mp4", numbered_frames(count))
    samples = open_videos(tmp_path, frames=16, stride=1)
    draw, _ = augenc.Views([{"name": "time_shift"}], frames=16).draw(samples.lengths, (3, 64, 64), step=0)
    clips = samples.read(torch.arange(2), draw.times[None])[0]
    assert frame_numbers(clips).tolist() == [[0] * 16, [0, 1, 2, 3] + [4] * 12]
    assert "2 videos are shorter" in caplog.text


def test_bad_files_are_named_with_their_cause(tmp_path):
    whole = write_video(tmp_path / "good.mp4", numbered_frames(30)).read_bytes()
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "half.mp4").write_bytes(whole[: len(whole) // 2])
    corpus = open_data(kind="folder", path=tmp_path)
    reasons = {os.path.basename(skipped.path): skipped.reason for skipped in corpus.skipped}
    assert len(corpus.pretraining) == 1 and "empty" in reasons["empty.mp4"] and "cut off" in reasons["half.mp4"]
    (tmp_path / "good.mp4").unlink()
    with pytest.raises(augenc.AugencError, match="None of the 2 files"):
        open_data(kind="folder", path=tmp_path)


def test_the_cache_spares_decoding_until_the_file_changes(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", numbered_frames(20))
    open_videos(tmp_path, source_size=64)
    with monkeypatch.context() as patch:
        patch.setattr(video, "open_video", None)
        assert frame_numbers(read(open_videos(tmp_path, source_size=64), [7])).item() == 7
    write_video(tmp_path / "a.mp4", numbered_frames(20)[::-1])
    assert frame_numbers(read(open_videos(tmp_path, source_size=64), [7])).item() == 12


def test_the_cache_keeps_to_its_limit(tmp_path):
    limit = 2.5 * 20 * 3 * 64 * 64
    for name in ("first", "second"):
        for number in range(4):
            write_video(tmp_path / name / f"{number}.mp4", numbered_frames(20))
        samples = open_videos(tmp_path / name, cache_dir=tmp_path / "cache", cache_gb=limit / 1e9)
        assert len(list((tmp_path / "cache").rglob("*.u8"))) == 2
        assert [frame_numbers(read(samples, [9], row)).item() for row in range(4)] == [9] * 4
