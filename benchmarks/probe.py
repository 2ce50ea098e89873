"""Time, accuracy and peak memory of the linear probe and of kNN on many features, here and in another checkout.

python benchmarks/probe.py [--other CHECKOUT] [--samples 100000] [--features 2048] [--classes 400]

The features are made up: noisy class centres with a falling spectrum, mixed and rectified as a ResNet's are.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

LATENT, HELD_OUT, CHUNK = 512, 10_000, 5000


def made_up(count: int, width: int, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    centres, labels = 0.22 * torch.randn(classes, LATENT), torch.randint(classes, (count,))
    mixing = torch.randn(LATENT, width) * torch.arange(1, LATENT + 1).rsqrt()[:, None] / 2.6
    features = torch.empty(count, width)
    for part, own in zip(features.split(CHUNK), labels.split(CHUNK), strict=True):
        part[:] = ((centres[own] + torch.randn(len(own), LATENT)) @ mixing + 0.1 * torch.randn_like(part)).relu()
    return features, labels


def measure(count: int, width: int, classes: int, what: str) -> None:
    """As `Task.linear_probe` and `knn` do, on stored features that each use copies, without a validation split."""
    from augenc.data.samples import Samples
    from augenc.data.target import Classes
    from augenc.fitting.estimators import linear_estimator, vote
    from augenc.fitting.tuning import fit_probe

    stored, labels = made_up(count + HELD_OUT, width, classes)
    keys, blank = torch.arange(len(labels)), np.full(len(labels), "", object)
    samples = Samples(None, keys, keys, labels, blank, blank, keys, target=(target := Classes.numbered(classes)))
    train, began = samples.subset(keys < count), time.perf_counter()
    if what == "knn":
        scores = vote(stored[count:], stored[train.keys], train.labels, target)
    else:
        probe = fit_probe(
            lambda part: stored[part.keys], train, samples.subset(keys < 0), linear_estimator(target, what)
        )
        scores = probe(stored[count:])
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{what}: {seconds:.0f} s, top-1 {(scores.argmax(dim=1) == labels[count:]).float().mean():.4f}, {peak:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", type=Path)
    parser.add_argument("--what", nargs="+", default=["logistic"], choices=["logistic", "squares", "knn"])
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    for name, default in {"samples": 100_000, "features": 2048, "classes": 400}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    if args.inside:
        return measure(args.samples, args.features, args.classes, args.what[0])
    for checkout in filter(None, (Path(__file__).parents[1], args.other)):
        print(checkout, flush=True)
        for what in args.what:  # a process each, for its peak memory
            command = [sys.executable, __file__, *sys.argv[1:], "--what", what, "--inside"]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout.resolve())}, check=True)


if __name__ == "__main__":
    main()
