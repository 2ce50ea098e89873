import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import augenc
from augenc.data.accounts import NOT_CHOSEN, REPEATED, Account
from augenc.data.readers import channel_statistics
from augenc.data.samples import digest
from augenc.modalities.sensor import resampling, track
from augenc.modalities.sensor.resampling import segments_of
from augenc.modalities.sensor.track import measured_rate
from augenc.plugin.registry import Registry
from helpers import windows_of

EPOCH = 1.72e9


def cut(*streams, labels="", span=2, rate=50):
    return segments_of(augenc.Recording(Path("a.csv"), "s", streams, labels), rate, 0.2, span)


def tone(hertz, seconds):
    return np.sin(2 * np.pi * hertz * seconds)[:, None]


def amplitude(signal, hertz):
    """Of exactly this pitch, in a signal at 50 Hz."""
    angles = 2 * np.pi * hertz * np.arange(len(signal)) / 50
    return np.hypot(*np.linalg.lstsq(np.c_[np.sin(angles), np.cos(angles)], signal, rcond=None)[0])


def assert_whole(stamps, rate, hertz, least=0.97):
    (segment,), accounts = cut(augenc.Stream(tone(hertz, np.arange(len(stamps)) / rate), stamps))
    assert measured_rate(stamps) == pytest.approx(rate, rel=0.005)
    assert len(segment.signal) == pytest.approx(len(stamps) / rate * 50, rel=0.005)
    assert least < amplitude(segment.signal[:, 0], hertz) < 1.02
    assert accounts["rows"].used == len(stamps)


