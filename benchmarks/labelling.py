"""What `suggest`, `audit`, `--precision` and the novelty score gain, with the true labels standing in for the user.

python benchmarks/labelling.py DATA_FOLDER NAME ... [--what choice rival audit precision novelty] [--runs FOLDER]
python benchmarks/labelling.py DATA_FOLDER --what large

Each set has one run, from the config of `init`, and its model is that of `fit --probe`. Figures are over three draws.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from fit import SETS
from pretraining import print_spreads
from sklearn.metrics import roc_auc_score

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.data.target import UNLABELLED, Classes
from augenc.evaluation.run_data import evaluation_config
from augenc.experiments import single_model
from augenc.labelling.audit import audit_folds, held_out_estimates
from augenc.labelling.choice import choose, outputs_from
from augenc.labelling.pool import pool_of_run
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.seeds import generator

RIVALS = {"utd_mhad": "from_scratch", "grocery": "dinov2", "eurosat": "dinov2", "motionsense": "forest"}
RIVAL_MINUTES = {"from_scratch": 0.7}  # for each training; a frozen rival gets the time for all samples
PER_CLASS = (2, 3, 5, 7, 10, 14, 20, 30, 45, 70, 100, 150, 250)  # labels after each round
DRAWS = range(3)


class Bench:
    def __init__(self, name: str, data: Path, runs: Path) -> None:
        (path, keys), self.name, self.folder = SETS[name], name, runs / name
        self.data, self.keys = data / path, {f"data.{key}": value for key, value in keys.items()}
        if not self.folder.exists():
            minutes = 2 if name == "utd_mhad" else 0.5  # the others have a frozen part
            augenc.pretrain(augenc.init(self.data, runs / f"{name}.toml", self.keys, minutes), self.folder)
        run, rival = Run.open(self.folder, Registry()), RIVALS[name]
        keys = {"evaluate.rivals": {"names": [rival], "minutes": RIVAL_MINUTES.get(rival, 60)}}
        self.task = task = single_model.task_of(run, config := evaluation_config(run, None, keys, "cpu"), {})
        self.train, self.measure, self.classes = task.train, task.corpus.spec.handler.measure, task.target.width
        self.features = pool_of_run(run, config, {}).readouts(task.train)[0]
        self.counts = [count * self.classes for count in PER_CLASS if count * self.classes < len(self.train)]
        self.with_all = self.score(torch.arange(len(self.train)))

    def only(self, rows: torch.Tensor) -> augenc.Task:
        return replace(self.task, train=self.train.subset(rows.sort().values), val=self.train.subset(rows[:0]))

    def score(self, rows: torch.Tensor) -> float:
        task = self.only(rows)
        return task.target.metrics(task.linear_probe()(task.features(task.test)), task.test.labels)[self.measure]

    def at_random(self, draw: int, count: int) -> torch.Tensor:
        return torch.randperm(len(self.train), generator=generator("random picks", draw))[:count]

    def rounds(self, draw: int) -> Iterator[tuple[int, float]]:
        is_known = torch.zeros(len(self.train), dtype=torch.bool)
        for count in self.counts:
            outputs = outputs_from(self.features, self.train.labels.where(is_known, UNLABELLED), self.task.target)
            doubt = None if outputs is None else self.task.target.doubt(outputs)
            is_known[choose(self.features, is_known, ~is_known, doubt, count - int(is_known.sum()), draw)] = True
            yield count, self.score(is_known.nonzero()[:, 0])

    def needed(self, curve: Iterator[tuple[int, float]], seen: dict[int, float]) -> int:
        """The first count with 90% of the score with all labels, or else all."""
        for count, score in curve:
            seen[count // self.classes] = score
            if 5 in seen and (enough := [n for n, each in seen.items() if each >= 0.9 * self.with_all]):
                return enough[0] * self.classes
        return len(self.train)

    def choice(self, draw: int) -> dict[str, float]:
        needed = self.needed(self.rounds(draw), seen := dict[int, float]())
        found = {f"suggested, {n} a class": seen[n] for n in (2, 5)} | {"labels needed": needed}
        found |= {f"random, {n} a class": self.score(self.at_random(draw, n * self.classes)) for n in (2, 5)}
        return found | {f"all {len(self.train)}": self.with_all}

    def rival(self, draw: int) -> dict[str, float]:
        def score(count: int) -> float:
            scores, _ = self.task.rivals.score(self.only(self.at_random(draw, count)).train, self.task.test)
            return scores[RIVALS[self.name]][self.measure]

        needed = self.needed(((count, score(count)) for count in self.counts), seen := dict[int, float]())
        return {f"{RIVALS[self.name]}, {n} a class": seen[n] for n in (2, 5)} | {"labels needed": needed}

    def audit(self, draw: int) -> dict[str, float]:
        """A tenth of the files get another class. The windows of a recording share the mistake."""
        rng, files = generator("flips", draw), self.train.digests.unique(return_inverse=True)[1]
        count = int(files.max()) + 1
        shifts = torch.randint(1, self.classes, (count,), generator=rng) * (
            torch.randperm(count, generator=rng) < count / 10
        )
        noisy = replace(self.train, labels=(self.train.labels + shifts[files]) % self.classes)
        estimates = held_out_estimates(self.features, noisy.labels, noisy.target, audit_folds(noisy))[0]
        means = torch.zeros(count, self.classes).index_add_(0, files, estimates) / files.bincount()[:, None]
        scores = self.task.target.suspicion(means, torch.zeros(count, dtype=torch.long).scatter(0, files, noisy.labels))
        first = scores.argsort(descending=True)[: round(0.15 * count)]
        return {"flips in the first 15%": float(shifts[first].count_nonzero() / shifts.count_nonzero())}

    def precision(self, draw: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as scratch:
            model = augenc.fit(self.folder, Path(scratch, "model"), probe=True, precision=0.95)
            result = augenc.evaluate(model, (), self.keys, data=self.data)["model"]
        return {"of all, right": result["top1"], **result["sure"], "unfamiliar": result["unfamiliar"]}

    def novelty(self, draw: int) -> dict[str, float]:
        unseen = torch.randperm(self.classes, generator=generator("unseen", draw))[: round(self.classes / 4)]
        task = self.only((~torch.isin(self.train.labels, unseen)).nonzero()[:, 0])
        scores = single_model.fitted(task, False, None).novelty_of([task.features(task.test)])
        is_new, is_flagged = torch.isin(task.test.labels, unseen), (scores > 1).float()
        flagged = {"unseen flagged": is_flagged[is_new].mean(), "ordinary flagged": is_flagged[~is_new].mean()}
        return {"area under the curve": roc_auc_score(is_new, scores)} | {k: float(v) for k, v in flagged.items()}


def large(samples: int = 100_000, width: int = 2048, classes: int = 100, count: int = 1000) -> None:
    labels, features = torch.arange(samples) % classes, torch.randn(samples, width)
    features.view(-1, classes, width).add_(torch.randn(classes, width), alpha=0.2)
    is_known = torch.zeros(samples, dtype=torch.bool)
    for name in ("first", "second"):
        began, target = time.perf_counter(), Classes.numbered(classes)
        outputs = outputs_from(features, labels.where(is_known, -1), target)
        is_known[choose(features, is_known, ~is_known, None if outputs is None else target.doubt(outputs), count)] = (
            True
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"The {name} {count} of {samples} × {width}: {time.perf_counter() - began:.1f} s, {peak:.2f} GB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(RIVALS))
    parser.add_argument("--what", nargs="+", default=["choice", "rival", "audit", "precision", "novelty"])
    parser.add_argument("--runs", type=Path, help="keep the runs here, and use them again")
    args = parser.parse_args()
    keep_freed_memory()
    if args.what == ["large"]:
        return large()
    with tempfile.TemporaryDirectory() as scratch:
        for bench in (Bench(name, args.data, args.runs or Path(scratch)) for name in args.names):
            for what in args.what:
                draws = [0] if what == "precision" else DRAWS  # nothing is drawn for it
                print_spreads(f"{bench.name}, {what}", [getattr(bench, what)(draw) for draw in draws])


if __name__ == "__main__":
    main()
