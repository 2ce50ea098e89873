"""The seconds of `augenc predict` on one clip with a small backbone, and of a refusal, against importing torch.

python benchmarks/start_up.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import augenc
from augenc.modalities.generated import write_sample_data

ROUNDS = 7


def seconds(*arguments: object, fails: bool = False) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
    assert bool(done.returncode) == fails, done.stderr
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_sample_data(videos := Path(scratch, "videos"), "video")
        config = {"data": {"kind": "folder", "path": videos, "size": 32}, "backbone": {"name": "tiny3d"}}
        config |= {"augmentations": [{"name": "crop"}], "train": {"steps": 2, "batch_size": 4}}
        model = augenc.fit(augenc.pretrain(config, Path(scratch, "run")), Path(scratch, "model"), probe=True)
        predict, clip = ("-m", "augenc", "predict", model), next(videos.rglob("*.mp4"))
        rounds = [
            (seconds("-c", "import torch"), seconds(*predict, clip), seconds(*predict, "gone.mp4", fails=True))
            for _ in range(ROUNDS)
        ]
    torch, answer, refusal = map(statistics.median, zip(*rounds, strict=True))
    print(f"import torch {torch:.2f} s; predict {answer:.2f} s, {answer / torch:.2f}x; a wrong path {refusal:.2f} s")


if __name__ == "__main__":
    main()
