import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import augenc
from helpers import losses, small_sensor_config

RNG = np.random.default_rng(0)
LABELS, SUBJECTS = np.arange(40) % 2, np.arange(40) // 4
SERIES = RNG.normal(size=(40, 30, 3)) + 3 * LABELS[:, None, None]
PICTURES = (RNG.integers(0, 90, (40, 12, 16, 3)) + 150 * LABELS[:, None, None, None]).astype(np.uint8)
TRAIN = {"train": {"steps": 2, "batch_size": 8, "log_every": 1, "precision": "fp32"}}
SENSOR = TRAIN | {"augmentations": [{"name": "noise"}], "backbone": {"name": "resnet1d", "width": 4}}
PIXELS = TRAIN | {"augmentations": [{"name": "crop"}]}


def series(x=SERIES, labels=LABELS, **more):
    return augenc.from_arrays(x, labels=labels, subjects=SUBJECTS, **{"modality": "sensor", "rate": 50} | more)


@pytest.fixture(scope="module")
def array_run(tmp_path_factory):
    return augenc.pretrain(SENSOR, tmp_path_factory.mktemp("run"), data=series())


def test_a_series_is_scored_once_and_subjects_stay_apart(array_run):
    confusion = augenc.evaluate(array_run, ["confusion"], data=series(), baseline=False)["confusion"]
    # Two test subjects are too few, so every series is scored, in folds.
    assert (confusion["classes"], np.sum(confusion["matrix"], axis=1).tolist()) == (["0", "1"], [20, 20])
    assert np.trace(confusion["matrix"]) >= 30
    splits = [augenc.load_split(array_run, name, data=series()) for name in ("train", "val", "test")]
    assert [len(set(split.subjects)) for split in splits] == [7, 1, 2]
    rows = np.isin(SUBJECTS.astype(str), splits[2].subjects)
    np.testing.assert_allclose(splits[2].inputs, SERIES[rows], atol=1e-6)
    assert splits[2].labels.tolist() == LABELS[rows].tolist()


def test_embedding_equals_the_encoder_and_pads_with_the_last_value(array_run):
    encoder, short = augenc.load(array_run), SERIES[0, :20]
    np.testing.assert_allclose(augenc.embed(array_run, SERIES)["features"], encoder(SERIES).detach(), atol=1e-5)
    padded = np.pad(short, ((0, 10), (0, 0)), mode="edge")
    np.testing.assert_allclose(augenc.embed(array_run, [short])["features"], encoder(padded[None]).detach(), atol=1e-5)


def test_arrays_at_another_rate_are_resampled_to_the_runs(array_run):
    tone = lambda rate: np.tile(np.sin(2 * np.pi * 3 * np.arange(0.6 * rate) / rate)[:, None], (40, 1, 3))  # noqa: E731
    inputs = augenc.load_split(array_run, "test", data=series(tone(200), rate=200)).inputs
    np.testing.assert_allclose(inputs[0], tone(50)[0], atol=0.06)


def test_embed_resamples_bare_arrays_from_their_source_rate(array_run):
    bare = augenc.embed(array_run, SERIES, source_rate=100)["features"]
    np.testing.assert_array_equal(bare, augenc.embed(array_run, series(rate=100))["features"])
    assert not np.allclose(bare, augenc.embed(array_run, SERIES)["features"])


def test_a_run_on_grey_arrays_reads_files_in_grey(tmp_path):
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    data = augenc.from_arrays(PICTURES[..., 0], modality="image")
    run = augenc.pretrain(PIXELS, tmp_path / "run", data=data, backbone=net)
    Image.fromarray(PICTURES[0, ..., 0]).save(tmp_path / "grey.png")
    as_file, as_array = (augenc.embed(run, x)["features"] for x in (tmp_path / "grey.png", PICTURES[:1, ..., 0]))
    np.testing.assert_allclose(as_file, as_array, atol=1e-5)


