import errno
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from augenc.data.cache import Cache
from augenc.runs.run import Run
from helpers import cli, open_data, write_toml

# One interpreter forks each attempt, so that twenty of them need not each import torch.
KILLER = """
import json, os, random, signal, sys
from pathlib import Path
import torch
torch.set_num_threads(1)
import augenc

config, root, rng = json.loads(sys.argv[1]), Path(sys.argv[2]), random.Random(0)
augenc.pretrain(config, root / "unbroken")
config["data"]["cache_dir"] = str(root / "cache")
write, ends = Path.write_bytes, []

def attempt(fatal_write=None, fatal_call=None):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    writes = calls = 0

    def write_half(path, content):
        nonlocal writes
        if (writes := writes + 1) == fatal_write:
            write(path, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return write(path, content)

    def count_calls(frame, event, _):
        nonlocal calls
        calls += bool(calls or frame.f_code.co_name == "claim")
        if calls == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)

    Path.write_bytes = write_half
    sys.setprofile(count_calls if fatal_call else None)
    augenc.pretrain(config, root / "broken", resume=True)
    os._exit(0)

ends += [attempt(fatal_write=rng.randint(1, 9)) for _ in range(10)]  # in the cache at first, then in checkpoints
ends += [attempt(fatal_call=rng.randint(1, 60_000)) for _ in range(10)]  # anywhere
print(json.dumps([*ends, attempt()]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_run_killed_twenty_times_ends_bit_for_bit_as_an_unbroken_one(config, tmp_path):
    config["train"] |= {"steps": 60, "checkpoint_every": 2}
    command = [sys.executable, "-c", KILLER, json.dumps(config), tmp_path]
    ends = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=400).stdout)
    assert ends == [-signal.SIGKILL] * 20 + [0]
    unbroken, broken = (Run(tmp_path / name) for name in ("unbroken", "broken"))
    assert broken.checkpoint_file.read_bytes() == unbroken.checkpoint_file.read_bytes()
    assert broken.encoder_file.read_bytes() == unbroken.encoder_file.read_bytes()
    logs = [[(row["step"], row["loss"], row["lr"]) for row in run.metrics()] for run in (broken, unbroken)]
    assert logs[0] == logs[1] and len(logs[0]) == 60 and not list(broken.path.glob(".partial-*"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_second_process_is_turned_away_and_a_signal_saves(stop, config, tmp_path):
    config["train"] |= {"steps": 100_000, "checkpoint_every": 100_000}
    file, run = write_toml(tmp_path / "config.toml", config), Run(tmp_path / "run")
    command = [sys.executable, "-m", "augenc", "pretrain", file, "--out", run.path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not run.metrics() and process.poll() is None:
                time.sleep(0.1)
            assert "Another process is writing" in cli("pretrain", file, "--out", run.path, "--resume").stderr
        finally:
            process.send_signal(stop)
        message = process.communicate(timeout=60)[1]
    assert process.returncode and f"saved at step {run.saved_step()} of" in message
    assert run.saved_step() == run.metrics()[-1]["step"] > 0


@pytest.mark.parametrize("name", [".safetensors", ".u8"])
def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(name, config, run, tmp_path, monkeypatch):
    config["data"]["cache_dir"] = str(tmp_path / "cache")
    config["train"]["checkpoint_every"] = 1
    arguments = "pretrain", write_toml(tmp_path / "config.toml", config), "--out", tmp_path / "run", "--resume"
    open_file, room = Path.open, iter(range(4))

    def until_full(path, mode="r", *more, **keys):
        if path.suffix == name and mode == "wb" and next(room, None) is None:
            with open_file(path, mode) as file:
                file.write(b"the beginning")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_file(path, mode, *more, **keys)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", until_full)
        message = cli(*arguments).stderr
    assert "No space left" in message and str(tmp_path) in message and not list(tmp_path.rglob(".partial-*"))
    assert cli(*arguments).exit_code == 0
    assert (tmp_path / "run/encoder.safetensors").read_bytes() == (run / "encoder.safetensors").read_bytes()


def test_a_reader_that_fails_ends_the_run_with_its_cause(config, tmp_path, monkeypatch):
    def vanish(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("augenc.modalities.media.files.CachedFile.read", vanish)
    result = cli("pretrain", write_toml(tmp_path / "config.toml", config), "--out", tmp_path / "run")
    assert result.exit_code == 1 and "Input/output error" in result.stderr


def test_two_runs_share_one_cache_and_its_limit(videos, tmp_path):
    first, second = (Cache(tmp_path / "counted", 100.5e-9) for _ in range(2))
    for cache in (first, second):
        cache.protect(())
    assert [first.write("a", bytes(60)), second.write("b", bytes(60)), second.write("c", bytes(40))] == [
        True,
        False,
        True,
    ]

    def frames(cache):
        samples = open_data(kind="folder", path=videos, size=16, cache_dir=tmp_path / cache).splits["train"]
        return samples.read(torch.arange(len(samples)), torch.arange(12.0).expand(1, len(samples), -1))

    with ThreadPoolExecutor(2) as pool:
        assert all(torch.equal(each, frames("alone")) for each in pool.map(frames, ["shared"] * 2))
