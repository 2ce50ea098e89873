"""Pre-train and evaluate variants of a config over several seeds, and print the mean and spread of each.

python benchmarks/seeds.py CONFIG --out DIR --set data.path=... --variant "" --variant "train.lr=1e-3 train.steps=50"
"""

import argparse
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import augenc


def numbers(result: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in result.items():
        if isinstance(value, dict):
            yield from numbers(value, f"{prefix}{key}.")
        elif isinstance(value, float):
            yield prefix + key, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--out", type=Path, required=True, help="finished runs in it are reused")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--variant", action="append", help="overrides, separated by spaces")
    parser.add_argument("--protocol", action="append", default=[])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--vary-split", action="store_true", help="the seed also decides the split")
    parser.add_argument("--train", action="store_true", help="with labels, as `augenc train`")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    for variant in args.variant or [""]:
        scores = []
        for seed in args.seeds:
            overrides = [
                *args.set,
                *variant.split(),
                f"train.seed={seed}",
                *[f"data.split_seed={seed}"] * args.vary_split,
            ]
            run = args.out / (re.sub(r"\W+", "_", variant) or "base") / f"seed{seed}"
            start = time.perf_counter()
            (augenc.train if args.train else augenc.pretrain)(args.config, run, overrides, resume=True)
            seconds = time.perf_counter() - start
            result = augenc.evaluate(run, args.protocol, split=args.split)
            scores.append({"seconds": seconds, **dict(numbers(result))})
        print(f"\n{args.config} {variant}")
        for key in scores[0]:
            values = [score[key] for score in scores]
            spread = statistics.stdev(values) if len(values) > 1 else float("nan")
            print(
                f"  {key:44}{statistics.fmean(values):.3f} ± {spread:.3f}  {[round(v, 3) for v in values]}", flush=True
            )


if __name__ == "__main__":
    main()
