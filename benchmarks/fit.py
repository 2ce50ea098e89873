"""The score and the time of `augenc fit` on public data, with a cold cache and nothing else running.

python benchmarks/fit.py DATA_FOLDER NAME ... [--minutes M] [--seed S]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

FOLD = ["--set", "data.folds=5"]  # a fifth of the subjects stay unseen
SETS = {
    "utd_mhad": ["utd_mhad_depth/index.csv"],
    "utd_mhad_2_labels": ["utd_mhad_depth/index.csv"],
    "digits": ["grid_lips/digits.csv"],
    "cifar10": ["cifar10_subset"],
    "eurosat": ["eurosat_subset"],
    "elpv": ["elpv/index.csv"],
    "grocery": ["grocery"],
    "motionsense": ["motionsense", *FOLD],
    "uci6": ["uci_hapt", "--set", "data.classes=6", *FOLD],
    "usc_had": ["usc_had", *FOLD],
    "myo_emg": ["myo_emg", *FOLD],
    # Never used for tuning.
    "words": ["grid_lips/words.csv"],
    "kuhar": ["kuhar", *FOLD],
    "ucf101": ["ucf101_3class"],
}


def with_two_labels(index: Path, work: Path, seed: int) -> Path:
    """A list in which only two training clips of each class have a label."""
    rows = pd.read_csv(index)[["path", "label", "subject", "split"]]
    kept = rows[rows.split == "train"].groupby("label").sample(2, random_state=seed).index
    rows.loc[(rows.split == "train") & ~rows.index.isin(kept), "label"] = None
    rows.assign(path=[index.parent.resolve() / path for path in rows.path]).to_csv(work / "few.csv", index=False)
    return work / "few.csv"


def fit_files(data: Path, name: str, work: Path, minutes: float, seed: int) -> None:
    path, *flags = SETS[name]
    source = with_two_labels(data / path, work, seed) if name.endswith("2_labels") else data / path
    command = [sys.executable, "-m", "augenc", "fit", source, "--out", work / "model", "--minutes", minutes, *flags]
    subprocess.run([*map(str, command), "--set", f"train.seed={seed}"], check=True, stdout=subprocess.DEVNULL)


def fit_series(folder: Path, work: Path, minutes: float, seed: int) -> None:
    """A set of the UCR archive, as arrays: a series per row, with the label first."""
    import augenc

    train, test = (np.loadtxt(next(folder.glob(f"*_{split}*"))) for split in ("TRAIN", "TEST"))
    rows, splits = np.vstack([train, test]), ["train"] * len(train) + ["test"] * len(test)
    arrays = augenc.from_arrays(rows[:, 1:, None], rows[:, 0].astype(int), modality="sensor", splits=splits)
    augenc.fit(arrays, work / "model", {"train.seed": seed}, minutes=minutes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+", help=f"{', '.join(SETS)}, or ucr/NAME")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            work, began = Path(scratch), time.monotonic()
            os.environ["AUGENC_CACHE"] = str(work / "cache")
            if name in SETS:
                fit_files(args.data, name, work, args.minutes, args.seed)
            else:
                fit_series(args.data / name, work, args.minutes, args.seed)
            facts = json.loads((work / "model" / "model.json").read_text())["facts"]
        scores, (low, high) = facts["scores"], facts["scores"]["interval"]
        print(
            f"{name}: top-1 {scores['top1']:.3f} ({low:.3f} to {high:.3f}), macro F1 {scores['macro_f1']:.3f}, on "
            f"{scores['samples']} {scores['split']} samples, in {time.monotonic() - began:.0f} s"
        )
        for member in facts["members"]:
            print(f"    {member['alone']:.3f} held out, share {member['share']:.0%}: {member['name']}", flush=True)


if __name__ == "__main__":
    main()
