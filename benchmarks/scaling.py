"""Time per step and private memory as the number of clips grows tenfold. Needs Linux.

python benchmarks/scaling.py [--clips 1000] [--steps 60]
"""

import argparse
import multiprocessing
import os
import re
import tempfile
from pathlib import Path

from shared import config_for, write_videos

import augenc


def measure(videos: Path, steps: int) -> tuple[float, float]:
    """Seconds per step, and megabytes that are neither shared nor backed by a file."""
    from augenc.training import loop

    step, megabytes = loop.Trainer.step, []

    def watched(*arguments: object, **named: object) -> object:
        megabytes.append(int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000)
        return step(*arguments, **named)

    loop.Trainer.step = watched
    return augenc.bench(config_for(videos, "tiny3d", 32), {"data.size": 48}, steps)["step_seconds"], max(megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        originals, results = write_videos(Path(folder, "originals"), 10, 20, 72, 96), []
        for clips in (args.clips, 10 * args.clips):
            (videos := Path(folder, str(clips))).mkdir()
            for number in range(clips):  # each name gets its own entry in the cache
                os.link(originals[number % len(originals)], videos / f"{number}.mp4")
            augenc.inspect(config_for(videos, "tiny3d", 32), {"data.size": 48})
        for clips in (args.clips, 10 * args.clips):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results.append(pool.apply(measure, (Path(folder, str(clips)), args.steps)))
            (seconds, memory), (first_seconds, first_memory) = results[-1], results[0]
            print(
                f"{clips:7,} clips {1000 * seconds:7.1f} ms per step {seconds / first_seconds - 1:+6.1%} "
                f"{memory:7.0f} MB {memory / first_memory - 1:+6.1%}"
            )


if __name__ == "__main__":
    main()
