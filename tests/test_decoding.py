"""Odd clocks, orientations, colours and damage in videos and images."""

import shutil
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from augenc.modalities.media.files import open_decoder
from augenc.modalities.media.frames import chosen_frames
from augenc.modalities.media.playback import frame_seconds
from helpers import open_data
from pictures import decoder_at

UNEVEN = np.cumsum([0] + [20, 100] * 30).tolist()[:60]
NOISE = np.random.default_rng(0).integers(0, 255, (120, 32, 32, 3), np.uint8)


def write(path, frames, options=None, prepare=None, stamps=None, restamp=None, layout="rgb24", codec="libx264"):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate=25, options=options or {})
        frames = [av.VideoFrame.from_ndarray(pixels, format=layout) for pixels in frames]
        stream.width, stream.height = frames[0].width, frames[0].height
        stream.codec_context.time_base = tick = Fraction(1, 1000 if stamps else 25)
        if prepare:
            prepare(stream)
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base = stamps[number] if stamps else number, tick
            for packet in stream.encode(frame):
                if restamp and number in restamp:
                    packet.pts = packet.dts = restamp[number]
                file.mux(packet)
        file.mux(stream.encode())
    return path


def scan(path, side=32):
    """Also checks that reading single frames from the file gives what the cache would hold."""
    index, frames = (decoder := decoder_at(path, side)).scan(1 << 30)
    for number in {0, len(frames) // 2, len(frames) * 3 // 4, len(frames) - 1}:
        assert np.array_equal(decoder.read(index, [number])[0], frames[number])
    return SimpleNamespace(frames=frames, seconds=index.seconds, warning=index.warning)


def erase(path, first, last):
    with av.open(str(path)) as file:
        spans = [(packet.pos, packet.pos + packet.size) for packet in file.demux(video=0) if packet.size]
    content, start, end = bytearray(path.read_bytes()), spans[first][0], spans[last][1]
    content[start:end] = bytes(end - start)
    path.write_bytes(content)


def test_a_repeated_stamp_keeps_the_clock(tmp_path):
    path = write(tmp_path / "a.mkv", NOISE[:60], {"tune": "zerolatency"}, stamps=UNEVEN, restamp={30: UNEVEN[29]})
    found = scan(path)
    assert found.seconds[-1] == pytest.approx(3.5) and len(chosen_frames(found.seconds, None, 10)) == 36
    assert not found.warning


@pytest.mark.parametrize("wrong", [None, 0, UNEVEN[27], UNEVEN[29], 10**7])
def test_one_wrong_stamp_moves_no_other_frame(wrong):
    seconds = frame_seconds([*UNEVEN[:30], wrong, *UNEVEN[31:]], 0.001, 25)
    assert np.delete(seconds, 30) == pytest.approx(np.delete(UNEVEN, 30) / 1000) and (np.diff(seconds) > 0).all()


@pytest.mark.parametrize("stamps", [[*range(10)] * 3, [0] * 30, [None] * 30, [n // 3 * 3 for n in range(30)]])
def test_clocks_that_start_again_or_stand_still_give_rising_times(stamps):
    seconds = frame_seconds(stamps, 0.1, 10)
    assert seconds[:28] == pytest.approx(np.arange(28) / 10) and (np.diff(seconds) > 0).all()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_all_eight_orientations(turns, mirrored, tmp_path):
    frames = np.zeros((2, 32, 64, 3), np.uint8)
    frames[:, :8, :16] = 255
    path = write(tmp_path / "a.mp4", frames, prepare=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored))
    expected = np.rot90(frames[0, :, :, 0], turns)[:, :: -1 if mirrored else 1]
    assert np.array_equal(scan(path).frames[0][0] > 128, expected > 128)


def test_a_frame_with_exif_tags_is_read(tmp_path):
    tags = Image.Exif()
    tags.update({0x112: 6, 0x10F: "camera"})
    Image.new("RGB", (64, 32)).save(tmp_path / "a.mjpeg", "JPEG", exif=tags)
    assert open_decoder(tmp_path / "a.mjpeg").displayed_size() == (32, 64)


def test_interlaced_fields_blend_when_scaled_down(tmp_path):
    fields = np.zeros((4, 96, 128, 3), np.uint8)
    fields[:, ::2] = 255
    found = scan(write(tmp_path / "a.ts", fields, {"x264-params": "tff=1:crf=5"}), 24)
    assert np.abs(np.array(found.frames, int) - 128).max() < 10


def test_a_stream_that_turns_midway_keeps_its_first_size(tmp_path):
    parts = [
        write(tmp_path / "a.ts", frames, {"g": "8"}, stamps=[*range(start, start + 960, 40)]).read_bytes()
        for start, frames in ((0, NOISE[:24, :16]), (1040, NOISE[:24, :, :16]))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert np.shape(scan(tmp_path / "a.ts", 16).frames) == (48, 3, 16, 32)


def test_a_bad_packet_costs_one_frame_and_every_opening_says_so(tmp_path, caplog):
    erase(path := write(tmp_path / "a.mp4", NOISE, {"g": "30", "sc_threshold": "0"}), 47, 47)
    assert len(scan(path).frames) == 119
    for _ in range(2):
        caplog.clear()
        assert open_data(kind="folder", path=tmp_path, size=16).pretraining.lengths.tolist() == [119]
        assert "a.mp4: 1 of its packets cannot be decoded" in caplog.text


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "libx264"), ("flv", "libx264"), ("avi", "mpeg4")])
def test_a_cut_shows_against_the_stated_length(suffix, codec, tmp_path):
    path = write(tmp_path / f"a.{suffix}", NOISE, codec=codec)
    assert not scan(path).warning
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    found = scan(path)
    assert 10 < len(found.frames) < 70 and "cut off" in found.warning and "s that it states" in found.warning


def test_a_hole_that_the_container_passes_over_is_named(tmp_path):
    erase(path := write(tmp_path / "a.mkv", NOISE, {"g": "30", "sc_threshold": "0"}), 40, 45)
    assert "no frames between 1." in scan(path).warning


def flat_colour(path, planes, **tags):
    def prepare(stream):
        stream.pix_fmt = "yuv444p"
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    frame = np.tile(np.array(planes, np.uint8)[:, None, None], (1, 32, 32))
    return scan(write(path, [frame], {"qp": "0"}, prepare, layout="yuv444p")).frames[0][:, 16, 16].tolist()


@pytest.mark.parametrize(("planes", "levels"), [((110, 118, 208), 2), ((110, 119, 198), 1)], ids=["full", "limited"])
def test_ycgco(planes, levels, tmp_path):
    found = flat_colour(tmp_path / "a.mp4", planes, colorspace=8, color_range=levels)
    assert found == pytest.approx([200, 100, 40], abs=3)


# ITU-R BT.2408: a grey card gives 26 nits, or 38% in both curves; white paper 203 nits, or 58% in PQ and 75% in HLG.
@pytest.mark.parametrize(
    ("transfer", "signal", "shown"),
    [(16, 0, 0), (16, 0.38, 100), (16, 0.58, 224), (16, 0.76, 255), (18, 0.38, 100), (18, 0.75, 224), (18, 1, 255)],
)
def test_hdr_greys(transfer, signal, shown, tmp_path):
    planes = round(16 + 219 * signal), 128, 128
    found = flat_colour(tmp_path / "a.mp4", planes, colorspace=9, color_primaries=9, color_trc=transfer)
    assert found == pytest.approx([shown] * 3, abs=4)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    turned, resolution_as_text = struct.pack("<HHIHH", 0x112, 3, 1, 6, 0), struct.pack("<HHI", 0x11A, 2, 3) + b"72\0\0"
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + resolution_as_text + bytes(4)
    for number in range(20):
        Image.new("RGB", (24, 16), "red").save(tmp_path / f"{number}.jpg", exif=b"" if number else exif)
    items = open_data(kind="folder", path=tmp_path, size=16, modality="image").items
    assert sorted((item["width"], item["height"]) for item in items) == [(16, 24)] + [(24, 16)] * 19


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_turn_as_in_pillow(orientation, suffix, tmp_path):
    tags = Image.Exif()
    tags[0x112] = orientation
    Image.fromarray(NOISE[0, :16]).save(path := tmp_path / f"a.{suffix}", exif=tags)
    with Image.open(path) as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored)).transpose(2, 0, 1)
    assert np.array_equal(scan(path, 16).frames[0], expected)


def test_folders_of_frames_are_told_apart_and_name_a_bad_frame(tmp_path):
    for number, name in enumerate("abcd"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (32, 32)).save(tmp_path / name / "0.png")
        Image.fromarray(NOISE[number]).save(tmp_path / name / "1.png")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    (tmp_path / "c" / "2.png").symlink_to(tmp_path / "gone.png")
    (tmp_path / "d" / "2.png").write_text("no image")
    (tmp_path / "list.csv").write_text("path\na\nb\ncopy\nc\nd\n")
    corpus = open_data(kind="manifest", path=tmp_path / "list.csv", size=16)
    first, second, copy = corpus.pretraining.digests.tolist()
    assert first == copy != second
    link, text = (skipped.reason for skipped in corpus.skipped)
    assert "2.png" in link and "link" in link and "2.png" in text and "not an image" in text
