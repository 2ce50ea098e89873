"""New sensor files for a trained encoder: their own clock, the formats of the public sets, and how much is used."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import augenc
from augenc.config.models import DataChoice
from augenc.data.inputs import open_source
from augenc.data.opening import open_dataset
from augenc.modalities.sensor.opener import READING_KEYS
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry
from blinking import SPEEDS, swinging_table
from helpers import windows_of

STORED = Path(__file__).parent / "released" / "each_modality" / "sensor"
SPEC = InputSpec(modality="sensor", channels=2, channel_names=("front", "side"), rate=50, frames=100, hop=50)
TRAINED = {
    "no clock": {"source_rate": 50},
    "an ignored clock": {"source_rate": 50, "time_column": ""},
    "seconds": {"time_column": "time", "time_unit": "s", "separator": ";", "decimal": ","},
    "ms": {"time_column": "time", "time_unit": "ms", "source_rate": 50},
    "dates": {"time_column": "time", "time_format": "%d/%m/%Y %H:%M:%S.%f"},
}
CLOCKS = {
    "time_s": lambda t: t,
    "time (min)": lambda t: t / 60,
    "Elapsed [ms]": lambda t: t * 1e3,
    "time": lambda t: t * 1e3 + 1.7e12,
    "timestamp": lambda t: t,
    "logged": lambda t: (pd.Timestamp("2025-03-05") + pd.to_timedelta(t, "s")).strftime("%Y-%m-%d %H:%M:%S.%f"),
}


def table(path, name=None, clock=None, rate=100, hertz=2, seconds=6):
    frame = swinging_table(hertz, seconds, rate, np.random.default_rng(0))
    frame.assign(**{name: clock(np.arange(len(frame)) / rate)} if name else {}).to_csv(path, index=False)
    return path


def opened(path, trained, spec=SPEC, source_rate=None, time_unit=None):
    return open_source([path], spec, trained, source_rate, time_unit).read(spec)


def hertz_in(samples):
    return np.abs(np.fft.rfft(windows_of(samples)[0, :, 0])).argmax() / 2


@pytest.mark.slow
@pytest.mark.parametrize("trained", TRAINED)
def test_a_new_file_is_read_by_its_own_clock(tmp_path, trained):
    for name, clock in CLOCKS.items():
        if (name, trained) != ("timestamp", "an ignored clock"):
            assert hertz_in(opened(table(tmp_path / "a.csv", name, clock), TRAINED[trained])) == 2, name


@pytest.mark.parametrize(
    ("trained", "name", "clock", "wrong", "flag", "right"),
    [
        ("no clock", "t", lambda t: t, {}, "--time-unit", {"time_unit": "s"}),
        ("no clock", "packet", lambda t: t * 400, {}, "--source-rate", {"source_rate": 100}),
        ("no clock", "time_s", lambda t: t, {"source_rate": 50}, "--source-rate", {"source_rate": 100}),
        ("seconds", None, None, {}, "--source-rate", {"source_rate": 100}),
        ("seconds", "time_s", lambda t: t, {"time_unit": "ms"}, "--time-unit", {"time_unit": "s"}),
        ("seconds", "time", lambda t: t, {"time_unit": "ms"}, "--time-unit", {}),
        ("seconds", "time", lambda t: t / 60, {}, "--time-unit", {"time_unit": "min"}),
    ],
)
def test_a_clock_that_is_unclear_or_contradicted_is_refused(tmp_path, trained, name, clock, wrong, flag, right):
    path = table(tmp_path / "a.csv", name, clock, seconds=10)
    with pytest.raises(augenc.AugencError, match=flag):
        opened(path, TRAINED[trained], **wrong)
    assert hertz_in(opened(path, TRAINED[trained], **right)) == 2


@pytest.mark.parametrize(
    ("trained", "name", "clock"),
    [
        (TRAINED["no clock"], "sample", lambda t: (t * 50).round()),
        (TRAINED["an ignored clock"], "time", lambda t: (t * 50).round()),
        ({"time_column": "time_s", "time_unit": "ms"}, "time_s", lambda t: t * 1e3),
        (TRAINED["ms"], "time", lambda t: t),
        (TRAINED["seconds"], "time", lambda t: t * 1e3),
    ],
)
def test_counters_a_corrected_header_and_another_unit(tmp_path, trained, name, clock):
    assert hertz_in(opened(table(tmp_path / "a.csv", name, clock, rate=50), trained)) == 2


@pytest.mark.parametrize("name", ["time_s", "time (min)"])
def test_a_released_model_and_run_use_the_clock_too(tmp_path, name):
    files = [table(tmp_path / f"{label}.csv", name, CLOCKS[name], hertz=hertz) for label, hertz in SPEEDS.items()]
    assert [row["label"] for row in augenc.predict(STORED / "model", files)] == list(SPEEDS)
    spans = augenc.predict(STORED / "model", files, timeline=True)
    assert [(row["label"], round(row["end"])) for row in spans] == [(label, 6) for label in SPEEDS]
    assert augenc.embed(STORED / "run", files[0], per_window=True)["starts"].max() == pytest.approx(4, abs=0.5)


def test_the_training_files_pattern_for_sensors_is_only_a_hint(tmp_path):
    spec = SPEC.model_copy(update={"channel_names": ("acc:front", "gyro:front")})
    trained = TRAINED["seconds"] | {"sensor_from_path": "(acc|gyro)"}
    (tmp_path / "pair").mkdir()
    files = {name: table(tmp_path / "pair" / f"{name}.csv", "time", lambda t: t) for name in ("acc", "gyro")}
    long = pd.concat(pd.read_csv(file).assign(sensor=name) for name, file in files.items())
    long.sort_values("time", kind="stable").to_csv(tmp_path / "long.csv", index=False)
    pair, one_table = (windows_of(opened(tmp_path / name, trained, spec)) for name in ("pair", "long.csv"))
    np.testing.assert_allclose(one_table, pair)


def test_a_row_says_how_much_of_a_patchy_file_was_used(tmp_path):
    frame = pd.read_csv(clean := table(tmp_path / "clean.csv", "time", lambda t: t, rate=50, seconds=100))
    frame.loc[(frame.index >= 300) & (frame.index % 50 < 25), "side"] = np.nan
    frame.to_csv(tmp_path / "patchy.csv", index=False)
    whole, patchy = augenc.predict(STORED / "model", [clean, tmp_path / "patchy.csv"])
    assert whole.get("used", 1) == 1 and patchy["used"] == pytest.approx(0.06, abs=0.005)


def write_public(kind, root):
    """One recording of 3 s in the set's own layout. Returns a file of it."""
    values, times = np.random.default_rng(0).normal(size=(300, 6)).round(3), np.arange(300) / 100

    def at(name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        return root / name

    if kind == "motionsense":
        names = [f"{sensor}.{axis}" for sensor in ("gravity", "rotationRate", "userAcceleration") for axis in "xyz"]
        pd.DataFrame(np.c_[values, values[:, :3] / 2], columns=names).to_csv(file := at("wlk_7/sub_1.csv"))
        at("subjects.csv").write_text("code,weight\n1,70\n")
    elif kind == "uci_hapt":
        np.savetxt(at("acc_exp01_user01.txt"), values[:, :3])
        np.savetxt(file := at("gyro_exp01_user01.txt"), values[:, 3:])
        at("labels.txt").write_text("1 1 1 1 300\n")
    elif kind == "kuhar":
        np.savetxt(file := at("0.Stand/1001_A_1.csv"), np.c_[times, values[:, :3], times, values[:, 3:]], delimiter=",")
    elif kind == "usc_had":
        savemat(file := at("Subject1/a1t1.mat"), {"sensor_readings": values})
    for sensor, part in zip(("acc", "Gyroscope"), np.hsplit(values, 2), strict=True) if "realworld" in kind else ():
        frame = pd.DataFrame(np.c_[1.4e12 + times * 1e3, part], columns=["attr_time", "attr_x", "attr_y", "attr_z"])
        texts = {
            f"{sensor}_walking_{place}.csv": (frame + n).to_csv(index_label="id")
            for n, place in enumerate(("head", "waist"))
        }
        if kind.endswith("zip"):
            with zipfile.ZipFile(file := at(f"proband1/{sensor[:3].lower()}_walking_csv.zip"), "w") as archive:
                for name, text in texts.items():
                    archive.writestr(name, text)
        else:
            for name, text in reversed(texts.items()):
                (file := at(f"proband1/{sensor[:3].lower()}_walking_csv/{name}")).write_text(text)
    return file


@pytest.mark.parametrize("kind", ["motionsense", "uci_hapt", "kuhar", "usc_had", "realworld", "realworld zip"])
def test_a_model_of_a_public_set_reads_its_files_as_in_training(tmp_path, kind):
    file, keys = write_public(kind, tmp_path / "set"), {"position": "head"} if "realworld" in kind else {}
    data = open_dataset(Registry(), DataChoice(kind=kind.split()[0], path=tmp_path / "set", cache_gb=0, **keys))
    spec, trained = data.spec(), {key: value for key, value in data.options if key in READING_KEYS}
    expected, (segment,) = windows_of(data.open().splits["train"]), data.resampled.segments
    pd.DataFrame(segment.signal, columns=spec.channel_names).to_csv(tmp_path / "plain.csv", index=False)
    for path in (file, tmp_path / "set", tmp_path / "plain.csv"):
        np.testing.assert_allclose(windows_of(opened(path, trained, spec, source_rate=50)), expected, atol=1e-5)


def test_a_model_of_tables_converts_no_units(tmp_path):
    spec = SPEC.model_copy(
        update={"channels": 6, "channel_names": tuple(f"{s}_{a}" for s in ("acc", "gyro") for a in "xyz")}
    )
    with pytest.raises(augenc.AugencError, match="no column 'acc_x'"):
        opened(write_public("motionsense", tmp_path), TRAINED["no clock"] | {"time_column": None}, spec)
