"""The linear probe after pre-training with the config from `init --offline`, and with changes to it, at equal time.

python benchmarks/pretraining.py DATA_FOLDER NAME ... [--minutes M] [--seeds 0 1 2] [--set KEY=VALUE ...]
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from fit import SETS, with_few_labels

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.config.models import Config
from augenc.config.resolve import resolve
from augenc.data.opening import open_dataset
from augenc.evaluation.results import main_measure
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble
from augenc.training.loop import Trainer

WARM_STEPS, TIMED_SECONDS = 5, 4


def steps_in(minutes: float, config: Config, registry: Registry) -> int:
    """The steps that take so much processor time, which other work on the machine hardly changes."""
    parts = assemble(config, registry, to_train=True)
    trainer, samples = Trainer(parts.encoder, parts.objective, parts.views, config.train), parts.samples.opened()
    clock = [time.process_time()]
    with closing(trainer.batches(samples, range(10**9))) as batches:
        while len(clock) < 2 * WARM_STEPS or clock[-1] - clock[WARM_STEPS] < TIMED_SECONDS:
            trainer.step(next(batches), len(clock), 1e-3)
            clock.append(time.process_time())
    return int(60 * minutes / np.diff(clock[WARM_STEPS:]).mean())


def timed_run(config: Config, out: Path, steps: int, seed: int, data: Any = None) -> tuple[Path, float]:
    """A new run, and its seconds of processor time."""
    keys = {"train.steps": steps, "train.seed": seed, "train.log_every": 100, "train.checkpoint_every": steps}
    began = time.process_time()
    return augenc.pretrain(config, out, keys, data=data), time.process_time() - began


def print_spreads(title: str, seeds: list[dict[str, float]]) -> None:
    """The mean and the deviation of each figure."""
    figures = []
    for key in seeds[0]:
        values = [seed[key] for seed in seeds]
        spread = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
        figures.append(f"{key} {statistics.fmean(values):.3f}{spread}")
    print(f"{title}: {'; '.join(figures)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+", help=", ".join(SETS))
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    keep_freed_memory()
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            (path, keys), found = SETS[name], []
            keys = {f"data.{key}": value for key, value in keys.items()}
            first = augenc.init(args.data / path, Path(scratch, "config.toml"), keys, offline=True)
            config, registry = resolve(first, args.set)
            steps = steps_in(args.minutes, config, registry)
            measure = main_measure(open_dataset(registry, config.data).modality)
            for seed in args.seeds:
                run, seconds = timed_run(config, Path(scratch, str(seed)), steps, seed)
                results = augenc.evaluate(run, ["linear"])
                figures = {
                    "linear": results["linear"][measure],
                    "random weights": results["linear"]["random_init"][measure],
                    "seconds": seconds,
                }
                if name == "utd_mhad":
                    few = {"data.path": with_few_labels(args.data / path, Path(scratch), seed, 2)}
                    two = augenc.evaluate(run, ["linear"], few)["linear"]
                    figures |= {"2 labels a class": two[measure], "… with random weights": two["random_init"][measure]}
                found.append(figures)
            print_spreads(f"{name}, {steps} steps", found)


if __name__ == "__main__":
    main()
