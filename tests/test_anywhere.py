"""Containers, Windows, and the caller's process."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from numba.core import caching

import augenc
from augenc.tensor_files import read_tensors
from augenc.views import kernels


def test_kernels_compile_where_numba_has_nowhere_to_write(monkeypatch):
    def twice(number):
        return 2 * number

    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert kernels.kernel(twice)(21) == 42


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
def test_no_file_stays_mapped_once_it_is_read(run):
    tensors = read_tensors(run / "checkpoint.safetensors")
    assert tensors["step"] == torch.tensor(4) and str(run / "checkpoint") not in Path("/proc/self/maps").read_text()


@pytest.mark.slow
def test_output_that_cp1252_lacks_is_spelt_out():
    command, environment = [sys.executable, "-m", "augenc", "list-plugins", "rms"], {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u03b1" in subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout


def test_the_library_leaves_the_allocator_alone(config, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MALLOC_")]:
        monkeypatch.delenv(name)
    opened, real = [], ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *more, **keys: opened.append(name) or real(name, *more, **keys))
    augenc.evaluate(augenc.pretrain(config, tmp_path), ["knn"])
    assert None not in opened
