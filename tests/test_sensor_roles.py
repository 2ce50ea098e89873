"""What the columns and paths of tables stand for: labels, subjects, sensors and devices."""

import time
from itertools import chain, product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import augenc
from augenc.data.opening import with_guesses
from augenc.modalities.sensor.table import SensorTable, TableOptions
from augenc.plugin.registry import Registry

RNG = np.random.default_rng(0)


def take(rows=120, **more):
    return pd.DataFrame({"time": np.arange(rows) / 50, "x": RNG.normal(size=rows).round(3), **more})


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}[path.suffix](path, index=False)
    return path


def dataset(path, **options):
    return with_guesses(SensorTable(TableOptions(path=path, cache_gb=0, **options), Registry()))


def initial(path):
    """The keys that `init` writes for reading."""
    suggested = SensorTable(TableOptions(path=path), Registry()).suggested_keys()
    return {key: value for key, (value, comment) in suggested.items() if comment}


def subjects_by_split(corpus):
    return [set(samples.subjects) for samples in corpus.splits.values()]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("names", [["1.1", "1.10"], ["007", "1e3"], ["true", "false"]])
def test_labels_and_subjects_stay_text(tmp_path, suffix, names):
    frame = pd.concat([take(60, label=name, subject=name) for name in names])
    recordings = dataset(save(frame, tmp_path / f"a{suffix}")).recordings()
    assert [(each.subject, *set(each.labels)) for each in recordings] == [(name, name) for name in names]


def test_one_person_stays_one_however_a_file_writes_the_number(tmp_path):
    for number, subject in enumerate(["01", "1", "1.0", "10"]):
        save(take(label="a", subject=subject), tmp_path / f"{number}.csv")
    assert [each.subject for each in dataset(tmp_path).recordings()] == ["01", "01", "01", "10"]


def test_parquet_integers_beside_a_null_stay_integers(tmp_path):
    big = 2**53
    columns = dict(take(150)) | {"label": [big] * 60 + [None] * 30 + [big + 1] * 60, "subject": [7] * 150}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert dataset(tmp_path).open().classes == [str(big), str(big + 1)]


def test_tabs_colour_codes_case_and_a_mark_for_no_label_add_no_class(tmp_path):
    labels = ["walk", "walk", "walk\t", "\x1b[31mwalk\x1b[0m", "Walk", "sit down", "sit down", "sit\tdown", "-1"]
    frame = take(60 * len(labels), label=np.repeat(labels, 60), subject="ann")
    assert dataset(save(frame, tmp_path / "a.csv"), unlabelled=-1).open().classes == ["sit down", "walk"]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ([f"{label}/{n}" for label in ("sit", "walk") for n in range(5)], ["sit", "walk"]),
        ([f"all/{label}/rec{n}" for label in ("class_0", "class_1") for n in range(5)], ["class_0", "class_1"]),
        ([f"{label}/{n}" for label in ("bus", "car", "train") for n in range(3)], ["bus", "car", "train"]),
        ([f"{label}/{n}" for label in ("invalid", "valid") for n in range(3)], ["invalid", "valid"]),
        (["test/Sit/1", "test/Walk/1", "train/sit/2", "train/walk/2"], ["Sit", "Walk"]),
        ([f"s{n}/{label}/1" for label in ("sit", "walk") for n in range(3)], ["sit", "walk"]),
    ],
)
def test_folders_are_classes(tmp_path, names, classes):
    for name in names:
        save(take(), tmp_path / f"{name}.csv")
    for keys in ({}, initial(tmp_path)):
        corpus = dataset(tmp_path, **keys).open()
        assert corpus.classes == classes
        assert all(len(corpus.splits[split].labels.unique()) == len(classes) for split in ("train", "test"))


