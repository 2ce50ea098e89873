"""The score of `fit` and of its rivals against the minutes that they took, on a set of each modality.

python benchmarks/minutes.py DATA_FOLDER RESULTS_FOLDER [NAME ...] [--minutes 0.5 1 2 4] [--plot FILE.png]

Results that are already in the folder are kept, so each set may have a core of its own.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fit import SETS, fit, rivals
from matplotlib.figure import Figure

# The title, the measure, the rivals that use the time, and those that take what they need.
PANELS = {
    "utd_mhad": ("Video: UTD-MHAD", "top1", ["from_scratch"], ["raw_frames"]),
    "eurosat": ("Images: EuroSAT subset", "top1", ["dinov2"], ["pretrained"]),
    "myo_emg": ("Sensors: Myo EMG", "macro_f1", [], ["forest", "minirocket"]),
}


def points(name: str, data: Path, budgets: list[float]) -> Iterator[tuple[str, float, float]]:
    """Who, the minutes that it took with a cold cache, and its score."""
    (path, keys), (_, measure, timed, untimed) = SETS[name], PANELS[name]
    jobs = [(minutes, rival) for minutes in budgets for rival in (None, *timed)] + [(1, rival) for rival in untimed]
    for minutes, rival in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["AUGENC_CACHE"] = str(Path(scratch, "cache"))
            args = argparse.Namespace(minutes=minutes, seed=0, set=[], keep_run=False, rival=[rival])
            found = (rivals if rival else fit)(name, data / path, keys, Path(scratch), args)
        yield from ((who, scores["seconds"] / 60, scores[measure]) for who, scores in found.items())


def plot(results: Path, file: Path) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (name, (title, measure, timed, untimed)) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        found = json.loads((results / f"{name}.json").read_text())
        for who, style in zip(("fit", *timed, *untimed), ("o-", "s--", "^--"), strict=True):
            axes.plot(*zip(*(point for each, *point in found if each == who), strict=True), style, label=who)
        axes.set(title=title, xlabel="minutes", ylabel={"top1": "top-1", "macro_f1": "macro F1"}[measure])
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="*", default=list(PANELS), help=", ".join(PANELS))
    parser.add_argument("--minutes", type=float, nargs="+", default=[0.5, 1, 2, 4])
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    args.results.mkdir(exist_ok=True)
    for name in args.names:
        if not (file := args.results / f"{name}.json").exists():
            file.write_text(json.dumps(list(points(name, args.data, args.minutes))))
    if args.plot:
        plot(args.results, args.plot)


if __name__ == "__main__":
    main()