def test_a_run_on_arrays_is_scored_on_files(tmp_path):
    for number, picture in enumerate(PICTURES):
        (folder := tmp_path / "files" / str(LABELS[number])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    run = augenc.pretrain(PIXELS, tmp_path / "run", data=augenc.from_arrays(PICTURES, modality="image"), backbone=net)
    files = {"data.kind": "folder", "data.path": str(tmp_path / "files")}
    assert augenc.evaluate(run, ["linear"], files, baseline=False)["linear"]["top1"] == 1
    with pytest.raises(augenc.AugencError, match=r"data\.window: unknown key"):
        augenc.evaluate(run, ["linear"], files | {"data.window": 5})


@pytest.mark.slow
def test_a_run_on_series_reads_tables_at_its_window(sensor_files, tmp_path):
    run = augenc.pretrain(SENSOR, tmp_path, data=series(np.tile(SERIES, 2)))
    table = small_sensor_config(sensor_files)["data"]
    test = augenc.load_split(run, "test", {"data.kind": table["kind"], "data.path": table["path"]})
    assert test.inputs.shape[1:] == (30, 6)


def test_a_few_long_series_fill_a_batch_with_windows(tmp_path):
    data = augenc.from_arrays([RNG.normal(size=(n, 3)) for n in (500, 333, 7)], modality="sensor")
    assert len(losses(augenc.pretrain(SENSOR | {"data": {"window": 20}}, tmp_path, data=data))) == 2


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return len(PICTURES)

    def __getitem__(self, number):
        return Image.fromarray(PICTURES[number]), torch.tensor(LABELS[number])


def test_every_spelling_of_pixels_gives_the_same_inputs():
    first = PICTURES.transpose(0, 3, 1, 2)
    spellings = [PICTURES, first / 255, torch.tensor(first).long(), list(first[..., ::-1][..., ::-1])]
    given = [augenc.from_arrays(x, LABELS, modality="image") for x in spellings]
    given.append(augenc.from_dataset(Pictures(), modality="image"))
    splits = [augenc.load_split({"data": {"center_crop": 1}}, "test", data=data) for data in given]
    rows = [int(name.split()[1]) for name in splits[0].paths]
    for split in splits:
        np.testing.assert_allclose(split.inputs, first[rows, :, :, 2:14] / 255, atol=1e-5)
        assert split.labels.tolist() == LABELS[rows].tolist()


def test_a_users_module_trains_on_a_dataset_and_is_left_as_it_was(tmp_path):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    data, before = augenc.from_dataset(Pictures(), modality="image"), net[0].weight.clone()
    run = augenc.train(PIXELS, tmp_path, {"train.steps": 30, "train.lr": 0.03}, data=data, backbone=net)
    assert augenc.evaluate(run, data=data, backbone=net)["classifier"]["top1"] == 1
    assert augenc.embed(run, Pictures())["features"].shape == (40, 4) and net[0].weight.equal(before)


def test_clips_of_uneven_length_and_size(tmp_path):
    clips = [np.tile(picture[: 10 + n % 3], (3 + n % 5, 1, 1, 1)) for n, picture in enumerate(PICTURES)]
    data = augenc.from_arrays(clips, ["dark", "light"] * 20, modality="video")
    run = augenc.pretrain(PIXELS | {"backbone": {"name": "tiny3d", "width": 2}}, tmp_path, data=data)
    assert augenc.load(run).spec.sample_shape == (5, 3, 11, 11)
    assert augenc.evaluate(run, ["confusion"], data=data, baseline=False)["confusion"]["matrix"] == [[4, 0], [0, 4]]


@pytest.mark.slow
def test_a_split_of_files_is_what_evaluation_sees(sensor_run):
    test = augenc.load_split(sensor_run, "test")
    assert test.inputs.shape == (80, 50, 6) and len(set(test.subjects)) == 1
    assert [Path(path).parent.name for path in test.paths] == [test.classes[label] for label in test.labels]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: series(labels=LABELS[:5]), "40 samples, but the labels are 5"),
        (lambda: series(labels=np.ones((40, 2)), target="classes"), "all marked"),
        (lambda: series(np.where(SERIES > 4, np.nan, SERIES)), "holds NaN"),
        (lambda: series([*SERIES[:39], SERIES[39, :, :2]]), "sample 39 has 2 channels"),
        (lambda: series(SERIES[..., None]), "[N, T, C]"),
        (lambda: series(SERIES.astype(str)), "not an array of real numbers"),
        (lambda: series(modality="sensors"), "Did you mean 'sensor'"),
        (lambda: series(SERIES * 1e40), "infinite in float32"),
        (lambda: augenc.from_dataset(torch.utils.data.DataLoader(Pictures()), modality="image"), "`.dataset`"),
        (lambda: augenc.load_split(series()), "as `data=`"),
        (lambda: series(rate=0), "above 0"),
        (lambda: series(PICTURES / 1.0, modality="image"), "floats in [0, 1]"),
        (lambda: augenc.load_split({"data": {"windw": 5}}, data=series()), "Did you mean 'window'"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(make, message):
    with pytest.raises(augenc.AugencError, match=re.escape(message)):
        make()


def test_a_run_on_arrays_asks_for_them_again(array_run):
    with pytest.raises(augenc.AugencError, match="Pass it again"):
        augenc.evaluate(array_run)
    with pytest.raises(augenc.AugencError, match="2 channels, but the encoder takes 3"):
        augenc.embed(array_run, SERIES[..., :2])


@pytest.mark.slow
def test_the_docs_go_from_arrays_to_a_score_above_random_weights(tmp_path, monkeypatch):
    file = Path(__file__).parent.parent / "examples" / "arrays.py"
    monkeypatch.chdir(tmp_path)
    scores = runpy.run_path(file)["scores"]
    assert scores["top1"] > scores["random_init"]["top1"] + 0.1