@pytest.mark.parametrize(
    "names",
    [
        ["train/1", "train/2", "test/3"],
        ["user1/1", "user1/2", "user2/1"],
        ["2025-01-01/1", "2025-01-01/2", "2025-01-02/1"],
        ["run1/a", "run2/a"],
    ],
)
def test_folders_of_splits_subjects_and_sessions_are_no_classes(tmp_path, names):
    for name in names:
        save(take(), tmp_path / f"{name}.csv")
    assert dataset(tmp_path).open().classes == []


def test_numbered_folders_of_named_files_are_asked_about(tmp_path):
    for folder, name in product("12", ("sit", "walk")):
        save(take(), tmp_path / folder / f"{name}.csv")
    with pytest.raises(augenc.AugencError, match=r"data\.label_from_path"):
        dataset(tmp_path).open()
    assert dataset(tmp_path, label_from_path="").open().classes == []


def test_files_are_no_subjects_but_stay_whole(tmp_path):
    for label, number in product(("sit", "walk"), range(4)):
        save(pd.concat([take(), take()]), tmp_path / label / f"{number}.csv")
    splits = dataset(tmp_path).open().splits
    assert set(splits["train"].subjects) == {""} and (splits["train"].groups == splits["train"].paths).all()
    assert len(set(splits["test"].paths)) == 2 and not set(splits["test"].paths) & set(splits["train"].paths)


@pytest.mark.parametrize(
    ("column", "name"), [("patient_id", lambda n: 1001 + 7 * n), ("actor", "abcdefgh".__getitem__)]
)
@pytest.mark.parametrize(
    "layout",
    [
        "one table",
        "one clock",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("a file each", "a file per take", "class folders")),
    ],
)
def test_a_column_that_groups_the_rows_is_the_subject(tmp_path, column, name, layout):
    takes = {(n, label): take(label=label, **{column: name(n)}) for n in range(8) for label in ("sit", "walk")}
    if layout.startswith("one"):
        frame = pd.concat(takes.values())
        save(frame.assign(time=np.arange(len(frame)) / 50) if layout == "one clock" else frame, tmp_path / "a.csv")
    for n in range(8) if layout == "a file each" else ():
        save(pd.concat([takes[n, "sit"], takes[n, "walk"]]), tmp_path / f"{n}.csv")
    for number, ((_, label), frame) in enumerate(takes.items()):
        if layout == "a file per take":
            save(frame, tmp_path / f"{number}.csv")
        elif layout == "class folders":
            save(frame.drop(columns="label"), tmp_path / label / f"{number}.csv")
    assert initial(tmp_path)["subject_column"] == column
    corpus = dataset(tmp_path).open()
    assert corpus.spec.channel_names == ("x",)
    assert sorted(chain(*subjects_by_split(corpus))) == sorted(str(name(n)) for n in range(8))


def test_of_several_grouping_columns_the_user_chooses_and_none_is_a_channel(tmp_path):
    takes = product(range(6), ("sit", "walk"), (1, 2))
    path = save(pd.concat(take(label=label, group=n, trial=t) for n, label, t in takes), tmp_path / "a.csv")
    with pytest.raises(augenc.AugencError, match=r"subject_column = 'group'.*\n.*subject_column = 'trial'"):
        dataset(path).open()
    assert dataset(path, subject_column="group").channel_names() == ("x",)


def test_a_slow_reading_in_whole_numbers_stays_a_channel(tmp_path):
    for number in range(4):
        pulse = np.repeat(RNG.integers(70, 75, 12), 50)
        save(take(600, pulse=pulse, label=np.repeat(["sit", "walk"], 300)), tmp_path / f"{number}.csv")
    assert dataset(tmp_path).channel_names() == ("x", "pulse")


def test_people_recorded_at_the_same_time_are_no_sensors(tmp_path):
    people = [take(240, cow=f"c{n}", label=np.repeat(np.roll(["lie", "eat"], n), 120)) for n in range(4)]
    keys = initial(save(pd.concat(people).sort_values("time", kind="stable"), tmp_path / "a.csv"))
    assert (keys["subject_column"], keys["channels"]) == ("cow", ["x"])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{label}/s{n}.csv", "{label}/q{n}_{t}.csv", "{label}_q{n}_{t}.csv"])
