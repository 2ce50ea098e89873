"""The time of a training step here, as a ratio to that in another checkout, such as the last release's.

python benchmarks/against_release.py OTHER [--rounds 40]    # after `make install` in OTHER
"""

import argparse
import json
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from shared import in_turns

from augenc.modalities.generated import write_sample_data

# The smallest models, since their steps show the host's own overhead most.
RECIPES = {
    "video": ({"kind": "folder", "size": 32, "frames": 6}, ["time_shift", "crop", "color_jitter"], "tiny3d"),
    "image": ({"kind": "folder", "size": 32}, ["crop", "flip", "grayscale"], "timm/resnet10t"),
    "sensor": ({"kind": "sensor_table"}, ["time_shift", "rotation", "scaling", "noise"], "resnet1d"),
}
# Each line that it reads is a config, of which it takes one step.
STEPPER = """
import functools, json, sys, shared
steps = functools.cache(lambda line: shared.augenc_step(json.loads(line), {}))
for line in sys.stdin:
    print(steps(line)()["loss"], flush=True)
"""


def step(process: subprocess.Popen, config: dict) -> float:
    print(json.dumps(config), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=40)
    args = parser.parse_args()
    with ExitStack() as stack:
        folder, processes = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for side, checkout in (("here", Path(__file__).absolute().parent.parent), ("other", args.other.absolute())):
            command, pipe = [checkout / ".venv/bin/python", "-c", STEPPER], subprocess.PIPE
            process = subprocess.Popen(command, cwd=checkout / "benchmarks", stdin=pipe, stdout=pipe, text=True)
            processes[side] = stack.enter_context(process)
        for name, (data, augmentations, backbone) in RECIPES.items():
            write_sample_data(folder / name, name)
            config = {
                "data": data | {"path": str(folder / name)},
                "augmentations": [{"name": each, "encode": True} for each in augmentations],
                "backbone": {"name": backbone},
                "train": {"batch_size": 32},
            }
            here, other = in_turns({s: partial(step, p, config) for s, p in processes.items()}, args.rounds).values()
            print(f"{name:8}{1000 * here:7.1f} ms a step, against {1000 * other:7.1f}: {here / other:.3f} times")


if __name__ == "__main__":
    main()
