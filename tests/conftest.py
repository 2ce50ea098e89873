import os
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants
from hypothesis import settings

import augenc
from augenc.cli.allocator import collect_less_often, keep_freed_memory
from augenc.modalities.generated import write_sample_data
from augenc.plugin import registry
from helpers import small_config, small_sensor_config, write_video

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
keep_freed_memory()  # as the command line does; training is a quarter slower without
collect_less_often()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["AUGENC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _forget_registered_plugins(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture(autouse=True)
def _quick_tests_have_no_hub(request, monkeypatch, tmp_path_factory):
    """Nor its cache, so that they do the same on every machine."""
    if not request.node.get_closest_marker("slow"):
        empty = str(tmp_path_factory.getbasetemp() / "hub")
        for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": empty}.items():
            monkeypatch.setattr(constants, name, value)
            monkeypatch.setenv(name, str(value))  # for subprocesses


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("AUGENC_TEST_DATA"):
        pytest.skip("AUGENC_TEST_DATA is not set")
    return Path(os.environ["AUGENC_TEST_DATA"])


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Three classes, one colour each: 6 train and 2 test videos of 12 noisy frames."""
    root, rng = tmp_path_factory.mktemp("videos"), np.random.default_rng(0)
    for channel, label in enumerate(["red", "green", "blue"]):
        for number in range(8):
            frames = rng.integers(0, 90, (12, 24, 32, 3), dtype=np.uint8)
            frames[..., channel] += 150
            write_video(root / ("train" if number < 6 else "test") / label / f"{number}.mp4", frames)
    return root


@pytest.fixture
def config(videos):
    return small_config(videos)


@pytest.fixture(scope="session")
def run(videos, tmp_path_factory):
    return augenc.pretrain(small_config(videos), tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="session")
def sensor_files(tmp_path_factory):
    """8 classes of 5 subjects, 10 s each."""
    write_sample_data(folder := tmp_path_factory.mktemp("sensors") / "data", "sensor")
    return folder


@pytest.fixture(scope="session")
def sensor_run(sensor_files, tmp_path_factory):
    return augenc.pretrain(small_sensor_config(sensor_files), tmp_path_factory.mktemp("run"))