def test_a_part_of_the_names_that_groups_files_is_the_subject(tmp_path, form):
    for label, n, t in product(("sit", "walk"), range(1, 8), (1, 2)):
        save(take(**{} if "/" in form else {"label": label}), tmp_path / form.format(label=label, n=n, t=t))
    assert [len(subjects) for subjects in subjects_by_split(dataset(tmp_path).open())] == [5, 1, 1]


def long_table(devices, sensors, names=("unit", "kind"), stagger=0.0):
    """Each device and sensor has a level of its own: 10 times the device's place, plus the sensor's."""
    parts = []
    for (d, device), (s, sensor) in product(enumerate(devices), enumerate(sensors)):
        part = take(100, **{names[0]: device, names[1]: sensor})
        parts.append(part.assign(time=part.time + stagger * len(parts), x=10 * d + s + part.x / 20))
    return pd.concat(parts).sort_values("time", kind="stable")


@pytest.mark.parametrize(
    ("devices", "sensors", "names", "stagger"),
    [
        (range(1, 6), ["acc", "gyro"], ("device", "sensor"), 0),
        (range(1, 6), ["acc", "gyro"], ("unit", "kind"), 0.002),
        (range(11, 23), [1, 2], ("node", "type"), 0),
        (["aa:01", "aa:02"], ["acc", "gyro", "mag"], ("mac", "what"), 0),
    ],
)
def test_each_device_and_sensor_gets_its_own_channel(tmp_path, devices, sensors, names, stagger):
    path = save(long_table(devices, sensors, names, stagger), tmp_path / "a.csv")
    levels = [10 * d + s for d in range(len(devices)) for s in range(len(sensors))]
    for keys in ({}, initial(path)):
        (segment,) = dataset(path, **keys).resampled.segments
        np.testing.assert_allclose(segment.signal - levels, 0, atol=0.3)


def test_a_file_per_sensor_may_hold_several_devices(tmp_path):
    for sensor, rows in long_table([1, 2], ["acc", "gyro"]).groupby("kind"):
        save(rows.drop(columns="kind"), tmp_path / f"{sensor}.csv")
    data = dataset(tmp_path, **initial(tmp_path))
    assert data.channel_names() == ("acc/1:x", "acc/2:x", "gyro/1:x", "gyro/2:x")
    np.testing.assert_allclose(data.resampled.segments[0].signal - [0, 10, 1, 11], 0, atol=0.3)


@pytest.mark.parametrize("given", [{"sensor_column": "kind"}, {"channels": ["x"]}, {}])
def test_devices_are_never_mixed_without_a_question(tmp_path, given):
    frame = long_table(range(5), ["acc", "gyro"])
    frame = frame if given else frame.assign(x=RNG.normal(size=len(frame)))  # alike, so the numbers may be anything
    with pytest.raises(augenc.AugencError, match=r'sensor_column = \["unit", "kind"\]'):
        dataset(save(frame, tmp_path / "a.csv"), **given).open()


def test_the_place_of_a_row_in_its_packet_is_no_device(tmp_path):
    rows = np.arange(600)
    frame = pd.DataFrame({"time": rows // 3 * 0.06, "place": rows % 3, "x": np.sin(rows / 9)})
    assert "sensor_column" not in initial(save(frame, tmp_path / "a.csv"))


@pytest.mark.slow
def test_a_table_of_2000_columns_is_surveyed_in_proportion(tmp_path):
    def seconds(width):
        frame = pd.DataFrame(RNG.normal(size=(40, width)).round(2)).add_prefix("c").assign(time=np.arange(40) / 50)
        path, began = save(frame, tmp_path / "a.csv"), time.process_time()
        assert len(initial(path)["channels"]) == width
        return time.process_time() - began

    assert seconds(2000) < 3 * 20 * seconds(100)
