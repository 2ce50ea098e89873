import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import augenc
from augenc.modalities.sensor.resampling import segments_of
from helpers import open_data, windows_of


def segments(*streams, rate=50, labels=""):
    return segments_of(augenc.Recording(Path("a.csv"), "s", streams, labels), rate, max_gap=0.2)[0]


def sine(times, hertz):
    return augenc.Stream(9.81 + np.sin(2 * np.pi * hertz * (times - times[0]))[:, None], times)


def clock(times):
    """A stream whose value is its own time."""
    return augenc.Stream(np.asarray(times)[:, None], np.asarray(times))


def table(path, rows, header="subject,label,time,x", **options):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return open_data(kind="sensor_table", path=path, **{"window": 10} | options)


@given(
    source=st.sampled_from([20, 25, 30, 50, 64, 100, 119, 200]),
    hertz=st.floats(0.5, 3),
    start=st.sampled_from([0, 1.7e9]),
)
def test_a_sine_survives_resampling(source, hertz, start):
    (segment,) = segments(sine(start + np.arange(6 * source) / source, hertz))
    expected = 9.81 + np.sin(2 * np.pi * hertz * np.arange(len(segment.signal)) / 50)
    assert 297 <= len(segment.signal) <= 300
    np.testing.assert_allclose(segment.signal[30:-30, 0], expected[30:-30], atol=0.02)


def test_what_the_new_rate_cannot_hold_is_filtered_out():
    (segment,) = segments(sine(np.arange(1000) / 200, hertz=45))  # would alias to 5 Hz
    assert np.abs(segment.signal[20:-20] - 9.81).max() < 0.01


def test_two_irregular_clocks_are_aligned():
    rng = np.random.default_rng(0)
    acc, gyro = (offset + np.arange(500) / 100 + rng.uniform(-0.007, 0.007, 500) for offset in (0, 0.33))
    (segment,) = segments(clock(acc), clock(gyro))
    assert (np.diff(acc) < 0).any() and segment.began == pytest.approx(0.33, abs=0.01)
    np.testing.assert_allclose(segment.signal[10:-10, 0], segment.signal[10:-10, 1], atol=1e-3)


def test_gaps_and_restarts_cut_and_each_part_finds_its_partner():
    def stream(offset):
        parts = [start + offset + np.arange(150) / 50 for start in (0, 85, 0)]
        return augenc.Stream(np.repeat([1.0, 2, 3], 150)[:, None], np.concatenate(parts))

    assert [np.unique(segment.signal).tolist() for segment in segments(stream(0), stream(0.005))] == [[1], [2], [3]]


@pytest.mark.slow
@given(
    runs=st.lists(
        st.tuples(st.sampled_from(["a", "b", ""]), st.integers(1, 40), st.booleans()), min_size=1, max_size=6
    ),
    hop=st.integers(1, 12),
)
def test_no_labelled_window_crosses_a_gap_or_a_change_of_label(tmp_path_factory, runs, hop):
    rows, time, stretches = [], 0, []
    for label, length, gap in [("a", 12, False), *runs]:
        time += 50 * gap
        if gap or not stretches or label != stretches[-1][0]:
            stretches.append((label, []))
        stretches[-1][1].extend(range(time, time + length))
        rows += [("s", label, (time + n) / 50, time + n, "train") for n in range(length)]
        time += length
    corpus = table(tmp_path_factory.mktemp("t") / "a.csv", rows, "subject,label,time,x,split", hop=hop)
    train = corpus.splits["train"]
    found = [
        (corpus.classes[label], x)
        for label, x in zip(train.labels, windows_of(train)[..., 0].round().tolist(), strict=True)
    ]
    assert found == [(label, t[n : n + 10]) for label, t in stretches if label for n in range(0, len(t) - 9, hop)]


