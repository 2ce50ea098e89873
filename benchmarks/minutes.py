"""The score of `fit` and of its rivals against the minutes that they took, on a set of each modality.

python benchmarks/minutes.py DATA_FOLDER RESULTS_FOLDER [NAME ...] [--seeds 0 1 2] [--plot FILE.png]

Results that are already in the folder are kept, so each set and seed may have a core of its own.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from fit import SETS, fit, rivals
from matplotlib.figure import Figure
from shared import timed

import augenc

# The title, the measure, the rivals that use the time, and those that take what they need.
PANELS = {
    "utd_mhad": ("Video: UTD-MHAD", "top1", ["from_scratch"], ["raw_frames"]),
    "eurosat": ("Images: EuroSAT subset", "top1", ["dinov2"], ["pretrained"]),
    "myo_emg": ("Sensors: Myo EMG", "macro_f1", [], ["forest", "minirocket"]),
}
SEEDED = ("fit", "from_scratch")  # the others give the same with any seed
MEASURES = {"top1": "top-1", "macro_f1": "macro F1"}


def points(name: str, data: Path, budgets: list[float], seed: int) -> Iterator[dict[str, Any]]:
    """The minutes end with the answers for the whole test split. Only `fit` also pays for imports and decoding."""
    (path, keys), (_, measure, by_clock, others) = SETS[name], PANELS[name]
    for who, budget in (*product(("fit", *by_clock), budgets), *product(others, [1])):
        if seed and who not in SEEDED:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["AUGENC_CACHE"] = str(Path(scratch, "cache"))
            args = argparse.Namespace(minutes=budget, seed=seed, set=[], keep_run=False, rival=[who])
            scores = (fit if who == "fit" else rivals)(name, data / path, keys, Path(scratch), args)[who]
            if "of" in scores:  # `fit` had the time to score only a part
                whole, seconds = timed(partial(augenc.evaluate, Path(scratch, "model"), data=data / path))
                scores = whole["model"] | {"seconds": scores["seconds"] + seconds}
        point = {"minutes": scores["seconds"] / 60, "score": scores[measure], "samples": scores["samples"]}
        yield {"who": who, "budget": budget} | point


def plot(results: Path, file: Path) -> None:
    """Means over the seeds, with a bar from the lowest to the highest."""
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (name, (title, measure, *others)) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        found = pd.concat(map(pd.read_json, results.glob(f"{name}_*.json")))
        for who, style in zip(("fit", *others[0], *others[1]), ("o-", "s--", "^--"), strict=True):
            groups = found[found.who == who].groupby("budget")
            mean = groups.score.mean()
            bars = (mean - groups.score.min()).abs(), (groups.score.max() - mean).abs()
            axes.errorbar(groups.minutes.mean(), mean, bars, fmt=style, capsize=3, label=who)
        axes.set(title=title, xlabel="minutes taken", ylabel=MEASURES[measure], xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="*", default=list(PANELS), help=", ".join(PANELS))
    parser.add_argument("--minutes", type=float, nargs="+", default=[0.5, 1, 3])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    args.results.mkdir(exist_ok=True)
    for name, seed in product(args.names, args.seeds):
        if not (file := args.results / f"{name}_{seed}.json").exists():
            file.write_text(json.dumps(list(points(name, args.data, args.minutes, seed))))
    if args.plot:
        plot(args.results, args.plot)


if __name__ == "__main__":
    main()
