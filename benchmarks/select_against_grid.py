"""What `select` chooses on validation data, beside a full run of every combination, scored on the test split.

python benchmarks/select_against_grid.py CONFIG ID... [--set KEY=VALUE ...] [--seeds 1]
"""

import argparse
import statistics
import tempfile
from itertools import product
from pathlib import Path

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.config.resolve import resolve
from augenc.config.states import State, overrides_for
from augenc.evaluation.results import main_measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("ids", nargs="+")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    keep_freed_memory()
    (config, registry), scores = resolve(args.config, args.set), {}
    with tempfile.TemporaryDirectory() as scratch:
        report = augenc.select(config, Path(scratch, "select"), encode=args.ids)
        chosen = tuple(report["augmentations"][key] for key in args.ids)
        print(f"select: {chosen}, in {report['steps'] / report['grid_steps']:.0%} of the grid's steps", flush=True)
        for number, states in enumerate(product(State, repeat=len(args.ids))):
            changes, found = overrides_for(dict(zip(args.ids, states, strict=True)), config, registry), []
            for seed in range(args.seeds):
                run = augenc.pretrain(config, Path(scratch, f"{number}-{seed}"), {**changes, "train.seed": seed})
                result = augenc.evaluate(run, ["linear"], baseline=False)["linear"]
                found.append(result[main_measure(augenc.load(run).spec.modality)])
            scores[states] = statistics.fmean(found)
            print(f"{states}: {scores[states]:.3f}", flush=True)
    print(f"select ends {100 * (max(scores.values()) - scores[chosen]):.1f} points below the best")


if __name__ == "__main__":
    main()
