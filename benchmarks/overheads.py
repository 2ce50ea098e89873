"""What RMS and four encodings add to a Slow R50 step, and how long a Slow R18 step waits for data.

python benchmarks/overheads.py [--batch 8] [--rounds 9]
"""

import argparse
import tempfile
from pathlib import Path

from shared import augenc_step, config_for, in_turns, write_videos

import augenc

VARIANTS = {
    "plain": {},
    "RMS": {"augmentations.rms.name": "rms"},
    "four encodings": {f"augmentations.{name}.encode": True for name in ("time_shift", "crop", "flip", "color_jitter")}
    | {"objective.twin": 0},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        videos = write_videos(Path(folder, "videos"), 2 * args.batch)[0].parent
        config = config_for(videos, "slow_r50", args.batch)
        seconds = in_turns({name: augenc_step(config, changes) for name, changes in VARIANTS.items()}, args.rounds)
        for name, each in seconds.items():
            print(f"Slow R50, {name:16}{each:7.3f} s {each / seconds['plain'] - 1:+7.1%}")
        for backbone in ("slow_r18", "tiny3d"):
            report = augenc.bench(config_for(videos, backbone, args.batch), steps=args.rounds)
            print(f"{backbone} waits for data {report['seconds']['data'] / report['step_seconds']:.1%} of a step")


if __name__ == "__main__":
    main()
