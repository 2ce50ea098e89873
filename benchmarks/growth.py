"""The peak memory of `fit` on made-up pictures in 1,000 classes, at one number of samples and at ten times as many.

python benchmarks/growth.py [--samples 5000] [--minutes 1]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from long_recording import alone, measured

import augenc
from augenc.cli.allocator import keep_freed_memory

CLASSES, SIDE = 1000, 16


def peak_gb(samples: int, minutes: float) -> float:
    keep_freed_memory()
    rng, labels = np.random.default_rng(0), np.arange(samples) % CLASSES
    looks = rng.integers(64, size=(CLASSES, SIDE, SIDE, 3), dtype=np.uint8)
    pictures = looks[labels] + rng.integers(192, size=(samples, SIDE, SIDE, 3), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        data = augenc.from_arrays(pictures, labels, modality="image")
        return measured(lambda: augenc.fit(data, Path(scratch, "model"), minutes=minutes, offline=True))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=5000)
    parser.add_argument("--minutes", type=float, default=1)
    args = parser.parse_args()
    peaks = []
    for samples in (args.samples, 10 * args.samples):
        peaks.append(alone(peak_gb, samples, args.minutes))
        print(f"{samples:,} samples: {peaks[-1]:.2f} GB with the features, {peaks[-1] / peaks[0]:.2f}×", flush=True)


if __name__ == "__main__":
    main()
