"""Clips that are longer, shorter or of another frame rate than those of training, and lists of spans."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import augenc
from augenc.data.inputs import open_source
from augenc.data.speed import Window, speedups, typical_window
from augenc.data.sweep import Sweep, sweep_steps
from augenc.modalities.video.streaming import sweep_video
from blinking import FPS, SPEEDS, blinking_frames, write_blinking
from helpers import frame_numbers, numbered_frames, small_config, write_video

RELEASED = Path(__file__).parent / "released" / "each_modality" / "video" / "model"
SPEC = augenc.InputSpec(modality="video", frames=4, size=64, source_size=64, resample=12)
TAKES = 3  # of each class


def fitted(folder, data=None, **keys):
    config = small_config(folder / "data", size=8, frames=6, stride=2, **keys)
    if data is None:
        write_blinking(folder / "data", 2, 14, np.random.default_rng(0))
    else:
        config["data"] = {key: value for key, value in config["data"].items() if key not in ("kind", "path")}
    run = augenc.pretrain(config, folder / "run", ["train.steps=0"], data=data)
    return augenc.fit(run, folder / "model", data=data, probe=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("blinking"), resample=24)


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Slow for 6 s, fast for 6 s, slow for 4 s."""
    rng = np.random.default_rng(1)
    frames = np.concatenate([blinking_frames(hertz, seconds, rng) for hertz, seconds in ((1, 6), (2, 6), (1, 4))])
    return write_video(tmp_path_factory.mktemp("film") / "film.mp4", frames)


def clips(seconds, seed=1, fps=FPS):
    rng = np.random.default_rng(seed)
    return [blinking_frames(hertz * FPS / fps, seconds * fps / FPS, rng) for hertz in [*SPEEDS.values()] * TAKES]


def as_videos(folder, clips, fps=FPS):
    stamps = [round(1000 * number / fps) for number in range(len(clips[0]))]
    return [write_video(folder / f"{n}.mp4", clip, milliseconds=stamps) for n, clip in enumerate(clips)]


def as_arrays(clips):
    return np.stack(clips).transpose(0, 1, 4, 2, 3)


def labels(rows):
    return [row["label"] for row in rows]


def listing(film, *spans):
    file = film.with_name("spans.csv")
    file.write_text("path,start,end\n" + "".join(f"{film.name},{start},{end}\n" for start, end in spans))
    return file


@pytest.mark.parametrize(("seconds", "fps"), [(4, 25), (3, 25), (1.4, 25), (2, 60), (4, 12.5)])
def test_videos_of_other_lengths_and_rates_get_their_labels(model, tmp_path, seconds, fps):
    rows = augenc.predict(model, as_videos(tmp_path, clips(seconds, fps=fps), fps))
    assert labels(rows) == [*SPEEDS] * TAKES
    assert all(("far shorter" in row.get("unfamiliar", "")) == (seconds < 2) for row in rows)


def test_a_released_model_does_not_squeeze_or_ignore_spans(film, tmp_path):
    assert labels(augenc.predict(RELEASED, as_videos(tmp_path, clips(4)))) == [*SPEEDS] * TAKES
    rows = augenc.predict(RELEASED, listing(film, (7, 11)), timeline=True)
    assert [(row["start"], row["end"], row["label"]) for row in rows] == [(7, 11, "fast")]


@settings(max_examples=8)
@given(seconds=st.floats(1.4, 20), seed=st.integers(0, 99), has_rate=st.booleans())
def test_a_planted_signal_keeps_its_score_whatever_the_clip_length(model, seconds, seed, has_rate):
    rows = augenc.predict(model, as_arrays(clips(seconds, seed)), source_rate=FPS if has_rate else None)
    assert labels(rows) == [*SPEEDS] * TAKES


def test_segments_and_frame_folders_among_ordinary_clips(model, film, tmp_path):
    for number, frame in enumerate(clips(4)[0]):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    rows = augenc.predict(model, [listing(film, (0.5, 5.5), (7, 9), (6, 12), (13, 15)), tmp_path])
    assert labels(rows) == ["slow", "fast", "fast", "slow", "slow"]
    assert [row.get("start") for row in rows] == [0.5, 7, 6, 13, None]


def test_a_model_of_arrays_without_a_rate_goes_by_their_frames(tmp_path):
    x = np.concatenate([as_arrays(clips(2, seed)) for seed in range(5)])
    model = fitted(tmp_path, augenc.from_arrays(x, [*SPEEDS] * 15, modality="video"), resample=24)
    assert labels(augenc.predict(model, long := as_arrays(clips(4)))) == [*SPEEDS] * TAKES
    assert labels(augenc.predict(model, long[:2], timeline=True)) == [*SPEEDS]


