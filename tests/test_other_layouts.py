"""Data as archives, competitions and labelling tools hand it out."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import augenc
from augenc.experiments.first_config import first_table
from augenc.plugin.registry import Registry
from helpers import open_data

SAVED = {
    "as published": lambda text, separator: text,
    "semicolons": lambda text, separator: text.replace(separator, ";"),
    "a title": lambda text, separator: f"Export of 3 May\n\n{text}\n",
    "capitals": lambda text, separator: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
    "a separator at the end": lambda text, separator: (
        text.replace("\n", f"{separator}\n").rstrip("\n") + separator * (text[-1] != "\n")
    ),
    "windows": lambda text, separator: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.fixture(params=SAVED)
def save(request):
    def write(file, text, separator=","):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(SAVED[request.param](text, separator).encode())

    return write


def found(path, **given):
    """The `[data]` table that `init` would write, and its corpus."""
    table = first_table(path, given, Registry(), offline=True)["data"]
    return table, open_data(**table)


def labels_by_name(corpus):
    parts = corpus.splits.items()
    return {
        path.rpartition("/")[2]: (text, split)
        for split, part in parts
        for path, text in zip(part.paths, corpus.target.texts(part.labels), strict=True)
    }


def write_picture(file, number=0):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(number).integers(256, size=(16, 16, 3), dtype=np.uint8)).save(file)


def waves(count, steps=48, seed=0):
    rng, labels = np.random.default_rng(seed), 1 + np.arange(count) % 2
    return np.sin(labels[:, None] * np.arange(steps) / 4 + rng.uniform(0, 7, (count, 1))).round(4), labels


def series_in(samples):
    return [
        samples.reader.signal[key : key + length].numpy()
        for key, length in zip(samples.keys, samples.lengths, strict=True)
    ]


@pytest.mark.parametrize("place", ["first", "last"])
def test_rows_are_series_and_the_names_are_the_split(save, place, tmp_path):
    for seed, split in enumerate(["TRAIN", "TEST"]):
        x, labels = waves(20, seed=seed)
        table = pd.concat([pd.Series(labels), pd.DataFrame(x)][:: 1 if place == "first" else -1], axis=1)
        save(tmp_path / f"Waves_{split}.tsv", table.to_csv(sep="\t", header=False, index=False), "\t")
    table, corpus = found(tmp_path)
    assert (table["label_column"], corpus.classes, corpus.spec.sample_shape) == (place, ["1", "2"], (48, 1))
    np.testing.assert_allclose(np.array(series_in(corpus.splits["test"]))[..., 0], x, atol=1e-6)
    assert corpus.splits["test"].labels.tolist() == (labels - 1).tolist() and len(corpus.splits["train"]) == 20


def test_rows_may_differ_in_length_and_lack_values(tmp_path, caplog):
    x, labels = waves(20)
    rows = [
        [f"{label:.7e}", *map(str, own[: 20 + n])] + ["NaN"] * (n % 3)
        for n, (own, label) in enumerate(zip(x, labels, strict=True))
    ]
    rows[0][3] = "NaN"
    (tmp_path / "Old_TRAIN.txt").write_text("".join("  " + "  ".join(row) + "\n" for row in rows))
    corpus = open_data(**found(tmp_path)[0] | {"folds": 2})
    series = sorted((each for part in corpus.splits.values() for each in series_in(part)), key=len)
    assert corpus.classes == ["1", "2"] and list(map(len, series)) == list(range(20, 40))
    assert series[0][2, 0] == pytest.approx((x[0, 1] + x[0, 3]) / 2) and "1 series lack values" in caplog.text


def test_numbered_columns_are_the_steps_of_channels(save, tmp_path):
    x, labels = waves(24, 16)
    table = pd.DataFrame(np.c_[x, -x], columns=[f"{name}_{step}" for name in "xy" for step in range(16)])
    save(
        tmp_path / "a.csv",
        table.assign(subject=np.arange(24) // 4, activity=labels, split="train").sort_index(axis=1).to_csv(),
    )
    keys, corpus = found(tmp_path / "a.csv")
    assert (keys["kind"], keys["label_column"], len(set(corpus.splits["train"].subjects))) == ("series", "activity", 6)
    np.testing.assert_allclose(series_in(corpus.splits["train"]), np.stack([x, -x], axis=2), atol=1e-6)


def test_a_recording_of_many_channels_is_not_taken_for_rows_of_series(tmp_path):
    signals = np.sin(np.arange(600)[:, None] / 9 + np.random.default_rng(0).uniform(0, 7, 32))
    pd.DataFrame(signals).add_prefix("ch").to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(augenc.AugencError, match="source_rate"):
        found(tmp_path)


def test_rows_without_a_clear_label_are_asked_about(tmp_path):
    np.savetxt(tmp_path / "a.csv", waves(20)[0], delimiter=",")
    with pytest.raises(augenc.AugencError, match=r"data\.label_column"):
        found(tmp_path)
    assert found(tmp_path, label_column="")[1].spec.sample_shape == (48, 1)


@pytest.mark.parametrize(("header", "kind"), [("@classLabel true 1 2", "classes"), ("@TARGETLABEL TRUE", "number")])
def test_ts_files(header, kind, tmp_path):
    x, labels = waves(12)
    rows = [f"{','.join(map(str, own[n:]))}:{','.join(map(str, -own[n:]))}:{labels[n]}" for n, own in enumerate(x)]
    for split in "TRAIN", "TEST":
        (tmp_path / f"Waves_{split}.ts").write_text("\n".join(["# Waves", header, "@data", *rows, ""]))
    corpus = found(tmp_path)[1]
    assert corpus.target.kind == kind and corpus.target.texts(corpus.splits["test"].labels) == list(map(str, labels))
    np.testing.assert_allclose(series_in(corpus.splits["test"])[3], np.c_[x[3, 3:], -x[3, 3:]], atol=1e-6)
    (tmp_path / "Waves_TEST.ts").write_text("@timeStamps true\n@data\n(1,2),(3,4):1\n")
    with pytest.raises(augenc.AugencError, match="timeStamps are not read"):
        found(tmp_path)


def test_a_model_of_rows_answers_each_row_as_it_does_arrays(tmp_path):
    (x, labels), (new, truth) = waves(24), waves(6, seed=1)
    np.savetxt(tmp_path / "a.csv", np.c_[labels, x], delimiter=",")
    model = augenc.fit(tmp_path / "a.csv", tmp_path / "model", minutes=0.01, probe=True)
    wanted = [row["confidence"] for row in augenc.predict(model, new)]
    for name, table in {"labelled": np.c_[truth, new], "bare": new}.items():
        np.savetxt(file := tmp_path / f"{name}.csv", table, delimiter=",")
        rows = augenc.predict(model, file)
        assert [(row["path"], row["label"]) for row in rows] == [(f"{file}#{n + 1}", str(truth[n])) for n in range(6)]
        assert [row["confidence"] for row in rows] == pytest.approx(wanted, abs=1e-4)
    assert augenc.evaluate(model, data=tmp_path / "labelled.csv")["model"]["top1"] == 1


def test_ids_without_a_suffix_and_a_test_list_without_labels(save, tmp_path):
    for split, count in ("train", 20), ("test", 5):
        for n in range(count):
            write_picture(tmp_path / f"{split}_images/{n}.png", n + count)
    save(tmp_path / "train.csv", "id_code,grade\n" + "".join(f"{n},{n % 2}\n" for n in range(20)))
    save(tmp_path / "test.csv", "id_code\n" + "".join(f"{n}\n" for n in range(5)))
    save(tmp_path / "sample_submission.csv", "id_code,grade\n" + "".join(f"{n},0\n" for n in range(5)))
    table, corpus = found(tmp_path)
    assert {name: label for name, (label, _) in labels_by_name(corpus).items()} == {
        f"{n}.png": str(n % 2) for n in range(20)
    }
    assert table["label_column"] == "grade" and all("train_images" in item["path"] for item in corpus.items)


def test_an_id_that_names_two_files_is_asked_about(tmp_path):
    for n in range(12):
        write_picture(tmp_path / f"{['photos', 'masks'][n % 2]}/p{n // 2}.png", n)
    (tmp_path / "a.csv").write_text("id,label\n" + "".join(f"p{n},{n % 2}\n" for n in range(6)))
    with pytest.raises(augenc.AugencError, match=r"masks.*photos.*data\.root"):
        found(tmp_path / "a.csv")
    assert len(found(tmp_path / "a.csv", root=str(tmp_path / "photos"))[1].items) == 6


@pytest.mark.parametrize("has_several", [False, True])
def test_a_column_for_each_class_in_a_list_for_each_split(save, has_several, tmp_path):
    wanted = {}
    for folder, split, count in ("train", "train", 12), ("valid", "val", 3), ("test", "test", 3):
        lines = ["filename, red, green, blue"]
        for n in range(count):
            write_picture(tmp_path / folder / (name := f"{folder}{n}.jpg"), len(wanted))
            marks = np.eye(3, dtype=int)[n % 3] | [0, 0, has_several and n == 0]
            lines.append(", ".join([name, *map(str, marks)]))
            wanted[name] = ";".join(sorted(np.array(["red", "green", "blue"])[marks == 1])), split
        save(tmp_path / folder / "_classes.csv", "\n".join(lines))
    corpus = found(tmp_path)[1]
    assert str(corpus.target) == ("3 tags" if has_several else "3 classes") and labels_by_name(corpus) == wanted


@pytest.mark.parametrize("link", ["/data/upload/3/0a1b2c3d-{}", "/data/local-files/?d=shots/{}", "D:\\work\\shots\\{}"])
def test_a_labelling_tools_list_with_the_paths_of_its_server(save, link, tmp_path):
    lines = ["annotation_id,annotator,choice,created_at,id,image,lead_time"]
    for n in range(12):
        write_picture(tmp_path / "shots" / f"{n + 5}.jpg", n)
        lines.append(
            f"{n + 1},1,{['ok', 'torn'][n % 2]},2024-05-03T10:{n + 10}:00Z,{n + 4},{link.format(f'{n + 5}.jpg')},{n}.5"
        )
    save(tmp_path / "export.csv", "\n".join(lines))
    table, corpus = found(tmp_path)
    assert (table["path_column"], table["label_column"]) == ("image", "choice")
    assert {name: label for name, (label, _) in labels_by_name(corpus).items()} == {
        f"{n + 5}.jpg": ["ok", "torn"][n % 2] for n in range(12)
    }


def test_labels_in_the_names_of_pictures(tmp_path):
    for n in range(12):
        write_picture(tmp_path / "pets" / f"{['cat', 'Dog', 'cat', 'dog'][n % 4]}.{n}.jpg", n)
        write_picture(tmp_path / "cameras" / f"{['IMG', 'DSC'][n % 2]}_{n}.jpg", n)
        write_picture(tmp_path / "ages" / f"{n}_{20.5 + n}.png", n)
    assert sorted(name.lower() for name in found(tmp_path / "pets")[1].classes) == ["cat", "dog"]
    assert found(tmp_path / "cameras")[1].classes == []
    assert labels_by_name(found(tmp_path / "ages", label_from_path=r"_(.*)\.png")[1])["3_23.5.png"][0] == "23.5"
    (tmp_path / "a.csv").write_text(
        "path\n" + "".join(f"cameras/{file.name}\n" for file in (tmp_path / "cameras").iterdir())
    )
    assert open_data(kind="manifest", path=tmp_path / "a.csv", label_from_path="/(.*)_").classes == ["DSC", "IMG"]


def test_labels_in_the_names_of_recordings(tmp_path):
    for n in range(8):
        table = pd.DataFrame({"time": np.arange(300) / 50, "x": np.sin(np.arange(300) / (2 + n))})
        table.to_csv(tmp_path / f"{['walk', 'run'][n % 2]}_{n}.csv", index=False)
    assert found(tmp_path)[1].classes == ["run", "walk"]


def test_what_pillow_reads_is_read(tmp_path):
    suffixes = ["jpg", "jfif", "AVIF", "jp2", "tga", "pcx", "pnm", "qoi"]
    for n, suffix in enumerate(suffixes):
        write_picture(tmp_path / "ab"[n % 2] / f"{n}.{suffix}", n)
    corpus = open_data(kind="folder", path=tmp_path, size=16)
    assert (len(corpus.items), corpus.skipped) == (len(suffixes), [])


def test_mat_files_are_read_once_their_rate_is_given(tmp_path):
    for n in range(6):
        (folder := tmp_path / ["inner", "outer"][n % 2]).mkdir(exist_ok=True)
        wave = np.sin(np.arange(600) / (2 + n))
        savemat(
            folder / f"{n}.mat", {"drive_end": wave[:, None], "fan": np.stack([wave, -wave]), "rpm": 1797, "note": "x"}
        )
    with pytest.raises(augenc.AugencError, match=r"data\.source_rate"):
        found(tmp_path)
    corpus = found(tmp_path, source_rate=50, rate=50)[1]
    assert (corpus.classes, corpus.spec.channel_names) == (["inner", "outer"], ("drive_end", "fan_1", "fan_2"))
    np.testing.assert_allclose(corpus.pretraining.reader.signal[:600, 0], np.sin(np.arange(600) / 2), atol=1e-5)


def test_an_archive_is_to_be_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("red/0.png", b"")
    for path in tmp_path, tmp_path / "photos.zip":
        with pytest.raises(augenc.AugencError, match=r"photos\.zip is an archive\. Unpack it"):
            found(path)


@pytest.mark.slow
def test_a_model_finds_the_labels_of_further_files_where_its_own_were(tmp_path):
    for number in range(24):
        (folder := tmp_path / ["known", "new"][number >= 16]).mkdir(exist_ok=True)
        Image.new("L", (16, 16), level := number * 37 % 250).save(folder / f"{number}_{level / 10}kg.png")
    keys = {"data.label_from_path": "_(.*)kg"}
    model = augenc.fit(tmp_path / "known", tmp_path / "model", keys, minutes=0.01, offline=True, probe=True)
    scores = augenc.evaluate(model, data=tmp_path / "new")["model"]
    assert scores["samples"] == 8 and scores["r2"] > 0.9
