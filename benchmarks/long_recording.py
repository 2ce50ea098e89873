"""Time and peak memory of opening a long sensor table, beside `pandas.read_csv`.

The default is a week at 100 Hz, which takes 3 GB of disk in the folder for temporary files.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

RATE, CHUNK, ACTIVITY_ROWS = 100, 1_000_000, 60_000
START_MS = 1_720_512_000_000


def write_table(path: Path, rows: int, channels: int) -> None:
    """One wearer, without a break, who changes activity every ten minutes."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    rng, activities = np.random.default_rng(0), pa.array(["sit", "walk", "run", "sleep"])
    names = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"][:channels]
    with path.open("wb") as file:
        file.write(",".join(["subject", "label", "timestamp", *names]).encode() + b"\n")
        for first in range(0, rows, CHUNK):
            numbers = np.arange(first, min(rows, first + CHUNK))
            columns = {
                "subject": pa.repeat("s1", len(numbers)),
                "label": activities.take(numbers // ACTIVITY_ROWS % len(activities)),
                "timestamp": START_MS + numbers * (1000 // RATE),
                **{name: rng.normal(size=len(numbers)).round(4) for name in names},
            }
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False, quoting_style="none"))


def with_pandas(path: Path) -> tuple[float, float]:
    import pandas as pd

    return measured(lambda: pd.read_csv(path))


def with_augenc(path: Path) -> tuple[float, float]:
    """From the file to windows and their scaling: parsed, resampled to 50 Hz and cached, or found in the cache."""
    from augenc.config.models import DataChoice
    from augenc.data.opening import open_dataset
    from augenc.plugin.registry import Registry

    data = DataChoice(kind="sensor_table", path=str(path), cache_dir=str(path.parent / "cache"))
    return measured(open_dataset(Registry(), data).open)


def measured(job: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the peak GB of the whole process."""
    began = time.perf_counter()
    job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, peak / 1e9


def alone(job: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, so that each has its own peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000_000)
    parser.add_argument("--channels", type=int, choices=range(1, 7), default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        alone(write_table, path := Path(folder, "week.csv"), options.rows, options.channels)
        print(f"{options.rows:,} rows of {options.channels} channels, {path.stat().st_size / 1e9:.2f} GB", flush=True)
        reference = None
        for name, job in (("pandas.read_csv", with_pandas), ("first open", with_augenc), ("next open", with_augenc)):
            seconds, peak = alone(job, path)
            reference = reference or seconds
            print(f"{name:16}{seconds:7.1f} s{seconds / reference:7.2f}x{peak:7.2f} GB at peak", flush=True)


if __name__ == "__main__":
    main()
