"""Tables as devices export them: a tone keeps its pitch and amplitude, or the refusal names the option."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import augenc
from augenc import table_columns
from augenc.data.opening import with_guesses
from augenc.modalities.sensor.recipe import sensor_recipe
from augenc.modalities.sensor.table import SensorTable, TableOptions
from augenc.plugin.registry import Registry
from augenc.setup import sensor_samples

MIDNIGHT = pd.Timestamp("2025-03-05")


def tone(hertz=2, rate=50, seconds=8, **more):
    times = np.arange(round(rate * seconds)) / rate
    axes = {axis: np.sin(2 * np.pi * hertz * times + turn).round(4) for turn, axis in enumerate("xyz")}
    return pd.DataFrame({"time": times, **axes, **more})


def save(frame, path, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False, **how)
    return path


def dataset(path, guessed=None, **options):
    return with_guesses(SensorTable(TableOptions(path=path, **options), Registry()), guessed)


def initial(path, **given):
    """The keys that `init` writes."""
    bare = SensorTable(TableOptions(path=path, **given), Registry())
    keys = {key: value for key, (value, comment) in bare.suggested_keys().items() if comment}
    return {**keys, **sensor_recipe(bare.with_keys(keys), given, "cpu").data, **given}


def signal_of(path, **options):
    (segment,) = dataset(path, **options).resampled.segments
    return np.asarray(segment.signal)


def assert_tone(values, rate, hertz, seconds):
    assert len(values) / rate == pytest.approx(seconds, rel=0.02)
    spectrum = np.abs(np.fft.rfft(values, 16 * len(values)))
    assert spectrum.argmax() * rate / (16 * len(values)) == pytest.approx(hertz, rel=0.02)
    assert values.std() * 2**0.5 == pytest.approx(1, abs=0.06)


def dates(times, form, digits=None):
    return (MIDNIGHT + pd.to_timedelta(times - 4, "s")).dt.strftime(form).str[:digits]


CLOCKS = {
    "seconds": lambda t: ("time", t),
    "ms": lambda t: ("time", (t * 1e3).round()),
    "us in the header": lambda t: ("Elapsed [us]", (t * 1e6).round()),
    "minutes in the header": lambda t: ("Time (min)", t / 60),
    "ns since boot": lambda t: ("uptime", (t * 1e9).astype(int) + 41 * 10**12),
    "epoch ms": lambda t: ("when", (t * 1e3).round().astype(int) + 1_700_000_000_000),
    "serial dates": lambda t: ("timestamp", 45_000.5 + t / 86_400),
    "zone offset": lambda t: ("logged", dates(t, "%Y-%m-%dT%H:%M:%S.%f+02:00")),
    "zone name": lambda t: ("time", dates(t, "%Y-%m-%d %H:%M:%S.%f CEST")),
    "day first": lambda t: ("time", dates(t, "%d.%m.%Y %H:%M:%S.%f", -3)),
    "month first": lambda t: ("time", dates(t, "%m/%d/%Y %I:%M:%S.%f %p")),
    "time of day": lambda t: ("time", dates(t, "%H:%M:%S:%f", -3)),
}


def edited(change, name="a.csv", **how):
    def write(frame, folder):
        (folder / name).write_text(change(frame.to_csv(index=False, lineterminator="\n", **how)), encoding="utf-8")

    return write


FORMATS = {
    "decimal commas": edited(str, sep=";", decimal=","),
    "spaces": edited(str, "a.txt", sep=" "),
    "no header": edited(str, header=False),
    "comments": edited(lambda text: "# a logger\n" + text.replace("\n", "\n# paused, briefly\n", 3)),
    "row ends": edited(lambda text: text.replace("\n", ";\n").replace(";", "", 1)),
    "units": edited(lambda text: text.replace("\n", "\n-,g,g,g\n", 1)),
    "preamble": edited(lambda text: "".join(f"% note {n}; with, separators\n" for n in range(63)) + text),
    "gzip": lambda frame, folder: frame.to_csv(folder / "a.csv.gz", index=False),
    "parquet": lambda frame, folder: frame.to_parquet(folder / "a.parquet"),
    "workbook": lambda frame, folder: frame.to_excel(folder / "a.xlsx", index=False),
}


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "clock"), list(enumerate([*CLOCKS, *CLOCKS])))
def test_a_tone_survives_any_clock_and_format(tmp_path, monkeypatch, seed, clock):
    monkeypatch.setattr(table_columns, "CHUNK_ROWS", 150)
    rng = np.random.default_rng(seed)
    rate, hertz, form = rng.choice([20, 32, 50, 100]), rng.uniform(1, 3), list(FORMATS)[seed % len(FORMATS)]
    frame = tone(hertz, rate)
    frame.insert(0, *CLOCKS[clock](frame.pop("time")))
    FORMATS[form](frame, tmp_path)
    given = {"time_unit": "min"} if (clock, form) == ("minutes in the header", "no header") else {}
    keys = initial(next(tmp_path.iterdir()), **given)
    signal = signal_of(tmp_path, **keys)
    assert signal.shape[1] == 3
    assert_tone(signal[:, 0], keys["rate"], hertz, 8)


def test_arrays_and_typed_dates(tmp_path):
    np.save(tmp_path / "a.npy", tone().to_numpy()[:, 1:])
    assert_tone(signal_of(tmp_path / "a.npy", source_rate=50)[:, 0], 50, 2, 8)
    frame = tone()
    frame.set_index(MIDNIGHT + pd.to_timedelta(frame.pop("time"), "s").rename(None)).to_parquet(tmp_path / "a.parquet")
    assert_tone(signal_of(tmp_path / "a.parquet")[:, 0], 50, 2, 8)


@pytest.mark.parametrize(("hertz", "rate", "stamps_per_second"), [(20, 100, 25), (2, 12.5, 1)])
def test_rows_that_share_a_stamp_are_all_used(tmp_path, hertz, rate, stamps_per_second):
    frame = tone(hertz, rate, 60)
    frame["time"] = np.floor(frame.time * stamps_per_second + 1e-6) / stamps_per_second
    assert_tone(signal_of(save(frame, tmp_path / "a.csv"), rate=rate, source_rate=rate)[:, 0], rate, hertz, 60)


def test_an_unclear_unit_is_asked_for(tmp_path):
    path = save(tone().assign(time=np.arange(400)), tmp_path / "a.csv")
    with pytest.raises(augenc.AugencError, match=r"data\.time_unit"):
        initial(path)
    assert initial(path, time_unit="s")["rate"] == 1


def test_counters_clocks_and_codes_are_no_channels(tmp_path, caplog):
    rng, n = np.random.default_rng(0), np.arange(6000)
    frame = pd.DataFrame({"subject": n // 2000, "label": np.where(n % 2000 < 1000, "sit", "walk"), "time": n / 50})
    extras = {"a": (frame.label == "sit") * 7, "b": n % 256, "c": n * 20 + rng.normal(size=6000), "d": n // 2000 * 1.5}
    frame = frame.assign(**extras, e=n // 4, x=rng.normal(size=6000), button=rng.integers(0, 2, 6000))
    assert dataset(save(frame, tmp_path / "a.csv")).channel_names() == ("x", "button")
    assert "a (follows from the label), b (a counter or a clock)" in caplog.text


@pytest.mark.parametrize("shape", ["files", "long", "numbered", "wide"])
def test_several_sensors_are_one_recording(tmp_path, shape):
    acc, gyro = tone(2, 100), tone(5, 100)
    if shape == "files":
        save(acc, tmp_path / "Accelerometer.csv"), save(gyro, tmp_path / "Gyroscope.csv")
        (tmp_path / "Metadata.csv").write_text("version,device name\n3,phone\n")
    else:
        kinds = (1, 2) if shape == "numbered" else ("acc", "gyro")
        parts = [acc.assign(what=kinds[0]), gyro.assign(what=kinds[1])]
        parts = [acc, gyro.set_axis(["time", "u", "v", "w"], axis=1)] if shape == "wide" else parts
        save(pd.concat(parts).sort_values("time", kind="stable"), tmp_path / "a.csv")
    signal = signal_of(tmp_path, **initial(tmp_path))
    assert signal.shape[1] == 6
    assert_tone(signal[:, 0], 50, 2, 8)
    assert_tone(signal[:, 3], 50, 5, 8)


def test_a_slow_channel_costs_the_others_nothing(tmp_path):
    frame = tone(7, 100, 20)
    frame.insert(1, "pulse", np.where(frame.index % 11, np.nan, 90 + frame.index // 600))
    signal = signal_of(save(frame, tmp_path / "a.csv"), rate=100)
    np.testing.assert_allclose(signal[:1980, 1], frame.x[:1980], atol=1e-3)
    assert (signal[:, 0].min(), signal[:, 0].max()) == (90, 93)


def test_paths_give_split_label_and_subject(tmp_path):
    for name in ("Train_set/sit/p01", "Train_set/walk/p1", "test/sit/p02"):
        save(tone(), tmp_path / f"{name}.csv")
    recordings = dataset(tmp_path, label_from_path="([^/]+)/p", subject_from_path=r"p(\d+)").recordings()
    expected = [("train", "sit", "01"), ("train", "walk", "01"), ("test", "sit", "02")]
    assert sorted((r.split, r.labels, r.subject) for r in recordings) == sorted(expected)


def test_bad_files_in_a_folder_are_skipped_by_name(tmp_path):
    for name in "abc":
        text = save(tone(), tmp_path / f"{name}.csv").read_text()
    (tmp_path / "cell.csv").write_text(text.replace("\n0.1,", "\n0.1,x"))
    (tmp_path / "cut.csv.gz").write_bytes(save(tone(), tmp_path / "cut.csv.gz").read_bytes()[:500])
    (tmp_path / "other.edf").write_bytes(b"\xff")
    cell, cut, other = sorted(dataset(tmp_path).open().skipped, key=lambda skipped: skipped.path)
    assert "line 7" in cell.reason and "ended before" in cut.reason and ".edf files are not read" in other.reason
    with pytest.raises(augenc.AugencError, match=r"\.edf files are not read"):
        dataset(tmp_path / "other.edf").open()


def test_another_encoding_is_an_option(tmp_path):
    path = save(tone().rename(columns={"x": "x °"}), tmp_path / "a.csv", encoding="cp1252")
    with pytest.raises(augenc.AugencError, match=r"data\.encoding"):
        signal_of(path)
    assert dataset(path, encoding="cp1252").channel_names() == ("x_°", "y", "z")


def test_with_stored_guesses_and_a_cache_no_table_is_opened_again(tmp_path, monkeypatch):
    for label in ("sit", "walk"):
        save(tone().assign(time=np.arange(400) * 20), tmp_path / label / "a.csv", sep=";")
    first = dataset(tmp_path)
    assert {"separator": ";", "time_unit": "ms", "channels": ["x", "y", "z"]}.items() <= first.guessed.items()
    assert first.open().classes == ["sit", "walk"]
    monkeypatch.setattr(sensor_samples, "sample_table", None)
    assert dataset(tmp_path, first.guessed).open().classes == ["sit", "walk"]


def test_the_format_of_the_sampled_files_is_not_forced_on_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(sensor_samples, "SAMPLED_FILES", 2)
    for name in "ac":
        save(tone(), tmp_path / f"{name}.csv", sep=";")
    save(tone().assign(time=np.arange(400) * 20), tmp_path / "b.csv")
    assert [len(segment.signal) for segment in dataset(tmp_path).resampled.segments] == [400] * 3


def test_init_writes_what_it_found(tmp_path):
    frame = tone(seconds=20, activity="sit", user="ann").assign(time=np.arange(1000) * 20)
    config = augenc.init(save(frame, tmp_path / "a.csv", sep=";"), tmp_path / "c.toml", minutes=0.01)
    expected = {"separator": ";", "time_unit": "ms", "label_column": "activity", "subject_column": "user", "rate": 50}
    assert expected.items() <= tomllib.loads(config.read_text(encoding="utf-8"))["data"].items()


@pytest.mark.slow
def test_patterns_for_paths_survive_a_config(tmp_path):
    for number, name in enumerate(f"{label}/{who}" for label in ("sit", "walk") for who in ("ann", "bob", "cy")):
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        save(tone(2 + number, seconds=20), folder / "Accelerometer.csv")
        save(tone(9 + number, seconds=20), folder / "Gyroscope.csv")
    patterns = ["data.label_from_path=^([a-z]+)/", "data.subject_from_path=/([a-z]+)/"]
    found = augenc.inspect(augenc.init(tmp_path / "data", tmp_path / "c.toml", patterns, minutes=0.01))
    assert (found["classes"], found["input"], found["skipped"]) == (["sit", "walk"], [100, 6], [])
    assert found["splits"]["train"] == 2 * found["splits"]["test"]


@pytest.mark.slow
def test_noise_beside_a_code_of_the_label_scores_at_chance(tmp_path):
    rng, n = np.random.default_rng(0), np.arange(60_000)
    frame = pd.DataFrame({"subject": n // 6000, "label": np.where(n % 6000 < 3000, "sit", "walk"), "time": n / 50})
    frame = frame.assign(activity_id=n % 6000 // 3000, **dict(zip("xyz", rng.normal(size=(3, len(n))), strict=True)))
    config = augenc.init(save(frame, tmp_path / "a.csv"), tmp_path / "c.toml", minutes=0.01)
    run = augenc.pretrain(config, tmp_path / "run", ["train.steps=2"])
    assert augenc.evaluate(run, ["linear"], baseline=False)["linear"]["top1"] == pytest.approx(0.5, abs=0.12)
