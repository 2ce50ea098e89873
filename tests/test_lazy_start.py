"""Training starts from the files' headers, and meets each file when it is first drawn."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import augenc
from augenc.data.dataset import Dataset
from augenc.experiments import runs
from augenc.modalities.media import reader
from augenc.modalities.media.dataset import MediaDataset
from augenc.modalities.media.listed import Folder
from augenc.modalities.media.video_decoding import VideoDecoder
from augenc.runs.run import Run
from helpers import losses, numbered_frames, open_data, small_config, write_video


def counted(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda path, *rest: calls.append(path) or real(path, *rest))
    return calls


def test_a_step_decodes_only_its_batch_and_a_header_is_read_once(videos, tmp_path, monkeypatch):
    decoded, glanced = counted(monkeypatch, VideoDecoder, "scan"), counted(monkeypatch, reader, "read_header")
    config = small_config(videos, cache_dir=str(tmp_path / "cache"))
    for name in ("cold", "warm"):
        augenc.pretrain(config, tmp_path / name, {"train.steps": 1, "objective.twin": 0})
        assert (len(decoded), len(glanced)) == (6, 18)
    assert losses(tmp_path / "cold") == losses(tmp_path / "warm")


def test_a_length_that_proves_wrong_changes_nothing(config, run, tmp_path, monkeypatch):
    monkeypatch.setattr(VideoDecoder, "stated_length", lambda self: (500, 20.0))
    assert losses(augenc.pretrain(config, tmp_path / "run", {"data.cache_dir": tmp_path / "cache"})) == losses(run)


@pytest.fixture
def pictures(tmp_path):
    """Twelve, of which two have a sound header and are cut off after it."""
    rng = np.random.default_rng(0)
    for number in range(12):
        (file := tmp_path / "data" / "train" / "ab"[number % 2] / f"{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(rng.integers(0, 256, (24, 24, 3), dtype=np.uint8)).save(file)
        if number < 2:
            file.write_bytes(file.read_bytes()[:600])
    changes = {"backbone": {"name": "tiny2d", "width": 4}, "augmentations": [{"name": "crop"}]}
    return small_config(tmp_path / "data", cache_dir=str(tmp_path / "cache")) | changes


def test_a_file_that_proves_bad_is_named_and_the_run_still_resumes_exactly(pictures, tmp_path, caplog):
    whole = augenc.pretrain(pictures, tmp_path / "whole", {"train.workers": 0})
    assert all(f"{name}: it is damaged" in caplog.text for name in ("a/0.png", "b/1.png"))
    runs.advance(Run(tmp_path / "paused"), augenc.load_config(pictures), "", until=1)
    shutil.rmtree(tmp_path / "cache")
    assert losses(augenc.pretrain(pictures, tmp_path / "paused", resume=True)) == losses(whole)


def test_too_many_files_that_prove_bad_stop_the_run(pictures, tmp_path):
    with pytest.raises(augenc.AugencError, match=r"2 of the 12 files cannot be used, .*max_skipped = 0.1 .*\.png"):
        augenc.pretrain(pictures, tmp_path / "run", {"data.max_skipped": 0.1})


def test_a_run_that_left_bad_files_out_from_the_start_resumes(pictures, tmp_path, monkeypatch):
    """As those of earlier releases did."""
    with monkeypatch.context() as patch:
        patch.setattr(MediaDataset, "open_to_train", Dataset.open_to_train)
        whole = augenc.pretrain(pictures, tmp_path / "whole")
        runs.advance(Run(tmp_path / "paused"), augenc.load_config(pictures), "", until=1)
    assert losses(augenc.pretrain(pictures, tmp_path / "paused", resume=True)) == losses(whole)


def test_one_portrait_video_is_mirrored_to_the_others_width(tmp_path):
    for name in "abc":
        write_video(tmp_path / f"{name}.mp4", np.zeros((2, 32, 64, 3), np.uint8))
    write_video(tmp_path / "portrait.mp4", numbered_frames(4)[2:, :, :32].copy())
    samples = open_data(kind="folder", path=tmp_path, size=32, center_crop=1).pretraining
    frame = samples.read(torch.tensor([3]), torch.zeros(1, 1, 1))[0, 0, 0, 0]
    assert frame.shape == (32, 64)
    assert (frame[16, 4::8] > 128).int().tolist() == [1, 0, 0, 1, 0, 0, 0, 0]  # its own columns are the middle four


def test_training_goes_through_a_data_sets_own_open(config, run, tmp_path):
    opened = []

    class Measured(Folder):
        name = "measured"

        def open(self, test=True):
            corpus = super().open(test)
            opened.append(corpus.pretraining.read(torch.tensor([0]), torch.zeros(1, 1, 1)))
            return corpus

    augenc.register(Measured)
    assert losses(augenc.pretrain(config, tmp_path, {"data.kind": "measured"})) == losses(run)
    assert opened[0].any()