def test_a_model_that_takes_frames_as_they_come_reads_another_frame_rate_at_its_own(tmp_path):
    videos = as_videos(tmp_path, clips(2, fps=60), 60)
    assert labels(augenc.predict(fitted(tmp_path), videos)) == [*SPEEDS] * TAKES


def test_evaluate_reads_long_test_clips_as_predict_does(model, tmp_path):
    shutil.copytree(model.parent / "data", tmp_path / "train")
    write_blinking(tmp_path / "test", 4, TAKES, np.random.default_rng(1))
    scores = augenc.evaluate(model.parent / "run", ["linear"], {"data.path": tmp_path}, baseline=False)
    assert scores["linear"]["top1"] == 1


def test_lengths_like_those_of_training_are_resampled_whole():
    def of_frames(*counts):
        arrays = [np.zeros((count, 3, 2, 2), np.uint8) for count in counts]
        return open_source(arrays, SPEC, source_rate=15).read(SPEC)

    window = typical_window(of_frames(47, 67, 97), SPEC, 1)
    for each in window, Window(seconds=window.seconds, steps=window.steps):
        assert speedups(of_frames(21, 41, 90, 125, 199), SPEC, each) == pytest.approx([20 / 66, 1, 1, 1, 3])


def test_features_and_search_go_by_the_trained_speed(model, tmp_path):
    known, new = as_videos(tmp_path / "known", clips(2)), as_videos(tmp_path / "new", clips(3.6, seed=2))
    features = augenc.embed(model, known + new)["features"]
    nearest = np.linalg.norm(features[6:, None] - features[:6], axis=2).argmin(axis=1)
    assert (nearest % 2).tolist() == [0, 1] * TAKES
    assert {hit["path"] for hit in augenc.search(model, known[0], new, top=TAKES)} == set(map(str, new[::2]))
    starts = augenc.embed(model, new[0], per_window=True)["starts"]
    assert starts[0] == 0 and 60 < starts[-1] < 90


def test_timelines_features_and_search_cover_only_the_listed_spans(model, film, caplog):
    spans = listing(film, (0.5, 5.5), (6.5, 11.5), (3, 4.5), (30, 32))
    rows = augenc.predict(model, spans, timeline=True)
    assert [(row["start"], row["end"]) for row in rows] == [(0.5, 5.5), (6.5, 11.5), (3, 4.5)]
    assert labels(rows) == ["slow", "fast", "slow"] and "ends before its part from 30 s" in caplog.text
    arrays = augenc.embed(model, spans, hop=1.5)
    assert arrays["starts"].tolist() == [0.5, 2, 3.5, 6.5, 8, 9.5, 3] and arrays["ends"][-1] == 4.5
    hits = augenc.search(model, as_arrays(clips(2))[1], listing(film, (0.5, 5.5), (6.5, 11.5)), source_rate=FPS)
    assert [(hit["start"], hit["end"]) for hit in hits] == [(6.5, 11.5), (0.5, 5.5)]


def test_no_window_takes_a_frame_from_outside_its_span(tmp_path):
    spans = [(0.1, 0.3), (0.3, 1.3), (1.41, 1.42), (1.8, 9)]
    sweep = Sweep(0.4, 0.2, np.array([[0, 0.2, 0.36]]), spans=spans)
    from_file = sweep_video(write_video(tmp_path / "a.mp4", numbered_frames(60)), SPEC, sweep)
    from_array = sweep_steps("a", torch.from_numpy(numbered_frames(60)).permute(0, 3, 1, 2).__getitem__, 60, 25, sweep)
    for batches in map(list, (from_file, from_array)):
        assert [batch.stretch for batch in batches] == [*spans[:3], (1.8, pytest.approx(2.4))]
        for batch, (first, last) in zip(batches, [(3, 7), (8, 32), (35, 35), (45, 59)], strict=True):
            numbers = frame_numbers(batch.source)
            assert numbers.min() == first and last - 1 <= numbers.max() <= last


def test_a_row_says_how_little_of_a_damaged_video_was_used(model, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (250, 16, 16, 3), dtype=np.uint8)
    whole, cut = write_video(tmp_path / "whole.mkv", noise), tmp_path / "cut.mkv"
    cut.write_bytes(whole.read_bytes()[: whole.stat().st_size // 4])
    rows = augenc.predict(model, [whole, cut], tmp_path / "rows.csv")
    assert "used" not in rows[0] and rows[1]["used"] == pytest.approx(0.25, abs=0.05)
    assert "confidence,used" in (tmp_path / "rows.csv").read_text()
