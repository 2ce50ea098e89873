"""The score and the time of `augenc fit` on public data, with a cold cache and nothing else running; or its rivals'.

python benchmarks/fit.py DATA_FOLDER NAME ... [--minutes M] [--seed S] [--labels N] [--rival NAME ... | --probe]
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

import augenc
from augenc.data.uncertainty import intervals_in
from augenc.evaluation.verdict import interval_text
from augenc.experiments.first_config import first_table
from augenc.plugin.registry import Registry

FOLD = {"folds": 5}  # a fifth of the subjects stay unseen
SETS = {
    "utd_mhad": ("utd_mhad_depth/index.csv", {}),
    "digits": ("grid_lips/digits.csv", {}),
    "cifar10": ("cifar10_subset", {}),
    "eurosat": ("eurosat_subset", {}),
    "elpv": ("elpv/index.csv", {}),
    "grocery": ("grocery", {}),
    "motionsense": ("motionsense", FOLD),
    "uci6": ("uci_hapt", FOLD | {"classes": 6}),
    "usc_had": ("usc_had", FOLD),
    "myo_emg": ("myo_emg", FOLD),
    **{  # each tests every third subject
        name: ("troika", {"label_column": "bpm", "test_subjects": [f"s{n:02}" for n in range(first, 12, 3)]})
        for first, name in enumerate(("troika_0", "troika_1", "troika"))
    },
    "troika_all": ("troika", {"label_column": "bpm"}),  # cross-validated by subject
    "elpv_number": ("elpv/index.csv", {"label_column": "probability"}),
    # Never used for tuning.
    "miml": ("miml_scenes", {}),
    "words": ("grid_lips/words.csv", {}),
    "kuhar": ("kuhar", FOLD),
    "ucf101": ("ucf101_3class", {}),
}


def with_few_labels(index: Path, work: Path, seed: int, count: int) -> Path:
    """A list in which only so many training clips of each class have a label."""
    rows = pd.read_csv(index).filter(["path", "label", "subject", "split", "start", "end"])
    kept = rows[rows.split == "train"].groupby("label").sample(count, random_state=seed).index
    rows.loc[(rows.split != "test") & ~rows.index.isin(kept), "label"] = None
    rows.assign(path=[index.parent.resolve() / path for path in rows.path]).to_csv(work / "few.csv", index=False)
    return work / "few.csv"


def series(folder: Path) -> augenc.Source:
    """A set of the UCR archive, as arrays: a series per row, with the label first."""
    train, test = (np.loadtxt(next(folder.glob(f"*_{split}*"))) for split in ("TRAIN", "TEST"))
    rows, splits = np.vstack([train, test]), ["train"] * len(train) + ["test"] * len(test)
    return augenc.from_arrays(rows[:, 1:, None], rows[:, 0].astype(int), modality="sensor", splits=splits)


def show(name: str, scores: dict, began: float) -> None:
    figures = [f"{key} {scores[key]:.3f} ({interval_text(scores[of])})" for key, of in intervals_in(scores).items()]
    figures += [f"coverage {scores['coverage']:.3f}"] if "coverage" in scores else []
    print(
        f"{name}: {', '.join(figures)}, on {scores['samples']} samples, in {time.monotonic() - began:.0f} s", flush=True
    )


def fit(name: str, source: Path | augenc.Source, keys: dict, work: Path, args: argparse.Namespace) -> dict:
    began, changes = time.monotonic(), {f"data.{key}": value for key, value in keys.items()} | {"train.seed": args.seed}
    if isinstance(source, Path):
        command = [sys.executable, "-m", "augenc", "fit", source, "--out", work / "model", "--minutes", args.minutes]
        flags = [f"--set={each}" for each in (*(f"{key}={value}" for key, value in changes.items()), *args.set)]
        flags += [f"--keep-run={work / 'run'}"] * args.keep_run
        subprocess.run([*map(str, command), *flags], check=True, stdout=subprocess.DEVNULL)
    else:
        augenc.fit(source, work / "model", changes, minutes=args.minutes)
    facts = json.loads((work / "model" / "model.json").read_text())["facts"]
    show(name, facts["scores"], began)
    for member in facts["members"]:
        print(f"    {member['alone']:.3f} held out, share {member['share']:.0%}: {member['name']}", flush=True)
    return {"fit": facts["scores"] | {"seconds": time.monotonic() - began}}


def rivals(name: str, source: Path | augenc.Source, keys: dict, work: Path, args: argparse.Namespace) -> dict:
    """On a run of no steps, with the backbone and the augmentations that `fit` begins with."""
    data = None if isinstance(source, Path) else source
    config = first_table(source, keys, Registry(), offline=False)
    changes = {"train.steps": 0, "train.seed": args.seed, "encoder.frozen": []}
    run, began = augenc.pretrain(config, work / "run", changes, data=data), time.monotonic()
    show(f"{name}, untrained", augenc.evaluate(run, ["linear"], data=data, baseline=False)["linear"], began)
    found = {}
    for rival in args.rival:
        began, changes = time.monotonic(), {"evaluate.rivals": {"names": [rival], "minutes": args.minutes}}
        results = augenc.evaluate(run, ["rivals"], changes, data=data, baseline=False)
        found[rival] = results["rivals"]["scores"][rival] | {"seconds": time.monotonic() - began}
        show(f"{name}, {rival}", found[rival], began)
    return found


def probe(name: str, source: Path, keys: dict, work: Path, args: argparse.Namespace) -> None:
    """Step by step: `init`, `pretrain` for half of the time, and `fit --probe`."""
    began, changes = time.monotonic(), {f"data.{key}": value for key, value in keys.items()}
    config = augenc.init(source, work / "config.toml", changes, minutes=args.minutes / 2)
    model = augenc.fit(augenc.pretrain(config, work / "run", {"train.seed": args.seed}), work / "model", probe=True)
    show(f"{name}, probe", augenc.load_model(model).facts["scores"], began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+", help=f"{', '.join(SETS)}, or ucr/NAME")
    parser.add_argument("--minutes", type=float, default=10, help="for fit, or for each rival")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--labels", type=int, help="keep only so many labels of each class in a list")
    parser.add_argument("--arrays", action="store_true", help="give a set of UCR as arrays")
    parser.add_argument("--set", action="append", default=[], help="for fit on files")
    parser.add_argument(
        "--keep-run", action="store_true", help="for fit on files: it then makes a short pre-training too"
    )
    parser.add_argument("--rival", nargs="*", help="score the untrained backbone and these in place of fit")
    parser.add_argument("--probe", action="store_true", help="score a pre-trained run's probe in place of fit")
    args = parser.parse_args()
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            work, (path, keys) = Path(scratch), SETS.get(name, (name, {}))
            os.environ["AUGENC_CACHE"] = str(work / "cache")
            source = series(args.data / path) if args.arrays else args.data / path
            source = with_few_labels(source, work, args.seed, args.labels) if args.labels else source
            (probe if args.probe else fit if args.rival is None else rivals)(name, source, keys, work, args)


if __name__ == "__main__":
    main()
