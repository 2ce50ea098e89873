import json
import shutil
from types import SimpleNamespace

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import augenc
from augenc.data.sweep import Sweep
from augenc.modalities.media.files import open_decoder
from augenc.modalities.media.playback import frame_seconds, timed
from augenc.modalities.media.video_pixels import FrameConverter
from augenc.modalities.video.streaming import sweep_video
from augenc.runs.record import Record
from helpers import cli, numbered_frames, small_config, write_video

SPEC = augenc.InputSpec(modality="video", size=16, source_size=32)
PREPARED = {"resample": 8, "gamma": 2, "region": [0.25, 0, 1, 0.8]}


def noise(count):
    return np.random.default_rng(1).integers(0, 255, (count, 6, 8, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)


def write_frames(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize(
    ("data", "pooling", "seconds", "frames"),
    [(PREPARED, "concat", 0.44 * 8 / 7, 12), ({"fps": 12.5}, "mean", 0.48, 11), ({}, "mean", 0.48, 12)],
)
def test_a_window_has_the_features_of_that_part_cut_out(videos, tmp_path, data, pooling, seconds, frames):
    run = augenc.pretrain(small_config(videos, **data), tmp_path / "run", {"evaluate.pooling": pooling})
    long = write_video(tmp_path / "long.avi", noise(90), "ffv1")
    part = write_video(tmp_path / "part.avi", noise(90)[70 : 70 + frames], "ffv1")
    assert cli("embed", run, long, "--hop", 0.04, "--out", tmp_path / "f.npz").exit_code == 0
    found = np.load(tmp_path / "f.npz")
    np.testing.assert_allclose(found["starts"], 0.04 * np.arange(len(found["paths"])))
    assert found["ends"][0] == pytest.approx(seconds) and found["ends"][-1] == pytest.approx(3.6)
    wanted = augenc.embed(run, part)["features"][0]
    np.testing.assert_allclose(found["features"][70], wanted, atol=1e-5)
    assert not np.allclose(found["features"][69], wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["uneven", "turned", "damaged", "folder"])
def test_a_stream_has_the_pictures_and_times_of_training(tmp_path, kind, caplog):
    times = np.cumsum(np.random.default_rng(0).choice([20, 40, 300], 100)).tolist() if kind == "uneven" else None
    path = write_video(tmp_path / "a.mkv", numbered_frames(100)[:, :48], "libx264", 10, times, 90 * (kind == "turned"))
    if kind == "damaged":
        content = bytearray(path.read_bytes())
        content[len(content) // 2 : len(content) // 2 + 200] = bytes(200)
        path.write_bytes(content)
    if kind == "folder":
        path = write_frames(tmp_path / "frames", numbered_frames(100))
    index, frames = open_decoder(path, augenc.InputSpec(modality="video", source_size=32)).scan(1 << 30)
    sweep = Sweep(0.5, 0.0113, np.array([[0.001, 0.203], [0.203, 0.407]]))
    batches = list(sweep_video(path, SPEC, sweep))
    moments = np.add.outer(np.concatenate([batch.starts for batch in batches]), sweep.offsets)
    nearest = np.abs(moments[..., None] - index.seconds).argmin(axis=-1)
    differs = np.concatenate([batch.source[batch.clips] for batch in batches]) != frames[nearest]
    assert differs.mean() <= 0.01 * (kind == "damaged")  # a lost part shows any old pixels
    assert len(batches) > 1 and moments.max() == pytest.approx(index.seconds[-1], abs=0.15)
    assert ("only part" in caplog.text) == (kind == "damaged")


@pytest.mark.parametrize(
    "stamps",
    [
        [5],
        [None] * 50,
        [*range(40), *range(40)],
        [*range(23), 900, *range(24, 60)],
        [*range(30), None, None, *range(32, 50), *range(80, 99)],
        [3 * (n // 3) + (2, 0, 1)[n % 3] for n in range(60)],
    ],
)
def test_a_stream_mends_its_clock_as_a_whole_file_does(stamps):
    streamed = [seconds for seconds, _ in timed((SimpleNamespace(pts=stamp) for stamp in stamps), 0.04, 25)]
    np.testing.assert_allclose(streamed, frame_seconds(stamps, 0.04, 25), atol=1e-9)


def test_a_cut_off_file_keeps_all_frames_before_the_cut(tmp_path):
    whole, cut = write_video(tmp_path / "a.mp4", noise(60), keyframes=10), tmp_path / "cut.mp4"
    with av.open(whole) as source, av.open(cut, "w", options={"movflags": "faststart"}) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            target.mux(packet)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (batch,) = sweep_video(cut, SPEC, Sweep(0.04, 0.04, np.zeros((1, 1))))
    np.testing.assert_array_equal(
        batch.source, open_decoder(cut, augenc.InputSpec(modality="video", source_size=32)).scan(1 << 30)[1]
    )


def test_only_the_frames_that_windows_need_are_converted(tmp_path, monkeypatch):
    path, converted, convert = write_video(tmp_path / "a.mp4", numbered_frames(100)), [], FrameConverter.convert
    monkeypatch.setattr(
        FrameConverter, "convert", lambda self, frame: converted.append(frame.time) or convert(self, frame)
    )
    list(sweep_video(path, SPEC, Sweep(2, 1, np.array([[0.0, 1.0]]))))
    assert converted == pytest.approx([0, 1, 2, 3])


def test_a_short_file_is_one_padded_window_and_arrays_agree_with_files(run, tmp_path):
    short = augenc.embed(run, write_frames(tmp_path / "short", noise(3)), hop=0.01)
    assert (short["starts"].tolist(), short["ends"].tolist()) == ([0], [pytest.approx(0.25)])
    frames = noise(40)
    files = augenc.embed(run, write_frames(tmp_path / "long", frames), hop=0.25)
    arrays = augenc.embed(run, frames.transpose(0, 3, 1, 2)[None], hop=0.25, source_rate=12)
    for key in ("features", "starts", "ends"):
        np.testing.assert_allclose(arrays[key], files[key], atol=1e-5)
    with pytest.raises(augenc.AugencError, match="has no rate"):
        augenc.embed(run, frames.transpose(0, 3, 1, 2)[None], hop=0.25)


def test_a_run_without_a_recorded_window_asks_its_data_and_then_guesses(videos, tmp_path, caplog):
    data, long = shutil.copytree(videos, tmp_path / "data"), write_video(tmp_path / "long.mp4", noise(300))
    run = augenc.pretrain(small_config(data, resample=8), tmp_path / "run", ["train.steps=0"])
    augenc.embed(run, videos / "test", per_window=True)
    assert not caplog.text
    assert np.diff(np.sort(augenc.embed(run, long, per_window=True)["starts"])).max() < 12 and not caplog.text
    record = json.loads((run / "config.json").read_text())
    seconds = record.pop("window")["seconds"]
    (run / "config.json").write_text(json.dumps(record))
    assert augenc.embed(run, long, hop=5)["ends"][0] == seconds
    shutil.rmtree(data)
    assert augenc.embed(run, long, hop=5)["ends"][0] == 8 / 25 and "taken to last 0.32 s" in caplog.text


def test_sensor_windows_keep_the_times_of_their_file(sensor_run, tmp_path, caplog):
    spec = Record.read(sensor_run / "config.json").spec
    values = np.random.default_rng(0).normal(size=(4 * spec.frames, spec.channels))
    seconds, steps = spec.frames / spec.rate, np.arange(2 * spec.frames) / spec.rate
    for name, second in {"gap": 1060, "restart": 1000}.items():
        table = pd.DataFrame(values, columns=spec.channel_names).assign(time=np.r_[1000 + steps, second + steps])
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    found = augenc.embed(sensor_run, tmp_path, hop=seconds)
    np.testing.assert_allclose(found["starts"], [0, seconds, 60, 60 + seconds, *(seconds * np.arange(4))], atol=1e-6)
    wanted = augenc.embed(sensor_run, values.reshape(4, spec.frames, -1))["features"]
    np.testing.assert_allclose(found["features"], np.tile(wanted, (2, 1)), atol=1e-4)
    assert "restart.csv starts again" in caplog.text and "gap.csv" not in caplog.text