def test_subjects_are_split_and_only_training_subjects_set_the_scaling(tmp_path):
    corpus = table(
        tmp_path / "a.csv", [(f"s{s}", "ab"[n // 30], n / 50, 1000 * s + n) for s in range(4) for n in range(60)]
    )
    train, test = (windows_of(corpus.splits[name]).unique() for name in ("train", "test"))
    assert (len(train), len(test)) == (180, 60) and not torch.isin(train, test).any()
    assert set(corpus.pretraining.subjects) == set(corpus.splits["train"].subjects)
    assert [value.item() for value in corpus.normalization] == pytest.approx([train.mean().item(), train.std().item()])


@pytest.mark.parametrize("options", [{"rate": 50}, {"rate": 1, "source_rate": 50}])
def test_a_wrong_rate_is_named_with_the_file(tmp_path, options):
    with pytest.raises(augenc.AugencError, match=r"slow\.csv is recorded at 1 Hz.* 50 Hz"):
        table(tmp_path / "slow.csv", [("s", "a", n, n) for n in range(100)], **options)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("Export 3\n\nSubject;Label;Time;X", lambda n: f"s;a;{n / 50:.2f};{n / 4}".replace(".", ","), {}),
        ("subject\tlabel\ttimestamp\tx", lambda n: f"s\ta\t{1_700_000_000_000 + 20 * n}\t{n / 4}", {}),
        (",subject,label,time,x,note", lambda n: f"{n},s,a,2024-03-01T12:00:{n / 50:06.3f}+01:00,{n / 4},ok", {}),
        (
            "subject,label,time,x",
            lambda n: f"s,a,{20 * n},{'NA' if n in (7, 8) else n / 4}\r\n,,,",
            {"time_unit": "ms"},
        ),
        ("subject;label;time;x", lambda n: f"{'sS'[n == 3]}am;a;01.03.2024 12:00:{n / 50:06.3f};{n / 4}", {}),
        ("subject,label,time,x", lambda n: f"s,a,{'inf' if n == 3 else n / 50},{n / 4}", {}),
        ("subject,label,time,x,split", lambda n: f"s,a,{n / 50},{n / 4},{'train' if n else 'Train'}", {}),
        ("subject,label,time,x,recording", lambda n: f"s,a,{n / 50},{n / 4},{'first' if n else 'First'}", {}),
        ("label,x,subject", lambda n: f"a,{n / 4},s", {"source_rate": 50}),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, header, row, options):
    corpus = table(tmp_path / "a.csv", [[row(n)] for n in range(40)], header, hop=10, **options)
    assert (corpus.classes, corpus.spec.channel_names) == (["a"], ("x",))
    np.testing.assert_allclose(windows_of(corpus.splits["train"]).flatten(), np.arange(40) / 4, atol=1e-3)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("subject,label,time,x", lambda n: f"s,a,{n / 50},{'1.2.3' if n == 5 else n}", "line 7: '1.2.3' in 'x'"),
        ("subject;label;time;x", lambda n: f"s;a;{n / 50};1,234.5", "line 2: '1,234.5' in 'x'"),
        ("subject,label,time,x", lambda n: f"s,a,0{1 + n // 20}/02/2024 12:00:{n},1", "or the month first"),
        ("subject,label,time,x", lambda n: "s,a,noon,1", "line 2: 'noon' in 'time' is not a time"),
        ("subject,label,time,x", lambda n: f"{'s' * (n < 3)},a,{n / 50},1", "line 5: '' in 'subject'"),
        ("subject,label,time,x", lambda n: f's,a,{n / 50},"{995 + n:,}"', "line 7: '1,000' .* thousands"),
        ("subject;label;time;x", lambda n: f"s;a;{n / 50};{(995 + n) / 1000 ** (n > 4):.{3 * (n > 4)}f}", "thousands"),
        ("subject,activity,time,x", lambda n: f"s,1,{n / 50},1", "'activity' would become a channel"),
        ("subject,label,x", lambda n: "s,a,1", "data.source_rate"),
        ("label,time,x", lambda n: f"a,{n / 50},1", "no 'subject' column"),
        ("subject,label,time,x", lambda n: f"s,a,{-n / 50},1", "in which the time increases"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, header, row, message):
    with pytest.raises(augenc.AugencError, match=message):
        table(tmp_path / "a.csv", [[row(n)] for n in range(40)], header)


def test_missing_values_and_empty_files_are_counted(tmp_path, caplog):
    (tmp_path / "a.csv").touch()
    table(tmp_path / "b.csv", [("s", "a", n / 50, 1, "" if n < 30 else 2) for n in range(50)], "subject,label,time,x,y")
    assert "60% of the rows lack a value, most often in 'y'" in caplog.text
    assert [skipped.reason for skipped in open_data(kind="sensor_table", path=tmp_path, window=10).skipped] == [
        "it is empty"
    ]


@pytest.mark.slow
def test_combined_sets_keep_their_own_splits(sensor_files):
    alone = open_data(kind="sensor_table", path=sensor_files)
    both = open_data(kind="combined", path=sensor_files, sets=[{"kind": "sensor_table", "id": key} for key in "ab"])
    assert set(both.splits["test"].subjects) == {f"{key}/{s}" for key in "ab" for s in alone.splits["test"].subjects}
    assert len(both.pretraining) == 2 * len(alone.pretraining) and len(both.classes) == 2 * len(alone.classes)


def test_realworld_reads_archives_within_archives(tmp_path):
    def archive(members):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
            for name, data in members.items():
                file.writestr(name, data)
        return content.getvalue()

    def readings(value, start):
        return "id,attr_time,attr_x,attr_y,attr_z\n" + "".join(f"{n},{start + 20 * n},{value},0,0\n" for n in range(60))

    (folder := tmp_path / "download" / "proband4" / "data").mkdir(parents=True)
    for short, long, value, start in (("acc", "acc", 9.8, 1435993159409), ("gyr", "Gyroscope", 0.5, 1435993159415)):
        files = {f"{long}_walking_{place}.csv": readings(v, start) for place, v in (("waist", value), ("head", -1))}
        (folder / f"{short}_walking_csv.zip").write_bytes(archive(files))
        inner = {f"{short}_climbingup_2_csv.zip": archive({f"{long}_climbingup_2_waist.csv": readings(value, start)})}
        (folder / f"{short}_climbingup_csv.zip").write_bytes(archive(inner))
    corpus = open_data(kind="realworld", path=tmp_path)
    windows = torch.cat([windows_of(samples) for samples in corpus.splits.values() if len(samples)])
    assert corpus.classes == ["climbingup", "walking"] and len(windows) == 2
    assert windows.flatten(0, 1).unique(dim=0).tolist() == [pytest.approx([9.8, 0, 0, 0.5, 0, 0])]


def test_one_subject_keeps_every_class_in_training_and_na_is_no_class(tmp_path, caplog):
    rows = [("s", label, n / 50, n, label) for label in ("a", "b", "c", "NA") for n in range(30)]
    corpus = table(tmp_path / "a.csv", rows, "subject,label,time,x,recording")
    assert corpus.classes == ["a", "b", "c"] and corpus.splits["train"].labels.unique().tolist() == [0, 1, 2]
    assert "one subject" in caplog.text
