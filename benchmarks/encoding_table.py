"""An augmentation left out, ignored and encoded, at equal time, by a ridge on the features of all stages.

python benchmarks/encoding_table.py DATA_FOLDER ROW ... [--minutes M | --steps N ...] [--split val] [--set KEY=VALUE]

Each row starts from the config of `init --offline` with the objective `cate`, and without a frozen part.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from fit import SETS
from pretraining import print_spreads, steps_in, timed_run
from scipy.ndimage import uniform_filter1d
from scipy.signal import decimate
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.config.states import State, overrides_for
from augenc.config.tables import apply_overrides
from augenc.evaluation.results import main_measure
from augenc.experiments.first_config import first_table
from augenc.experiments.runs import resolve_with
from augenc.plugin.registry import Registry
from augenc.runs.run import Run

CATE = {"objective.name": "cate", "objective.head.layers": 1, "train.weight_decay": 1e-4}
CLIPS = CATE | {"train.batch_size": 48, "train.lr": 3e-3}
PHOTOS = CATE | {"train.batch_size": 96, "train.lr": 2e-3, "objective.temperature": 0.2}
# A warp in time would change the rate too, so a shift takes its place.
PULSE = {"augmentations.time_warp.p": 0} | {f"augmentations.{name}.name": name for name in ("speed", "time_shift")}
RATE, WINDOW, HOP = 25, 200, 50  # of the heart rate's recordings: 8 s every 2 s


class Row(NamedTuple):
    data: str
    augmentations: tuple[str, ...]
    keys: dict[str, Any]


ROWS = {
    "grocery_colour": Row("grocery", ("color_jitter", "grayscale"), PHOTOS),
    "cifar10_colour": Row("cifar10", ("color_jitter", "grayscale"), PHOTOS),
    "utd_mhad_time": Row("utd_mhad", ("time_shift",), CLIPS),
    "utd_mhad_crop": Row("utd_mhad", ("crop",), CLIPS | {"augmentations.time_shift.encode": True}),
    "digits_time": Row("digits", ("time_shift",), CLIPS),
    "words_time": Row("words", ("time_shift",), CLIPS),
    "motionsense_rotation": Row("motionsense", ("rotation",), {}),
    "troika_speed": Row("troika", ("speed",), PULSE),
}


class HeartRate:
    """The two PPG channels of each recording of TROIKA. Every third subject is tested."""

    def __init__(self, folder: Path, split: str) -> None:
        tables = [pd.read_csv(file) for file in sorted(folder.glob("*.csv"))]
        signals = [decimate(table[["ppg1", "ppg2"]], 125 // RATE, axis=0) for table in tables]
        # The amplitude differs by wrist and pace, and says nothing about the rate.
        signals = [(x / uniform_filter1d(x**2, WINDOW, axis=0) ** 0.5).astype(np.float32) for x in signals]
        places = [(n, start) for n, each in enumerate(signals) for start in range(0, len(each) - WINDOW, HOP)]
        self.windows = np.stack([signals[n][start : start + WINDOW] for n, start in places])
        self.bpm = np.array([tables[n].bpm[(start + WINDOW // 2) * 125 // RATE] for n, start in places])
        subjects = np.array(places)[:, 0]
        train, test = np.flatnonzero(subjects % 3 != 2), np.flatnonzero(subjects % 3 == 2)
        folds = [(train[a], train[b]) for a, b in GroupKFold(4).split(train, groups=subjects[train])]
        self.divisions = [(train, test)] if split == "test" else folds
        known = [signals[n] for n in np.unique(subjects[train])]
        self.unlabelled = augenc.from_arrays(known, modality="sensor", rate=RATE, splits=["train"] * len(known))

    def error(self, features: np.ndarray, model: Any = None) -> float:
        """The mean error in beats a minute."""
        model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(1, 4, 7))) if model is None else model
        errors = (model.fit(features[a], self.bpm[a]).predict(features[b]) - self.bpm[b] for a, b in self.divisions)
        return float(np.abs(np.concatenate(list(errors))).mean())

    @torch.no_grad()
    def scores(self, run: Path) -> dict[str, float]:
        encoders = {"mean error": Run(run).encoder("all"), "random weights": Run(run).starting_encoder()}
        found = {name: self.error(each.with_stages("all")(self.windows).numpy()) for name, each in encoders.items()}
        spectra = np.abs(np.fft.rfft(self.windows * np.hanning(WINDOW)[:, None], 4 * WINDOW, axis=1))[:, 16:128]
        spectra = (spectra / spectra.sum(axis=1, keepdims=True)).reshape(len(spectra), -1)
        forest = ExtraTreesRegressor(100, max_features=0.3, random_state=0)
        return found | {"a forest on spectra": self.error(spectra, forest)}


def linear_scores(run: Path, split: str) -> dict[str, float]:
    result, measure = (
        augenc.evaluate(run, ["linear"], split=split)["linear"],
        main_measure(Run(run).record.spec.modality),
    )
    return {measure: result[measure], "random weights": result["random_init"][measure]}


def compare(name: str, args: argparse.Namespace, scratch: Path) -> None:
    row, data = ROWS[name], None
    scores: Callable[[Path], dict[str, float]] = partial(linear_scores, split=args.split)
    if row.data != "troika":
        table = first_table(args.data / SETS[row.data][0], SETS[row.data][1], Registry(), offline=True)
    else:
        heart = HeartRate(args.data / row.data, args.split)
        data, scores = heart.unlabelled, heart.scores
        table = first_table(data, {"window": WINDOW}, Registry(), offline=True)
    table = apply_overrides(table, row.keys | {"encoder.frozen": [], "evaluate.stages": "all"})
    base, registry = resolve_with(table, args.set, data)
    for number, state in enumerate(State[each.upper()] for each in args.states):
        config, registry = resolve_with(
            base, overrides_for(dict.fromkeys(row.augmentations, state), base, registry), data
        )
        steps, found = args.steps[number] if args.steps else steps_in(args.minutes, config, registry), []
        for seed in args.seeds:
            run, seconds = timed_run(config, scratch / f"{state.name}{seed}", steps, seed, data)
            found.append(scores(run) | {"seconds": seconds})
        print_spreads(f"{name}, {state.label}, {steps} steps", found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--states", nargs="+", default=[state.name.lower() for state in State])
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--steps", type=int, nargs="+", help="for each state, in place of the minutes")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--split", default="test", choices=["val", "test"])
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    keep_freed_memory()
    for name in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, args, Path(scratch))


if __name__ == "__main__":
    main()