@given(size=st.integers(2, 50), inside=st.sampled_from([0, 1e-4, 1e-3]), start=st.sampled_from([0, EPOCH]))
def test_packets_and_bursts_keep_pitch_and_amplitude(size, inside, start):
    rows = np.arange(3000)
    assert_whole(start + rows // size * size / 100 + rows % size * inside, 100, 20)


@given(rate=st.sampled_from([12.5, 25, 50, 100]), begun=st.floats(0, 0.99), rows=st.integers(3000, 3100))
def test_whole_seconds_keep_pitch_and_amplitude(rate, begun, rows):
    assert_whole(EPOCH + np.floor(begun + np.arange(rows) / rate), rate, 2, least=0.9)


def test_packets_that_arrive_unevenly_keep_their_pitch():
    late = np.random.default_rng(0).uniform(0, 0.02, 750)
    assert_whole(np.repeat(np.arange(750) * 0.04 + late, 4), 100, 5)


def test_stamps_that_are_a_little_coarser_than_the_rate():
    assert_whole(np.floor(np.arange(6000) / 125 * 100) / 100, 125, 10)


@pytest.mark.parametrize(("size", "lost", "parts"), [(4, 1, 1), (4, 100, 2), (100, 2, 2)])
def test_lost_packets_are_not_spread_over(size, lost, parts):
    rows = np.delete(np.arange(4000), np.s_[2000 : 2000 + size * lost])
    segments, _ = cut(augenc.Stream(rows[:, None] / 100, rows // size * size / 100))
    assert len(segments) == parts
    for segment in segments:
        seconds = segment.began + np.arange(len(segment.signal)) / 50
        np.testing.assert_allclose(segment.signal[:, 0], seconds, atol=0.01)


def test_short_takes_are_no_bursts():
    rows = np.arange(2000)
    assert len(cut(augenc.Stream(tone(2, rows / 50), rows / 50 + rows // 20))[0]) == 100


@pytest.mark.parametrize(
    ("rows", "size"),
    [
        (np.arange(1000).repeat(2), 1),
        (np.r_[:501, 500:1000], 1),
        (np.r_[:600, 400:1000], 1),
        (np.r_[:504, 500:1000], 4),
    ],
    ids=["each", "one", "overlap", "packet"],
)
def test_repeated_rows_are_counted_and_change_nothing(rows, size):
    values, stamps = tone(7, np.arange(1000) / 100), np.arange(1000) // size * size / 100
    (segment,), accounts = cut(augenc.Stream(values[rows], stamps[rows]))
    assert accounts["rows"].left_out == {"repeated rows": len(rows) - 1000}
    np.testing.assert_allclose(segment.signal, cut(augenc.Stream(values, stamps))[0][0].signal)


def test_the_same_readings_under_another_label_are_no_repeat():
    stream = augenc.Stream(np.ones((200, 1)), np.tile(np.arange(100) / 50, 2))
    assert [s.stretches for s in cut(stream, labels=np.repeat(["a", "b"], 100))[0]] == [[(0, 100, x)] for x in "ab"]


def test_copies_and_sensors_that_were_not_chosen_are_no_loss():
    assert Account(100, {REPEATED: 40, f"of a sensor that is {NOT_CHOSEN}": 30, "gaps": 3}).wanted() == Account(
        30, {"gaps": 3}
    )


def test_a_sensor_at_rest_repeats_no_rows():
    assert cut(augenc.Stream(np.ones((500, 1)), np.arange(500) // 25 * 1.0))[1]["rows"].used == 500


@pytest.mark.parametrize("every", [2, 11, 100, 5000])
@pytest.mark.parametrize("size", [1, 4])
def test_a_slow_channel_costs_the_others_nothing(every, size):
    rows = np.arange(3000)
    stamps, labels = rows // size * size / 100, pd.Categorical.from_codes(rows // 1000 - 1, ["a", "b"])
    motion = augenc.Stream(tone(7, rows / 100), stamps)
    slow = augenc.Stream(np.where(rows % every == 1, rows / 100, np.nan)[:, None], stamps)
    (segment,), accounts = cut(slow, motion, labels=labels)
    np.testing.assert_allclose(segment.signal[:, 1:], cut(motion)[0][0].signal, atol=1e-6)
    expected = (np.arange(1500) / 50).clip(0.01, np.nanmax(slow.values))
    np.testing.assert_allclose(segment.signal[:, 0], expected, atol=0.02)
    assert segment.stretches == [(0, 500, ""), (500, 1000, "a"), (1000, 1500, "b")]
    assert (accounts["rows"].read, accounts["rows"].used) == (3000, 3000)


def test_a_slow_sensor_follows_a_restart():
    fast, slow = np.tile(np.arange(500) / 100, 2), np.tile([1.0, 2, 3], 2)
    values = np.repeat([[1.0], [2]], 3, axis=0)
    segments, _ = cut(augenc.Stream(np.arange(1000.0)[:, None], fast), augenc.Stream(values, slow))
    assert [(len(s.signal), *np.unique(s.signal[:, 1].round(4))) for s in segments] == [(250, 1), (250, 2)]


@pytest.mark.parametrize("source", [20, 50, 64, 200])
def test_chunks_leave_no_seam(monkeypatch, source):
    values = np.random.default_rng(0).normal(size=(1500, 2))
    (whole,), _ = cut(stream := augenc.Stream.at_rate(values, source))
    for module in (resampling, track):
        monkeypatch.setattr(module, "CHUNK", 100)
    (chunked,), _ = cut(stream)
    np.testing.assert_allclose(chunked.signal, whole.signal, atol=1e-3)
    assert chunked.digest == whole.digest == digest(values.tobytes())


def test_scaling_in_parts_is_that_of_the_whole():
    rows = 1000 + torch.randn(300_000, 2)
    mean, std = channel_statistics(rows[:7], rows[7:])
    torch.testing.assert_close((mean, std), (rows.double().mean(0), rows.double().std(0)))


def test_every_row_and_second_is_accounted_for():
    stamps = np.r_[0:200, 300:310, 400:600] / 50
    values = np.arange(410.0)[:, None]
    stamps[50], stamps[60], values[70:73] = stamps[48], np.nan, np.nan
    recording = augenc.Recording(Path("a.csv"), "s", [augenc.Stream(values, stamps)], dropped={"cut off": 1})
    _, accounts = segments_of(recording, 50, 0.2, span=50)
    reasons = {"cut off": 1, "backward steps": 1, "missing times": 1, "missing values": 3, "too short for a window": 10}
    assert accounts["rows"].summary() == {"read": 411, "used": 395, "left_out": reasons}
    assert accounts["seconds"].summary() == {
        "read": pytest.approx(12, abs=0.01),
        "used": pytest.approx(8, abs=0.01),
        "left_out": pytest.approx({"gaps": 3.8, "too short for a window": 0.2}, abs=0.01),
    }


def write_table(path, lengths):
    """Per subject, takes of the given labels and numbers of rows."""
    rows = [
        f"{subject},{label},{100 * take + n / 50},{np.sin(n):.3f}"
        for subject, takes in lengths.items()
        for take, (label, count) in enumerate(takes)
        for n in range(count)
    ]
    path.write_text("\n".join(["subject,label,time,x", *rows]))
    return {
        "data": {"kind": "sensor_table", "path": path},
        "backbone": {"name": "resnet1d"},
        "augmentations": [{"name": "time_shift"}],
    }


def test_lost_rows_and_classes_are_named_and_stop_training(tmp_path, caplog):
    config = write_table(tmp_path / "a.csv", {s: [("sit", 60), ("run", 60), *[("jump", 20)] * 9] for s in "abc"})
    accounts = augenc.inspect(config)["accounts"]
    assert accounts["rows"] == {"read": 900, "used": 360, "left_out": {"too short for a window": 540}}
    assert accounts["files"] == {"read": 1, "used": 1, "left_out": {}}
    assert "540 of the 900 rows are left out" in caplog.text and "1 of the 3 classes: jump" in caplog.text
    with pytest.raises(augenc.AugencError, match=r"540 of the 900 rows .* data\.max_skipped"):
        augenc.pretrain(config, tmp_path / "run")


def test_a_lopsided_split_is_warned_of(tmp_path, caplog):
    augenc.inspect(write_table(tmp_path / "a.csv", {s: [("sit", 60), ("run", 60)] for s in "abcdefghij"}))
    assert not caplog.text
    augenc.inspect(write_table(tmp_path / "b.csv", {"a": [("sit", 60)], "b": [("run", 60)]}))
    assert "is 50/0/50, far from 70/10/20" in caplog.text and "train split lacks 1 of the 2 classes" in caplog.text


class Counting(augenc.SensorDataset):
    name, reads = "counting", 0

    def source_files(self):
        return [self.path]

    def channel_names(self):
        return ("x",)

    def recordings(self):
        self.reads += 1
        logging.getLogger("augenc").warning("100% odd")
        yield augenc.Skipped("b.txt", "it is empty")
        for subject in "ab":
            stream = augenc.Stream.at_rate(np.loadtxt(self.path)[:, None] + ord(subject), 50)
            yield augenc.Recording(self.path, subject, [stream], np.repeat(["sit", "run"], 60))


@pytest.fixture
def opened(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.arange(120))

    def opened(**options):
        options = Counting.Options(**{"path": tmp_path / "a.txt", "cache_dir": tmp_path / "cache"} | options)
        corpus = (dataset := Counting(options, Registry())).open()
        samples = corpus.splits["train"]
        found = windows_of(samples).tolist(), samples.labels.tolist(), samples.digests.tolist()
        return dataset.reads, (found, corpus.accounts, corpus.skipped, corpus.items)

    return opened


def test_the_cache_gives_the_same_data_accounts_and_warnings(opened, caplog):
    (_, expected), warnings = opened(cache_gb=0), caplog.messages
    for reads in (1, 0):
        caplog.clear()
        assert opened() == (reads, expected) and caplog.messages == warnings
    assert [opened(**options)[0] for options in ({"hop": 3}, {"rate": 60}, {"window": 20})] == [0, 1, 1]


def test_a_changed_file_is_read_again(opened, tmp_path):
    (_, before), status = opened(), (tmp_path / "a.txt").stat()
    np.savetxt(tmp_path / "a.txt", np.arange(120) + 1)
    os.utime(tmp_path / "a.txt", ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))
    reads, after = opened()
    assert reads == 1 and after != before


@pytest.mark.parametrize("suffix", ["u8", "index"])
def test_a_cut_off_entry_is_made_again(opened, tmp_path, suffix):
    first = opened()
    os.truncate(next((tmp_path / "cache").rglob(f"*.{suffix}")), 40)
    assert opened() == first and opened()[0] == 0


def test_a_cache_that_cannot_be_written_stops_nothing(opened, tmp_path, caplog):
    assert opened(cache_dir=tmp_path / "a.txt") == opened() and "Cannot write the cache" in caplog.text
