"""The linear probe after pre-training with the config from `init --offline`, and with changes to it, at equal time.

python benchmarks/pretraining.py DATA_FOLDER NAME ... [--minutes M] [--seeds 0 1 2] [--set KEY=VALUE ...]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from fit import SETS, with_two_labels

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.config.resolve import resolve
from augenc.data.opening import open_dataset
from augenc.evaluation.results import main_measure
from augenc.experiments.first_config import seconds_per_step
from augenc.runs.run import Run
from augenc.training.metrics_log import training_seconds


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
            (path, keys), found = SETS[name], {}
            keys = {f"data.{key}": value for key, value in keys.items()}
            first = augenc.init(args.data / path, Path(scratch, "config.toml"), keys, offline=True)
            config, registry = resolve(first, args.set)
            spec = open_dataset(registry, config.data).spec()
            steps, measure = (
                int(60 * args.minutes / seconds_per_step(config, registry, spec)),
                main_measure(spec.modality),
            )
            for seed in args.seeds:
                run = augenc.pretrain(config, Path(scratch, str(seed)), {"train.steps": steps, "train.seed": seed})
                results = augenc.evaluate(run, ["linear"])
                figures = {
                    "linear": results["linear"][measure],
                    "random weights": results["linear"]["random_init"][measure],
                    "seconds": training_seconds(Run(run).metrics(), config.train.batch_size),
                }
                if f"{name}_2_labels" in SETS:
                    few = {"data.path": with_two_labels(args.data / path, Path(scratch), seed)}
                    two = augenc.evaluate(run, ["linear"], few)["linear"]
                    figures |= {"2 labels a class": two[measure], "… with random weights": two["random_init"][measure]}
                for key, value in figures.items():
                    found.setdefault(key, []).append(value)
            print(f"{name}, {steps} steps:", flush=True)
            for key, values in found.items():
                spread = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
                print(f"    {key}: {statistics.fmean(values):.3f}{spread}", flush=True)


if __name__ == "__main__":
    main()
