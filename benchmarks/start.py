"""Seconds from the command's start to the end of its first step, with a cold cache and a warm one.

python benchmarks/start.py --videos FOLDER [--many 200000]

FOLDER holds at least 200 real videos. The many are copies of one small generated video, each with its own last bytes.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w
from shared import config_for, write_videos

from augenc.modalities.media.frames import VIDEO_SUFFIXES

CLASSES = 400


def first_step(videos: Path, is_cold: bool) -> float:
    config, out = config_for(videos, "tiny3d", batch_size=16), videos.parent / "run"
    config["data"] = {key: str(value) for key, value in config["data"].items() if isinstance(value, str | Path)}
    config["data"]["size"] = 32
    (file := videos.parent / "config.toml").write_text(tomli_w.dumps(config))
    for folder in [out, videos.parent / "cache"][: 1 + is_cold]:
        shutil.rmtree(folder, ignore_errors=True)
    began = time.perf_counter()
    command = [sys.executable, "-m", "augenc", "pretrain", file, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not ((metrics := out / "metrics.jsonl").exists() and metrics.stat().st_size):
            if process.poll() is not None:
                raise SystemExit(f"The run ended before its first step. Try: {command}")
            time.sleep(0.02)
        process.kill()
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=Path, required=True)
    parser.add_argument("--many", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    real = sorted(file for file in args.videos.rglob("*") if file.suffix.lower() in VIDEO_SUFFIXES)
    with tempfile.TemporaryDirectory() as scratch:
        seconds = {}
        for count in (20, 200):
            (folder := Path(scratch, str(count), "videos")).mkdir(parents=True)
            for number in range(count):
                shutil.copy(real[number], folder / f"{number}{real[number].suffix}")
            seconds[count] = statistics.median(first_step(folder, is_cold=True) for _ in range(args.rounds))
        print(f"cold: {seconds[20]:.1f} s for 20, {seconds[200]:.1f} s for 200: {seconds[200] / seconds[20]:.2f}x")
        (small,) = write_videos(Path(scratch, "small"), 1, frames=16, height=32, width=32)
        content, many = small.read_bytes(), Path(scratch, "many", "videos")
        for number in range(args.many):
            if number < CLASSES:
                (many / "train" / str(number)).mkdir(parents=True)
            (many / "train" / str(number % CLASSES) / f"{number}.mp4").write_bytes(
                content + b"\0\0\0\x0cfree" + number.to_bytes(4)
            )
        os.sync()
        print(f"{args.many:,} videos: {first_step(many, True):.1f} s cold, {first_step(many, False):.1f} s warm")


if __name__ == "__main__":
    main()
