"""The time of a training step here, as a ratio to that in another installation, such as the last release's.

python benchmarks/against_release.py OTHER/.venv/bin/python [--rounds 5]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from augenc.modalities.generated import write_sample_data

# The smallest models, since their steps show the host's own overhead most.
RECIPES = {
    "video": ({"kind": "folder", "size": 32, "frames": 6}, ["time_shift", "crop", "color_jitter"], "tiny3d", 60),
    "image": ({"kind": "folder", "size": 32}, ["crop", "flip", "grayscale"], "timm/resnet10t", 30),
    "sensor": ({"kind": "sensor_table"}, ["time_shift", "rotation", "scaling", "noise"], "resnet1d", 150),
}
TRAIN = "import augenc, json, sys; [augenc.pretrain(config, out) for out, config in json.loads(sys.argv[1]).items()]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        configs, speeds = {}, {}
        for name, (data, augmentations, backbone, steps) in RECIPES.items():
            write_sample_data(Path(folder, name), name)
            configs[name] = {
                "data": data | {"path": name},
                "augmentations": [{"name": each, "encode": True} for each in augmentations],
                "backbone": {"name": backbone},
                "train": {"steps": steps, "batch_size": 32},
            }
        for number in range(args.rounds):
            for side, python in (("here", sys.executable), ("other", args.other.absolute())):
                runs = {f"{name}-{side}{number}": config for name, config in configs.items()}
                subprocess.run([python, "-c", TRAIN, json.dumps(runs)], cwd=folder, check=True)
                for name, run in zip(configs, runs, strict=True):
                    rows = Path(folder, run, "metrics.jsonl").read_text().splitlines()[2:]  # after warming up
                    speeds.setdefault((name, side), []).extend(json.loads(row)["samples_per_second"] for row in rows)
    for name in RECIPES:
        here, other = (statistics.median(speeds[name, side]) for side in ("here", "other"))
        print(f"{name:8}{32_000 / here:7.1f} ms a step, against {32_000 / other:7.1f}: {other / here:.3f} times")


if __name__ == "__main__":
    main()
